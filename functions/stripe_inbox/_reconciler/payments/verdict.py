"""What became of a payment, as a pure function of what was read about it.

The verdict starts from the money, and never runs the user's conditions: a wrong condition is one of
the things that it must catch. `judge` does the reading.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from stripe_inbox._core.clock import EPOCH
from stripe_inbox._core.event_types import snapshot_twin
from stripe_inbox._core.facts import Fact, Json, kind_of
from stripe_inbox._core.manifest import Manifest, OperationOutline
from stripe_inbox._inbox.closed import CLOSED_BY_A_PERSON
from stripe_inbox._inbox.row import CLOSED, OperationRecord, Outcome, Row, State
from stripe_inbox._keys import Commit
from stripe_inbox._payments.statement import split_result
from stripe_inbox._reconciler.payments.payment import Effect, Finding, PaymentState, StripePayment
from stripe_inbox._reconciler.payments.scope import MONEY, Scope
from stripe_inbox.billing._book import NOT_OUR_SALE

DONE, SKIPPED, PENDING = PaymentState.DONE, PaymentState.SKIPPED, PaymentState.PENDING
FAILED, UNEXPLAINED, MISSING = PaymentState.FAILED, PaymentState.UNEXPLAINED, PaymentState.MISSING

# If several events reached one operation, the best outcome counts: one commit settles it.
_AMONG_ROWS = (DONE, PENDING, FAILED, SKIPPED, UNEXPLAINED)
# If a payment has several operations, the first of these states is its own. Unfinished work goes
# before finished, and one operation's `Skip` is no reason for another that never saw its event.
_AMONG_OPERATIONS = (FAILED, PENDING, DONE, MISSING, SKIPPED, UNEXPLAINED)

_COMMITTED = (Outcome.COMMITTED, Outcome.DUPLICATE)


class Duty(NamedTuple):
    """An operation that a payment is judged by."""

    operation: OperationOutline
    object_id: str  # the first of the payment's objects that the operation is for


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """All that was read from the inbox about one payment."""

    commits: Mapping[str, Commit] = field(default_factory=dict)  # of its keys, by operation
    unread_keys: Collection[str] = ()  # the operations whose keys could not be read
    rows: Sequence[Row] = ()  # about any of its objects
    # By row id: the rows that won the keys of which these rows hold duplicates.
    winners: Mapping[str, Row] = field(default_factory=dict)
    # By row id: the object as the event had it, for each row that `may_have_skipped_early`.
    event_objects: Mapping[str, Json] = field(default_factory=dict)
    # By object id: the reason that a person gave for closing the payment.
    closed: Mapping[str, str | None] = field(default_factory=dict)
    cut_over: datetime = EPOCH
    retained_since: datetime = EPOCH  # older rows may have expired


def duties_of(payment: StripePayment, scope: Scope) -> list[Duty]:
    """The operations for any of the payment's objects. If some of them fulfil, only those."""
    facts = (fact for fact in scope if fact is payment.fact or fact.object in payment.aliases)
    duties: dict[str, Duty] = {}
    for fact in sorted(facts, key=lambda fact: fact is not payment.fact):
        for operation in scope[fact]:
            duties.setdefault(operation.name, Duty(operation, payment.ids[fact.object]))
    return [duty for duty in duties.values() if duty.operation.fulfils] or list(duties.values())


def may_have_skipped_early(row: Row, app: Manifest) -> bool:
    """Whether only the event's body can tell if a `Skip` came before the money had moved.

    A session that is paid by bank debit completes while it is still unpaid. A trigger waits for
    the money, but an operation that lists event types sees that first event too.
    """
    may_come_late = any(fact.lag for fact in _reported_by(row.type))
    skipped_by = {name for name, each in row.operations.items() if each.outcome is Outcome.SKIPPED}
    triggered = {each.name for each in app.operations.values() if each.facts}
    return may_come_late and bool(skipped_by - triggered)


def _reported_by(event_type: str) -> list[Fact]:
    """The ways in which money may have moved, if an event has this type."""
    return [fact for fact in MONEY if event_type in fact.types]


def verdict(
    payment: StripePayment, duties: Sequence[Duty], evidence: Evidence, app: Manifest
) -> Finding:
    """The payment's state and the reason for it, with what each of its operations did."""
    effects = [_effect(payment, duty, evidence, app) for duty in duties]
    owners = (row.owner for row in evidence.rows)
    owner = next(filter(None, owners), None) if app.has_owners else payment.customer

    worst = min(effects, key=lambda effect: _AMONG_OPERATIONS.index(effect.state))
    closed = [evidence.closed[each] for each in payment.ids.values() if each in evidence.closed]
    if closed and worst.state is not DONE:
        return Finding(payment, SKIPPED, _closed_for(closed[0]), effects, owner, is_closed=True)
    return Finding(payment, worst.state, worst.reason, effects, owner, worst.is_closed)


