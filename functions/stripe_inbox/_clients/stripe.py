"""Stripe's API and signatures, the same whichever Stripe SDK the user has installed.

Older SDKs have no raw requests, v2 paths or contexts, so we write each request ourselves. The SDK's
HTTP client sends it, because that is where the harness and `preview` hold back all Stripe traffic.
"""

import hmac
import json
import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from functools import cache
from importlib.resources import files
from random import Random
from typing import Any, Self, TypeVar
from urllib.parse import quote, urlencode, urlsplit
from uuid import uuid4

import stripe

from stripe_inbox._clients.api_key import ApiKey
from stripe_inbox._core.clock import Clock, SystemClock
from stripe_inbox._core.envelope import Envelope, dig, id_of
from stripe_inbox._core.event_types import is_thin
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

API_VERSION = "2026-12-16.endive"
"""The version of Stripe's API that we speak, and whose types `stripe_event_types.txt` lists."""

_TOLERANCE_SECONDS = 300
_PAGE_SIZE = 100
_LONGEST_RETRY_AFTER = 3600  # seconds; one odd header must not stop a consumer for days
PAGE_SECONDS = 20  # a full page takes Stripe longer than a handler may wait
# The paths that may be requested: no host or dot segment, and no query but a thin event's choice of
# fields. So a path from an event can lead nowhere but to one object.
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
    if not secret.strip():  # older SDKs take this as a key, with which anyone could sign
        return False
    try:
        stripe.WebhookSignature.verify_header(body.decode(), header, secret, _TOLERANCE_SECONDS)  # type: ignore[no-untyped-call, unused-ignore]
    except (stripe.SignatureVerificationError, ValueError, TypeError):
        # The SDK's error quotes the body and part of the secret, so it stops here. The other two
        # come from a body that is not UTF-8 and a signature that is not ASCII.
        return False
    return True


def sign(body: bytes, secret: str, timestamp: int | None = None) -> str:
    """A `Stripe-Signature` header for this body."""
    signed_at = int(time.time()) if timestamp is None else timestamp
    signature = hmac.digest(secret.encode(), f"{signed_at}.".encode() + body, "sha256")
    return f"t={signed_at},v1={signature.hex()}"


def segment(object_id: str) -> str:
    """Escape an id for use in a path. Users choose the ids of coupons, plans and products."""
    return quote(object_id, safe="")


def permission_for(path: str) -> str | None:
    return next((name for start, name in _RESOURCES.items() if path.startswith(start)), None)


@cache
def known_event_types() -> frozenset[str]:
    """The snapshot types that an endpoint can subscribe to."""
    return frozenset(_listed_types()) - known_thin_types()


@cache
def known_thin_types() -> frozenset[str]:
    return frozenset(filter(is_thin, _listed_types()))


def _listed_types() -> list[str]:
    return files(__package__).joinpath("stripe_event_types.txt").read_text().split()


@dataclass(frozen=True)
class StripePage:
    objects: list[Json]
    after: str | None  # asks for the next page, if there is one

    @property
    def has_more(self) -> bool:
        return self.after is not None


def _every(read: Callable[[str | None], StripePage], after: str | None = None) -> Iterator[Json]:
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
    version: str | None = None  # of the answers; by default `API_VERSION`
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
        """The SDK's own client, with this key, account and timeout.

        It speaks the SDK's API version, since the SDK's classes and the user's code expect that.
        """
        from stripe_inbox._clients.stripe_context import ClientInContext  # slow to import

        secret, account, context = self._credentials()
        sender = _http_client(self.timeout)
        return stripe.StripeClient(
            secret,
            stripe_account=account,
            stripe_version=self.version,
            base_addresses={"api": self._address},
            max_network_retries=0,
            http_client=ClientInContext(sender, context) if context else sender,
        )

    @property
    def _address(self) -> str:
        return (self.api_base or stripe.DEFAULT_API_BASE).rstrip("/")

    def _credentials(self) -> tuple[str, str | None, str | None]:
        """The secret key, and the values of `Stripe-Account` and `Stripe-Context`."""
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
        return key.secret, None if context else self.account, context

    def get(self, path: str, /, **parameters: Any) -> Json:
        found = self._request("get", path, parameters)
        if found.get("deleted") is True:  # what is left of a customer, with a 200
            raise _deleted(path)
        return found

    def post(self, path: str, /, **parameters: Any) -> Json:
        """Send a POST. An `idempotency_key=` goes in its header, and by default is a new one."""
        return self._request("post", path, parameters)

    def delete(self, path: str, /) -> None:
        self._request("delete", path, {})

    def list(self, path: str, /, **parameters: Any) -> Iterator[Json]:
        """Every object of a list, a page at a time."""
        return _every(lambda after: self.page(path, after, **parameters))

    def page(self, path: str, after: str | None, /, **parameters: Any) -> StripePage:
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
        return StripePage(objects, following if has_more else None)

    def _request(self, method: str, path: str, parameters: Json, query: str | None = None) -> Json:
        if not _PATH.fullmatch(path):
            raise StripeRequestError(f"{path[:200]!r} is not a path of Stripe's API.")
        secret, account, context = self._credentials()
        headers = {
            "Authorization": f"Bearer {secret}",
            "Stripe-Account": account,
            "Stripe-Context": context,
            "Stripe-Version": self.version or API_VERSION,
            "User-Agent": "stripe-inbox",
        }
        idempotency_key = parameters.pop("idempotency_key", None)
        if method != "get":
            headers["Idempotency-Key"] = idempotency_key or str(uuid4())
        url, body = self._address + path, None
        if method == "post":
            headers["Content-Type"], body = _body(path, parameters)
        elif query := query or _form(parameters):
            url += f"&{query}" if "?" in path else f"?{query}"
        sent = {name: value for name, value in headers.items() if value}
        with self.pace(path):
            try:
                content, status, received = _http_client(self.timeout).request_with_retries(
                    method, url, sent, body, max_network_retries=0
                )
            except stripe.APIConnectionError:
                reason = f"Stripe did not answer for {path} in time, or at all."
                raise StripeUnavailableError(reason) from None
            answer = _parsed(content)
            if not 200 <= status < 300:
                raise _failure(path, status, dig(answer, "error"), received.get("Retry-After", ""))
        if not isinstance(answer, dict):
            raise StripeUnavailableError(_not_stripes(path))
        return answer


