"""What `setup` asks Stripe to send, and `doctor` expects it to."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from stripe_inbox._clients.endpoints import Endpoint
from stripe_inbox._clients.stripe import StripeGateway, known_event_types, known_thin_types
from stripe_inbox._core.event_types import (
    SYNCHRONOUS,
    matches,
    thin_twin,
    unknown_types,
)
from stripe_inbox._core.manifest import Manifest
from stripe_inbox.cli._secret import api_key_from
from stripe_inbox.cli._target import Target

KEY_VARIABLE = "STRIPE_API_KEY"
_TIMEOUT_SECONDS = 30


def writing_gateway(target: Target) -> StripeGateway:
    """A Stripe client that may change endpoints: with STRIPE_API_KEY if set, else the stored key.

    The variable comes first so that the stored key, which Lambdas can read, needs no such right.
    """
    stripe = replace(target.runtime.stripe, timeout=_TIMEOUT_SECONDS)
    if pasted := os.environ.get(KEY_VARIABLE):
        key = api_key_from(pasted, KEY_VARIABLE, livemode=target.runtime.settings.livemode)
        return replace(stripe, api_key=lambda: key)
    return stripe


def how_to_change_version(endpoint: Endpoint) -> str:
    """Advice on moving to another API version without deleting the endpoint.

    Deleting it would drop the deliveries that Stripe is retrying, and all events until there is a
    new one.
    """
    if endpoint.source:
        return "Keep it on until the stack is deployed with a new destination's event source."
    return (
        "Keep it on, and in Stripe add an endpoint with the new version for the same URL and "
        "`?v=2`. Store its secret with `stripe-inbox secret --name v2`, and disable the old one "
        "once the new one delivers."
    )


def warnings_about(app: Manifest, endpoints: Sequence[Endpoint]) -> Iterator[tuple[str, str]]:
    """Yield each problem with the app's event types, and its remedy.

    `endpoints` are those that send one account's events.
    """
    if unknown := unknown_types(app.types, known_event_types() | known_thin_types()):
        problem = f"stripe-inbox knows no type like {', '.join(unknown)}."
        yield problem, "Check the spelling in `on=`, or upgrade stripe-inbox."
    if named := [each for each in SYNCHRONOUS if each in app.types]:
        problem = f"Stripe wants a decision in the answer to {named[0]}, and the inbox gives none."
        yield problem, "Handle it at an endpoint of your own."
    enabled = [each for each in endpoints if each.enabled]
    thin = {name for each in enabled if each.thin for name in each.types}
    snapshot = {name for each in enabled if not each.thin for name in each.types}
    both = (name for name in known_event_types() if thin_twin(name) in thin)
    twice = {op for name in both if matches(snapshot, name) for op in app.blind_to_twins(name)}
    if twice:
        problem = f"Snapshot and thin twins both reach {', '.join(sorted(twice))}."
        yield problem, "If `key=` holds the event's id, it runs twice: subscribe to one kind."
