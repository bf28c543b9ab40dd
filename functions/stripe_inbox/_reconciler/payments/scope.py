"""Which of an app's operations answer for which of Stripe's objects."""

from collections.abc import Mapping, Sequence

from stripe_inbox._core.event_types import snapshot_twin
from stripe_inbox._core.facts import (
    CREDIT_NOTE_ISSUED,
    CREDIT_NOTE_VOIDED,
    DISPUTE_LOST,
    DISPUTE_PREVENTED,
    DISPUTE_REPAID,
    DISPUTE_WON,
    FACTS,
    PAYMENT_SUCCEEDED,
    PURCHASES,
    REFUND_FAILED,
    REFUND_SUCCEEDED,
    SUBSCRIPTION,
    Fact,
)
from stripe_inbox._core.manifest import TRACKER, Manifest, OperationOutline
from stripe_inbox.errors import ConfigurationError

Scope = Mapping[Fact, Sequence[OperationOutline]]

MONEY = [fact for fact in FACTS.values() if fact.moves_money]
# Each way in which money that went back can be undone, with the fact that it undoes.
UNDOINGS = {
    REFUND_FAILED: REFUND_SUCCEEDED,
    DISPUTE_WON: DISPUTE_LOST,
    DISPUTE_REPAID: DISPUTE_PREVENTED,
    CREDIT_NOTE_VOIDED: CREDIT_NOTE_ISSUED,
}


def to_judge(app: Manifest, operation: str | None = None) -> Scope:
    """The operations that each kind of payment is judged by, of all or of the one that is named.

    Where some have `fulfils=True`, only they count. Otherwise a payment would look fine just
    because its receipt was sent. Failing those, the ones keyed by a trigger count.
    """
    scope, asked = {}, _asked_for(app, operation)
    for fact in MONEY:
        on_it = [each for each in asked if _is_on(each, fact)]
        on_it = [each for each in on_it if each.name == operation or not each.is_unjudged]
        fulfilling = [each for each in on_it if each.fulfils]
        scope[fact] = fulfilling or [o for o in on_it if o.keyed_on_id or o.name == operation]
    return _without_empty(scope)


def to_verify(app: Manifest, operation: str | None = None) -> Scope:
    """All that `verify` and the daily check read. A kind may have no operation.

    An app that takes one kind of purchase is asked about every kind, since the payment that no
    operation takes is the one that nothing else would notice.
    """
    scope = dict(to_judge(app, operation))
    for fact in (fact for fact in PURCHASES if operation is None and fact not in scope):
        # With nothing better to go by, an operation with a key of its own takes the payment.
        on_it = (o for o in app.operations.values() if _is_on(o, fact) and not o.is_unjudged)
        if named := [each for each in on_it if _names_a_type_of(each, fact)]:
            scope[fact] = named
    if operation is None and scope.keys() & PURCHASES:
        scope = {fact: scope.get(fact, []) for fact in MONEY if fact in scope or fact in PURCHASES}
    for undoing, fact in UNDOINGS.items():
        scope[undoing] = [each for each in scope.get(fact, ()) if each.group]
    scope[SUBSCRIPTION] = [each for each in _asked_for(app, operation) if each.name == TRACKER]
    return {fact: found for fact, found in scope.items() if found or fact in PURCHASES}


def to_run(app: Manifest, operation: str | None = None) -> Scope:
    """The operations that may run on an object that was fetched from Stripe, by fact.

    Only those with a trigger's own key are safe. Any other key might hold the event's id, and be
    new.
    """
    safe = [each for each in _asked_for(app, operation) if each.acts_once_per_fact]
    listed = (fact for fact in FACTS.values() if fact.path)
    return _without_empty({fact: [o for o in safe if fact.name in o.facts] for fact in listed})


def takes_bare_intents_only(scope: Scope) -> bool:
    """Whether only a `grants` takes payment intents, so those that paid an invoice are left out."""
    return all(each.group for each in scope.get(PAYMENT_SUCCEEDED, ()))


def _is_on(operation: OperationOutline, fact: Fact) -> bool:
    """Whether the operation is for this fact: by its trigger's facts, or else by event type.

    The trigger is the better guide, since two facts can share event types.
    """
    if operation.facts:
        return fact.name in operation.facts
    return any(map(operation.takes, fact.types))


def _names_a_type_of(operation: OperationOutline, fact: Fact) -> bool:
    """Whether the operation lists one of the fact's event types by name.

    An operation on a pattern, such as a log of "*", says nothing of what it is for.
    """
    return any(snapshot_twin(each) in fact.types for each in operation.types)


def _asked_for(app: Manifest, name: str | None) -> list[OperationOutline]:
    if name is None:
        return list(app.operations.values())
    if named := app.named(name):
        return named
    known = ", ".join(dict.fromkeys(each.public_name for each in app.operations.values()))
    raise ConfigurationError(
        f"The deployed app has no operation {name!r}. It has: {known or 'none'}."
    )


def _without_empty(scope: Scope) -> Scope:
    return {fact: operations for fact, operations in scope.items() if operations}
