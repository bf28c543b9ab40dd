"""Which events an operation is for."""

from collections.abc import Callable
from dataclasses import dataclass

from stripe_inbox._app.event import Event
from stripe_inbox._core.facts import Fact
from stripe_inbox._keys.encoding import KeyValue

Condition = Callable[[Event], object]
# Wider than `KeyValue`, so that `event.customer` type-checks. A None fails when it is met.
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
    facts: tuple[Fact, ...] = ()  # which say how to find its objects without their events
    narrowed_to: tuple[str, ...] = ()  # the only session mode or billing reasons that it takes
