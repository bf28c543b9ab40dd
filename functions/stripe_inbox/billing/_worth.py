"""The price list of a `grants`: what one unit of each line is worth, and for how long."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal, NamedTuple

from stripe_inbox._app.app import require_function
from stripe_inbox._app.event import Event
from stripe_inbox._app.user_code import call
from stripe_inbox._clients.stripe import Json
from stripe_inbox._core.envelope import id_of
from stripe_inbox._payments.months import months_of
from stripe_inbox._payments.objects import INTENT
from stripe_inbox.billing import _prices as prices
from stripe_inbox.billing._lookups import is_proration, lines, price_of
from stripe_inbox.billing._price_memory import PriceMemory
from stripe_inbox.errors import ConfigurationError, ObjectDeletedError, Reject, Skip

_MOST_YEARS = 10  # Stripe bills for three at most, but an invoice item takes any period


@dataclass(frozen=True)
class Allowance:
    """Credits that belong to the period of their line, and expire with it.

    Args:
        amount: What one unit brings for one whole period.
        every: With `"month"`, it brings that amount for each month of the period instead, as a lot
            for each month.
    """

    amount: int
    every: Literal["month"] | None = None

    def __post_init__(self) -> None:
        if type(self.amount) is not int or self.amount < 0:
            raise ConfigurationError(
                "An Allowance takes a whole number of credits, 0 or more, as in Allowance(1000)."
            )
        if self.every not in (None, "month"):
            raise ConfigurationError(
                'every= of an Allowance takes only "month". Leave it out for the whole period.'
            )


class Line:
    """One line of a purchase, as `by_line` gives it. Stripe is asked only for what you read."""

    def __init__(self, event: Event, line: Json, memory: PriceMemory | None) -> None:
        self._event, self._line, self._memory = event, line, memory
        self.purchase: dict[str, Any] = event.object
        """The invoice, the Checkout session or the payment intent."""

    @cached_property
    def price(self) -> dict[str, Any] | None:
        """Stripe's price. None if the line has none, or it was deleted."""
        with suppress(ObjectDeletedError):
            if price_id := price_of(self._line):
                return prices.whole_price(self._event, self._line, price_id)
        return None

    @cached_property
    def product(self) -> dict[str, Any] | None:
        """Stripe's product. None if the line has none, or it was deleted."""
        with suppress(ObjectDeletedError):
            if product_id := self._product_id:
                found = self._event._reads.fetch("product", product_id)
                return None if found.get("deleted") else found
        return None

    @property
    def quantity(self) -> int | Fraction:
        """How many units. What your function returns is multiplied by it for you."""
        return _plain(prices.quantity_of(self._line))

    @property
    def unit_amount(self) -> int | Fraction | None:
        """What one unit costs for a whole period, before discounts, in the smallest currency unit.

        Under tiers it is the average, and None on a proration or a trial, which do not show that.
        """
        amount, quantity = prices.amount_of(self._line), prices.quantity_of(self._line)
        if amount and quantity and not is_proration(self._line):
            return _plain(abs(amount / quantity))
        if self.price is None:
            return None if amount else 0
        found = prices.unit_amount_of(self._event, self._line, self.price["id"])
        return None if found is None else _plain(abs(found))

    @property
    def _product_id(self) -> str | None:
        return prices.product_of(self._line) or id_of((self.price or {}).get("product"))

    def __repr__(self) -> str:
        return f"<Line {id_of(self._line)} of {id_of(self.purchase)}>"  # this may end up in a log


class Valuation(NamedTuple):
    """What a whole line is worth. The fields are those of a `LedgerLine`."""

    worth: Fraction = Fraction()
    is_dated: bool = False
    billing_day: int | None = None


@dataclass(frozen=True)
class LineWorth:
    """A `worth=` that values each line by itself, so that money can go back line by line."""

    unit_worth: Callable[[Line], int | Allowance]

    def __call__(self, event: Event) -> int:
        """The sum of the purchase's lines, rounded in the customer's favour."""
        return math.ceil(sum(each.worth for each in self.of_lines(event, purchase_lines(event))))

    def of_lines(
        self,
        event: Event,
        lines: list[Json],
        memory: PriceMemory | None = None,
        *,
        is_ours: bool = False,
    ) -> list[Valuation]:
        """Value each line. One that raises `Skip` is worth nothing; if all do, this raises it too.

        `is_ours` says that the purchase has other lines, which must be booked whatever these say.
        """
        valuations, skips = [], []
        for line in lines:
            try:
                valuations.append(self._of_line(event, line, memory))
            except Skip as skip:
                valuations.append(Valuation())
                skips.append(skip)
        if skips and len(skips) == len(lines) and not is_ours:
            raise skips[0]
        return valuations

    def _of_line(self, event: Event, line: Json, memory: PriceMemory | None) -> Valuation:
        worth = call(self.unit_worth, Line(event, line, memory))
        if isinstance(worth, Allowance):
            return _of_allowance(event, line, worth)
        if type(worth) is not int:
            raise ConfigurationError(
                f"by_line's function returned a {type(worth).__name__}. Return an integer or an "
                "Allowance, or raise Skip for a line that is not yours."
            )
        return Valuation(worth * prices.units_of(event, line)) if worth else Valuation()


def by_line(function: Callable[[Line], int | Allowance]) -> LineWorth:
    """Make a `worth=` from a function of each line. It need not mind quantity or prorations.

        worth = billing.by_line(lambda line: int(line.price["metadata"]["credits"]))

    Args:
        function: From a `Line`, what one unit is worth for one whole period: an integer for credits
            that never expire, or an `Allowance`. It raises `Skip` for a line that is not this
            app's. Such a line is worth nothing, and a sale that has no other is passed over.
    """
    require_function("The function of by_line", function, "line")
    return LineWorth(function)


def purchase_lines(event: Event) -> list[Json]:
    """The lines of an invoice or a session. A bare payment intent is one line."""
    found = event._subject
    if found.get("object") == INTENT:
        return [{"id": found["id"], "amount": found.get("amount")}]
    return lines(event)


def _of_allowance(event: Event, line: Json, allowance: Allowance) -> Valuation:
    if not (allowance.amount and (units := prices.units_of(event, line))):
        return Valuation()
    start, end = prices.period_of(line)
    subject = f"The price {price_of(line)}" if price_of(line) else "A line with no price"
    if not (start and end and start < end):
        raise Reject(
            f"{subject} is worth an Allowance, which lasts for its line's period, and this line "
            "has no period, as with any one-off sale. Give it a plain integer, then deploy and "
            "replay this event."
        )
    if allowance.every is None:
        return Valuation(allowance.amount * units, is_dated=True)
    if end - start > _MOST_YEARS * 366 * 86400:
        raise Reject(
            f"{subject} is worth an Allowance for every month, and this line's period is over "
            f"{_MOST_YEARS} years. Give it another worth, then deploy and replay this event."
        )
    day = prices.billing_day_of(event, line, start, end)
    months = sum(each.share for each in months_of(start, end, day))
    quantity = prices.quantity_of(line) * (1 if units > 0 else -1)
    return Valuation(allowance.amount * quantity * months, is_dated=True, billing_day=day)


def _plain(number: Fraction) -> int | Fraction:
    return number.numerator if number.denominator == 1 else number
