"""Stripe lists most changes twice, as a snapshot and as a thin event, under two ids.

An operation that is keyed on the event's id would run for each. So a missing event is recovered
only for the operations that do not get its twin.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from stripe_inbox._clients.endpoints import Endpoint
from stripe_inbox._clients.stripe import Pages, known_thin_types, segment
from stripe_inbox._core.clock import EPOCH, from_millis
from stripe_inbox._core.envelope import Envelope, id_of
from stripe_inbox._core.event_types import (
    TypeFilter,
    exact_filters,
    is_thin,
    matches,
    snapshot_twin,
    spelled_out,
    thin_twin,
    type_filters,
)
from stripe_inbox._core.manifest import Manifest
from stripe_inbox._inbox.reader import InboxReader
from stripe_inbox._inbox.search import InboxSearch, Query
from stripe_inbox.errors import ObjectDeletedError

THIN_EVENTS = "/v2/core/events"
_CLOCKS_DIFFER = timedelta(minutes=15)


@dataclass(frozen=True)
class Feed:
    """One of an account's two lists of events."""

    thin: bool
    began: datetime = EPOCH  # older events were not meant for this inbox
    changed: datetime = EPOCH  # its destinations have had their present types since then


@dataclass(frozen=True)
class Twins:
    """Decides, for one account, which lists of events to read and whom a missing event is for."""

    app: Manifest
    endpoints: Sequence[Endpoint]  # that bring this account's events here, as far as is known
    is_forwarded: bool  # then either kind may come
    account: str | None
    pages: Pages
    reader: InboxReader

    def feeds(self) -> list[Feed]:
        feeds = []
        for thin in (False, True):
            if of_kind := [each for each in self.endpoints if each.thin == thin]:
                began = min(each.created for each in of_kind) if self.account else EPOCH
                feeds.append(Feed(thin, began, max(each.updated for each in of_kind)))
            elif self.is_forwarded or not (thin or self.account):  # it may be behind a proxy
                feeds.append(Feed(thin))
        return feeds

    def filters(self, feed: Feed, start: datetime) -> list[TypeFilter]:
        """The filters for listing a feed, without types of which no event after `start` is owed."""

        def may_be_owed(each: str) -> bool:
            return "*" in each or not self._twin_is_sent(each, start) or bool(self._alone(each))

        if feed.thin:
            return exact_filters(list(filter(may_be_owed, self.thin_types)))
        return type_filters(filter(may_be_owed, self.app.types))

    @cached_property
    def thin_types(self) -> list[str]:
        """The thin event types that the app takes and that are sent here."""
        if self.is_forwarded:
            return spelled_out(self.app.thin_types, known_thin_types())
        sent = {name for each in self.endpoints if each.thin for name in each.types}
        return list(filter(self.is_taken, spelled_out(sent, known_thin_types())))

    def is_taken(self, event_type: str) -> bool:
        return any(each.takes(event_type) for each in self.app.operations.values())

    def owed(self, missing: Envelope) -> tuple[str, ...] | None:
        """The operations to recover this event for: empty for all, and None for none."""
        created = from_millis(missing.created * 1000)
        if not (self._twin_is_sent(missing.type, created) or self._twin_is_stored(missing)):
            return ()
        return self._alone(missing.type) or None

    def _alone(self, event_type: str) -> tuple[str, ...]:
        """The operations that take this type and not its twin."""
        taking = (each for each in self.app.operations.values() if each.takes(event_type))
        return tuple(each.key_name for each in taking if not each.takes(_twin_of(event_type)))

    def _twin_is_sent(self, event_type: str, at: datetime) -> bool:
        """Whether the inbox is subscribed to the other kind rather than to this one."""

        def subscription(name: str) -> int:  # none, disabled or enabled
            of_kind = (each for each in self.endpoints if each.thin == is_thin(name))
            sending = (each for each in of_kind if each.sends(name) and each.created <= at)
            return max((1 + each.enabled for each in sending), default=0)

        twin = _twin_of(event_type)
        return subscription(twin) > subscription(event_type) and self._is_read(twin)

    def _is_read(self, event_type: str) -> bool:
        if is_thin(event_type):
            return event_type in self.thin_types
        return matches(self.app.types, event_type)

    def _twin_is_stored(self, event: Envelope) -> bool:
        """Whether the inbox has this event's twin, on a row that is for every operation."""
        if is_thin(event.type):
            twin = id_of(event.document.get("snapshot_event"))
            return any(not row.only for row in self.reader.summaries([twin] if twin else []))
        if not (event.object_id and (self.thin_types or self.app.blind_to_twins(event.type))):
            return False
        # A thin event's twin is named only by Stripe, and not in what was delivered.
        since = from_millis(event.created * 1000) - _CLOCKS_DIFFER
        query = Query(object_id=event.object_id, type=thin_twin(event.type), since=since)
        rows = InboxSearch(self.reader).rows(query)
        return any(not row.only and self._snapshot_of(row.id) == event.id for row in rows)

    def _snapshot_of(self, thin_id: str) -> str | None:
        stripe = self.pages.stripe.for_account(self.account)
        with suppress(ObjectDeletedError):
            found = self.pages.patiently(lambda: stripe.get(f"{THIN_EVENTS}/{segment(thin_id)}"))
            return id_of(found.get("snapshot_event"))
        return None


def _twin_of(event_type: str) -> str:
    """The type's thin or snapshot twin. If it has none, a name that nothing is subscribed to."""
    snapshot = snapshot_twin(event_type)
    return thin_twin(event_type) if snapshot == event_type else snapshot
