"""What `dev` has to tell. The command decides how it is put."""

import traceback
from collections.abc import Collection
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path
from typing import Protocol, Self

from stripe_inbox._app.app import App
from stripe_inbox._runtime import Runtime

_OUR_CODE = Path(__file__).parents[1]


@dataclass(frozen=True)
class AppFailure:
    """Why no app is running."""

    message: str
    error_class: str
    traceback: str = ""
    is_misnamed: bool = False  # so the remedy may be another command rather than an edit

    @classmethod
    def of(cls, message: str, error: BaseException) -> Self:
        return cls(message, type(error).__name__, traceback_of(error))


class Reporter(Protocol):
    """Where `dev` sends its log and news of the app. Each process has its own copy."""

    has_reader: bool  # whether someone is there to mend what it tells of

    def log(self, line: str) -> None: ...

    def follow(self, app: App, runtime: Runtime) -> None:
        """Called where the consumers run, before they start."""

    def stopped(self, problem: AppFailure) -> None: ...

    def reloaded(self, files: Collection[Path], retried: int) -> None: ...


def traceback_of(error: BaseException) -> str:
    """Format a traceback as Python does, starting where the user's code was entered, if it was."""

    def is_plumbing(frame: traceback.FrameSummary) -> bool:
        file = Path(frame.filename)
        libraries = {"importlib", "contextlib.py", "concurrent", "aws_lambda_powertools"}
        is_ours = file.is_relative_to(_OUR_CODE) or frame.filename.startswith("<frozen ")
        return is_ours or not libraries.isdisjoint(file.parts)

    whole = traceback.TracebackException.from_exception(error)
    theirs = list(dropwhile(is_plumbing, whole.stack))
    if theirs or isinstance(error, SyntaxError):
        whole.stack = traceback.StackSummary.from_list(theirs)
    return "".join(whole.format()).rstrip()
