"""The routes and parameters of the installed Stripe SDK, which come from Stripe's own spec."""

import re
from functools import cache
from importlib import import_module
from pathlib import Path
from types import UnionType
from typing import Literal, NotRequired, Union, get_args, get_origin, get_type_hints

import stripe
from typing_extensions import is_typeddict

from stripe_inbox._clients.stripe import API_VERSION, known_event_types, known_thin_types
from stripe_inbox._core.event_types import is_known

# False in `make test-lowest`. Otherwise test_sdk_contract.py insists on it.
IS_OF_OUR_VERSION = stripe.api_version == API_VERSION

_METHOD = re.compile(r'\n    def \w+\((.*?)\) ->.*?self\._request\(\s*"(\w+)",\s*"([^"]+)"', re.S)


def v1(client):
    """A `StripeClient`'s v1 services, which older SDKs keep on the client itself."""
    return getattr(client, "v1", client)


@cache
def _routes():
    """(method, path as a pattern, the module and name of its parameters), fixed paths first."""
    routes = []
    for file in Path(stripe.__file__).parent.rglob("_*_service.py"):
        source = file.read_text()
        for signature, method, path in _METHOD.findall(source):
            if name := re.search(r'"(\w+Params)"', signature):
                module = re.search(rf"from (\S+) import \(?\s*{name[1]}\b", source)[1]
                routes.append((method.upper(), re.sub(r"{\w+}", "[^/]+", path), module, name[1]))
    return sorted(routes, key=lambda route: route[1].count("["))


@cache
def _parameters(method, path):
    for known, pattern, module, name in _routes():
        if known == method and path[:7] == pattern[:7] and re.fullmatch(pattern, path):
            return getattr(import_module(module), name)
    return None


@cache
def _fields(shape):
    """The SDK's v1 parameters inherit its request options, which are no parameters."""
    module = vars(import_module(shape.__module__))
    options = stripe.RequestOptions.__annotations__
    own = {name: hint for name, hint in shape.__annotations__.items() if name not in options}
    return get_type_hints(type("Own", (), {"__annotations__": own}), module, include_extras=True)


def faults_of(request):
    shape, params = _parameters(request.method, request.path), request.params
    if shape is None:
        return [f"{request.method} {request.path}: no such route"]
    if request.path.startswith("/v2/") and "page" in params:  # from `next_page_url`
        return []
    if isinstance(params.get("include"), str):  # from a thin event's URL
        params = params | {"include": [params["include"]]}
    faults = list(_faults(params, shape, ""))
    if request.path in ("/v1/events", "/v2/core/events"):
        known = known_thin_types() if "v2" in request.path else known_event_types()
        named = [*params.get("types", []), *filter(None, [params.get("type")])]
        faults += [f"no type {each}" for each in named if not is_known(each, known)]
    return [f"{request.method} {request.path}: {fault}" for fault in faults]


def _faults(value, shape, name):
    """A form's values are all strings."""
    origin, parts = get_origin(shape), get_args(shape)
    if origin is NotRequired:
        yield from _faults(value, parts[0], name)
    elif origin in (Union, UnionType):
        # The SDK ends each list of choices with `str`, for those that are newer than itself.
        is_open = any(get_origin(each) is Literal and get_args(each) != ("",) for each in parts)
        tries = [
            list(_faults(value, each, name)) for each in parts if not (is_open and each is str)
        ]
        yield from min(tries, key=len)
    elif is_typeddict(shape) and isinstance(value, dict):
        fields = _fields(shape)
        yield from (f"no parameter {name}.{each}" for each in value.keys() - fields.keys())
        for field, hint in fields.items():
            if field in value:
                yield from _faults(value[field], hint, f"{name}.{field}")
            elif get_origin(hint) is not NotRequired:
                yield f"{name}.{field} is required"
    elif origin is list and isinstance(value, list):
        for each in value:
            yield from _faults(each, parts[0], name)
    elif not _fits(value, origin or shape, parts):
        yield f"{name} cannot be {value!r}"


def _fits(value, kind, parts):
    if kind is Literal:
        return value in parts
    if kind is int:
        return bool(re.fullmatch(r"-?\d+", str(value)))
    if kind is bool:
        return str(value).lower() in ("true", "false")
    return kind in (str, dict) and isinstance(value, kind)
