"""A stand-in for Stripe's API, which the real SDK talks to over loopback."""

import json
import re
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import count
from math import inf
from threading import Event, Thread
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import parse_qsl

from stripe_inbox._core.clock import Clock, SystemClock
from stripe_inbox._core.envelope import unix_seconds
from stripe_inbox._core.event_types import PING_TYPE
from stripe_inbox._core.extras import require_extra
from stripe_inbox.testing._account.reversals import FakeReversals
from stripe_inbox.testing._account.subscriptions import FakeSubscriptions
from stripe_inbox.testing._expansion import Collections, expand
from stripe_inbox.testing._stripe_objects import (
    FILTERS,
    PAGING,
    ApiError,
    Json,
    as_included,
    as_shown,
    filtered,
    page,
    refuse_unknown,
    v2_page,
)

if TYPE_CHECKING:
    import werkzeug


@dataclass(frozen=True)
class ApiRequest:
    method: str
    path: str
    params: dict[str, Any]  # the query and the body, nested; a form's values are strings
    headers: Mapping[str, str] = field(repr=False)  # by lower-case name

    @property
    def account(self) -> str | None:
        """The connected account. The fake's own is `acct_fake`, also in an organization."""
        named = self.headers.get("stripe-context") or self.headers.get("stripe-account") or ""
        first, _, rest = named.partition("/")
        return (rest if first == _OWN_ACCOUNT else named) or None

    @property
    def idempotency_key(self) -> str | None:
        return self.headers.get("idempotency-key")


@dataclass(frozen=True)
class ApiReply:
    status: int
    body: Mapping[str, Any]
    headers: Mapping[str, str] = field(default_factory=dict)


def _read(http: "werkzeug.Request") -> ApiRequest:
    sent = http.get_data(as_text=True)
    body = json.loads(sent) if sent and http.is_json else _nested(sent)
    headers = {name.lower(): value for name, value in http.headers}
    return ApiRequest(http.method, http.path, _nested(http.query_string.decode()) | body, headers)


def _nested(form: str) -> dict[str, Any]:
    """`a[b]=1&c[0]=2` as {"a": {"b": "1"}, "c": ["2"]}."""
    root: dict[str, Any] = {}
    for name, value in parse_qsl(form, keep_blank_values=True):
        *parents, last = name.split("[")[0], *re.findall(r"\[([^\]]*)\]", name)
        node = root
        for parent in parents:
            node = node.setdefault(parent or str(len(node)), {})
        node[last or str(len(node))] = value
    return {name: _with_lists(value) for name, value in root.items()}


