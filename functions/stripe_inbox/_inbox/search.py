"""Listing rows as people ask for them, newest first, from the narrowest index. Nothing scans."""

import base64
import heapq
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import groupby, islice
from typing import Final, Literal, NamedTuple, Self

from stripe_inbox._clients.dynamodb import Item, Request, expressions
from stripe_inbox._core.clock import to_millis
from stripe_inbox._core.event_types import matches
from stripe_inbox._core.tables import (
    BY_CUSTOMER,
    BY_OBJECT,
    BY_OWNER,
    BY_STATE,
    BY_TIME,
    BY_TYPE,
    Index,
)
from stripe_inbox._inbox import items
from stripe_inbox._inbox.items import STATE_SHARDS, TIME_SHARDS, StateIndex
from stripe_inbox._inbox.reader import InboxReader
from stripe_inbox._inbox.row import Kind, Row, State, as_filed, filed_forms
from stripe_inbox.errors import StripeInboxError

DEFAULT_LIMIT = 50
MAX_LIMIT = 200
PARAMETERS = (
    *("state", "type", "object", "customer", "owner"),
    *("since", "until", "kind", "limit", "cursor"),
)
OPEN: Final = "open"  # to filter by: any state that is neither finished nor dead
STATES = (OPEN, *State)

_LONGEST_ID = 255
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class InvalidQueryError(StripeInboxError, ValueError):
    """A filter, limit or cursor cannot be understood."""


class Position(NamedTuple):
    """A row's place in every listing. The id orders rows of the same millisecond."""

    millis: int
    id: str

    @classmethod
    def of(cls, row: Row) -> Self:
        return cls(to_millis(row.received_at), row.id)

    @property
    def cursor(self) -> str:
        return base64.urlsafe_b64encode(f"{self.millis}:{self.id}".encode()).decode().rstrip("=")

    @classmethod
    def from_cursor(cls, cursor: str) -> Self:
        try:
            text = base64.urlsafe_b64decode(cursor + "==").decode()
        except ValueError:
            text = ""
        if not (parts := re.fullmatch(r"([0-9]{1,15}):(.+)", text)):
            raise InvalidQueryError("The cursor is damaged. Pass a page's `next` value unchanged.")
        return cls(int(parts[1]), parts[2])


@dataclass(frozen=True, kw_only=True)
class Query:
    kind: Kind = Kind.EVENT
    state: State | Literal["open"] | None = None
    type: str | None = None  # a type or a pattern; for messages, the sender
    object_id: str | None = None
    customer: str | None = None
    owner: str | None = field(default=None, repr=False)  # with no `owner=`, that is the customer
    since: datetime | None = None
    until: datetime | None = None  # up to, but not at
    limit: int = DEFAULT_LIMIT
    after: Position | None = None

    @classmethod
    def parse(cls, now: datetime, /, **texts: str | None) -> Self:
        """Make a query from texts named as in `PARAMETERS`. An empty one is no filter."""
        if not texts.keys() <= set(PARAMETERS):
            raise InvalidQueryError(f"Unknown parameter. Use any of {', '.join(PARAMETERS)}.")
        given = {name: text.strip() for name, text in texts.items() if text and text.strip()}
        for name in ("type", "object", "customer"):
            if name in given and not could_be_id(given[name]):
                raise InvalidQueryError(f"{name} takes up to {_LONGEST_ID} printable characters.")
        since, until = (
            parse_time(given[name], now) if name in given else None for name in ("since", "until")
        )
        if since and until and since >= until:
            raise InvalidQueryError("since must be earlier than until, as 3h is earlier than 1h.")
        state = _choice("state", STATES, given["state"]) if "state" in given else None
        return cls(
            kind=Kind(_choice("kind", tuple(Kind), given.get("kind", Kind.EVENT))),
            state=None if state is None else OPEN if state == OPEN else State(state),
            type=given.get("type"),
            object_id=given.get("object"),
            customer=given.get("customer"),
            owner=texts["owner"] if "owner" in given else None,  # its spaces may be part of it
            since=since,
            until=until,
            limit=_limit(given["limit"]) if "limit" in given else DEFAULT_LIMIT,
            after=Position.from_cursor(given["cursor"]) if "cursor" in given else None,
        )

    def matches(self, row: Row) -> bool:
        return (
            row.kind is self.kind
            and (row.state.is_open if self.state == OPEN else self.state in (None, row.state))
            and self.object_id in (None, row.object_id)
            and self.customer in (None, row.customer)
            and (self.owner in (None, row.customer) or row.owner in filed_forms(self.owner or ""))
            and (self.type is None or matches([self.type], row.type))
            and (self.since is None or to_millis(row.received_at) >= to_millis(self.since))
            and (self.until is None or to_millis(row.received_at) < to_millis(self.until))
            and (self.after is None or Position.of(row) < self.after)
        )


def could_be_id(text: str) -> bool:
    return 0 < len(text) <= _LONGEST_ID and text.isprintable()


