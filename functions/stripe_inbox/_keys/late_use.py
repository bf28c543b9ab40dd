"""Tracking each call of the user's code, so that it fails even if it swallows a refusal.

`op` and its connection last for one run. Using them later is refused, and so is a write outside the
key's transaction. A handler that caught such an error would otherwise commit without the write.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn

from stripe_inbox.errors import StagingError


@dataclass(eq=False)
class _Call:
    """One call of the user's code."""

    caller: "_Call | None"  # the call that this one is inside, as `owner=` is inside a handler
    refusal: Exception | None = None


_CURRENT: ContextVar[_Call | None] = ContextVar("call", default=None)
_RUNNING: set[_Call] = set()


def is_user_code_running() -> bool:
    return bool(_RUNNING)


def is_in_user_code() -> bool:
    """Whether this thread or task works for a call of the user's code that has not yet returned."""
    call = _CURRENT.get()
    while call and call not in _RUNNING:
        call = call.caller
    return call is not None


def as_part_of_this_call(work: Callable[..., Any]) -> Callable[..., Any]:
    """`work`, made to count as part of the current call in whichever thread runs it."""
    call = _CURRENT.get()

    def run(*arguments: Any, **options: Any) -> Any:
        token = _CURRENT.set(call)
        try:
            return work(*arguments, **options)
        finally:
            _CURRENT.reset(token)

    return run


def fail_this_call(error: Exception) -> None:
    """Fail the current call and its callers when they return, whatever they catch."""
    call = _CURRENT.get()
    while call:
        call.refusal = call.refusal or error
        call = call.caller


def refuse_late_use(what: str) -> NoReturn:
    error = StagingError(
        f"{what} was used after its handler had returned, and is good for that run alone. Each run "
        "has an op of its own: pass it along, do not keep it, and wait for any thread that uses it."
    )
    # A bare thread does not say which call it works for, so then every running call is failed. To
    # fail the wrong one costs only a retry.
    running = _RUNNING.copy()
    for call in running & {_CURRENT.get()} or running:
        call.refusal = call.refusal or error
    raise error


@contextmanager
def failing_on_late_use() -> Iterator[None]:
    """Run one call of the user's code, and raise at its end any refusal that it swallowed."""
    call = _Call(_CURRENT.get())
    token = _CURRENT.set(call)
    _RUNNING.add(call)
    try:
        yield
    except Exception as error:
        # A `Skip` raised in the refusal's place would end the event with the write gone.
        if isinstance(call.refusal, StagingError) and error is not call.refusal:
            raise call.refusal from None
        raise
    finally:
        _RUNNING.remove(call)
        _CURRENT.reset(token)
    if call.refusal:
        raise call.refusal
