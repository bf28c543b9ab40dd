"""HTTP's `Retry-After` header, which is a number of seconds or a date."""

import math
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime


def seconds_until(retry_after: str, now: datetime) -> float:
    """The seconds that the header asks us to wait, or 0 if it is absent or unreadable."""
    with suppress(ValueError):
        return seconds if math.isfinite(seconds := float(retry_after)) else 0
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(retry_after)
        return (date.replace(tzinfo=date.tzinfo or UTC) - now).total_seconds()
    return 0
