"""A webhook endpoint, as Stripe has it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from stripe_inbox._clients.secrets import DEFAULT_SECRET_NAME
from stripe_inbox._core.clock import from_millis
from stripe_inbox.errors import StripeUnavailableError

CONNECT_SECRET_NAME = "connect"


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    id: str
    url: str
    created: datetime
    enabled: bool
    connect: bool  # it gets the connected accounts' events, and not the account's own
    types: frozenset[str]
    api_version: str | None

    @classmethod
    def from_stripe(cls, found: Mapping[str, Any]) -> Self:
        if not (found.get("id") and found.get("url")):
            raise StripeUnavailableError("Stripe's answer is not an endpoint. Check any proxy.")
        return cls(
            id=found["id"],
            url=found["url"],
            created=from_millis(int(found.get("created") or 0) * 1000),
            enabled=found.get("status") != "disabled",
            connect=bool(found.get("application")),
            types=frozenset(found.get("enabled_events") or ()),
            api_version=found.get("api_version"),
        )


def endpoints_at(url: str, listed: Iterable[Mapping[str, Any]]) -> list[Endpoint]:
    """Those that deliver to `url`, enabled ones first. The inbox ignores a query string."""
    endpoints = map(Endpoint.from_stripe, listed)
    ours = (each for each in endpoints if each.url.partition("?")[0] == url)
    return sorted(ours, key=lambda each: not each.enabled)


def secret_name(*, connect: bool) -> str:
    return CONNECT_SECRET_NAME if connect else DEFAULT_SECRET_NAME


def lacks_secret(names: Iterable[str], *, connect: bool) -> bool:
    """Whether no stored secret can be this endpoint's. One that the user named may be."""
    others = secret_name(connect=not connect)
    return all(name.partition(".")[0] == others for name in names)
