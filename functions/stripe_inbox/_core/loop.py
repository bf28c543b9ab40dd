"""One event loop for the life of the process, so that async clients outlast an event.

It has a thread of its own. Under `dev` several consumers wait on it at once, and a test may already
be running a loop in its own thread.
"""

import asyncio
from collections.abc import Awaitable
from concurrent.futures import Future
from functools import cache
from threading import Lock, Thread, current_thread
from typing import Any, TypeVar

from stripe_inbox.errors import ConfigurationError

RUNS_USER_CODE = True  # so the log filter keeps what libraries log for the code that this calls

T = TypeVar("T")

_THREAD = "stripe-inbox-loop"
_STARTING = Lock()


def is_on_loop() -> bool:
    return current_thread().name == _THREAD


def unfinished_tasks() -> set[asyncio.Task[Any]]:
    """The loop's tasks. Asking does not start the loop."""
    return asyncio.all_tasks(_loop()) if _loop.cache_info().currsize else set()


def wait_for(work: Awaitable[T]) -> T:
    """Run `work` to its end on the loop, with the caller's context variables, and wait for it."""
    if is_on_loop():
        getattr(work, "close", lambda: None)()
        raise ConfigurationError("An async function cannot wait for another without `await`.")
    outcome: Future[T] = Future()

    async def run() -> None:
        try:
            outcome.set_result(await work)
        except BaseException as error:  # a `SystemExit` would stop the loop for good
            outcome.set_exception(error)

    with _STARTING:
        loop = _loop()
    asyncio.run_coroutine_threadsafe(run(), loop).result()
    return outcome.result()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()

    def run_for_ever() -> None:
        while True:
            try:
                loop.run_forever()
            except (SystemExit, KeyboardInterrupt):  # from a task that a handler started
                continue

    Thread(target=run_for_ever, name=_THREAD, daemon=True).start()
    return loop
