"""Counts of the events that were delivered and completed, by the hour in which each arrived.

Each sweep counts the rows since the last one, so the count costs an event no write, and `status`
reads the same few items however large the table is.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from stripe_inbox._core.clock import from_millis, to_millis
from stripe_inbox._inbox.control import Control
from stripe_inbox._inbox.items import StateIndex
from stripe_inbox._inbox.reader import InboxReader, IndexEntry
from stripe_inbox._inbox.row import FETCHED, Kind

HOURS = 24
_HOUR = timedelta(hours=1)
_INGEST_TIME = timedelta(seconds=5)


def hour_of(moment: datetime) -> datetime:
    return moment.replace(minute=0, second=0, microsecond=0)


def window_start(now: datetime) -> datetime:
    return hour_of(now) - (HOURS - 1) * _HOUR


@dataclass(frozen=True)
class ArrivalCounts:
    """The number of events that arrived in each of the last 24 hours, as the sweeps keep it."""

    control: Control
    reader: InboxReader

    def last_sweep(self) -> datetime | None:
        item = self.control.read("sweep")
        return from_millis(int(item["at"])) if item else None

    def by_hour(self, now: datetime) -> Counter[datetime]:
        """New events in each hour from `window_start(now)`, up to and including this moment."""
        counts, counted_until = self._stored(now)
        start = counted_until or window_start(now)
        # Count an hour ahead, since the caller's clock may be behind the Lambdas'.
        return counts + self.reader.arrivals(start, now + _HOUR)

    def record_sweep(self, now: datetime) -> None:
        """Note the time of this sweep, and add the events since the last one to the counts."""
        counts, counted_until = self._stored(now)
        start = counted_until or window_start(now)
        # Rows that are still being written or indexed are left to a later sweep.
        end = now - _INGEST_TIME - self.control.settings.timing.sweep_every
        if counted_until:
            end = max(start, min(end, start + _HOUR))  # after an outage, an hour at a time
        counts += self.reader.arrivals(start, end)
        # Sweeps may overlap: each writes counts and their end together, so the last one is right.
        self.control.write(
            "sweep",
            at=to_millis(now),
            counted_until=to_millis(end),
            hours={str(to_millis(hour)): count for hour, count in counts.items()},
        )

    def _stored(self, now: datetime) -> tuple[Counter[datetime], datetime | None]:
        item, start = self.control.read("sweep"), window_start(now)
        if item is None:
            return Counter(), None
        hours = {from_millis(int(hour)): int(count) for hour, count in item["hours"].items()}
        counts = Counter({hour: count for hour, count in hours.items() if hour >= start})
        return counts, max(start, from_millis(int(item["counted_until"])))


@dataclass(frozen=True)
class Hour:
    start: datetime
    delivered: int  # distinct events, the recovered ones included
    open: int
    dead: int

    @property
    def completed(self) -> int:
        """How many of the hour's events are processed or ignored."""
        return max(0, self.delivered - self.open - self.dead)


@dataclass(frozen=True)
class Overview:
    """The last 24 hours' counts, and every row that is open or dead."""

    at: datetime
    hours: list[Hour]  # oldest first
    open: list[IndexEntry]  # of any age and oldest first, as is `dead`
    dead: list[IndexEntry]

    @property
    def delivered(self) -> int:
        return sum(hour.delivered for hour in self.hours)

    @property
    def completed(self) -> int:
        return sum(hour.completed for hour in self.hours)


def read_overview(reader: InboxReader, control: Control, now: datetime) -> Overview:
    # Counted before the open rows are read, so that a new arrival cannot pass for completed.
    delivered = ArrivalCounts(control, reader).by_hour(now)
    still_open, dead = (
        sorted(reader.indexed(state), key=lambda entry: (entry.opened_at, entry.id))
        for state in (StateIndex.OPEN, StateIndex.DEAD)
    )
    return Overview(now, recent_hours(now, delivered, still_open, dead), still_open, dead)


def by_kind(entries: Iterable[IndexEntry]) -> Counter[Kind]:
    return Counter(entry.kind for entry in entries)


def recent_hours(
    now: datetime,
    delivered: Counter[datetime],
    open_rows: Iterable[IndexEntry],
    dead_rows: Iterable[IndexEntry],
) -> list[Hour]:
    still_open, dead = _events_by_hour(open_rows), _events_by_hour(dead_rows)
    starts = (window_start(now) + timedelta(hours=number) for number in range(HOURS))
    return [Hour(start, delivered[start], still_open[start], dead[start]) for start in starts]


def _events_by_hour(entries: Iterable[IndexEntry]) -> Counter[datetime]:
    delivered = (e for e in entries if e.kind is Kind.EVENT and not e.id.startswith(FETCHED))
    return Counter(hour_of(entry.received_at) for entry in delivered)