def _with_lists(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if list(value) == [str(place) for place in range(len(value))]:
        return [_with_lists(each) for each in value.values()]
    return {name: _with_lists(each) for name, each in value.items()}


API_KEY = "sk_test_fake"

_EVENTS_KEPT = timedelta(days=30)
_ENDPOINTS = "/v1/webhook_endpoints"
_DESTINATIONS = "/v2/core/event_destinations"
_OWN_ACCOUNT = "acct_fake"
_LONGEST_IDEMPOTENCY_KEY = 255


@dataclass
class _Fault:
    reply: ApiReply
    times: float
    path: str
    after: int


class FakeStripe(FakeSubscriptions, FakeReversals):
    """A Stripe account, with steps such as `subscribe` and `refund`, and an API to read it by.

    Give `url` and `api_key` to a client. With a clock, the event list covers only 30 days.

    Args:
        clock: The account's time. By default, the wall clock.
    """

    api_key = API_KEY

    def __init__(self, clock: Clock | None = None) -> None:
        require_extra("testing", "werkzeug")
        from stripe_inbox._dev.server import Server

        super().__init__(clock)
        self.requests: list[ApiRequest] = []
        self._stubs: dict[tuple[str, str], Json] = {}
        self._faults: list[_Fault] = []
        self._limits = (inf, inf)
        self._served: Counter[tuple[int, str | None]] = Counter()  # by second and resource
        self._numbers = count(1)
        # The server holds this object weakly, so one that nobody closes still frees its port.
        fake, stopping = weakref.proxy(self), Event()
        server = Server(0, lambda http: fake._respond(http))
        server.timeout = 0.005  # how long `close` can take

        def serve() -> None:
            with server:
                while not stopping.is_set():
                    server.handle_request()

        self.url = server.url
        self._stop = weakref.finalize(self, stopping.set)
        self._thread = Thread(target=serve, name="fake-stripe", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stop()
        self._thread.join()

    def stub(self, method: str, path: str, body: Mapping[str, Any]) -> None:
        """Answer a call that the fake does not model, such as POST /v1/refunds.

        Args:
            method: The HTTP method.
            path: The exact path, without a query.
            body: The JSON to answer with.
        """
        self._stubs[method.upper(), path] = deepcopy(dict(body))

    def fail(
        self,
        status: int = 429,
        *,
        times: float = 1,
        path: str = "",
        after: int = 0,
        retry_after: int | None = None,
    ) -> None:
        """Make the next requests to the API fail.

        Args:
            status: The HTTP status to answer with.
            times: How many requests fail.
            path: Only requests whose path starts with this.
            after: How many such requests succeed first.
            retry_after: The seconds to name in a `Retry-After` header.
        """
        error = ApiError(status, "An injected failure.", "rate_limit" if status == 429 else None)
        headers = {"Stripe-Should-Retry": "false"}  # the SDK would sleep on the wall clock
        if retry_after is not None:
            headers["Retry-After"] = str(retry_after)
        with self._lock:
            self._faults.append(_Fault(ApiReply(status, error.body, headers), times, path, after))

    def limit(self, per_second: float = 25, per_resource: float = 25) -> None:
        """Answer 429 past these rates, by the clock's seconds. The defaults are a sandbox's.

        Args:
            per_second: The most requests in one second.
            per_resource: The most in one second to one resource, such as `/v1/invoices`.
        """
        self._limits = (per_second, per_resource)

    @contextmanager
    def outage(self, status: int = 503) -> Iterator[None]:
        """Fail every request made inside the block."""
        self.fail(status, times=inf)
        fault = self._faults[-1]
        try:
            yield
        finally:
            fault.times = 0

    def _respond(self, http: "werkzeug.Request") -> Json:
        reply = self._answer(_read(http))
        headers = {"Content-Type": "application/json", **reply.headers}
        return {"statusCode": reply.status, "headers": headers, "body": json.dumps(reply.body)}

    def _answer(self, request: ApiRequest) -> ApiReply:
        with self._lock:
            self.requests.append(request)
            for fault in self._faults:
                if fault.times > 0 and request.path.startswith(fault.path):
                    fault.after -= 1
                    if fault.after < 0:
                        fault.times -= 1
                        return fault.reply
            try:
                self._count_against_limits(request)
                body = deepcopy(self._route(request))
                if "expand" in request.params:
                    expand(body, request.params["expand"], self._collections(request.account))
            except ApiError as error:
                return ApiReply(error.status, error.body)
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                return ApiReply(400, ApiError(400, f"Invalid request: {error!r}").body)
            return ApiReply(200, body)

    def _count_against_limits(self, request: ApiRequest) -> None:
        second = int((self._clock or SystemClock()).now().timestamp())
        counters = [(second, None), (second, "/".join(request.path.split("/")[:3]))]
        for counter, most in zip(counters, self._limits, strict=True):
            if self._served[counter] >= most:
                raise ApiError(429, "Too many requests.", "rate_limit")
        self._served.update(counters)

    def _route(self, request: ApiRequest) -> Json:
        if not request.headers.get("authorization", "").startswith(("Bearer sk_", "Bearer rk_")):
            raise ApiError(401, "Invalid API Key provided.")
        is_organizations = request.headers["authorization"].startswith("Bearer sk_org")
        if is_organizations and "stripe-context" not in request.headers:
            raise ApiError(401, "An organization's API key needs the Stripe-Context header.")
        if len(request.idempotency_key or "") > _LONGEST_IDEMPOTENCY_KEY:
            raise ApiError(
                400, f"An idempotency key has at most {_LONGEST_IDEMPOTENCY_KEY} characters."
            )
        method, path, params = request.method, request.path, request.params
        if (method, path) in self._stubs:
            return self._stubs[method, path]
        parent, _, last = path.rpartition("/")
        if method != "GET" and _ENDPOINTS in (path, parent):
            return self._change_endpoint(request)
        if method != "GET" and path.startswith(_DESTINATIONS):
            return as_included(self._change_destination(request), params)
        if method != "GET":
            raise ApiError(404, f"The fake Stripe has no {method} {path}. Add it with stub().")
        if path == "/v1/account":
            return {"id": request.account or _OWN_ACCOUNT, "object": "account"}
        if path in FILTERS and path.startswith("/v2/"):
            return v2_page(path, self._newest_first(request), params)
        if path in FILTERS:
            return page(path, filtered(path, self._newest_first(request), params), params, as_shown)
        if path == "/v1/subscription_items":
            refuse_unknown(params, {*PAGING, "subscription"})
            owner = self._find(request.account, f"/v1/subscriptions/{params['subscription']}")
            return page(path, owner["items"]["data"], params, dict)
        if last in ("lines", "line_items"):
            refuse_unknown(params, PAGING)
            lines = self._find(request.account, parent).get(last, {}).get("data", [])
            return page(path, lines, params, dict)
        refuse_unknown(params, {"include"} if path.startswith("/v2/") else {"expand"})
        return as_shown(self._find(request.account, path))

    def _collections(self, account: str | None) -> Collections:
        return {path: each for (owner, path), each in self._objects.items() if owner == account}

    def _find(self, account: str | None, path: str) -> Json:
        collection, _, object_id = path.rpartition("/")
        found = self._objects[account, collection].get(object_id)
        if found is None and collection == "/v1/accounts" and object_id == account:
            return self._find(None, path)  # a connected account may read itself
        if found is None:
            raise ApiError(404, f"No such object: '{object_id}'", "resource_missing")
        return found

    def _newest_first(self, request: ApiRequest) -> list[Json]:
        stored = self._objects[request.account, request.path].values()
        listed = [each for each in stored if not each.get("deleted")]
        if request.path.endswith("/events") and self._clock:
            oldest = (self._clock.now() - _EVENTS_KEPT).timestamp()
            listed = [each for each in listed if unix_seconds(each.get("created")) >= oldest]
        return sorted(listed, key=lambda each: unix_seconds(each.get("created")))[::-1]

    def _change_endpoint(self, request: ApiRequest) -> Json:
        changes = {name: value for name, value in request.params.items() if name != "expand"}
        if request.path == _ENDPOINTS:
            return self._create_endpoint(changes, request.account)
        endpoint = self._find(request.account, request.path)
        if request.method == "DELETE":
            self.delete(endpoint, request.account)
            return {"id": endpoint["id"], "object": "webhook_endpoint", "deleted": True}
        if disabled := changes.pop("disabled", None):
            changes["status"] = "disabled" if disabled.lower() == "true" else "enabled"
        return self.add(endpoint | changes, request.account)

    def _create_endpoint(self, fields: Json, account: str | None) -> Json:
        if missing := {"url", "enabled_events"} - fields.keys():
            raise ApiError(400, f"Missing required param: {min(missing)}.", "parameter_missing")
        number = next(self._numbers)
        is_connect = fields.pop("connect", "").lower() == "true"
        endpoint: Json = {
            "id": f"we_{number}",
            "object": "webhook_endpoint",
            "api_version": None,
            "application": "ca_fake" if is_connect else None,
            "description": None,
            "livemode": False,
            "metadata": {},
            "status": "enabled",
        }
        # Stripe shows the secret this once.
        return self.add(endpoint | fields, account) | {"secret": f"whsec_fake{number}"}

    def _change_destination(self, request: ApiRequest) -> Json:
        changes = {name: value for name, value in request.params.items() if name != "include"}
        if request.path == _DESTINATIONS:
            return self._create_destination(changes, request.account)
        its_id, _, action = request.path.removeprefix(f"{_DESTINATIONS}/").partition("/")
        path = f"{_DESTINATIONS}/{its_id}"
        destination = self._find(request.account, path)
        if request.method == "DELETE":
            self.delete(destination, request.account)
            return {"id": its_id}
        if action == "ping":  # it is listed, and like any other event, not delivered
            ping = {"id": f"evt_ping{next(self._numbers)}", "object": "v2.core.event"}
            related = {"id": its_id, "type": "v2.core.event_destination", "url": path}
            about = {"type": PING_TYPE, "related_object": related, "livemode": False}
            return self.add(ping | about | {"created": self._now()}, request.account)
        if action:
            changes = {"status": {"enable": "enabled", "disable": "disabled"}[action]}
        return self.add(destination | changes | {"updated": self._now()}, request.account)

    def _create_destination(self, fields: Json, account: str | None) -> Json:
        if missing := {"name", "type", "event_payload", "enabled_events"} - fields.keys():
            raise ApiError(400, f"Missing required param: {min(missing)}.", "parameter_missing")
        number = next(self._numbers)
        destination: Json = {
            "id": f"ed_{number}",
            "object": "v2.core.event_destination",
            "created": self._now(),
            "events_from": ["@self"],
            "livemode": False,
            "status": "enabled",
        } | fields
        if aws := fields.get("amazon_eventbridge"):
            source = f"event-source/aws.partner/stripe.com/{destination['id']}"
            destination["amazon_eventbridge"] = {
                "aws_account_id": aws["aws_account_id"],
                "aws_event_source_arn": f"arn:aws:events:{aws['aws_region']}::{source}",
                "aws_event_source_status": "pending",
            }
            return self.add(destination, account)
        hook = fields["webhook_endpoint"] | {"signing_secret": f"whsec_fake{number}"}
        return self.add(destination, account) | {"webhook_endpoint": hook}

    def _now(self) -> str:
        return f"{self._clock.now() if self._clock else datetime.now(UTC):%Y-%m-%dT%H:%M:%S}.000Z"
