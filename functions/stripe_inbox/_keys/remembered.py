"""What the inbox remembers of each operation, and the form in which that is stored.

Version 0.2.0 reads the same text after a rollback. It drops the fields that it does not know, so
every field needs a default that holds nothing back.
"""

import json
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from datetime import datetime
from typing import Any, Self

from stripe_inbox._core.clock import to_millis
from stripe_inbox._core.facts import kind_of
from stripe_inbox._core.manifest import Manifest
from stripe_inbox._inbox.row import Row
from stripe_inbox._keys import DYNAMODB, POSTGRES

# Stands for a Postgres database whose address is unknown, and that may have no keys yet, so that
# finding none there proves nothing. A bare POSTGRES is also one of unknown address, but the rows
# from before this memory say that keys committed in it.
ANY_POSTGRES = f"{POSTGRES}:any"


@dataclass(frozen=True)
class Precedent:
    """A recent event whose key is known to have committed, for later code to be compared with.

    The key itself stays on the event's row, since it may hold personal data.
    """

    event_id: str
    at: int  # in Unix milliseconds; the key is no younger than this
    types: list[str]  # that the operation took then
    object_kind: str | None  # of the event's object, if the key held that object's id
    by_grants: bool

    @classmethod
    def of(cls, row: Row, key: str, at: datetime, types: set[str], *, by_grants: bool) -> Self:
        holds_id = row.object_id and row.object_id in key and not by_grants
        kind = _object_kind(row.object_id or "") if holds_id else None
        return cls(row.id, to_millis(at), sorted(types), kind, by_grants)

    def is_about_same_kind(self, key: str) -> bool:
        """Whether this key also holds the id of such an object."""
        return self.object_kind in map(_object_kind, re.findall(r"(?=([a-z]+_[\w-]+))", key))


def _object_kind(object_id: str) -> str | None:
    return "charge" if object_id.startswith(("ch_", "py_")) else kind_of(object_id)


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
    supersedes: set[str] = field(default_factory=set)  # what a `grants` lists in `formerly=`
    precedent: Precedent | None = None
    released_at: int = 0  # in Unix milliseconds; earlier work may be under keys that it cannot see
    # False where 0.2.0 wrote the record, until the rows have been searched for a precedent.
    keeps_precedent: bool = False
    upgraded_at: int = 0  # in Unix milliseconds; when a record by 0.2.0 was last found

    @property
    def places(self) -> set[str]:
        """Where it has keys: nowhere until one is committed or imported."""
        return self.stores | ({self.imported} if self.imported else set())

    @property
    def has_keys_elsewhere(self) -> bool:
        """Whether its keys are outside DynamoDB, where a commit can go unrecorded on its row."""
        return bool((self.stores | self.left) - {DYNAMODB})

    def may_be_in(self, kind: str) -> bool:
        return kind in map(store_kind, self.places)

    def is_in(self, identity: str, finds_keys: Callable[[], bool]) -> bool:
        """Whether the operation's keys are all in the store that has this identity.

        A database can have many addresses, so an unknown one is searched with `finds_keys`.
        """
        kind = store_kind(identity)
        if identity in self.places or (kind == POSTGRES and ANY_POSTGRES in self.stores):
            return True
        is_behind = not self.left.isdisjoint({identity, kind})
        return (not is_behind or self._was_imported_to(identity)) and finds_keys()

    def commit_in(self, identity: str) -> None:
        """Note that the operation commits in this store, so that any other now lacks a key."""
        kind = store_kind(identity)
        has_moved = identity not in self.stores and self._was_imported_to(identity)
        same = set() if has_moved else {each for each in self.stores if store_kind(each) == kind}
        self.left = (self.left | self.places) - same - {identity, kind}
        self.stores = same - {POSTGRES, ANY_POSTGRES} | {identity}
        self.imported = None

    def accept_store(self, kind: str) -> None:
        """Accept as the operation's own whichever store of this kind it next commits in."""
        self.left = {each for each in self.left | self.places if store_kind(each) != kind}
        self.stores = {ANY_POSTGRES if kind == POSTGRES else DYNAMODB}
        self.imported = None

    def _was_imported_to(self, identity: str) -> bool:
        """Compare only the kind of store, since a command may reach a database by a tunnel."""
        return store_kind(self.imported or "") == store_kind(identity)


RememberedOperations = dict[str, Remembered]


def load(text: str | None) -> RememberedOperations:
    def remembered(stored: dict[str, Any]) -> Remembered:
        values = {
            each.name: stored[each.name] for each in fields(Remembered) if each.name in stored
        }
        sets: dict[str, Any] = {name: set(v) for name, v in values.items() if isinstance(v, list)}
        if precedent := values.get("precedent"):
            values["precedent"] = Precedent(*(precedent[each.name] for each in fields(Precedent)))
        return Remembered(**values | sets)

    return {name: remembered(each) for name, each in json.loads(text or "{}").items()}


def dump(known: RememberedOperations) -> str:
    records = {name: asdict(each) for name, each in known.items()}
    return json.dumps(records, default=sorted, sort_keys=True, separators=(",", ":"))


def remember(known: RememberedOperations, app: Manifest, name: str) -> Remembered:
    """Update the operation's record with its present name and types, and return the record."""
    for each in known.values():
        each.names.discard(name)
    remembered = known.setdefault(app.operations[name].key_name, Remembered())
    remembered.types.update(app.operations[name].types)
    remembered.names.add(name)
    remembered.retired = False
    remembered.supersedes.update(app.operations[name].key_names[1:])
    return remembered


def store_kind(identity: str) -> str:
    return identity.partition(":")[0]


def kind_of_store(app: Manifest, name: str) -> str:
    return POSTGRES if app.operations[name].in_postgres else DYNAMODB
