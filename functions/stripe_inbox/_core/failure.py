"""An exception, as it is kept on a row."""

import contextlib
import traceback
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple, Self

_LONGEST_MESSAGE = 1000
_FRAMES_AT_EACH_END = 10  # DynamoDB bills every later write of the row for them
_OUR_CODE = Path(__file__).parents[1]
_PLUMBING = (contextlib.__file__, Future.result.__code__.co_filename)  # between us and a handler


class Frame(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


@dataclass(frozen=True)
class Failure:
    error_class: str
    message: str | None = field(repr=False)  # may hold personal data, so it is never logged
    at: datetime
    operation: str | None = None
    where: str | None = None  # "file.py:line"
    stack: tuple[Frame, ...] | None = field(default=None, repr=False)  # outermost first; no values

    @classmethod
    def of(cls, error: BaseException, at: datetime, operation: str | None = None) -> Self:
        name, where = type(error).__name__, location_of(error)
        return cls(name, message_of(error), at, operation, where, _stack_of(error))

    def within(self, room: int) -> Self:
        """The failure, cut to `room` bytes of text. Frames are dropped before the message
        is cut.
        """
        message, stack = (self.message or "").encode()[:room], list(self.stack or ())
        while stack and len(message) + sum(len(str(each).encode()) for each in stack) > room:
            del stack[len(stack) // 2]
        return replace(self, message=message.decode(errors="ignore"), stack=tuple(stack))

    @property
    def summary(self) -> str:
        place = f" at {self.where}" if self.where else ""
        return f"{self.error_class}{place}" + (f": {self.message}" if self.message else "")


def message_of(error: object) -> str:
    """The error's text, cut to size and fit to store whatever it holds."""
    try:
        text = str(error)
    except Exception:
        text = "(the error's __str__ failed)"
    return text[:_LONGEST_MESSAGE].encode("utf-8", "backslashreplace").decode()


def location_of(error: BaseException) -> str | None:
    """Where the error left the handler, or else where it was raised. It holds no data."""
    frames = _frames(error)
    if not frames:
        return None
    frame = next(filter(_is_foreign, frames), frames[-1])
    return f"{Path(frame.file).name}:{frame.line}"


def _stack_of(error: BaseException) -> tuple[Frame, ...]:
    """The error's frames from the user's code inwards. The pipeline's above it never vary."""
    frames = _frames(error)
    frames = list(dropwhile(lambda frame: not _is_foreign(frame), frames)) or frames[-1:]
    del frames[_FRAMES_AT_EACH_END:-_FRAMES_AT_EACH_END]
    return tuple(frames)


def _frames(error: BaseException) -> list[Frame]:
    return [
        Frame(message_of(frame.f_code.co_filename), line or 0, message_of(frame.f_code.co_name))
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]


def _is_foreign(frame: Frame) -> bool:
    path = Path(frame.file)
    is_plumbing = "aws_lambda_powertools" in path.parts or frame.file in _PLUMBING
    return not is_plumbing and not path.is_relative_to(_OUR_CODE)


def without_message(failure: Failure | None) -> Failure | None:
    return replace(failure, message="") if failure else None
