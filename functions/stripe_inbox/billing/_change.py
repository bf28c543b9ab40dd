"""What the function of a `grants` is called with."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from hashlib import sha256
from typing import Literal

from stripe_inbox._app.event import Event, Owner
from stripe_inbox._payments.shares import LinePart

Reason = Literal[
    "purchase", "refund", "refund_failed", "dispute", "dispute_won", "credit_note", "correction"
]


@dataclass(frozen=True)
class Lot:
    """The part of a `Change` that belongs to one line of a purchase, or to one month of that line.

    Keep a row for each lot if your credits expire.
    """

    id: str
    """The same in every change to these credits. Another owner or other dates give another id."""
    amount: int
    """Negative to take back. Add it to what the lot has had so far."""
    product: str | None
    starts_at: datetime | None
    expires_at: datetime | None
    """`starts_at` and `expires_at` are in UTC, and None for credits that never expire."""


@dataclass(frozen=True)
class Change:
    """By how much one owner's credits move because of one event. A `grants` function gets one.

    Attributes:
        owner: Whose credits move: what `App(owner=...)` found, or by default the Stripe customer.
        event: The event that caused the change.
    """

    owner: Owner = field(repr=False)
    amount: int
    """The credits to add to the owner's balance. It is negative to take credits back."""
    payment: str
    """The invoice's id, or else the Checkout session's, or else the payment intent's."""
    reason: Reason
    """What happened. A credit note that is voided gives its credits back as `credit_note` too."""
    event: Event
    lots: tuple[Lot, ...] = ()
    """The same change, lot by lot. They add up to `amount`, which is 0 if they cancel out."""


def lot_of(ledger_name: str, payment: str, part: LinePart, owner: Owner, amount: int) -> Lot:
    # Users store these ids, so what goes into one must never change.
    identity = json.dumps([ledger_name, payment, *part, str(owner)])
    lot_id = f"lot_{sha256(identity.encode()).hexdigest()[:32]}"
    return Lot(lot_id, amount, part.product, _moment(part.start), _moment(part.end))


def _moment(second: int | None) -> datetime | None:
    return None if second is None else datetime.fromtimestamp(second, UTC)
