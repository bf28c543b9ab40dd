"""Handing rows to the queue. The relay, the sweeper and replay all come through here."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import datetime
from math import ceil
from typing import TypeVar

from stripe_inbox._clients.log import Telemetry
from stripe_inbox._clients.sqs import BATCH_SIZE, LONGEST_DELAY_SECONDS, DelayQueue, Hint, Queue
from stripe_inbox._inbox.row import Kind, Row, State

# Up to this many attempts, a retry is timed by the queue. After that it waits for a sweep, which
# slows a handler that always asks to be retried in a second.
_PROMPT_ATTEMPTS = 30


def hint_for(row: Row) -> Hint:
    """The queue message that tells a consumer to look at this row."""
    # A customer's events share a queue group, only so that they contend less for the same items.
    # Outbox messages promise no order, so each has a group of its own.
    group = (row.customer or row.object_id) if row.kind is Kind.EVENT else None
    # SQS silently drops an id that it has seen within five minutes, so each retry needs a new one.
    deduplication_id = f"{row.id}#{row.dispatches}" if row.dispatches else row.id
    return Hint(row.id, group or row.id, deduplication_id)


def retry_hint_for(row: Row, now: datetime) -> Hint | None:
    """The delayed message for a row that has just begun a short wait.

    It is None for any other row, which the sweeper queues when it is due.
    """
    has_just_begun = row.state is State.RETRYING and row.due == row.not_before
    if not has_just_begun or row.due is None or row.attempts > _PROMPT_ATTEMPTS:
        return None
    seconds = max(0, ceil((row.due - now).total_seconds()))
    hint = replace(hint_for(row), deduplication_id=f"{row.id}#after-{row.attempts}")
    return replace(hint, delay_seconds=seconds) if seconds <= LONGEST_DELAY_SECONDS else None


@dataclass(frozen=True)
class Dispatcher:
    queue: Queue
    telemetry: Telemetry
    retry_queue: DelayQueue | None = None

    def dispatch(self, rows: Sequence[Row]) -> set[str]:
        """Queue these rows. Return the ids that may not have been queued, for a later retry."""
        return self.send([hint_for(row) for row in rows])

    def schedule_retries(self, rows: Sequence[Row], now: datetime) -> None:
        """Queue each row that has begun a short wait, to arrive when the wait ends.

        If such a message is lost or early, the row only waits for the next sweep.
        """
        if self.retry_queue:
            self.send(
                list(filter(None, (retry_hint_for(row, now) for row in rows))), self.retry_queue
            )

    def send(self, hints: Sequence[Hint], queue: Queue | None = None) -> set[str]:
        """Send hints in batches, and return the ids of the rows that may not have been queued."""
        unsent: list[Hint] = []
        for start in range(0, len(hints), BATCH_SIZE):
            batch = hints[start : start + BATCH_SIZE]
            try:
                refused = (queue or self.queue).send(batch)
            except Exception as error:
                # The queue is failing. Trying each later batch would use up the Lambda's time.
                self.telemetry.error("not queued", error, count=len(hints) - start)
                unsent += hints[start:]
                break
            if refused:
                self.telemetry.warning("not queued", ids=[hint.row_id for hint in refused])
            unsent += refused
        return {hint.row_id for hint in unsent}


T = TypeVar("T")

ROWS_AT_ONCE = 100


def in_batches(ids: Sequence[str], work: Callable[[Sequence[str]], T], threads: int) -> Iterator[T]:
    """Share a long list of ids among threads, since each row takes a write of its own.

    Yields `work`'s result for each batch, in order. Batches not yet begun are dropped on an error.
    """
    batches = [ids[start : start + ROWS_AT_ONCE] for start in range(0, len(ids), ROWS_AT_ONCE)]
    if threads == 1 or len(batches) <= 1:
        yield from map(work, batches)
    else:
        with ThreadPoolExecutor(threads) as pool:
            yield from pool.map(work, batches)
