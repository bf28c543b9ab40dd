"""How ledgers are stored: one JSON text for each payment, with a ledger for each `grants`.

Format 1, of version 0.2.0, kept a purchase as a single worth. Format 2 keeps its lines. Both are
read, and format 2 is written. The tuples of `ledger` are stored by position, with fractions as
text, so a new field goes at the end and has a default.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self, TypeVar, get_type_hints

from stripe_inbox._payments.ledger import (
    CreditNote,
    CrossEntry,
    Ledger,
    LedgerLine,
    Purchase,
    Reversal,
    UnusedTime,
    Valued,
)

LEDGER_FORMAT = 2  # version 0.2.0 waits on a ledger of this format, and never rewrites it

_Tuple = TypeVar("_Tuple", LedgerLine, UnusedTime)
_TYPES = {each: list(get_type_hints(each).values()) for each in (LedgerLine, UnusedTime)}


def state_name(payment: str) -> str:
    """What a payment's ledgers are kept under, in the store of the `grants`."""
    return f"payment#{payment}"


@dataclass
class StoredLedgers:
    """The ledgers of one payment, by the name of their `grants`."""

    by_name: dict[str, Ledger]

    def name_among(self, names: Sequence[str]) -> str:
        """Which of these names of one `grants` the payment's ledger is stored under.

        A ledger keeps the name that it began under, so that a renamed `grants` carries it on.
        """
        begun = [name for name in names if name in self.by_name]
        return min(begun, key=lambda name: self.by_name[name].purchase is None, default=names[0])

    def ledger_of(self, names: Sequence[str]) -> Ledger:
        """The ledger of the `grants` with these names, its present one first. It may be empty."""
        return self.by_name.setdefault(self.name_among(names), Ledger())

    def dump(self) -> str:
        stored = {
            name: dump_ledger(each) for name, each in self.by_name.items() if each != Ledger()
        }
        return json.dumps(stored, default=str, sort_keys=True, separators=(",", ":"))

    @classmethod
    def load(cls, text: str | None) -> Self:
        return cls({name: load_ledger(each) for name, each in json.loads(text or "{}").items()})


def dump_ledger(ledger: Ledger) -> dict[str, Any]:
    parts = {
        "bought": ledger.purchase,
        "reversals": ledger.reversals,
        "credit_notes": ledger.credit_notes,
        "overpaid": ledger.overpaid,
        "cross_entries": ledger.cross_entries,
        "owner_erased": ledger.is_owner_erased,
        "revision": ledger.revision,
        "settled": ledger.settled,
    }
    return {name: part for name, part in parts.items() if part}


def load_ledger(stored: Mapping[str, Any]) -> Ledger:
    return Ledger(
        _purchase(stored),
        {id: Reversal(*each) for id, each in stored.get("reversals", {}).items()},
        {id: CreditNote(*each) for id, each in stored.get("credit_notes", {}).items()},
        stored.get("overpaid", 0),
        {id: _cross_entry(*each) for id, each in stored.get("cross_entries", {}).items()},
        stored.get("owner_erased", False),
        stored.get("revision", 0),
        tuple(stored.get("settled", ())),
    )


def _purchase(stored: Mapping[str, Any]) -> Purchase | None:
    if stored.get("purchase"):  # format 1
        worth, paid, currency, owner = stored["purchase"]
        return Purchase.whole(worth, paid, currency, owner, Valued.BY_0_2_0)
    if not stored.get("bought"):
        return None
    price, currency, owner, valued, lines, *rest = stored["bought"]
    return Purchase(price, currency, owner, Valued(valued), _tuples(LedgerLine, lines), *rest)


def _cross_entry(unused_time: Any, taken_over: Any, unfunded: str, noted: Any) -> CrossEntry:
    return CrossEntry(
        _tuples(UnusedTime, unused_time), tuple(taken_over), Fraction(unfunded), noted
    )


def _tuples(kind: type[_Tuple], stored: list[list[Any]]) -> tuple[_Tuple, ...]:
    def typed(wanted: object, value: Any) -> Any:
        if wanted is Fraction:
            return Fraction(value)
        return tuple(value) if isinstance(value, list) else value

    return tuple(kind(*map(typed, _TYPES[kind], each)) for each in stored)
