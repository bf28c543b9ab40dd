import json
import subprocess
import sys
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection

import pytest

from stripe_inbox import Fulfilment
from stripe_inbox._clients.api_gateway import json_response
from stripe_inbox._core.extras import require_extra
from stripe_inbox._core.failure import Failure
from stripe_inbox._dev.emulator import emulator_session, is_loopback
from stripe_inbox._dev.gateway import Gateway
from stripe_inbox._dev.pollers import QueuePoller
from stripe_inbox._dev.runner import Seeds, local_stack
from stripe_inbox._inbox.row import Kind, Row, State
from stripe_inbox.cli._dev_reports import _describe
from stripe_inbox.errors import ConfigurationError, DeadlineExceededError
from tests.support.shop import Shop, event


@pytest.mark.parametrize("url", ["http://127.0.0.1:1", "http://localhost:1/", "https://[::1]:1"])
def test_loopback_urls(url):
    assert is_loopback(url)


@pytest.mark.parametrize(
    "url",
    [
        *("https://example.com", "http://localhost.example.com", "http://127.0.0.1@example.com"),
        *("http://192.0.2.1", "localhost:4566", "http://127.0.0.1:port", "http://[", ""),
    ],
)
def test_other_urls(url):
    assert not is_loopback(url)


def test_the_emulator_session_ignores_the_users_setup(monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "missing")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_USE_FIPS_ENDPOINT", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL_SQS", "http://127.0.0.1:2")
    session = emulator_session("http://127.0.0.1:1")
    meta = session.client("sqs").meta
    assert (meta.endpoint_url, meta.region_name) == ("http://127.0.0.1:1", "us-east-1")
    assert session.get_credentials().access_key == "test"


def test_a_missing_extra_is_named_with_its_command():
    with pytest.raises(ConfigurationError, match=r"`local` extra.* -m pip install .*ministack=="):
        require_extra("local", "a_module_that_is_not_installed")


def test_a_taken_port_is_named():
    with Gateway(0) as first, pytest.raises(ConfigurationError, match="--port 0"):
        Gateway(first.server_address[1])


def test_a_hung_handler_frees_its_poller_and_keeps_its_message(on_ministack):
    stepper, release = on_ministack(Shop().app), threading.Event()
    stepper.post(event())
    stepper.relay()
    poller = QueuePoller(stepper.runtime, lambda: lambda *_: release.wait(), timeout=timedelta())

    with pytest.raises(TimeoutError):
        poller.poll()
    release.set()
    assert stepper.calls[-1][0] == "ReceiveMessage"


def test_a_message_that_the_consumer_deleted_itself_is_no_failure(on_ministack):
    stepper, deleted = on_ministack(Shop().app), []
    stepper.post(event())
    stepper.relay()

    def consume(batch, context):
        [record] = batch["Records"]
        stepper.runtime.dispatcher.queue.delete(record["receiptHandle"])
        deleted.append(json.loads(record["body"])["id"])
        return {"batchItemFailures": []}

    QueuePoller(stepper.runtime, lambda: consume).poll()
    assert deleted == ["evt_1"]


def test_fulfil_is_pending_until_the_app_is_deployed(ministack_url):
    with local_stack("handlers:app", ministack_url, [].append, 0, Seeds()) as stack:
        invoke = "/2015-03-31/functions/fulfil/invocations"
        status, answer = post(stack._gateway, invoke, b'{"id": "cs_1", "timeout": 0}')
    assert (status, Fulfilment._of(answer).state) == (200, "pending")


NOW = datetime(2026, 1, 1, tzinfo=UTC)
LATE = Failure.of(DeadlineExceededError("Too late."), NOW)


@pytest.mark.parametrize(
    ("kind", "state", "error", "said"),
    [
        (Kind.MESSAGE, State.PROCESSED, None, "message of evt_1: receipt sent"),
        (Kind.MESSAGE, State.DEAD, LATE, ": DeadlineExceededError: Too late."),
        (Kind.EVENT, State.DEAD, LATE, ": DeadlineExceededError: Too late."),
        (Kind.EVENT, State.IGNORED, None, ": no operation applies"),
    ],
)
def test_the_log_says_what_became_of_a_row_that_has_no_records(kind, state, error, said):
    about = {"id": "1", "type": "receipt", "object_id": "evt_1", "received_at": NOW}
    assert said in _describe(Row(**about, kind=kind, state=state, error=error))


@pytest.fixture
def gateway():
    with Gateway(0) as gateway:
        gateway.routes = {
            "POST /{id}": lambda request: json_response(200, request),
            "POST /a/size": lambda request: json_response(200, {"size": len(request["body"])}),
            "POST /a/bug": lambda request: request["a private word"],
        }
        threading.Thread(target=gateway.serve_forever, args=(0.01,), daemon=True).start()
        yield gateway
        gateway.shutdown()


def post(gateway, target, body=b""):
    with closing(HTTPConnection(*gateway.server_address)) as connection:
        connection.request("POST", target, body, {"X-Note": "a"})
        reply = connection.getresponse()
        return reply.status, json.load(reply)


def test_a_request_arrives_as_api_gateway_would_hand_it_over(gateway):
    _, request = post(gateway, "/a%2Fb?x=1&x=2&y=", b"\xff")
    assert gateway.server_address[0] == "127.0.0.1"
    assert request["pathParameters"] == {"id": "a/b"}
    assert request["queryStringParameters"] == {"x": "1,2", "y": ""}
    assert request["headers"]["x-note"] == "a"
    assert (request["body"], request["isBase64Encoded"]) == ("/w==", True)


@pytest.mark.parametrize("framed", [bytes, lambda body: iter([body])], ids=["sized", "chunked"])
def test_a_body_over_ten_megabytes_is_refused_and_never_cut(gateway, framed):
    most = 10 * 1024 * 1024
    assert post(gateway, "/a/size", framed(b"x" * most)) == (200, {"size": most})
    for size in (most + 1, most + 100_000):
        status, answer = post(gateway, "/a/size", framed(b"x" * size))
        assert (status, answer["error"]) == (413, "too_large")


def test_only_the_class_of_an_error_is_logged(gateway, capfd, caplog):
    assert post(gateway, "/no/route")[0] == 404
    with pytest.raises(ConnectionError):
        post(gateway, "/a/bug")
    assert json.loads(capfd.readouterr().err)["error_class"] == "KeyError"
    assert caplog.records == []


@pytest.mark.slow
def test_only_serving_needs_the_extras():
    program = """
import sys
sys.modules.update(werkzeug=None, moto=None, pytest=None)
from stripe_inbox import cli, testing
from stripe_inbox.errors import ConfigurationError
from stripe_inbox._dev.runner import local_inbox
print(cli._samples.sample("invoice.paid")["type"])
for serve in testing.FakeStripe, local_inbox(None, handlers="", endpoint="", log=print).__enter__:
    try:
        serve()
    except ConfigurationError as error:
        print(str(error).partition(".")[0])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).splitlines() == [
        "invoice.paid",
        "This needs the `testing` extra",
        "This needs the `local` extra",
    ]
