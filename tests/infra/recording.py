"""Takes each real Lambda handler down its paths, and notes its AWS calls and its log lines."""

import json
from base64 import b64encode
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from random import Random
from unittest.mock import patch

import boto3

from stripe_inbox import App, Reject, RetryLater, Skip, billing
from stripe_inbox._clients.log import Telemetry
from stripe_inbox._inbox.items import row_in_stream
from stripe_inbox._inbox.payload import MAX_BODY_BYTES
from stripe_inbox._verify.daily import DailyCheck
from stripe_inbox.lambdas import (
    audit,
    consumer,
    fulfil,
    ingest,
    preflight,
    reconciler,
    relay,
    sweeper,
)
from stripe_inbox.testing import checkout_session
from tests.support.invoicing import Invoicing
from tests.support.payments import WORTH, Payments
from tests.support.shop import event
from tests.support.stepper import Killed, Stepper

app = App()
credits = app.table("credits", partition_key="customer")
ENDINGS = {
    "in_skipped": Skip("free"),
    "in_rejected": Reject("fraud"),
    "in_waiting": RetryLater(60),
    "in_failing": OSError(),
    "in_killing": Killed(),
}


@app.operation("grant", on="invoice.paid", key=lambda event: event.object["id"])
def grant(event, op):
    if ending := ENDINGS.get(event.object["id"]):
        raise ending
    event.fetch()
    op.get(credits, Key={"customer": "read"})
    op.put(credits, Item={"customer": "put"})
    op.delete(credits, Key={"customer": "deleted"})
    op.update(
        credits,
        Key={"customer": event.customer},
        UpdateExpression="ADD balance :n",
        ExpressionAttributeValues={":n": 500},
    )
    op.send("receipt", {})


# What the Lambdas that read payments are told of. No consumer has it, so its rows commit nothing.
shipping = App()
shipping.operation("ship", on=billing.checkout_paid(), fulfils=True)(lambda event, op: None)


@app.sender("receipt")
def send_receipt(message):
    app.secret("mailer")


