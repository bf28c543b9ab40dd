"""A payment as Stripe has it, and what became of it here."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple, Self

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
    is_unpaid: bool = False  # only an event says so: Stripe lacks the object, or has it unpaid
    pays_out_a_note: bool = False  # a refund whose credit note takes credits until it has failed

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

    @property
    def is_free(self) -> bool:
        """Whether nothing was owed. An amount of zero is not enough to tell.

        An invoice that was paid from the balance, or a downgrade, has a total but no amount.
        """
        return not (self.amount or self.found.get("total"))


class PaymentState(StrEnum):
    DONE = "done"
    SKIPPED = "skipped"
    PENDING = "pending"
    FAILED = "failed"
    UNEXPLAINED = "unexplained"
    MISSING = "missing"
    WRONG = "wrong"
    UNPAID = "unpaid"

    @property
    def is_settled(self) -> bool:
        return self in (PaymentState.DONE, PaymentState.SKIPPED)


@dataclass(frozen=True)
class Effect:
    """What one operation did about one payment."""

    operation: str
    object_id: str
    state: PaymentState
    # The event that shows it; None for an imported key, or if none does.
    event_id: str | None = None
    reason: str | None = field(default=None, repr=False)
    result: str | None = field(default=None, repr=False)  # JSON
    is_closed: bool = False
    is_anothers: bool = False  # an operation that the app no longer has committed for it
    steps: str | None = None  # what a person must do, where no command can safely mend it
    is_key_gone: bool = False  # a row says that it committed, and the store has no such key
    replay_is_void: bool = False  # its event has a commit or a duplicate, and those stand
    matters_when_free: bool = False  # even a payment of zero is owed this

    def view(self) -> Json:
        return {
            "name": self.operation,
            "state": self.state.value,
            "event": self.event_id,
            "result": json.loads(self.result) if self.result else None,
        }


class Sums(NamedTuple):
    """What the ledger of one `grants` says of a purchase."""

    returned: int  # money
    worth: int  # credits, before anything went back
    held: int  # credits


@dataclass(frozen=True)
class Finding:
    """The verdict on one payment: its state, the reason, and what each operation did."""

    payment: StripePayment
    state: PaymentState
    reason: str | None = field(repr=False)
    effects: Sequence[Effect] = ()
    owner: str | None = field(default=None, repr=False)
    is_closed: bool = False
    sums: Mapping[str, Sums] = field(default_factory=dict)  # by `grants`

    @property
    def needs_a_person(self) -> bool:
        if self.state.is_settled or self.state is PaymentState.PENDING:
            return False
        if self.state in (PaymentState.WRONG, PaymentState.UNPAID) or not self.payment.is_free:
            return True
        return any(each.matters_when_free and not each.state.is_settled for each in self.effects)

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
