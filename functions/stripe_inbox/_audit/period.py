"""The daily check's totals for a run of days: what they add up to, and what they leave out."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Self

from stripe_inbox._core.clock import EPOCH, from_millis
from stripe_inbox._inbox.search import InvalidQueryError
from stripe_inbox._reconciler.payments.totals import Total
from stripe_inbox._verify.daily import DailyCheck
from stripe_inbox._verify.kept import span_of

USUAL_DAYS = 7

# Every state falls in one column, so that a line's columns add up to its whole.
COLUMNS = {
    "done": "Taken effect",
    "skipped": "Skipped",
    "pending": "Pending",
    "amiss": "Need a person",
}
# By kind of object. A credit note's money may also be a refund's, so it is never added to those.
_LINES = {
    "invoice": "Paid",
    "checkout.session": "Paid",
    "payment_intent": "Paid",
    "refund": "Refunded",
    "dispute": "Lost in disputes",
    "credit_note": "Credit notes",
}
_RETURNED = (_LINES["refund"], _LINES["dispute"])


@dataclass(frozen=True)
class Period:
    """Whole UTC days, with both ends included."""

    first: date
    last: date

    @classmethod
    def ending(cls, today: date, days: int = USUAL_DAYS) -> Self:
        return cls(today - timedelta(days=days - 1), today)

    @classmethod
    def parse(cls, parameters: Mapping[str, str], today: date) -> Self:
        last = min(_date(parameters, "to") or today, today)
        first = _date(parameters, "from") or cls.ending(last).first
        if first > last:
            raise InvalidQueryError("The period must begin by its last day, and by today.")
        return cls(first, last)

    @property
    def parameters(self) -> dict[str, str]:
        return {"from": self.first.isoformat(), "to": self.last.isoformat()}


def _date(parameters: Mapping[str, str], name: str) -> date | None:
    if not (text := parameters.get(name, "").strip()):
        return None
    try:
        return max(date.fromisoformat(text), EPOCH.date())
    except ValueError:
        raise InvalidQueryError(f"`{name}` must be a date, such as 2026-01-31.") from None


@dataclass
class ColumnTotals:
    """How many payments, and how much of one currency, are in each of the `COLUMNS`."""

    payments: Counter[str] = field(default_factory=Counter)
    amounts: Counter[str] = field(default_factory=Counter)

    def add(self, total: Total) -> None:
        column = total.state if total.state in COLUMNS else "amiss"
        self.payments[column] += total.payments
        self.amounts[column] += total.amount


@dataclass(frozen=True)
class Takings:
    """What moved in one currency."""

    currency: str
    lines: Mapping[str, ColumnTotals]

    @property
    def paid(self) -> int:
        return self._sum(_LINES["invoice"])

    @property
    def returned(self) -> int:
        return self._sum(*_RETURNED)

    def _sum(self, *names: str) -> int:
        return sum(each.amounts.total() for name, each in self.lines.items() if name in names)


@dataclass(frozen=True)
class PeriodTotals:
    period: Period
    takings: list[Takings]
    payments: Counter[str]  # by column, in all currencies
    has_figures: bool  # whether any of the period was read
    gaps: list[tuple[datetime, datetime]]  # the spans that were not
    left_out: list[str]  # the facts that were not read, on at least one of its days

    @classmethod
    def of(cls, check: DailyCheck, period: Period, now: datetime) -> Self:
        stored = sorted(map(date.fromisoformat, check.days.by_day))
        days = [day for day in stored if period.first <= day <= period.last]
        tallies: dict[str, dict[str, ColumnTotals]] = defaultdict(lambda: defaultdict(ColumnTotals))
        for total in (each for day in days for each in check.days.on(day)):
            tallies[total.currency or ""][_LINES[total.object]].add(total)
        takings = [
            Takings(currency, {name: lines[name] for name in _LINES.values() if name in lines})
            for currency, lines in sorted(tallies.items())
        ]
        counts = (tally.payments for each in takings for tally in each.lines.values())

        read = [check.days.read_on(day) for day in days]
        starts = [span_of(period.first)[0], *(end for _, end in read)]
        ends = [*(start for start, _ in read), min(span_of(period.last)[1], now)]
        gaps = [(start, end) for start, end in zip(starts, ends, strict=True) if start < end]

        left_out = {name for day in days for name in check.days.left_out.get(day.isoformat(), ())}
        for name, followed_since in check.followed_since.items():
            if read and read[0][0] < from_millis(followed_since):
                left_out.add(name)
        return cls(period, takings, sum(counts, Counter()), bool(days), gaps, sorted(left_out))
