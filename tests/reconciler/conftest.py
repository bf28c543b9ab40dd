import json
from datetime import timedelta

import pytest

from stripe_inbox._clients.endpoints import DESTINATIONS, ENDPOINTS
from stripe_inbox._core.settings import Deployment, parameter_path
from stripe_inbox._reconciler.progress import Reconciliations
from stripe_inbox.lambdas import reconciler
from stripe_inbox.testing import FakeStripe
from tests.support import in_process_aws
from tests.support.shop import Shop, event
from tests.support.stepper import this_second

URL = "https://inbox.example/webhook"


class Countdown:
    """A Lambda context whose time runs out after so many requests, besides those for endpoints."""

    def __init__(self, stripe, requests):
        self.stripe = stripe
        self.last = self.made() + requests

    def made(self):
        return sum(each.path not in (ENDPOINTS, DESTINATIONS) for each in self.stripe.requests)

    def get_remaining_time_in_millis(self):
        return 600_000 if self.made() < self.last else 0


class Scene:
    """An inbox that was deployed an hour ago, and the Stripe account that it serves."""

    def __init__(self, make_stepper, stripe, on="invoice.paid", key="sk_test_1", **settings):
        self.shop, self.stripe = Shop(on), stripe
        self.stepper = stepper = make_stepper(self.shop.app, stripe_api_base=stripe.url, **settings)
        self.deployment = Deployment(settings=stepper.settings, webhook_url=URL)
        self.record("deployment", self.deployment)
        self.record("app", self.shop.app.manifest())
        if key:
            self.store_key(key)
        self.store = Reconciliations(stepper.runtime.control)
        self.handler = reconciler.build(stepper.runtime)
        self.later(hours=1)

    def record(self, name, value):
        self.stepper.runtime.session.client("ssm").put_parameter(
            Name=parameter_path(self.stepper.settings.name, name),
            Value=json.dumps(value.to_dict()),
            Type="String",
            Overwrite=True,
        )

    def store_key(self, key):
        secret_id = self.stepper.settings.api_key_secret_id
        self.stepper.secretsmanager.put_secret_value(SecretId=secret_id, SecretString=key)

    def later(self, **span):
        self.stepper.clock.sleep(timedelta(**span).total_seconds())

    def ago(self, **span):
        return self.stepper.clock.now() - timedelta(**span)

    def happened(self, event_id, type="invoice.paid", *, minutes_ago=30, account=None, **fields):
        created = int(self.ago(minutes=minutes_ago).timestamp())
        made = event(event_id, type, id=f"in_{event_id}") | {"pending_webhooks": 0}
        return self.stripe.add(made | {"created": created} | fields, account)

    def connect(self, *accounts, endpoint=True):
        application = "ca_1" if endpoint else None
        self.stripe.add(
            {"id": "we_1", "object": "webhook_endpoint", "url": URL, "application": application}
        )
        for account in accounts:
            self.stripe.add({"id": account, "object": "account"})

    def scheduled(self, requests=1000):
        self.handler({}, Countdown(self.stripe, requests))
        return self.store.last_run()

    def by_hand(self, **options):
        manifest = self.shop.app.manifest()
        made = reconciler.reconciler_of(self.stepper.runtime, self.deployment, manifest, **options)
        return made.reconcile(scheduled=False)

    def events(self):
        return {row_id for row_id in self.stepper.rows() if row_id.startswith("evt")}

    def event_requests(self):
        return [each for each in self.stripe.requests if each.path == "/v1/events"]

    def inbox_writes(self):
        return [
            name
            for name, params in self.stepper.calls
            if name in ("PutItem", "UpdateItem")
            and params["TableName"] == self.stepper.settings.inbox_table
        ]


@pytest.fixture
def scene(in_process):
    # Without a clock the fake lists events of any age, so the limits under test are our own.
    with FakeStripe() as stripe, in_process_aws.dropping_repeats():
        yield lambda **options: Scene(in_process, stripe, **options)


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr("stripe_inbox._clients.stripe._PAGE_SIZE", 2)


@pytest.fixture
def long_ago():
    return (this_second() - timedelta(days=100)).isoformat()
