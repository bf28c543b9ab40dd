"""What an earlier deploy left on a row: operations that were renamed, narrowed or removed since."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import replace

from stripe_inbox._app.app import App
from stripe_inbox._core.event_types import matches, snapshot_twin
from stripe_inbox._core.manifest import OperationOutline
from stripe_inbox._inbox.row import Row
from stripe_inbox._keys.remembered import Remembered
from stripe_inbox._pipeline.attempt import Attempt
from stripe_inbox._pipeline.recovery import CommitRecovery
from stripe_inbox.errors import Skip


def unfinished(app: App, attempt: Attempt, remembered: Mapping[str, Remembered]) -> list[str]:
    """The names of the operations that this attempt must deal with.

    First come those that the event is for, then those that an earlier deploy left open on the row,
    then those that may have committed unrecorded. It also moves a renamed operation's record to its
    new name, and updates `attempt.in_doubt`.
    """
    records = attempt.records
    done = {name for name, record in records.items() if record.outcome.is_done}
    current = []
    for name, spec in app.operations.items():
        key_name = spec.outline.key_name
        former = {key_name, *remembered.get(key_name, Remembered()).names} - app.operations.keys()
        for old in (former & records.keys()) - done:  # it carries on under its new name
            records.setdefault(name, replace(records.pop(old), name=name))
        if former & done:
            records.pop(name, None)
        elif spec.outline.is_for(attempt.row):
            current.append(name)
        elif name in records.keys() - done and records[name].retry_at is None:
            del records[name]  # it was rejected, and its `on=` has been narrowed since

    accounted_for = done | {app.operations[name].outline.key_name for name in current}
    unrecorded = list(_may_have_committed(app, attempt.row, remembered, done, accounted_for))
    attempt.in_doubt = (attempt.in_doubt | set(unrecorded) - records.keys()) - set(current)
    left_open = [name for name in records if name not in done]
    return list(dict.fromkeys([*current, *left_open, *unrecorded]))


def wind_up(
    app: App,
    attempt: Attempt,
    name: str,
    remembered: Mapping[str, Remembered],
    recovery: CommitRecovery,
) -> None:
    """Settle an operation that has left the app, or that no longer takes this event.

    If it committed, its messages are sent and the commit is recorded. If it has left the app with
    its work undone, the row stays open for a rollback to bring it back, unless it was retired.
    """
    spec = app.operations.get(name)
    first_name = next((key_name for key_name, old in remembered.items() if name in old.names), name)
    operation = spec.outline if spec else OperationOutline(name=name, formerly=first_name)
    if recovery.finds_commit_of_former(operation):
        return

    was_retired = remembered.get(operation.key_name, Remembered()).retired
    is_retired = was_retired or not app.retired.isdisjoint({name, operation.key_name})
    was_owed = name not in attempt.in_doubt
    could_not_look = all(store.commits_with_row for store in app.stores())
    cannot_tell = could_not_look and (name in attempt.records or attempt.lost_workers)
    if spec or not (was_owed or (cannot_tell and not is_retired)):
        attempt.records.pop(name, None)
    elif is_retired:
        attempt.record_error(name, Skip("The operation was retired."))
    else:
        attempt.record_missing(name)


def _may_have_committed(
    app: App,
    row: Row,
    remembered: Mapping[str, Remembered],
    done: Set[str],
    accounted_for: Set[str],
) -> Iterator[str]:
    """The operations that once took such a row, and whose commit may have gone unrecorded."""
    present_names = {spec.outline.key_name: name for name, spec in app.operations.items()}
    for key_name, old in remembered.items():
        names = {key_name, *old.names}
        if (
            old.has_keys_elsewhere
            and any(matches(old.types, each) for each in (row.type, snapshot_twin(row.type)))
            and (not row.only or not names.isdisjoint(row.only))
            and key_name not in accounted_for
            and done.isdisjoint(names)
        ):
            yield present_names.get(key_name, key_name)
