"""The inbox's memory of its operations, which makes renaming or moving one safe.

Keys are kept under their operation's name, in its store. Under another name, or in another
database, every key is unused again, and a replay or a twin would repeat work that was done.
Only a running consumer teaches it about an app, since a deploy may fail after any check.
"""

from collections.abc import Callable
from datetime import datetime

from stripe_inbox._core.clock import to_millis
from stripe_inbox._core.event_types import overlap
from stripe_inbox._core.manifest import TRACKER, Manifest
from stripe_inbox._inbox.control import Control
from stripe_inbox._inbox.reader import InboxReader
from stripe_inbox._keys import KeyStore
from stripe_inbox._keys.catching_up import add_precedents, add_what_is_stored
from stripe_inbox._keys.conflicts import (
    Conflict,
    find_conflict,
    find_conflicts,
    missing_operations,
    with_release,
)
from stripe_inbox._keys.remembered import (
    Precedent,
    Remembered,
    RememberedOperations,
    dump,
    kind_of_store,
    load,
    remember,
    store_kind,
)
from stripe_inbox.errors import OperationHeldError

_ITEM = "operations"


class Memory:
    """Reads and updates the memory, which is one item of the control table."""

    def __init__(self, control: Control, reader: InboxReader) -> None:
        self._control = control
        self._reader = reader
        self._known: RememberedOperations = {}  # so that a warm consumer need not ask or tell again

    def read(self) -> RememberedOperations:
        return load((self._control.read(_ITEM) or {}).get("text"))

    def conflicts(self, app: Manifest) -> dict[str, str]:
        """Why each of these operations may not run, as far as can be told without its database."""
        found = find_conflicts(self.read(), app)
        return {name: with_release(found[name].reason, app.operations[name]) for name in found}

    def recall(self, key_name: str) -> Remembered:
        """The operation as this process last read it, without a request."""
        return self._known.get(key_name, Remembered())

    def upgraded_at(self) -> int:
        """When this release took over from 0.2.0, in Unix milliseconds, or 0. Makes no request."""
        return max((each.upgraded_at for each in self._known.values()), default=0)

    def refresh(self, app: Manifest) -> None:
        """Read the memory anew, and teach it the app that is running."""
        self._revise(lambda known: _learn(known, app), app)

    def catch_up(self, app: Manifest, deployed: Manifest | None, *, is_kept: bool) -> None:
        """Bring the memory up to date from what is stored, before a deploy of `app` is judged.

        `is_kept` says whether the deployed release keeps this memory. If not, the memory is behind.
        """

        def changed(text: str | None) -> str:
            known = load(text)
            if text is None or not is_kept:
                add_what_is_stored(known, self._control, self._reader, app, deployed)
            add_precedents(known, self._reader)
            return dump(known)

        self._control.revise(_ITEM, changed)

    def require_safe(self, name: str, app: Manifest, store: KeyStore, until: datetime) -> None:
        """Raise `OperationHeldError` if a rename or a move has parted the operation from
        its keys.
        """
        if name == TRACKER:
            return
        identity, key_name = store.identity(), app.operations[name].key_name

        def conflict(finds_keys: Callable[[str], bool]) -> Conflict | None:
            def is_here(key_name: str, each: Remembered) -> bool:
                return each.is_in(identity, lambda: finds_keys(key_name))

            return find_conflict(self._known, app, name, is_here)

        if name in self._known.get(key_name, Remembered()).names and not conflict(lambda _: False):
            return
        self.refresh(app)
        if found := conflict(lambda each: store.has_keys_of(each, until)):
            own = self._known.get(key_name, Remembered())
            if own.places or not store.has_keys_of(key_name, until):
                raise OperationHeldError(with_release(found.reason, app.operations[name]))
            self.note_import(name, app, store)  # it has keys that it never committed

    def note_commit(self, name: str, app: Manifest, store: KeyStore) -> None:
        """Remember that the operation has keys in this store. Call this before a key commits."""
        identity, key_name = store.identity(), app.operations[name].key_name

        def note(known: RememberedOperations) -> None:
            own = remember(known, app, name)
            own.commit_in(identity)
            for other_name, other in known.items():
                if key_name in other.replaces:  # a rollback, which puts that import out of date
                    other.replaces.remove(key_name)
                    if not other.stores:
                        own.replaces.add(other_name)

        own = self._known.get(key_name, Remembered())
        is_known = identity in own.stores and own.types.issuperset(app.operations[name].types)
        is_only_there = not own.imported and len(set(map(store_kind, own.stores))) == 1
        is_replaced = any(key_name in each.replaces for each in self._known.values())
        if name != TRACKER and (is_replaced or not (is_known and is_only_there)):
            self._revise(note, app)

    def note_precedent(self, name: str, app: Manifest, precedent: Precedent) -> None:
        """Remember the operation's new precedent. Call this once its key has committed."""

        def note(known: RememberedOperations) -> None:
            remember(known, app, name).precedent = precedent

        self._revise(note, app)

    def note_import(self, name: str, app: Manifest, store: KeyStore) -> None:
        """Remember that keys were imported, so the operation has those of any that it replaces."""
        identity = store.identity()

        def note(known: RememberedOperations) -> None:
            own = _take_over(known, app, name)
            if identity not in own.stores:
                own.imported = identity

        # With no memory yet, the deploy that starts it knows more, and finds these keys too.
        if name != TRACKER and self._control.read(_ITEM):
            self._revise(note, app)

    def release(self, name: str, app: Manifest) -> None:
        """End every hold on this operation, or on those of this `grants`, on a person's word."""

        def note(known: RememberedOperations) -> None:
            conflicts = find_conflicts(known, app)
            for operation in app.named(name):
                own = _take_over(known, app, operation.name)
                if operation.name in conflicts:
                    own.released_at = to_millis(self._control.dynamo.clock.now())
                for old_name, old in known.items():
                    if not {old_name, *old.names}.isdisjoint(operation.replaces):
                        own.replaces.add(old_name)
                        old.precedent = None
                if own.places or operation.replaces:
                    own.accept_store(kind_of_store(app, operation.name))

        self._revise(note, app)

    def _revise(self, change: Callable[[RememberedOperations], None], app: Manifest) -> None:
        def changed(text: str | None) -> str:
            known = load(text)
            if text is None:
                add_what_is_stored(known, self._control, self._reader, app, None)
            add_precedents(known, self._reader)
            change(known)
            for each in known.values():  # what is new has no earlier release's rows to search
                each.keeps_precedent = True
            return dump(known)

        self._known = load(self._control.revise(_ITEM, changed))


