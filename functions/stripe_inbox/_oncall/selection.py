"""Selecting rows by the filters that a person gave to `replay`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from stripe_inbox._core.manifest import Manifest, OperationOutline
from stripe_inbox._inbox.row import Kind, Outcome, Row, State
from stripe_inbox._inbox.search import MAX_LIMIT, InboxSearch, Query


def is_sent(row: Row) -> bool:
    return row.kind is Kind.MESSAGE and row.state is State.PROCESSED


@dataclass(frozen=True)
class Filters:
    query: Query
    kinds: tuple[Kind, ...]
    operation: str | None = None  # or a sender

    def select(self, search: InboxSearch, manifest: Manifest) -> list[Row]:
        """Every match, oldest first."""
        rows = (row for row in self._candidates(search) if self._needs_operation(row, manifest))
        return sorted(rows, key=lambda row: (row.received_at, row.id))

    def _candidates(self, search: InboxSearch) -> Iterator[Row]:
        for kind in self.kinds:
            yield from search.rows(replace(self.query, kind=kind, limit=MAX_LIMIT))

    def _needs_operation(self, row: Row, manifest: Manifest) -> bool:
        if self.operation is None:
            return True
        if row.kind is Kind.MESSAGE:
            return row.type == self.operation
        # An operation that has left the app can still be named, for the rows that wait for it.
        meant = manifest.named(self.operation) or [OperationOutline(name=self.operation)]
        addressed = [each for each in meant if each.is_addressed_by(row)]
        if records := list(filter(None, (each.record_in(row.operations) for each in addressed))):
            done = (Outcome.COMMITTED, Outcome.DUPLICATE)
            return any(record.outcome not in done for record in records)
        # An event that came before the operation existed has no record of it.
        return any(each.is_for(row) for each in meant)
