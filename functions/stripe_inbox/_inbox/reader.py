"""Reading rows. Indexes lag, so they only name rows; the table says what state they are in."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from itertools import takewhile
from typing import Any

from stripe_inbox._clients.dynamodb import Dynamo, Item, Request, expressions, from_wire
from stripe_inbox._core.clock import Part, from_millis, time_or_none, to_millis
from stripe_inbox._core.settings import Settings
from stripe_inbox._core.tables import BY_STATE, BY_TIME, Index
from stripe_inbox._inbox import items
from stripe_inbox._inbox.items import StateIndex
from stripe_inbox._inbox.row import Kind, Row
from stripe_inbox.errors import StripeInboxError

ReportUnreadable = Callable[[str, Exception], None]  # takes a row's id

_OVERDUE_PAGE = 500
_HOUR_MILLIS = 3_600_000
_MOST_COUNTED = 1_000_000  # about 100 pages, so that no backlog can outlast a sweep

_IN_SHARD = "#lane = :shard"
_IS_OLDER = (
    "#received_at < :oldest AND (attribute_not_exists(#replayed_at) OR #replayed_at < :oldest)"
)
_ARRIVED_WITHIN = "#time_shard = :shard AND #received_at BETWEEN :first AND :last"


@dataclass(frozen=True)
class IndexEntry:
    """A row as the index by state has it, which may be a moment behind the table."""

    id: str
    kind: Kind
    due: datetime
    received_at: datetime
    opened_at: datetime


@dataclass(frozen=True)
class Census:
    """How many rows are in one part of the index by state, and when the oldest was opened."""

    rows: int
    oldest_opened_at: datetime


@dataclass(frozen=True)
class InboxReader:
    dynamo: Dynamo
    table: str
    report_unreadable: ReportUnreadable

    def created_at(self) -> datetime:
        """When the table was made: the first deploy."""
        described = self.dynamo.client.describe_table(TableName=self.table)
        return described["Table"]["CreationDateTime"].astimezone(UTC)

    def cut_over(self, settings: Settings) -> datetime:
        """The second at which this inbox took over. Earlier payments are an earlier system's."""
        return (settings.cut_over or self.created_at()).replace(microsecond=0)

    def get(self, row_id: str) -> Row | None:
        """The whole row, with its body."""
        item = self.dynamo.get(self.table, {"id": row_id})
        return items.to_row(item) if item else None

    def summaries(
        self, row_ids: Sequence[str], report: ReportUnreadable | None = None
    ) -> list[Row]:
        """Those of the rows that exist, in the order asked for, without their bodies.

        One that a later release wrote, or a person mangled, is reported and left out.
        """
        rows = []
        found = self.dynamo.get_many(self.table, row_ids, items.SUMMARY)
        for item in (found[row_id] for row_id in dict.fromkeys(row_ids) if row_id in found):
            try:
                rows.append(items.to_row(item))
            except StripeInboxError as error:
                (report or self.report_unreadable)(item["id"], error)
        return rows

    def bodies(self, row_ids: Iterable[str]) -> dict[str, bytes]:
        """The compressed body of each of these rows that has one, by id."""
        found = self.dynamo.get_many(self.table, row_ids, ("id", "body"))
        return {row_id: bytes(item["body"]) for row_id, item in found.items() if "body" in item}

    def indexed(self, index: StateIndex) -> Iterator[IndexEntry]:
        for shard in items.shards(index, items.STATE_SHARDS):
            yield from self._shard(shard)

    def overdue(self, now: datetime, part: Part) -> Iterator[IndexEntry]:
        """Open rows, the longest overdue first. Little is read beyond what is taken."""
        shards = items.shards(StateIndex.OPEN, items.STATE_SHARDS)[part.number :: part.of]
        streams = [self._shard(shard, Limit=_OVERDUE_PAGE) for shard in shards]
        in_order = heapq.merge(*streams, key=lambda entry: entry.due)
        return takewhile(lambda entry: entry.due <= now, in_order)

    def census(self, index: StateIndex, now: datetime) -> Census:
        """Count the open or dead rows, and find the oldest.

        DynamoDB does the counting, and sends only the entries that are older than the oldest so
        far.
        """
        rows, oldest = 0, now
        for shard in items.shards(index, items.STATE_SHARDS):
            request = expressions(
                {"shard": shard, "oldest": to_millis(oldest)},
                KeyConditionExpression=_IN_SHARD,
                FilterExpression=_IS_OLDER,
            )
            for page in self._pages(BY_STATE, request):
                rows += page.get("ScannedCount", 0)
                oldest = min([oldest, *(_entry(item).opened_at for item in page["Items"])])
                if rows >= _MOST_COUNTED:
                    return Census(rows, oldest)
        return Census(rows, oldest)

    def arrivals(self, start: datetime, end: datetime) -> Counter[datetime]:
        """How many events were received in each hour, from `start` up to but not at `end`."""
        counts = Counter[datetime]()
        for shard in items.shards(Kind.EVENT, items.TIME_SHARDS):
            first, last = to_millis(start), to_millis(end) - 1
            while first <= last and (found := self._first_arrival(shard, first, last)) is not None:
                hour = found - found % _HOUR_MILLIS
                first = hour + _HOUR_MILLIS
                request = _arrived(shard, found, min(first - 1, last)) | {"Select": "COUNT"}
                pages = self._pages(BY_TIME, request)
                counts[from_millis(hour)] += sum(page.get("Count", 0) for page in pages)
        return counts

    def _first_arrival(self, shard: str, first: int, last: int) -> int | None:
        found = next(self._pages(BY_TIME, _arrived(shard, first, last) | {"Limit": 1}))["Items"]
        return int(found[0]["received_at"]["N"]) if found else None

    def _shard(self, shard: str, **options: int) -> Iterator[IndexEntry]:
        request = expressions({"shard": shard}, KeyConditionExpression=_IN_SHARD)
        for page in self._pages(BY_STATE, request | options):
            yield from map(_entry, page["Items"])

    def _pages(self, index: Index, request: Request) -> Iterator[Any]:
        paginator = self.dynamo.client.get_paginator("query")
        return iter(paginator.paginate(TableName=self.table, IndexName=index.name, **request))


def _entry(on_wire: Item) -> IndexEntry:
    """Read an index entry, trusting only its keys, so that a mangled row can still be reported."""
    item = from_wire(on_wire)
    due = from_millis(int(item["due"]))
    received_at, replayed_at = (
        time_or_none(item[name]) if isinstance(item.get(name), Decimal) else None
        for name in ("received_at", "replayed_at")
    )
    kind = Kind.MESSAGE if item.get("kind") == Kind.MESSAGE else Kind.EVENT
    return IndexEntry(item["id"], kind, due, received_at or due, replayed_at or received_at or due)


def _arrived(shard: str, first: int, last: int) -> Request:
    values = {"shard": shard, "first": first, "last": last}
    return expressions(values, KeyConditionExpression=_ARRIVED_WITHIN)
