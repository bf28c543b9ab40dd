"""Which of an app's operations answer for which of Stripe's objects."""

from collections.abc import Mapping, Sequence

from stripe_inbox._core.facts import FACTS, PAYMENT_SUCCEEDED, Fact
from stripe_inbox._core.manifest import Manifest, OperationOutline
from stripe_inbox.errors import ConfigurationError

Scope = Mapping[Fact, Sequence[OperationOutline]]

MONEY = [fact for fact in FACTS.values() if fact.moves_money]


def to_judge(app: Manifest, operation: str | None = None) -> Scope:
    """The operations that each kind of payment is judged by, of all or of the one that is named.

    Where some have `fulfils=True`, only they count. Otherwise a payment would look fine just
    because its receipt was sent.
    """
    scope, asked = {}, _asked_for(app, operation)
    for fact in MONEY:
        on_it = [each for each in asked if _is_on(each, fact)]
        fulfilling = [each for each in on_it if each.fulfils]
        scope[fact] = fulfilling or [o for o in on_it if o.keyed_on_id or o.name == operation]
    return _without_empty(scope)


def fulfilling(app: Manifest) -> Scope:
    return {fact: judged_by for fact, judged_by in to_judge(app).items() if judged_by[0].fulfils}


def to_run(app: Manifest, operation: str | None = None) -> Scope:
    """What may run on a fetched object. Any other key might hold the event's id, and be new."""
    safe = [each for each in _asked_for(app, operation) if each.acts_once_per_fact]
    listed = (fact for fact in FACTS.values() if fact.path)
    return _without_empty({fact: [o for o in safe if fact.name in o.facts] for fact in listed})


def takes_bare_intents_only(scope: Scope) -> bool:
    """A `grants` leaves a payment intent that paid an invoice to that invoice."""
    return all(each.group for each in scope.get(PAYMENT_SUCCEEDED, ()))


def _is_on(operation: OperationOutline, fact: Fact) -> bool:
    """A trigger names its facts, since two facts can share event types. A list of types cannot."""
    if operation.facts:
        return fact.name in operation.facts
    return any(map(operation.takes, fact.types))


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
