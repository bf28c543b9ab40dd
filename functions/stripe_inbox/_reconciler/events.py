"""Reading one account's events from its checkpoint on, and admitting those that never arrived."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import chain, islice
from typing import NamedTuple

from stripe_inbox._clients.log import Telemetry
from stripe_inbox._clients.stripe import Json, Pages, StripePage
from stripe_inbox._core.clock import Clock, from_millis
from stripe_inbox._core.envelope import Envelope
from stripe_inbox._core.event_types import TypeFilter
from stripe_inbox._core.monitoring import Metric
from stripe_inbox._core.settings import Settings
from stripe_inbox._inbox.items import StateIndex
from stripe_inbox._inbox.reader import InboxReader
from stripe_inbox._inbox.row import Kind, Row, StripeDelivery
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._pipeline.admit import Source, TooLargeError, admit
from stripe_inbox._reconciler.progress import (
    IDS_KEPT,
    Checkpoint,
    Cursor,
    Gap,
    ReconcilerRun,
    Reconciliations,
    Window,
)
from stripe_inbox._reconciler.twins import THIN_EVENTS, Feed, Twins
from stripe_inbox.errors import StripeRequestError

_MOST_UNFINISHED = 5000  # a longer backlog has its own alarm, and need not use up this run


@dataclass(frozen=True)
class EventRecovery:
    inbox: Inbox
    reader: InboxReader
    clock: Clock
    telemetry: Telemetry
    dry_run: bool = False

    def compare(
        self,
        events: Sequence[Envelope],
        run: ReconcilerRun,
        owed: Callable[[Envelope], tuple[str, ...] | None],
    ) -> None:
        """Compare listed events with the inbox, and store those that are missing.

        `owed` gives the operations that a missing event is for: empty for all, None for none.
        """
        rows = {row.id: row for row in self.reader.summaries([event.id for event in events])}
        for event in events:
            run.checked += 1
            if event.id in rows:
                self._note_delivery(rows[event.id], _delivery(event), run)
            elif (only := owed(event)) is not None:
                self._recover(event, only, run)

    def count_unfinished(self, run: ReconcilerRun) -> None:
        """Add what earlier runs saw delivered, and is still open or dead."""
        entries = chain(self.reader.indexed(StateIndex.DEAD), self.reader.indexed(StateIndex.OPEN))
        ids = islice((each.id for each in entries if each.kind is Kind.EVENT), _MOST_UNFINISHED)
        just_seen = set(run.unfinished_ids)
        unfinished = [
            row.id
            for row in self.reader.summaries([*ids, *run.unfinished_ids])
            if not row.state.is_finished
            and (row.stripe_delivery is StripeDelivery.DELIVERED or row.id in just_seen)
        ]
        run.unfinished, run.unfinished_ids = len(unfinished), unfinished[:IDS_KEPT]

    def _note_delivery(self, row: Row, delivery: StripeDelivery | None, run: ReconcilerRun) -> None:
        is_delivered = delivery is StripeDelivery.DELIVERED
        if is_delivered and not row.state.is_finished:
            _keep(run.unfinished_ids, row.id)
        # Nearly every event is delivered and finished. Saying so would cost a write for each.
        all_is_well = is_delivered and row.state.is_finished and row.stripe_delivery is None
        if delivery and delivery != row.stripe_delivery and not (all_is_well or self.dry_run):
            self.inbox.note_stripe_delivery(row.id, delivery)

    def _recover(self, event: Envelope, only: tuple[str, ...], run: ReconcilerRun) -> None:
        body, now = json.dumps(event.document).encode(), self.clock.now()
        source = Source(recovered=True, stripe_delivery=_delivery(event), only=only)
        try:
            if not admit(self.inbox, event, body, source, now, lambda put: self.dry_run or put()):
                return  # its delivery came in just now
        except TooLargeError:  # failing here would hold every later event behind this one
            self.telemetry.warning("too large", {Metric.SIGNED_TOO_LARGE: 1}, id=event.id)
            _keep(run.too_large_ids, event.id)
            return
        if not self.dry_run:
            counts = {Metric.EVENTS_NEW: 1, Metric.EVENTS_RECOVERED: 1}
            self.telemetry.info("recovered", counts, id=event.id, type=event.type)
        run.recovered += 1
        _keep(run.recovered_ids, event.id)


def _delivery(event: Envelope) -> StripeDelivery | None:
    pending = event.document.get("pending_webhooks")
    if not isinstance(pending, int):
        return None
    return StripeDelivery.PENDING if pending else StripeDelivery.DELIVERED


def _keep(ids: list[str], event_id: str) -> None:
    if len(ids) < IDS_KEPT and event_id not in ids:
        ids.append(event_id)


STRIPE_LISTS = timedelta(days=30)
# How far each window reaches back into the last, for events that Stripe lists late and for a clock
# that is ahead.
OVERLAP = timedelta(minutes=15)
_THIN_PAGE = 100
_FETCHED_ONLY = ("data", "changes")


class _Reading(NamedTuple):
    account: str | None
    feed: Feed
    twins: Twins


@dataclass(frozen=True)
class CatchUp:
    """Reads Stripe's lists of events from a checkpoint on, saving its place after each page."""

    pages: Pages
    recovery: EventRecovery
    store: Reconciliations
    settings: Settings
    clock: Clock
    run: ReconcilerRun

    def read(self, account: str | None, twins: Twins, since: datetime, until: datetime) -> None:
        """Read one account's events from its checkpoint to `until`, and none before `since`."""
        places = [(feed, self._checkpoint(account, feed, since)) for feed in twins.feeds()]
        for feed, checkpoint in places:
            self._look_for_gap(checkpoint)
            reading = _Reading(account, feed, twins)
            if checkpoint.window:
                checkpoint = self._finish(reading, checkpoint, checkpoint.window)
            self._finish(reading, checkpoint, Window(checkpoint.read_until - OVERLAP, until))

    def _checkpoint(self, account: str | None, feed: Feed, since: datetime) -> Checkpoint:
        checkpoint = self.store.checkpoint(account, thin=feed.thin)
        if checkpoint is None and feed.thin and (other := self.store.checkpoint(account)):
            # An old destination may have been given these types only now, for a new handler.
            first = max(feed.began, min(feed.changed, other.read_until - OVERLAP), self._horizon())
            checkpoint = Checkpoint(since, first + OVERLAP)
            self._save(account, feed, checkpoint)  # before the other one moves
        if checkpoint is None or since < checkpoint.since:  # or the cut-over was moved back
            checkpoint = Checkpoint(since, read_until=feed.began + OVERLAP)  # windows reach back
        return replace(checkpoint, since=since, read_until=max(since, checkpoint.read_until))

    def _finish(self, reading: _Reading, checkpoint: Checkpoint, window: Window) -> Checkpoint:
        """Read the rest of a window, saving the place after each page. Returns the new checkpoint.

        The oldest events come last, so `read_until` moves only after the last page.
        """
        account, feed, twins = reading
        for types in twins.filters(feed, max(window.start, checkpoint.since)):
            for cursor in self._pages(reading, checkpoint.since, window, types):
                window = replace(window, cursors={**window.cursors, types.name: cursor})
                self._save(account, feed, replace(checkpoint, window=window))
        finished = Checkpoint(checkpoint.since, max(checkpoint.read_until, window.end))
        self._save(account, feed, finished)
        return finished

    def _pages(
        self, reading: _Reading, since: datetime, window: Window, types: TypeFilter
    ) -> Iterator[Cursor | None]:
        """Deal with each page that is left, and yield the place after it."""
        _, feed, twins = reading
        cursor = resumed = window.cursors.get(types.name)
        if cursor is None and types.name in window.cursors:
            return
        while True:
            start = max(window.start, since, self._horizon())
            if (cursor.created if cursor else window.end) < start:
                return
            try:
                page = self._page(reading, cursor, start, window.end, types)
            except StripeRequestError:
                if not (feed.thin and cursor and cursor is resumed):
                    raise
                cursor = None  # an earlier run's page token may have expired
                continue
            events = [self._event(each, reading) for each in page.objects]
            first = int(start.timestamp())
            wanted = [e for e in events if e.created >= first and twins.is_taken(e.type)]
            self.recovery.compare(wanted, self.run, twins.owed)
            if page.after is None:
                yield None
                return
            # The v2 list promises no order, and its pages can be empty.
            reached = window.end if feed.thin else from_millis(events[-1].created * 1000)
            yield (cursor := Cursor(page.after, reached))

    def _page(
        self,
        reading: _Reading,
        cursor: Cursor | None,
        start: datetime,
        end: datetime,
        types: TypeFilter,
    ) -> StripePage:
        created: Json = {"gte": int(start.timestamp()), "lte": int(end.timestamp())}
        path, filters = "/v1/events", types.parameters
        if reading.feed.thin:
            created = {"gte": f"{start:%FT%T}.000Z", "lte": f"{end:%FT%T}.999Z"}
            path, filters = THIN_EVENTS, filters | {"limit": _THIN_PAGE}
        after = cursor.after if cursor else None
        return self.pages.page(
            path, account=reading.account, after=after, created=created, **filters
        )

    def _event(self, listed: Json, reading: _Reading) -> Envelope:
        if reading.feed.thin:  # as it would have been delivered
            listed = {name: value for name, value in listed.items() if name not in _FETCHED_ONLY}
        if reading.account:  # a handler must always be able to tell whose event it has
            listed = listed | {"account": reading.account}
        event = Envelope.parse(json.dumps(listed).encode())
        is_connect_test = self.settings.livemode and reading.account  # the consumer ignores it
        if event.livemode is (not self.settings.livemode) and not is_connect_test:
            theirs, ours = ("live", "test") if event.livemode else ("test", "live")
            raise StripeRequestError(
                f"The API key lists {theirs} events, and this inbox is in {ours} mode. "
                f"Store a {ours} key."
            )
        return event

    def _horizon(self) -> datetime:
        """The time of the oldest event that is safe to recover.

        An older one is no longer listed by Stripe, or may have had a row that has since expired.
        """
        reach = min(STRIPE_LISTS, self.settings.retention - timedelta(days=1))
        return (self.clock.now() - reach).replace(microsecond=0)

    def _look_for_gap(self, checkpoint: Checkpoint) -> None:
        horizon, known = self._horizon(), self.run.gap
        if checkpoint.read_until < horizon:
            start = min(checkpoint.read_until, known.start if known else horizon)
            self.run.gap = Gap(start, horizon, found_at=self.clock.now())

    def _save(self, account: str | None, feed: Feed, checkpoint: Checkpoint) -> None:
        if not self.recovery.dry_run:
            self.store.save_checkpoint(account, checkpoint, thin=feed.thin)
