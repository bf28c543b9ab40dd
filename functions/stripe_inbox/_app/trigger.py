"""Which events an operation is for."""

from collections.abc import Callable
from dataclasses import dataclass

from stripe_inbox._app.event import Event
from stripe_inbox._core.facts import Fact
from stripe_inbox._keys.encoding import KeyValue

Condition = Callable[[Event], object]
# This type is wider than `KeyValue`, so that a key of `event.customer` type-checks. A key that
# really is None fails the attempt.
KeyFunction = Callable[[Event], KeyValue | tuple[str | int | None, ...] | None]


def object_id(event: Event) -> str | None:
    """The key that `billing`'s triggers bring."""
    return event.object_id


@dataclass(frozen=True)
class Trigger:
    """Event types that come with their own condition and business key."""

    types: tuple[str, ...]
    when: Condition
    key: KeyFunction
    # The facts that it reports. They say how to find its objects at Stripe without their events.
    facts: tuple[Fact, ...] = ()
    narrowed_to: tuple[str, ...] = ()  # the only session mode or billing reasons that it takes
