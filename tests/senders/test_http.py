import threading
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from standardwebhooks import Webhook

from stripe_inbox import App, Message, Reject, RetryLater, senders
from stripe_inbox.errors import ConfigurationError
from stripe_inbox.senders import DeliveryError
from tests.keys.shop import paid

SECRET = "whsec_" + b64encode(b"only for tests, and long enough").decode()
NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@pytest.fixture
def receiver():
    """Gives each of `answers` once, then 204. An answer of None hangs."""
    state, done = SimpleNamespace(requests=[], answers=[]), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            state.requests.append((self.path, dict(self.headers), body))
            answer = state.answers.pop(0) if state.answers else (204, {})
            if answer is None:
                done.wait(10)
                return
            self.send_response(answer[0], "hunter2")
            for header in answer[1].items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(b"hunter2")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        state.url = f"http://me:hunter2%21@127.0.0.1:{server.server_port}/in?token=hunter2"
        yield state
        done.set()
        server.shutdown()


def send(receiver, answer, secret=SECRET, **options):
    receiver.answers = [answer]
    app = App()
    app.bind_secrets(lambda name, fresh: secret)
    clock = SimpleNamespace(now=lambda: NOON)
    senders.http(app, "crm", url=receiver.url, secret="crm", clock=clock, **options)
    app.senders["crm"].send(Message("msg_1", {}))


def test_every_attempt_verifies_and_carries_the_messages_key(on_ministack, receiver):
    app = App()
    app.operation("tell", on="*", key=lambda e: e.id)(lambda e, op: op.send("crm", {"to": "Zoë"}))
    senders.http(app, "crm", url=receiver.url, secret="crm")
    stepper = on_ministack(app, secrets={"crm": SECRET + "\n"})
    receiver.answers = [(429, {"Retry-After": "600"})]

    stepper.deliver(paid())
    stepper.wait(minutes=9)
    assert len(receiver.requests) == 1
    stepper.wait(minutes=2)

    [key] = stepper.rows().keys() - {"evt_1"}
    assert (stepper.rows()[key], len(receiver.requests)) == ("processed", 2)
    for path, headers, body in receiver.requests:
        assert Webhook(SECRET).verify(body, headers) == {"to": "Zoë"}
        assert (path, headers["webhook-id"]) == ("/in?token=hunter2", key)
        assert headers["authorization"] == "Basic " + b64encode(b"me:hunter2!").decode()


@pytest.mark.parametrize(
    "value", ["120", "Tue, 01 Jan 2030 12:02:00 GMT", "Tue Jan  1 12:02:00 2030"]
)
def test_retry_after_is_honoured(receiver, value):
    with pytest.raises(RetryLater) as caught:
        send(receiver, (503, {"Retry-After": value}))
    assert caught.value.delay == timedelta(minutes=2)


@pytest.mark.parametrize("value", ["soon", "-5", "0", "nan", "Mon, 01 Jan 2001 00:00:00 GMT"])
def test_a_useless_retry_after_leaves_it_to_the_backoff(receiver, value):
    with pytest.raises(DeliveryError, match="503"):
        send(receiver, (503, {"Retry-After": value}))


@pytest.mark.parametrize(
    ("status", "error"),
    [(302, DeliveryError), (307, DeliveryError), (401, DeliveryError), (410, Reject)],
)
def test_only_2xx_is_delivered_and_errors_quote_nothing(receiver, status, error):
    with pytest.raises(error, match=str(status)) as caught:
        send(receiver, (status, {"Location": "/hunter2"}))
    assert len(receiver.requests) == 1
    assert "hunter2" not in str(caught.value)


def test_a_receiver_that_hangs_times_out(receiver):
    with pytest.raises(DeliveryError, match="Timeout") as caught:
        send(receiver, None, timeout=timedelta(milliseconds=50))
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None


@pytest.mark.parametrize("secret", ["", "whsec_", "not base64: hunter2", "sk_test_hunter2", "é"])
def test_nothing_is_sent_with_a_malformed_secret(receiver, secret):
    with pytest.raises(ConfigurationError, match="openssl rand") as caught:
        send(receiver, (204, {}), secret)
    assert receiver.requests == []
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "mistake",
    [
        {"url": "ftp://me:hunter2@127.0.0.1"},
        {"url": "http://me:hunter2@127.0.0.1:port"},
        {"url": None},
        {"secret": "whsec_hunter2"},
        {"timeout": 10},
    ],
)
def test_wrong_arguments_fail_at_import(mistake):
    with pytest.raises(ConfigurationError, match=next(iter(mistake))) as caught:
        senders.http(App(), "crm", **{"url": "http://127.0.0.1", "secret": "crm"} | mistake)
    assert "hunter2" not in str(caught.value)
