"""The chart's geometry. Heights are pixels and widths are shares, so its text never stretches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from stripe_inbox._inbox.overview import Hour

HEIGHT = 132
_THINNEST = 4  # one dead event among thousands must still be seen
_GAP = 0.24  # of each hour's width


@dataclass(frozen=True)
class Segment:
    name: str
    y: float
    height: float


@dataclass(frozen=True)
class Bar:
    hour: Hour
    middle: float  # percent
    segments: list[Segment]


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    bar_width: float  # percent
    ticks: list[tuple[int, float]]  # a count, and its y
    height: int = HEIGHT


def chart_of(hours: Sequence[Hour]) -> Chart:
    step = _round_step(max(hour.completed + hour.open + hour.dead for hour in hours) / 2)
    scale, slot = HEIGHT / (2 * step), 100 / len(hours)
    return Chart(
        bars=[
            Bar(hour, (place + 0.5) * slot, list(_stack(hour, scale)))
            for place, hour in enumerate(hours)
        ],
        bar_width=slot * (1 - _GAP),
        ticks=[(value, HEIGHT - value * scale) for value in (0, step, 2 * step)],
    )


def _round_step(least: float) -> int:
    steps = (digit * 10**power for power in count() for digit in (1, 2, 3, 4, 5, 6, 8))
    return int(next(step for step in steps if step >= least))


def _stack(hour: Hour, scale: float) -> Iterator[Segment]:
    y = float(HEIGHT)
    for name, events in (("completed", hour.completed), ("open", hour.open), ("dead", hour.dead)):
        if events:
            height = max(events * scale, _THINNEST)
            y -= height
            yield Segment(name, y, height)
