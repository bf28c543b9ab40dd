"""One attempt: a worker's turn at one row, from claiming it to recording the outcome.

`Attempt` says which handlers may run and collects their outcomes. `decide` turns those into the
row's next state. Nothing here reads or writes the table.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from random import Random

from stripe_inbox._app.around import NOT_NOW, Run
from stripe_inbox._app.event import Event, Owners
from stripe_inbox._core.clock import DEFAULT_RETRY_FOR, Clock, Timing
from stripe_inbox._core.failure import Failure, message_of
from stripe_inbox._core.manifest import OperationOutline
from stripe_inbox._inbox.control import Pauses
from stripe_inbox._inbox.row import (
    Conclusion,
    Kind,
    Lease,
    OperationRecord,
    Outcome,
    Row,
    State,
    as_filed,
)
from stripe_inbox._keys import Commit
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._payments.statement import split_result
from stripe_inbox._pipeline.thin import Body
from stripe_inbox.errors import (
    DeadlineExceededError,
    HandlerMissingError,
    Reject,
    RetryLater,
    Skip,
    StripeRateLimitError,
    WorkerLostError,
)


@dataclass(frozen=True)
class Deadlines:
    """How long each of a row's handlers may still be retried. Time spent paused does not count."""

    row: Row
    pauses: Pauses
    by_name: Mapping[str, timedelta]  # `retry_for`, of the handlers that the app still has

    def retry_for(self, name: str | None = None) -> timedelta:
        return self.by_name.get(name or "") or self.row.retry_for or DEFAULT_RETRY_FOR

    def time_left(self, now: datetime, name: str | None = None) -> timedelta:
        return self.retry_for(name) - self.pauses.running_time(self.row.opened_at, now)

    def have_passed(self, now: datetime, name: str | None = None) -> bool:
        return self.time_left(now, name) <= timedelta()


def decide(
    records: Mapping[str, OperationRecord], deadlines: Deadlines, now: datetime
) -> Conclusion:
    """The row's next state, given each operation's record.

    It is finished if they are all done, `retrying` if any has a retry left, and otherwise `dead`.
    """
    unfinished = [record for record in records.values() if not record.outcome.is_done]
    if not unfinished:
        took_effect = any(record.outcome is not Outcome.SKIPPED for record in records.values())
        state = State.PROCESSED if took_effect else State.IGNORED
        return Conclusion(state=state, at=now, operations=records)

    errors = [record.error for record in unfinished if record.error]
    error = max(errors, key=lambda failure: failure.at, default=None)
    # A rejected or expired operation does not hold back another that may yet succeed.
    retries = {
        record.name: min(record.retry_at, now + deadlines.time_left(now, record.name))
        for record in unfinished
        if record.retry_at and not deadlines.have_passed(now, record.name)
    }
    if not retries:
        error = error or deadline_exceeded(now, unfinished)
        return Conclusion(state=State.DEAD, at=now, operations=records, error=error)
    return Conclusion(
        state=State.RETRYING,
        at=now,
        operations=records,
        error=error,
        retry_at=min(retries.values()),
        retry_for=max(map(deadlines.retry_for, retries)),
    )


def deadline_exceeded(now: datetime, records: Iterable[OperationRecord]) -> Failure:
    """The error for a row that ran out of time, with what it was waiting for, if it said."""
    waiting = next((record for record in records if not record.outcome.is_done), None)
    why = f" It was waiting: {waiting.reason.rstrip('.')}." if waiting and waiting.reason else ""
    error = DeadlineExceededError(
        f"Still open at its deadline.{why} Fix the cause, then replay it."
    )
    return Failure.of(error, now, waiting.name if waiting else None)


# After this many workers in a row have recorded nothing, the next one records that as a failure and
# backs off. Otherwise an event that kills its worker would show no error, and would keep its
# customer's queue group blocked.
_LOST_WORKERS = 2
_DOUBLINGS_AFTER_A_HANG = 4  # the first wait after lost workers is long, to free that group
_DOUBLINGS_AFTER_A_429 = 8  # about six minutes: a longer wait would outlast most limits
_IN_DOUBT = "To see whether a former operation left messages."  # stored as a reason, and read back
_MAX_RESULT_ON_ROW = 1024
_ROOM_IN_A_ROW = 390 * 1024  # of DynamoDB's 400 KB; the rest is for the row's own attributes


