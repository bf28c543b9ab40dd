"""The inbox's memory of its operations, which makes renaming or moving one safe.

Keys are kept under their operation's name, in its store. Under another name, or in another
database, every key is unused again, and a replay or a twin would repeat work that was done.
Only a running consumer teaches it about an app, since a deploy may fail after any check.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, fields
from datetime import datetime
from typing import Any, NamedTuple

from stripe_inbox._core.event_types import overlap
from stripe_inbox._core.manifest import TRACKER, Manifest
from stripe_inbox._inbox.control import Control
from stripe_inbox._inbox.reader import InboxReader
from stripe_inbox._inbox.row import Outcome, Row
from stripe_inbox._inbox.search import MAX_LIMIT, InboxSearch, Query
from stripe_inbox._keys import DYNAMODB, POSTGRES, KeyStore
from stripe_inbox._keys.dynamodb import sample_keys
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox.errors import OperationHeldError

_ITEM = "operations"
# From before this memory, a bare POSTGRES is a database where the rows say that keys committed.
# This is one that may have no keys, so that finding none there proves nothing.
_ANY_POSTGRES = f"{POSTGRES}:any"


@dataclass
class Remembered:
    """One operation, under the name that its keys have."""

    types: set[str] = field(default_factory=set)  # all that it has been deployed for
    names: set[str] = field(default_factory=set)  # all that it has gone by
    stores: set[str] = field(default_factory=set)  # the addresses of the store that it commits in
    left: set[str] = field(default_factory=set)  # earlier stores, which lack its later keys
    imported: str | None = None  # where keys were imported, until its next commit
    may_outlive: set[str] = field(default_factory=set)  # operations that do other work
    replaces: set[str] = field(default_factory=set)  # operations whose every key it has too
    retired: bool = False

    @property
    def places(self) -> set[str]:
        """Where it has keys: nowhere until one is committed or imported."""
        return self.stores | ({self.imported} if self.imported else set())

    @property
    def has_keys_elsewhere(self) -> bool:
        """Than beside the rows, so that a commit can go unrecorded."""
        return bool((self.stores | self.left) - {DYNAMODB})

    def may_be_in(self, kind: str) -> bool:
        return kind in map(_kind, self.places)

    def is_in(self, identity: str, finds_keys: Callable[[], bool]) -> bool:
        """A database can have many addresses, so an unknown one is asked for the keys."""
        kind = _kind(identity)
        if identity in self.places or (kind == POSTGRES and _ANY_POSTGRES in self.stores):
            return True
        is_behind = not self.left.isdisjoint({identity, kind})
        return (not is_behind or self._was_imported_to(identity)) and finds_keys()

    def commit_in(self, identity: str) -> None:
        """From now on, every other store lacks a key."""
        kind = _kind(identity)
        has_moved = identity not in self.stores and self._was_imported_to(identity)
        same = set() if has_moved else {each for each in self.stores if _kind(each) == kind}
        self.left = (self.left | self.places) - same - {identity, kind}
        self.stores = same - {POSTGRES, _ANY_POSTGRES} | {identity}
        self.imported = None

    def _was_imported_to(self, identity: str) -> bool:
        """By kind alone, since a command may reach the database through a tunnel."""
        return _kind(self.imported or "") == _kind(identity)


Operations = dict[str, Remembered]
_IsHere = Callable[[str, Remembered], bool]  # whether that operation's keys are in the store


class _Conflict(NamedTuple):
    reason: str
    stands_for: tuple[str, ...] = ()  # the operations that it may be a new name of


class Memory:
    def __init__(self, control: Control, reader: InboxReader) -> None:
        self._control = control
        self._reader = reader
        self._known: Operations = {}  # so that a warm consumer need not ask or tell again

    def read(self) -> Operations:
        return _load((self._control.read(_ITEM) or {}).get("text"))

    def conflicts(self, app: Manifest) -> dict[str, str]:
        """Why each of these operations may not run, as far as can be told without its database."""
        return {name: each.reason for name, each in _conflicts(self.read(), app).items()}

    def catch_up(self, app: Manifest, deployed: Manifest | None, *, is_kept: bool) -> None:
        """Before `app` is judged. Unless the deployed release keeps this memory, it is behind."""

        def changed(text: str | None) -> str:
            known = _load(text)
            if text is None or not is_kept:
                self._add_what_is_stored(known, app, deployed)
            return _dump(known)

        self._control.revise(_ITEM, changed)

    def require_safe(self, name: str, app: Manifest, store: KeyStore, until: datetime) -> None:
        if name == TRACKER:
            return
        identity, key_name = store.identity(), app.operations[name].key_name

        def conflict(finds_keys: Callable[[str], bool]) -> _Conflict | None:
            def is_here(key_name: str, each: Remembered) -> bool:
                return each.is_in(identity, lambda: finds_keys(key_name))

            return _conflict(self._known, app, name, is_here)

        if name in self._known.get(key_name, Remembered()).names and not conflict(lambda _: False):
            return
        self._revise(lambda known: _learn(known, app), app)
        if found := conflict(lambda each: store.has_keys_of(each, until)):
            own = self._known.get(key_name, Remembered())
            if own.places or not store.has_keys_of(key_name, until):
                raise OperationHeldError(found.reason)
            self.note_import(name, app, store)  # it has keys that it never committed

    def note_commit(self, name: str, app: Manifest, store: KeyStore) -> None:
        """Call this before a key commits."""
        identity, key_name = store.identity(), app.operations[name].key_name

        def note(known: Operations) -> None:
            own = _remember(known, app, name)
            own.commit_in(identity)
            for other_name, other in known.items():
                if key_name in other.replaces:  # a rollback, which puts that import out of date
                    other.replaces.remove(key_name)
                    if not other.stores:
                        own.replaces.add(other_name)

        own = self._known.get(key_name, Remembered())
        is_known = identity in own.stores and own.types.issuperset(app.operations[name].types)
        is_only_there = not own.imported and len(set(map(_kind, own.stores))) == 1
        is_replaced = any(key_name in each.replaces for each in self._known.values())
        if name != TRACKER and (is_replaced or not (is_known and is_only_there)):
            self._revise(note, app)

    def note_import(self, name: str, app: Manifest, store: KeyStore) -> None:
        """The operation now has the keys of whatever it may stand for."""
        identity = store.identity()

        def note(known: Operations) -> None:
            replaced = _missing(known, app, name)
            own = _remember(known, app, name)
            own.replaces.update(replaced)
            if identity not in own.stores:
                own.imported = identity

        # With no memory yet, the deploy that starts it knows more, and finds these keys too.
        if name != TRACKER and self._control.read(_ITEM):
            self._revise(note, app)

    def _revise(self, change: Callable[[Operations], None], app: Manifest) -> None:
        def changed(text: str | None) -> str:
            known = _load(text)
            if text is None:
                self._add_what_is_stored(known, app, None)
            change(known)
            return _dump(known)

        self._known = _load(self._control.revise(_ITEM, changed))

    def _add_what_is_stored(
        self, known: Operations, app: Manifest, deployed: Manifest | None
    ) -> None:
        """For a stack from before this memory: its last app, its latest rows, and its keys."""
        settled = {n for name, each in known.items() if each.places for n in (name, *each.names)}
        settled.add(TRACKER)
        last = deployed or Manifest()
        running = {
            name: _remember(known, last, name) for name in last.operations.keys() - {TRACKER}
        }

        keys: dict[str, OperationKey] = {}  # one of each operation
        for row in self._latest_rows(app):
            for name in row.operations.keys() - settled:
                known.setdefault(name, Remembered()).types.add(row.type)
                record = row.operations[name]
                if record.key and record.outcome in (Outcome.COMMITTED, Outcome.DUPLICATE):
                    keys.setdefault(name, OperationKey(name, record.key))
        dynamo, table = self._control.dynamo, self._control.settings.keys_table
        for name, key in keys.items():
            known[name].stores.add(DYNAMODB if dynamo.get(table, {"id": key.id}) else POSTGRES)

        for name in sample_keys(dynamo, table) - settled:  # imported, or older than any row
            types = app.operations[name].types if name in app.operations else ["*"]
            known.setdefault(name, Remembered(types=set(types))).stores.add(DYNAMODB)

        for name, each in running.items():
            if not each.may_be_in(_kind_of_store(last, name)):
                each.stores.add(_ANY_POSTGRES if last.operations[name].in_postgres else DYNAMODB)
        for name, each in (running if deployed else known).items():
            each.may_outlive.update(_sharing_events(known, each) - {name})

    def _latest_rows(self, app: Manifest) -> Iterator[Row]:
        search = InboxSearch(self._reader)
        latest = search.page(Query(limit=MAX_LIMIT))
        yield from latest.rows
        for event_type in app.types if latest.next else ():
            yield from search.page(Query(type=event_type, limit=MAX_LIMIT)).rows


def _load(text: str | None) -> Operations:
    def remembered(stored: dict[str, Any]) -> Remembered:
        values = {
            each.name: stored[each.name] for each in fields(Remembered) if each.name in stored
        }
        sets: dict[str, Any] = {name: set(v) for name, v in values.items() if isinstance(v, list)}
        return Remembered(**values | sets)

    return {name: remembered(each) for name, each in json.loads(text or "{}").items()}


def _dump(known: Operations) -> str:
    records = {name: asdict(each) for name, each in known.items()}
    return json.dumps(records, default=sorted, sort_keys=True, separators=(",", ":"))


def _learn(known: Operations, app: Manifest) -> None:
    """Also what has yet to run, so that a rollback never looks like a rename."""
    conflicts = _conflicts(known, app)
    names = app.operations.keys() - conflicts.keys() - {TRACKER}
    running = {app.operations[name].key_name: _remember(known, app, name) for name in names}
    for name, conflict in conflicts.items():
        for old_name in conflict.stands_for:  # so that a rollback takes over what waits for it
            known[old_name].names.add(name)
    for name in app.retired:
        named = [each for key_name, each in known.items() if name in (key_name, *each.names)]
        for each in named or [known.setdefault(name, Remembered())]:
            each.retired = True

    # What runs side by side, or once the other is retired, is other work: either may stay alone.
    for name, own in running.items():
        for other_name, other in known.items():
            is_other_work = other.retired or (other_name in running and other is not own)
            if is_other_work and (not other.types or overlap(own.types, other.types)):
                own.may_outlive.add(other_name)
                other.may_outlive.add(name)


def _remember(known: Operations, app: Manifest, name: str) -> Remembered:
    for each in known.values():
        each.names.discard(name)
    remembered = known.setdefault(app.operations[name].key_name, Remembered())
    remembered.types.update(app.operations[name].types)
    remembered.names.add(name)
    remembered.retired = False
    return remembered


def _sharing_events(known: Operations, own: Remembered) -> set[str]:
    return {name for name, each in known.items() if overlap(own.types, each.types)}


def _kind(identity: str) -> str:
    return identity.partition(":")[0]


def _kind_of_store(app: Manifest, name: str) -> str:
    return POSTGRES if app.operations[name].in_postgres else DYNAMODB


def _conflicts(known: Operations, app: Manifest) -> dict[str, _Conflict]:
    def by_kind(name: str) -> _Conflict | None:
        kind = _kind_of_store(app, name)
        return _conflict(known, app, name, lambda _, each: each.may_be_in(kind))

    found = {name: by_kind(name) for name in app.operations if name != TRACKER}
    return {name: conflict for name, conflict in found.items() if conflict}


def _conflict(known: Operations, app: Manifest, name: str, is_here: _IsHere) -> _Conflict | None:
    operation = app.operations[name]
    purchase = operation.public_name  # of a `grants`, whose refunds would miss the same keys
    if purchase != name and (held := _conflict(known, app, purchase, is_here)):
        return held
    own = known.get(operation.key_name, Remembered())
    import_keys = f"pause the inbox, deploy, and run `stripe-inbox keys import --operation {name}`"
    if own.places and not is_here(operation.key_name, own):
        return _Conflict(
            f"{name!r} is held: it has moved to another database, which lacks its keys, so it "
            f"could do its work again. Move it back, or {import_keys}."
        )
    replaced = operation.replaces if purchase == name else ()
    for old_name in replaced:  # it looks for their keys in its own store
        old = known.get(old_name, Remembered())
        if old.places and not own.places and not is_here(old_name, old):
            return _Conflict(
                f"{name!r} is held: the keys of {old_name!r}, which it replaces, are in another "
                f"database. Give it the same store=, or {import_keys}."
            )
        for first, each in known.items():
            if each.places and old_name in each.names and first not in (name, *replaced):
                return _Conflict(
                    f"{name!r} is held: the keys of {old_name!r}, which it replaces, are under its "
                    f'first name. Add "{first}" to formerly=.'
                )
    if not (missing := _missing(known, app, name)):
        return None
    gone = " and ".join(map(repr, missing)) + (", which are" if missing[1:] else ", which is")
    formerly = " or ".join(f'formerly="{each}"' for each in missing)
    retire = " and ".join(f'app.retire("{each}")' for each in missing)
    return _Conflict(
        f"{name!r} is held: it takes the events of {gone} gone, so it could do that work again. "
        f"If it was renamed, add {formerly}. If it is other work, add {retire}. Or {import_keys}.",
        stands_for=tuple(missing),
    )


def _missing(known: Operations, app: Manifest, name: str) -> list[str]:
    """The operations that have left the app without a word, and whose work this one may repeat."""
    key_name = app.operations[name].key_name
    own = known.get(key_name, Remembered())
    running = (each.key_name for each in app.operations.values())
    accounted_for = {*running, *own.may_outlive, *own.replaces}
    return sorted(
        old_name
        for old_name, old in known.items()
        if old_name not in accounted_for
        and not old.retired
        and {old_name, *old.names}.isdisjoint(app.retired)
        and (old.stores or (old.imported and key_name not in old.replaces))  # keys of its own
        and overlap(app.operations[name].types, old.types)
    )
