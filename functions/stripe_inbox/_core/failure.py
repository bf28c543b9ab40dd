"""An exception, as it is kept on a row."""

import traceback
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Self

_LONGEST_MESSAGE = 1000
_OUR_CODE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Failure:
    error_class: str
    message: str | None = field(repr=False)  # may hold personal data, so it is never logged
    at: datetime
    operation: str | None = None
    where: str | None = None  # "file.py:line"

    @classmethod
    def of(cls, error: BaseException, at: datetime, operation: str | None = None) -> Self:
        return cls(type(error).__name__, message_of(error), at, operation, location_of(error))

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
    frames = [
        (Path(frame.f_code.co_filename), line)
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    if not frames:
        return None
    foreign = [
        (path, line)
        for path, line in frames
        if not path.is_relative_to(_OUR_CODE) and "aws_lambda_powertools" not in path.parts
    ]
    path, line = foreign[0] if foreign else frames[-1]
    return f"{path.name}:{line}"


def without_message(failure: Failure | None) -> Failure | None:
    return replace(failure, message="") if failure else None