class Attempt:
    """What one worker has learned about its row so far, with one record for each handler.

    A handler is an operation if the row is an event, and a sender if it is a message.
    """

    def __init__(
        self,
        lease: Lease,
        body: Body,
        pauses: Pauses,
        retry_for: Mapping[str, timedelta],
        timing: Timing,
        clock: Clock,
        random: Random,
        owner: Callable[[Event], object] | None = None,
    ) -> None:
        self.lease = lease
        self.row = lease.row
        self.body = body
        self.records = dict(lease.row.operations)
        self.fresh: dict[str, OperationRecord] = {}  # the records that this attempt made
        # Former operations that are only checked for a commit that was never recorded. If they have
        # none, the event owes them nothing.
        self.in_doubt = {name for name, each in self.records.items() if each.reason == _IN_DOUBT}
        self.exceptions: dict[str, Exception] = {}  # behind this attempt's failures
        self.owners = Owners(owner, waited=clock.now() - lease.row.received_at)
        self.messages_staged = 0
        self.settled: Conclusion | None = None  # set once the row holds the conclusion
        self._deadlines = Deadlines(lease.row, pauses, retry_for)
        self._timing = timing
        self._clock = clock
        self._random = random
        # Free text may take half of what the body leaves. Names, keys and times get the rest.
        room = (_ROOM_IN_A_ROW - len(lease.row.body or b"")) // 2
        self.room_for_text = room // max(1, len({*retry_for, *self.records}))

    @property
    def lost_workers(self) -> int:
        """How many workers in a row have taken this row before us and recorded nothing."""
        return self.row.unreported - 1

    def runnable(self, names: list[str]) -> list[str]:
        """The handlers that should run now, in order.

        It leaves out those that are done or backing off. If workers keep being lost, it records a
        failure for each handler in place of running it.
        """
        now, lost = self._clock.now(), self.lost_workers
        runnable = []
        for name in names:
            if not self._is_due(name, now):
                continue
            # Past its deadline a handler is not run, but it may turn out never to have applied.
            if lost >= _LOST_WORKERS and not self._deadlines.have_passed(now, name):
                self.record_error(name, _worker_lost(lost), self.key_of(name))
            else:
                runnable.append(name)
        if lost and runnable:
            # Start elsewhere each time, so that a handler that kills its worker starves no other.
            start = (1 + max(map(self._failures, runnable))) % len(runnable)
            runnable = runnable[start:] + runnable[:start]
        return runnable

    def run_of(self, name: str) -> Run:
        """What the `@app.around` hooks are told about this handler's run."""
        if self.row.kind is Kind.MESSAGE:
            return Run(name, "sender", str(self.row.object_id), self.row.attempts)
        return Run(name, "operation", self.row.id, self.row.attempts)

    def event_for(self, operation: OperationOutline) -> Event:
        """A new copy of the event, as this operation sees it."""
        envelope = self.body.as_snapshot() if operation.facts else self.body.as_sent()
        return Event(envelope, self.body.stripe, self.owners, self.body.answers)

    def key_of(self, name: str) -> str | None:
        """The key that an earlier attempt worked out for this handler, if it could say so."""
        return self.records[name].key if name in self.records else None

    def has_time_for(self, name: str) -> bool:
        """Whether the handler may still start. If not, it is recorded as waiting.

        None starts past its deadline, when a provider may have forgotten the idempotency key.
        """
        now = self._clock.now()
        if not self._deadlines.have_passed(now, name):
            return True
        self.records.setdefault(name, OperationRecord(name, Outcome.WAITING, now, retry_at=now))
        return False

    def record(self, record: OperationRecord) -> None:
        """Keep a handler's outcome for the conclusion, with its text cut to fit in the row."""
        if record.reason:
            record = replace(record, reason=self._cut(record.reason))
        if record.name in self.in_doubt and not record.outcome.is_done:
            record = replace(record, reason=_IN_DOUBT)
        if record.error:
            record = replace(record, error=record.error.within(self.room_for_text))
        self.records[record.name] = self.fresh[record.name] = record

    def record_of_commit(
        self, operation: OperationOutline, key: OperationKey, commit: Commit
    ) -> OperationRecord:
        """What the row says of a commit. A result that is too long for it stays with the key."""
        result, statements, change = commit.result, None, None
        if operation.group and result:
            result, statements = split_result(result)
            change = json.loads(result).get("change")
        fits = len(result or "") <= min(_MAX_RESULT_ON_ROW, self.room_for_text)
        return OperationRecord(
            operation.name,
            Outcome.COMMITTED,
            commit.at,
            key.text,
            result if fits else None,
            change=change,
            statements=statements if len(statements or "") <= self.room_for_text else None,
        )

    def record_error(self, name: str, error: Exception, key: str | None = None) -> None:
        """Record what a handler raised: as skipped, as waiting, or as failed with a backoff."""
        now, failures = self._clock.now(), self._failures(name)
        if isinstance(error, Skip):
            self.record(OperationRecord(name, Outcome.SKIPPED, now, key, reason=message_of(error)))
        elif isinstance(error, NOT_NOW):
            soon = self._timing.backoff(1, self._random)
            delay, reason = (
                (error.delay, error.reason) if isinstance(error, RetryLater) else (soon, "")
            )
            if isinstance(error, StripeRateLimitError) and error.is_from_stripe:
                # On top of Retry-After, so that those who were refused together come back apart.
                doublings = min(self.row.attempts, _DOUBLINGS_AFTER_A_429)
                delay += self._timing.backoff(doublings, self._random)
            self.record(
                OperationRecord(
                    name,
                    Outcome.WAITING,
                    now,
                    key,
                    reason=message_of(reason) or None,
                    failures=failures,
                    retry_at=now + delay,
                )
            )
        else:
            self.exceptions[name] = error
            head_start = _DOUBLINGS_AFTER_A_HANG if isinstance(error, WorkerLostError) else 0
            backoff = self._timing.backoff(failures + 1 + head_start, self._random)
            self.record(
                OperationRecord(
                    name,
                    Outcome.FAILED,
                    now,
                    key,
                    error=Failure.of(error, now, name),
                    failures=failures + 1,
                    retry_at=None if isinstance(error, Reject) else now + backoff,
                )
            )

    def record_missing(self, name: str) -> None:
        """Record a failure for a handler that the app no longer has.

        The row stays open, since a rollback may bring the handler back before the deadline.
        """
        if self._is_due(name, self._clock.now()):
            message = f"The app no longer has {name!r}. Deploy it again, or close this row."
            self.record_error(name, HandlerMissingError(message), self.key_of(name))

    def conclusion(self, *with_records: OperationRecord) -> Conclusion:
        """How the row would end if the attempt stopped now, counting `with_records` as well."""
        records = self.records | {record.name: record for record in with_records}
        owner = self.owners.for_row(self.row.id)
        conclusion = decide(records, self._deadlines, self._clock.now())
        return conclusion if owner is None else replace(conclusion, owner=as_filed(owner))

    def _is_due(self, name: str, now: datetime) -> bool:
        record = self.records.get(name)
        if record is None:
            return True
        if record.retry_at is None:
            return False
        # A handler that has no key yet may not apply to this event at all. It gets one more turn at
        # its deadline to find out, so that the row does not die for nothing.
        return record.retry_at <= now or (not record.key and self._deadlines.have_passed(now, name))

    def _cut(self, text: str) -> str:
        return text.encode()[: self.room_for_text].decode(errors="ignore")

    def _failures(self, name: str) -> int:
        return self.records[name].failures if name in self.records else 0


def _worker_lost(count: int) -> WorkerLostError:
    return WorkerLostError(
        f"{count} workers in a row stopped without a word. Look for a timeout, or too little "
        "memory, in the consumer's log."
    )
