"""The one module that touches the Stripe SDK."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from random import Random
from typing import Any, Self, TypeVar, get_args
from urllib.parse import quote

import stripe

from stripe_inbox._core.clock import Clock
from stripe_inbox.errors import (
    NoApiKeyError,
    ObjectDeletedError,
    StripeRequestError,
    StripeUnavailableError,
)

Json = dict[str, Any]
T = TypeVar("T")

_TOLERANCE_SECONDS = 300
_PAGE_SIZE = 100
PAGE_SECONDS = 20  # a full page takes Stripe longer than a handler may wait
# No host or dot segment, and no query but a thin event's choice of fields: a path from an event
# can lead nowhere but to one object.
_PATH = re.compile(
    r"/v[12](/(?!\.\.?([/?]|\Z))([A-Za-z0-9_.~-]|%[0-9A-Fa-f]{2})+)+(\?include=[a-z_.]+)?"
)
_RESOURCES = {  # as a restricted key's permissions call them
    "/v1/invoice": "Invoices",
    "/v1/checkout": "Checkout Sessions",
    "/v1/payment_intents": "PaymentIntents",
    "/v1/charges": "Charges and Refunds",
    "/v1/refunds": "Charges and Refunds",
    "/v1/disputes": "Disputes",
    "/v1/credit_notes": "Credit Notes",
    "/v1/subscription": "Subscriptions",
    "/v1/prices": "Prices",
    "/v1/events": "Events",
}
_ACCOUNT = re.compile(r"[A-Za-z0-9_]+(/[A-Za-z0-9_]+)*")
_VERSION = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(\.[a-z]+)?")


def signature_matches(body: bytes, header: str, secret: str) -> bool:
    try:
        stripe.WebhookSignature.verify_header(body, header, secret, _TOLERANCE_SECONDS)  # type: ignore[no-untyped-call, unused-ignore]
    except (stripe.SignatureVerificationError, ValueError, TypeError):
        # The SDK's error quotes the body and part of the secret, so it stops here. The other two
        # are its answers to a body that is not UTF-8 and a signature that is not ASCII.
        return False
    return True


def sign(body: bytes, secret: str, timestamp: int | None = None) -> str:
    """A `Stripe-Signature` header for this body."""
    return str(stripe.WebhookSignature.generate_signature_header(body.decode(), secret, timestamp))


def segment(object_id: str) -> str:
    """An id as one step of a path. Users choose the ids of coupons, plans and products."""
    return quote(object_id, safe="")


def sdk_api_version() -> str:
    return str(stripe.api_version)


@cache
def known_event_types() -> frozenset[str]:
    """The snapshot types that an endpoint can subscribe to, as the SDK's annotations list them."""
    from stripe.params import WebhookEndpointCreateParams  # not on ingest's cold start

    (literal,) = get_args(WebhookEndpointCreateParams.__annotations__["enabled_events"])
    return frozenset(get_args(literal))


@cache
def known_thin_types() -> frozenset[str]:
    from stripe.events._event_classes import _V2_EVENT_CLASS_LOOKUP  # it has no public list

    return frozenset(_V2_EVENT_CLASS_LOOKUP)


@dataclass(frozen=True)
class Page:
    objects: list[Json]
    has_more: bool


def _every(read: Callable[[str | None], Page], after: str | None = None) -> Iterator[Json]:
    while True:
        page = read(after)
        yield from page.objects
        if not page.has_more:
            return
        after = page.objects[-1]["id"]


