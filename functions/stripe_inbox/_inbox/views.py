"""Rows as JSON, in one shape for the audit endpoint and the commands, and their redaction."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from stripe_inbox._core.clock import timestamp
from stripe_inbox._core.failure import Failure
from stripe_inbox._inbox.row import HistoryEntry, OperationRecord, Outcome, Row, State

Json = dict[str, Any]


def redacted(row: Row) -> Row:
    """The row without any text that a handler or a person wrote, which may hold personal data.

    The audit endpoint shows only such rows, so no view or template can leak.
    """
    records = {
        name: replace(record, result=None, reason=None, error=_class_only(record.error))
        for name, record in row.operations.items()
    }
    history = [
        HistoryEntry(entry.at, entry.what, None if entry.by else entry.detail)  # an error class
        for entry in row.history
    ]
    error = _class_only(row.error)
    return replace(
        row, body=None, owner=None, error=error, operations=records, history=tuple(history)
    )


def _class_only(failure: Failure | None) -> Failure | None:
    return replace(failure, message=None, stack=None) if failure else None


def page_view(rows: Iterable[Row], cursor: str | None) -> Json:
    return {"events": [row_view(row) for row in rows], "next": cursor}


def detail_view(row: Row, messages: Iterable[Row]) -> Json:
    return row_view(row) | {
        "history": [_history_view(entry) for entry in row.history],
        "messages": [row_view(message) for message in messages],
    }


def row_view(row: Row) -> Json:
    return {
        "id": row.id,
        "kind": row.kind.value,
        "type": row.type,
        "object_id": row.object_id,
        "customer": row.customer,
        "owner": row.owner,
        "state": row.state.value,
        "attempts": row.attempts,
        "deliveries": row.deliveries,
        "came_by": row.came_by,
        "signed_with": row.secret,
        "recovered": row.recovered,
        "fetched_by": row.fetched_by and row.fetched_by.value,
        "stripe_delivery": row.stripe_delivery and row.stripe_delivery.value,
        "received_at": timestamp(row.received_at),
        "retry_at": timestamp(row.not_before if row.state is State.RETRYING else None),
        "finished_at": timestamp(row.finished_at),
        "error": _failure_view(row.error),
        "operations": [
            _record_view(record)
            for record in row.operations.values()
            if record.outcome is not Outcome.WAITING
        ],
    }


def _record_view(record: OperationRecord) -> Json:
    return {
        "name": record.name,
        "key": record.key,
        "outcome": record.outcome.value,
        "at": timestamp(record.at),
        "winner": record.winner,
        "error": _failure_view(record.error),
        "reason": record.reason,
        "result": json.loads(record.result) if record.result else None,
    } | ({} if record.change is None else {"change": record.change})


def _failure_view(failure: Failure | None) -> Json | None:
    if failure is None:
        return None
    return {
        "class": failure.error_class,
        "message": failure.message,
        "at": timestamp(failure.at),
        "operation": failure.operation,
        "where": failure.where,
        "stack": None if failure.stack is None else [each._asdict() for each in failure.stack],
    }


def _history_view(entry: HistoryEntry) -> Json:
    return {
        "at": timestamp(entry.at),
        "what": entry.what,
        "detail": entry.detail,
        "by": entry.by,
    }
