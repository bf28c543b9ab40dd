"""Time that moves only when it is told to."""

from datetime import UTC, datetime, timedelta

START = datetime(2026, 1, 1, tzinfo=UTC)


class SimulatedClock:
    """A clock that moves only when it is told to, so that `sleep` returns at once.

    Args:
        start: The time that it shows at first, with a time zone.
    """

    def __init__(self, start: datetime = START) -> None:
        self._now = start

    def now(self) -> datetime:
        return self._now

    def sleep(self, seconds: float) -> None:
        self._now += timedelta(seconds=seconds)

    def move_to(self, moment: datetime) -> None:
        """Go forward to `moment`, unless it has passed."""
        self._now = max(self._now, moment)
