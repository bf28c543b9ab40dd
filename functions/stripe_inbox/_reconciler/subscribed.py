"""The event types that an app needs Stripe to send, and those that its endpoints lack."""

from collections.abc import Sequence
from dataclasses import replace

from stripe_inbox._clients.endpoints import Endpoint
from stripe_inbox._clients.stripe import known_event_types, known_thin_types
from stripe_inbox._core.event_types import enabled_events, is_thin, spelled_out, thin_twin
from stripe_inbox._core.manifest import Manifest


def wanted_types(app: Manifest, *, thin: bool) -> list[str]:
    if thin:
        return spelled_out(app.thin_types, known_thin_types())
    return enabled_events(app.types, known_event_types())


def unsent_types(app: Manifest, endpoints: Sequence[Endpoint]) -> list[str]:
    """The event types that some operation needs, and that no endpoint sends in either form."""

    def is_sent(name: str) -> bool:
        return any(each.sends(name) for each in endpoints if each.thin == is_thin(name))

    unsent, is_thin_only = set(), all(each.thin for each in endpoints)
    for operation in app.operations.values():
        own = Manifest.of(replace(operation, facts=()))  # without the twins, which come below
        for name in (*wanted_types(own, thin=False), *wanted_types(own, thin=True)):
            either = [name, thin_twin(name)] if operation.facts else [name]
            if not any(map(is_sent, either)):
                unsent.add(either[-1] if is_thin_only else name)
    return sorted(unsent)
