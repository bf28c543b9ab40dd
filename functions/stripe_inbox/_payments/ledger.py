"""The ledger of a payment: what was bought, line by line, and every sum that went back.

A ledger only records. `shares` works out from it what the owner should hold. What it records
depends on which events it has seen, never on their order or on repeats.

Money is in the currency's smallest unit, and times are in Unix seconds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from fractions import Fraction
from typing import NamedTuple

Owner = str | int


class Valued(StrEnum):
    """How a purchase got its worth."""

    BY_LINE = "by_line"
    AS_A_WHOLE = "whole"  # `worth=` returned an integer, so one line stands for the whole purchase.
    # As a whole too, but stored by version 0.2.0, whose price was only what was charged.
    BY_0_2_0 = "0.2.0"


class LedgerLine(NamedTuple):
    """One line of a purchase."""

    id: str
    worth: Fraction
    """Its worth in credits. Unused time has none, unless it can't be taken from its payment."""
    amount: int
    """As Stripe gives it: before discounts and tax."""
    cost: Fraction
    """Its part of the purchase's price: after discounts and tax."""
    start: int | None = None
    end: int | None = None
    price: str | None = None
    product: str | None = None
    quantity: Fraction = Fraction(1)
    credited_payment: str | None = None
    """For a negative proration: the invoice whose unused time it gives back."""
    credited_lines: Sequence[str] = ()
    is_dated: bool = False
    """Whether its credits are an allowance, which lasts from `start` to `end`."""
    billing_day: int | None = None
    """For an allowance that comes month by month: the day on which its months turn."""

    @property
    def is_bought(self) -> bool:
        return self.amount >= 0 and self.credited_payment is None


class Purchase(NamedTuple):
    """What was bought, for how much and by whom, as a ledger records it."""

    price: int
    """What the customer owed, however it was paid."""
    currency: str | None
    owner: Owner | None
    """None where no line is worth anything, or the owner was erased."""
    valued: Valued
    lines: Sequence[LedgerLine]
    uncaptured: int = 0
    """The part of a hold that was released."""
    hold_refunded_until: int = 0
    """A Refund of exactly `uncaptured`, made by this time, only reports that release."""

    @classmethod
    def whole(
        cls, worth: int, price: int, currency: str | None, owner: Owner | None, valued: Valued
    ) -> "Purchase":
        line = LedgerLine("", Fraction(worth), abs(price), Fraction(price))
        return cls(price, currency, owner, valued, (line,))


class Reversal(NamedTuple):
    """One state of a refund or a dispute. The first three fields say which state is later."""

    is_final: bool  # a refund that has failed never succeeds again
    as_of: int
    is_undone: bool  # within one second, a win follows its loss
    amount: int
    currency: str | None
    created: int = 0
    invoices: Mapping[str, int] = {}
    """Where its payment intent paid several invoices: how much it paid of each."""


class CreditNote(NamedTuple):
    is_void: bool
    total: int
    currency: str | None
    created: int = 0
    lines: Mapping[str, int] = {}
    """By the id of each invoice line that it names: how much of that line's `amount`."""
    has_custom_lines: bool = False
    refunds: Mapping[str, int] = {}
    """By the id of each refund that pays it out: how much of that refund."""
    prices: Mapping[str, str] = {}
    """The price of each line that it names, for a purchase that has its session's lines."""


class UnusedTime(NamedTuple):
    """A later invoice's negative proration, as the payment that it credits keeps it."""

    line: str
    credited_lines: Sequence[str]
    start: int | None
    end: int | None
    amount: int
    standing: Fraction
    """How much of it still stands. A refund of its own invoice undoes it."""
    to_balance: Fraction
    """The money that it put on the customer's balance."""
    moved: Fraction
    """The money that it moved to its own invoice, to pay for the lines there."""


class CrossEntry(NamedTuple):
    """All that one payment's ledger needs to know of another's."""

    unused_time: Sequence[UnusedTime] = ()
    """The other payment's prorations that credit this one."""
    taken_over: Sequence[str] = ()
    """This payment's prorations that the other one takes from its own lines."""
    unfunded: Fraction = Fraction()
    """Money that those prorations moved here, and that has since gone back to the customer."""
    noted_refunds: Mapping[str, int] = {}
    """How much of each refund that the two share belongs to the other's credit notes."""


@dataclass
class Ledger:
    """What one `grants` knows of one payment. Each part can arrive before the purchase does."""

    purchase: Purchase | None = None
    reversals: dict[str, Reversal] = field(default_factory=dict)
    credit_notes: dict[str, CreditNote] = field(default_factory=dict)
    overpaid: int = 0
    cross_entries: dict[str, CrossEntry] = field(default_factory=dict)  # by the other payment
    is_owner_erased: bool = False
    revision: int = field(default=0, compare=False)  # how many commits have changed it
    settled: Sequence[str] = ()  # the reversals that were dealt with before it was adopted

    def erase_owner(self) -> None:
        """Remove the owner, for good. Call it only for a ledger that holds no credits."""
        if self.purchase:
            self.purchase, self.is_owner_erased = self.purchase._replace(owner=None), True

    def note(self, object_id: str, state: Reversal | CreditNote) -> None:
        """Record this state of a refund, dispute or credit note, unless a later one is known."""
        if isinstance(state, CreditNote):
            note = self.credit_notes.get(object_id)
            if note is None or state.is_void > note.is_void:
                self.credit_notes[object_id] = state
        elif (known := self.reversals.get(object_id)) is None or state[:4] > known[:4]:
            self.reversals[object_id] = state

    def replace(self, intent: "Ledger") -> None:
        """Take the place of a payment intent that turns out to have paid this invoice.

        The intent is left with a purchase that is worth nothing. So what it granted is taken back,
        and an event of its own that is still on its way grants nothing.
        """
        for object_id, reversal in intent.reversals.items():
            self.note(object_id, reversal)
        owner = intent.purchase.owner if intent.purchase else None
        intent.purchase, intent.reversals = Purchase.whole(0, 0, None, owner, Valued.AS_A_WHOLE), {}

    def forget_unsettled(self) -> None:
        self.reversals = {id: each for id, each in self.reversals.items() if id in self.settled}
        self.credit_notes = {id: x for id, x in self.credit_notes.items() if id in self.settled}

    def has_any_line(self, ids: Sequence[str]) -> bool:
        return self.purchase is not None and any(line.id in ids for line in self.purchase.lines)

    @property
    def credited_payments(self) -> list[str]:
        """The payments whose unused time this one's prorations give back."""
        lines = self.purchase.lines if self.purchase else ()
        return [line.credited_payment for line in lines if line.credited_payment]

    @property
    def has_worth(self) -> bool:
        return self.purchase is not None and any(line.worth for line in self.purchase.lines)

    @property
    def standing(self) -> dict[str, Reversal | CreditNote]:
        """The refunds, disputes and credit notes that have not been undone, oldest first."""
        found: list[tuple[str, Reversal | CreditNote]] = [
            *((id, each) for id, each in self.reversals.items() if not each.is_undone),
            *((id, each) for id, each in self.credit_notes.items() if not each.is_void),
        ]
        return dict(sorted(found, key=lambda pair: (pair[1].created, pair[0])))

    @property
    def mixes_currencies(self) -> bool:
        paid_in = self.purchase and self.purchase.currency
        return len({paid_in, *(each.currency for each in self.standing.values())} - {None}) > 1
