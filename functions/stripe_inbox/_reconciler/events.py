"""Reading one account's events from its checkpoint on, and admitting those that never arrived."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import chain, islice

from stripe_inbox._clients.log import Telemetry
from stripe_inbox._clients.stripe import Json, Pages
from stripe_inbox._core.clock import EPOCH, Clock, from_millis
from stripe_inbox._core.envelope import Envelope
from stripe_inbox._core.event_types import TypeFilter, matches, type_filters
from stripe_inbox._core.monitoring import Metric
from stripe_inbox._core.settings import Settings
from stripe_inbox._inbox.items import StateIndex
from stripe_inbox._inbox.reader import InboxReader
from stripe_inbox._inbox.row import Kind, Row, StripeDelivery
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._pipeline.admit import Source, TooLargeError, WrongModeError, admit, require_mode
from stripe_inbox._reconciler.progress import (
    IDS_KEPT,
    Checkpoint,
    Cursor,
    Gap,
    Reconciliations,
    Run,
    Window,
)
from stripe_inbox.errors import StripeRequestError

_MOST_UNFINISHED = 5000  # a longer backlog has its own alarm, and need not use up this run


@dataclass(frozen=True)
class Recovery:
    inbox: Inbox
    reader: InboxReader
    clock: Clock
    telemetry: Telemetry
    dry_run: bool = False

    def compare(self, events: Sequence[Envelope], run: Run) -> None:
        rows = {row.id: row for row in self.reader.summaries([event.id for event in events])}
        for event in events:
            run.checked += 1
            if event.id in rows:
                self._note_delivery(rows[event.id], _delivery(event), run)
            else:
                self._recover(event, run)

    def count_unfinished(self, run: Run) -> None:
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

    def _note_delivery(self, row: Row, delivery: StripeDelivery | None, run: Run) -> None:
        is_delivered = delivery is StripeDelivery.DELIVERED
        if is_delivered and not row.state.is_finished:
            _keep(run.unfinished_ids, row.id)
        # Nearly every event is delivered and finished. Saying so would cost a write for each.
        all_is_well = is_delivered and row.state.is_finished and row.stripe_delivery is None
        if delivery and delivery != row.stripe_delivery and not (all_is_well or self.dry_run):
            self.inbox.note_stripe_delivery(row.id, delivery)

    def _recover(self, event: Envelope, run: Run) -> None:
        body, now = json.dumps(event.document).encode(), self.clock.now()
        source = Source(recovered=True, stripe_delivery=_delivery(event))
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
# For events that Stripe lists late, and for a clock that is ahead.
OVERLAP = timedelta(minutes=15)


@dataclass(frozen=True)
class CatchUp:
    pages: Pages
    recovery: Recovery
    store: Reconciliations
    settings: Settings
    clock: Clock
    patterns: Sequence[str]
    run: Run

    def read(
        self, account: str | None, since: datetime, until: datetime, first: datetime = EPOCH
    ) -> None:
        """Nothing before `since` is read. An account with no checkpoint starts at `first`."""
        checkpoint = self.store.checkpoint(account)
        if checkpoint is None or since < checkpoint.since:  # or the cut-over was moved back
            checkpoint = Checkpoint(since, read_until=first + OVERLAP)  # windows reach back
        checkpoint = replace(checkpoint, since=since, read_until=max(since, checkpoint.read_until))
        self._look_for_gap(checkpoint)
        if checkpoint.window:
            checkpoint = self._finish(account, checkpoint, checkpoint.window)
        self._finish(account, checkpoint, Window(checkpoint.read_until - OVERLAP, until))

    def _finish(self, account: str | None, checkpoint: Checkpoint, window: Window) -> Checkpoint:
        """The oldest events come last, so `read_until` may move only after the last page."""
        for types in type_filters(self.patterns):
            for cursor in self._pages(account, checkpoint.since, window, types):
                window = replace(window, cursors={**window.cursors, types.name: cursor})
                self._save(account, replace(checkpoint, window=window))
        finished = Checkpoint(checkpoint.since, max(checkpoint.read_until, window.end))
        self._save(account, finished)
        return finished

    def _pages(
        self, account: str | None, since: datetime, window: Window, types: TypeFilter
    ) -> Iterator[Cursor | None]:
        """Deal with each page that is left, and yield the place after it."""
        cursor = window.cursors.get(types.name)
        if cursor is None and types.name in window.cursors:
            return
        while True:
            start = max(window.start, since, self._horizon())
            if (cursor.created if cursor else window.end) < start:
                return
            first, last = int(start.timestamp()), int(window.end.timestamp())
            page = self.pages.page(
                "/v1/events",
                account=account,
                after=cursor.event_id if cursor else None,
                created={"gte": first, "lte": last},
                **types.parameters,
            )
            events = [self._event(each, account) for each in page.objects]
            wanted = [e for e in events if e.created >= first and matches(self.patterns, e.type)]
            self.recovery.compare(wanted, self.run)
            if not page.has_more:
                yield None
                return
            cursor = Cursor(events[-1].id, from_millis(events[-1].created * 1000))
            yield cursor

    def _event(self, listed: Json, account: str | None) -> Envelope:
        if account:  # a handler must always be able to tell whose event it has
            listed = listed | {"account": account}
        event = Envelope.parse(json.dumps(listed).encode())
        try:
            require_mode(event, self.settings.livemode)
        except WrongModeError:
            theirs, ours = ("live", "test") if event.livemode else ("test", "live")
            raise StripeRequestError(
                f"The API key lists {theirs} events, and this inbox is in {ours} mode. "
                f"Store a {ours} key."
            ) from None
        return event

    def _horizon(self) -> datetime:
        """Older events are not listed, or may have had a row that has since expired."""
        reach = min(STRIPE_LISTS, self.settings.retention - timedelta(days=1))
        return (self.clock.now() - reach).replace(microsecond=0)

    def _look_for_gap(self, checkpoint: Checkpoint) -> None:
        horizon, known = self._horizon(), self.run.gap
        if checkpoint.read_until < horizon:
            start = min(checkpoint.read_until, known.start if known else horizon)
            self.run.gap = Gap(start, horizon, found_at=self.clock.now())

    def _save(self, account: str | None, checkpoint: Checkpoint) -> None:
        if not self.recovery.dry_run:
            self.store.save_checkpoint(account, checkpoint)
