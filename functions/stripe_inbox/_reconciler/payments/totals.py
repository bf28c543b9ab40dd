"""How many payments, and how much money, `verify` or a backfill found in each state."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from stripe_inbox._core.facts import Json
from stripe_inbox._reconciler.payments.payment import StripePayment


class Total(NamedTuple):
    object: str
    state: str
    currency: str | None
    payments: int
    amount: int


class Totals:
    """Counts and sums of payments by kind, state and currency. Currencies are never added up."""

    def __init__(self) -> None:
        self._counts = Counter[tuple[str, str, str]]()
        self._amounts = Counter[tuple[str, str, str]]()

    def add(self, payment: StripePayment, state: str) -> None:
        group = (payment.fact.object, str(state), payment.currency or "")
        self._counts[group] += 1
        self._amounts[group] += payment.amount

    def count(self, *states: str) -> int:
        return sum(total.payments for total in self if not states or total.state in states)

    def view(self) -> list[Json]:
        return [total._asdict() for total in self]

    def __iter__(self) -> Iterator[Total]:
        for group, count in sorted(self._counts.items()):
            yield Total(group[0], group[1], group[2] or None, count, self._amounts[group])
