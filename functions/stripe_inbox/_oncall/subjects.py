"""Everything about an id of any kind: a row, a customer, an owner, or a part of a payment."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

from botocore.exceptions import ClientError

from stripe_inbox._core.clock import to_millis
from stripe_inbox._inbox.links import Links
from stripe_inbox._inbox.row import Kind, Row
from stripe_inbox._inbox.search import MAX_LIMIT, InboxSearch, Page, Position, Query, could_be_id


@dataclass(frozen=True)
class Subjects:
    search: InboxSearch
    links: Links

    def kind_of(self, subject: str) -> str | None:
        """`customer`, `object` or `owner`. None if no event is filed under it."""
        if not could_be_id(subject):
            return None
        if self._has_any(Query(customer=subject)):
            return "customer"
        if self._has_any(Query(object_id=subject)) or self.payment_of(subject):
            return "object"
        with suppress(ClientError):  # an older stack, or one whose deploy is building the index
            if self._has_any(Query(owner=subject)):
                return "owner"
        return None

    def page(self, subject: str, kind: str, limit: int, after: Position | None = None) -> Page:
        """Newest first. A purchase brings all that followed it, however that was filed."""
        if kind == "object":
            rows = [row for row in self.payment_of(subject) if not after or _place(row) < after]
            return Page(rows[:limit], _place(rows[limit - 1]) if len(rows) > limit else None)
        query = Query(owner=subject) if kind == "owner" else Query(customer=subject)
        page = self.search.page(replace(query, limit=limit, after=after))
        unfiled = [row for row in self._beside(page.rows) if not query.matches(row)]
        return Page(_newest_first([*page.rows, *unfiled]), page.next)

    def payment_of(self, object_id: str) -> list[Row]:
        """The events of this object, and of every other that is part of the same payment."""
        return _newest_first(self._follow({object_id}, set()))

    def everything(self, subject: str) -> list[Row]:
        """For `erase`: each row of a person, an object or an event, with the messages of those."""
        if not could_be_id(subject):
            return []
        search, every = self.search, Query(limit=MAX_LIMIT)
        # Asked for apart from the events, since a message can outlive the event that sent it.
        messages = search.messages_of(subject)
        if row := search.find(subject):
            return [row, *messages]
        if (kind := self.kind_of(subject)) == "object":
            events = list(search.rows(replace(every, object_id=subject)))
        else:
            messages += search.rows(replace(every, kind=Kind.MESSAGE, customer=subject))
            theirs = (
                replace(every, owner=subject)
                if kind == "owner"
                else replace(every, customer=subject)
            )
            events = list(search.rows(theirs))
            events += self._beside(events)
        sent = chain.from_iterable(search.messages_of(each.id) for each in events)
        return list({row.id: row for row in (*events, *messages, *sent)}.values())

    def _beside(self, rows: Sequence[Row]) -> list[Row]:
        """The events of the other objects of these rows' payments."""
        known = {row.object_id for row in rows if row.object_id}
        named = {each for row in rows for each in row.related}
        return self._follow((named | self.links.leading_to(known)) - known, known)

    def _follow(self, wanted: set[str], known: set[str]) -> list[Row]:
        rows: list[Row] = []
        while wanted:
            known = known | wanted
            queries = (Query(object_id=each, limit=MAX_LIMIT) for each in sorted(wanted))
            found = [row for query in queries for row in self.search.rows(query)]
            named = {each for row in found for each in row.related}
            rows, wanted = rows + found, (named | self.links.leading_to(wanted)) - known
        return rows

    def _has_any(self, query: Query) -> bool:
        return next(self.search.rows(replace(query, limit=1)), None) is not None


def _place(row: Row) -> Position:
    return Position(to_millis(row.received_at), row.id)


def _newest_first(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=_place, reverse=True)
