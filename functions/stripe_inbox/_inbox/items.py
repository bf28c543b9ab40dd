"""Rows as DynamoDB items. Times are Unix milliseconds, except the TTL, which is in seconds."""

import json
import zlib
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from stripe_inbox._clients.dynamodb import Item, from_wire, present
from stripe_inbox._core.clock import from_millis, millis_or_none, time_or_none, to_millis
from stripe_inbox._core.failure import Failure, Frame
from stripe_inbox._core.manifest import grants_name
from stripe_inbox._core.tables import require_known_format
from stripe_inbox._inbox.row import (
    FETCHED,
    FetchedBy,
    HistoryEntry,
    Kind,
    OperationRecord,
    Outcome,
    Row,
    State,
    StripeDelivery,
)
from stripe_inbox.errors import UnreadableRowError

ROW_FORMAT = 1

# An index partition takes about 1,000 writes a second. A row writes the state index twice and
# the others once. These counts may grow, but never shrink: rows would drop out of sight.
STATE_SHARDS = 8
TIME_SHARDS = 4
FETCHED_SHARD = f"{FETCHED}#0"  # kept apart, so that fetched rows do not count as deliveries

# Everything that `to_row` reads, bar the body.
SUMMARY = (
    *("id", "v", "kind", "type", "received_at", "customer", "object_id", "secret", "state"),
    *("deliveries", "attempts", "unreported", "dispatches", "unanswered", "due", "not_before"),
    *("retry_for", "redelivered_at", "replayed_at", "finished_at", "expires_at", "error"),
    *("commits", "notes", "history", "recovered", "stripe_delivery"),
    *("fetched_by", "only", "owner", "related", "filed", "bridged"),
)


class StateIndex(StrEnum):
    """The parts of the index by state, stored as `lane`. A processed row is in none of them."""

    OPEN = "open"
    DEAD = "dead"
    IGNORED = "ignored"


def state_shard(index: StateIndex, row_id: str) -> str:
    return _shard(index, row_id, STATE_SHARDS)


def shards(prefix: str, count: int) -> list[str]:
    return [f"{prefix}#{number}" for number in range(count)]


def _shard(prefix: str, row_id: str, count: int) -> str:
    return f"{prefix}#{zlib.crc32(row_id.encode()) % count}"


def new_item(row: Row, due: datetime, writer: str) -> Item:
    return present(
        id=row.id,
        v=ROW_FORMAT,
        kind=row.kind.value,
        type=row.type,
        received_at=to_millis(row.received_at),
        body=row.body,
        customer=row.customer,
        object_id=row.object_id,
        related=list(row.related) or None,
        secret=row.secret,
        bridged=row.bridged or None,
        recovered=row.recovered or None,
        fetched_by=row.fetched_by and row.fetched_by.value,
        only=list(row.only) or None,
        stripe_delivery=row.stripe_delivery and row.stripe_delivery.value,
        state=State.RECEIVED.value,
        deliveries=row.deliveries,
        retry_for=seconds(row.retry_for),
        commits={},
        history=history_item(row.history) or None,
        writer=writer,
        lane=state_shard(StateIndex.OPEN, row.id),
        due=to_millis(due),
        first_due=to_millis(due),
        time_shard=FETCHED_SHARD if row.fetched_by else _shard(row.kind, row.id, TIME_SHARDS),
        type_shard=_shard(row.type, row.id, TIME_SHARDS) if row.kind is Kind.EVENT else None,
    )


def to_row(item: Mapping[str, Any]) -> Row:
    try:
        return _row(item)
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise UnreadableRowError(
            f"The row {item.get('id')} cannot be read ({type(error).__name__}), as after an edit "
            "by hand. Put it right in the inbox table, or delete it and resend its event."
        ) from None


