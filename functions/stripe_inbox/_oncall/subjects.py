"""Everything about an id of any kind: a row, a customer, an owner, or a part of a payment."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import islice

from botocore.exceptions import ClientError

from stripe_inbox._core import facts
from stripe_inbox._core.envelope import Envelope
from stripe_inbox._inbox.links import Links
from stripe_inbox._inbox.payload import decompress
from stripe_inbox._inbox.row import Kind, Outcome, Row, State
from stripe_inbox._inbox.search import MAX_LIMIT, InboxSearch, Page, Position, Query, could_be_id
from stripe_inbox._oncall.owned_events import OwnedEvents

_NO_SUCH_INDEX = ("ValidationException", "ResourceNotFoundException")
_RECENT = 100  # of a person's events: how many are searched for what is not filed with them


@dataclass(frozen=True)
class Subjects:
    search: InboxSearch
    links: Links

    def kind_of(self, subject: str) -> str | None:
        """Whether the id is a `customer`, an `object` or an `owner`. None if no row has it."""
        if not could_be_id(subject):  # an owner can be any text
            return "owner" if subject and self._is_owner(subject) else None
        if self._has_any(Query(customer=subject)):
            return "customer"
        if self._has_any(Query(object_id=subject)) or self.payment_of(subject):
            return "object"
        if self._is_owner(subject):
            return "owner"
        # A message can outlive the event that sent it.
        if self._has_any(Query(kind=Kind.MESSAGE, customer=subject)):
            return "customer"
        return "object" if self.search.messages_of(subject) else None

    def found_as(self, subject: str) -> str | None:
        """As `kind_of`, or `subscription`. That one is only for looking: `erase` does not ask."""
        kind = self.kind_of(subject)
        if kind in (None, "object") and facts.kind_of(subject) == "subscription":
            return "subscription" if kind or self.links.invoices_of(subject) else None
        return kind

    def page(
        self, subject: str, kind: str, query: Query, patience: timedelta | None = None
    ) -> Page:
        """One page of the subject's events, or of their messages, that the query matches.

        A purchase brings all that followed it, however that was filed.
        """
        if kind in ("object", "subscription"):
            rows = self.payment_of(subject) if kind == "object" else self._of_subscription(subject)
            if query.kind is Kind.MESSAGE:
                rows = [*self._sent_by(rows), *self.search.messages_of(subject)]
            return Page.of(filter(query.matches, rows), query.limit)

        theirs = _of_person(subject, kind, query)
        filed = self.search.page(theirs, patience)
        events = self.search.rows(_of_person(subject, kind, Query(limit=_RECENT)))
        if query.kind is Kind.MESSAGE:  # a message may have no customer
            rows = list(islice(events, _RECENT))
            others = self._sent_by([*rows, *self._beside(rows)])
        else:
            rows = [*islice(events, _RECENT), *filed.rows]
            others = self._beside(rows)
        unfiled = [
            row
            for row in others
            if query.matches(row) and not theirs.matches(row) and row not in filed.rows
            if filed.next is None or Position.of(row) >= filed.next  # else a later page has it
        ]
        return Page.of([*filed.rows, *unfiled], query.limit, filed.next)

    def payment_of(self, object_id: str) -> list[Row]:
        """The events of this object, and of every other of the same payment. Oldest first."""
        return sorted(self._follow({object_id}, set()), key=Position.of)

    def payments_of(self, object_ids: set[str]) -> list[Row]:
        """The same for several objects at once, in no order."""
        return self._follow(object_ids, set())

    def twins_of(self, row: Row) -> dict[str, str | None]:
        """For a dead event, the operations that committed after all, each with the event that did
        it.

        That event is None for an imported key. This goes by rows, as the keys may be out of reach.
        """
        undone = (record for record in row.operations.values() if not record.outcome.is_done)
        # One that failed before it had a key, as when a fetch did, would have had its object's id.
        owed = {(record.name, key) for record in undone if (key := record.key or row.object_id)}
        if not owed or row.kind is Kind.MESSAGE or row.state is not State.DEAD:
            return {}
        others = self.payment_of(row.object_id) if row.object_id else []
        if row.customer:
            others += self.search.page(Query(customer=row.customer, limit=_RECENT)).rows
        return {
            record.name: other.id if record.outcome is Outcome.COMMITTED else record.winner
            for other in others
            for record in other.operations.values()
            if (record.name, record.key) in owed
            and record.outcome in (Outcome.COMMITTED, Outcome.DUPLICATE)
        }

    def everything(self, subject: str, owned: Collection[str] = ()) -> list[Row]:
        """For `erase`: all that `explain` shows for this id, without what is another owner's.

        A subscription stands only for its own events here, and not for its invoices.
        `owned` are payments and subscriptions that are known to be the subject's.
        """
        search, every = self.search, Query(limit=MAX_LIMIT)
        # Asked for apart from the events, since a message can outlive the event that sent it.
        messages = search.messages_of(subject) if could_be_id(subject) else []
        if row := search.find(subject):
            sender = search.find(row.object_id or "") if row.kind is Kind.MESSAGE else None
            events = [sender or row]
        else:
            kind = self.kind_of(subject)
            # Any id can also be an owner, such as a guest's session.
            events = OwnedEvents(search, self.links, subject).find(owned) if kind or owned else []
            if kind == "object":
                events += self.payment_of(subject)
            elif kind == "customer":
                messages += search.rows(replace(every, kind=Kind.MESSAGE, customer=subject))
                filed = list(search.rows(replace(every, customer=subject)))
                events += [*filed, *self._beside(filed)]
        sent = search.about(dict.fromkeys(each.id for each in events), Kind.MESSAGE)
        return list({row.id: row for row in (*events, *messages, *sent)}.values())

    def _of_subscription(self, subscription: str) -> list[Row]:
        """Its own events, and those of the payments of its latest invoices."""
        rows = self._follow({subscription, *self.links.invoices_of(subscription)[:_RECENT]}, set())
        known = {row.object_id or "" for row in rows}
        if (customer := next((row.customer for row in rows if row.customer), None)) is None:
            return rows
        # No link leads to its session, or to an invoice that is unpaid or was stored by 0.2.0.
        recent = self.search.page(Query(customer=customer, limit=MAX_LIMIT)).rows
        one_of_each = {row.object_id: row.id for row in recent if row.object_id not in known}
        bodies = self.search.reader.bodies(one_of_each.values()).values()
        objects = (Envelope.parse(decompress(body)).object for body in bodies)
        named = {each["id"] for each in objects if facts.subscription_of(each) == subscription}
        return rows + self._follow(named, known)

    def _sent_by(self, events: Sequence[Row]) -> list[Row]:
        return self.search.about((row.id for row in events if row.operations), Kind.MESSAGE)

    def _beside(self, rows: Sequence[Row]) -> list[Row]:
        """The events of the other objects of these rows' payments."""
        known = {row.object_id for row in rows if row.object_id}
        named = {each for row in rows for each in row.related}
        return self._follow((named | self.links.leading_to(known)) - known, known)

    def _follow(self, wanted: set[str], known: set[str]) -> list[Row]:
        rows: list[Row] = []
        while wanted:
            known, found = known | wanted, self.search.about(sorted(wanted), Kind.EVENT)
            named = {each for row in found for each in row.related}
            rows, wanted = rows + found, (named | self.links.leading_to(wanted)) - known
        return rows

    def _is_owner(self, subject: str) -> bool:
        try:
            return self._has_any(Query(owner=subject))
        except ClientError as error:  # a deploy may still be building the index
            if error.response["Error"]["Code"] not in _NO_SUCH_INDEX:
                raise
            return False

    def _has_any(self, query: Query) -> bool:
        return next(self.search.rows(replace(query, limit=1)), None) is not None


def _of_person(subject: str, kind: str | None, query: Query) -> Query:
    return replace(query, owner=subject) if kind == "owner" else replace(query, customer=subject)
