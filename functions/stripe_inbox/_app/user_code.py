"""Calling the user's code. Every handler, sender, hook and key function is called from here.

A call that left its work undone, such as by `sys.exit` or a forgotten `await`, raises an error, so
that the key does not commit for it.
"""

import inspect
import warnings
from asyncio import CancelledError
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from stripe_inbox._app.outside import hooks
from stripe_inbox._app.stragglers import checking_tasks_after
from stripe_inbox._core.loop import wait_for
from stripe_inbox._core.outside import allowing_outside_writes
from stripe_inbox._keys.late_use import fail_this_call, failing_on_late_use
from stripe_inbox.errors import ConfigurationError, HandlerExitedError

RUNS_USER_CODE = True  # so the log filter keeps what libraries log for the code that this calls


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Run the user's function to its end. It may write only in a key's transaction."""
    try:
        with failing_on_late_use():
            return _finished(function(*arguments))
    except Exception:
        raise
    except (SystemExit, CancelledError, GeneratorExit, BaseExceptionGroup) as error:
        how = (
            "called sys.exit" if isinstance(error, SystemExit) else f"raised {type(error).__name__}"
        )
        stopped = HandlerExitedError(f"It {how}. Return, or raise an ordinary exception.")
        raise stopped.with_traceback(error.__traceback__) from error


def call_outside(function: Callable[..., Any], *arguments: Any) -> Any:
    """Like `call`, for a sender, hook or callback, which may write anywhere."""
    with allowing_outside_writes():
        return call(function, *arguments)


def _finished(result: Any) -> Any:
    """Wait for a result that is a future or a coroutine, and refuse one that is a generator."""
    if isinstance(result, Future):  # from a decorator that hands the work to a pool
        return _finished(result.result())
    if inspect.isawaitable(result):
        return _finished(wait_for(checking_tasks_after(result)))
    deferred = getattr(result, "gen", result)  # as under @contextmanager
    if inspect.isgenerator(deferred) or inspect.isasyncgen(deferred):
        getattr(deferred, "close", lambda: None)()
        raise ConfigurationError("It returned work that has not run. Use no generator.")
    return result


def _notice_forgotten_awaits() -> None:
    """Make a coroutine that is never awaited fail the call that made it.

    Python only warns of one, through filters that anyone may reset. So this wraps the function that
    gives the warning.
    """
    warn = vars(warnings)["_warn_unawaited_coroutine"]

    def fail_and_warn(coroutine: Any) -> None:
        name = coroutine.__qualname__
        fail_this_call(ConfigurationError(f"It called {name}(), which never ran. Add `await`."))
        warn(coroutine)

    vars(warnings)["_warn_unawaited_coroutine"] = fail_and_warn


_notice_forgotten_awaits()
hooks.install()
