"""What is known of one payment, and so what its owner should hold. No I/O.

It depends on which events it has seen, never on their order or on repeats.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from fractions import Fraction
from typing import NamedTuple, Self

Owner = str | int


class Purchase(NamedTuple):
    worth: int
    paid: int
    currency: str | None
    owner: Owner | None  # None only where it is worth nothing


class Reversal(NamedTuple):
    """A refund or a dispute. Of two states of one, the greater is the later."""

    is_final: bool  # a refund that has failed never succeeds again
    as_of: int
    is_undone: bool  # within one second, a win follows its loss
    amount: int
    currency: str | None


@dataclass
class Ledger:
    purchase: Purchase | None = None
    reversals: dict[str, Reversal] = field(default_factory=dict)

    def note(self, reversal_id: str, state: Reversal) -> None:
        known = self.reversals.get(reversal_id)
        if known is None or state[:4] > known[:4]:
            self.reversals[reversal_id] = state

    @property
    def standing(self) -> list[Reversal]:
        return [each for each in self.reversals.values() if not each.is_undone]

    @property
    def held(self) -> int:
        """The worth, less the share of the money that went back. Rounding favours the customer."""
        if self.purchase is None:
            return 0
        worth, paid = self.purchase.worth, self.purchase.paid
        if worth <= 0 or paid <= 0:  # so that a reversal never grants
            return worth
        kept = max(0, paid - sum(each.amount for each in self.standing))
        return math.ceil(Fraction(worth * kept, paid))

    @property
    def mixes_currencies(self) -> bool:
        paid_in = self.purchase and self.purchase.currency
        return len({paid_in, *(each.currency for each in self.standing)} - {None}) > 1


@dataclass
class Record:
    """What is stored for one payment: a ledger for each `grants` that has met it."""

    ledgers: dict[str, Ledger]

    def name_among(self, names: Sequence[str]) -> str:
        """A ledger keeps the name that it began under, so a renamed `grants` carries it on."""
        begun = [name for name in names if name in self.ledgers]
        return min(begun, key=lambda name: self.ledgers[name].purchase is None, default=names[0])

    def dump(self) -> str:
        return json.dumps(asdict(self)["ledgers"], separators=(",", ":"))

    @classmethod
    def load(cls, text: str | None) -> Self:
        ledgers = {}
        for name, stored in json.loads(text or "{}").items():
            reversals = {key: Reversal(*each) for key, each in stored["reversals"].items()}
            ledgers[name] = Ledger(stored["purchase"] and Purchase(*stored["purchase"]), reversals)
        return cls(ledgers)
