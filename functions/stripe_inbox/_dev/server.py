"""Werkzeug's server, on loopback and quiet. Import it late: Werkzeug comes with an extra."""

import sys
from collections.abc import Callable
from functools import partial
from socketserver import TCPServer
from typing import Any

from werkzeug import Request, Response
from werkzeug.serving import ThreadedWSGIServer, WSGIRequestHandler

from stripe_inbox._clients.log import Telemetry
from stripe_inbox.errors import ConfigurationError


class Server(ThreadedWSGIServer):
    """An HTTP server on loopback, whose `respond` answers as a Lambda does.

    That is, it returns a dict with `statusCode`, `headers` and `body`.
    """

    def __init__(self, port: int, respond: Callable[[Request], dict[str, Any]]) -> None:
        @Request.application
        def app(request: Request) -> Response:
            answer = respond(request)
            return Response(answer.get("body"), answer["statusCode"], answer.get("headers"))

        super().__init__("127.0.0.1", port, app, _QuietRequestHandler, passthrough_errors=True)
        self.url = f"http://{self.host}:{self.port}"

    def server_bind(self) -> None:
        try:
            TCPServer.server_bind(self)  # HTTPServer's own would wait for a reverse DNS look-up
        except OSError as error:  # on which Werkzeug would end the process
            raise ConfigurationError(
                f"Cannot listen on port {self.port}: {error.strerror}. Choose another with "
                "--port, or --port 0 for any free one."
            ) from None

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A client that hangs up is no news. The default would print a traceback, message and all.
        if (error := sys.exception()) and not isinstance(error, OSError):
            Telemetry("", partial(print, file=sys.stderr)).error("not served", error)


class _QuietRequestHandler(WSGIRequestHandler):
    disable_nagle_algorithm = True

    def log(self, *_: Any) -> None:
        """Log nothing. The handlers do the logging, and a request line is unverified text."""
