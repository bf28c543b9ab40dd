"""Time, passed in so that tests never sleep, and how long the pipeline waits."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from random import Random
from typing import Any, NamedTuple, Protocol

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


class Clock(Protocol):
    def now(self) -> datetime: ...

    def sleep(self, seconds: float) -> None: ...


class SystemClock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


def to_millis(moment: datetime) -> int:
    return (moment - EPOCH) // _MILLISECOND


def from_millis(millis: int) -> datetime:
    return EPOCH + millis * _MILLISECOND


def time_or_none(stored: Any) -> datetime | None:
    return None if stored is None else from_millis(int(stored))


def millis_or_none(time: datetime | None) -> int | None:
    return None if time is None else to_millis(time)


def timestamp(moment: datetime | None) -> str | None:
    if moment is None:
        return None
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


DEFAULT_RETRY_FOR = timedelta(days=3)


@dataclass(frozen=True)
class Timing:
    """How long the pipeline waits. The waits are shorter under `dev` than on AWS."""

    sweep_every: timedelta
    first_retry: timedelta
    longest_retry: timedelta
    first_handoff: timedelta  # how long a queue message may take before it is presumed lost
    longest_handoff: timedelta
    lease_margin: timedelta  # past the worker's own deadline, for clock skew
    pause_cache: timedelta

    def backoff(self, failures: int, random: Random) -> timedelta:
        """The wait after the nth failure: doubling, and jittered over its upper half."""
        ceiling = _doubled(self.first_retry, failures - 1, self.longest_retry)
        return ceiling * random.uniform(0.5, 1)

    def handoff(self, unanswered: int) -> timedelta:
        """How long a queued row waits for a consumer before it is queued again.

        The wait doubles each time, since a backlog looks just like a lost message.
        """
        return _doubled(self.first_handoff, unanswered, self.longest_handoff)


def _doubled(first: timedelta, times: int, longest: timedelta) -> timedelta:
    return min(first * (1 << min(times, 20)), longest)


AWS_TIMING = Timing(
    sweep_every=timedelta(minutes=1),
    first_retry=timedelta(seconds=3),
    longest_retry=timedelta(hours=1),
    first_handoff=timedelta(minutes=1),
    longest_handoff=timedelta(minutes=30),
    lease_margin=timedelta(seconds=5),
    pause_cache=timedelta(seconds=10),
)

LOCAL_TIMING = Timing(
    sweep_every=timedelta(seconds=1),
    first_retry=timedelta(seconds=1),
    longest_retry=timedelta(seconds=8),
    first_handoff=timedelta(seconds=10),
    longest_handoff=timedelta(seconds=40),
    lease_margin=timedelta(seconds=1),
    pause_cache=timedelta(seconds=1),
)


class Part(NamedTuple):
    """One of the parts into which a sweep is split, so that they can run side by side."""

    number: int  # from 0
    of: int


WHOLE = Part(0, 1)

# Each moves about a hundred rows a second. More would crowd ingest out of a new account, which
# may run only ten Lambdas at once.
SCHEDULED_PARTS = tuple(Part(number, 4) for number in range(4))
