"""Which rows a person means, by an id of any kind or by filters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain

from stripe_inbox._core.clock import to_millis
from stripe_inbox._core.settings import Manifest
from stripe_inbox._inbox.row import Kind, Outcome, Row, State
from stripe_inbox._inbox.search import MAX_LIMIT, InboxSearch, Position, Query, could_be_id

NO_CUSTOMER = "Refunds and disputes carry no customer, so they are found by their own id."


def is_sent(row: Row) -> bool:
    return row.kind is Kind.MESSAGE and row.state is State.PROCESSED


def query_about(search: InboxSearch, subject: str) -> Query | None:
    """The query for a customer's events, or else an object's. None if neither has any."""
    if could_be_id(subject):
        for query in (Query(customer=subject), Query(object_id=subject)):
            if next(search.rows(replace(query, limit=1)), None):
                return query
    return None


def rows_about(search: InboxSearch, subject: str) -> list[Row]:
    """Every row of a customer, an object or an event, with the messages that those events sent."""
    if not could_be_id(subject):
        return []
    everything = Query(limit=MAX_LIMIT)
    # Asked for apart from the events, since a message can outlive the event that sent it.
    messages = search.messages_of(subject)
    if row := search.find(subject):
        return [row, *messages]
    if own := [
        row
        for kind in Kind
        for row in search.rows(replace(everything, kind=kind, customer=subject))
    ]:
        return own
    events = list(search.rows(replace(everything, object_id=subject)))
    return [*events, *messages, *chain.from_iterable(search.messages_of(e.id) for e in events)]


@dataclass(frozen=True)
class Filters:
    query: Query
    kinds: tuple[Kind, ...]
    until: datetime | None = None
    operation: str | None = None  # or a sender

    def select(self, search: InboxSearch, manifest: Manifest) -> list[Row]:
        """Every match, oldest first."""
        rows = (row for row in self._candidates(search) if self._needs_operation(row, manifest))
        return sorted(rows, key=lambda row: (row.received_at, row.id))

    def _candidates(self, search: InboxSearch) -> Iterator[Row]:
        after = Position(to_millis(self.until), "") if self.until else None
        for kind in self.kinds:
            yield from search.rows(replace(self.query, kind=kind, after=after, limit=MAX_LIMIT))

    def _needs_operation(self, row: Row, manifest: Manifest) -> bool:
        if self.operation is None:
            return True
        if row.kind is Kind.MESSAGE:
            return row.type == self.operation
        if row.only and self.operation not in row.only:
            return False
        first_name = manifest.key_name(self.operation)
        if record := row.operations.get(self.operation) or row.operations.get(first_name):
            return record.outcome not in (Outcome.COMMITTED, Outcome.DUPLICATE)
        # An event that came before the operation existed has no record of it.
        return manifest.takes(self.operation, row.type)