def _effect(payment: StripePayment, duty: Duty, evidence: Evidence, app: Manifest) -> Effect:
    """What one operation did: its key says so, or else the most telling of the rows."""
    name = duty.operation.name
    commit = evidence.commits.get(name)
    if commit and not commit.is_closed:
        reason = None if commit.event_id else "Its key was imported."
        result = commit.result
        if result and duty.operation.group:
            result, _ = split_result(result)
        return Effect(name, duty.object_id, DONE, commit.event_id, reason, result)
    seen = [effect for row in evidence.rows for effect in _seen_on(row, duty, evidence, app)]
    if commit:  # after the rows, which may have the person's reason
        seen.append(
            Effect(name, duty.object_id, SKIPPED, reason=CLOSED_BY_A_PERSON, is_closed=True)
        )
    if not seen:
        return Effect(name, duty.object_id, MISSING, reason=_why_missing(payment, name, evidence))
    seen.sort(key=lambda effect: not (effect.result or effect.is_anothers))  # these say more
    best = min(seen, key=lambda effect: _AMONG_ROWS.index(effect.state))
    closed = (effect for effect in seen if effect.is_closed)
    return best if best.state is DONE else next(closed, best)


def _seen_on(row: Row, duty: Duty, evidence: Evidence, app: Manifest) -> Iterator[Effect]:
    """Each thing that one row says about the operation."""
    operation, name = duty.operation, duty.operation.name
    about = (name, duty.object_id)
    for each in operation.names:
        done = row.operations.get(each)
        if done and done.outcome in _COMMITTED:
            doubt = _doubt(row, done, operation, evidence)
            yield Effect(*about, UNEXPLAINED if doubt else DONE, row.id, doubt, done.result)

    record = operation.record_in(row.operations)
    if not record and operation.takes(row.type) and (gone := _done_by_one_that_is_gone(row, app)):
        reason = f"{gone} handled it, and is gone. Run {name} only if that is owed as well."
        yield Effect(*about, UNEXPLAINED, row.id, reason, is_anothers=True)
    if not operation.is_for(row):
        return

    if record and record.outcome is Outcome.SKIPPED:
        doubt = _doubt(row, record, operation, evidence)
        reason = doubt or record.reason or "Its handler skipped it."
        yield Effect(*about, UNEXPLAINED if doubt else SKIPPED, row.id, reason)
    elif row.state.is_open:
        yield Effect(*about, PENDING, row.id, f"Its event is {row.state}.")
    elif row.state is State.DEAD:
        error = (record and record.error) or row.error
        yield Effect(*about, FAILED, row.id, f"Its event is dead: {error and error.error_class}.")
    elif row.is_closed and (record or not row.operations):  # not for another operation's failure
        said = [entry.detail for entry in row.history if entry.what == CLOSED]
        yield Effect(*about, SKIPPED, row.id, _closed_for(said[-1]), is_closed=True)
    elif row.object_id == duty.object_id:
        reason = f"The app saw it, and {name} did not apply. Check its on= and when=."
        yield Effect(*about, UNEXPLAINED, row.id, reason)


def _doubt(
    row: Row, record: OperationRecord, operation: OperationOutline, evidence: Evidence
) -> str | None:
    """Why this commit, duplicate or `Skip` does not account for the payment, if it does not."""
    name, is_skip = operation.name, record.outcome is Outcome.SKIPPED
    facts, found = _reported_by(snapshot_twin(row.type)), evidence.event_objects.get(row.id)
    if is_skip and found:
        facts = [fact for fact in facts if fact.holds(found)]
    if not operation.facts and not facts:
        did = "skipped" if is_skip else "handled"
        return f"{name} {did} it before the money had moved, and has not seen it since."
    if is_skip and record.reason == NOT_OUR_SALE:  # only the account's own payments are listed
        return (
            "It was taken for a connected account's. For an organization's thin events, store "
            "the API key with this account's id after it, as in rk_...@acct_123."
        )
    winner = evidence.winners.get(record.winner or "")
    theirs, ours = winner and winner.object_id, row.object_id
    if theirs and ours and theirs != ours and kind_of(theirs) == kind_of(ours):
        return f"{name} did not run: {theirs} had used its key. Give each payment its own."
    return None


def _done_by_one_that_is_gone(row: Row, app: Manifest) -> str | None:
    known = {name for each in app.operations.values() for name in each.names}
    done = (name for name, record in row.operations.items() if record.outcome in _COMMITTED)
    return next((name for name in done if name not in known), None)


def _why_missing(payment: StripePayment, name: str, evidence: Evidence) -> str:
    keys = "its keys could not be read" if name in evidence.unread_keys else "it has no key"
    reason = f"No event reached {name}, and {keys}."
    if payment.at < evidence.cut_over:
        return f"{reason} It is from before the cut-over: an earlier system may have done it."
    if payment.at < evidence.retained_since:
        return f"{reason} It is past the retention, so a Skip may have expired."
    return reason


def _closed_for(reason: str | None) -> str:
    return f"Closed by a person: {reason}" if reason else CLOSED_BY_A_PERSON
