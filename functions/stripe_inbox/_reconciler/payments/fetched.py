"""Admitting an object that was read from Stripe, as the event that would have reported it.

Against the webhook for the same fact, the business key is the protection.
"""

import json
from collections.abc import Sequence
from hashlib import sha256
from itertools import islice

from stripe_inbox._clients.stripe import API_VERSION
from stripe_inbox._core.envelope import Envelope
from stripe_inbox._core.facts import PURCHASES, SUBSCRIPTION, Json
from stripe_inbox._core.manifest import TRACKER, OperationOutline
from stripe_inbox._inbox import payload
from stripe_inbox._inbox.row import FETCHED, REPLAYED, FetchedBy, HistoryEntry, Outcome, Row, State
from stripe_inbox._inbox.search import InboxSearch
from stripe_inbox._pipeline.admit import Source, admit
from stripe_inbox._reconciler.payments import Books
from stripe_inbox._reconciler.payments.payment import StripePayment


def row_id_of(
    books: Books,
    payment: StripePayment,
    operations: Sequence[OperationOutline],
    *,
    is_named: bool = False,
) -> str:
    """The id of a fetched object's row, which is the same for the same state and operations.

    Asking twice therefore makes one row. `is_named` says that a person asked for this object by id.
    """
    found, names = payment.found, sorted(each.key_name for each in operations)
    # A dispute that turns twice comes back to its status, with more entries in the balance.
    state = [found.get("status"), len(found.get("balance_transactions") or ())]
    if payment.fact is not SUBSCRIPTION:
        return f"{FETCHED}_{_digest(payment.id, payment.fact.name, state, names)}"
    # A subscription can come back to any state, and that is news again after whatever was between.
    kept_as = (books.app.has_owners, books.app.postgres.get(TRACKER, "dynamodb"))
    own = f"{FETCHED}_{_digest(found, kept_as)}"
    ids = InboxSearch(books.reader).ids_about
    after = next((each for each in ids(payment.id) if not each.startswith(own)), None)
    if is_named and books.app.has_owners:  # `owner=` may have been mended since it found nobody
        for last in books.reader.summaries(list(islice(ids(payment.id), 1))):
            after = last.id if last.state is State.PROCESSED and last.owner is None else after
    return f"{own}_{_digest(after)[:8]}"


def correction_id(grants: str, correction: str, payment: str, number: int) -> str:
    """The id of the row for a payment's first correction of this kind, or for a later one."""
    return f"{FETCHED}_{_digest(grants, correction, payment, number)}"


def row_id_after(row_id: str, lost: str) -> str:
    """The id for the same work, now that the commit of the event `lost` is gone."""
    return f"{FETCHED}_{_digest(row_id, lost)}"


def would_run(row: Row | None) -> bool:
    """Whether asking for this row would run it: it is new, or it ended with nothing committed."""
    if row is None:
        return True
    committed = (Outcome.COMMITTED, Outcome.DUPLICATE)
    has_committed = any(record.outcome in committed for record in row.operations.values())
    return not (has_committed or row.state.is_open or row.is_closed or row.is_erased)


def admit_fetched(
    books: Books,
    row_id: str,
    payment: StripePayment,
    operations: Sequence[OperationOutline],
    by: FetchedBy,
    fields: Json | None = None,
) -> None:
    """Store the object as an event for these operations, or reopen its row if that should run
    again.

    `fields` are added to the event, for the consumer.
    """
    body = json.dumps(_event(books, row_id, payment) | (fields or {})).encode()
    source = Source(fetched_by=by, only=tuple(each.key_name for each in operations))
    if admit(books.inbox, Envelope.parse(body), body, source, books.now()):
        return
    for row in filter(would_run, books.reader.summaries([row_id])):
        outcomes = {record.outcome for record in row.operations.values()}
        if by is FetchedBy.FULFIL and Outcome.SKIPPED in outcomes:
            continue  # a customer's reload does not overrule a handler, however late the index is
        entry = HistoryEntry(books.now(), REPLAYED, by=by.value)
        if reopened := books.inbox.reopen(row, entry, payload.compress(body)):
            books.dispatcher.dispatch([reopened])


def _event(books: Books, row_id: str, payment: StripePayment) -> Json:
    # A purchase happened when it was paid. State is ordered by when it was read.
    created = payment.at if payment.fact in PURCHASES else payment.read_at
    return {
        "id": row_id,
        "object": "event",
        "type": payment.fact.types[0],
        "created": int(created.timestamp()),
        "api_version": API_VERSION,
        "livemode": payment.found.get("livemode", books.inbox.settings.livemode),
        "data": {"object": payment.found},
    }


def _digest(*parts: object) -> str:
    return sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
