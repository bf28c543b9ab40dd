"""One POST, with one deadline for everything from the name's look-up to the last header."""

import socket
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import timedelta
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from threading import Event
from typing import NamedTuple

from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import HTTPError
from urllib3.util import Url

NO_ANSWER = (HTTPError, HTTPException, OSError)  # their messages may quote the URL or the reply


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]


class _FinalResponse(HTTPResponse):
    def begin(self) -> None:
        """Read on to the final status. http.client would take a 102 or 103 for the answer."""
        super().begin()
        while HTTPStatus.PROCESSING <= self.status < HTTPStatus.OK:
            self.headers = None  # type: ignore[assignment]
            super().begin()


def post(url: Url, headers: Mapping[str, str], body: bytes, timeout: timedelta) -> Reply:
    """Post the body, and return the reply's status and headers. Its body is never read."""
    kind = HTTPSConnection if url.scheme == "https" else HTTPConnection
    host, seconds = (url.host or "").strip("[]"), timeout.total_seconds()
    connection = kind(host, url.port or kind.default_port, timeout=seconds)
    connection.response_class = _FinalResponse
    connection.set_debuglevel(0)  # set on the class, it would print the URL and the password
    given_up = Event()

    def exchange() -> Reply:
        with closing(connection):
            connection.connect()
            if given_up.is_set():
                raise TimeoutError
            connection.request("POST", url.request_uri, body, headers, preload_content=False)
            with closing(connection.getresponse()) as reply:
                return Reply(reply.status, reply.headers)

    # A socket's timeout starts again with each byte, and does not cover the look-up.
    thread = ThreadPoolExecutor(1)
    outcome = thread.submit(exchange)
    thread.shutdown(wait=False)
    try:
        return outcome.result(seconds)
    finally:
        given_up.set()
        if not outcome.done() and (open_socket := connection.sock):
            with suppress(OSError):
                # Not SSLSocket's own method, after which a write under way goes out in the clear.
                socket.socket.shutdown(open_socket, socket.SHUT_RDWR)
