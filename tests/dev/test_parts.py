import threading
from datetime import timedelta

import pytest

from stripe_inbox._core.extras import require_extra
from stripe_inbox._dev.emulator import emulator_session, is_loopback
from stripe_inbox._dev.gateway import Gateway
from stripe_inbox._dev.pollers import QueuePoller
from stripe_inbox.errors import ConfigurationError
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
    with pytest.raises(ConfigurationError, match=r"`local` extra.* -m pip install ministack=="):
        require_extra("local", "a_module_that_is_not_installed")


def test_a_taken_port_is_named():
    with Gateway(0) as first, pytest.raises(ConfigurationError, match="--port 0"):
        Gateway(first.server_address[1])


def test_a_hung_handler_frees_its_poller_and_keeps_its_message(on_ministack):
    rig, release = on_ministack(Shop().app), threading.Event()
    rig.post(event())
    rig.relay()
    poller = QueuePoller(rig.runtime, lambda: lambda *_: release.wait(), timeout=timedelta())

    with pytest.raises(TimeoutError):
        poller.poll()
    release.set()
    assert rig.calls[-1][0] == "ReceiveMessage"
