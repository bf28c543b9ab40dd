"""The control table: items about the inbox as a whole, such as its pauses, and closed payments."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from stripe_inbox._clients.dynamodb import Dynamo, Item, Refused, expressions, present, to_wire
from stripe_inbox._core.clock import EPOCH, from_millis, to_millis
from stripe_inbox._core.settings import Settings
from stripe_inbox._core.tables import require_known_format

CONTROL_FORMAT = 1


@dataclass(frozen=True)
class Pauses:
    """Whether the inbox is paused, and when it was before. Deadlines do not count that time."""

    since: datetime | None = None  # set while paused
    by: str | None = None
    past: tuple[tuple[datetime, datetime], ...] = ()

    @property
    def active(self) -> bool:
        return self.since is not None

    def running_time(self, start: datetime, now: datetime) -> timedelta:
        """The time from `start` to `now` in which the inbox was not paused."""
        spans = [*self.past, (self.since, now)] if self.since else self.past
        overlaps = (min(end, now) - max(begin, start) for begin, end in spans)
        return now - start - sum((each for each in overlaps if each > timedelta()), timedelta())


@dataclass
class Control:
    """Reads and writes items of the control table."""

    dynamo: Dynamo
    settings: Settings
    _cached: tuple[datetime, Pauses] | None = None

    def read(self, item_id: str) -> Item | None:
        item = self.dynamo.get(self.settings.control_table, {"id": item_id})
        if item:
            require_known_format(int(item["v"]), CONTROL_FORMAT)
        return item

    def read_many(self, item_ids: Iterable[str]) -> dict[str, Item]:
        items = self.dynamo.get_many(self.settings.control_table, item_ids)
        for item in items.values():
            require_known_format(int(item["v"]), CONTROL_FORMAT)
        return items

    def write(self, item_id: str, **attributes: Any) -> None:
        item = present(id=item_id, v=CONTROL_FORMAT, **attributes)
        self.dynamo.put({"TableName": self.settings.control_table, "Item": to_wire(item)})

    def revise(self, item_id: str, change: Callable[[str | None], str]) -> str:
        """Replace an item's text with `change(text)`, trying again if another writer was first."""
        while True:
            before = (self.read(item_id) or {}).get("text")
            if (after := change(before)) == before:
                return after
            item = to_wire({"id": item_id, "v": CONTROL_FORMAT, "text": after})
            is_as_read = "attribute_not_exists(#id)" if before is None else "#text = :before"
            condition = expressions({"before": before}, ConditionExpression=is_as_read)
            with suppress(Refused):
                self.dynamo.put(
                    {"TableName": self.settings.control_table, "Item": item} | condition
                )
                return after

    def pauses(self) -> Pauses:
        item = self.read("pause")
        if item is None:
            return Pauses(EPOCH, by="start_paused") if self.settings.start_paused else Pauses()
        return Pauses(
            since=from_millis(int(item["since"])) if "since" in item else None,
            by=item.get("by"),
            past=tuple((from_millis(int(a)), from_millis(int(b))) for a, b in item["past"]),
        )

    def recent_pauses(self) -> Pauses:
        """`pauses`, from a cache that is never older than `Timing.pause_cache`."""
        now, cached = self.dynamo.clock.now(), self._cached
        if cached is None or not cached[0] <= now < cached[0] + self.settings.timing.pause_cache:
            cached = self._cached = (now, self.pauses())
        return cached[1]

    def save_pauses(self, pauses: Pauses) -> None:
        self.write(
            "pause",
            since=to_millis(pauses.since) if pauses.since else None,
            by=pauses.by,
            past=[[to_millis(begin), to_millis(end)] for begin, end in pauses.past],
        )
