"""Changing a ledger, together with those of the payments that are linked to it.

A proration links two invoices, so an event of either can change what both hold. Each ledger keeps
a `CrossEntry` with what it needs to know of the other, and so can be read by itself.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from stripe_inbox._payments.ledger import CrossEntry, Ledger, Owner
from stripe_inbox._payments.shares import Shares, shares_of


class Difference(NamedTuple):
    """By how much one owner's credits must move."""

    owner: Owner
    amount: int
    payment: str  # the first payment of theirs that was opened


class LinkedLedgers:
    """The ledgers that one event opens. Change them, and then call `settle`.

    `load` gives the stored ledger of a payment, or an empty one. It is the only I/O here.
    """

    def __init__(self, load: Callable[[str], Ledger]) -> None:
        self._load = load
        self.opened: dict[str, Ledger] = {}
        self._before: dict[str, Shares] = {}
        self._owners: dict[str, Owner | None] = {}  # before, too

    def __getitem__(self, payment: str) -> Ledger:
        if payment not in self.opened:
            ledger = self.opened[payment] = self._load(payment)
            self._before[payment] = shares_of(payment, ledger)
            self._owners[payment] = _owner_of(ledger)
        return self.opened[payment]

    def settle(self, less: Sequence[Difference] = ()) -> list[Difference]:
        """Pass each change on to the ledgers that it bears on, and return each owner's sum.

        `less` has moved already. Where a ledger has a new owner, the old one loses all of it.
        """
        after, moves = self._pass_on(), []
        for payment, ledger in self.opened.items():
            moves.append((self._owners[payment], -self._before[payment].held, payment))
            moves.append((_owner_of(ledger), after[payment].held, payment))
            self._before[payment], self._owners[payment] = after[payment], _owner_of(ledger)
        moves += [(each.owner, -each.amount, each.payment) for each in less]
        differences: dict[str, Difference] = {}
        for owner, amount, payment in moves:
            if owner is not None:
                # 7 and "7" are one owner to most tables, and DynamoDB refuses two writes to one.
                known = differences.get(str(owner), Difference(owner, 0, payment))
                differences[str(owner)] = known._replace(amount=known.amount + amount)
        return [each for each in differences.values() if each.amount]

    def _pass_on(self) -> dict[str, Shares]:
        """This ends, since unused time is passed only to earlier invoices, and money to later."""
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


def _owner_of(ledger: Ledger) -> Owner | None:
    return ledger.purchase.owner if ledger.purchase else None
