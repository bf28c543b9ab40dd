"""Payments that a person has closed. Unlike a row, this lasts for ever."""

from collections.abc import Iterable
from dataclasses import dataclass

from stripe_inbox._core.clock import to_millis
from stripe_inbox._inbox.control import Control
from stripe_inbox._inbox.row import HistoryEntry

_PREFIX = "closed#"


@dataclass(frozen=True)
class ClosedPayments:
    control: Control

    def close(self, ids: Iterable[str], entry: HistoryEntry) -> None:
        ids, at = list(ids), to_millis(entry.at)
        for each in ids:
            self.control.write(_PREFIX + each, at=at, ids=ids, reason=entry.detail, by=entry.by)

    def reasons(self, ids: Iterable[str]) -> dict[str, str | None]:
        """For those of the objects that are closed."""
        items = self.control.read_many(_PREFIX + each for each in ids)
        return {name.removeprefix(_PREFIX): item.get("reason") for name, item in items.items()}

    def erase(self, ids: Iterable[str]) -> None:
        """A reason is free text. The payment stays closed without it."""
        for item in self.control.read_many(_PREFIX + each for each in ids).values():
            kept = {name: item.get(name) for name in ("at", "ids", "by")}
            for each in item["ids"]:
                self.control.write(_PREFIX + each, **kept)
