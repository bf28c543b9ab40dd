import http.client
import logging
import socket
import threading
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import urllib3
from standardwebhooks import Webhook

from stripe_inbox import App, Message, Reject, RetryLater, senders
from stripe_inbox.errors import ConfigurationError
from stripe_inbox.senders import DeliveryError
from tests.keys.shop import paid

SECRET = "whsec_" + b64encode(b"only for tests, and long enough").decode()
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
EARLY_HINTS = b"HTTP/1.1 103 Early Hints\r\nRetry-After: 60\r\n\r\n"
NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@pytest.fixture
def receiver():
    """Gives each of `answers` once, then 204. None hangs, and a function writes its own bytes."""
    state, done = SimpleNamespace(requests=[], answers=[]), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            state.requests.append((self.path, dict(self.headers), body))
            answer = state.answers.pop(0) if state.answers else (204, {})
            if answer is None:
                done.wait(10)
                return
            if callable(answer):
                answer(self.wfile.write)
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


def test_every_attempt_verifies_and_carries_the_messages_key(in_process, receiver):
    app = App()
    app.operation("tell", on="*", key=lambda e: e.id)(lambda e, op: op.send("crm", {"to": "Zoë"}))
    senders.http(app, "crm", url=receiver.url, secret="crm")
    stepper = in_process(app, secrets={"crm": SECRET + "\n"})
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


@pytest.mark.parametrize(
    ("start", "drip"),
    [(b"HTTP/1.1 200 OK\r\nX-Slow: ", b"a"), (b"", EARLY_HINTS), (b"", CONTINUE)],
    ids=["a header", "103s", "100s"],
)
def test_a_receiver_that_drips_is_hung_up_on(receiver, start, drip):
    hung_up = threading.Event()

    def answer(write):
        try:
            write(start)
            for _ in range(300):
                write(drip)
                hung_up.wait(0.01)
            write(b"\r\n\r\n" if start else b"HTTP/1.1 200 OK\r\n\r\n")
        except OSError:
            hung_up.set()

    with pytest.raises(DeliveryError, match="Timeout"):
        send(receiver, answer, timeout=timedelta(milliseconds=300))
    assert hung_up.wait(5)


def test_a_slow_look_up_times_out_and_nothing_is_sent_late(receiver, monkeypatch):
    look_up, answered, threads = socket.getaddrinfo, threading.Event(), []

    def slowly(*arguments):
        threads.append(threading.current_thread())
        answered.wait(5)
        return look_up(*arguments)

    monkeypatch.setattr(socket, "getaddrinfo", slowly)
    with pytest.raises(DeliveryError, match="Timeout"):
        send(receiver, (204, {}), timeout=timedelta(milliseconds=200))
    answered.set()
    threads[0].join()
    assert receiver.requests == []


def test_the_final_status_decides(receiver):
    def after_hints(final):
        return lambda write: write(EARLY_HINTS + CONTINUE + EARLY_HINTS + final + b"\r\n\r\n")

    send(receiver, after_hints(b"HTTP/1.1 200 OK"))
    with pytest.raises(DeliveryError, match="answered 500"):  # and the hints' header is not its own
        send(receiver, after_hints(b"HTTP/1.1 500 Oops"))
    with pytest.raises(Reject):
        send(receiver, after_hints(b"HTTP/1.1 410 Gone"))
    with pytest.raises(DeliveryError, match="did not answer"):
        send(receiver, lambda write: write(EARLY_HINTS))
    assert len(receiver.requests) == 4


def test_a_reply_that_is_not_http_is_not_quoted(receiver):
    with pytest.raises(DeliveryError, match=r"did not answer \(BadStatusLine\)") as caught:
        send(receiver, lambda write: write(b"hunter2\r\n"))
    assert "hunter2" not in str(caught.value)


def telling(make_stepper, receiver, **options):
    app = App()
    app.operation("tell", on="*", key=lambda e: e.id)(lambda e, op: op.send("crm", {}))
    senders.http(app, "crm", url=receiver.url, secret="crm", **options)
    stepper = make_stepper(app, secrets={"crm": SECRET})
    stepper.deliver(paid())
    [key] = stepper.rows().keys() - {"evt_1"}
    return stepper, key


def test_a_malformed_header_logs_no_url_and_the_users_own_calls_still_log(
    on_ministack, receiver, caplog, capsys, monkeypatch
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(http.client.HTTPConnection, "debuglevel", 1)
    receiver.answers = [lambda write: write(b"HTTP/1.1 200 OK\r\nno colon\r\n\r\n")] * 2

    stepper, key = telling(on_ministack, receiver)

    assert (stepper.rows()[key], len(receiver.requests)) == ("processed", 1)
    assert "hunter2" not in caplog.text + "".join([*capsys.readouterr(), *stepper.lines])
    urllib3.request("POST", receiver.url.replace("hunter2", "theirs"), body=b"{}")
    assert "Failed to parse headers" in caplog.text
    assert "token=theirs" in caplog.text


@pytest.mark.parametrize("first", [(503, {"Retry-After": "1500"}), (500, {})])
def test_a_message_that_was_put_off_until_its_deadline_says_so(in_process, receiver, first):
    receiver.answers = [first] + [(503, {"Retry-After": "1500"})] * 9
    stepper, key = telling(in_process, receiver, retry_for=timedelta(hours=1))

    stepper.wait(minutes=26)
    stepper.wait(minutes=24)
    assert (stepper.rows()[key], len(receiver.requests)) == ("retrying", 2)
    stepper.wait(minutes=2)
    stepper.wait(minutes=9)

    row = stepper.row(key)
    assert row.state == "dead"
    assert (
        "deadline. It was waiting: the receiver answered 503 with Retry-After" in row.error.message
    )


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
