"""`op` and its connection last for one run. Using them later is an error that cannot be hidden."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NoReturn

from stripe_inbox.errors import StagingError

_REFUSED: ContextVar[list[StagingError] | None] = ContextVar("refused", default=None)


def refuse_late_use(what: str) -> NoReturn:
    error = StagingError(
        f"{what} was used after its handler had returned, so this would never commit. Each run has "
        "an op of its own: pass it along, do not keep it, and wait for any thread that uses it."
    )
    if (refused := _REFUSED.get()) is not None:
        refused.append(error)
    raise error


@contextmanager
def failing_on_late_use() -> Iterator[None]:
    """Raise the refusal again at the end of a block that swallowed it."""
    refused: list[StagingError] = []
    token = _REFUSED.set(refused)
    try:
        yield
    finally:
        _REFUSED.reset(token)
    if refused:
        raise refused[0]
