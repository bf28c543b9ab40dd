"""The events of one owner, also those that are not filed under that owner.

An event that no operation takes often has no owner on its row. It is still the owner's if it is
about one of their objects, payments or subscriptions. Its customer alone proves nothing, since
several owners can share one.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from stripe_inbox._core.envelope import Envelope
from stripe_inbox._core.facts import subscription_of
from stripe_inbox._inbox.links import Links
from stripe_inbox._inbox.payload import decompress
from stripe_inbox._inbox.row import Kind, Row, as_filed
from stripe_inbox._inbox.search import MAX_LIMIT, InboxSearch, Query

_CUT_AT = 255  # release 0.2.0 filed a row under this many characters of its owner


@dataclass(frozen=True)
class OwnedEvents:
    search: InboxSearch
    links: Links
    owner: str

    def find(self, objects: Collection[str] = ()) -> list[Row]:
        """Return the owner's events, following links between objects until no more are found.

        `objects` are payments and subscriptions that are known to be this owner's.
        """
        filed = self.search.rows(Query(owner=self.owner, limit=MAX_LIMIT))
        found = {row.id: row for row in filed if self._is_theirs(row)}
        theirs = {*objects, *(row.object_id for row in found.values() if row.object_id)}
        billed_by = self._subscriptions_named({row.customer for row in found.values()})
        wanted, seen = theirs, set[str]()
        while wanted:
            seen |= wanted
            rows = self.search.about(sorted(wanted), Kind.EVENT)
            others = {row.id: row.object_id for row in rows if self._is_theirs(row) is False}
            shared = set(others.values())
            ours = wanted - (shared - theirs)
            rows = [row for row in rows if row.object_id in ours and row.id not in others]
            found |= {row.id: row for row in rows}
            wanted = {each for row in rows for each in row.related} | self.links.leading_to(ours)
            wanted |= {billed_by[each] for each in ours if each in billed_by}
            # A subscription that has had two owners does not say whose an invoice is.
            unshared = ours - shared
            wanted |= {each for each, subscription in billed_by.items() if subscription in unshared}
            wanted -= seen
        return list(found.values())

    def _is_theirs(self, row: Row) -> bool | None:
        """Whether the row is this owner's. None if it names no owner, or only its customer."""
        if row.owner is not None and len(row.owner) == _CUT_AT and self.owner.startswith(row.owner):
            texts = (text for sent in self._envelopes([row]) for text in _texts(sent.document))
            if whole := {text for text in texts if text.startswith(row.owner)}:
                return self.owner in whole
            return row.owner == self.owner or None
        if row.owner == as_filed(self.owner):
            return True
        return None if row.owner in (None, row.customer) else False

    def _subscriptions_named(self, customers: set[str | None]) -> dict[str, str]:
        """The subscription of each invoice and session of these customers. No index has it."""
        rows = (
            row
            for customer in sorted(filter(None, customers))
            for row in self.search.rows(Query(customer=customer, limit=MAX_LIMIT))
        )
        return {
            sent.object_id: subscription
            for sent in self._envelopes(rows)
            if sent.object_id and (subscription := subscription_of(sent.object))
        }

    def _envelopes(self, rows: Iterable[Row]) -> Iterator[Envelope]:
        bodies = self.search.reader.bodies(row.id for row in rows)
        return (Envelope.parse(decompress(body)) for body in bodies.values())


def _texts(value: object) -> Iterator[str]:
    """Every string in a JSON document."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
