"""GET /events and GET /events/{id}: read-only, behind a password, and free of private text."""

import base64
import hmac
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from hashlib import sha256
from typing import Any
from urllib.parse import quote, unquote

from stripe_inbox._audit.site import PAGE_HEADERS, Site, Urls
from stripe_inbox._clients import api_gateway
from stripe_inbox._inbox import views
from stripe_inbox._inbox.search import InboxSearch, InvalidQueryError, Query
from stripe_inbox._runtime import LambdaHandler, Runtime
from stripe_inbox.errors import SecretUnavailableError

USER = "audit"

_PASSWORD_CACHE = timedelta(minutes=1)
_PATIENCE = timedelta(seconds=15)  # of the Lambda's 25, for finding a first match
_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff", "vary": "accept"}
_CHALLENGE = {"www-authenticate": 'Basic realm="stripe-inbox", charset="UTF-8"'}

Response = dict[str, Any]


class _RefusedError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


def endpoint(runtime: Runtime) -> LambdaHandler:
    search, secrets, control = InboxSearch(runtime.reader), runtime.secrets, runtime.control
    secret_id = runtime.settings.audit_secret_id

    def authorize(request: Any) -> None:
        if secret_id is None:
            raise _RefusedError(404, "not_found", "The audit endpoint is off.")
        password = secrets.get(secret_id, _PASSWORD_CACHE).strip()
        if not password:
            raise SecretUnavailableError("The audit password is empty.")
        if not _is_authorized(api_gateway.header(request, "authorization"), password):
            message = f"Sign in as `{USER}`, with the audit password from Secrets Manager."
            raise _RefusedError(401, "unauthorized", message)

    def detail(row_id: str, site: Site | None) -> Response:
        if (row := search.find(row_id)) is None:
            message = "No such event. It never arrived, or has expired."
            raise _RefusedError(404, "not_found", message)
        if site:
            return _html(200, site.detail(row))
        messages = map(views.redacted, search.messages_of(row.id))
        return _json(200, views.detail_view(views.redacted(row), messages))

    def listing(parameters: Mapping[str, str], site: Site | None) -> Response:
        if site:
            return _html(200, site.listing(parameters, _PATIENCE))
        page = search.page(Query.parse(runtime.clock.now(), **parameters), _PATIENCE)
        return _json(200, views.page_view(map(views.redacted, page.rows), page.cursor))

    def audit(request: Any, context: Any) -> Response:
        in_path, site = request.get("pathParameters") or {}, None
        parameters, path = request.get("queryStringParameters") or {}, request.get("rawPath", "")
        if path.endswith("/"):
            return _redirect(path, parameters)
        row_id, elsewhere = in_path.get("id"), in_path.get("path")
        is_payments = elsewhere == "payments"
        if _prefers_html(api_gateway.header(request, "accept")):
            depth = path.count("/") - 1 if elsewhere and not is_payments else 1 if row_id else 0
            links = Urls.seen_from(depth)
            links = replace(links, from_list=parameters.get("list", ""))
            site = Site(search, control, links, runtime.clock.now())
        try:
            if site and is_payments:
                authorize(request)
                return _html(200, site.payments(parameters))
            if elsewhere:
                raise _RefusedError(404, "not_found", "Nothing is here. The list is at `/events`.")
            authorize(request)
            return detail(row_id, site) if row_id else listing(parameters, site)
        except _RefusedError as error:
            return _error(site, error.status, error.code, str(error))
        except InvalidQueryError as error:
            return _error(site, 400, "invalid_query", str(error))
        except Exception as error:
            runtime.telemetry.error("audit unavailable", error)
            return _error(site, 503, "unavailable", "The inbox could not be read. Try again.")

    return audit


def _is_authorized(authorization: str | None, password: str) -> bool:
    scheme, _, encoded = (authorization or "").partition(" ")
    try:
        offered = base64.b64decode(encoded.strip(), validate=True)
    except ValueError:
        return False
    expected = f"{USER}:{password}".encode()
    # Digests are of one length, so the time taken does not give away the password's.
    is_right = hmac.compare_digest(sha256(offered).digest(), sha256(expected).digest())
    return is_right and scheme.lower() == "basic"


def _prefers_html(accept: str | None) -> bool:
    """Whether HTML is named, and ranked above JSON. `*/*`, which scripts send, names neither."""
    weights = {}
    for choice in (accept or "").lower().split(","):
        weight = re.search(r";\s*q=([01](\.[0-9]*)?)", choice)
        weights[choice.partition(";")[0].strip()] = float(weight[1]) if weight else 1.0
    return weights.get("text/html", 0) > weights.get("application/json", 0)


def _redirect(path: str, parameters: Mapping[str, str]) -> Response:
    """From `/` to the list, and from any other path to itself without the last slash."""
    name = quote(unquote(path.rstrip("/").rpartition("/")[2]), safe="")
    up = "../" * (len(path) - len(path.rstrip("/")))
    location = Urls(up + name if name else "events").search(**parameters)
    return {"statusCode": 302, "headers": {"location": location} | _HEADERS, "body": ""}


def _json(status: int, body: views.Json) -> Response:
    response = api_gateway.json_response(status, body)
    return response | {"headers": response["headers"] | _HEADERS}


def _html(status: int, body: str) -> Response:
    return {"statusCode": status, "headers": PAGE_HEADERS | _HEADERS, "body": body}


def _error(site: Site | None, status: int, code: str, message: str) -> Response:
    if site:
        response = _html(status, site.error(status, message))
    else:
        response = _json(status, {"error": code, "message": message})
    if status == 401:
        response["headers"] |= _CHALLENGE
    return response
