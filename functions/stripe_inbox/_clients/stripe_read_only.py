"""Keeping a whole process to slow reads of Stripe, while it runs the user's code with a live key.

The limit is put on the SDK's HTTP clients, so it holds for `event.api`, for `event.stripe`, and for
a client that the user's code makes for itself.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from stripe import HTTPClient

from stripe_inbox._core.clock import Clock
from stripe_inbox._core.retry_after import seconds_until
from stripe_inbox.errors import NotAllowedError

READS_A_SECOND = 10  # Stripe allows an account 100 in live mode, and 25 in a sandbox
_WAITS = (1, 2, 4, 8, 15, 30, 60, 60)  # seconds, after each 429 in a row
_USUAL_SENDER = "request_with_retries"
_SENDERS = (
    *(_USUAL_SENDER, "request_stream_with_retries"),
    *("request_with_retries_async", "request_stream_with_retries_async"),
)


@contextmanager
def only_reading_stripe(clock: Clock) -> Iterator[None]:
    """Refuse every request but a GET, keep to `READS_A_SECOND`, and wait out a 429."""
    started = deque[datetime](maxlen=READS_A_SECOND)

    def limited(send: Callable[..., Any]) -> Callable[..., Any]:
        def read(client: HTTPClient, method: str, url: str, *rest: Any, **named: Any) -> Any:
            if method.upper() != "GET":
                raise NotAllowedError(
                    f"It tried to {method.upper()} {urlsplit(url).path}, and a preview only reads "
                    "from Stripe. Move that call out of worth= and owner=."
                )
            if len(started) == READS_A_SECOND:
                clock.sleep(max(0, 1 - (clock.now() - started[0]).total_seconds()))
            started.append(clock.now())
            return send(client, method, url, *rest, **named)

        return read

    def patient(read: Callable[..., Any]) -> Callable[..., Any]:
        def read_until_served(*arguments: Any, **named: Any) -> Any:
            for wait in _WAITS:
                _, status, headers = answer = read(*arguments, **named)
                if status != HTTPStatus.TOO_MANY_REQUESTS:
                    return answer
                asked = seconds_until(headers.get("Retry-After", ""), clock.now())
                clock.sleep(max(wait, min(asked, _WAITS[-1])))
            return read(*arguments, **named)

        return read_until_served

    with ExitStack() as undo:
        for name in _SENDERS:
            send = getattr(HTTPClient, name)
            undo.callback(setattr, HTTPClient, name, send)
            read = limited(send)
            setattr(HTTPClient, name, patient(read) if name == _USUAL_SENDER else read)
        yield
