"""Closing a payment, and undoing that.

The keys of the work that is given up are marked as used. So every later event finds the decision
where it claims its key, at no cost to other events, and none can slip past it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from stripe_inbox._core.envelope import Envelope
from stripe_inbox._core.event_types import snapshot_twin
from stripe_inbox._core.facts import PAYMENT_SUCCEEDED, PURCHASES, Fact, kind_of
from stripe_inbox._core.manifest import TRACKER, OperationOutline
from stripe_inbox._inbox import payload
from stripe_inbox._inbox.closed import CLOSED_BY_A_PERSON, ClosedPayments
from stripe_inbox._inbox.row import HistoryEntry, Kind, Row, State
from stripe_inbox._inbox.search import InboxSearch
from stripe_inbox._keys import Imported, KeyStore
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._reconciler.payments import Books
from stripe_inbox._reconciler.payments.duties import duties_of
from stripe_inbox._reconciler.payments.judge import Judge
from stripe_inbox._reconciler.payments.listing import payment_of, read
from stripe_inbox._reconciler.payments.payment import PaymentState, StripePayment
from stripe_inbox._reconciler.payments.scope import MONEY, to_judge, to_verify
from stripe_inbox.errors import (
    NoApiKeyError,
    NotAllowedError,
    ObjectDeletedError,
    StripeRequestError,
)

_Key = tuple[str, str]  # an operation's name, and the id of one of its keys


@dataclass(frozen=True)
class Closing:
    """What one decision gives up."""

    keys: Sequence[_Key]
    payment: StripePayment | None = None  # None if nothing that was paid for is among it
    operations: frozenset[str] | None = None  # None for all that the payment is judged by
    rows: Sequence[Row] = ()  # to close with it, or to replay when it is undone

    def apply(self, books: Books, entry: HistoryEntry) -> list[str]:
        """Close it. Returns the keys that turned out to have been committed by an event."""
        found: dict[str, Imported] = {}
        for store, key_ids in self._by_store(books):
            found |= zip(key_ids, store.import_keys(key_ids, closed=True), strict=True)
        if Imported.HELD in found.values():
            raise NotAllowedError("A handler is running for it. Let that end, then close it again.")
        if self.payment:
            ClosedPayments(books.control).close(self.payment.ids.values(), entry, self.operations)
        return [key_id for key_id, state in found.items() if state is Imported.COMMITTED]

    def undo(self, books: Books) -> None:
        for store, key_ids in self._by_store(books):
            store.reopen_keys(key_ids)
        if self.payment:
            ClosedPayments(books.control).undo(self.payment.ids.values(), self.operations)

    def _by_store(self, books: Books) -> Iterator[tuple[KeyStore, list[str]]]:
        by_operation = defaultdict[str, list[str]](list)
        for name, key_id in dict.fromkeys(self.keys):
            by_operation[name].append(key_id)
        for name, key_ids in by_operation.items():
            if store := books.keys_of(name):
                yield store, key_ids


def plan_closing(books: Books, object_id: str) -> Closing:
    """Give up all that this payment is judged by, with the dead rows that wait for nothing else."""
    scope, payment = to_judge(books.app), _find(books, object_id)
    if payment.fact in scope:
        [finding] = Judge(books, scope).judge([payment])
        if finding.state is PaymentState.DONE:
            raise NotAllowedError(f"{object_id} has taken effect, so there is nothing to close.")
        if finding.state is PaymentState.PENDING:
            raise NotAllowedError(f"An event for {object_id} is open, and may yet run. Let it end.")
    names, rows = _judged_names(books), _rows_about(books, payment)
    dead = [row for row in rows if row.state is State.DEAD and _given_up(row) <= names]
    return Closing(_keys_of_payment(books, payment, rows), payment, rows=dead)


def plan_undoing(books: Books, object_id: str) -> Closing:
    payment, names = _find(books, object_id), _judged_names(books)
    if not ClosedPayments(books.control).closures(payment.ids.values()):
        raise NotAllowedError(f"{object_id} is not closed, so there is nothing to undo.")
    rows = _rows_about(books, payment)
    stopped = [
        row for row in rows if was_stopped(row) and (_given_up(row) & names or not row.operations)
    ]
    return Closing(_keys_of_payment(books, payment, rows), payment, rows=stopped)


def closing_of(books: Books, row: Row) -> Closing:
    """Give up the operations that this row has not finished, and no other."""
    if row.kind is not Kind.EVENT:
        return Closing([])
    operations = [
        each
        for each in books.app.operations.values()
        if each.name != TRACKER
        and (_given_up(row) & {*each.names} if row.operations else each.is_for(row))
    ]
    payment = _payment_in(books, row) if operations else None
    keys = list(_keys_on(row, (each for each in operations if payment or each.facts)))
    if payment is None:
        return Closing(keys)
    for each in operations:
        if not _key_on(row, each) and (payment.fact.name in each.facts or not each.facts):
            if each.group and payment.fact is PAYMENT_SUCCEEDED:  # it may not name its invoice
                payment = replace(payment, aliases=_find(books, payment.id).ids)
            keys += _likely_keys(each, payment, payment.id)
    names = frozenset(each.name for each in operations)
    judged = names & {each.name for each in to_judge(books.app).get(payment.fact, ())}
    return Closing(keys, payment if judged else None, names)


def was_stopped(row: Row) -> bool:
    """Whether a close has kept this row from running: its own, or that of its payment."""
    reasons = (record.reason for record in row.operations.values())
    return row.is_closed or CLOSED_BY_A_PERSON in reasons


def _given_up(row: Row) -> set[str]:
    return {
        name
        for name, record in row.operations.items()
        if not record.outcome.is_done or record.reason == CLOSED_BY_A_PERSON
    }


def _judged_names(books: Books) -> set[str]:
    """The operations that payments are judged by, with every part of a `grants` among them.

    All parts are needed, since two of them see each lost dispute.
    """
    judged = {each.public_name for on_it in to_judge(books.app).values() for each in on_it}
    return {each.name for each in books.app.operations.values() if each.public_name in judged}


def _rows_about(books: Books, payment: StripePayment) -> list[Row]:
    return list(InboxSearch(books.reader).about(payment.ids.values(), Kind.EVENT))


def _keys_of_payment(books: Books, payment: StripePayment, rows: Iterable[Row]) -> list[_Key]:
    duties, names = duties_of(payment, to_judge(books.app)), _judged_names(books)
    keys = [key for each, object_id in duties for key in _likely_keys(each, payment, object_id)]
    for row in rows:
        keys += _keys_on(row, (books.app.operations[name] for name in _given_up(row) & names))
    return keys


def _key_on(row: Row, operation: OperationOutline) -> str | None:
    record = operation.record_in(row.operations)
    return record.key if record else None


def _keys_on(row: Row, operations: Iterable[OperationOutline]) -> Iterator[_Key]:
    """The keys that the row's attempts worked out."""
    for each in operations:
        if text := _key_on(row, each):
            yield each.name, OperationKey(each.key_name, text).id
            if each.group not in (None, each.name) and row.object_id:
                yield _settled_by_hand(each, row.object_id)


