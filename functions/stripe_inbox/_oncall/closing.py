"""Closing a payment. A row expires, so the decision is also kept under the payment's own ids."""

from contextlib import suppress
from dataclasses import dataclass

from stripe_inbox._core.envelope import Envelope
from stripe_inbox._core.event_types import snapshot_twin
from stripe_inbox._core.facts import FACTS, PURCHASES, Fact, kind_of
from stripe_inbox._inbox import payload
from stripe_inbox._inbox.row import Kind, Row, State
from stripe_inbox._inbox.search import InboxSearch, Query
from stripe_inbox._reconciler.payments import Books
from stripe_inbox._reconciler.payments.judge import Judge
from stripe_inbox._reconciler.payments.listing import payment_of, read
from stripe_inbox._reconciler.payments.payment import PaymentState, StripePayment
from stripe_inbox._reconciler.payments.scope import to_judge
from stripe_inbox.errors import NoApiKeyError, NotAllowedError, StripeRequestError


@dataclass(frozen=True)
class Closing:
    payment: StripePayment
    dead_rows: list[Row]  # that wait for nothing but its effect


def plan_closing(books: Books, object_id: str) -> Closing:
    scope = to_judge(books.app)
    payment = _find(books, object_id)
    if payment.fact in scope:
        [finding] = Judge(books, scope).judge([payment])
        if finding.state is PaymentState.DONE:
            raise NotAllowedError(f"{object_id} has taken effect, so there is nothing to close.")
        if finding.state is PaymentState.PENDING:
            raise NotAllowedError(f"An event for {object_id} is open, and may yet run. Let it end.")
    search = InboxSearch(books.reader)
    names = {each.name for operations in scope.values() for each in operations}
    dead = (
        r for i in payment.ids.values() for r in search.rows(Query(object_id=i, state=State.DEAD))
    )
    return Closing(payment, [row for row in dead if _unfinished(row) <= names])


def payment_given_up(books: Books, row: Row) -> StripePayment | None:
    """The payment whose effect is given up on by closing this row. A receipt's failure is none."""
    if row.kind is Kind.EVENT and row.body:
        event = Envelope.parse(payload.decompress(row.body))
        for fact, operations in to_judge(books.app).items():
            names = {each.name for each in operations}
            is_owed = not row.operations or not _unfinished(row).isdisjoint(names)
            # A thin event shows no state, but an operation has a key only once its fact has held.
            has_key = any(row.operations[name].key for name in _unfinished(row) & names)
            holds = fact.holds(event.object) if event.object else has_key
            if is_owed and holds and row.object_id and snapshot_twin(row.type) in fact.types:
                return payment_of(fact, event.object or {"id": row.object_id}, row.received_at)
    return None


def _unfinished(row: Row) -> set[str]:
    return {name for name, record in row.operations.items() if not record.outcome.is_done}


def _find(books: Books, object_id: str) -> StripePayment:
    """As Stripe has it, with its other objects. Failing that, as an event of ours had it."""
    kind, scope = kind_of(object_id), to_judge(books.app)
    facts: list[Fact] = [f for f in FACTS.values() if f.moves_money and f.object == kind]
    if facts and facts[0] in PURCHASES:
        facts = [fact for fact in PURCHASES if fact in scope or fact in facts]
    with suppress(NoApiKeyError, StripeRequestError):
        parts = read(books.pages, object_id, facts)
        if parts:
            return next((part for part in parts if part.fact in scope), parts[0])
        raise NotAllowedError(f"No money has moved for {object_id}, so there is nothing to close.")
    search = InboxSearch(books.reader)
    for row in filter(None, map(search.find, search.ids_about(object_id))):
        found = Envelope.parse(payload.decompress(row.body)).object if row.body else {}
        if fact := next((f for f in facts if found and f.object == kind and f.holds(found)), None):
            return payment_of(fact, found, row.received_at)
    raise NotAllowedError(
        f"No event here says that {object_id} was paid, and Stripe cannot be asked. Check the id, "
        "and the API key with `stripe-inbox doctor`."
    )