def _row(item: Mapping[str, Any]) -> Row:
    require_known_format(int(item["v"]), ROW_FORMAT)
    # Only a key's own commit writes `commits`, so no later failure can overwrite one.
    records = {name: _record(name, each) for name, each in item.get("notes", {}).items()}
    for name, commit in item.get("commits", {}).items():
        records[name] = _record(name, commit | {"outcome": Outcome.COMMITTED})
    return Row(
        id=item["id"],
        kind=Kind(item["kind"]),
        type=item["type"],
        received_at=from_millis(int(item["received_at"])),
        body=bytes(item["body"]) if "body" in item else None,
        customer=item.get("customer"),
        object_id=item.get("object_id"),
        secret=item.get("secret"),
        bridged=item.get("bridged", False),
        recovered=item.get("recovered", False),
        fetched_by=FetchedBy(item["fetched_by"]) if "fetched_by" in item else None,
        only=tuple(item.get("only", ())),
        owner=item.get("owner"),
        related=tuple(item.get("related", ())),
        is_filed=item.get("filed", False),
        stripe_delivery=StripeDelivery(item["stripe_delivery"])
        if "stripe_delivery" in item
        else None,
        state=State(item["state"]),
        deliveries=int(item.get("deliveries", 0)),
        attempts=int(item.get("attempts", 0)),
        unreported=int(item.get("unreported", 0)),
        dispatches=int(item.get("dispatches", 0)),
        unanswered=int(item.get("unanswered", 0)),
        due=time_or_none(item.get("due")),
        not_before=time_or_none(item.get("not_before")),
        retry_for=timedelta(seconds=int(item["retry_for"])) if "retry_for" in item else None,
        redelivered_at=time_or_none(item.get("redelivered_at")),
        replayed_at=time_or_none(item.get("replayed_at")),
        finished_at=time_or_none(item.get("finished_at")),
        expires_at=time_or_none(item["expires_at"] * 1000) if "expires_at" in item else None,
        error=_failure(item.get("error")),
        operations=dict(sorted(records.items(), key=lambda pair: (pair[1].at, pair[0]))),
        history=tuple(_history_entry(each) for each in item.get("history", [])),
    )


def row_in_stream(image: Mapping[str, Any]) -> Row:
    """The row in a stream record, without its body, which Lambda has turned into base64."""
    return to_row(from_wire({name: image[name] for name in SUMMARY if name in image}))


def commit_item(record: OperationRecord) -> Item:
    item = present(
        at=to_millis(record.at), key=record.key, result=record.result, statements=record.statements
    )
    # A null says that the result is an ordinary handler's, whatever it looks like.
    return item | ({"change": record.change} if record.result or record.change else {})


def notes_item(records: Mapping[str, OperationRecord]) -> Item:
    """The row's `notes`: the records of the operations that have not committed."""
    return {
        name: present(
            outcome=record.outcome.value,
            at=to_millis(record.at),
            key=record.key,
            winner=record.winner,
            reason=record.reason,
            error=failure_item(record.error),
            failures=record.failures or None,
            retry_at=millis_or_none(record.retry_at),
        )
        for name, record in records.items()
        if record.outcome is not Outcome.COMMITTED
    }


def _record(name: str, item: Mapping[str, Any]) -> OperationRecord:
    return OperationRecord(
        name=name,
        outcome=Outcome(item["outcome"]),
        at=from_millis(int(item["at"])),
        key=item.get("key"),
        result=item.get("result"),
        winner=item.get("winner"),
        reason=item.get("reason"),
        error=_failure(item.get("error")),
        failures=int(item.get("failures", 0)),
        retry_at=time_or_none(item.get("retry_at")),
        change=_change(name, item),
        statements=item.get("statements"),
    )


def _change(name: str, item: Mapping[str, Any]) -> int | None:
    """By how much a `grants` moved its credits in this commit. None for any other operation."""
    if "change" in item or "result" not in item:
        return None if item.get("change") is None else int(item["change"])
    # Version 0.2.0 stored no such field, but the result of a `grants` always had one of two shapes.
    match json.loads(item["result"]):
        case {"payment": payment, "worth": int(), "change": int(change)} if payment == item["key"]:
            return change
        case {"payment": str(), "change": int(change)} if grants_name(name) != name:
            return change
    return None


def failure_item(failure: Failure | None) -> Item | None:
    if failure is None:
        return None
    return {"class": failure.error_class} | present(
        message=failure.message,
        at=to_millis(failure.at),
        operation=failure.operation,
        where=failure.where,
        stack=[list(frame) for frame in failure.stack or ()] or None,
    )


def _failure(item: Mapping[str, Any] | None) -> Failure | None:
    if item is None:
        return None
    at = from_millis(int(item["at"]))
    stack = tuple(Frame(file, int(line), name) for file, line, name in item.get("stack", ()))
    return Failure(
        item["class"], item["message"], at, item.get("operation"), item.get("where"), stack
    )


def history_item(history: Iterable[HistoryEntry]) -> list[Item]:
    return [
        present(at=to_millis(entry.at), what=entry.what, detail=entry.detail, by=entry.by)
        for entry in history
    ]


def _history_entry(item: Mapping[str, Any]) -> HistoryEntry:
    return HistoryEntry(
        from_millis(int(item["at"])), item["what"], item.get("detail"), item.get("by")
    )


def seconds(span: timedelta | None) -> int | None:
    return None if span is None else int(span.total_seconds())
