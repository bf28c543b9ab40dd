"""Changing a ledger, together with those of the payments that are linked to it.

A proration links two invoices, so an event of either can change what both hold. Each ledger keeps
a `CrossEntry` with what it needs to know of the other, and so can be read by itself.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from stripe_inbox._payments.ledger import CrossEntry, Ledger, Owner
from stripe_inbox._payments.shares import LinePart, Shares, shares_of


class Difference(NamedTuple):
    """By how much one owner's credits must move."""

    owner: Owner
    payment: str  # the first payment of theirs that was opened
    lots: Mapping[tuple[str, LinePart], int]  # by payment and part; none is zero

    @property
    def amount(self) -> int:
        return sum(self.lots.values())


class LinkedLedgers:
    """The ledgers that one event opens. Change them, and then call `settle`.

    `load` gives the stored ledger of a payment, or an empty one. It is the only I/O here.
    """

    def __init__(self, load: Callable[[str], Ledger]) -> None:
        self._load = load
        self.opened: dict[str, Ledger] = {}
        self._before: dict[str, Shares] = {}
        self._owners: dict[str, Owner | None] = {}  # each owner, before the change

    def __getitem__(self, payment: str) -> Ledger:
        if payment not in self.opened:
            ledger = self.opened[payment] = self._load(payment)
            self._before[payment] = shares_of(payment, ledger)
            self._owners[payment] = _owner_of(ledger)
        return self.opened[payment]

    def settle(self, less: Sequence[Difference] = ()) -> list[Difference]:
        """Pass each change on to the ledgers that it bears on, and return what moves.

        `less` holds credits that have moved already, which are subtracted. Where a ledger has a new
        owner, the old one loses all of it.
        """
        after = self._pass_on()
        # 7 and "7" are one owner to most tables, and DynamoDB refuses two writes to one item.
        moves: dict[str, tuple[Owner, str, Counter[tuple[str, LinePart]]]] = {}

        def lots_of(owner: Owner, payment: str) -> Counter[tuple[str, LinePart]]:
            return moves.setdefault(str(owner), (owner, payment, Counter()))[2]

        for payment, ledger in self.opened.items():
            if (owner := self._owners[payment]) is not None:
                lots_of(owner, payment).subtract(_lots(payment, self._before[payment]))
            if (owner := _owner_of(ledger)) is not None:
                lots_of(owner, payment).update(_lots(payment, after[payment]))
            self._before[payment], self._owners[payment] = after[payment], owner
        for each in less:
            lots_of(each.owner, each.payment).subtract(each.lots)
        return [
            Difference(owner, payment, {lot: amount for lot, amount in lots.items() if amount})
            for owner, payment, lots in moves.values()
            if any(lots.values())
        ]

    def _pass_on(self) -> dict[str, Shares]:
        """Update the linked ledgers until none changes, and return the shares of each.

        The loop ends, since unused time is passed only to earlier invoices, and money only to later
        ones.
        """
        after: dict[str, Shares] = {}
        waiting = list(self.opened)
        while waiting:
            payment = waiting.pop(0)
            told = after.get(payment, self._before[payment]).cross_entries
            after[payment] = shares_of(payment, self[payment])
            to_tell = after[payment].cross_entries
            for other in sorted(told.keys() | to_tell.keys()):
                if told.get(other) != to_tell.get(other):
                    self[other].cross_entries[payment] = to_tell.get(other, CrossEntry())
                    waiting += [] if other in waiting else [other]
        return after


def _lots(payment: str, shares: Shares) -> dict[tuple[str, LinePart], int]:
    return {(payment, part): credits for part, credits in shares.lots.items()}


def _owner_of(ledger: Ledger) -> Owner | None:
    return ledger.purchase.owner if ledger.purchase else None
