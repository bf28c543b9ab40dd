"""Which of an app's operations answer for which of Stripe's objects."""

from collections.abc import Mapping, Sequence

from stripe_inbox._core.event_types import matches
from stripe_inbox._core.facts import FACTS, Fact
from stripe_inbox._core.settings import Manifest, grants_family
from stripe_inbox.errors import ConfigurationError

Scope = Mapping[Fact, Sequence[str]]

MONEY = [fact for fact in FACTS.values() if fact.moves_money]


def operations_on(app: Manifest, fact: Fact) -> list[str]:
    return [
        name
        for name, types in app.operations.items()
        if fact.name in app.facts.get(name, ())
        or (name not in app.facts and any(matches(types, each) for each in fact.types))
    ]


def to_judge(app: Manifest, operation: str | None = None) -> Scope:
    """A receipt must not vouch for a grant, so `fulfils=True` shuts the others out."""
    scope, asked = {}, app.operations if operation is None else _family(app, operation)
    for fact in MONEY:
        names = [name for name in operations_on(app, fact) if name in asked]
        fulfilling = [name for name in names if name in app.fulfils]
        scope[fact] = fulfilling or [n for n in names if n in app.keyed_on_id or n == operation]
    return _without_empty(scope)


def fulfilling(app: Manifest) -> Scope:
    return {fact: names for fact, names in to_judge(app).items() if names[0] in app.fulfils}


def to_run(app: Manifest, operation: str | None = None) -> Scope:
    """What may run on a fetched object. Any other key might hold the event's id, and be new."""
    safe = app.keyed_on_objects
    if operation is not None:
        safe &= set(_family(app, operation))
    return _without_empty(
        {
            fact: [name for name, own in app.facts.items() if fact.name in own and name in safe]
            for fact in FACTS.values()
            if fact.path
        }
    )


def name_of(app: Manifest, operation: str) -> str:
    """As the user knows it: a `grants` is three operations under one name."""
    return next((name for name in app.grants if operation in grants_family(name)), operation)


def key_names(app: Manifest, operation: str) -> list[str]:
    """Every name under which this operation's work may have committed."""
    name = name_of(app, operation)
    replaced = app.grants.get(name, ())
    counterparts = (old + operation.removeprefix(name) for old in replaced)
    return list(dict.fromkeys([app.key_name(operation), *replaced, *counterparts]))


def _family(app: Manifest, operation: str) -> list[str]:
    if operation not in app.operations:
        known = ", ".join(dict.fromkeys(name_of(app, name) for name in app.operations))
        raise ConfigurationError(
            f"The deployed app has no operation {operation!r}. It has: {known or 'none'}."
        )
    return app.family(operation)


def _without_empty(scope: Scope) -> Scope:
    return {fact: names for fact, names in scope.items() if names}
