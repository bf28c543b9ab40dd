"""Keeping an event from running a payment that a person closed without its keys being marked.

Release 0.2.0 marked none, and `close` cannot work out a key of the user's own that no event has
shown. Only a replayed or recovered row, or an object from before the upgrade, pays for the look-up.
"""

from stripe_inbox._core.envelope import Envelope, unix_seconds
from stripe_inbox._core.facts import FACTS, kind_of
from stripe_inbox._core.manifest import Manifest, OperationOutline
from stripe_inbox._inbox.closed import CLOSED_BY_A_PERSON, ClosedPayments
from stripe_inbox._inbox.control import Control
from stripe_inbox._inbox.row import Row
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._pipeline.attempt import Attempt
from stripe_inbox.errors import Skip


def skip_if_closed(
    control: Control,
    app: Manifest,
    operation: OperationOutline,
    attempt: Attempt,
    key: OperationKey,
    upgraded_at: int,
) -> None:
    """Raise `Skip` if a person has closed this event's payment for this operation."""
    row = attempt.row
    predates_upgrade = upgraded_at and _created_at(attempt.body.as_sent()) <= upgraded_at
    if not (row.replayed_at or row.recovered or predates_upgrade) or not _is_judged(
        app, operation, row
    ):
        return
    for each in dict.fromkeys([row.object_id, key.text]):  # a session's key may be its invoice
        closure = ClosedPayments(control).closure(each) if each and kind_of(each) else None
        if closure and closure.covers(operation.names):
            raise Skip(CLOSED_BY_A_PERSON)


def _created_at(event: Envelope) -> int:
    """When its object was made, in Unix milliseconds. A thin event gives only its own time."""
    return 1000 * (unix_seconds(event.object.get("created")) or event.created)


def _is_judged(app: Manifest, operation: OperationOutline, row: Row) -> bool:
    """Whether closing a payment covers this operation.

    Closing gives up what was paid for. It does not stop the payment's receipt or its later states.
    """
    if operation.facts and not any(FACTS[name].moves_money for name in operation.facts):
        return False
    if operation.is_unjudged:
        return False
    others_fulfil = any(each.fulfils and each.takes(row.type) for each in app.operations.values())
    return operation.fulfils or (operation.keyed_on_id and not others_fulfil)
