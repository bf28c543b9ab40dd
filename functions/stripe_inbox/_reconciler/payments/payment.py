"""A payment as Stripe has it, and what became of it here."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Self

from stripe_inbox._core.clock import EPOCH, from_millis, timestamp
from stripe_inbox._core.envelope import id_of
from stripe_inbox._core.facts import Fact, Json


@dataclass(frozen=True)
class StripePayment:
    """A purchase, or money that went back. For backfill, any object of which a fact holds."""

    fact: Fact
    id: str
    # Its session, invoice and payment intent are one payment. These are the others, by kind.
    aliases: Mapping[str, str] = field(default_factory=dict)
    customer: str | None = None
    amount: int = 0
    currency: str | None = None
    at: datetime = EPOCH
    found: Json = field(default_factory=dict, repr=False)
    read_at: datetime = EPOCH

    @classmethod
    def of(cls, fact: Fact, found: Json, read_at: datetime, **aliases: str | None) -> Self:
        return cls(
            fact,
            str(found["id"]),
            {kind: each for kind, each in aliases.items() if each and kind != fact.object},
            id_of(found.get("customer")),
            fact.amount(found),
            id_of(found.get("currency")),
            from_millis(fact.time(found) * 1000),
            found,
            read_at,
        )

    @property
    def ids(self) -> dict[str, str]:
        return {self.fact.object: self.id, **self.aliases}


class PaymentState(StrEnum):
    DONE = "done"
    SKIPPED = "skipped"
    PENDING = "pending"
    FAILED = "failed"
    UNEXPLAINED = "unexplained"
    MISSING = "missing"

    @property
    def is_settled(self) -> bool:
        return self in (PaymentState.DONE, PaymentState.SKIPPED)


@dataclass(frozen=True)
class Effect:
    """What one operation did about one payment."""

    operation: str
    object_id: str
    state: PaymentState
    event_id: str | None = None  # that says so; None for an imported key, or where there is none
    reason: str | None = field(default=None, repr=False)
    result: str | None = field(default=None, repr=False)  # JSON
    is_closed: bool = False
    is_anothers: bool = False  # an operation that the app no longer has committed for it

    def view(self) -> Json:
        return {
            "name": self.operation,
            "state": self.state.value,
            "event": self.event_id,
            "result": json.loads(self.result) if self.result else None,
        }


@dataclass(frozen=True)
class Finding:
    payment: StripePayment
    state: PaymentState
    reason: str | None = field(repr=False)
    effects: Sequence[Effect] = ()
    owner: str | None = field(default=None, repr=False)
    is_closed: bool = False

    @property
    def needs_a_person(self) -> bool:
        is_wrong = not self.state.is_settled and self.state is not PaymentState.PENDING
        return is_wrong and self.payment.amount != 0

    def view(self) -> Json:
        payment = self.payment
        return {
            "id": payment.id,
            "object": payment.fact.object,
            "customer": payment.customer,
            "owner": self.owner,
            "amount": payment.amount,
            "currency": payment.currency,
            "at": timestamp(payment.at),
            "state": self.state.value,
            "reason": self.reason,
            "operations": [effect.view() for effect in self.effects],
        }
