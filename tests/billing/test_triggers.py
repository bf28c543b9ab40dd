import json
import re
from pathlib import Path

import pytest

from stripe_inbox import App, Event, billing
from stripe_inbox._core.envelope import Envelope
from stripe_inbox.errors import ConfigurationError
from stripe_inbox.testing import checkout_session, dispute, event, invoice, line, refund, twin
from tests.support.recorded import recorded_objects

COMPLETED = "checkout.session.completed"
CLEARED = "checkout.session.async_payment_succeeded"
BOUNCED = "checkout.session.async_payment_failed"
FREE = checkout_session(payment_status="no_payment_required")
SETUP = FREE | {"mode": "setup"}
UNPAID = checkout_session(payment_status="unpaid")


@pytest.mark.parametrize(
    ("trigger", "type", "subject", "key"),
    [
        (billing.checkout_paid(), COMPLETED, checkout_session(), "cs_1"),
        (billing.checkout_paid(), COMPLETED, UNPAID, None),
        (billing.checkout_paid(), CLEARED, checkout_session(), "cs_1"),
        (billing.checkout_paid(), COMPLETED, FREE, "cs_1"),
        (billing.checkout_paid(), COMPLETED, SETUP, None),
        (billing.checkout_paid("setup"), COMPLETED, SETUP, "cs_1"),
        (billing.checkout_paid("payment"), COMPLETED, checkout_session(mode="subscription"), None),
        (billing.checkout_failed(), BOUNCED, UNPAID, "cs_1"),
        (billing.checkout_failed(), COMPLETED, UNPAID, None),
        (billing.invoice_paid(), "invoice.paid", invoice(lines=[line(amount=0)]), "in_1"),
        (billing.invoice_paid(), "invoice.payment_succeeded", invoice(), "in_1"),
        (billing.invoice_paid(), "invoice.payment_succeeded", invoice(status="open"), None),
        (billing.invoice_paid(), "invoice.payment_succeeded", {"id": "in_1", "paid": True}, "in_1"),
        (billing.invoice_paid(), "invoice.payment_succeeded", {"id": "in_1"}, None),
        (billing.invoice_paid("subscription_cycle"), "invoice.paid", invoice(), "in_1"),
        (billing.invoice_paid(["subscription"]), "invoice.paid", invoice(), None),
        (billing.refund_succeeded(), "refund.created", refund(), "re_1"),
        (billing.refund_succeeded(), "refund.created", refund(status="pending"), None),
        (billing.refund_succeeded(), "refund.updated", refund(status="requires_action"), None),
        (billing.refund_succeeded(), "charge.refund.updated", refund(), "re_1"),
        (billing.refund_failed(), "refund.failed", refund(status="failed"), "re_1"),
        (billing.refund_failed(), "refund.updated", refund(status="canceled"), "re_1"),
        (billing.refund_failed(), "refund.updated", refund(), None),
        (billing.dispute_opened(), "charge.dispute.created", dispute(), "du_1"),
        (billing.dispute_lost(), "charge.dispute.funds_reinstated", dispute(status="lost"), "du_1"),
        (billing.dispute_lost(), "charge.dispute.funds_withdrawn", dispute(), None),
        (billing.dispute_lost(), "charge.dispute.closed", dispute(status="won"), None),
        (billing.dispute_lost(), "charge.dispute.closed", dispute(status="warning_closed"), None),
        (billing.dispute_won(), "charge.dispute.closed", dispute(status="won"), "du_1"),
        (billing.dispute_won(), "charge.dispute.funds_reinstated", dispute(status="lost"), None),
        (billing.dispute_won(), "charge.dispute.closed", dispute(status="warning_closed"), None),
        (billing.invoice_failed(), "invoice.payment_failed", invoice(status="open"), "in_1"),
        (billing.invoice_failed(), "invoice.paid", invoice(attempt_count=2), None),
    ],
)
def test_a_trigger_fires_with_its_key_or_not_at_all(trigger, type, subject, key):
    seen = Event(Envelope.parse(json.dumps(event(type, subject)).encode()))
    fires = type in trigger.types and trigger.when(seen)
    assert (trigger.key(seen) if fires else None) == key


def fired(harness, *events):
    """The keys that committed."""
    records = (record for each in events for record in harness.deliver(each).operations.values())
    return [record.key for record in records if record.outcome == "committed"]


def app_on(trigger):
    app = App()
    app.operation("work", on=trigger)(lambda event, op: None)
    return app


def test_a_recorded_manual_capture_fires_at_the_capture_and_once(stripe_harness):
    harness = stripe_harness(app_on(billing.payment_succeeded()))
    held, captured = recorded_objects("pay-rails/*capture_an_authorized*.payment_intent.json")
    [charge] = recorded_objects("pay-rails/*can_authorize*.charge.json")
    before = [
        event("payment_intent.amount_capturable_updated", held),
        event("charge.succeeded", charge),
    ]
    assert fired(harness, *before) == []
    done = event("payment_intent.succeeded", captured)
    assert fired(harness, done, twin(done)) == [captured["id"]]


def test_a_recorded_invoice_fails_once_however_often_stripe_tries(stripe_harness):
    [unpaid] = recorded_objects("pay-rails/*SCA_card.17.invoice.json")
    tries = [event("invoice.payment_failed", unpaid | {"attempt_count": n}) for n in (1, 2)]
    assert fired(stripe_harness(app_on(billing.invoice_failed())), *tries) == [unpaid["id"]]


def test_a_recorded_credit_note_fires_once_unless_it_is_void(stripe_harness):
    [note] = recorded_objects("pay-rails/*.credit_note.json")
    notes = [note, note, note | {"id": "cn_void", "status": "void"}]
    harness = stripe_harness(app_on(billing.credit_note_issued()))
    assert fired(harness, *(event("credit_note.created", each) for each in notes)) == [note["id"]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: billing.checkout_paid(mode="one_off"),
        lambda: billing.invoice_paid(reasons=["subscription_created"]),
        lambda: billing.invoice_paid(reasons=[]),
    ],
)
def test_an_argument_that_would_match_nothing_is_refused(make):
    with pytest.raises(ConfigurationError):
        make()


def test_the_manual_lists_each_triggers_event_types():
    page = (Path(__file__).parents[2] / "docs/guides/billing.md").read_text()
    rows = re.findall(r"^\| `(\w+)\(\w*=?\)` \| (.*?) \|", page, re.MULTILINE)
    assert len(rows) == 11
    for name, types in rows:
        assert tuple(re.findall("`(.*?)`", types)) == getattr(billing, name)().types
