"""Running an event's operations: claim the key, run the handler, commit, and hand over.

Each operation has a key and a transaction of its own. What an earlier deploy left on the row is
the business of `former_operations`, and a commit that the row never heard of that of `recovery`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from stripe_inbox._app.app import App, OperationSpec
from stripe_inbox._app.around import Around
from stripe_inbox._app.operation import Operation, result_json
from stripe_inbox._app.stragglers import failing_on_stragglers
from stripe_inbox._app.user_code import call, call_outside
from stripe_inbox._clients.log import Telemetry
from stripe_inbox._core.clock import Clock
from stripe_inbox._inbox.closed import CLOSED_BY_A_PERSON, ClosedPayments
from stripe_inbox._inbox.control import Control
from stripe_inbox._inbox.row import Conclusion, OperationRecord, Outcome
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._keys import Claim, Commit, KeyStore
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._keys.memory import Memory
from stripe_inbox._keys.powertools import run_once
from stripe_inbox._keys.staging import Staging
from stripe_inbox._pipeline import former_operations, outbox
from stripe_inbox._pipeline.attempt import Attempt
from stripe_inbox._pipeline.closed import skip_if_closed
from stripe_inbox._pipeline.guard import Guard
from stripe_inbox._pipeline.recovery import CommitRecovery
from stripe_inbox.errors import LeaseLostError, Skip, StaleReadError

_RUNS_ON_STALE_READS = 5


@dataclass(frozen=True)
class Operations:
    app: App
    inbox: Inbox
    memory: Memory
    control: Control
    guard: Guard
    cut_over: Callable[[], datetime]
    clock: Clock
    telemetry: Telemetry

    def run(self, attempt: Attempt, context: Any, around: Around) -> None:
        """Give each unfinished operation its turn. A failure is recorded, and stops no other."""
        remembered = self.memory.read() if attempt.row.attempts > 1 else {}
        recovery = CommitRecovery(self.app, self.inbox, attempt)
        names = attempt.runnable(former_operations.unfinished(self.app, attempt, remembered))
        for name in names:
            key = None
            try:
                with around(attempt.run_of(name)):
                    spec = self.app.operations.get(name)
                    if spec is None or not spec.outline.is_for(attempt.row):
                        former_operations.wind_up(self.app, attempt, name, remembered, recovery)
                    elif recovery.finds_commit_of(spec):
                        continue
                    elif (key := _key(attempt, spec)) is None:
                        attempt.records.pop(name, None)
                    elif attempt.has_time_for(name):
                        self._run_until_fresh(attempt, spec, key, context, name == names[-1])
            except LeaseLostError:
                raise
            except Exception as error:
                attempt.record_error(name, error, key.text if key else attempt.key_of(name))

    def _run_until_fresh(
        self, attempt: Attempt, spec: OperationSpec, key: OperationKey, context: Any, is_last: bool
    ) -> None:
        """Run the operation again, a few times, if what it read changed before it could commit."""
        for runs in range(1, _RUNS_ON_STALE_READS):
            try:
                return self._run(attempt, spec, key, context, is_last)
            except StaleReadError:
                self.inbox.dynamo.pause(runs)
        return self._run(attempt, spec, key, context, is_last)

    def _run(
        self, attempt: Attempt, spec: OperationSpec, key: OperationKey, context: Any, is_last: bool
    ) -> None:
        store, app = spec.store.open(self.inbox, self.app.secret), self.app.manifest()
        self.guard.require_unchanged(attempt, spec, store, key)
        claim = store.claim(key, attempt.lease)
        staging = Staging(self.inbox.dynamo, self.inbox.settings.tables)
        done: Commit
        record: OperationRecord
        conclusion: Conclusion | None

        def handle() -> None:
            nonlocal done, record, conclusion
            skip_if_closed(self.control, app, spec.outline, attempt, key, self.memory.upgraded_at())
            self.guard.require_keys(spec.outline, store, claim)
            done = self._call_handler(attempt, spec, key, claim, staging)
            self.memory.note_commit(spec.name, app, store)
            record = attempt.record_of_commit(spec.outline, key, done)
            # The last operation's transaction ends the attempt too, which saves a write.
            conclusion = attempt.conclusion(record) if is_last else None

        def commit() -> None:
            row_update = self.inbox.commit_update(attempt.lease, record, conclusion)
            claim.commit(done, staging.items, row_update)

        if earlier := run_once(key, claim, handle, commit, context):
            self._found_key_used(attempt, spec, store, key, earlier)
            if not earlier.is_closed:  # a person may undo that
                self.guard.note_key(attempt, spec.outline, key, earlier.at)
            return
        self._call_back(attempt, spec.name, claim)
        self.guard.note_key(attempt, spec.outline, key, done.at)
        if not spec.store.commits_with_row:
            outbox.hand_over(self.inbox, attempt.lease, store, key, done)
            self.inbox.write_fenced(self.inbox.commit_update(attempt.lease, record, conclusion))
        attempt.record(record)
        attempt.messages_staged += len(done.outbox)
        attempt.settled = conclusion

    def _call_handler(
        self,
        attempt: Attempt,
        spec: OperationSpec,
        key: OperationKey,
        claim: Claim,
        staging: Staging,
    ) -> Commit:
        """Run the user's handler, and return what is to be kept with the key."""
        warn = partial(self.telemetry.warning, id=attempt.row.id, operation=spec.name)
        sent: list[tuple[str, bytes]] = []
        report_late_use = partial(warn, "late use")
        is_closed = ClosedPayments(self.control).is_any_closed
        op = Operation(
            key, claim, staging, sent, self.app.senders, report_late_use, self.cut_over, is_closed
        )
        with failing_on_stragglers(op):
            result = result_json(call(spec.handler, attempt.event_for(spec.outline), op))
        if any(each.has_unguarded_reads for each in staging.items):
            warn("unguarded reads")
        now = self.clock.now()
        messages = outbox.rows_for(sent, self.app.senders, attempt.row, key, now)
        return Commit(attempt.row.id, now, result, messages)

    def _found_key_used(
        self,
        attempt: Attempt,
        spec: OperationSpec,
        store: KeyStore,
        key: OperationKey,
        earlier: Commit,
    ) -> None:
        """Record why the handler did not run: its key was used already.

        Another event about the same fact committed it, or an earlier attempt at this event did, or
        a person closed the payment.
        """
        if earlier.is_closed:
            raise Skip(CLOSED_BY_A_PERSON)
        if CommitRecovery(self.app, self.inbox, attempt).finish(spec.outline, store, key, earlier):
            return
        self.memory.note_commit(spec.name, self.app.manifest(), store)
        now, winner = self.clock.now(), earlier.event_id
        attempt.record(OperationRecord(spec.name, Outcome.DUPLICATE, now, key.text, winner=winner))

    def _call_back(self, attempt: Attempt, name: str, claim: Claim) -> None:
        """Run the handler's `on_commit` callbacks.

        The commit stands whatever they do, so a failure is reported and never retried.
        """
        for callback in claim.callbacks:
            try:
                call_outside(callback)
            except Exception as error:
                self.telemetry.error("on_commit failed", error, id=attempt.row.id, operation=name)
                attempt.exceptions.setdefault(name, error)  # for `app.around`


def _key(attempt: Attempt, spec: OperationSpec) -> OperationKey | None:
    """The operation's key for this event, or None if its conditions pass the event over."""
    event = attempt.event_for(spec.outline)
    if all(call(condition, event) for condition in spec.conditions):
        return OperationKey.of(spec.outline.key_name, call(spec.key, event))
    return None
