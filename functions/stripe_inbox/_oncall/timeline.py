"""What happened to an event, in order: deliveries, attempts, operations and messages."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from stripe_inbox._core.failure import Failure
from stripe_inbox._core.manifest import Manifest, grants_name
from stripe_inbox._inbox.row import CLOSED, HistoryEntry, Kind, OperationRecord, Outcome, Row, State
from stripe_inbox._inbox.search import InboxSearch
from stripe_inbox._keys import KeyStore
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._oncall.selection import is_sent
from stripe_inbox._payments.statement import read_statements, split_result
from stripe_inbox.errors import HandlerMissingError, OperationHeldError, WorkerLostError

_LOOK_UP_TIME = timedelta(seconds=10)
_KNOWN_CAUSES = {
    HandlerMissingError.__name__: "was no longer in the app, and did not return by the deadline",
    OperationHeldError.__name__: "was held until the deadline, as it could have repeated its work",
    WorkerLostError.__name__: "kept losing its worker, as to a timeout or too little memory",
}


@dataclass(frozen=True)
class TimelineEntry:
    at: datetime
    what: str
    details: tuple[str, ...] = ()
    status: str | None = None  # the state or the outcome that it reports, if any


@dataclass(frozen=True)
class Timeline:
    row: Row
    messages: list[Row]

    @property
    def steps(self) -> list[tuple[Row, TimelineEntry]]:
        """Each entry in order, with the row that it is about."""
        steps = [(row, entry) for row in (self.row, *self.messages) for entry in _entries(row)]
        return sorted(steps, key=lambda step: step[1].at)  # ties keep the order of causes

    @property
    def entries(self) -> list[TimelineEntry]:
        return [
            replace(entry, what=f"message {row.id}: {entry.what}")
            if row.kind is Kind.MESSAGE
            else entry
            for row, entry in self.steps
        ]


@dataclass(frozen=True)
class TimelineReader:
    search: InboxSearch
    keys: KeyStore  # a key in another store is not found, and keeps its result to itself
    app: Manifest

    def timeline_of(self, row: Row) -> Timeline:
        if row.kind is Kind.MESSAGE:
            return Timeline(row, [])
        records = {name: self._with_result(record) for name, record in row.operations.items()}
        return Timeline(replace(row, operations=records), self.search.messages_of(row.id)[::-1])

    def _with_result(self, record: OperationRecord) -> OperationRecord:
        """Fill in the record's result from its key, if the row does not hold it.

        A long result, and the result of a key that another event won, are kept only with the key.
        """
        has_commit = record.outcome in (Outcome.COMMITTED, Outcome.DUPLICATE)
        if record.result or not record.key or not has_commit:
            return record
        operation = self.app.operations.get(record.name)
        key = OperationKey(operation.key_name if operation else record.name, record.key)
        commit = self.keys.look_up(key, self.search.reader.dynamo.clock.now() + _LOOK_UP_TIME)
        result = commit.result if commit else None
        if result and operation and operation.group:
            result, _ = split_result(result)
        return replace(record, result=result)


def state_name(row: Row) -> str:
    """A row's state in a person's words. One that was closed is stored as ignored."""
    if row.state is State.IGNORED and row.is_closed:
        return "closed"
    return "sent" if is_sent(row) else row.state


def why_dead(row: Row) -> list[str]:
    """A sentence for each handler that did not finish, with no text that a handler wrote."""
    if unfinished := [each for each in row.operations.values() if not each.outcome.is_done]:
        return [f"{record.name} {_cause(record)}." for record in unfinished]
    known = _KNOWN_CAUSES.get(row.error.error_class) if row.error else None
    return [f"It {known}." if known else "No worker finished it by its deadline."]


def _cause(record: OperationRecord) -> str:
    if record.error is None:
        return "was still waiting to run at the deadline"
    name = record.error.error_class
    if record.retry_at is None:
        return f"raised {name}, which is never retried"
    return _KNOWN_CAUSES.get(name, f"was still failing with {name} at the deadline")


def _entries(row: Row) -> list[TimelineEntry]:
    records = (_of_record(each, row.kind) for each in row.operations.values())
    own = [_arrival(row), *records, *map(_of_history, row.history)]
    if row.redelivered_at:
        own.append(
            TimelineEntry(row.redelivered_at, f"delivered again, {row.deliveries} times in all")
        )
    if row.error and row.error not in (record.error for record in row.operations.values()):
        own.append(TimelineEntry(row.error.at, "failed", _of_failure(row.error), Outcome.FAILED))
    if row.finished_at and not (row.error or row.is_closed):  # the history tells of a closing
        own.append(_ending(row, row.finished_at))
    return own


def _arrival(row: Row) -> TimelineEntry:
    if row.kind is Kind.MESSAGE:
        return TimelineEntry(row.received_at, "staged", (f"sender: {row.type}",))
    if row.fetched_by:
        return TimelineEntry(
            row.received_at,
            f"read from Stripe by {row.fetched_by}",
            (f"for: {', '.join(row.only)}",),
        )
    if row.recovered:
        return TimelineEntry(
            row.received_at, "recovered by the reconciler, from Stripe's event list"
        )
    if row.bridged:
        return TimelineEntry(row.received_at, "delivered by EventBridge, from Stripe's source")
    if row.secret is None:
        return TimelineEntry(row.received_at, "stored by a command")
    return TimelineEntry(row.received_at, f"delivered, and verified with the secret {row.secret}")


def _ending(row: Row, at: datetime) -> TimelineEntry:
    what = "sent" if row.kind is Kind.MESSAGE and row.state is State.PROCESSED else str(row.state)
    if row.state is State.IGNORED and not row.operations:
        return TimelineEntry(at, "ignored: no operation applied to it")
    return TimelineEntry(
        at, what, (f"on attempt {row.attempts}",) if row.attempts > 1 else (), row.state
    )


def _of_record(record: OperationRecord, kind: Kind) -> TimelineEntry:
    # A message's record is named after its sender, as the message itself is.
    name = "its sender" if kind is Kind.MESSAGE else record.name
    what, details = f"{name} {record.outcome}", [f"key: {record.key}"] if record.key else []
    if record.outcome is Outcome.DUPLICATE:
        what = f"{name} duplicate, so it did not run"
        details.append(f"won by: {record.winner or 'an imported key'}")
    elif record.outcome is Outcome.WAITING:
        what = f"{name} is waiting to run"
    if record.change is not None:
        details.append(f"{grants_name(record.name)}: {record.change:+,}")
        copies = read_statements(record.statements, record.at)
        if copies and all(each.worth is None for each in copies):
            details.append("it came before its purchase, and is applied together with that")
    if record.result:
        whose = "its result" if record.outcome is Outcome.DUPLICATE else "result"
        details.append(f"{whose}: {record.result}")
    if record.reason:
        details.append(f"reason: {record.reason}")
    return TimelineEntry(record.at, what, (*details, *_of_failure(record.error)), record.outcome)


def _of_failure(failure: Failure | None) -> tuple[str, ...]:
    return (failure.summary, *(f"  {each}" for each in failure.stack or ())) if failure else ()


def _of_history(entry: HistoryEntry) -> TimelineEntry:
    if entry.what == CLOSED:
        entry = replace(entry, what="closed by a person")
    if entry.by:
        reason = (f"reason: {entry.detail}",) if entry.detail else ()
        return TimelineEntry(entry.at, entry.what, (f"by: {entry.by}", *reason))
    what = f"{entry.what} ({entry.detail})" if entry.detail else entry.what
    return TimelineEntry(entry.at, what, status=entry.what if entry.what in tuple(State) else None)
