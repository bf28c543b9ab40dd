"""One run's hold on one operation key."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

from stripe_inbox._clients.dynamodb import Request
from stripe_inbox._inbox.row import Row
from stripe_inbox._keys.staging import StagedItem


@dataclass(frozen=True)
class Commit:
    """What is kept with a key, for ever."""

    event_id: str | None  # None for an imported key
    at: datetime
    result: str | None = field(default=None, repr=False)  # JSON


class Claim(Protocol):
    def acquire(self) -> Commit | None:
        """Take the key, or return its earlier commit. Raises `KeyBusyError` if it is held."""

    def connection(self) -> Any:
        """The SQL connection whose transaction holds the key."""

    def commit(
        self,
        commit: Commit,
        writes: Sequence[StagedItem],
        messages: Sequence[Row],
        receipt: Request,
    ) -> None:
        """Commit the key, the writes and the messages as one; `receipt` records it on the event.

        Raises `LeaseLostError` if this run no longer holds the key or the event.
        """

    def release(self) -> None:
        """Give the key up if this run still holds it uncommitted, and otherwise do nothing."""