def _likely_keys(operation: OperationOutline, payment: StripePayment, object_id: str) -> list[_Key]:
    """The operation's keys for this payment.

    For a user's own `key=`, each of its ids is a guess.
    """
    ids: Mapping[str, str] = payment.ids
    if operation.group == operation.name:
        texts = [next(ids[fact.object] for fact in PURCHASES if fact.object in ids)]
    elif operation.keyed_on_id:
        texts = [object_id]
    else:
        texts = [] if operation.group else list(ids.values())
    keys = [(operation.name, OperationKey.of(operation.key_name, text).id) for text in texts]
    if operation.group not in (None, operation.name):
        keys.append(_settled_by_hand(operation, object_id))
    return keys


def _settled_by_hand(part: OperationOutline, object_id: str) -> _Key:
    """The key that tells each part of a `grants` that this refund or dispute is not its to book."""
    return part.name, OperationKey.of(part.public_name, object_id).id


def _payment_in(books: Books, row: Row) -> StripePayment | None:
    """The money that this event says has moved."""
    facts = [fact for fact in MONEY if snapshot_twin(row.type) in fact.types]
    if not (facts and row.object_id):
        return None
    if found := Envelope.parse(payload.decompress(row.body)).object if row.body else {}:
        fact = next((each for each in facts if each.holds(found)), None)
        return payment_of(fact, found, row.received_at) if fact else None
    # A thin event shows no state, but a trigger has a key only once its fact has held.
    for fact in facts:
        if any(_key_on(row, each) for each in to_judge(books.app).get(fact, ())):
            return payment_of(fact, {"id": row.object_id}, row.received_at)
    with suppress(NotAllowedError):
        payment = _find(books, row.object_id)
        return (
            payment
            if payment.fact in facts
            else payment_of(facts[0], {"id": row.object_id, **payment.ids}, row.received_at)
        )
    return None


def _unpaid(books: Books, object_id: str, facts: Iterable[Fact]) -> StripePayment | None:
    """A purchase that Stripe does not have, if an operation has committed for it all the same."""
    own = (fact for fact in facts if fact in PURCHASES and fact.object == kind_of(object_id))
    payments = [StripePayment(fact, object_id, is_unpaid=True) for fact in own]
    findings = Judge(books, to_verify(books.app)).judge(payments)
    return next(
        (f.payment for f in findings if f.state is PaymentState.UNPAID or f.is_closed), None
    )


def _find(books: Books, object_id: str) -> StripePayment:
    """Find a payment at Stripe, with its other objects, or failing that in a stored event."""
    kind, scope = kind_of(object_id), to_judge(books.app)
    facts: list[Fact] = [fact for fact in MONEY if fact.object == kind]
    if facts and facts[0] in PURCHASES:
        facts = [fact for fact in PURCHASES if fact in scope or fact in facts]
    with suppress(NoApiKeyError, StripeRequestError):
        try:
            parts = read(books.pages, object_id, facts)
        except ObjectDeletedError:
            if unpaid := _unpaid(books, object_id, facts):
                return unpaid
            raise
        if parts:
            return next((part for part in parts if part.fact in scope), parts[0])
        if unpaid := _unpaid(books, object_id, facts):
            return unpaid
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