def _body(path: str, parameters: Json) -> tuple[str, str]:
    """The content type and body of a POST."""
    if path.startswith("/v2/"):
        return "application/json", json.dumps(parameters, default=_scalar)
    return "application/x-www-form-urlencoded", _form(parameters)


def _form(parameters: Json) -> str:
    """Stripe's form encoding, such as `created[gte]=1&types[0]=invoice.paid`."""

    def fields(name: str, value: object) -> Iterator[tuple[str, object]]:
        if isinstance(value, dict | list | tuple):
            for key, each in value.items() if isinstance(value, dict) else enumerate(value):
                yield from fields(f"{name}[{key}]", each)
        elif value is not None:
            yield name, _scalar(value)

    return urlencode([pair for each in parameters.items() for pair in fields(*each)], safe="[]")


def _scalar(value: object) -> int | str:
    match value:
        case bool():
            return "true" if value else "false"
        case datetime():
            return int(value.timestamp())
        case float() | Decimal():
            return format(Decimal(str(value)), "f")  # never with an exponent
        case str():
            return str.__str__(value)  # an enum's value, and not its name
    return str(value)


def _parsed(content: str | bytes) -> Any:
    try:
        return json.loads(content)
    except ValueError:  # such as a proxy's page
        return None


@cache
def _http_client(timeout: float) -> "stripe.HTTPClient":
    """The SDK's HTTP client, cached so that a warm Lambda keeps its connection."""
    stripe.enable_telemetry = False
    if (log := logging.getLogger("stripe")).level == logging.NOTSET:
        log.setLevel(logging.WARNING)  # below this it logs bodies, for `event.stripe` too
    return stripe.RequestsClient(timeout=timeout)


def _failure(path: str, status: int, error: object, retry_after: str) -> Exception:
    """The exception for an answer that is no success. `error` is that field of its body."""
    code = dig(error, "code")
    if status == 404 and code in ("resource_missing", "not_found"):
        return _deleted(path)
    if not isinstance(error, dict) and status < 500 and status not in (409, 429):
        kind = StripeRequestError if status >= 400 else StripeUnavailableError
        return kind(_not_stripes(f"{path} ({status})"))
    if status in (401, 403):  # Stripe's own message quotes part of the key
        refusal = StripeRequestError(
            f"Stripe refused the API key for {path} ({status}). Store a key that is current, and "
            f"give it permission for {permission_for(path) or 'this resource'}, in this account."
        )
        refusal.is_about_the_key, refusal.status = True, status
        return refusal
    if status == 429 or "rate_limit" in (code, dig(error, "type")):
        asked = seconds_until(retry_after, SystemClock().now())
        reason = f"Stripe is limiting requests for {path} ({status})."
        return StripeRateLimitError(min(asked, _LONGEST_RETRY_AFTER), reason)
    if status == 409:
        return StripeUnavailableError(f"Stripe is busy with another request for {path} (409).")
    if 400 <= status < 500:
        refusal = StripeRequestError(f"Stripe refused {path} ({status}): {dig(error, 'message')}")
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
    """Reads Stripe's lists for commands and scheduled runs, waiting out brief failures."""

    stripe: StripeGateway
    clock: Clock
    random: Random
    has_time: Callable[[], bool] = lambda: True

    def page(
        self, path: str, *, account: str | None = None, after: str | None = None, **filters: Any
    ) -> StripePage:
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
