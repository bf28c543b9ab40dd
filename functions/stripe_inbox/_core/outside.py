"""Which writes the guard in `_app/outside` lets pass while the user's code runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

KEY_CONNECTIONS: WeakSet[Any] = WeakSet()
"""The database drivers' connections on which a key store has a transaction open."""

_IS_ALLOWED = ContextVar("outside writes are allowed", default=False)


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
