import json
from datetime import timedelta

import pytest

from stripe_inbox._core.settings import Deployment, parameter_path
from stripe_inbox.lambdas import reconciler
from stripe_inbox.testing import FakeStripe
from tests.support.credits import credits_app
from tests.support.payments import Payments
from tests.support.stepper import this_second
from tests.support.stripe_account import Installation


class Seller(Installation):
    """It has been deployed for ten days, and its customers paid yesterday."""

    def __init__(self, cli, stack, stepper, stripe):
        super().__init__(cli, stack, stepper, stripe)
        self.pay = Payments(stripe, start=this_second() - timedelta(days=1))

    def hear_of(self, *happenings):
        self.stepper.deliver(*(event for each in happenings for event in each.events))

    def deploy(self, app):
        self.stepper.deploy(app)
        self._record("app", app.manifest())

    def check_daily(self):
        context = self.stepper.context()
        context.get_remaining_time_in_millis = lambda: 600_000
        reconciler.build(self.stepper.runtime, f"{self.stack}/Inbox")({}, context)

    def balances(self):
        """Once the consumers have done what is queued."""
        self.stepper.drain()
        return {each["user"]: each["balance"] for each in self.stepper.items("credits")}

    def states(self):
        report = json.loads(self.cli("verify", "--all", "--json").stdout)
        return {each["id"]: each["state"] for each in report["payments"]}


@pytest.fixture
def seller(cli, stack, make_stepper):
    def seller(app=None):
        app, cut_over = app or credits_app(), this_second() - timedelta(days=10)
        stepper = make_stepper(
            app, stripe_api_base=stripe.url, reconcile_since=cut_over.isoformat()
        )
        deployment = Deployment(settings=stepper.settings, webhook_url=stripe.url)
        ssm = stepper.runtime.session.client("ssm")
        for name, record in {"deployment": deployment, "app": app.manifest()}.items():
            path = parameter_path(stack, "Inbox", name)
            ssm.put_parameter(Name=path, Value=json.dumps(record.to_dict()), Type="String")
        return Seller(cli, stack, stepper, stripe)

    with FakeStripe() as stripe:
        yield seller


@pytest.fixture
def shop(seller):
    return seller()


@pytest.fixture
def sleeps(monkeypatch):
    """What the commands would have slept, in seconds."""
    slept = []
    monkeypatch.setattr("stripe_inbox._core.clock.SystemClock.sleep", lambda _, s: slept.append(s))
    return slept
