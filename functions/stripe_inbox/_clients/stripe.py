"""The one module that touches the Stripe SDK."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache
from random import Random
from typing import Any, Self, TypeVar, get_args
from urllib.parse import quote, urlsplit

import stripe

from stripe_inbox._clients.api_key import ApiKey
from stripe_inbox._core.clock import Clock, SystemClock
from stripe_inbox._core.envelope import Envelope, id_of
from stripe_inbox._core.retry_after import seconds_until
from stripe_inbox.errors import (
    NoApiKeyError,
    ObjectDeletedError,
    StripeRateLimitError,
    StripeRequestError,
    StripeUnavailableError,
)

Json = dict[str, Any]
T = TypeVar("T")

_TOLERANCE_SECONDS = 300
_PAGE_SIZE = 100
_LONGEST_RETRY_AFTER = 3600  # seconds; one odd header must not stop a consumer for days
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
    "/v1/products": "Products",
    "/v1/customers": "Customers",
    "/v1/events": "Events",
    "/v2/core/events": "Events",
    "/v1/webhook_endpoints": "Webhook Endpoints",
    "/v2/core/event_destinations": "Event Destinations",
    "/v1/accounts": "Accounts",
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


def permission_for(path: str) -> str | None:
    return next((name for start, name in _RESOURCES.items() if path.startswith(start)), None)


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
    after: str | None  # asks for the next page, if there is one

    @property
    def has_more(self) -> bool:
        return self.after is not None


def _every(read: Callable[[str | None], Page], after: str | None = None) -> Iterator[Json]:
    while True:
        page = read(after)
        yield from page.objects
        if (after := page.after) is None:
            return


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
    pace: Callable[[str], AbstractContextManager[object]] = field(default=nullcontext, repr=False)
    """Wraps each request, given its path. The consumer keeps to its rate with this."""

    @property
    def has_key(self) -> bool:
        return self.api_key() is not None

    def account_of(self, event: Envelope) -> str | None:
        """The connected account that an event is from. Only the key says which one is our own."""
        if event.context is None or event.document.get("account"):
            return event.account
        is_snapshot = event.document.get("object") == "event"
        key = ApiKey.parse(self.api_key() or "")
        return key.other_account(event.context, is_snapshot=is_snapshot)

    def for_account(self, account: str | None, *, context: str | None = None) -> Self:
        return replace(self, account=account, context=context)

    def at_version(self, version: str | None) -> Self:
        return replace(self, version=version if _VERSION.fullmatch(version or "") else None)

    def client(self) -> "stripe.StripeClient":
        """The SDK's own client, with this key, account and timeout."""
        stored = self.api_key()
        if stored is None:
            raise NoApiKeyError(
                "This needs Stripe's API, and no API key is stored. Store one with "
                "`stripe-inbox secret --api-key`, or set STRIPE_API_KEY for `stripe-inbox dev`."
            )
        key = ApiKey.parse(stored)
        mode, other = ("live", "test") if self.livemode else ("test", "live")
        if self.livemode is not None and key.livemode is (not self.livemode):
            # Stripe would answer 404, and every object would pass for deleted.
            raise StripeRequestError(
                f"The API key is for {other} mode, and this inbox is in {mode} mode. "
                f"Store a {mode} key."
            )
        context = key.context_for(self.account, self.context)
        for each in filter(None, (self.account, context)):
            if not _ACCOUNT.fullmatch(each):
                raise StripeRequestError(f"{each!r} is not an account's id.")
        return stripe.StripeClient(
            key.secret,
            stripe_account=None if context else self.account,
            stripe_context=context,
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
        """Every object of a list, a page at a time."""
        return _every(lambda after: self.page(path, after, **parameters))

    def page(self, path: str, after: str | None, /, **parameters: Any) -> Page:
        if path.startswith("/v2/"):
            # Only the next page's query is taken, so an answer cannot lead to another address.
            answer = self._request("get", path, {} if after else parameters, query=after)
            has_more = answer.get("next_page_url")
            following = urlsplit(str(has_more)).query
        else:
            cursor = {"starting_after": after} if after else {}
            answer = self._request("get", path, {"limit": _PAGE_SIZE} | parameters | cursor)
            has_more, following = answer.get("has_more"), ""
        objects = answer.get("data", ())
        is_list = isinstance(objects, list) and all(isinstance(each, dict) for each in objects)
        if is_list and objects and path.startswith("/v1/"):
            following = id_of(objects[-1]) or ""
        if not is_list or (has_more and not following):
            raise StripeUnavailableError(f"Stripe's answer for {path} is not a whole list.")
        return Page(objects, following if has_more else None)

    def _request(self, method: str, path: str, parameters: Json, query: str | None = None) -> Json:
        if not _PATH.fullmatch(path):
            raise StripeRequestError(f"{path[:200]!r} is not a path of Stripe's API.")
        url = f"{path}?{query}" if query else path
        client = self.client()
        with self.pace(path):
            try:
                response = client.raw_request(method, url, **parameters)  # type: ignore[no-untyped-call, unused-ignore]
            except stripe.StripeError as error:
                raise _translated(error, path) from None
            except (AttributeError, UnicodeDecodeError):  # the SDK's, on an odd `error` or bytes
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
        refusal = StripeRequestError(
            f"Stripe refused the API key for {path} ({status}). Store a key that is current, and "
            f"give it permission for {permission_for(path) or 'this resource'}, in this account."
        )
        refusal.is_about_the_key, refusal.status = True, status
        return refusal
    if isinstance(error, stripe.RateLimitError) or status == 429:
        asked = seconds_until((error.headers or {}).get("Retry-After", ""), SystemClock().now())
        reason = f"Stripe is limiting requests for {path} ({status})."
        return StripeRateLimitError(min(asked, _LONGEST_RETRY_AFTER), reason)
    if status == 409:
        return StripeUnavailableError(f"Stripe is busy with another request for {path} (409).")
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
_LONGEST_SLEEP = 30  # seconds; asked to wait longer, a command or a run stops and says why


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
            except StripeUnavailableError as error:
                asked = (
                    error.delay.total_seconds() if isinstance(error, StripeRateLimitError) else 0
                )
                if asked > _LONGEST_SLEEP:
                    raise
                self.clock.sleep(asked + wait * self.random.uniform(0.5, 1))
        return request()

    def all(self, path: str, *, after: str | None = None, **filters: Any) -> Iterator[Json]:
        return _every(lambda last: self.page(path, after=last, **filters), after)
