"""The inbox's memory of its operations, which makes renaming or moving one safe.

Keys are kept under their operation's name, in its store. Under another name, or in another
database, every key is unused again, and a replay or a twin would repeat work that was done.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import NamedTuple

from stripe_inbox._core.event_types import overlap
from stripe_inbox._core.settings import TRACKER, Manifest, grants_family
from stripe_inbox._inbox.control import Control
from stripe_inbox._inbox.reader import InboxReader
from stripe_inbox._inbox.row import Outcome, Row
from stripe_inbox._inbox.search import MAX_LIMIT, InboxSearch, Query
from stripe_inbox._keys import DYNAMODB, POSTGRES, KeyStore
from stripe_inbox._keys.dynamodb import sample_keys
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox.errors import OperationHeldError

_ITEM = "operations"


@dataclass
class Remembered:
    """One operation, under the name that its keys have."""

    types: set[str] = field(default_factory=set)  # all that it has been deployed for
    names: set[str] = field(default_factory=set)  # all that it has gone by
    stores: set[str] = field(default_factory=set)  # where it has keys: none until it commits
    retired: bool = False

    def has_been_in(self, identity: str) -> bool:
        """Either side may say only `postgres`, where it cannot tell which."""
        return any(each.startswith(identity) or identity.startswith(each) for each in self.stores)

    @property
    def has_keys_elsewhere(self) -> bool:
        """Than beside the rows, so that a commit can go unrecorded."""
        return bool(self.stores - {DYNAMODB})


Operations = dict[str, Remembered]


class _Conflict(NamedTuple):
    reason: str
    stands_for: str | None = None  # the operation that seems to have been renamed


class Memory:
    def __init__(self, control: Control, reader: InboxReader) -> None:
        self._control = control
        self._reader = reader
        self._known: Operations = {}  # so that a warm consumer need not ask or tell again

    def read(self) -> Operations:
        return _load((self._control.read(_ITEM) or {}).get("text"))

    def conflicts(self, app: Manifest) -> dict[str, str]:
        """Why each of these operations may not run, as far as can be told without its database."""
        return _reasons(self.read(), app)

    def introduce(self, app: Manifest, replacing: Manifest | None = None) -> dict[str, str]:
        """Remember what may run of this app, and return the `conflicts` of the rest."""
        return _reasons(self._revise(lambda known: _learn(known, app), app, replacing), app)

    def require_safe(self, name: str, app: Manifest, store: KeyStore, until: datetime) -> None:
        if name == TRACKER:
            return
        identity, own = store.identity(), self._known.get(app.key_name(name))
        if own and name in own.names and not _conflict(self._known, app, name, identity):
            return
        self.introduce(app)
        if conflict := _conflict(self._known, app, name, identity):
            if not store.has_keys_of(app.key_name(name), until):  # imported, or restored
                raise OperationHeldError(conflict.reason)
            self.note_keys(name, app, store)

    def note_keys(self, name: str, app: Manifest, store: KeyStore) -> None:
        """Call this before a key commits, and after an import."""
        identity, own = store.identity(), self._known.get(app.key_name(name))

        def note(known: Operations) -> None:
            stores = _remember(known, app, name).stores
            stores.add(identity)
            if identity.startswith(POSTGRES):
                stores.discard(POSTGRES)  # now it is known which

        is_known = own and identity in own.stores and own.types.issuperset(app.operations[name])
        if name != TRACKER and not is_known:
            self._revise(note, app)

    def _revise(
        self, change: Callable[[Operations], None], app: Manifest, replacing: Manifest | None = None
    ) -> Operations:
        def changed(text: str | None) -> str:
            known = self._from_what_is_stored(app, replacing) if text is None else _load(text)
            change(known)
            records = {name: asdict(each) for name, each in known.items()}
            return json.dumps(records, default=sorted, sort_keys=True, separators=(",", ":"))

        self._known = _load(self._control.revise(_ITEM, changed))
        return self._known

    def _from_what_is_stored(self, app: Manifest, deployed: Manifest | None) -> Operations:
        """For a stack from before this memory: its last app, its latest rows, and its keys."""
        known: Operations = {}
        if deployed:
            for name in deployed.operations:
                _remember(known, deployed, name).stores.add(_kind_of_store(deployed, name))

        keys = {}  # one of each operation
        for row in self._latest_rows(app):
            for name, record in row.operations.items():
                known.setdefault(name, Remembered()).types.add(row.type)
                if record.key and record.outcome in (Outcome.COMMITTED, Outcome.DUPLICATE):
                    keys[name] = OperationKey(name, record.key)
        dynamo, table = self._control.dynamo, self._control.settings.keys_table
        for name, key in keys.items():
            known[name].stores.add(DYNAMODB if dynamo.get(table, {"id": key.id}) else POSTGRES)

        for name in sample_keys(dynamo, table):  # imported, or older than any row
            types = app.operations.get(name, ["*"])
            known.setdefault(name, Remembered(types=set(types))).stores.add(DYNAMODB)
        known.pop(TRACKER, None)
        return known

    def _latest_rows(self, app: Manifest) -> Iterator[Row]:
        search = InboxSearch(self._reader)
        latest = search.page(Query(limit=MAX_LIMIT))
        yield from latest.rows
        for event_type in app.types if latest.next else ():
            yield from search.page(Query(type=event_type, limit=MAX_LIMIT)).rows


def _load(text: str | None) -> Operations:
    return {
        name: Remembered(
            set(each["types"]), set(each["names"]), set(each["stores"]), each["retired"]
        )
        for name, each in json.loads(text or "{}").items()
    }


def _learn(known: Operations, app: Manifest) -> None:
    """Also what has yet to run, so that a rollback never looks like a rename."""
    conflicts = _conflicts(known, app)
    for name in app.operations.keys() - conflicts.keys() - {TRACKER}:
        _remember(known, app, name)
    for name, conflict in conflicts.items():
        if conflict.stands_for:  # so that a rollback takes over the events that wait for it
            known[conflict.stands_for].names.add(name)
    for name in app.retired:
        for key_name, each in known.items():
            if name in (key_name, *each.names):
                each.retired = True


def _remember(known: Operations, app: Manifest, name: str) -> Remembered:
    for each in known.values():
        each.names.discard(name)
    remembered = known.setdefault(app.key_name(name), Remembered())
    remembered.types.update(app.operations[name])
    remembered.names.add(name)
    remembered.retired = False
    return remembered


def _kind_of_store(app: Manifest, name: str) -> str:
    return POSTGRES if name in app.postgres else DYNAMODB


def _reasons(known: Operations, app: Manifest) -> dict[str, str]:
    return {name: conflict.reason for name, conflict in _conflicts(known, app).items()}


def _conflicts(known: Operations, app: Manifest) -> dict[str, _Conflict]:
    names = (name for name in app.operations if name != TRACKER)
    found = {name: _conflict(known, app, name, _kind_of_store(app, name)) for name in names}
    return {name: conflict for name, conflict in found.items() if conflict}


def _conflict(known: Operations, app: Manifest, name: str, store: str) -> _Conflict | None:
    for purchase in app.grants:  # a refund would miss the same keys as its purchase
        if name in grants_family(purchase)[1:] and (held := _conflict(known, app, purchase, store)):
            return _Conflict(held.reason)
    own = known.get(app.key_name(name), Remembered())
    import_keys = f"pause the inbox, deploy, and run `stripe-inbox keys import --operation {name}`"
    if own.stores and not own.has_been_in(store):
        return _Conflict(
            f"{name!r} is held: it has moved to another database, where its keys are unused, so it "
            f"could do its work again. Move it back, or {import_keys}."
        )
    for old_name in app.grants.get(name, ()):  # it looks for their keys in its own store
        old = known.get(old_name, Remembered())
        if old.stores and not old.has_been_in(store) and not own.stores:
            return _Conflict(
                f"{name!r} is held: the keys of {old_name!r}, which it replaces, are in another "
                f"database. Give it the same store=, or {import_keys}."
            )
        for first, each in known.items():
            if each.stores and old_name in each.names and first not in (name, *app.grants[name]):
                return _Conflict(
                    f"{name!r} is held: the keys of {old_name!r}, which it replaces, are under its "
                    f'first name. Add "{first}" to formerly=.'
                )
    in_use = {app.key_name(each) for each in app.operations}
    for old_name, old in known.items():
        is_retired = old.retired or not {old_name, *old.names}.isdisjoint(app.retired)
        if old_name in in_use or is_retired or not old.stores:
            continue
        if overlap(app.operations[name], old.types) and not overlap(own.types, old.types):
            return _Conflict(
                f"{name!r} is held: it is new to the events of {old_name!r}, which is gone, so it "
                f'could do that work again. If it was renamed, add formerly="{old_name}". If it is '
                f'other work, add app.retire("{old_name}"). Or {import_keys}.',
                stands_for=old_name,
            )
    return None
