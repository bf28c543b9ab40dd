"""`@app.around`: hooks that see every failure, and can neither swallow one nor cause one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal

from stripe_inbox._app.user_code import call_outside
from stripe_inbox.errors import KeyBusyError, RetryLater, Skip, StaleReadError

# These mean "run again later". They are not counted as failures, and hooks do not see them.
NOT_NOW = (RetryLater, KeyBusyError, StaleReadError)


@dataclass(frozen=True)
class Run:
    """What an `@app.around` hook is told about the run that it wraps.

    Attributes:
        name: The name of the operation or sender.
        kind: Which of the two is running.
        event_id: The event's id. For a sender, the event whose operation sent the message.
        attempt: How many times a worker has taken this event or message, starting at 1.
    """

    name: str
    kind: Literal["operation", "sender"]
    event_id: str
    """For a sender, the event whose operation sent the message."""
    attempt: int


Hook = Callable[[Run], AbstractContextManager[object]]


@dataclass
class Around:
    """The app's hooks as one context manager for one attempt. A hook's own error is logged."""

    hooks: Sequence[Hook]
    report: Callable[[Exception], None]  # of a hook's own failure
    seen: list[Exception] = field(default_factory=list)

    @contextmanager
    def __call__(self, run: Run) -> Iterator[None]:
        # Each hook has a stack of its own, so that none can hide a failure from another.
        entered = [ExitStack() for _ in self.hooks]
        for hook, stack in zip(self.hooks, entered, strict=True):
            self._guarded(_enter, stack, hook, run)
        failure = None
        try:
            yield
        except Exception as error:
            if not isinstance(error, (Skip, *NOT_NOW)):
                self.seen.append(failure := error)
            raise
        finally:
            for stack in reversed(entered):
                self._guarded(_leave, stack, failure)

    def show(self, run: Run, failure: Exception) -> None:
        """Show the hooks a failure that they have not seen, such as an earlier timeout."""
        if not any(failure is each for each in self.seen):
            with suppress(Exception), self(run):
                raise failure

    def _guarded(self, step: Callable[..., None], *arguments: object) -> None:
        try:
            call_outside(step, *arguments)
        except Exception as error:
            self.report(error)


def _enter(stack: ExitStack, hook: Hook, run: Run) -> None:
    stack.enter_context(hook(run))


def _leave(stack: ExitStack, failure: Exception | None) -> None:
    if failure is None:
        return stack.close()
    try:
        stack.__exit__(type(failure), failure, failure.__traceback__)
    except Exception as error:
        if error is not failure:
            raise
