"""Which writes the guard in `_app/outside` lets pass, and which requests it has seen."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

KEY_CONNECTIONS: WeakSet[Any] = WeakSet()
"""The database drivers' connections on which a key store has a transaction open."""

_IS_ALLOWED = ContextVar("outside writes are allowed", default=False)
_REQUESTS: ContextVar[list[str] | None] = ContextVar("requests", default=None)


@contextmanager
def allowing_outside_writes() -> Iterator[None]:
    """Allow any write in this block, and in the tasks that it starts."""
    token = _IS_ALLOWED.set(True)
    try:
        yield
    finally:
        _IS_ALLOWED.reset(token)


def are_outside_writes_allowed() -> bool:
    return _IS_ALLOWED.get()


@contextmanager
def noting_requests() -> Iterator[list[str]]:
    """Yield a list that gains the client's name for each request of the user's code."""
    requests: list[str] = []
    token = _REQUESTS.set(requests)
    try:
        yield requests
    finally:
        _REQUESTS.reset(token)


def note_request(client: str) -> None:
    if (requests := _REQUESTS.get()) is not None:
        requests.append(client)
