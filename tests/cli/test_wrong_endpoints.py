"""A proxy, a sign-in page or some other server answers in the place of AWS or Stripe."""

import threading

import pytest

from stripe_inbox._dev.runner import STARTER_APP, local_inbox
from stripe_inbox._dev.server import Server
from stripe_inbox.cli._errors import describe
from stripe_inbox.starter import handlers
from stripe_inbox.testing import FakeStripe
from tests.support.stripe_account import Installation

pytestmark = pytest.mark.ministack

PAGE = "<!doctype html>\n<html><body><h1>Sign in<br></h1></body></html>"
GARBAGE = [
    *((status, PAGE) for status in (200, 302, 403, 404, 502)),
    *((200, body) for body in (b"", b"\xff\xfe\x00", "[]", "null", '{"status": "ok"}')),
    (200, '{"data": [1]}'),
    (200, '{"data": [{}]}'),
    (400, '{"error": "no"}'),
    (400, '{"error": [1]}'),
    (500, "[]"),
]


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr("stripe_inbox._clients.stripe._WAITS", ())
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)


@pytest.fixture
def other():
    """A server that gives every request its `answer`, or its `to_get` if it has one."""

    def respond(request):
        status, body = (request.method == "GET" and server.to_get) or server.answer
        return {"statusCode": status, "body": body, "headers": {"content-type": "text/html"}}

    with Server(0, respond) as server:
        server.answer, server.to_get = (200, PAGE), None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def error_of(result):
    assert result.exit_code == 1, result.output
    assert "<html" not in result.output
    [line] = [each for each in result.stderr.splitlines() if " reconciled " not in each]  # its log
    return line


def test_whatever_answers_for_aws_is_named_in_one_line(cli, other, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", other.url)
    for other.answer in GARBAGE:
        line = error_of(cli("status"))
        assert f"status {other.answer[0]}" in line
        assert "Check AWS_ENDPOINT_URL" in line


@pytest.mark.parametrize(
    ("service", "command"),
    [
        *(("SSM", each) for each in ("send", "doctor", "setup", "reconcile", "resume --yes")),
        *(("DYNAMODB", each) for each in ("status", "events list", "explain evt_1", "pause --yes")),
        ("SECRETS_MANAGER", "send"),
        ("STS", "pause --yes"),
    ],
)
def test_a_page_with_status_200_is_no_success(cli, deploy, other, monkeypatch, service, command):
    deploy()
    monkeypatch.setenv(f"AWS_ENDPOINT_URL_{service}", other.url)
    assert "(status 200) is not from AWS" in error_of(cli(*command.split()))


def test_keys_that_a_page_swallowed_are_not_called_imported(
    cli, deploy, other, monkeypatch, tmp_path
):
    deploy()
    (tmp_path / "keys.csv").write_text("in_1\n")
    monkeypatch.setenv("AWS_ENDPOINT_URL_DYNAMODB", other.url)
    result = cli("keys", "import", tmp_path / "keys.csv", "--operation", "grant", "--yes")
    assert "is not from AWS" in error_of(result)
    assert "Imported" not in result.stdout


def test_dev_names_an_endpoint_that_is_no_emulator(other):
    inbox = local_inbox(handlers.app, handlers=STARTER_APP, endpoint=other.url, log=print)
    with pytest.raises(Exception, match="not from AWS") as refusal, inbox:
        pass
    assert "--aws-endpoint" in describe(refusal.value)


@pytest.fixture
def misled(cli, deploy, stack, other):
    return Installation(cli, stack, deploy(stripe_api_base=other.url), FakeStripe)


@pytest.mark.parametrize("command", ["setup --yes", "reconcile"])
def test_whatever_answers_for_stripe_is_named_in_one_line(cli, misled, other, command):
    for other.answer in GARBAGE:
        assert "Stripe" in error_of(cli(*command.split())), other.answer


def test_an_endpoint_is_not_called_created_on_any_other_answer(cli, misled, other):
    other.to_get = (200, '{"data": []}')
    for other.answer in GARBAGE:
        assert "Stripe" in error_of(cli("setup", "--yes")), other.answer


def test_doctor_and_send_name_a_page(cli, misled, other):
    misled.redeploy(webhook_url=other.url)
    findings = {each["check"]: each for each in misled.json("doctor", exit_code=1)["findings"]}
    assert findings["mode"]["level"] == findings["round-trip"]["level"] == "failed"
    assert "is not Stripe's" in findings["mode"]["message"]
    assert "is not the inbox's" in error_of(cli("send"))
