"""Claim a row, run what it needs, and record how that went."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from random import Random
from typing import Any

from stripe_inbox._app.app import App
from stripe_inbox._app.around import Around
from stripe_inbox._app.operation import Message
from stripe_inbox._app.user_code import call_outside
from stripe_inbox._clients.log import Telemetry
from stripe_inbox._clients.stripe import StripeGateway
from stripe_inbox._core.clock import Clock
from stripe_inbox._core.envelope import Envelope
from stripe_inbox._core.event_types import PROBE_TYPE
from stripe_inbox._core.monitoring import Metric
from stripe_inbox._inbox import payload
from stripe_inbox._inbox.control import Control
from stripe_inbox._inbox.row import Conclusion, Kind, OperationRecord, Outcome, State
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._pipeline.attempt import Attempt
from stripe_inbox._pipeline.filing import Filer
from stripe_inbox._pipeline.operations import Operations
from stripe_inbox._pipeline.stripe_budget import Pacer, StripeBudget
from stripe_inbox._pipeline.thin import Body
from stripe_inbox.errors import DeadlineExceededError, LeaseLostError, OperationHeldError

_OUTCOME_METRICS = {
    Outcome.COMMITTED: Metric.OPERATIONS_COMMITTED,
    Outcome.DUPLICATE: Metric.OPERATIONS_DUPLICATE,
    Outcome.SKIPPED: Metric.OPERATIONS_SKIPPED,
    Outcome.FAILED: Metric.OPERATIONS_FAILED,
}
_FINISH_METRICS = {
    (Kind.EVENT, State.PROCESSED): Metric.EVENTS_PROCESSED,
    (Kind.EVENT, State.IGNORED): Metric.EVENTS_IGNORED,
    (Kind.MESSAGE, State.PROCESSED): Metric.MESSAGES_SENT,
}


@dataclass(frozen=True)
class Consumer:
    app: App
    operations: Operations
    filer: Filer
    inbox: Inbox
    control: Control
    stripe: StripeGateway
    budget: StripeBudget
    clock: Clock
    random: Random
    telemetry: Telemetry

    def consume(self, row_id: str, context: Any, let_go: Callable[[], None]) -> None:
        """Make one attempt at a row, unless the inbox is paused or the row cannot be claimed.

        A handler's failure goes on the row. This raises only when nothing could be recorded.
        `let_go` deletes the queue's message early, so that filing holds up no later event.
        """
        pauses = self.control.recent_pauses()
        if pauses.active:
            return
        timing, now = self.inbox.settings.timing, self.clock.now()
        time_left = timedelta(milliseconds=context.get_remaining_time_in_millis())
        lease = self.inbox.claim(row_id, now, now + time_left + timing.lease_margin)
        if lease is None:
            return

        is_event = lease.row.kind is Kind.EVENT
        specs = self.app.operations.values() if is_event else self.app.senders.values()
        retry_for = {spec.name: spec.retry_for for spec in specs}
        assert lease.row.body is not None, "only finished rows are erased"
        pacer = Pacer(self.budget, time_left)
        stripe = replace(self.stripe, pace=pacer)
        body = Body(payload.decompress(lease.row.body), stripe, self.clock)
        attempt = Attempt(
            lease, body, pauses, retry_for, timing, self.clock, self.random, self.app.owner
        )
        is_for_the_app = is_event and self._is_for_the_app(body.as_sent())
        around = Around(self.app.hooks, partial(self.telemetry.error, "around failed", id=row_id))
        try:
            for store in self.app.stores():
                store.wake(self.app.secret)
            if is_for_the_app:
                self.operations.run(attempt, context, around)
            elif not is_event:
                self._send(attempt, around)
            if attempt.settled is None:
                conclusion = attempt.conclusion()
                self.inbox.settle(lease, conclusion)
                attempt.settled = conclusion
        except LeaseLostError:
            self.telemetry.warning("lease lost", id=row_id)
        finally:
            self._report(attempt)
        for name, error in _failures(attempt).items():
            around.show(attempt.run_of(name), error)
        if is_for_the_app and attempt.settled:
            pacer.be_patient()
            self.filer.file(attempt, let_go)

    def _is_for_the_app(self, event: Envelope) -> bool:
        """Whether handlers may see this event.

        A connected account's test event must move no real money, and `doctor`'s probe is our own.
        """
        is_a_test = self.inbox.settings.livemode and event.livemode is False
        return not is_a_test and event.type != PROBE_TYPE

    def _send(self, attempt: Attempt, around: Around) -> None:
        row, name = attempt.row, attempt.row.type
        if name not in self.app.senders:
            attempt.record_missing(name)
        elif attempt.runnable([name]) and attempt.has_time_for(name):
            try:
                message = Message(row.id, json.loads(attempt.body.stored), row.attempts)
                with around(attempt.run_of(name)):
                    call_outside(self.app.senders[name].send, message)
            except Exception as error:
                attempt.record_error(name, error)
            else:
                attempt.record(OperationRecord(name, Outcome.COMMITTED, self.clock.now()))

    def _report(self, attempt: Attempt) -> None:
        """Log the attempt: a line for each operation's outcome, and one for the row.

        If nothing failed, the last operation shares the row's line, so most events log only one.
        """
        row, conclusion = attempt.row, attempt.settled
        counted = _OUTCOME_METRICS if row.kind is Kind.EVENT else {}
        records = [each for each in attempt.fresh.values() if each.outcome in counted or each.error]
        went_well = conclusion and not conclusion.error and not any(each.error for each in records)
        last = records.pop() if went_well and records else None
        for record in records:
            log = self.telemetry.warning if record.error else self.telemetry.info
            log(
                record.outcome.value,
                {counted[record.outcome]: 1} if record.outcome in counted else None,
                id=row.id,
                operation=record.name,
                error_class=record.error and record.error.error_class,
                where=record.error and record.error.where,
            )
        if conclusion:
            log = self.telemetry.warning if conclusion.state is State.DEAD else self.telemetry.info
            log(
                conclusion.state.value,
                _metrics(attempt, conclusion) | ({counted[last.outcome]: 1} if last else {}),
                id=row.id,
                type=row.type,
                attempts=row.attempts,
                operation=last and last.name,
                outcome=last and last.outcome.value,
                error_class=conclusion.error and conclusion.error.error_class,
            )


def _failures(attempt: Attempt) -> dict[str, Exception]:
    """The errors to show the `@app.around` hooks, by handler. A missed deadline is shown once."""
    error = attempt.settled and attempt.settled.error
    if error and error.error_class == DeadlineExceededError.__name__ and error != attempt.row.error:
        return {error.operation or attempt.row.type: DeadlineExceededError(error.message)}
    return attempt.exceptions


def _metrics(attempt: Attempt, conclusion: Conclusion) -> dict[Metric, float]:
    row, metrics = attempt.row, dict[Metric, float]()
    # A row from backfill or `fulfil` was never delivered, so it does not count as completed.
    if finished := not row.fetched_by and _FINISH_METRICS.get((row.kind, conclusion.state)):
        metrics[finished] = 1
    if finished is Metric.EVENTS_PROCESSED:
        metrics[Metric.TIME_TO_COMPLETE] = (conclusion.at - row.opened_at) // timedelta(
            milliseconds=1
        )
    if any(record.error for record in attempt.fresh.values()):
        metrics[Metric.ATTEMPTS_FAILED] = 1
    if any(isinstance(error, OperationHeldError) for error in attempt.exceptions.values()):
        metrics[Metric.ATTEMPTS_HELD] = 1
    if attempt.messages_staged:
        metrics[Metric.MESSAGES_STAGED] = attempt.messages_staged
    return metrics
