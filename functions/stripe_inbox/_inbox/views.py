"""Rows as JSON, in one shape for the audit endpoint and the commands.

Text that a handler or a person wrote may hold personal data. It is null unless `private` is set,
which only callers with IAM access do.
"""

import json
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any

from stripe_inbox._core.failure import Failure
from stripe_inbox._inbox.row import HistoryEntry, OperationRecord, Outcome, Row, State

Json = dict[str, Any]


def page_view(rows: Iterable[Row], cursor: str | None, *, private: bool) -> Json:
    return {"events": [row_view(row, private=private) for row in rows], "next": cursor}


def detail_view(row: Row, messages: Iterable[Row], *, private: bool) -> Json:
    return row_view(row, private=private) | {
        "history": [_history_view(moment, private) for moment in row.history],
        "messages": [row_view(message, private=private) for message in messages],
    }


def row_view(row: Row, *, private: bool) -> Json:
    return {
        "id": row.id,
        "kind": row.kind.value,
        "type": row.type,
        "object_id": row.object_id,
        "customer": row.customer,
        "state": row.state.value,
        "attempts": row.attempts,
        "deliveries": row.deliveries,
        "signed_with": row.secret,
        "recovered": row.recovered,
        "stripe_delivery": row.stripe_delivery and row.stripe_delivery.value,
        "received_at": timestamp(row.received_at),
        "retry_at": timestamp(row.not_before if row.state is State.RETRYING else None),
        "finished_at": timestamp(row.finished_at),
        "error": _failure_view(row.error, private),
        "operations": [
            _record_view(record, private)
            for record in row.operations.values()
            if record.outcome is not Outcome.WAITING
        ],
    }


def timestamp(moment: datetime | None) -> str | None:
    if moment is None:
        return None
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _record_view(record: OperationRecord, private: bool) -> Json:
    return {
        "name": record.name,
        "key": record.key,
        "outcome": record.outcome.value,
        "at": timestamp(record.at),
        "winner": record.winner,
        "error": _failure_view(record.error, private),
        "reason": record.reason if private else None,
        "result": json.loads(record.result) if private and record.result else None,
    }


def _failure_view(failure: Failure | None, private: bool) -> Json | None:
    if failure is None:
        return None
    return {
        "class": failure.error_class,
        "message": failure.message if private else None,
        "at": timestamp(failure.at),
        "operation": failure.operation,
        "where": failure.where,
    }


def _history_view(moment: HistoryEntry, private: bool) -> Json:
    return {
        "at": timestamp(moment.at),
        "what": moment.what,
        "detail": moment.detail if private else None,
        "by": moment.by if private else None,
    }


def redacted(row: Row) -> Row:
    return replace(
        row,
        body=None,
        error=_failure(row.error),
        operations={name: _record(record) for name, record in row.operations.items()},
        history=tuple(map(_moment, row.history)),
    )


def _record(record: OperationRecord) -> OperationRecord:
    return replace(record, result=None, reason=None, error=_failure(record.error))


def _failure(failure: Failure | None) -> Failure | None:
    return replace(failure, message="") if failure else None


def _moment(moment: HistoryEntry) -> HistoryEntry:
    # An attempt's detail is an error class. That of a person's action is their own words.
    is_attempt = moment.what in tuple(State)
    return HistoryEntry(moment.at, moment.what, moment.detail if is_attempt else None)
