"""Finding a straggler: a task or thread that still has `op` when its handler returns.

The key would commit without whatever a straggler has yet to write. Python does not record who has
an object, so this follows references from each task and each thread's variables. Work that does
not lead to `op`, such as a connection pool's, is left alone.
"""

import asyncio
import gc
import sys
import threading
import time
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from concurrent.futures.thread import _WorkItem
from contextlib import contextmanager
from contextvars import Context, ContextVar
from itertools import chain, islice
from traceback import walk_stack
from types import FrameType, FunctionType, ModuleType, TracebackType
from typing import Any, TypeVar

from stripe_inbox._app.operation import Operation
from stripe_inbox._core.loop import unfinished_tasks
from stripe_inbox._keys.late_use import fail_this_call
from stripe_inbox.errors import StagingError

RUNS_USER_CODE = True  # so the log filter keeps what libraries log for the code that this calls

T = TypeVar("T")

# How far the search goes from one task or thread, so that its cost does not grow with the heap.
_MAX_DEPTH, _MAX_OBJECTS = 10, 2000
# A pool's thread reports its result just before it drops its arguments, so it gets a moment.
_SECOND_LOOKS, _PAUSE_SECONDS = 10, 0.005
# These lead to what the whole process shares, or to a call that has ended.
_DEAD_ENDS = (ModuleType, type, Context, threading.local, FrameType, TracebackType)

_OP: ContextVar[Operation | None] = ContextVar("op", default=None)


@contextmanager
def failing_on_stragglers(op: Operation) -> Iterator[None]:
    """Run a handler in this block. Then end its `op`, and raise if other work still has it."""
    references = sys.getrefcount(op)
    token = _OP.set(op)
    try:
        yield
    finally:
        _OP.reset(token)
        op._end()
    # Usually nothing has kept `op` at all, and there is no need to search.
    if op._handles or sys.getrefcount(op) > references:
        _require_no_straggler(op)
    if op._was_used_late:
        raise _error("A task or thread")


async def checking_tasks_after(work: Awaitable[T]) -> T:
    """Look at the other tasks as soon as `work` ends, before any of them has another turn.

    A short task would otherwise fail the attempt on some runs and finish in time on others.
    """
    result = await work
    if op := _OP.get():
        current = asyncio.current_task()
        others = (each for each in unfinished_tasks() - {current} if not each.cancelling())
        if name := _first_with(op, _tasks(others), avoid=(current, asyncio.get_running_loop())):
            fail_this_call(_error(name))
    return result


def _require_no_straggler(op: Operation) -> None:
    for _ in range(_SECOND_LOOKS):
        if not (name := _first_with(op, chain(_tasks(unfinished_tasks()), _threads()))):
            return
        time.sleep(_PAUSE_SECONDS)
    raise _error(name)


def _error(straggler: str | None) -> StagingError:
    return StagingError(
        f"{straggler} still had op, op.sql or op.session when the handler returned, so nothing was "
        "committed. Await or join it before returning. For work after the commit, use op.send."
    )


def _tasks(tasks: Iterable[asyncio.Task[Any]]) -> Iterator[tuple[str, list[Any]]]:
    """Each task's name, and the coroutines that it is in the middle of."""
    for task in tasks:
        coroutines: list[Any] = [task.get_coro()]
        while awaited := getattr(coroutines[-1], "cr_await", None):
            coroutines.append(awaited)
        yield f"The task {getattr(coroutines[0], '__qualname__', task.get_name())}", coroutines


def _threads() -> Iterator[tuple[str, list[Any]]]:
    """Each other thread's name and variables. The main thread is never a handler's work."""
    others = set(threading.enumerate()) - {threading.current_thread(), threading.main_thread()}
    for thread in others:
        if top := sys._current_frames().get(thread.ident or 0):
            variables = [list(frame.f_locals.values()) for frame, _ in walk_stack(top)]
            yield f"The thread {thread.name}", list(chain.from_iterable(variables))


def _first_with(
    op: Operation, workers: Iterable[tuple[str, list[Any]]], avoid: Sequence[object] = ()
) -> str | None:
    """The name of the first of these tasks or threads whose objects lead to `op`."""
    wanted = {id(op), *map(id, op._handles)}
    for name, objects in workers:
        seen = set(map(id, avoid))
        for _ in range(_MAX_DEPTH):
            new = {id(each): each for each in objects if id(each) not in seen}
            if not wanted.isdisjoint(new):
                return name
            seen.update(new)
            referents = filter(gc.is_tracked, chain.from_iterable(map(_referents, new.values())))
            objects = list(islice(referents, max(0, _MAX_OBJECTS - len(seen))))
    return None


def _referents(holder: Any) -> Sequence[Any]:
    kind = type(holder)  # `isinstance` would wake a lazy proxy, such as Django's settings
    if kind is FunctionType:  # without its globals
        return (holder.__closure__, holder.__defaults__, holder.__kwdefaults__)
    if kind is _WorkItem and holder.future.done():
        return ()
    if issubclass(kind, (Future, asyncio.Future)) and holder.done():
        return ()
    return () if issubclass(kind, _DEAD_ENDS) else gc.get_referents(holder)
