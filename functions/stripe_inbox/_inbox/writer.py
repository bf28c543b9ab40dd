"""Every change of a row's state. Each is one conditional write, and is safe to send twice."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from stripe_inbox._clients.dynamodb import (
    Dynamo,
    Item,
    Refused,
    Request,
    expressions,
    present,
    to_wire,
)
from stripe_inbox._core.clock import millis_or_none, to_millis
from stripe_inbox._core.failure import without_message
from stripe_inbox._core.settings import Settings
from stripe_inbox._inbox import items
from stripe_inbox._inbox.items import StateIndex
from stripe_inbox._inbox.row import (
    Conclusion,
    HistoryEntry,
    Lease,
    OperationRecord,
    Outcome,
    Row,
    State,
    StripeDelivery,
)
from stripe_inbox.errors import LeaseLostError

_IS_OPEN = "#state IN (:received, :processing, :retrying)"
_HOLDS_LEASE = "#token = :token"
# For decisions made on a copy of the row: any claim, sweep or replay since then voids them.
_IS_AS_SEEN = (
    "#state = :seen_state AND (attribute_not_exists(#due) OR #due = :seen_due) "
    "AND (attribute_not_exists(#attempts) OR #attempts = :seen_attempts) "
    "AND (attribute_not_exists(#dispatches) OR #dispatches = :seen_dispatches)"
)
_STATES = {state.value: state.value for state in State}
_INDEXED = {
    State.RETRYING: StateIndex.OPEN,
    State.DEAD: StateIndex.DEAD,
    State.IGNORED: StateIndex.IGNORED,
}


@dataclass(frozen=True)
class Inbox:
    """Writes rows of the inbox table. `InboxReader` reads them."""

    dynamo: Dynamo
    settings: Settings

    def new_token(self) -> str:
        return f"{self.dynamo.random.getrandbits(64):016x}"

    def insertion(self, row: Row, writer: str) -> Request:
        due = row.received_at + self.settings.timing.handoff(0)
        item = items.new_item(row, due, writer)
        return {"TableName": self.settings.inbox_table, "Item": to_wire(item)}

    def add(self, row: Row, writer: str) -> bool:
        """Store the row unless its id is taken. False means that another writer was first."""
        try:
            self.dynamo.put(
                self.insertion(row, writer) | {"ConditionExpression": "attribute_not_exists(id)"}
            )
        except Refused as refused:
            # If the writer is us, the SDK resent a put that had already succeeded.
            return bool(refused.item.get("writer") == writer)
        return True

    def connect(self) -> None:
        """Open the connection to DynamoDB ahead of the first request.

        It sends a write whose condition is never true, because ingest has no right to read.
        """
        never = "attribute_exists(#id) AND attribute_not_exists(#id)"
        with suppress(Refused):
            self.dynamo.update(self._change("connect", {}, never, add="deliveries"))

    def count_delivery(self, row_id: str, now: datetime) -> None:
        changes = {"redelivered_at": to_millis(now)}
        self.dynamo.update(self._change(row_id, changes, "attribute_exists(#id)", add="deliveries"))

    def note_stripe_delivery(self, row_id: str, delivery: StripeDelivery) -> None:
        changes = {"stripe_delivery": delivery.value}
        with suppress(Refused):
            self.dynamo.update(self._change(row_id, changes, "attribute_exists(#id)"))

    def file(
        self,
        row_id: str,
        customer: str | None,
        owner: str | None,
        related: Sequence[str],
        *,
        is_complete: bool,
    ) -> None:
        """Store an event's customer, owner and related Stripe ids on its row, for searches.

        A value that is `None` or empty leaves the stored one as it is. `is_complete` records that
        the look-up of these ids has succeeded. If the row was erased meanwhile, nothing is written,
        so that it does not get its owner back.
        """
        changes = present(
            customer=customer, owner=owner, related=list(related) or None, filed=is_complete or None
        )
        with suppress(Refused):
            self.dynamo.update(self._change(row_id, changes, "attribute_exists(#body)"))

    def claim(self, row_id: str, now: datetime, until: datetime) -> Lease | None:
        """Take the row until `until`. None if it has ended, is backing off, or another worker has
        it.
        """
        token = self.new_token()
        values = {"token": token, "now": to_millis(now), "until": to_millis(until), "one": 1}
        request = self._addressing(row_id) | expressions(
            _STATES | values,
            # The first claim leaves `due` as it was, which saves two index writes per event.
            # If the sweeper then meets a live lease, it moves `due` itself.
            UpdateExpression=(
                "SET #state = :processing, #token = :token, #not_before = :until, "
                "#due = if_not_exists(#first_due, :until) "
                "ADD #attempts :one, #unreported :one REMOVE #first_due, #unanswered"
            ),
            ConditionExpression=(
                f"{_IS_OPEN} AND (attribute_not_exists(#not_before) OR #not_before <= :now)"
            ),
        )
        try:
            item = self.dynamo.update(request | {"ReturnValues": "ALL_NEW"})
        except Refused as refused:
            if refused.item.get("token") != token:
                return None
            item = refused.item  # our own claim, whose first reply was lost
        return Lease(items.to_row(item), token, until)

    def commit_update(
        self, lease: Lease, commit: OperationRecord, conclusion: Conclusion | None
    ) -> Request:
        """The update that records a commit on the row. A conclusion also ends the attempt."""
        changes = self._changes_for(lease.row, conclusion) if conclusion else {}
        return self._change(
            lease.row.id,
            changes | {"commits.#operation": items.commit_item(commit)},
            _HOLDS_LEASE,
            {"token": lease.token},
            names={"operation": commit.name},
        )

    def write_fenced(self, request: Request) -> None:
        """Send an update that needs our lease, and raise `LeaseLostError` if we have lost it."""
        try:
            self.dynamo.update(request)
        except Refused:
            raise LeaseLostError("The row has finished, or passed to another worker.") from None

    def settle(self, lease: Lease, conclusion: Conclusion) -> None:
        """End the attempt: write its conclusion on the row, and give up the lease."""
        changes = self._changes_for(lease.row, conclusion)
        self.write_fenced(self._change(lease.row.id, changes, _HOLDS_LEASE, {"token": lease.token}))

    def redispatch(self, row: Row, due: datetime) -> Row | None:
        """Note that the row is being queued again, and when the sweeper should next look at it.

        It does not delay a claim. It returns None if the row has changed since it was read.
        """
        changes = {"due": to_millis(due), "first_due": None}
        if not self._move(row, changes, add="dispatches unanswered"):
            return None
        return replace(row, due=due, dispatches=row.dispatches + 1, unanswered=row.unanswered + 1)

    def postpone(self, row: Row, due: datetime) -> None:
        """Move the time at which the sweeper next looks at the row."""
        self._move(row, {"due": to_millis(due), "first_due": None})

    def bury(self, row: Row, conclusion: Conclusion) -> bool:
        """Make the row `dead` without a lease. False if it has changed since it was read."""
        return self._move(row, self._changes_for(row, conclusion))

    def reopen(self, row: Row, entry: HistoryEntry, body: bytes | None = None) -> Row | None:
        """Open the row for a replay, with a new deadline. None if it has changed, or was erased.

        Commits and duplicates stand, and every other operation is tried again.
        """
        now = entry.at
        records = {
            name: record if record.outcome.is_done else _pending(record, now)
            for name, record in row.operations.items()
            if record.outcome is not Outcome.SKIPPED
        }
        changes = {
            "state": State.RECEIVED.value,
            "lane": items.state_shard(StateIndex.OPEN, row.id),
            "due": to_millis(now + self.settings.timing.handoff(0)),
            "replayed_at": to_millis(now),
            "notes": items.notes_item(records) or None,
            "history": items.history_item(row.history_with(entry)),
            **dict.fromkeys(("not_before", "first_due", "unanswered", "error")),
            **dict.fromkeys(("finished_at", "expires_at")),
            **present(body=body),
        }
        return self._if_as_seen(row, changes, add="dispatches", also="attribute_exists(#body)")

    def close(self, row: Row, entry: HistoryEntry) -> Row | None:
        """Make the row `ignored` on a person's word. None if it has changed since it was read."""
        conclusion = Conclusion(
            state=State.IGNORED, at=entry.at, operations=row.operations, error=row.error
        )
        history = items.history_item(row.history_with(entry))
        return self._if_as_seen(row, self._changes_for(row, conclusion) | {"history": history})

    def erase(self, row: Row, entry: HistoryEntry, *, keep_owner: bool = False) -> Row | None:
        """Remove the payload and all free text. The row and its keys stay.

        With `keep_owner`, the row can still be found by its owner until `forget_owner`.
        """
        records = {
            name: replace(record, reason=None, error=without_message(record.error))
            for name, record in row.operations.items()
        }
        history = [
            replace(each, detail=None) if each.by else each  # only a person's detail is free text
            for each in row.history_with(entry)
        ]
        changes = {
            "body": None,
            **({} if keep_owner else {"owner": None}),
            "error": items.failure_item(without_message(row.error)),
            "notes": items.notes_item(records) or None,
            "history": items.history_item(history),
        }
        return self._if_as_seen(row, changes)

    def forget_owner(self, row_id: str) -> None:
        """Finish the erasing of a row that kept its owner."""
        is_erased = "attribute_exists(#owner) AND attribute_not_exists(#body)"
        with suppress(Refused):
            self.dynamo.update(self._change(row_id, {"owner": None}, is_erased))

    def _if_as_seen(self, row: Row, changes: Item, add: str = "", also: str = "") -> Row | None:
        """Apply the changes if the row is still as it was read, and return the new row or None."""
        request = self._as_seen(row, changes, add, also)
        with suppress(Refused):
            return items.to_row(self.dynamo.update(request | {"ReturnValues": "ALL_NEW"}))
        return None

    def _move(self, row: Row, changes: Item, add: str = "") -> bool:
        """Do as `_if_as_seen` does, without reading the row back, which would slow a sweep."""
        try:
            self.dynamo.update(self._as_seen(row, changes, add))
        except Refused:
            return False
        return True

    def _as_seen(self, row: Row, changes: Item, add: str = "", also: str = "") -> Request:
        seen = {
            "seen_state": row.state.value,
            "seen_due": millis_or_none(row.due) or 0,
            "seen_attempts": row.attempts,
            "seen_dispatches": row.dispatches,
        }
        condition = f"{_IS_AS_SEEN} AND {also}" if also else _IS_AS_SEEN
        return self._change(row.id, changes, condition, seen, add=add)

    def _changes_for(self, row: Row, conclusion: Conclusion) -> Item:
        state, index = conclusion.state, _INDEXED.get(conclusion.state)
        changes: Item = {
            "state": state.value,
            "lane": index and items.state_shard(index, row.id),
            "due": index and to_millis(conclusion.retry_at or row.received_at),
            "not_before": millis_or_none(conclusion.retry_at),
            "retry_for": items.seconds(conclusion.retry_for),
            "error": items.failure_item(conclusion.error),
            "notes": items.notes_item(conclusion.operations) or None,
            **dict.fromkeys(("token", "unreported", "unanswered", "first_due")),
            **present(owner=conclusion.owner),
        }
        if state.is_finished:
            expires_at = int((conclusion.at + self.settings.retention).timestamp())
            return changes | {"finished_at": to_millis(conclusion.at), "expires_at": expires_at}
        entry = HistoryEntry(
            conclusion.at, state.value, conclusion.error.error_class if conclusion.error else None
        )
        return changes | {"history": items.history_item(row.history_with(entry))}

    def _change(
        self,
        row_id: str,
        changes: Mapping[str, Any],
        condition: str,
        values: Mapping[str, Any] | None = None,
        *,
        names: Mapping[str, str] | None = None,
        add: str = "",
    ) -> Request:
        """An update that sets `changes`, removes those that are None, and counts up `add`."""
        kept = present(**changes)
        clauses = {
            "SET": [f"#{name} = :v{place}" for place, name in enumerate(kept)],
            "REMOVE": [f"#{name}" for name in changes if name not in kept],
            "ADD": [f"#{name} :one" for name in add.split()],
        }
        numbered = {f"v{place}": value for place, value in enumerate(kept.values())}
        return self._addressing(row_id) | expressions(
            {"one": 1, **numbered, **(values or {})},
            names,
            UpdateExpression=" ".join(
                f"{verb} {', '.join(parts)}" for verb, parts in clauses.items() if parts
            ),
            ConditionExpression=condition,
        )

    def _addressing(self, row_id: str) -> Request:
        return {"TableName": self.settings.inbox_table, "Key": {"id": {"S": row_id}}}


def _pending(record: OperationRecord, now: datetime) -> OperationRecord:
    # The record is kept as waiting, so that the row still notices if its operation has left the
    # app.
    return OperationRecord(record.name, Outcome.WAITING, now, record.key, retry_at=now)
