"""Where Stripe keeps its objects, and how it shows, filters and pages them. No I/O."""

import json
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from stripe_inbox._core.envelope import dig, id_of, unix_seconds
from stripe_inbox._core.event_types import matches

Json = dict[str, Any]

_EMBEDDED = 10  # how much of a list comes inside its parent
_MOST_TYPES = 20
PAGING = {"limit", "starting_after", "ending_before", "expand"}
_RANGES = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
# Fields that are shown only if `expand` names them.
ON_REQUEST = {"checkout.session": ("line_items",), "price": ("currency_options", "tiers")}
# A test clock's objects are in these lists only if the request has one of these filters.
_SHOWS_TEST_CLOCKS = {
    "/v1/invoices": {"customer", "subscription"},
    "/v1/subscriptions": {"customer", "test_clock"},
}
_STATUSES = {
    "/v1/checkout/sessions": {"complete", "expired", "open"},
    "/v1/invoice_payments": {"canceled", "open", "paid"},
    "/v1/invoices": {"draft", "open", "paid", "uncollectible", "void"},
    "/v1/subscriptions": {"active", "all", "canceled", "ended", "incomplete", "incomplete_expired"}
    | {"past_due", "paused", "trialing", "unpaid"},
}
# The lists that can be read, and what each can be filtered by besides `created`.
FILTERS = {
    "/v1/accounts": set(),
    "/v1/charges": {"customer", "payment_intent"},
    "/v1/checkout/sessions": {
        "customer",
        "payment_intent",
        "status",
        "subscription",
    },
    "/v1/credit_notes": {"customer", "invoice"},
    "/v1/customers": {"email"},
    "/v1/disputes": {"charge", "payment_intent"},
    "/v1/events": {"type", "types", "delivery_success"},
    "/v1/invoice_payments": {"invoice", "payment", "status"},
    "/v1/invoices": {"collection_method", "customer", "status", "subscription"},
    "/v1/payment_intents": {"customer"},
    "/v1/prices": {"active", "currency", "lookup_keys", "product", "type"},
    "/v1/products": {"active"},
    "/v1/refunds": {"charge", "payment_intent"},
    "/v1/subscriptions": {"collection_method", "customer", "status", "test_clock"},
    "/v1/webhook_endpoints": set(),
    "/v2/core/event_destinations": {"include"},
    "/v2/core/events": {"object_id", "types"},
}


@dataclass
class ApiError(Exception):
    status: int
    message: str
    code: str | None = None

    @property
    def body(self) -> Json:
        kind = "api_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"type": kind, "code": self.code, "message": self.message}}


def collection_of(kind: str) -> str:
    """The path of a kind of object: `checkout.session` is under /v1/checkout/sessions."""
    path = kind.replace(".", "/") + "s"
    return f"/{path}" if kind.startswith("v2.") else f"/v1/{path}"


def as_shown(stored: Mapping[str, Any], *, including: str | None = None) -> Json:
    """The object as a reply or an event holds it: long lists cut, and some fields left out."""
    hidden = set(ON_REQUEST.get(stored.get("object", ""), ())) - {including}
    shown = {name: value for name, value in stored.items() if name not in hidden}
    for name in ("lines", "line_items"):
        listing = shown.get(name)
        if isinstance(listing, dict) and len(listing.get("data", [])) > _EMBEDDED:
            shown[name] = listing | {"data": listing["data"][:_EMBEDDED], "has_more": True}
    return shown


def refuse_unknown(params: Json, known: set[str]) -> None:
    if unknown := params.keys() - known:
        raise ApiError(400, f"Received unknown parameter: {min(unknown)}", "parameter_unknown")


