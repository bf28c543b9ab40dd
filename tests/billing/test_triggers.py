import json
import re
from pathlib import Path

import pytest

from stripe_inbox import Event, billing
from stripe_inbox._core.envelope import Envelope
from stripe_inbox.errors import ConfigurationError
from stripe_inbox.testing import checkout_session, dispute, event, invoice, line, refund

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
    ],
)
def test_a_trigger_fires_with_its_key_or_not_at_all(trigger, type, subject, key):
    seen = Event(Envelope.parse(json.dumps(event(type, subject)).encode()))
    fires = type in trigger.types and trigger.when(seen)
    assert (trigger.key(seen) if fires else None) == key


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
    assert len(rows) == 7
    for name, types in rows:
        assert tuple(re.findall("`(.*?)`", types)) == getattr(billing, name)().types
