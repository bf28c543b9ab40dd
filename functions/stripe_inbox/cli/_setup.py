"""`stripe-inbox setup`: create or update the Stripe endpoint that sends the app's events."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from os import environ
from typing import Annotated

import typer

from stripe_inbox._clients import PATIENT
from stripe_inbox._clients.endpoints import (
    DESTINATIONS,
    ENDPOINTS,
    WITH_URL,
    Endpoint,
    Endpoints,
    PartnerSource,
)
from stripe_inbox._clients.secrets import is_signing_secret
from stripe_inbox._clients.stripe import API_VERSION, Json, Pages, StripeGateway
from stripe_inbox._core.envelope import dig
from stripe_inbox._core.event_types import is_thin
from stripe_inbox._reconciler.subscribed import unsent_types, wanted_types
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._output import note, print_fields, print_json, say
from stripe_inbox.cli._secret import StripeSecrets, rotated
from stripe_inbox.cli._subscribing import (
    KEY_VARIABLE,
    how_to_change_version,
    warnings_about,
    writing_gateway,
)
from stripe_inbox.cli._target import Target, find_target
from stripe_inbox.errors import (
    ConfigurationError,
    NoApiKeyError,
    StripeInboxError,
    StripeUnavailableError,
)


def setup(
    thin: Annotated[
        bool, typer.Option("--thin", help="The destination for thin events, not snapshots.")
    ] = False,
    eventbridge: Annotated[
        bool, typer.Option("--eventbridge", help="Have Stripe send to EventBridge, not the URL.")
    ] = False,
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
    stripe = writing_gateway(target)
    if not stripe.has_key:
        raise NoApiKeyError(
            f"This needs a Stripe API key that may write webhook endpoints. Set {KEY_VARIABLE}, "
            "or store one with `stripe-inbox secret --api-key`."
        )
    asked = _Setup(target, stripe, thin, eventbridge, connect, api_version)
    plan = asked.plan()
    names = [] if eventbridge else list(asked.secrets.signing_secrets())
    if not as_json:
        _print(plan)
    for warning in (warnings := _warnings(target, plan)):
        note(warning)

    endpoint = plan.existing
    if plan.action != "none" and not dry_run:
        key = KEY_VARIABLE if environ.get(KEY_VARIABLE) else "the stored API key"
        options.confirm(f"This {plan.action}s a {target.mode} endpoint, with {key}.", yes=yes)
        endpoint = asked.update(endpoint, plan.wanted) if endpoint else asked.create(plan.wanted)

    source = endpoint.source if endpoint else None
    if as_json:
        print_json(
            {
                "action": plan.action,
                "id": endpoint and endpoint.id,
                "url": plan.wanted.url,
                "event_source": source and source.name,
                "thin": thin,
                "connect": connect,
                "api_version": plan.wanted.api_version,
                "types": sorted(plan.wanted.types),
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
    if endpoint and source and source.name != target.deployment.event_source:
        (note if as_json else say)(
            f'Give StripeInbox event_source="{source.name}", and deploy within 7 days of '
            f"{endpoint.created:%F}. After that AWS deletes the source."
        )
    if plan.existing and plan.existing.lacks_secret(names, plan.others):
        raise ConfigurationError(
            f"The signing secret of {plan.existing.id} is not stored, and Stripe's API gives it "
            "only at creation. Reveal it on the endpoint's page in Stripe, and store it with "
            f"`stripe-inbox secret --name {plan.existing.secret_name}`."
        )


@dataclass(frozen=True)
class _Plan:
    existing: Endpoint | None
    wanted: Endpoint
    others: list[Endpoint]  # that lead to this inbox

    @property
    def action(self) -> str:
        if self.existing is None:
            return "create"
        return "none" if self.existing == self.wanted else "update"

    @property
    def added(self) -> list[str]:
        return sorted(self.wanted.types.difference(self.existing.types if self.existing else ()))

    @property
    def removed(self) -> list[str]:
        return sorted(self.existing.types - self.wanted.types) if self.existing else []


@dataclass(frozen=True)
class _Setup:
    target: Target
    stripe: StripeGateway
    thin: bool
    eventbridge: bool
    connect: bool
    api_version: str | None

    @cached_property
    def secrets(self) -> StripeSecrets:
        return StripeSecrets(self.target.runtime)

    def plan(self) -> _Plan:
        self._check_options()
        new, listed = self._new, self._listed()
        existing = self._among(listed)
        others = [each for each in listed.of(self.target.deployment) if each is not existing]
        if existing is None:
            return _Plan(None, new, others)
        if self.api_version not in (None, existing.api_version):
            raise ConfigurationError(
                f"{existing.id} sends events in {existing.api_version or 'the default version'}, "
                f"and Stripe cannot change that. {how_to_change_version(existing)}"
            )
        return _Plan(existing, replace(existing, enabled=True, types=new.types), others)

    def create(self, wanted: Endpoint) -> Endpoint:
        """Create the endpoint at Stripe, and store its signing secret.

        If the secret cannot be stored, the endpoint is deleted again, since the inbox would refuse
        all that it sent.
        """
        try:
            created = self._post(wanted)
            endpoint = Endpoint.from_stripe(created)
        except (StripeUnavailableError, KeyboardInterrupt):
            if not wanted.source:
                self._take_back(None)  # Stripe may have made it, and only the answer was lost.
            raise
        if not endpoint.source:
            try:
                self._store_secret(wanted.secret_name, created)
            except BaseException:
                self._take_back(endpoint)
                raise
        return endpoint

    def update(self, endpoint: Endpoint, wanted: Endpoint) -> Endpoint:
        enable = {} if endpoint.is_v2 else {"disabled": False}
        changed = self.stripe.post(endpoint.path, enabled_events=sorted(wanted.types), **enable)
        if endpoint.is_v2 and not endpoint.enabled:
            changed = self.stripe.post(f"{endpoint.path}/enable")
        return Endpoint.from_stripe(changed)

    def _check_options(self) -> None:
        if self.api_version is not None and self.thin:
            raise ConfigurationError("Thin events have no API version. Leave out --api-version.")
        if self.api_version is not None and not self.stripe.at_version(self.api_version).version:
            raise ConfigurationError(f"--api-version takes a version such as {API_VERSION}.")
        if self.eventbridge and self.target.deployment.forwarder:
            raise ConfigurationError("--eventbridge needs a stack on AWS, and this one is local.")
        if self.target.deployment.event_source and not self.eventbridge:
            note("This inbox has an event_source. To change what that sends, pass --eventbridge.")

    @cached_property
    def _new(self) -> Endpoint:
        target, now = self.target, self.target.runtime.clock.now()
        types = wanted_types(target.manifest, thin=self.thin)
        if not types:
            kind, other = ("thin", "without") if self.thin else ("snapshot", "with")
            remedy = "Check each `on=`, and deploy again."
            if wanted_types(target.manifest, thin=not self.thin):
                remedy = (
                    f"Its types need an event destination of their own: run this {other} --thin."
                )
            raise ConfigurationError(f"The deployed app handles no {kind} event type. {remedy}")
        return Endpoint(
            id="new",
            name=f"stripe-inbox {target.stack}/{target.name}",
            url=None if self.eventbridge else target.deployment.webhook_url,
            source=self._new_source() if self.eventbridge else None,
            created=now,
            updated=now,
            enabled=True,
            thin=self.thin,
            own=self.eventbridge or not self.connect,  # an inbox has only one event source
            connect=self.connect,
            types=frozenset(types),
            api_version=None if self.thin else self.api_version or API_VERSION,
        )

    def _new_source(self) -> PartnerSource:
        session = self.target.runtime.session
        account = session.client("sts", config=PATIENT).get_caller_identity()["Account"]
        return PartnerSource("", account, session.region_name, "pending")

    def _listed(self) -> Endpoints:
        runtime = self.target.runtime
        listed = Endpoints.read(Pages(self.stripe, runtime.clock, runtime.random))
        listed.require(DESTINATIONS if self._new.is_v2 else ENDPOINTS)
        return listed

    def _among(self, listed: Endpoints) -> Endpoint | None:
        def unfitness(each: Endpoint) -> tuple[bool, ...]:
            other_version = self.api_version not in (None, each.api_version)
            return not each.leads_to(self.target.deployment), other_version, not each.enabled

        return min(filter(self._is_the_one, listed.listed), key=unfitness, default=None)

    def _is_the_one(self, found: Endpoint) -> bool:
        new, leads_here = self._new, found.leads_to(self.target.deployment)
        if found.thin != new.thin or not (found.connect if self.connect else found.own):
            return False
        if not (found.source and new.source):
            return leads_here and not (found.source or new.source)
        # Until the stack is deployed with it, a source is known by its destination's name.
        place = (found.name, found.source.account, found.source.region)
        is_ours = leads_here or place == (new.name, new.source.account, new.source.region)
        return is_ours and found.source.status != "deleted"

    def _post(self, new: Endpoint) -> Json:
        types = sorted(new.types)
        if not new.is_v2:
            about = {"api_version": new.api_version, "description": new.name}
            return self.stripe.post(
                ENDPOINTS, url=new.url, enabled_events=types, connect=new.connect, **about
            )
        fields: Json = {
            "name": new.name,
            "event_payload": "thin" if new.thin else "snapshot",
            "enabled_events": types,
        }
        if new.connect:
            fields["events_from"] = ["@self", "@accounts"] if new.own else ["@accounts"]
        if new.api_version:
            fields["snapshot_api_version"] = new.api_version
        if new.source:
            aws = {"aws_account_id": new.source.account, "aws_region": new.source.region}
            fields |= {"type": "amazon_eventbridge", "amazon_eventbridge": aws}
        else:
            fields |= {"type": "webhook_endpoint", "webhook_endpoint": {"url": new.url}}
            fields["include"] = ["webhook_endpoint.signing_secret", WITH_URL]
        return self.stripe.post(DESTINATIONS, **fields)

    def _store_secret(self, name: str, created: Json) -> None:
        secret = created.get("secret") or dig(created, "webhook_endpoint", "signing_secret")
        if not is_signing_secret(str(secret)):
            raise StripeUnavailableError(
                "Stripe's answer holds no signing secret. Check any proxy."
            )
        self.secrets.save_signing_secrets(rotated(self.secrets.signing_secrets(), name, secret))

    def _take_back(self, endpoint: Endpoint | None) -> None:
        with suppress(StripeInboxError):
            if endpoint := endpoint or self._among(self._listed()):
                self.stripe.delete(endpoint.path)
                note("The new endpoint's secret was not stored, so the endpoint was deleted again.")
            return
        if endpoint:
            note(f"The secret of {endpoint.id} was not stored. Delete that endpoint in Stripe.")


def _warnings(target: Target, plan: _Plan) -> list[str]:
    wanted, app = plan.wanted, target.manifest
    beside = [each for each in plan.others if (each.own if wanted.own else each.connect)]
    warnings = []
    if unsent := unsent_types(app, [wanted, *beside]):
        flag = " --thin" if all(map(is_thin, unsent)) else ""
        warnings.append(
            f"These need an event destination of their own: {', '.join(unsent)}. Run "
            f"`stripe-inbox setup{flag}` too."
        )
    return warnings + [" ".join(each) for each in warnings_about(app, [wanted, *beside])]


def _print(plan: _Plan) -> None:
    wanted, source = plan.wanted, plan.wanted.source
    whose = ["your account"] * wanted.own + ["connected accounts"] * wanted.connect
    is_disabled = plan.existing and not plan.existing.enabled
    print_fields(
        {
            "Endpoint": wanted.id,
            "URL": wanted.url,
            "EventBridge": source and f"account {source.account}, in {source.region}",
            "Events of": " and ".join(whose),
            "API version": "none, for thin events"
            if wanted.thin
            else wanted.api_version or "not pinned",
            "Status": "disabled, to be enabled" if is_disabled else None,
            "Add": ", ".join(plan.added) or None,
            "Remove": ", ".join(plan.removed) or None,
        }
    )
