"""Stripe's billing events, read correctly in any order and in any API version."""

from stripe_inbox.billing._change import Change, Lot
from stripe_inbox.billing._grants import grants
from stripe_inbox.billing._lookups import Payment, is_proration, lines, payment, price_of
from stripe_inbox.billing._price_table import by_price
from stripe_inbox.billing._reference import reference
from stripe_inbox.billing._subscriptions import track_subscriptions
from stripe_inbox.billing._triggers import (
    checkout_failed,
    checkout_paid,
    credit_note_issued,
    dispute_lost,
    dispute_opened,
    dispute_won,
    invoice_failed,
    invoice_paid,
    payment_succeeded,
    refund_failed,
    refund_succeeded,
)
from stripe_inbox.billing._worth import Allowance, Line, by_line

__all__ = [
    "Allowance",
    "Change",
    "Line",
    "Lot",
    "Payment",
    "by_line",
    "by_price",
    "checkout_failed",
    "checkout_paid",
    "credit_note_issued",
    "dispute_lost",
    "dispute_opened",
    "dispute_won",
    "grants",
    "invoice_failed",
    "invoice_paid",
    "is_proration",
    "lines",
    "payment",
    "payment_succeeded",
    "price_of",
    "reference",
    "refund_failed",
    "refund_succeeded",
    "track_subscriptions",
]