class LambdaRecording:
    """`template` is the stack of `app`. Its names are used wherever the emulator allows them."""

    def __init__(self, template, stripe):
        self.template, self.stripe = template, stripe
        self.calls, self.lines = defaultdict(list), []
        self.stepper = stepper = Stepper(
            boto3.Session(), app, secrets={"mailer": "key"}, stripe_api_base=stripe.url
        )
        stepper.ingest = self._lambda("Ingest", ingest.build)
        stepper.relay_handler = self._lambda("Relay", relay.build)
        stepper.consumer = self._lambda("Consumer", lambda runtime: consumer.build(runtime, app))
        stepper.sweeper = self._lambda("Sweeper", sweeper.build)
        self._store(stepper.settings.api_key_secret_id, stripe.api_key)
        self._store(stepper.settings.audit_secret_id, "password")

        self._deliver()
        self._file_a_refund()
        self._refuse()
        self._fail()
        self._reconcile()
        self._fulfil()
        self._upgrade()
        self._audit()
        self._bury()
        self._move_to_grants()
        self._credit_an_unknown_invoice()
        self._roll_back()

    def _lambda(self, name, build):
        """A runtime of its own, so that no cache that another has filled can hide a call."""
        stepper, inbox = self.stepper, self.template.settings(name)["name"]
        settings, telemetry = (
            replace(stepper.settings, name=inbox),
            Telemetry(inbox, self.lines.append),
        )
        runtime = replace(
            stepper.runtime, settings=settings, random=Random(name), telemetry=telemetry
        )
        handler = None

        def invoke(request, context):
            nonlocal handler
            start = len(stepper.calls)
            try:
                handler = handler or build(runtime)
                return handler(request, context)
            finally:
                self.calls[name] += stepper.calls[start:]

        return invoke

    def _store(self, secret_id, value):
        self.stepper.secretsmanager.put_secret_value(SecretId=secret_id, SecretString=value)

    def _deliver(self):
        self.stripe.add(event()["data"]["object"])
        self.stepper.deliver(
            event(), event(), event("evt_twin"), event("evt_other", "charge.failed")
        )
        assert self.stepper.outcomes("evt_1") == {"grant": "committed"}

    def _file_a_refund(self):
        payments = Payments(self.stripe)
        [refunded] = payments.refund(payments.payment_intent()).events
        self.stepper.deliver(refunded)
        assert self.stepper.row(refunded["id"]).customer == "cus_1"

    def _refuse(self):
        stepper = self.stepper
        assert stepper.post(event(), secret="whsec_another")[0] == 400
        assert stepper.post(b"{}")[0] == 400
        assert stepper.post(b" " * (MAX_BODY_BYTES + 1))[0] == 413
        stepper.before("PutItem", OSError(), times=3)
        assert stepper.post(event("evt_unstored"))[0] == 503

    def _fail(self):
        for invoice in ENDINGS:
            with suppress(Killed):
                self.stepper.deliver(event(f"evt_{invoice}", id=invoice))
        images = self.stepper.dynamodb.scan(TableName=self.stepper.settings.inbox_table)["Items"]
        self.stepper.relay_retries((row_in_stream(image), image) for image in images)
        self.stepper.post(event("evt_lost"))
        self.stepper.lose_stream()
        with suppress(Killed):
            self.stepper.wait(minutes=2)
        self.stepper.drain()
        assert self.stepper.rows()["evt_lost"] == "processed"

    def _reconcile(self):
        stepper, ssm = self.stepper, self.stepper.runtime.session.client("ssm")
        for name, value in self.template.parameters().items():
            if name.endswith("/app"):
                value["operations"] |= shipping.manifest().to_dict()["operations"]
                value = shipping.manifest().to_dict() | {"operations": value["operations"]}
            ssm.put_parameter(Name=name, Value=json.dumps(value), Type="String")
        listed = {"created": int(stepper.clock.now().timestamp()), "pending_webhooks": 0}
        self.stripe.add(event("evt_missed") | listed)
        self.stripe.add(event("evt_in_rejected", id="in_rejected") | listed)
        self.stripe.add(checkout_session("cs_1", created=listed["created"] + 1))
        stepper.clock.sleep(3602)
        context = stepper.context()
        context.get_remaining_time_in_millis = lambda: 600_000
        self._lambda("Reconciler", reconciler.build)({}, context)
        assert stepper.row("evt_missed").recovered
        assert DailyCheck.read(stepper.runtime.control).findings["cs_1"]["state"] == "missing"

    def _fulfil(self):
        handler = self._lambda("Fulfil", fulfil.build)
        for _ in range(2):  # the second time, it reopens its row
            assert handler({"id": "cs_1", "timeout": 0}, None)["state"] == "pending"
            self.stepper.drain()

    def _upgrade(self):
        """Either Lambda may be the first to meet a stack with many rows and no memory."""
        stepper = self.stepper
        request = dict.fromkeys(
            ("StackId", "RequestId", "LogicalResourceId", "ResponseURL"), ""
        ) | {
            "RequestType": "Create",
            "ResourceProperties": {"App": json.dumps(app.manifest().to_dict())},
        }
        stepper.post(event("evt_upgrade", id="in_skipped"))
        batch = {"Records": [{"messageId": "m1", "body": json.dumps({"id": "evt_upgrade"})}]}
        for name, build, given in (
            ("Preflight", preflight.build, request),
            ("Consumer", lambda runtime: consumer.build(runtime, app), batch),
        ):
            memory = {"id": {"S": "operations"}}
            stepper.dynamodb.delete_item(TableName=stepper.settings.control_table, Key=memory)
            with patch("stripe_inbox._keys.catching_up.MAX_LIMIT", 7), patch("urllib3.request"):
                self._lambda(name, build)(given, stepper.context())

    def _audit(self):
        handler = self._lambda("Audit", audit.build)
        filters = [
            {},
            *({"state": state} for state in ("retrying", "dead", "ignored", "processed")),
            *(
                {"type": "invoice.paid"},
                {"customer": "cus_1"},
                {"object": "in_1"},
                {"owner": "cus_1"},
            ),
        ]
        requests = [
            *({"queryStringParameters": each} for each in filters),
            *({"pathParameters": {"id": each}} for each in ("evt_1", "evt_in_failing")),
        ]
        authorization = "Basic " + b64encode(b"audit:password").decode()
        for accept in ("application/json", "text/html"):
            for request in requests:
                headers = {"authorization": authorization, "accept": accept}
                assert handler(request | {"headers": headers}, None)["statusCode"] == 200

    def _bury(self):
        for _ in range(2):  # with no consumer, so that the sweeper itself gives up
            self.stepper.clock.sleep(timedelta(days=4).total_seconds())
            self.stepper.sweep()
        assert self.stepper.rows()["evt_in_failing"] == "dead"

    def _move_to_grants(self):
        moved, stepper = App(), self.stepper
        billing.grants(moved, "credits", worth=lambda event: 0, formerly="grant")(lambda *_: None)
        stepper.consumer = self._lambda("Consumer", lambda runtime: consumer.build(runtime, moved))
        for invoice in ("in_1", "in_new"):  # granted before, and not
            stepper.post(event(f"evt_moved_{invoice}", id=invoice))
            stepper.consume(f"evt_moved_{invoice}")
            assert stepper.outcomes(f"evt_moved_{invoice}") == {"credits": "committed"}

    def _credit_an_unknown_invoice(self):
        """Only the cut-over says whether a proration's invoice will ever have a ledger."""
        priced, stepper = App(), self.stepper
        worth = billing.by_price(WORTH)
        billing.grants(priced, "credits", worth=worth, formerly="grant")(lambda *_: None)
        stepper.consumer = self._lambda("Consumer", lambda runtime: consumer.build(runtime, priced))
        upgraded = Invoicing(self.stripe).plan("price_basic").change("price_pro", after=0.5)
        paid = upgraded.events[-1]
        stepper.post(paid)
        stepper.consume(paid["id"])
        assert stepper.outcomes(paid["id"]) == {"credits": "committed"}

    def _roll_back(self):
        stepper = self.stepper
        stepper.consumer = self._lambda("Consumer", lambda runtime: consumer.build(runtime, app))
        stepper.post(event("evt_held", id="in_held"))
        stepper.consume("evt_held")
        assert stepper.row("evt_held").error.error_class == "OperationHeldError"
