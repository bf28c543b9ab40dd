"""The state of a whole inbox. It reads open and dead rows, and never the finished ones."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from stripe_inbox._core.clock import EPOCH
from stripe_inbox._inbox.control import Control, Pauses
from stripe_inbox._inbox.items import StateIndex
from stripe_inbox._inbox.overview import ArrivalCounts, Hour, recent_hours, window_start
from stripe_inbox._inbox.reader import InboxReader, IndexEntry
from stripe_inbox._inbox.row import Kind, Row, State
from stripe_inbox._reconciler.progress import Reconciliations, Run

MOST_GROUPED = 1000  # of each lane, oldest first; the counts cover every row


@dataclass(frozen=True)
class Group:
    """Rows that are held up in the same way."""

    operation: str | None  # or a sender; None if nothing has run yet
    error_class: str | None
    rows: int
    oldest: Row


@dataclass(frozen=True)
class Backlog:
    entries: list[IndexEntry]  # oldest first
    groups: list[Group]  # largest first

    def count(self, kind: Kind) -> int:
        return sum(entry.kind is kind for entry in self.entries)

    def oldest_age(self, now: datetime) -> timedelta:
        return max(now - self.entries[0].opened_at, timedelta()) if self.entries else timedelta()


@dataclass(frozen=True)
class Health:
    at: datetime
    since: datetime
    hours: list[Hour]  # from then on
    open: Backlog
    dead: Backlog
    pauses: Pauses
    last_sweep: datetime | None
    last_reconciliation: Run | None

    @property
    def delivered(self) -> int:
        return sum(hour.delivered for hour in self.hours)

    @property
    def completed(self) -> int:
        """Those of `delivered` that are processed or ignored."""
        return sum(hour.completed for hour in self.hours)

    @property
    def paused_for(self) -> timedelta:
        if self.pauses.since == EPOCH:  # born paused: the sweeper too counts from the first row
            return self.open.oldest_age(self.at)
        return self.at - (self.pauses.since or self.at)


def read_health(reader: InboxReader, control: Control, now: datetime) -> Health:
    arrivals = ArrivalCounts(control, reader)
    # Counted before the lanes are read, so that a new arrival cannot pass for completed.
    delivered = arrivals.by_hour(now)
    still_open, dead = _backlog(reader, StateIndex.OPEN), _backlog(reader, StateIndex.DEAD)
    return Health(
        at=now,
        since=window_start(now),
        hours=recent_hours(now, delivered, still_open.entries, dead.entries),
        open=still_open,
        dead=dead,
        pauses=control.pauses(),
        last_sweep=arrivals.last_sweep(),
        last_reconciliation=Reconciliations(control).last_run(),
    )


def _backlog(reader: InboxReader, lane: StateIndex) -> Backlog:
    entries = sorted(reader.indexed(lane), key=lambda entry: (entry.opened_at, entry.id))
    by_cause = defaultdict(list)
    for row in reader.summaries([entry.id for entry in entries[:MOST_GROUPED]]):
        if (
            row.state.is_open if lane is StateIndex.OPEN else row.state is State.DEAD
        ):  # the index lags
            for cause in _causes(row):
                by_cause[cause].append(row)
    groups = (Group(*cause, len(rows), rows[0]) for cause, rows in by_cause.items())
    return Backlog(entries, sorted(groups, key=lambda group: -group.rows))


def _causes(row: Row) -> Iterator[tuple[str | None, str | None]]:
    """The operation and the error class of each thing that the row waits for."""
    unfinished = [record for record in row.operations.values() if not record.outcome.is_done]
    if not unfinished:
        sender = row.type if row.kind is Kind.MESSAGE else None
        yield sender, row.error.error_class if row.error else None
    for record in unfinished:
        is_its_error = row.error and row.error.operation in (None, record.name)
        error = record.error or (row.error if is_its_error else None)
        yield record.name, error.error_class if error else None
