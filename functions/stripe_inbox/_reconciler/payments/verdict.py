"""What became of a payment, as a pure function of what was read about it.

The verdict starts from the money, and never runs the user's conditions: a wrong condition is one of
the things that it must catch. `judge` does the reading.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from stripe_inbox._core.clock import EPOCH
from stripe_inbox._core.event_types import snapshot_twin
from stripe_inbox._core.facts import PURCHASES, Fact, Json, kind_of
from stripe_inbox._core.manifest import Manifest, OperationOutline
from stripe_inbox._inbox.closed import CLOSED_BY_A_PERSON
from stripe_inbox._inbox.row import CLOSED, OperationRecord, Outcome, Row, State
from stripe_inbox._keys import Commit
from stripe_inbox._payments.ledger import Ledger
from stripe_inbox._payments.statement import split_result, sums_of
from stripe_inbox._reconciler.payments.duties import Duty, why_ignored
from stripe_inbox._reconciler.payments.payment import (
    Effect,
    Finding,
    PaymentState,
    StripePayment,
    Sums,
)
from stripe_inbox._reconciler.payments.scope import MONEY, UNDOINGS, to_judge
from stripe_inbox.billing._book import NOT_OUR_SALE

DONE, SKIPPED, PENDING = PaymentState.DONE, PaymentState.SKIPPED, PaymentState.PENDING
FAILED, UNEXPLAINED, MISSING = PaymentState.FAILED, PaymentState.UNEXPLAINED, PaymentState.MISSING
WRONG, UNPAID = PaymentState.WRONG, PaymentState.UNPAID

# If several events reached one operation, the best outcome counts: one commit settles it.
_AMONG_ROWS = (DONE, PENDING, FAILED, SKIPPED, UNEXPLAINED)
# If a payment has several operations, the first of these states is its own: each of them must be
# done or skipped.
_AMONG_OPERATIONS = (UNPAID, WRONG, FAILED, PENDING, MISSING, UNEXPLAINED, DONE, SKIPPED)

COMMITTED = (Outcome.COMMITTED, Outcome.DUPLICATE)


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """All that was read from the inbox about one payment."""

    commits: Mapping[str, Commit] = field(default_factory=dict)  # of its keys, by operation
    unread_keys: Collection[str] = ()  # the operations whose keys could not be read
    rows: Sequence[Row] = ()  # about any of its objects
    # By row id: the rows that won the keys of which these rows hold duplicates.
    winners: Mapping[str, Row] = field(default_factory=dict)
    # By row id: the object as the event had it, where the verdict may depend on that.
    event_objects: Mapping[str, Json] = field(default_factory=dict)
    # By object id: the reason that a person gave for closing the payment.
    closed: Mapping[str, str | None] = field(default_factory=dict)
    # By `grants`: the ledger of this purchase, or of the purchase that this money went back from.
    ledgers: Mapping[str, Ledger] = field(default_factory=dict)
    keys_gone: Collection[str] = ()  # the operations whose store lacks a key that a row names
    first_deployed: Mapping[str, datetime] = field(default_factory=dict)  # by operation
    cut_over: datetime = EPOCH
    retained_since: datetime = EPOCH  # older rows may have expired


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
    effects = [_checked(payment, duty, evidence, app) for duty in duties]
    effects = _excusing_newcomers(payment, effects, evidence, app)
    owners = (row.owner for row in evidence.rows)
    owner = next(filter(None, owners), None) if app.has_owners else payment.customer
    finding = Finding(payment, UNEXPLAINED, None, effects, owner, sums=_sums(payment, evidence))

    if effects:
        worst = min(effects, key=lambda effect: _AMONG_OPERATIONS.index(effect.state))
        finding = replace(finding, state=worst.state, reason=worst.reason)
        finding = replace(finding, is_closed=worst.is_closed)
    else:
        finding = replace(finding, reason=f"No operation takes this {payment.fact.object}.")
    if finding.state in (MISSING, UNEXPLAINED) and (reason := why_ignored(payment, duties, app)):
        return replace(finding, state=SKIPPED, reason=reason)
    closed = [evidence.closed[each] for each in payment.ids.values() if each in evidence.closed]
    if closed and finding.state is not DONE:
        return replace(finding, state=SKIPPED, reason=_closed_for(closed[0]), is_closed=True)
    return finding


def _sums(payment: StripePayment, evidence: Evidence) -> dict[str, Sums]:
    sums = {}
    for name, ledger in evidence.ledgers.items():
        if payment.fact in PURCHASES and ledger.purchase:
            worth, held, returned = sums_of(payment.id, ledger)
            sums[name] = Sums(returned, worth or 0, held)
    return sums


def _excusing_newcomers(
    payment: StripePayment, effects: list[Effect], evidence: Evidence, app: Manifest
) -> list[Effect]:
    """Mark an effect as skipped if the payment is from before its operation was deployed."""

    def came_later(name: str) -> bool:
        return payment.at < evidence.first_deployed.get(name, EPOCH)

    excused = [e for e in effects if e.state in (MISSING, UNEXPLAINED) and came_later(e.operation)]
    if payment.fact in PURCHASES and excused == effects and not any(e.is_anothers for e in effects):
        # If the app took purchases by then, this was a finding, which no deploy mends.
        on_purchases = (each for fact in PURCHASES for each in to_judge(app).get(fact, ()))
        if app.retired or not all(came_later(each.name) for each in on_purchases):
            return effects
    return [
        replace(each, state=SKIPPED, reason=f"It is from before {each.operation} was deployed.")
        if each in excused
        else each
        for each in effects
    ]


def _checked(payment: StripePayment, duty: Duty, evidence: Evidence, app: Manifest) -> Effect:
    """Return one operation's effect on a payment, after comparing it with Stripe's present state.

    A commit becomes a finding if Stripe has no such payment, its key is gone, it happened more than
    once, or the ledger is out of date. An effect that is not done is skipped if none is owed.
    """
    operation, name = duty.operation, duty.operation.name
    effect = _effect(payment, duty, evidence, app)
    effect = replace(effect, matters_when_free=operation.group is not None)
    if effect.state is not DONE and payment.pays_out_a_note:
        return _failed_payout(effect, operation, evidence, app)
    if effect.state is not DONE:
        is_owed = not payment.is_unpaid and payment.fact not in UNDOINGS  # else nothing was taken
        return effect if is_owed else replace(effect, state=SKIPPED)
    if payment.is_unpaid:
        reason = f"{name} committed for it, and Stripe has no such payment."
        steps = f"Take back by hand what {operation.public_name} gave, and then close {payment.id}."
        return replace(effect, state=UNPAID, reason=reason, steps=steps)
    if name in evidence.keys_gone:
        reason = f"{name} committed for it, and its key is gone, as after a restore."
        return replace(effect, state=WRONG, reason=reason, is_key_gone=True)
    if len(events := _events_that_committed(payment, operation, evidence)) > 1:
        reason = f"{name} committed {len(events)} times for it: {', '.join(events[:3])}."
        steps = (
            f"Take back by hand what {name} gave too much. Close {payment.id} once nothing else is "
            "owed for it, since that gives up all its operations. To stop it recurring, key the "
            'operation on the payment: see "Renaming" in the manual.'
        )
        return replace(effect, state=WRONG, reason=reason, steps=steps)
    ledger = evidence.ledgers.get(operation.group or "")
    if ledger and payment.fact not in PURCHASES and _is_behind(ledger, payment):
        status = payment.found.get("status")
        reason = f"It is {status} at Stripe, and the ledger of {operation.group} does not say so."
        parts = [each.name for each in app.named(operation.public_name)]
        return out_of_date(replace(effect, reason=reason), evidence.rows, parts)
    return effect


def _failed_payout(
    effect: Effect, operation: OperationOutline, evidence: Evidence, app: Manifest
) -> Effect:
    """A credit note has taken credits for this refund, so its failure must have been noted."""
    parts = [each.name for each in app.named(operation.public_name)]
    reason = "It failed, and the ledger still counts the credit note that it was to pay out."
    if operation.name in evidence.keys_gone:
        return replace(effect, state=WRONG, reason=reason, is_key_gone=True)
    records = (row.operations.get(name) for row in evidence.rows for name in parts)
    if any(each and each.outcome.is_done for each in records):
        return replace(effect, state=SKIPPED)
    return out_of_date(replace(effect, reason=reason), evidence.rows, parts)


def out_of_date(effect: Effect, rows: Sequence[Row], operations: Collection[str]) -> Effect:
    """Say why what is stored is behind Stripe: an open, dead or closed event, or else `wrong`."""
    for row in rows:
        if row.state.is_open:
            return replace(effect, state=PENDING, event_id=row.id)
    for row in rows[:1]:  # only the newest can be the one that reports the present state
        records = [record for name, record in row.operations.items() if name in operations]
        if row.state is State.DEAD and not all(each.outcome.is_done for each in records):
            return replace(effect, state=FAILED, event_id=row.id, reason="Its event is dead.")
        if row.is_closed:
            return replace(effect, state=SKIPPED, reason=CLOSED_BY_A_PERSON, is_closed=True)
    return replace(effect, state=WRONG)


def _is_behind(ledger: Ledger, returned: StripePayment) -> bool:
    """Whether the ledger lacks the latest state of this refund, dispute or credit note."""
    known = ledger.reversals.get(returned.id)
    if known and known.as_of > returned.read_at.timestamp():
        return False  # it has changed again since Stripe was read
    return (returned.id in ledger.standing) == (returned.fact in UNDOINGS)


def _events_that_committed(
    payment: StripePayment, operation: OperationOutline, evidence: Evidence
) -> list[str]:
    """One event for each different key that the operation committed for this money."""
    if operation.acts_once_per_fact:
        return []
    by_key = {}
    for row in evidence.rows:
        record = operation.record_in(row.operations)
        if record and record.outcome is Outcome.COMMITTED and _reported_by(snapshot_twin(row.type)):
            # A refund or a dispute has many events, of which only some say that money moved.
            found = evidence.event_objects.get(row.id, {})
            if payment.fact in PURCHASES or payment.fact.holds(found):
                by_key[record.key or row.id] = row.id
    return sorted(by_key.values())


def _effect(payment: StripePayment, duty: Duty, evidence: Evidence, app: Manifest) -> Effect:
    """What one operation did: its key says so, or else its ledger or the most telling row."""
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
    elif payment.fact in PURCHASES and (ledger := evidence.ledgers.get(name)) and ledger.purchase:
        seen.append(Effect(name, duty.object_id, DONE, reason="It was adopted."))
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
        if done and done.outcome in COMMITTED:
            doubt = _doubt(row, done, operation, evidence)
            state, stands = UNEXPLAINED if doubt else DONE, bool(doubt)
            yield Effect(*about, state, row.id, doubt, done.result, replay_is_void=stands)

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
    done = (name for name, record in row.operations.items() if record.outcome in COMMITTED)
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