def filtered(path: str, objects: list[Json], params: Json) -> list[Json]:
    filters = {name: value for name, value in params.items() if name not in PAGING}
    refuse_unknown(filters, {*FILTERS[path], "created"})
    if "status" in filters and filters["status"] not in _STATUSES[path]:
        raise ApiError(400, f"Invalid status: must be one of {sorted(_STATUSES[path])}.")
    if path in _SHOWS_TEST_CLOCKS and not filters.keys() & _SHOWS_TEST_CLOCKS[path]:
        objects = [each for each in objects if not each.get("test_clock")]
    if len(filters.get("types", [])) > _MOST_TYPES or {"type", "types"} <= filters.keys():
        raise ApiError(400, f"Pass either type, or up to {_MOST_TYPES} types.")
    if path == "/v1/subscriptions" and "status" not in filters:
        objects = [each for each in objects if each.get("status") != "canceled"]
    return [each for each in objects if all(_passes(each, *pair) for pair in filters.items())]


def _passes(stored: Json, name: str, wanted: Any) -> bool:
    match name, wanted:
        case ("status", "all") | ("include", _):
            return True
        case "object_id", _:
            return bool(dig(stored, "related_object", "id") == wanted)
        case "status", "ended":
            return stored.get("status") in ("canceled", "incomplete_expired")
        case "type", str():
            return matches([wanted], stored["type"])
        case "types", _:
            return bool(stored["type"] in wanted)  # unlike `type`, these take no wildcard
        case "lookup_keys", list():
            return stored.get("lookup_key") in wanted
        case "delivery_success", _:
            return _equals(not stored.get("pending_webhooks"), wanted)
        case "created", dict():
            at = unix_seconds(stored.get("created"))
            return all(_RANGES[bound](at, unix_seconds(limit)) for bound, limit in wanted.items())
        case "subscription", _ if stored.get("parent"):
            return _equals(stored["parent"].get("subscription_details"), {name: wanted})
    return _equals(stored.get(name), wanted)


def _equals(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        return isinstance(value, dict) and all(_equals(value.get(n), w) for n, w in wanted.items())
    if isinstance(value, bool):
        return str(value).lower() == str(wanted).lower()
    return bool((id_of(value) or str(value)) == wanted)


def as_included(stored: Json, params: Json) -> Json:
    """Show an event destination. Its URL and secret are None unless `include` asks for them."""
    if not (hook := stored.get("webhook_endpoint")):
        return stored
    asked = [name for name in hook if f"webhook_endpoint.{name}" in params.get("include", ())]
    return stored | {"webhook_endpoint": dict.fromkeys(hook) | {name: hook[name] for name in asked}}


def v2_page(path: str, objects: list[Json], params: Json) -> Json:
    """One page of a v2 list. As at Stripe, the next page's token holds the whole query."""
    if "page" in params:
        params = json.loads(params["page"])
    elif "starting_after" in params:
        raise ApiError(400, "Received unknown parameter: starting_after", "parameter_unknown")
    shown = page(path, filtered(path, objects, params), params, lambda o: as_included(o, params))
    following = None
    if shown["has_more"]:
        token = json.dumps(params | {"starting_after": shown["data"][-1]["id"]})
        following = f"{path}?{urlencode({'page': token})}"
    return {"data": shown["data"], "next_page_url": following, "previous_page_url": None}


def page(path: str, objects: list[Json], params: Json, show: Callable[[Json], Json]) -> Json:
    limit = int(params.get("limit", 10))
    if not 1 <= limit <= 100:
        raise ApiError(400, "limit must be from 1 to 100.", "parameter_invalid_integer")
    if {"starting_after", "ending_before"} <= params.keys():
        raise ApiError(400, "Pass either starting_after or ending_before.")
    ids = [each.get("id") for each in objects]
    cursor = params.get("starting_after") or params.get("ending_before")
    if cursor and cursor not in ids:
        raise ApiError(400, f"No such object: '{cursor}'", "resource_missing")
    if "ending_before" in params:
        rest = objects[: ids.index(cursor)]
        data = rest[-limit:]
    else:
        rest = objects[ids.index(cursor) + 1 :] if cursor else objects
        data = rest[:limit]
    return {
        "object": "list",
        "url": path,
        "has_more": len(rest) > limit,
        "data": [*map(show, data)],
    }
