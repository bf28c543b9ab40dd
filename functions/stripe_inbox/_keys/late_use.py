"""`op` and its connection last for one run. Using them later is an error that cannot be hidden."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NoReturn

from stripe_inbox.errors import StagingError


@dataclass(eq=False)
class _Call:
    """One call of the user's code."""

    refusal: Exception | None = None


_CURRENT: ContextVar[_Call | None] = ContextVar("call", default=None)
_RUNNING: set[_Call] = set()


def is_user_code_running() -> bool:
    return bool(_RUNNING)


def fail_this_call(error: Exception) -> None:
    """For a mistake that is noticed where nothing can be raised."""
    if call := _CURRENT.get():
        call.refusal = call.refusal or error


def refuse_late_use(what: str) -> NoReturn:
    error = StagingError(
        f"{what} was used after its handler had returned, and is good for that run alone. Each run "
        "has an op of its own: pass it along, do not keep it, and wait for any thread that uses it."
    )
    # A thread does not say whom it works for. To fail the wrong call costs only a retry.
    running = _RUNNING.copy()
    for call in running & {_CURRENT.get()} or running:
        call.refusal = call.refusal or error
    raise error


@contextmanager
def failing_on_late_use() -> Iterator[None]:
    """Raise the refusal again at the end of a block that swallowed it, in any thread."""
    call = _Call()
    token = _CURRENT.set(call)
    _RUNNING.add(call)
    try:
        yield
    finally:
        _RUNNING.remove(call)
        _CURRENT.reset(token)
    if call.refusal:
        raise call.refusal
