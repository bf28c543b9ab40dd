import json
import os
import subprocess
import sys
from functools import partial
from threading import Thread
from types import SimpleNamespace

import pytest

from stripe_inbox import Client, ConfigurationError, NoApiKeyError, _client
from stripe_inbox._dev.server import Server
from stripe_inbox.lambdas import fulfil
from stripe_inbox.testing import FakeStripe
from tests.dev.dev_process import COMMAND, dev_process
from tests.support.payments import Payments
from tests.support.postgres import free_port
from tests.support.stepper import this_second, together

pytestmark = pytest.mark.ministack

HANDLERS = """
from stripe_inbox import billing
from tests.support.credits import credits_app

app = credits_app()
billing.track_subscriptions(app)
"""


@pytest.fixture
def service(shop):
    """Stands in for Lambda. It invokes the real handler, unless it is given an `answer`."""
    handler = fulfil.build(shop.stepper.runtime, f"{shop.stack}/Inbox")
    service = SimpleNamespace(answer=None)

    def respond(request):
        event = request.get_json(force=True)
        return service.answer or {"statusCode": 200, "body": json.dumps(handler(event, None))}

    with Server(0, respond) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        service.url = server.url
        shop.redeploy(fulfil_function="fulfil", lambda_endpoint=server.url)
        yield service
        server.shutdown()


def refusal(status, code):
    return {"statusCode": status, "headers": {"x-amzn-ErrorType": code}, "body": "{}"}


def test_it_imports_neither_the_stripe_sdk_nor_powertools():
    code = "import sys; from stripe_inbox import Client; Client(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"stripe", "aws_lambda_powertools", "stripe_inbox._app"}.isdisjoint(loaded)


def test_sixteen_requests_at_once_admit_one_row(shop, service):
    purchase = shop.pay.checkout(owner="ann")

    results = together([lambda: Client().fulfil(purchase.id, timeout=0)] * 16)

    assert {each.state for each in results} == {"pending"}
    assert (len(shop.stepper.rows()), shop.balances()) == (1, {"ann": 500})
    assert Client().fulfil(purchase.id).done


@pytest.mark.parametrize(
    "answer",
    [
        refusal(429, "TooManyRequestsException"),
        refusal(409, "ResourceConflictException"),
        refusal(500, "ServiceException"),
        {"statusCode": 200, "headers": {"X-Amz-Function-Error": "Unhandled"}, "body": "{}"},
    ],
)
def test_a_lambda_that_is_busy_or_fails_is_pending(service, answer):
    service.answer = answer

    assert Client().fulfil("cs_1").state == "pending"


def test_a_dead_endpoint_is_pending_and_is_then_looked_up_again(shop, service):
    shop.redeploy(fulfil_function="fulfil", lambda_endpoint=f"http://127.0.0.1:{free_port()}")
    assert Client().fulfil("cs_1").state == "pending"

    shop.redeploy(fulfil_function="fulfil", lambda_endpoint=service.url)
    assert Client().fulfil("cs_1").state == "missing"


def test_requests_do_not_queue_for_ever_behind_one_that_is_stuck(service, monkeypatch):
    monkeypatch.setattr(_client, "_SPARE_SECONDS", 0)
    with _client._LOCK:
        assert Client().fulfil("cs_1").state == "pending"


def test_a_mistake_in_the_set_up_raises(shop, service):
    shop.stripe_secrets.save_api_key("unset")
    with pytest.raises(NoApiKeyError, match="secret --api-key"):
        Client().fulfil("cs_1")
    with pytest.raises(ConfigurationError, match="0 to 25 seconds"):
        Client().fulfil("cs_1", timeout=5000)
    with pytest.raises(ConfigurationError, match="no inbox in a stack called Other"):
        Client("Other").fulfil("cs_1")
    service.answer = refusal(403, "AccessDeniedException")
    with pytest.raises(ConfigurationError, match="grant_fulfil"):
        Client().fulfil("cs_1")


@pytest.mark.slow
def test_under_dev_sixteen_pages_and_the_webhook_make_one_grant(tmp_path, monkeypatch):
    (tmp_path / "handlers.py").write_text(HANDLERS)
    with (
        FakeStripe() as stripe,
        dev_process(
            tmp_path,
            *("--app", "handlers:app"),
            PYTHONPATH=os.pathsep.join(sys.path),
            STRIPE_API_KEY=stripe.api_key,
            STRIPE_API_BASE=stripe.url,
        ) as dev,
    ):
        for name, value in dev.about["env"].items():
            monkeypatch.setenv(name, value)
        pay = Payments(stripe, start=this_second())
        plan, lost = pay.subscribe(owner="ann"), pay.checkout(owner="bob")
        page = partial(Client().fulfil, plan.session["id"], timeout=25)

        results = together([page] * 16 + [partial(dev.post, event) for event in plan.events])

        assert [each.state for each in results[:16]] == ["done"] * 16
        found = subprocess.run([*COMMAND, "verify", "--json"], capture_output=True)
        assert [each["id"] for each in json.loads(found.stdout)["payments"]] == [lost.id]
        subprocess.run([*COMMAND, "backfill", "--operation", "credits", "--yes"], check=True)
        dev.settle()
        credits = dev.scan(dev.about["tables"]["credits"])
        assert {each["user"]: each["balance"] for each in credits} == {"ann": 500, "bob": 500}
