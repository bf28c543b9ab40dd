"""The one door into the user's code. Nothing that left its work undone passes for success."""

import inspect
from asyncio import CancelledError
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from stripe_inbox._core.loop import wait_for
from stripe_inbox._keys.late_use import failing_on_late_use
from stripe_inbox.errors import ConfigurationError, HandlerExitedError

RUNS_USER_CODE = True  # so what libraries log beneath this module is the user's to decide


def call(function: Callable[..., Any], *arguments: Any) -> Any:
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


def _finished(result: Any) -> Any:
    if isinstance(result, Future):  # from a decorator that hands the work to a pool
        return _finished(result.result())
    if inspect.isawaitable(result):
        return _finished(wait_for(result))
    deferred = getattr(result, "gen", result)  # as under @contextmanager
    if inspect.isgenerator(deferred) or inspect.isasyncgen(deferred):
        getattr(deferred, "close", lambda: None)()
        raise ConfigurationError("It returned work that has not run. Use no generator.")
    return result
