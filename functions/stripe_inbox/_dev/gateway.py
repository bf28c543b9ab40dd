"""A local stand-in for API Gateway, with payload version 2.0, and for Lambda's `Invoke`."""

import base64
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from werkzeug import Request

from stripe_inbox._clients.api_gateway import json_response
from stripe_inbox._dev.server import Server

Payload = dict[str, Any]
Integration = Callable[[Payload], Payload]

_LARGEST_BODY = 10 * 1024 * 1024  # API Gateway's own limit


class Gateway(Server):
    def __init__(self, port: int) -> None:
        super().__init__(port, self._respond)
        self.routes: dict[str, Integration] = {}  # by route key, such as "GET /events/{id}"
        self.functions: dict[str, Integration] = {}  # by name

    def _respond(self, request: Request) -> Payload:
        request.max_content_length = _LARGEST_BODY + 1  # a longer chunked body is cut to this
        if (request.content_length or len(request.get_data())) > _LARGEST_BODY:
            return json_response(413, {"error": "too_large", "message": "The body is over 10 MB."})
        path, _, query = request.environ["RAW_URI"].partition("?")
        for name, function in self.functions.items():
            if (request.method, path) == ("POST", f"/2015-03-31/functions/{name}/invocations"):
                return json_response(200, function(request.get_json(force=True)))
        for route, integration in self.routes.items():
            pattern = re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", route)
            pattern = re.sub(r"{(\w+)\+}", r"(?P<\1>.+)", pattern)  # the rest of the path
            if match := re.fullmatch(pattern, f"{request.method} {path}"):
                optional = {
                    "pathParameters": {n: unquote(each) for n, each in match.groupdict().items()},
                    "queryStringParameters": {n: ",".join(v) for n, v in request.args.lists()},
                }
                return integration(
                    {
                        "version": "2.0",
                        "routeKey": route,
                        "rawPath": path,
                        "rawQueryString": query,
                        "headers": {name.lower(): value for name, value in request.headers},
                        "requestContext": {"http": {"method": request.method, "path": path}},
                        **{name: value for name, value in optional.items() if value},
                        **_body_fields(request.get_data()),
                    }
                )
        routes = ", ".join(self.routes)
        return json_response(404, {"error": "not_found", "message": f"The routes are {routes}."})


def _body_fields(body: bytes) -> Payload:
    try:
        return {"body": body.decode(), "isBase64Encoded": False}
    except UnicodeDecodeError:
        return {"body": base64.b64encode(body).decode(), "isBase64Encoded": True}
