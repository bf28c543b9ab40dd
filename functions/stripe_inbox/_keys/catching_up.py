"""Filling in the inbox's memory of its operations, from the rows and keys that are stored.

An earlier release kept less of that memory, or none, so this runs after an upgrade.
"""

from collections.abc import Iterable, Iterator

from stripe_inbox._core.clock import to_millis
from stripe_inbox._core.event_types import overlap
from stripe_inbox._core.manifest import TRACKER, Manifest, grants_name
from stripe_inbox._inbox.control import Control
from stripe_inbox._inbox.reader import InboxReader
from stripe_inbox._inbox.row import Outcome, Row
from stripe_inbox._inbox.search import MAX_LIMIT, InboxSearch, Query
from stripe_inbox._keys import DYNAMODB, POSTGRES
from stripe_inbox._keys.dynamodb import sample_keys
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._keys.remembered import (
    ANY_POSTGRES,
    Precedent,
    Remembered,
    RememberedOperations,
    kind_of_store,
    remember,
)

_HAS_KEY = (Outcome.COMMITTED, Outcome.DUPLICATE)


def add_precedents(known: RememberedOperations, reader: InboxReader) -> None:
    """Give each operation that committed under an earlier release its latest event as precedent."""
    lacking = {name: each for name, each in known.items() if not each.keeps_precedent}
    wanted = {name: each for name, each in lacking.items() if each.stores and not each.imported}
    types = sorted({pattern for each in wanted.values() for pattern in each.types})
    for row in _latest_rows(reader, types) if wanted else ():
        for name, own in wanted.items():
            for record in filter(None, map(row.operations.get, {name, *own.names})):
                if not record.key or record.outcome not in _HAS_KEY:
                    continue
                by_grants = record.change is not None or grants_name(name) != name
                found = Precedent.of(row, record.key, record.at, own.types, by_grants=by_grants)
                if own.precedent is None or own.precedent.at < found.at:
                    own.precedent = found
    for each in lacking.values():
        each.keeps_precedent = True
        each.upgraded_at = to_millis(reader.dynamo.clock.now())


def add_what_is_stored(
    known: RememberedOperations,
    control: Control,
    reader: InboxReader,
    app: Manifest,
    deployed: Manifest | None,
) -> None:
    """Work out the memory of a stack that had none, from its last app, its rows and its keys."""
    settled = {n for name, each in known.items() if each.places for n in (name, *each.names)}
    settled.add(TRACKER)
    last = deployed or Manifest()
    running = {name: remember(known, last, name) for name in last.operations.keys() - {TRACKER}}

    keys: dict[str, OperationKey] = {}  # one of each operation
    for row in _latest_rows(reader, app.types):
        for name in row.operations.keys() - settled:
            known.setdefault(name, Remembered()).types.add(row.type)
            record = row.operations[name]
            if record.key and record.outcome in _HAS_KEY:
                keys.setdefault(name, OperationKey(name, record.key))
    dynamo, table = control.dynamo, control.settings.keys_table
    for name, key in keys.items():
        known[name].stores.add(DYNAMODB if dynamo.get(table, {"id": key.id}) else POSTGRES)

    for name in sample_keys(dynamo, table) - settled:  # imported, or older than any row
        types = app.operations[name].types if name in app.operations else ["*"]
        known.setdefault(name, Remembered(types=set(types))).stores.add(DYNAMODB)

    for name, each in running.items():
        if not each.may_be_in(kind_of_store(last, name)):
            each.stores.add(ANY_POSTGRES if last.operations[name].in_postgres else DYNAMODB)
    for name, each in (running if deployed else known).items():
        each.may_outlive.update(_sharing_events(known, each) - {name})


def _latest_rows(reader: InboxReader, types: Iterable[str]) -> Iterator[Row]:
    search = InboxSearch(reader)
    latest = search.page(Query(limit=MAX_LIMIT))
    yield from latest.rows
    for event_type in types if latest.next else ():
        yield from search.page(Query(type=event_type, limit=MAX_LIMIT)).rows


def _sharing_events(known: RememberedOperations, own: Remembered) -> set[str]:
    return {name for name, each in known.items() if overlap(own.types, each.types)}