def parse_time(text: str, now: datetime) -> datetime:
    """An age such as `2h`, Unix seconds, or an ISO 8601 date or time, in UTC unless it says."""
    try:
        if age := re.fullmatch(r"([0-9]+)([smhdw])", text):
            return now - timedelta(**{_UNITS[age[2]]: int(age[1])})
        if re.fullmatch(r"0|[0-9]{9,11}(\.[0-9]+)?", text):
            return datetime.fromtimestamp(float(text), UTC)
        # In a URL, an unescaped "+" before the offset arrives as a space.
        moment = datetime.fromisoformat(re.sub(r"(:[\d.]+) (\d\d:?\d\d)$", r"\1+\2", text))
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise InvalidQueryError(
            "The time is not understood. Give an age (30m, 2h, 7d), a date or time "
            "(2026-01-31, 2026-01-31T09:00Z) or Unix seconds."
        ) from None


def _choice(name: str, choices: tuple[str, ...], text: str) -> str:
    if text.lower() not in choices:
        raise InvalidQueryError(f"{name} must be one of {', '.join(choices)}.")
    return text.lower()


def _limit(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,3}", text) or not 1 <= int(text) <= MAX_LIMIT:
        raise InvalidQueryError(f"limit must be a number from 1 to {MAX_LIMIT}.")
    return int(text)


# One index serves one filter, and the others are checked on the rows, so a rare combination reads
# far. A page that has something to show reads on for no longer than this.
_READS_ON = timedelta(seconds=5)

_END_OF_TIME = 10**15
_SMALLEST_READ = 25
_LARGEST_READ = 1000


@dataclass(frozen=True)
class Page:
    rows: list[Row]
    next: Position | None  # None if nothing older matches

    @classmethod
    def of(cls, rows: Iterable[Row], limit: int, next: Position | None = None) -> Self:
        """Make a page from rows in any order. `next` is where they end, if there are more."""
        ordered = sorted(rows, key=Position.of, reverse=True)
        if len(ordered) > limit:
            return cls(ordered[:limit], Position.of(ordered[limit - 1]))
        return cls(ordered, next)

    @property
    def cursor(self) -> str | None:
        return self.next.cursor if self.next else None


