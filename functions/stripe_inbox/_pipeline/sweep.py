"""The sweeper, which makes sure that no open row is forgotten.

Each sweep puts overdue rows back on the queue. A row that no consumer takes before its deadline is
made `dead`, so that an alarm fires. The sweep also publishes the gauges that alarms watch.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import Enum, auto
from functools import partial
from itertools import islice

from stripe_inbox._clients.log import Telemetry
from stripe_inbox._core.clock import EPOCH, WHOLE, Clock, Part
from stripe_inbox._core.monitoring import Metric
from stripe_inbox._inbox.control import Control, Pauses
from stripe_inbox._inbox.items import StateIndex
from stripe_inbox._inbox.overview import ArrivalCounts
from stripe_inbox._inbox.reader import Census, InboxReader
from stripe_inbox._inbox.row import Conclusion, Row, State
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._pipeline.attempt import Deadlines, deadline_exceeded
from stripe_inbox._pipeline.dispatch import Dispatcher, in_batches

_MOST_PER_SWEEP = 25_000  # the rest are still overdue, and first in line, at the next one
_READ_AHEAD = 2_000  # reading rows that there is no time to move would only take that time
_MOST_UNREPORTED = 3  # a consumer that can write has recorded a failure by then


class Step(Enum):
    """What the sweeper does with a row that the index says is overdue."""

    LEAVE = auto()
    POSTPONE = auto()
    REDISPATCH = auto()
    BURY = auto()


def next_step(row: Row, pauses: Pauses, now: datetime) -> Step:
    """Decide what to do with an overdue row, from the row as the table has it now."""
    if not row.state.is_open or (row.due and row.due > now):
        return Step.LEAVE  # the index was stale
    if row.not_before and row.not_before > now:
        return Step.POSTPONE
    # The consumer knows each handler's deadline, so it gets a turn first. The sweeper is for rows
    # that no consumer takes, as after a deploy whose handlers cannot be imported, or whose
    # consumers can record nothing.
    is_stranded = row.unanswered or row.unreported > _MOST_UNREPORTED
    if is_stranded and Deadlines(row, pauses, {}).have_passed(now):
        return Step.BURY
    return Step.REDISPATCH


@dataclass
class _Moved:
    redispatched: int = 0
    buried: int = 0


@dataclass(frozen=True)
class Sweeper:
    inbox: Inbox
    reader: InboxReader
    control: Control
    arrivals: ArrivalCounts
    dispatcher: Dispatcher
    clock: Clock
    telemetry: Telemetry
    threads: int = 1

    def sweep(self, has_time: Callable[[], bool], part: Part = WHOLE) -> None:
        """Move on the overdue rows in one part of the index, until `has_time` is false.

        Parts may run side by side. The first also publishes the gauges, for all of them.
        """
        pauses, now, moved = self.control.pauses(), self.clock.now(), _Moved()
        if part.number > 0:
            try:
                self._move_overdue(part, pauses, has_time, moved)
            finally:
                if moved.redispatched:
                    self.telemetry.info("swept", {Metric.ROWS_REDISPATCHED: moved.redispatched})
            return
        open_rows, dead_rows = (
            self.reader.census(index, now) for index in (StateIndex.OPEN, StateIndex.DEAD)
        )
        try:
            if open_rows.rows:
                self._move_overdue(part, pauses, has_time, moved)
        finally:
            self._publish(open_rows, dead_rows, moved, pauses, now)
        self.arrivals.record_sweep(now)

    def _move_overdue(
        self, part: Part, pauses: Pauses, has_time: Callable[[], bool], moved: _Moved
    ) -> None:
        if pauses.active:
            return
        overdue = islice(self.reader.overdue(self.clock.now(), part), _MOST_PER_SWEEP)
        recover = partial(self._recover, pauses, has_time)
        while has_time() and (ids := [row.id for row in islice(overdue, _READ_AHEAD)]):
            for redispatched, buried in in_batches(ids, recover, self.threads):
                moved.redispatched += redispatched
                moved.buried += buried

    def _recover(
        self, pauses: Pauses, has_time: Callable[[], bool], ids: Sequence[str]
    ) -> tuple[int, int]:
        """Move these rows on. Return how many were queued, and how many were made `dead`."""
        rows = self.reader.summaries(ids, self._report) if has_time() else []
        moved = [after for row in rows if has_time() and (after := self._step(row, pauses))]
        ready = [row for row in moved if row.state.is_open]
        return len(ready) - len(self.dispatcher.dispatch(ready)), len(moved) - len(ready)

    def _step(self, row: Row, pauses: Pauses) -> Row | None:
        """Move the row on, and return it if it is now dead or to be dispatched."""
        now = self.clock.now()
        try:
            match next_step(row, pauses, now):
                case Step.POSTPONE if row.not_before:
                    self.inbox.postpone(row, row.not_before)
                case Step.REDISPATCH:
                    wait = self.inbox.settings.timing.handoff(row.unanswered + 1)
                    return self.inbox.redispatch(row, now + wait)
                case Step.BURY:
                    return self._bury(row, now)
        except Exception as error:  # one bad row must not strand those behind it
            self._report(row.id, error)
        return None

    def _report(self, row_id: str, error: Exception) -> None:
        self.telemetry.error("not swept", error, id=row_id)

    def _bury(self, row: Row, now: datetime) -> Row | None:
        error = row.error or deadline_exceeded(now, row.operations.values())
        conclusion = Conclusion(state=State.DEAD, at=now, operations=row.operations, error=error)
        if not self.inbox.bury(row, conclusion):
            return None
        self.telemetry.warning("dead", id=row.id, type=row.type, error_class=error.error_class)
        return replace(row, state=State.DEAD)

    def _publish(
        self, open_rows: Census, dead_rows: Census, moved: _Moved, pauses: Pauses, now: datetime
    ) -> None:
        # A stack that was deployed paused has no time at which its pause began, so the pause counts
        # from its oldest open row.
        paused_for = now - (pauses.since or now)
        if pauses.since == EPOCH:
            paused_for = now - open_rows.oldest_opened_at
        # A pause has an alarm of its own, and rows that wait it out are not stuck.
        oldest_open_age = pauses.running_time(open_rows.oldest_opened_at, now)
        self.telemetry.info(
            "swept",
            {
                Metric.OPEN_ROWS: open_rows.rows - moved.buried,
                Metric.DEAD_ROWS: dead_rows.rows + moved.buried,
                Metric.OLDEST_OPEN_AGE: round(oldest_open_age.total_seconds()),
                Metric.PAUSED_FOR: round(paused_for.total_seconds()),
                Metric.ROWS_REDISPATCHED: moved.redispatched,
            },
        )
