"""Where Stripe sends events: a webhook endpoint of API v1, or an event destination of v2."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from stripe_inbox._clients.secrets import DEFAULT_SECRET_NAME
from stripe_inbox._clients.stripe import Pages
from stripe_inbox._core.clock import from_millis
from stripe_inbox._core.envelope import dig, unix_seconds
from stripe_inbox._core.settings import Deployment
from stripe_inbox.errors import StripeRequestError, StripeUnavailableError

ENDPOINTS = "/v1/webhook_endpoints"
DESTINATIONS = "/v2/core/event_destinations"
WITH_URL = "webhook_endpoint.url"

_SECRET_NAMES = {  # by whether it is thin, and whether it is for connected accounts
    (False, False): DEFAULT_SECRET_NAME,
    (False, True): "connect",
    (True, False): "thin",
    (True, True): "thin-connect",
}


@dataclass(frozen=True)
class PartnerSource:
    """What Stripe makes in an AWS account for an EventBridge destination."""

    name: str
    account: str
    region: str
    status: str  # `pending` until a bus takes it; `deleted` if none has within 7 days

    @classmethod
    def of(cls, destination: Mapping[str, Any]) -> Self | None:
        if not (found := destination.get("amazon_eventbridge")):
            return None
        arn = str(found.get("aws_event_source_arn"))
        return cls(
            arn.partition("event-source/")[2] or f"aws.partner/stripe.com/{destination['id']}",
            str(found.get("aws_account_id")),
            "".join(arn.split(":")[3:4]),
            str(found.get("aws_event_source_status")),
        )


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """A webhook endpoint or an event destination, in one shape for both of Stripe's APIs."""

    id: str
    name: str | None
    url: str | None
    source: PartnerSource | None
    created: datetime
    updated: datetime
    enabled: bool
    thin: bool
    own: bool  # it gets the account's own events
    connect: bool  # it gets the connected accounts'
    types: frozenset[str]
    api_version: str | None

    @classmethod
    def from_stripe(cls, found: Mapping[str, Any]) -> Self:
        if not (found.get("id") and (found.get("url") or found.get("event_payload"))):
            raise StripeUnavailableError("Stripe's answer is not an endpoint. Check any proxy.")
        scopes = found.get("events_from") or ["@accounts" if found.get("application") else "@self"]
        of_others = [scope.endswith("accounts") for scope in scopes]
        created = unix_seconds(found.get("created"))
        return cls(
            id=found["id"],
            name=found.get("name"),
            url=found.get("url") or dig(found, "webhook_endpoint", "url"),
            source=PartnerSource.of(found),
            created=from_millis(created * 1000),
            updated=from_millis(max(created, unix_seconds(found.get("updated"))) * 1000),
            enabled=found.get("status") != "disabled",
            thin=found.get("event_payload") == "thin",
            own=not all(of_others),
            connect=any(of_others),
            types=frozenset(found.get("enabled_events") or ()),
            api_version=found.get("api_version") or found.get("snapshot_api_version"),
        )

    @property
    def is_v2(self) -> bool:
        """Whether only API v2 can change it."""
        return self.thin or self.source is not None

    @property
    def path(self) -> str:
        return f"{DESTINATIONS if self.is_v2 else ENDPOINTS}/{self.id}"

    @property
    def secret_name(self) -> str:
        return _SECRET_NAMES[self.thin, not self.own]

    def sends(self, event_type: str) -> bool:
        return not self.types.isdisjoint({event_type, "*"})

    def leads_to(self, deployment: Deployment) -> bool:
        if self.source:
            return self.source.name == deployment.event_source
        return (self.url or "").partition("?")[0] == deployment.webhook_url  # a query is ignored

    def lacks_secret(self, names: Iterable[str], beside: Collection["Endpoint"]) -> bool:
        """Whether none of the stored secrets, given by their names, can be this endpoint's.

        A secret under a name of the user's own choosing may be any endpoint's.
        """
        others = set(_SECRET_NAMES.values()) - {self.secret_name}
        if self.own and all(each.is_v2 for each in beside):
            others.discard(DEFAULT_SECRET_NAME)  # where `stripe-inbox secret` puts the only one
        return not self.source and all(name.partition(".")[0] in others for name in names)


@dataclass(frozen=True)
class Endpoints:
    """An account's endpoints and destinations, enabled ones first.

    They come from two lists at Stripe, and an API key may be refused either of them.
    """

    listed: list[Endpoint]
    refusals: Mapping[str, StripeRequestError]  # by path

    @classmethod
    def read(cls, pages: Pages) -> Self:
        by_id: dict[str, Endpoint] = {}
        refusals = {}
        for path, options in {ENDPOINTS: {}, DESTINATIONS: {"include": [WITH_URL]}}.items():
            try:
                for each in map(Endpoint.from_stripe, pages.all(path, after=None, **options)):
                    if each.is_v2 or each.id not in by_id:  # one may be in both lists
                        by_id[each.id] = each
            except StripeRequestError as refusal:
                refusals[path] = refusal
        return cls(sorted(by_id.values(), key=lambda each: not each.enabled), refusals)

    def require(self, path: str) -> None:
        if path in self.refusals:
            raise self.refusals[path]

    def of(self, deployment: Deployment) -> list[Endpoint]:
        return [each for each in self.listed if each.leads_to(deployment)]
