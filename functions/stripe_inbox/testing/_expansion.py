"""Stripe's `expand` parameter: what it fills in, and what it refuses."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, ForwardRef, get_args

import stripe

from stripe_inbox._clients.stripe import API_VERSION
from stripe_inbox.testing._stripe_objects import ON_REQUEST, ApiError, Json, as_shown

_DEEPEST = 4
# Lists that an object shows only on request: where their members are, and how they name it.
_GATHERED = {
    ("charge", "refunds"): ("/v1/refunds", "charge"),
    ("invoice", "payments"): ("/v1/invoice_payments", "invoice"),
}

Collections = Mapping[str, Mapping[str, Json]]
"""One account's objects, by the path of their list and then by id."""


def expand(body: Json, paths: Any, collections: Collections) -> None:
    if not isinstance(paths, list):
        raise ApiError(400, "expand must be an array, as in expand[]=customer.")
    for path in paths:
        names = path.split(".")
        if len(names) > _DEEPEST:
            raise ApiError(400, f"You cannot expand more than {_DEEPEST} levels ({path}).")
        _follow(body, names, collections)


def _follow(node: Any, names: list[str], collections: Collections) -> None:
    if isinstance(node, list):
        for each in node:
            _follow(each, names, collections)
    elif names and isinstance(node, dict):
        name, kind = names[0], node.get("object", "")
        _require_expandable(node, name)
        if isinstance(node.get(name), str):
            if found := _stored(node[name], collections):
                node[name] = deepcopy(as_shown(found))
        elif name not in node:
            stored = _stored(node.get("id", ""), collections) or {}
            if name in ON_REQUEST.get(kind, ()) and name in stored:
                node[name] = deepcopy(as_shown(stored, including=name)[name])
            elif (kind, name) in _GATHERED:
                url, link = _GATHERED[kind, name]
                data = [o for o in collections.get(url, {}).values() if o.get(link) == node["id"]]
                listing = {"object": "list", "url": url, "has_more": len(data) > 10}
                node[name] = listing | {"data": deepcopy(data[::-1][:10])}
        _follow(node.get(name), names[1:], collections)


def _stored(id: str, collections: Collections) -> Json | None:
    return next((objects[id] for objects in collections.values() if id in objects), None)


def _require_expandable(node: Json, name: str) -> None:
    """Refuse a field that Stripe cannot expand.

    A test's objects are often partial or of an older version, so the SDK's types count too.
    """
    if node.get("object") == "list" and name != "data":
        raise ApiError(400, f"This property cannot be expanded ({name}). Try data.{name}.")
    if not (fields := _fields_in_sdk(node.get("object", ""))):
        return
    is_unknown = name not in fields and name not in node
    is_plain = isinstance(node.get(name), str | int) and name in fields
    if is_unknown or (is_plain and not _is_reference(fields[name])):
        raise ApiError(400, f"This property cannot be expanded ({name}).")


def _is_reference(hint: Any) -> bool:
    """The SDK types an id that can be expanded as `"Customer" | str`."""
    return any(isinstance(each, ForwardRef) for each in get_args(hint))


def _fields_in_sdk(kind: str) -> Mapping[str, Any]:
    """The fields of `stripe.checkout.Session` for `checkout.session`, and none for an unknown."""
    if stripe.api_version != API_VERSION:
        return {}  # an older SDK would refuse fields that exist today
    *packages, last = kind.split(".")
    found: Any = stripe
    for name in (*packages, last.title().replace("_", "")):
        found = getattr(found, name, None)
    return found.__annotations__ if isinstance(found, type) else {}
