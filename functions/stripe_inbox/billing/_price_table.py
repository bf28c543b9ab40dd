"""`by_price`: a price list as a table of prices' ids, lookup keys and products."""

from collections.abc import Mapping
from dataclasses import dataclass

from stripe_inbox._payments.objects import INTENT
from stripe_inbox.billing._lookups import price_of
from stripe_inbox.billing._worth import Allowance, Line, LineWorth, by_line
from stripe_inbox.errors import ConfigurationError, Reject


def by_price(worth: Mapping[str, int | Allowance]) -> LineWorth:
    """Make a `worth=` from a table of prices. Tax, discounts and currency change nothing.

        worth = billing.by_price({"price_1Qpack": 500, "pro_monthly": billing.Allowance(1000)})

    Args:
        worth: What one unit brings for one whole period: an integer for credits that never expire,
            or an `Allowance`. A line is looked up by its price's id, else by that price's lookup
            key, else by its product's id. A price that is not in the table makes its event `dead`,
            so list one that brings nothing with 0.
    """
    entries = worth.items() if isinstance(worth, Mapping) else ()
    if not entries or not all(
        isinstance(key, str) and (type(value) is int or isinstance(value, Allowance))
        for key, value in entries
    ):
        raise ConfigurationError(
            "by_price takes a whole number or an Allowance for each price's id, lookup key or "
            'product, as in {"price_basic": 500}.'
        )
    return by_line(PriceTable(worth).look_up)


@dataclass(frozen=True)
class PriceTable:
    worth: Mapping[str, int | Allowance]

    def look_up(self, line: Line) -> int | Allowance:
        if (price_id := price_of(line._line)) is None:
            is_bare = line.purchase.get("object") == INTENT
            raise Reject(
                f"A {'bare payment intent' if is_bare else 'line'} has no price, so by_price "
                "cannot say what it is worth. Value it with by_line, then deploy and replay this "
                "event."
            )
        if price_id in self.worth:  # before anything is read from Stripe
            return self.worth[price_id]
        for key in ((line.price or {}).get("lookup_key"), line._product_id):
            if key and key in self.worth:
                return self.worth[key]
        raise Reject(
            f"The price {price_id} is not in by_price's table. Add it, with 0 if it brings "
            "nothing, then deploy and replay this event."
        )
