"""What ingest does during Lambda's init."""

import os
import subprocess
import sys
import threading

import pytest

from stripe_inbox.lambdas import ingest
from tests.support.shop import Shop, event
from tests.support.stepper import SECRET


@pytest.fixture
def stepper(on_moto, monkeypatch):
    monkeypatch.setattr(ingest, "_WARM_UP_SECONDS", 60)
    return on_moto(Shop().app)


def start(stepper):
    """The calls that init made."""
    stepper.calls.clear()
    stepper.ingest = ingest.build_warm(stepper.runtime)
    made = sorted(name for name, _ in stepper.calls)
    stepper.calls.clear()
    return made


def test_the_first_request_makes_only_its_write_and_init_wrote_nothing(stepper):
    assert start(stepper) == ["GetSecretValue", "UpdateItem"]

    assert stepper.post(event())[0] == 200
    assert [name for name, _ in stepper.calls] == ["PutItem"]
    assert stepper.rows() == {"evt_1": "received"}


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("call", ["GetSecretValue", "UpdateItem"])
def test_a_failure_in_init_is_not_the_first_requests(stepper, call):
    stepper.before(call, ConnectionError())
    start(stepper)

    assert stepper.post(event())[0] == 200


@pytest.mark.parametrize("at_init", ["unset", "whsec_older"])
def test_a_secret_stored_after_init_works_at_once(stepper, at_init):
    stepper.set_secret(at_init)
    start(stepper)
    stepper.set_secret(SECRET)

    assert stepper.post(event())[0] == 200


def test_init_leaves_a_call_that_hangs_and_never_uses_its_answer(stepper, monkeypatch):
    fetched, released, hanging = threading.Event(), threading.Event(), []

    def hang():
        hanging.append(threading.current_thread())
        fetched.set()
        released.wait(60)

    monkeypatch.setattr(ingest, "_WARM_UP_SECONDS", 0)
    stepper.after("GetSecretValue", hang)
    start(stepper)
    assert fetched.wait(60)
    stepper.set_secret("whsec_newer")
    released.set()
    hanging[0].join()

    assert stepper.post(event(), secret=SECRET)[0] == 400
    assert stepper.post(event(), secret="whsec_newer")[0] == 200


@pytest.mark.parametrize("name", ["ingest", "relay"])
def test_it_starts_without_the_garbage_collector_or_an_http_client_for_stripe(name):
    module = f"stripe_inbox.lambdas.{name}"
    code = f"import gc, sys, stripe_inbox.lambdas; a = gc.isenabled(); import {module}; "
    printed = subprocess.check_output(
        [sys.executable, "-c", code + "print(a, gc.isenabled(), 'requests' in sys.modules)"],
        env=os.environ | {"_HANDLER": f"{module}.handler"},
    )

    assert printed.split() == [b"False", b"True", b"False"]
