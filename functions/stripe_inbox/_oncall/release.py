"""Releasing a held operation, and running the events that waited for it."""

from collections.abc import Collection
from contextlib import suppress

from stripe_inbox._core.manifest import Manifest
from stripe_inbox._inbox.items import StateIndex
from stripe_inbox._inbox.reader import InboxReader
from stripe_inbox._inbox.row import Row
from stripe_inbox._keys.memory import Memory
from stripe_inbox._oncall.repair import Repairer
from stripe_inbox.errors import NotAllowedError, OperationHeldError


def held_rows(reader: InboxReader, app: Manifest, name: str) -> list[Row]:
    """The open and dead events that this operation was last held on, oldest first."""
    names = {each.name for each in app.named(name)}
    entries = [*reader.indexed(StateIndex.OPEN), *reader.indexed(StateIndex.DEAD)]
    rows = reader.summaries([entry.id for entry in entries])
    held = (row for row in rows if not row.state.is_finished and _is_held_for(row, names))
    return sorted(held, key=lambda row: row.received_at)


def is_held(memory: Memory, app: Manifest, name: str, rows: list[Row]) -> bool:
    """Whether the operation is held, by a known conflict or because it has held rows.

    `rows` come from `held_rows`, and show the holds that only a consumer can see.
    """
    conflicts = memory.conflicts(app)
    return bool(rows) or any(each.name in conflicts for each in app.named(name))


def release(memory: Memory, repairer: Repairer, app: Manifest, name: str, rows: list[Row]) -> int:
    """End the hold, and queue these rows. Returns how many were queued."""
    memory.release(name, app)
    queued = 0
    for row in rows:
        with suppress(NotAllowedError):  # a worker has taken it meanwhile
            repairer.replay(row)
            queued += 1
    return queued


def _is_held_for(row: Row, names: Collection[str]) -> bool:
    errors = (record.error for name, record in row.operations.items() if name in names)
    return any(error and error.error_class == OperationHeldError.__name__ for error in errors)
