"""How Stripe Billing counts months and rounds prorations."""

from calendar import monthrange
from datetime import UTC, datetime
from fractions import Fraction

DAY = 86400


def months_after(seconds: int, months: int) -> int:
    """The same time of day, `months` later. A month that lacks that day gives its last."""
    anchor = datetime.fromtimestamp(seconds, UTC)
    year, month = divmod(anchor.year * 12 + anchor.month - 1 + months, 12)
    day = min(anchor.day, monthrange(year, month + 1)[1])
    return int(anchor.replace(year=year, month=month + 1, day=day).timestamp())


def rounded(amount: Fraction) -> int:
    """To the nearest unit of the currency, and a half away from zero."""
    return int(amount + Fraction(1 if amount > 0 else -1, 2))
