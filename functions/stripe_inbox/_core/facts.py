"""The business facts that Stripe reports, each described once.

Triggers, `setup` and the reconciler read a fact's event types. `verify`, backfill and `fulfil` read
how its objects are listed, and how to tell from one of them that the fact holds.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from stripe_inbox._core.envelope import dig, id_of, integer

Json = dict[str, Any]

_BANK_DEBIT = timedelta(days=14)  # the longest that a payment or a refund usually takes to clear
_DISPUTE = timedelta(days=120)


@dataclass(frozen=True, eq=False)
class Fact:
    """Something that can happen to a Stripe object, such as an invoice being paid."""

    name: str
    object: str  # the kind of object that it is about
    types: tuple[str, ...]  # that report it; a fetched object is admitted as the first
    holds: Callable[[Json], bool]
    path: str | None  # of the objects' list; None if an object alone does not show the fact
    filters: Mapping[str, str] = field(default_factory=dict)
    amount_field: str = "amount"
    moves_money: bool = False
    # Most objects say only when they were made. The fact may come this much later.
    lag: timedelta = timedelta()

    def amount(self, found: Json) -> int:
        return integer(found.get(self.amount_field)) or 0

    def time(self, found: Json) -> int:
        """When it happened, as nearly as the object says, in Unix seconds."""
        paid_at = dig(found, "status_transitions", "paid_at")
        return integer(paid_at) or integer(found.get("created")) or 0


def _status_in(*statuses: str) -> Callable[[Json], bool]:
    return lambda found: found.get("status") in statuses


def _is_paid_session(session: Json) -> bool:
    is_paid = session.get("payment_status") in ("paid", "no_payment_required")
    return is_paid and session.get("status") not in ("open", "expired")


def _has_failed(invoice: Json) -> bool:
    """An invoice that is paid by now has failed before only if it took several attempts."""
    return (integer(invoice.get("attempt_count")) or 0) > (invoice.get("status") == "paid")


def _is_prevented(*, with_money_taken: bool) -> Callable[[Json], bool]:
    """Stripe prevents a chargeback by blocking it or by paying it. Only the balance shows which."""

    def holds(dispute: Json) -> bool:
        moves = [
            integer(each.get("amount")) or 0 for each in dispute.get("balance_transactions") or ()
        ]
        is_prevented = dispute.get("status") == "prevented"
        return is_prevented and bool(moves) and (sum(moves) < 0) == with_money_taken

    return holds


_REFUND_TYPES = ("refund.created", "refund.updated", "charge.refund.updated")
_DISPUTE_TYPES = tuple(
    f"charge.dispute.{change}"
    for change in ("created", "updated", "closed", "funds_withdrawn", "funds_reinstated")
)
_SUBSCRIPTION_TYPES = tuple(
    f"customer.subscription.{change}"
    for change in (
        *("updated", "created", "deleted", "paused", "resumed", "trial_will_end"),
        *("pending_update_applied", "pending_update_expired"),
    )
)

INVOICE_PAID = Fact(
    "invoice_paid",
    "invoice",
    ("invoice.paid", "invoice.payment_succeeded"),
    _status_in("paid"),
    "/v1/invoices",
    {"status": "paid"},
    "amount_paid",
    moves_money=True,
)
INVOICE_OVERPAID = Fact(
    "invoice_overpaid", "invoice", ("invoice.overpaid",), lambda invoice: True, None
)
INVOICE_FAILED = Fact(
    "invoice_failed",
    "invoice",
    ("invoice.payment_failed",),
    _has_failed,
    "/v1/invoices",
    amount_field="amount_due",
)
CHECKOUT_PAID = Fact(
    "checkout_paid",
    "checkout.session",
    ("checkout.session.completed", "checkout.session.async_payment_succeeded"),
    _is_paid_session,
    "/v1/checkout/sessions",
    {"status": "complete"},
    "amount_total",
    moves_money=True,
    lag=_BANK_DEBIT,
)
CHECKOUT_FAILED = Fact(
    "checkout_failed",
    "checkout.session",
    ("checkout.session.async_payment_failed",),
    lambda session: True,
    None,
)
PAYMENT_SUCCEEDED = Fact(
    "payment_succeeded",
    "payment_intent",
    ("payment_intent.succeeded",),
    _status_in("succeeded"),
    "/v1/payment_intents",
    amount_field="amount_received",
    moves_money=True,
    lag=_BANK_DEBIT,
)
REFUND_SUCCEEDED = Fact(
    "refund_succeeded",
    "refund",
    _REFUND_TYPES,
    _status_in("succeeded"),
    "/v1/refunds",
    moves_money=True,
    lag=_BANK_DEBIT,
)
REFUND_FAILED = Fact(
    "refund_failed",
    "refund",
    (*_REFUND_TYPES, "refund.failed"),
    _status_in("failed", "canceled"),
    "/v1/refunds",
)
DISPUTE_OPENED = Fact(
    "dispute_opened", "dispute", _DISPUTE_TYPES[:1], lambda dispute: True, "/v1/disputes"
)
DISPUTE_LOST = Fact(
    "dispute_lost",
    "dispute",
    _DISPUTE_TYPES,
    _status_in("lost"),
    "/v1/disputes",
    moves_money=True,
    lag=_DISPUTE,
)
DISPUTE_WON = Fact("dispute_won", "dispute", _DISPUTE_TYPES, _status_in("won"), "/v1/disputes")
DISPUTE_PREVENTED = Fact(
    "dispute_prevented",
    "dispute",
    _DISPUTE_TYPES,
    _is_prevented(with_money_taken=True),
    "/v1/disputes",
    moves_money=True,
    lag=_DISPUTE,
)
DISPUTE_REPAID = Fact(
    "dispute_repaid",
    "dispute",
    _DISPUTE_TYPES,
    _is_prevented(with_money_taken=False),
    "/v1/disputes",
)
CREDIT_NOTE_ISSUED = Fact(
    "credit_note_issued",
    "credit_note",
    ("credit_note.created",),
    _status_in("issued"),
    "/v1/credit_notes",
    moves_money=True,
)
CREDIT_NOTE_VOIDED = Fact(
    "credit_note_voided",
    "credit_note",
    ("credit_note.voided",),
    _status_in("void"),
    "/v1/credit_notes",
)
SUBSCRIPTION = Fact(
    "subscription",
    "subscription",
    _SUBSCRIPTION_TYPES,
    lambda subscription: True,
    "/v1/subscriptions",
    {"status": "all"},
)

FACTS = {each.name: each for each in list(vars().values()) if isinstance(each, Fact)}
# One payment can be all three: an invoice, the session that made it, and its payment intent.
PURCHASES = (INVOICE_PAID, CHECKOUT_PAID, PAYMENT_SUCCEEDED)
REVERSALS = (REFUND_SUCCEEDED, DISPUTE_LOST, DISPUTE_PREVENTED)  # money that went back

_KINDS = {
    "in": "invoice",
    "cs": "checkout.session",
    "pi": "payment_intent",
    "re": "refund",
    "pyr": "refund",
    "du": "dispute",
    "dp": "dispute",
    "cn": "credit_note",
    "sub": "subscription",
}


def kind_of(object_id: str) -> str | None:
    """The kind of object that an id is of, where a fact can be about it."""
    parts = re.fullmatch(r"([a-z]+)_[\w-]{1,250}", object_id, re.ASCII)
    return _KINDS.get(parts[1]) if parts else None


def subscription_of(invoice: Json) -> str | None:
    """The id of an invoice's subscription, whose field moved in API version 2025-03-31.basil."""
    moved = dig(invoice, "parent", "subscription_details", "subscription")
    return id_of(moved) or id_of(invoice.get("subscription"))