@dataclass(frozen=True)
class InboxSearch:
    reader: InboxReader

    def find(self, row_id: str) -> Row | None:
        """The whole row, with its body."""
        row = self.reader.get(row_id) if could_be_id(row_id) else None
        return row if row and self._is_retained(row) else None

    def as_meant(self, typed: str) -> str:
        """An id without the spaces that were pasted with it, unless they are part of an owner."""
        if typed.strip() in ("", typed):
            return typed.strip()
        filed = self._partition(BY_OWNER, as_filed(typed), Kind.EVENT, 0, _END_OF_TIME, 1)
        return typed if any(filed) else typed.strip()

    def messages_of(self, event_id: str) -> list[Row]:
        return list(self.rows(Query(kind=Kind.MESSAGE, object_id=event_id, limit=MAX_LIMIT)))

    def ids_about(self, object_id: str) -> Iterator[str]:
        """The ids of an object's rows, newest first, for a caller that reads many rows at once."""
        return (position.id for position in self._positions(Query(object_id=object_id)))

    def about(self, ids: Iterable[str], kind: Kind) -> list[Row]:
        """The events of all these objects, or the messages of all these events."""
        found = self.reader.summaries([row_id for each in ids for row_id in self.ids_about(each)])
        return [row for row in found if row.kind is kind and self._is_retained(row)]

    def dead_messages_of(self, events: Iterable[Row]) -> list[Row]:
        if not any(self._positions(Query(kind=Kind.MESSAGE, state=State.DEAD))):
            return []  # the usual case, which costs no query for each event
        messages = self.about((row.id for row in events if row.operations), Kind.MESSAGE)
        return [message for message in messages if message.state is State.DEAD]

    def rows(self, query: Query) -> Iterator[Row]:
        """Every match. Little more is read than is taken."""
        return (row for _, row in self._examine(query) if row)

    def page(self, query: Query, patience: timedelta | None = None) -> Page:
        """One page of the rows that match. It reads one match more, so its cursor leads somewhere.

        A page is short only if it ran out of time. `patience` limits the search for a first match;
        without it, that search goes on to the end.
        """
        clock, last = self.reader.dynamo.clock, None
        began, rows = clock.now(), list[Row]()
        for position, row in self._examine(query):
            allowed = _READS_ON if rows else patience
            is_late = last and allowed is not None and clock.now() - began > allowed
            if len(rows) == query.limit if row else is_late:
                return Page(rows, last)
            last = position
            if row:
                rows.append(row)
        return Page(rows, None)

    def _examine(self, query: Query) -> Iterator[tuple[Position, Row | None]]:
        """Each place in the index, with its row if that matches."""
        if query.owner:
            query = replace(query, owner=self.as_meant(query.owner))
        if query.kind is Kind.MESSAGE and query.owner:
            every, query = self._sent_for(query.owner), replace(query, owner=None)
        else:
            every = self._positions(query)
        positions = (p for p in every if query.after is None or p < query.after)
        size = max(query.limit + 1, _SMALLEST_READ)
        while batch := list(islice(positions, size)):
            found = self.reader.summaries([each.id for each in batch])
            wanted = {row.id: row for row in found if query.matches(row) and self._is_retained(row)}
            yield from ((each, wanted.get(each.id)) for each in batch)
            size = min(2 * size, MAX_LIMIT)

    def _sent_for(self, owner: str) -> Iterator[Position]:
        """The places of the messages that this owner's events sent.

        A message has no owner itself.
        """
        events = self.rows(Query(owner=owner, limit=MAX_LIMIT))
        senders = (row.id for row in events if row.owner and row.operations)
        as_customer = Query(kind=Kind.MESSAGE, customer=owner)
        sent = [*self._positions(as_customer)] if could_be_id(owner) else []
        sent += (each for row_id in senders for each in self._positions(Query(object_id=row_id)))
        return iter(sorted(set(sent), reverse=True))

    def _is_retained(self, row: Row) -> bool:
        # DynamoDB can take days to delete what has expired.
        return row.expires_at is None or row.expires_at > self.reader.dynamo.clock.now()

    def _positions(self, query: Query) -> Iterator[Position]:
        oldest = to_millis(query.since) if query.since else 0
        newest = query.after.millis if query.after else _END_OF_TIME
        if query.until:
            newest = min(newest, to_millis(query.until) - 1)
        if max(oldest, 0) > newest:
            return iter(())
        is_about_one = query.object_id or query.customer or query.owner
        if query.state and (query.state == OPEN or query.state.is_open) and not is_about_one:
            return self._open_positions(query.kind, oldest, newest)
        partitions = _narrowest(query)
        size = max(_SMALLEST_READ, 2 * query.limit // len(partitions))
        streams = [self._partition(*each, query.kind, oldest, newest, size) for each in partitions]
        return (position for position, _ in groupby(heapq.merge(*streams, reverse=True)))

    def _open_positions(self, kind: Kind, oldest: int, newest: int) -> Iterator[Position]:
        # Open rows are in order of due time, so all are read.
        entries = (entry for entry in self.reader.indexed(StateIndex.OPEN) if entry.kind is kind)
        positions = (Position(to_millis(entry.received_at), entry.id) for entry in entries)
        return iter(sorted((p for p in positions if oldest <= p.millis <= newest), reverse=True))

    def _partition(
        self, index: Index, partition: str, kind: Kind, oldest: int, newest: int, size: int
    ) -> Iterator[Position]:
        request = expressions(
            {"partition": partition, "oldest": oldest, "newest": newest},
            {"partition": index.partition_key, "time": index.sort_key},
            KeyConditionExpression="#partition = :partition AND #time BETWEEN :oldest AND :newest",
        )
        positions = (
            Position(int(item[index.sort_key]["N"]), item["id"]["S"])
            for item in self._entries(request | {"IndexName": index.name}, size)
            # Where the index tells the kind, rows of the other one need not be read.
            if "kind" not in item or item["kind"].get("S") == kind
        )
        # An index keeps equal times in no promised order, and the cursor needs one.
        for _, same_time in groupby(positions, key=lambda position: position.millis):
            yield from sorted(same_time, reverse=True)

    def _entries(self, request: Request, size: int) -> Iterator[Item]:
        """Newest first, in reads that grow, since most callers stop early and a few go far."""
        while True:
            reply = self.reader.dynamo.client.query(
                TableName=self.reader.table, ScanIndexForward=False, Limit=size, **request
            )
            yield from reply["Items"]
            if "LastEvaluatedKey" not in reply:
                return
            request = request | {"ExclusiveStartKey": reply["LastEvaluatedKey"]}
            size = min(2 * size, _LARGEST_READ)


def _narrowest(query: Query) -> list[tuple[Index, str]]:
    def shards(index: Index, prefix: str, count: int) -> list[tuple[Index, str]]:
        return [(index, shard) for shard in items.shards(prefix, count)]

    if query.object_id:
        return [(BY_OBJECT, query.object_id)]
    if query.customer:
        return [(BY_CUSTOMER, query.customer)]
    if query.owner:
        as_customer = [(BY_CUSTOMER, query.owner)] if could_be_id(query.owner) else []
        return [*((BY_OWNER, each) for each in sorted(filed_forms(query.owner))), *as_customer]
    # A dead or ignored row's `due` is its time of receipt, so their shards are in listing order.
    if query.state is State.DEAD:
        return shards(BY_STATE, StateIndex.DEAD, STATE_SHARDS)
    if query.type and "*" not in query.type and query.kind is Kind.EVENT:
        return shards(BY_TYPE, query.type, TIME_SHARDS)
    if query.state is State.IGNORED:
        return shards(BY_STATE, StateIndex.IGNORED, STATE_SHARDS)
    fetched = [(BY_TIME, items.FETCHED_SHARD)] if query.kind is Kind.EVENT else []
    return [*shards(BY_TIME, query.kind, TIME_SHARDS), *fetched]
