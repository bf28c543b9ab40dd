"""`stripe-inbox setup`"""

import os
from dataclasses import dataclass, replace
from typing import Annotated

import typer

from stripe_inbox._clients.endpoints import Endpoint, endpoints_at, lacks_secret, secret_name
from stripe_inbox._clients.stripe import Pages, StripeGateway, known_event_types, sdk_api_version
from stripe_inbox._core.event_types import enabled_events, is_thin, unknown_types
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._output import note, print_fields, print_json, say
from stripe_inbox.cli._secret import StripeSecrets, api_key_from, rotated
from stripe_inbox.cli._target import Target, find_target
from stripe_inbox.errors import ConfigurationError, NoApiKeyError, StripeInboxError

_ENDPOINTS = "/v1/webhook_endpoints"
_KEY_VARIABLE = "STRIPE_API_KEY"
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class _Plan:
    existing: Endpoint | None
    connect: bool
    types: frozenset[str]
    api_version: str | None

    @property
    def action(self) -> str:
        if self.existing is None:
            return "create"
        return "none" if self.existing.enabled and self.existing.types == self.types else "update"

    @property
    def added(self) -> list[str]:
        return sorted(self.types - self.existing.types if self.existing else self.types)

    @property
    def removed(self) -> list[str]:
        return sorted(self.existing.types - self.types) if self.existing else []


def setup(
    connect: Annotated[
        bool, typer.Option("--connect", help="The endpoint for connected accounts' events.")
    ] = False,
    api_version: Annotated[
        str | None,
        typer.Option(
            metavar="VERSION", show_default="the Stripe SDK's", help="For a new endpoint's events."
        ),
    ] = None,
    stack: options.Stack = None,
    inbox: options.InboxName = None,
    as_json: options.Json = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
) -> None:
    """Create or update the Stripe endpoint for the types that the app handles.

    It stores a new endpoint's signing secret. It uses STRIPE_API_KEY if that is set, and the
    stored API key if not.
    """
    target = find_target(stack, inbox)
    stripe, stripe_secrets = _stripe(target), StripeSecrets(target.runtime)
    plan = _plan(target, stripe, connect=connect, api_version=api_version)
    names = list(stripe_secrets.signing_secrets())
    if not as_json:
        _print(target, plan)
    for warning in (warnings := _warnings(target)):
        note(warning)

    endpoint = plan.existing
    if plan.action != "none" and not dry_run:
        key = _KEY_VARIABLE if os.environ.get(_KEY_VARIABLE) else "the stored API key"
        options.confirm(f"This {plan.action}s a {target.mode} endpoint, with {key}.", yes=yes)
        endpoint = (
            _update(stripe, endpoint, plan)
            if endpoint
            else _create(stripe, stripe_secrets, target, plan)
        )

    if as_json:
        print_json(
            {
                "action": plan.action,
                "id": endpoint and endpoint.id,
                "url": target.deployment.webhook_url,
                "connect": connect,
                "api_version": plan.api_version,
                "types": sorted(plan.types),
                "added": plan.added,
                "removed": plan.removed,
                "warnings": warnings,
                "dry_run": dry_run,
            }
        )
    elif plan.action == "none":
        say("The endpoint is up to date.")
    elif dry_run or endpoint is None:
        say(f"Dry run. This would {plan.action} the endpoint.")
    else:
        say(f"{plan.action.title()}d {endpoint.id}. Check it with `stripe-inbox doctor`.")
    if plan.existing and lacks_secret(names, connect=connect):
        raise ConfigurationError(
            f"The signing secret of {plan.existing.id} is not stored, and Stripe's API gives it "
            "only at creation. Reveal it on the endpoint's page in Stripe, and store it with "
            f"`stripe-inbox secret --name {secret_name(connect=connect)}`."
        )


def _stripe(target: Target) -> StripeGateway:
    stripe = replace(target.runtime.stripe, timeout=_TIMEOUT_SECONDS)
    if pasted := os.environ.get(_KEY_VARIABLE):
        # So that the stored key, which Lambdas can read, needs no right to change endpoints.
        key = api_key_from(pasted, _KEY_VARIABLE, livemode=target.runtime.settings.livemode)
        return replace(stripe, api_key=lambda: key)
    if not stripe.has_key:
        raise NoApiKeyError(
            f"This needs a Stripe API key that may write webhook endpoints. Set {_KEY_VARIABLE}, "
            "or store one with `stripe-inbox secret --api-key`."
        )
    return stripe


