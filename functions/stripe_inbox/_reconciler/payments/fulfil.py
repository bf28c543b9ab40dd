"""For the success page: handle one purchase now, if its webhook has not, and wait for it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from http import HTTPStatus

from stripe_inbox._clients.stripe_reads import StripeReads
from stripe_inbox._core.clock import EPOCH
from stripe_inbox._core.envelope import Envelope, id_of
from stripe_inbox._core.facts import PURCHASES, SUBSCRIPTION, Json, kind_of, subscription_of
from stripe_inbox._core.manifest import OperationOutline
from stripe_inbox._inbox import payload
from stripe_inbox._inbox.row import FetchedBy, Row, State
from stripe_inbox._payments.objects import INVOICE
from stripe_inbox._reconciler.payments import Books, fetched
from stripe_inbox._reconciler.payments.duties import duties_of, why_ignored
from stripe_inbox._reconciler.payments.judge import Judge
from stripe_inbox._reconciler.payments.listing import objects_of, parts_of, payment_of
from stripe_inbox._reconciler.payments.payment import Effect, Finding, PaymentState, StripePayment
from stripe_inbox._reconciler.payments.scope import Scope, to_judge, to_run
from stripe_inbox.errors import ObjectDeletedError, StripeRequestError, StripeUnavailableError

_FIRST_WAIT, _LONGEST_WAIT = 0.05, 0.4  # seconds between two looks
_OF_A_ROW = {
    State.PROCESSED: PaymentState.DONE,
    State.IGNORED: PaymentState.SKIPPED,
    State.DEAD: PaymentState.FAILED,
}


def fulfil(books: Books, object_id: str, timeout: timedelta) -> Json:
    """Handle the purchase with this id now, and wait up to `timeout` for its effect.

    The caller only names the object. What is handled is always what Stripe has.
    """
    deadline = books.now() + timeout
    named = next((fact for fact in PURCHASES if fact.object == kind_of(object_id)), None)
    if named is None:
        reason = "This is not the id of a Checkout session, an invoice or a payment intent."
        return _answer(PaymentState.MISSING, reason)
    judged, runnable = to_judge(books.app), to_run(books.app)
    facts = [fact for fact in PURCHASES if fact is named or fact in judged or fact in runnable]
    try:
        read_at = books.now()
        objects = objects_of(books.pages.stripe, object_id, facts)
        parts = parts_of(objects, facts, read_at)
        if not parts or (INVOICE in objects and parts[0].fact.object != INVOICE):
            return _answer(PaymentState.PENDING, "Stripe has not been paid for it yet.")
        subscription = _subscription(books, objects) if SUBSCRIPTION in runnable else None
    except ObjectDeletedError:
        return _answer(PaymentState.MISSING, "Stripe has no such object, for this inbox's key.")
    except StripeRequestError as error:
        if error.status != HTTPStatus.BAD_REQUEST:  # as for an id that is too long
            raise
        return _answer(PaymentState.MISSING, str(error))
    except StripeUnavailableError as error:
        return _answer(PaymentState.PENDING, str(error))
    lead, judge = parts[0], Judge(books, judged, excuses_newcomers=True)
    if ignored := why_ignored(lead, duties_of(lead, judged), books.app):
        if not subscription:
            return _answer(PaymentState.SKIPPED, ignored)
        parts = []
    parts = [part for part in parts if part.fact in judged]
    own_rows = [_admit(books, *each) for each in _owed(judge, parts, runnable)]
    tracked = _admit(books, subscription, runnable[SUBSCRIPTION]) if subscription else None
    return _wait(books, judge, parts[0] if parts else None, own_rows, tracked, deadline)


def _owed(
    judge: Judge, parts: Sequence[StripePayment], runnable: Scope
) -> Iterator[tuple[StripePayment, list[OperationOutline]]]:
    """Yield each of the payment's objects with the operations that are safe to run for it.

    A customer can open an old link at any time, so nothing runs that may have been settled.
    """
    books = judge.books
    if not parts or parts[0].at < max(books.cut_over, books.retained_since()):
        return
    [finding] = judge.judge(parts[:1])
    if finding.state is PaymentState.WRONG:
        return  # its key may be gone while its data stayed, which only a person knows
    if finding.is_closed or any(effect.is_anothers for effect in finding.effects):
        return
    taken = set[str]()
    for part in parts:
        if names := {each.name for each in runnable.get(part.fact, ())} - taken:
            taken |= names  # one object is enough for a `grants`
            alone = Judge(books, {part.fact: judge.scope[part.fact]})
            if alone.judge([part])[0].state is PaymentState.DONE:
                continue
            deployed = (
                o for o in runnable[part.fact] if part.at >= books.first_deployed.get(o.name, EPOCH)
            )
            if owed := [each for each in deployed if not _has_skipped(books, each, part)]:
                yield part, owed


def _has_skipped(books: Books, operation: OperationOutline, part: StripePayment) -> bool:
    """Whether the operation skipped this order after it was paid.

    If so it must not run now, since support may have refunded the order since.
    """
    scope = {fact: [operation] for fact in PURCHASES if fact.name in operation.facts}
    [finding] = Judge(books, scope).judge([part])
    if finding.state is not PaymentState.SKIPPED:
        return False
    # A trigger waits for the money, but the operation may have listed event types at the time.
    bodies = books.reader.bodies([each.event_id for each in finding.effects if each.event_id])
    seen = [Envelope.parse(payload.decompress(body)).object for body in bodies.values()]
    return not any(each.get("payment_status") == "unpaid" for each in seen)


def _subscription(books: Books, objects: Mapping[str, Json]) -> StripePayment | None:
    ids = (subscription_of(each) for each in objects.values())
    if subscription_id := id_of(next(filter(None, ids), None)):
        with suppress(ObjectDeletedError):
            read_at = books.now()
            found = StripeReads(books.pages.stripe).fetch(SUBSCRIPTION.object, subscription_id)
            return payment_of(SUBSCRIPTION, found, read_at)
    return None


def _admit(books: Books, part: StripePayment, operations: Sequence[OperationOutline]) -> str:
    row_id = fetched.row_id_of(books, part, operations)
    fetched.admit_fetched(books, row_id, part, operations, FetchedBy.FULFIL)
    return row_id


def _wait(
    books: Books,
    judge: Judge,
    payment: StripePayment | None,
    own_rows: Sequence[str],
    tracked: str | None,
    deadline: datetime,
) -> Json:
    wait = _FIRST_WAIT
    while True:
        finding = judge.judge([payment], own_rows)[0] if payment else None
        if finding and finding.state is PaymentState.MISSING:
            finding = _not_ours_to_run(books, finding)
        rows = books.reader.summaries([tracked] if tracked else [])
        answer = _together(finding, [_tracking(row) for row in rows])
        left = (deadline - books.now()).total_seconds()
        if answer["state"] != PaymentState.PENDING or left <= 0:
            return answer
        books.pages.clock.sleep(min(wait, left))
        wait = min(2 * wait, _LONGEST_WAIT)


def _not_ours_to_run(books: Books, finding: Finding) -> Finding:
    if finding.payment.at < books.cut_over:
        reason = "It was paid before the cut-over, so it is left to the earlier system."
        return replace(finding, state=PaymentState.SKIPPED, reason=reason)
    if finding.payment.at < books.retained_since():
        return finding
    reason = "Its operation has a key of its own, so it waits for the webhook."
    return replace(finding, state=PaymentState.PENDING, reason=reason)


def _tracking(row: Row) -> Effect:
    state = _OF_A_ROW.get(row.state, PaymentState.PENDING)
    reason = f"The subscription's event is {row.state}."
    return Effect(row.only[0], str(row.object_id), state, row.id, reason)


def _together(finding: Finding | None, tracking: Sequence[Effect]) -> Json:
    """Combine the payment's state with its subscription's into one answer.

    The page may show the plan only once the subscription's row is there too.
    """
    effects = [*(finding.effects if finding else ()), *tracking]
    for effect in tracking:
        if finding is None or (finding.state.is_settled and not effect.state.is_settled):
            return _answer(effect.state, effect.reason, effects)
    if finding is None:
        return _answer(PaymentState.UNEXPLAINED, "The app has no operation for this payment.")
    # A trial's invoice of zero may be nobody's business, and then the row is all that was bought.
    if finding.state is PaymentState.UNEXPLAINED and tracking and not finding.needs_a_person:
        return _answer(tracking[0].state, tracking[0].reason, effects)
    return _answer(finding.state, finding.reason, effects)


def _answer(state: PaymentState, reason: str | None, effects: Sequence[Effect] = ()) -> Json:
    operations = [effect.view() for effect in effects]
    return {"state": state.value, "reason": reason, "operations": operations}
