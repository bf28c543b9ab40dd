"""Stripe's billing events, read correctly in any order and in any API version."""

from stripe_inbox.billing._lookups import Payment, is_proration, lines, payment, price_of
from stripe_inbox.billing._subscriptions import track_subscriptions
from stripe_inbox.billing._triggers import (
    checkout_failed,
    checkout_paid,
    dispute_lost,
    dispute_opened,
    invoice_paid,
    refund_failed,
    refund_succeeded,
)

__all__ = [
    "Payment",
    "checkout_failed",
    "checkout_paid",
    "dispute_lost",
    "dispute_opened",
    "invoice_paid",
    "is_proration",
    "lines",
    "payment",
    "price_of",
    "refund_failed",
    "refund_succeeded",
    "track_subscriptions",
]