def _learn(known: RememberedOperations, app: Manifest) -> None:
    """Add the running app to the memory.

    That includes operations that have yet to commit, so that a rollback never looks like a rename.
    """
    conflicts = find_conflicts(known, app)
    names = app.operations.keys() - conflicts.keys() - {TRACKER}
    running = {app.operations[name].key_name: remember(known, app, name) for name in names}
    for name, conflict in conflicts.items():
        for old_name in conflict.stands_for:  # so that a rollback takes over what waits for it
            known[old_name].names.add(name)
    for name in known.keys() & app.retired:  # a `grants` that is gone on purpose
        known[name].supersedes -= running.keys()
    for name in app.retired:
        named = [each for key_name, each in known.items() if name in (key_name, *each.names)]
        for each in named or [known.setdefault(name, Remembered())]:
            each.retired = True

    # Two operations that have run side by side do different work, and so do a retired one and its
    # successor. Either may later stay without the other, and that is no rename.
    for name, own in running.items():
        for other_name, other in known.items():
            is_other_work = other.retired or (other_name in running and other is not own)
            if is_other_work and (not other.types or overlap(own.types, other.types)):
                own.may_outlive.add(other_name)
                other.may_outlive.add(name)


def _take_over(known: RememberedOperations, app: Manifest, name: str) -> Remembered:
    """Accept the operation as it is now, in place of its earlier forms and of what is gone."""
    replaced = missing_operations(known, app, name)
    own = remember(known, app, name)
    own.replaces.update(replaced)
    own.precedent = None
    for other in known.values():
        other.supersedes.discard(app.operations[name].key_name)
    return own
