"""The record of who closed a payment, and why. Unlike a row, it lasts for ever.

A person closes a payment to give up its effect. What stops a later event is the payment's keys,
which `close` marks too. This record is for code that cannot reach the keys, and is all that release
0.2.0 kept of a payment that it closed.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from stripe_inbox._clients.dynamodb import Item
from stripe_inbox._core.clock import to_millis
from stripe_inbox._inbox.control import Control
from stripe_inbox._inbox.row import HistoryEntry

CLOSED_BY_A_PERSON = "Closed by a person."  # the reason of an operation that is skipped for it

_PREFIX = "closed#"


@dataclass(frozen=True)
class Closure:
    """Why a payment was closed, and for which operations."""

    reason: str | None = field(repr=False)
    operations: frozenset[str] | None  # None for all that the payment is judged by

    def covers(self, names: Iterable[str]) -> bool:
        """Whether it is for the operation that has had these names."""
        return self.operations is None or not self.operations.isdisjoint(names)


@dataclass(frozen=True)
class ClosedPayments:
    control: Control

    def close(
        self, ids: Iterable[str], entry: HistoryEntry, operations: Collection[str] | None = None
    ) -> None:
        """Close the payment for these operations, besides any that it was closed for already."""
        ids, at = list(ids), to_millis(entry.at)
        items = self._items(ids).values()
        ids = list(dict.fromkeys([*ids, *(each for item in items for each in item["ids"])]))
        earlier = [closure.operations for closure in map(_closure_in, items) if closure]
        names = None
        if operations is not None and None not in earlier:
            names = sorted(set(operations).union(*filter(None, earlier)))
        for each in ids:
            self.control.write(
                _PREFIX + each, at=at, ids=ids, reason=entry.detail, by=entry.by, operations=names
            )

    def undo(self, ids: Iterable[str], operations: Collection[str] | None = None) -> None:
        """Reopen the payment for these operations, or for all.

        Its items stay, closed for fewer operations or none, because no command may delete from this
        table.
        """
        for item in self._items(ids).values():
            left = [] if operations is None else {*item.get("operations", ())} - {*operations}
            self._rewrite(
                item, operations=sorted(left), reason=item.get("reason") if left else None
            )

    def closure(self, object_id: str) -> Closure | None:
        item = self.control.read(_PREFIX + object_id)
        return _closure_in(item) if item else None

    def closures(self, ids: Iterable[str]) -> dict[str, Closure]:
        """The closure of each of these objects that is closed, by id."""
        found = {each: _closure_in(item) for each, item in self._items(ids).items()}
        return {each: closure for each, closure in found.items() if closure}

    def is_any_closed(self, ids: Iterable[str], operations: Collection[str]) -> bool:
        """Whether any of these objects is closed for any of these operations.

        It makes one read for each id, since the consumer may not read this table in batches.
        """
        return any(each.covers(operations) for each in filter(None, map(self.closure, ids)))

    def reasons(self, ids: Iterable[str]) -> dict[str, str | None]:
        return {each: closure.reason for each, closure in self.closures(ids).items()}

    def erase(self, ids: Iterable[str]) -> None:
        """Remove the reasons, which are free text. The payments stay closed."""
        for item in self._items(ids).values():
            self._rewrite(item, reason=None)

    def _items(self, ids: Iterable[str]) -> dict[str, Item]:
        items = self.control.read_many(_PREFIX + each for each in ids)
        return {name.removeprefix(_PREFIX): item for name, item in items.items()}

    def _rewrite(self, item: Item, **changes: object) -> None:
        kept = {name: item.get(name) for name in ("at", "ids", "by", "reason", "operations")}
        for each in item["ids"]:
            self.control.write(_PREFIX + each, **kept | changes)


def _closure_in(item: Item) -> Closure | None:
    if "operations" not in item:
        return Closure(item.get("reason"), None)
    names = frozenset(item["operations"])
    return Closure(item.get("reason"), names) if names else None
