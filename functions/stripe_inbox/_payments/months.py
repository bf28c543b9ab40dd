"""The months of a billing period. Times are in Unix seconds, and the calendar is that of UTC."""

from calendar import monthrange
from datetime import UTC, datetime
from fractions import Fraction
from typing import NamedTuple


class Month(NamedTuple):
    start: int
    end: int
    share: Fraction
    """Its share of a whole month. Only the first month of a period can be less than one."""


def months_of(start: int, end: int, billing_day: int) -> list[Month]:
    """The period's months, earliest first.

    They count back from its end, because a change of plan moves the start and leaves the end. So
    the old plan and the new one turn their months on the same day.
    """
    months: list[Month] = []
    period_end = datetime.fromtimestamp(end, UTC)
    while end > start:
        begins = int(months_before(period_end, len(months) + 1, billing_day).timestamp())
        paid_from = max(start, begins)
        months.append(Month(paid_from, end, Fraction(end - paid_from, end - begins)))
        end = begins
    return months[::-1]


def months_before(moment: datetime, months: int, day: int) -> datetime:
    """This day of the month so many months earlier, or that month's last day if it is shorter."""
    year, month = divmod(moment.year * 12 + moment.month - 1 - months, 12)
    return moment.replace(year, month + 1, min(day, monthrange(year, month + 1)[1]))
