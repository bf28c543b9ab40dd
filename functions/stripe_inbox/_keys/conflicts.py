"""Why an operation may not run, as a pure function of the app and of what is remembered."""

from collections.abc import Callable
from typing import NamedTuple

from stripe_inbox._core.event_types import overlap
from stripe_inbox._core.facts import FACTS
from stripe_inbox._core.manifest import TRACKER, Manifest, OperationOutline, grants_name
from stripe_inbox._keys.remembered import Remembered, RememberedOperations, kind_of_store

_IsHere = Callable[[str, Remembered], bool]  # whether that operation's keys are in the store


class Conflict(NamedTuple):
    """Why an operation is held."""

    reason: str
    stands_for: tuple[str, ...] = ()  # the operations that it may be a new name of


def with_release(reason: str, operation: OperationOutline) -> str:
    """The reason for a hold, and then the command that ends it."""
    return (
        f"{reason} If nothing can be done twice, or you accept that, run "
        f"`stripe-inbox release --operation {operation.public_name}`."
    )


def changed_key(name: str, event_id: str) -> str:
    return (
        f"{name!r} is held: its key= now gives another key for {event_id}, which it has handled, "
        f"so it could do its work again. Change key= back, or {_import_keys(name)}."
    )


def lost_keys(name: str, whose: str) -> str:
    return (
        f"{name!r} is held: the keys of {whose!r} are gone, as when their table is emptied or made "
        "again, so it could do its work again. Restore the table, or put the keys back with "
        f"`stripe-inbox keys import --operation {grants_name(name)}`."
    )


def changed_object(operation: OperationOutline, own: Remembered) -> str | None:
    """Why it is held, if its keys are the ids of a kind of object that it no longer takes."""
    precedent = own.precedent
    if not precedent or not (kind := precedent.object_kind):
        return None
    of_kind = [each for fact in FACTS.values() if fact.object == kind for each in fact.types]
    if overlap(operation.types, [*precedent.types, *of_kind, f"{kind}.*"]):
        return None
    return (
        f"{operation.name!r} is held: its keys hold {kind} ids, and its on= now takes another kind "
        f"of object, so it could do its work again for each payment. Change on= back, or "
        f"{_import_keys(operation.name)} with the new objects' ids."
    )


def find_conflicts(known: RememberedOperations, app: Manifest) -> dict[str, Conflict]:
    """The conflict of each operation that has one, judging its store only by its kind."""

    def by_kind(name: str) -> Conflict | None:
        kind = kind_of_store(app, name)
        return find_conflict(known, app, name, lambda _, each: each.may_be_in(kind))

    found = {name: by_kind(name) for name in app.operations if name != TRACKER}
    return {name: conflict for name, conflict in found.items() if conflict}


def find_conflict(
    known: RememberedOperations, app: Manifest, name: str, is_here: _IsHere
) -> Conflict | None:
    """Why this operation could repeat work that was done, or None if it is safe to run.

    It could if it was replaced and rolled back, now takes another kind of object, has moved to a
    database without its keys, or looks like a renamed operation that does not say so.
    """
    operation = app.operations[name]
    purchase = operation.public_name  # of a `grants`, whose refunds would miss the same keys
    if purchase != name and (held := find_conflict(known, app, purchase, is_here)):
        return held
    own = known.get(operation.key_name, Remembered())
    import_keys = _import_keys(name)
    if successor := _successor(known, app, operation):
        return Conflict(
            f"{name!r} is held: the grants {successor!r} has replaced it, and keeps keys that this "
            f"code cannot see, so it could grant again. Deploy the grants again, or {import_keys}."
        )
    if (operation.keyed_on_id or operation.group) and (reason := changed_object(operation, own)):
        return Conflict(reason)
    if own.places and not is_here(operation.key_name, own):
        return Conflict(
            f"{name!r} is held: it has moved to another database, which lacks its keys, so it "
            f"could do its work again. Move it back, or {import_keys}."
        )
    replaced = operation.replaces if purchase == name else ()
    accounted_for = {name, *replaced, *own.replaces}
    for old_name in replaced:  # it looks for their keys in its own store
        old = known.get(old_name, Remembered())
        if old.places and not own.places and not is_here(old_name, old):
            return Conflict(
                f"{name!r} is held: the keys of {old_name!r}, which it replaces, are in another "
                f"database. Give it the same store=, or {import_keys}."
            )
        for first, each in known.items():
            if each.places and old_name in each.names and first not in accounted_for:
                return Conflict(
                    f"{name!r} is held: the keys of {old_name!r}, which it replaces, are under its "
                    f'first name. Add "{first}" to formerly=.'
                )
    if not (missing := missing_operations(known, app, name)):
        return None
    gone = " and ".join(map(repr, missing)) + (", which are" if missing[1:] else ", which is")
    formerly = " or ".join(f'formerly="{each}"' for each in missing)
    retire = " and ".join(f'app.retire("{each}")' for each in missing)
    return Conflict(
        f"{name!r} is held: it takes the events of {gone} gone, so it could do that work again. "
        f"If it was renamed, add {formerly}. If it is other work, add {retire}. Or {import_keys}.",
        stands_for=tuple(missing),
    )


def missing_operations(known: RememberedOperations, app: Manifest, name: str) -> list[str]:
    """The operations that were removed without `app.retire`, and whose work this may repeat."""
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


def _successor(
    known: RememberedOperations, app: Manifest, operation: OperationOutline
) -> str | None:
    """The `grants` that took this operation's work over, has committed, and was rolled back."""
    own = known.get(operation.key_name, Remembered())
    if own.precedent and own.precedent.by_grants and not operation.group:
        return grants_name(operation.key_name)  # it had the same name
    accounted_for = {*app.retired, *(each.key_name for each in app.operations.values())}
    for name, other in known.items():
        if operation.key_name in other.supersedes and other.stores and name not in accounted_for:
            return grants_name(name)
    return None


def _import_keys(name: str) -> str:
    return f"pause the inbox, deploy, and run `stripe-inbox keys import --operation {name}`"
