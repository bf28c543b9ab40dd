"""The state of a whole inbox. It reads open and dead rows, and never the finished ones."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from stripe_inbox._core.clock import EPOCH, Timing
from stripe_inbox._core.manifest import Manifest
from stripe_inbox._core.monitoring import SWEEPS_UNTIL_SILENT
from stripe_inbox._inbox.control import Control, Pauses
from stripe_inbox._inbox.overview import (
    ArrivalCounts,
    Overview,
    by_kind,
    read_overview,
)
from stripe_inbox._inbox.reader import InboxReader, IndexEntry
from stripe_inbox._inbox.row import Kind, Row, State
from stripe_inbox._keys.memory import Memory
from stripe_inbox._reconciler.progress import ReconcilerRun, Reconciliations
from stripe_inbox._verify.daily import DailyCheck
from stripe_inbox.errors import OperationHeldError

MOST_GROUPED = 1000  # open, and as many dead, oldest first; the counts cover every row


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
    unreadable: dict[str, str]  # id -> why

    def count(self, kind: Kind) -> int:
        return by_kind(self.entries)[kind]

    def oldest_age(self, now: datetime) -> timedelta:
        return max(now - self.entries[0].opened_at, timedelta()) if self.entries else timedelta()


@dataclass(frozen=True)
class Health:
    overview: Overview
    open: Backlog
    dead: Backlog
    pauses: Pauses
    last_sweep: datetime | None
    last_reconciliation: ReconcilerRun | None
    payments: DailyCheck | None

    @property
    def at(self) -> datetime:
        return self.overview.at

    @property
    def paused_for(self) -> timedelta:
        # It was deployed paused, so count from the oldest open row, as the sweeper does.
        if self.pauses.since == EPOCH:
            return self.open.oldest_age(self.at)
        return self.at - (self.pauses.since or self.at)


def read_health(reader: InboxReader, control: Control, now: datetime) -> Health:
    overview = read_overview(reader, control, now)
    return Health(
        overview,
        open=_backlog(reader, overview.open, lambda state: state.is_open),
        dead=_backlog(reader, overview.dead, lambda state: state is State.DEAD),
        pauses=control.pauses(),
        last_sweep=ArrivalCounts(control, reader).last_sweep(),
        last_reconciliation=Reconciliations(control).last_run(),
        payments=DailyCheck.read(control),
    )


def is_sweeper_silent(
    last_sweep: datetime | None, reader: InboxReader, timing: Timing, now: datetime
) -> bool:
    return now - (last_sweep or reader.created_at()) >= SWEEPS_UNTIL_SILENT * timing.sweep_every


def held_operations(memory: Memory, app: Manifest, health: Health) -> dict[str, str]:
    """Why each is held, by name. What only a consumer can see is read from the rows that wait."""
    conflicts = memory.conflicts(app)
    for group in (*health.open.groups, *health.dead.groups):
        name = group.operation or ""
        error = record.error if (record := group.oldest.operations.get(name)) else None
        if name in app.operations and error and error.error_class == OperationHeldError.__name__:
            conflicts.setdefault(name, error.message or "")
    return conflicts


def _backlog(
    reader: InboxReader, entries: list[IndexEntry], belongs: Callable[[State], bool]
) -> Backlog:
    by_cause = defaultdict(list)
    unreadable: dict[str, str] = {}
    ids = [entry.id for entry in entries[:MOST_GROUPED]]
    for row in reader.summaries(ids, lambda id, error: unreadable.update({id: str(error)})):
        if belongs(row.state):  # the index lags
            for cause in _causes(row):
                by_cause[cause].append(row)
    groups = (Group(*cause, len(rows), rows[0]) for cause, rows in by_cause.items())
    return Backlog(entries, sorted(groups, key=lambda group: -group.rows), unreadable)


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
