"""What a purchase is worth, from a table of prices."""

import math
from collections.abc import Callable, Mapping
from fractions import Fraction

from stripe_inbox._app.event import Event
from stripe_inbox._clients.stripe import Json
from stripe_inbox._core.envelope import dig
from stripe_inbox.billing._lookups import is_proration, lines, price_of
from stripe_inbox.errors import ConfigurationError, ObjectDeletedError, Reject


def by_price(worth: Mapping[str, int]) -> Callable[[Event], int]:
    """A `worth=` that adds up the lines. Tax, discounts and currency change nothing.

    A price that is not in the table makes the event `dead`. List it with 0 if it brings nothing.
    """
    if not (isinstance(worth, Mapping) and worth and all(type(n) is int for n in worth.values())):
        raise ConfigurationError(
            'by_price takes a whole number for each price\'s id, as in {"price_basic": 500}.'
        )

    def add_up(event: Event) -> int:
        total = Fraction()
        for line in lines(event):
            price = price_of(line)
            if price is None:
                raise Reject(
                    "A line has no price, so by_price cannot say what it is worth. Give worth= a "
                    "function of your own, then deploy and replay this event."
                )
            if price not in worth:
                raise Reject(
                    f"The price {price} is not in by_price's table. Add it, with 0 if it brings "
                    "nothing, then deploy and replay this event."
                )
            if worth[price]:
                total += worth[price] * _units(event, line, price)
        return math.ceil(total)  # in the customer's favour

    return add_up


def _units(event: Event, line: Json, price_id: str) -> Fraction:
    """How many of the price this line bought."""
    quantity = Fraction(line.get("quantity_decimal") or _first_given(line, "quantity", default=1))
    amount = _first_given(line, "amount", "amount_subtotal", "amount_total")  # before discounts
    if amount > 0 and not is_proration(line):
        return quantity
    if amount == 0:  # a trial, unless the price is free
        try:
            is_free = not is_proration(line) and _unit_amount(event, line, price_id) == 0
        except ObjectDeletedError:
            return Fraction()
        return quantity if is_free else Fraction()
    if not (unit_amount := _unit_amount(event, line, price_id)):
        raise Reject(
            f"The price {price_id} has no single amount, so a share of it cannot be worked out. "
            "Give worth= a function of your own, then deploy and replay this event."
        )
    return amount / abs(unit_amount)


def _unit_amount(event: Event, line: Json, price_id: str) -> Fraction | None:
    """What one unit costs in the line's currency. None for a price with tiers."""
    price, currency = line.get("price"), line.get("currency")
    if not (isinstance(price, dict) and "unit_amount" in price):
        price = event._reads.fetch("price", price_id)
    option = price
    if currency and price.get("currency") not in (None, currency):
        expanded = event._reads.fetch("price", price_id, expand=["currency_options"])
        option = dig(expanded, "currency_options", currency) or {}
    if (amount := option.get("unit_amount_decimal") or option.get("unit_amount")) is None:
        return None
    return Fraction(amount) / int(dig(price, "transform_quantity", "divide_by") or 1)


def _first_given(line: Json, *names: str, default: int = 0) -> int:
    return next((int(line[name]) for name in names if line.get(name) is not None), default)
