"""API Gateway's part: HTTP on loopback, to and from payload version 2.0."""

import base64
import json
import re
import sys
from collections.abc import Callable, Iterable
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl, unquote

from stripe_inbox._clients.api_gateway import json_response
from stripe_inbox.errors import ConfigurationError

Payload = dict[str, Any]
Integration = Callable[[Payload], Payload]

_HOST = "127.0.0.1"
_LARGEST_BODY = 10 * 1024 * 1024  # API Gateway's own limit


class Gateway(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, port: int) -> None:
        try:
            super().__init__((_HOST, port), _Request)
        except OSError as error:
            raise ConfigurationError(
                f"Cannot listen on port {port}: {error.strerror}. Choose another with --port, or "
                "--port 0 for any free one."
            ) from None
        self.url = f"http://{_HOST}:{self.server_address[1]}"
        self.routes: dict[str, Integration] = {}  # by route key, such as "GET /events/{id}"

    def respond(
        self, method: str, target: str, headers: Iterable[tuple[str, str]], body: bytes
    ) -> Payload:
        path, _, query = target.partition("?")
        for route, integration in self.routes.items():
            pattern = re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", route)
            if match := re.fullmatch(pattern, f"{method} {path}"):
                parameters = {name: unquote(each) for name, each in match.groupdict().items()}
                optional = {
                    "pathParameters": parameters,
                    "queryStringParameters": _joined(parse_qsl(query, keep_blank_values=True)),
                }
                return integration(
                    {
                        "version": "2.0",
                        "routeKey": route,
                        "rawPath": path,
                        "rawQueryString": query,
                        "headers": _joined((name.lower(), value) for name, value in headers),
                        "requestContext": {"http": {"method": method, "path": path}},
                        **{name: value for name, value in optional.items() if value},
                        **_body_fields(body),
                    }
                )
        return _error(404, "not_found", f"The routes are {', '.join(self.routes)}.")

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A client that hangs up is no news. The default would print a traceback, message and all.
        if not isinstance(error := sys.exception(), OSError):
            line = {"level": "ERROR", "message": "not served", "error_class": type(error).__name__}
            print(json.dumps(line), file=sys.stderr)


class _Request(BaseHTTPRequestHandler):
    server: Gateway
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self) -> None:
        try:
            body = self._read_body()
        except OverflowError:
            self.close_connection = True
            response = _error(413, "too_large", "The body is over 10 MB.")
        except ValueError:
            self.close_connection = True
            response = _error(400, "bad_request", "The body's stated length is not a size.")
        else:
            response = self.server.respond(self.command, self.path, self.headers.items(), body)
        content = response.get("body", "").encode()
        self.send_response(response["statusCode"])
        for name, value in response.get("headers", {}).items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _serve  # noqa: N815

    def _read_body(self) -> bytes:
        if self.headers.get("transfer-encoding", "").lower() != "chunked":
            return self._read(int(self.headers.get("content-length", 0)), _LARGEST_BODY)
        body = bytearray()
        while size := int(self.rfile.readline(1024).partition(b";")[0], 16):
            body += self._read(size, _LARGEST_BODY - len(body))
            self.rfile.readline(2)
        while self.rfile.readline(1024).strip():  # trailers
            pass
        return bytes(body)

    def _read(self, size: int, room: int) -> bytes:
        if size < 0:
            raise ValueError
        if size > room:
            raise OverflowError
        return self.rfile.read(size)

    def log_message(self, format: str, *arguments: Any) -> None:
        """The handlers do the logging. A request line is unverified text."""


def _joined(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    joined: dict[str, str] = {}
    for name, value in pairs:
        joined[name] = f"{joined[name]},{value}" if name in joined else value
    return joined


def _body_fields(body: bytes) -> Payload:
    try:
        return {"body": body.decode(), "isBase64Encoded": False}
    except UnicodeDecodeError:
        return {"body": base64.b64encode(body).decode(), "isBase64Encoded": True}


def _error(status: int, code: str, message: str) -> Payload:
    return json_response(status, {"error": code, "message": message})