@dataclass(frozen=True)
class StripeGateway:
    """Stripe's API in plain dicts. It never retries: its callers have a backoff of their own."""

    api_key: Callable[[], str | None] = field(default=lambda: None, repr=False)
    api_base: str | None = None
    livemode: bool | None = None  # when given, a key of the other mode is refused
    account: str | None = None  # a connected account
    context: str | None = None  # the same, as thin events and organizations name it
    version: str | None = None  # of the answers; by default the SDK's own
    timeout: float = 5  # seconds, to connect and then for each read

    @property
    def has_key(self) -> bool:
        return self.api_key() is not None

    def for_account(self, account: str | None, *, context: str | None = None) -> Self:
        return replace(self, account=account, context=context)

    def at_version(self, version: str | None) -> Self:
        return replace(self, version=version if _VERSION.fullmatch(version or "") else None)

    def client(self) -> "stripe.StripeClient":
        """The SDK's own client, with this key, account and timeout."""
        key = self.api_key()
        if key is None:
            raise NoApiKeyError(
                "This needs Stripe's API, and no API key is stored. Store one with "
                "`stripe-inbox secret --api-key`, or set STRIPE_API_KEY for `stripe-inbox dev`."
            )
        mode, other = ("live", "test") if self.livemode else ("test", "live")
        if self.livemode is not None and key[2:].startswith(f"_{other}_"):
            # Stripe would answer 404, and every object would pass for deleted.
            raise StripeRequestError(
                f"The API key is for {other} mode, and this inbox is in {mode} mode. "
                f"Store a {mode} key."
            )
        if not all(_ACCOUNT.fullmatch(each) for each in (self.account, self.context) if each):
            raise StripeRequestError(f"{self.account or self.context!r} is not an account's id.")
        return stripe.StripeClient(
            key,
            stripe_account=self.account,
            stripe_context=self.context,
            stripe_version=self.version,
            base_addresses={"api": self.api_base.rstrip("/")} if self.api_base else None,
            max_network_retries=0,
            http_client=_http_client(self.timeout),
        )

    def get(self, path: str, /, **parameters: Any) -> Json:
        found = self._request("get", path, parameters)
        if found.get("deleted") is True:  # what is left of a customer, with a 200
            raise _deleted(path)
        return found

    def post(self, path: str, /, **parameters: Any) -> Json:
        """`idempotency_key=` goes in its header."""
        return self._request("post", path, parameters)

    def delete(self, path: str, /) -> None:
        self._request("delete", path, {})

    def list(self, path: str, /, **parameters: Any) -> Iterator[Json]:
        """Every object of a v1 list, a page at a time."""
        return _every(lambda after: self.page(path, after, **parameters))

    def page(self, path: str, after: str | None, /, **parameters: Any) -> Page:
        cursor = {"starting_after": after} if after else {}
        answer = self._request("get", path, {"limit": _PAGE_SIZE} | parameters | cursor)
        objects, has_more = answer.get("data", ()), bool(answer.get("has_more"))
        is_list = isinstance(objects, list) and all(isinstance(each, dict) for each in objects)
        if not is_list or (has_more and not objects):
            raise StripeUnavailableError(f"Stripe's answer for {path} is not a whole list.")
        return Page(objects, has_more)

    def _request(self, method: str, path: str, parameters: Json) -> Json:
        if not _PATH.fullmatch(path):
            raise StripeRequestError(f"{path[:200]!r} is not a path of Stripe's API.")
        try:
            response = self.client().raw_request(method, path, **parameters)  # type: ignore[no-untyped-call, unused-ignore]
        except stripe.StripeError as error:
            raise _translated(error, path) from None
        except (AttributeError, UnicodeDecodeError):  # the SDK's, on an odd `error` or odd bytes
            raise StripeUnavailableError(_not_stripes(path)) from None
        if not isinstance(response.data, dict):
            raise StripeUnavailableError(f"Stripe's answer for {path} is not an object.")
        parsed: Json = json.loads(response.body)  # the SDK's own parse is made of OrderedDicts
        return parsed


@cache
def _http_client(timeout: float) -> "stripe.HTTPClient":
    """Shared, so that a warm Lambda keeps its connection."""
    stripe.enable_telemetry = False
    if (log := logging.getLogger("stripe")).level == logging.NOTSET:
        log.setLevel(logging.WARNING)  # below this it logs bodies, for `event.stripe` too
    return stripe.RequestsClient(timeout=timeout)


def _translated(error: "stripe.StripeError", path: str) -> Exception:
    status = error.http_status
    if status is None:
        return StripeUnavailableError(f"Stripe did not answer for {path} in time, or at all.")
    if status == 404 and error.code in ("resource_missing", "not_found"):
        return _deleted(path)
    if error.error is None and status < 500 and status not in (409, 429):
        kind = StripeRequestError if status >= 400 else StripeUnavailableError
        return kind(_not_stripes(f"{path} ({status})"))  # the SDK's message quotes the whole page
    if status in (401, 403):  # Stripe's own message quotes part of the key
        resource = next(
            (name for start, name in _RESOURCES.items() if path.startswith(start)), None
        )
        refusal = StripeRequestError(
            f"Stripe refused the API key for {path} ({status}). Store a key that is current, and "
            f"give it permission for {resource or 'this resource'}, in this account."
        )
        refusal.is_about_the_key = True
        return refusal
    if isinstance(error, stripe.RateLimitError) or status in (409, 429):
        return StripeUnavailableError(f"Stripe is limiting requests for {path} ({status}).")
    if 400 <= status < 500:
        refusal = StripeRequestError(f"Stripe refused {path} ({status}): {error.user_message}")
        refusal.status = status
        return refusal
    return StripeUnavailableError(f"Stripe failed to answer for {path} ({status}).")


def _not_stripes(request: str) -> str:
    return f"The answer for {request} is not Stripe's. Check the API's address, and any proxy."


def _deleted(path: str) -> ObjectDeletedError:
    return ObjectDeletedError(
        f"Stripe has no {path}: it was deleted, or the API key is another account's. Where a "
        "deletion is expected, catch ObjectDeletedError and raise Skip."
    )


_WAITS = (0.5, 1, 2, 4, 8)  # seconds, each jittered over its upper half


class OutOfTimeError(Exception):
    """No more requests may start."""


@dataclass(frozen=True)
class Pages:
    """Stripe's lists, for those who can wait out rate limits and brief failures."""

    stripe: StripeGateway
    clock: Clock
    random: Random
    has_time: Callable[[], bool] = lambda: True

    def page(
        self, path: str, *, account: str | None = None, after: str | None = None, **filters: Any
    ) -> Page:
        gateway = self.stripe.for_account(account)
        return self.patiently(lambda: gateway.page(path, after, **filters))

    def patiently(self, read: Callable[[], T]) -> T:
        def request() -> T:
            if not self.has_time():
                raise OutOfTimeError
            return read()

        for wait in _WAITS:
            try:
                return request()
            except StripeUnavailableError:
                self.clock.sleep(wait * self.random.uniform(0.5, 1))
        return request()

    def all(self, path: str, *, after: str | None = None, **filters: Any) -> Iterator[Json]:
        return _every(lambda last: self.page(path, after=last, **filters), after)
