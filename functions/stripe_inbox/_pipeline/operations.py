"""Running an event's operations, each under its own key and in its own transaction."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from stripe_inbox._app.app import App, OperationSpec
from stripe_inbox._app.event import Event
from stripe_inbox._app.operation import Operation, to_json
from stripe_inbox._clients.dynamodb import Request
from stripe_inbox._clients.stripe import StripeGateway
from stripe_inbox._core.clock import Clock
from stripe_inbox._core.envelope import Envelope
from stripe_inbox._core.event_types import PROBE_TYPE, matches
from stripe_inbox._inbox import payload
from stripe_inbox._inbox.row import Kind, OperationRecord, Outcome, Row, Verdict
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._keys import Commit, KeyStore
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._keys.powertools import run_once
from stripe_inbox._keys.staging import Staging
from stripe_inbox._pipeline.attempt import Attempt, call
from stripe_inbox.errors import LeaseLostError, Skip, StaleReadError

_RUNS_ON_STALE_READS = 5
_MAX_RESULT_BYTES = 64 * 1024
_MAX_RESULT_ON_ROW = 1024
# `key=` need not work where `when=` is false. Any other error may pass, and may hide a commit.
_EVENT_DOES_NOT_FIT = (LookupError, TypeError, AttributeError, ValueError, Skip)


@dataclass(frozen=True)
class Operations:
    app: App
    inbox: Inbox
    clock: Clock
    stripe: StripeGateway

    def run(self, attempt: Attempt, body: bytes, context: Any) -> None:
        if self.inbox.settings.livemode and Envelope.parse(body).livemode is False:
            return  # a connected account's test event, which must move no real money
        if attempt.row.type == PROBE_TYPE:
            return  # sent by `doctor`, and not for `on="*"` to see
        self._find_unrecorded_commits(attempt, body)
        plan = self._plan(attempt, body)
        for spec, key in plan:
            if not attempt.has_time_for(spec.name):
                continue
            try:
                self._run_to_commit(attempt, spec, key, body, context, spec is plan[-1][0])
            except LeaseLostError:
                raise
            except Exception as error:
                attempt.record_error(spec.name, error, key.text)

    def _find_unrecorded_commits(self, attempt: Attempt, body: bytes) -> None:
        """A store may commit before the row hears of it, and by the retry `when=` may be false."""
        for spec in self.app.operations.values():
            if spec.store.commits_with_row or not attempt.is_retry_of(spec.name):
                continue
            key = None
            try:
                if (key := self._earlier_key(attempt, spec, body)) is None:
                    continue
                store = self._store(spec)
                if earlier := store.look_up(key, attempt.lease.until):
                    self._hand_over(attempt, store, key, earlier)
                    if earlier.event_id == attempt.row.id:
                        self._record_own_commit(attempt, key, earlier)
            except LeaseLostError:
                raise
            except Exception as error:
                attempt.record_error(spec.name, error, key.text if key else None)

    def _earlier_key(
        self, attempt: Attempt, spec: OperationSpec, body: bytes
    ) -> OperationKey | None:
        if (record := attempt.records.get(spec.name)) and record.key:
            return OperationKey(spec.name, record.key)
        if matches(spec.types, attempt.row.type):  # its worker may have died without a record
            with suppress(*_EVENT_DOES_NOT_FIT):
                return OperationKey.of(spec.name, call(spec.key, self._event(body)))
        return None

    def _plan(self, attempt: Attempt, body: bytes) -> list[tuple[OperationSpec, OperationKey]]:
        specs = self.app.operations
        names = [name for name, spec in specs.items() if matches(spec.types, attempt.row.type)]
        for name, record in list(attempt.records.items()):
            if record.outcome.is_done or name in names:
                continue
            if name not in specs:
                attempt.record_missing(name)
            elif attempt.is_retry_of(name) or record.retry_at is None:
                del attempt.records[name]  # its `on=` has been narrowed since

        plan = []
        for spec in (specs[name] for name in attempt.runnable(names)):
            event = self._event(body)
            try:
                if all(call(condition, event) for condition in spec.conditions):
                    plan.append((spec, OperationKey.of(spec.name, call(spec.key, event))))
                else:
                    attempt.records.pop(spec.name, None)
            except Exception as error:
                attempt.record_error(spec.name, error)
        return plan

    def _run_to_commit(
        self,
        attempt: Attempt,
        spec: OperationSpec,
        key: OperationKey,
        body: bytes,
        context: Any,
        is_last: bool,
    ) -> None:
        for runs in range(1, _RUNS_ON_STALE_READS + 1):
            try:
                return self._run(attempt, spec, key, self._event(body), context, is_last)
            except StaleReadError:
                if runs == _RUNS_ON_STALE_READS:
                    raise
                self.inbox.dynamo.pause(runs)
        return None

    def _run(
        self,
        attempt: Attempt,
        spec: OperationSpec,
        key: OperationKey,
        event: Event,
        context: Any,
        is_last: bool,
    ) -> None:
        store = self._store(spec)
        claim = store.claim(key, attempt.lease)
        staging = Staging(self.inbox.dynamo, self.inbox.settings.tables)
        outbox: list[tuple[str, bytes]] = []
        done: Commit
        verdict: Verdict | None

        def handle() -> None:
            nonlocal done, verdict
            op = Operation(key, staging, outbox, self.app.senders, claim.connection)
            result = _result(call(spec.handler, event, op))
            now = self.clock.now()
            done = Commit(event.id, now, result, self._messages(attempt.row, key, outbox, now))
            # The last operation's transaction ends the attempt too, which saves a write.
            verdict = attempt.verdict(_committed(key, done)) if is_last else None

        def row_update() -> Request:
            return self.inbox.commit_update(attempt.lease, _committed(key, done), verdict)

        def commit() -> None:
            claim.commit(done, staging.items, row_update())

        if earlier := run_once(key, claim, handle, commit, context):
            self._hand_over(attempt, store, key, earlier)
            if earlier.event_id == event.id:
                self._record_own_commit(attempt, key, earlier)
            else:
                now, winner = self.clock.now(), earlier.event_id
                attempt.record(
                    OperationRecord(spec.name, Outcome.DUPLICATE, now, key.text, winner=winner)
                )
            return
        if not spec.store.commits_with_row:
            self._hand_over(attempt, store, key, done)
            self.inbox.write_fenced(row_update())
        attempt.record(_committed(key, done))
        attempt.messages_staged += len(done.outbox)
        attempt.settled = verdict

    def _hand_over(
        self, attempt: Attempt, store: KeyStore, key: OperationKey, commit: Commit
    ) -> None:
        """Copy waiting messages to the inbox. Their ids are fixed, so a second copy adds nothing.

        Each step leaves enough behind for anyone to take the next: commit, copy, clear, record.
        """
        for message in commit.outbox:
            self.inbox.add(message, attempt.lease.token)
        if commit.outbox:
            store.clear_outbox(key, attempt.lease.until)

    def _record_own_commit(self, attempt: Attempt, key: OperationKey, commit: Commit) -> None:
        """An earlier attempt committed, and stopped before it could say so on the row."""
        record = _committed(key, commit)
        self.inbox.write_fenced(self.inbox.commit_update(attempt.lease, record, None))
        attempt.record(record)

    def _store(self, spec: OperationSpec) -> KeyStore:
        return spec.store.open(self.inbox, self.app.secret)

    def _event(self, body: bytes) -> Event:
        return Event(Envelope.parse(body), self.stripe)

    def _messages(
        self, event: Row, key: OperationKey, outbox: list[tuple[str, bytes]], now: datetime
    ) -> list[Row]:
        messages, counts = [], Counter[str]()
        for sender, body in outbox:
            counts[sender] += 1
            messages.append(
                Row(
                    id=key.message_id(sender, counts[sender]),
                    kind=Kind.MESSAGE,
                    type=sender,
                    received_at=now,
                    body=payload.compress(body),
                    customer=event.customer,
                    object_id=event.id,
                    deliveries=0,
                    retry_for=self.app.senders[sender].retry_for,
                )
            )
        return messages


def _result(returned: object) -> str | None:
    if returned is None:
        return None
    return to_json(returned, "The handler's result", _MAX_RESULT_BYTES).decode()


def _committed(key: OperationKey, commit: Commit) -> OperationRecord:
    result = commit.result if len(commit.result or "") <= _MAX_RESULT_ON_ROW else None
    return OperationRecord(key.operation, Outcome.COMMITTED, commit.at, key.text, result)
