"""`op` and its connection last for one run. Using them later is an error that cannot be hidden."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn

from stripe_inbox.errors import StagingError


@dataclass(eq=False)
class _Call:
    """One call of the user's code."""

    caller: "_Call | None"  # as a handler is of the `owner=` that it asks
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
    # A thread does not say whom it works for. To fail the wrong call costs only a retry.
    running = _RUNNING.copy()
    for call in running & {_CURRENT.get()} or running:
        call.refusal = call.refusal or error
    raise error


@contextmanager
def failing_on_late_use() -> Iterator[None]:
    """Raise the refusal again at the end of a block that swallowed it, in any thread."""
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
