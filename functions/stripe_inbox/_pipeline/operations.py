"""Running an event's operations, each under its own key and in its own transaction."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any

from stripe_inbox._app.app import App, OperationSpec
from stripe_inbox._app.around import Around
from stripe_inbox._app.event import Event
from stripe_inbox._app.operation import Operation, result_json
from stripe_inbox._app.user_code import call
from stripe_inbox._clients.log import Telemetry
from stripe_inbox._clients.stripe import StripeGateway
from stripe_inbox._core.clock import Clock
from stripe_inbox._core.event_types import is_thin, matches, snapshot_twin
from stripe_inbox._inbox import payload
from stripe_inbox._inbox.row import Kind, OperationRecord, Outcome, Row, Verdict
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._keys import Claim, Commit, KeyStore, Store
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._keys.memory import Memory, Remembered
from stripe_inbox._keys.powertools import run_once
from stripe_inbox._keys.staging import Staging
from stripe_inbox._pipeline.attempt import Attempt
from stripe_inbox._pipeline.thin import Body
from stripe_inbox.errors import LeaseLostError, Skip, StaleReadError

_RUNS_ON_STALE_READS = 5
_MAX_RESULT_ON_ROW = 1024
# `key=` need not work where `when=` is false. Any other error may pass, and may hide a commit.
_EVENT_DOES_NOT_FIT = (LookupError, TypeError, AttributeError, ValueError, Skip)


@dataclass(frozen=True)
class Operations:
    app: App
    inbox: Inbox
    memory: Memory
    clock: Clock
    stripe: StripeGateway
    telemetry: Telemetry

    def run(self, attempt: Attempt, body: Body, context: Any, around: Around) -> None:
        """One operation at a time, `when=` and all, so that one which hangs starves no other."""
        known = self.memory.read() if attempt.row.attempts > 1 else {}
        names = attempt.runnable(self._unfinished(attempt, known))
        for name in names:
            key = None
            try:
                with around(attempt.run_of(name)):
                    spec = self.app.operations.get(name)
                    if spec is None or not spec.outline.is_for(attempt.row):
                        self._wind_up(attempt, name, known)
                    elif self._committed_unrecorded(attempt, spec, body):
                        continue
                    elif (key := self._key(attempt, spec, body)) is None:
                        attempt.records.pop(name, None)
                    elif attempt.has_time_for(name):
                        self._run_to_commit(attempt, spec, key, body, context, name == names[-1])
            except LeaseLostError:
                raise
            except Exception as error:
                attempt.record_error(name, error, key.text if key else attempt.key_of(name))

    def _unfinished(self, attempt: Attempt, known: Mapping[str, Remembered]) -> list[str]:
        """The operations that this event is for, and those that an earlier deploy left on it."""
        specs, records, event_type = self.app.operations, attempt.records, attempt.row.type
        done = {name for name, record in records.items() if record.outcome.is_done}
        names = []
        for name, spec in specs.items():
            former = {
                spec.outline.key_name,
                *known.get(spec.outline.key_name, Remembered()).names,
            } - {name}
            for old in (former & records.keys()) - done - specs.keys():
                records.setdefault(name, replace(records.pop(old), name=name))
            if not done.isdisjoint(former - specs.keys()):
                records.pop(name, None)
            elif spec.outline.is_for(attempt.row):
                names.append(name)
            elif name in records.keys() - done and records[name].retry_at is None:
                del records[name]  # it was rejected, and its `on=` has been narrowed since

        # A worker may have died between a commit in another database and the record of it.
        accounted_for = {specs[name].outline.key_name for name in names}
        unrecorded = [
            next(
                (spec.name for spec in specs.values() if spec.outline.key_name == key_name),
                key_name,
            )
            for key_name, old in known.items()
            if old.has_keys_elsewhere
            and any(matches(old.types, each) for each in (event_type, snapshot_twin(event_type)))
            and key_name not in accounted_for
            and (not attempt.row.only or not {key_name, *old.names}.isdisjoint(attempt.row.only))
            and done.isdisjoint({key_name, *old.names})
        ]
        attempt.in_doubt = (attempt.in_doubt | set(unrecorded) - records.keys()) - set(names)
        return list(
            dict.fromkeys([*names, *(name for name in records if name not in done), *unrecorded])
        )

    def _wind_up(self, attempt: Attempt, name: str, known: Mapping[str, Remembered]) -> None:
        """The operation has left the app, or this event. What it committed is seen through."""
        spec, until = self.app.operations.get(name), attempt.lease.until
        former = (key_name for key_name, old in known.items() if name in old.names)
        key_name = spec.outline.key_name if spec else next(former, name)
        apart = [self._open(store) for store in self.app.stores() if not store.commits_with_row]
        for store in apart:
            keys = store.unsent(key_name, attempt.row.id, until)
            keys += [OperationKey(key_name, text)] if (text := attempt.key_of(name)) else []
            if any(self._recover(attempt, name, store, key) for key in keys):
                return

        old = known.get(key_name, Remembered())
        is_retired = old.retired or not {name, key_name}.isdisjoint(self.app.retired)
        was_owed = name not in attempt.in_doubt
        cannot_tell = not apart and (name in attempt.records or attempt.lost_workers)
        if spec or not (was_owed or (cannot_tell and not is_retired)):
            attempt.records.pop(name, None)
        elif is_retired:
            attempt.record_error(name, Skip("The operation was retired."))
        else:
            attempt.record_missing(name)

    def _committed_unrecorded(self, attempt: Attempt, spec: OperationSpec, body: Body) -> bool:
        """A store may commit before the row hears of it, and by the retry `when=` may be false."""
        if spec.store.commits_with_row or attempt.row.attempts == 1:
            return False
        store = self._open(spec.store)
        if spec.outline.facts and is_thin(
            attempt.row.type
        ):  # its key may rest on a state that has passed
            for key in store.unsent(spec.outline.key_name, attempt.row.id, attempt.lease.until):
                if self._recover(attempt, spec.name, store, key):
                    return True
        if text := attempt.key_of(spec.name):
            key = OperationKey(spec.outline.key_name, text)
        else:  # its worker may have died without a record
            try:
                key = OperationKey.of(
                    spec.outline.key_name, call(spec.key, self._event(attempt, spec, body))
                )
            except _EVENT_DOES_NOT_FIT:
                return False
        return self._recover(attempt, spec.name, store, key)

    def _recover(self, attempt: Attempt, name: str, store: KeyStore, key: OperationKey) -> bool:
        """Finish what the key's commit left undone. True if that commit was this event's."""
        if (earlier := store.look_up(key, attempt.lease.until)) is None:
            return False
        self._hand_over(attempt, store, key, earlier)
        if earlier.event_id == attempt.row.id:
            self._record_own_commit(attempt, _committed(attempt, name, key, earlier))
        return earlier.event_id == attempt.row.id

    def _key(self, attempt: Attempt, spec: OperationSpec, body: Body) -> OperationKey | None:
        """None if the operation does not apply to this event."""
        event = self._event(attempt, spec, body)
        if all(call(condition, event) for condition in spec.conditions):
            return OperationKey.of(spec.outline.key_name, call(spec.key, event))
        return None

    def _run_to_commit(
        self,
        attempt: Attempt,
        spec: OperationSpec,
        key: OperationKey,
        body: Body,
        context: Any,
        is_last: bool,
    ) -> None:
        for runs in range(1, _RUNS_ON_STALE_READS + 1):
            try:
                return self._run(
                    attempt, spec, key, self._event(attempt, spec, body), context, is_last
                )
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
        store, app = self._open(spec.store), self.app.manifest()
        self.memory.require_safe(spec.name, app, store, attempt.lease.until)
        claim = store.claim(key, attempt.lease)
        staging = Staging(self.inbox.dynamo, self.inbox.settings.tables)
        outbox: list[tuple[str, bytes]] = []
        done: Commit
        record: OperationRecord
        verdict: Verdict | None

        def handle() -> None:
            nonlocal done, record, verdict
            report = partial(self.telemetry.warning, "late use", id=event.id, operation=spec.name)
            op = Operation(key, claim, staging, outbox, self.app.senders, report)
            try:
                result = result_json(call(spec.handler, event, op))
            finally:
                op._end()
            if any(each.has_unguarded_reads for each in staging.items):
                self.telemetry.warning("unguarded reads", id=event.id, operation=spec.name)
            self.memory.note_commit(spec.name, app, store)
            now = self.clock.now()
            done = Commit(event.id, now, result, self._messages(attempt.row, key, outbox, now))
            record = _committed(attempt, spec.name, key, done)
            # The last operation's transaction ends the attempt too, which saves a write.
            verdict = attempt.verdict(record) if is_last else None

        def commit() -> None:
            row_update = self.inbox.commit_update(attempt.lease, record, verdict)
            claim.commit(done, staging.items, row_update)

        if earlier := run_once(key, claim, handle, commit, context):
            self._hand_over(attempt, store, key, earlier)
            if earlier.event_id == event.id:
                self._record_own_commit(attempt, _committed(attempt, spec.name, key, earlier))
            else:
                self.memory.note_commit(spec.name, app, store)
                now, winner = self.clock.now(), earlier.event_id
                attempt.record(
                    OperationRecord(spec.name, Outcome.DUPLICATE, now, key.text, winner=winner)
                )
            return
        self._call_back(attempt, spec.name, claim)
        if not spec.store.commits_with_row:
            self._hand_over(attempt, store, key, done)
            self.inbox.write_fenced(self.inbox.commit_update(attempt.lease, record, verdict))
        attempt.record(record)
        attempt.messages_staged += len(done.outbox)
        attempt.settled = verdict

    def _call_back(self, attempt: Attempt, name: str, claim: Claim) -> None:
        """The commit stands whatever these do, so a failure is reported and never retried."""
        for callback in claim.callbacks:
            try:
                call(callback)
            except Exception as error:
                self.telemetry.error("on_commit failed", error, id=attempt.row.id, operation=name)
                attempt.exceptions.setdefault(name, error)  # for `app.around`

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

    def _record_own_commit(self, attempt: Attempt, record: OperationRecord) -> None:
        """An earlier attempt committed, and stopped before it could say so on the row."""
        self.inbox.write_fenced(self.inbox.commit_update(attempt.lease, record, None))
        attempt.record(record)

    def _open(self, store: Store) -> KeyStore:
        return store.open(self.inbox, self.app.secret)

    def _event(self, attempt: Attempt, spec: OperationSpec, body: Body) -> Event:
        envelope = body.as_snapshot() if spec.outline.facts else body.as_sent()
        return Event(envelope, self.stripe, attempt.owners)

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


def _committed(attempt: Attempt, name: str, key: OperationKey, commit: Commit) -> OperationRecord:
    fits = len(commit.result or "") <= min(_MAX_RESULT_ON_ROW, attempt.room_for_text)
    result = commit.result if fits else None
    return OperationRecord(name, Outcome.COMMITTED, commit.at, key.text, result)