def _plan(
    target: Target, stripe: StripeGateway, *, connect: bool, api_version: str | None
) -> _Plan:
    if api_version is not None and stripe.at_version(api_version).version is None:
        raise ConfigurationError(f"--api-version takes a version such as {sdk_api_version()}.")
    types = frozenset(enabled_events(target.manifest.types, known_event_types()))
    if not types:
        problem = "The deployed app handles no snapshot event type, so it needs no such endpoint."
        remedy = " ".join(_warnings(target)) or "Add an operation, and deploy again."
        raise ConfigurationError(f"{problem} {remedy}")
    listed = Pages(stripe, target.runtime.clock, target.runtime.random).all(_ENDPOINTS)
    ours = endpoints_at(target.deployment.webhook_url, listed)
    existing = next((each for each in ours if each.connect == connect), None)
    if existing is None:
        return _Plan(None, connect, types, api_version or sdk_api_version())
    if api_version not in (None, existing.api_version):
        raise ConfigurationError(
            f"{existing.id} sends events in {existing.api_version or 'the default version'}, and "
            "Stripe cannot change that. Delete the endpoint in Stripe, then run this again."
        )
    return _Plan(existing, connect, types, existing.api_version)


def _warnings(target: Target) -> list[str]:
    patterns, warnings = target.manifest.types, []
    if thin := [each for each in patterns if is_thin(each)]:
        warnings.append(
            f"Thin events need an event destination of their own: {', '.join(thin)}. Create it "
            "in Stripe for this URL, and store its secret with `stripe-inbox secret --name thin`."
        )
    if unknown := unknown_types(patterns, known_event_types()):
        warnings.append(
            f"The Stripe SDK knows no type like {', '.join(unknown)}. Check the spelling in "
            "`on=`, or upgrade the SDK."
        )
    return warnings


def _create(
    stripe: StripeGateway, stripe_secrets: StripeSecrets, target: Target, plan: _Plan
) -> Endpoint:
    created = stripe.post(
        _ENDPOINTS,
        url=target.deployment.webhook_url,
        enabled_events=sorted(plan.types),
        api_version=plan.api_version,
        connect=plan.connect,
        description=f"stripe-inbox {target.stack}/{target.name}",
    )
    endpoint = Endpoint.from_stripe(created)
    try:
        name = secret_name(connect=plan.connect)
        stripe_secrets.save_signing_secrets(
            rotated(stripe_secrets.signing_secrets(), name, created["secret"])
        )
    except BaseException:
        _take_back(stripe, endpoint.id)  # the inbox would refuse all that it sends
        raise
    return endpoint


def _take_back(stripe: StripeGateway, endpoint_id: str) -> None:
    try:
        stripe.delete(f"{_ENDPOINTS}/{endpoint_id}")
    except StripeInboxError:
        note(f"The secret of {endpoint_id} was not stored. Delete that endpoint in Stripe.")
    else:
        note("The new endpoint's secret could not be stored, so the endpoint was deleted again.")


def _update(stripe: StripeGateway, endpoint: Endpoint, plan: _Plan) -> Endpoint:
    path = f"{_ENDPOINTS}/{endpoint.id}"
    return Endpoint.from_stripe(
        stripe.post(path, enabled_events=sorted(plan.types), disabled=False)
    )


def _print(target: Target, plan: _Plan) -> None:
    existing = plan.existing
    print_fields(
        {
            "Endpoint": existing.id if existing else "new",
            "URL": target.deployment.webhook_url,
            "Events of": "connected accounts" if plan.connect else "your account",
            "API version": plan.api_version or "not pinned",
            "Status": "disabled, to be enabled" if existing and not existing.enabled else None,
            "Add": ", ".join(plan.added) or None,
            "Remove": ", ".join(plan.removed) or None,
        }
    )
