"""`by_price`: a price list as a table of prices' ids, lookup keys and products."""

from collections.abc import Mapping
from dataclasses import dataclass

from stripe_inbox._clients.stripe import Json
from stripe_inbox._core.envelope import dig
from stripe_inbox._payments.objects import INTENT
from stripe_inbox.billing._lookups import price_of
from stripe_inbox.billing._price_memory import KeyedWorth
from stripe_inbox.billing._worth import Allowance, Line, LineWorth, by_line
from stripe_inbox.errors import ConfigurationError, Reject


def by_price(worth: Mapping[str, int | Allowance]) -> LineWorth:
    """Make a `worth=` from a table of prices. Tax, discounts and currency change nothing.

        worth = billing.by_price({"price_1Qpack": 500, "pro_monthly": billing.Allowance(1000)})

    Args:
        worth: What one unit brings for one whole period: an integer for credits that never expire,
            or an `Allowance`. A line is looked up by its price's id, else by that price's lookup
            key, else by its product's id. A price that is not in the table makes its event `dead`,
            so list one that brings nothing with 0. A price whose lookup key moves to another keeps
            the worth at which it was last sold.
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
        price, memory = line.price or {}, line._memory
        if (key := price.get("lookup_key")) in self.worth:
            if memory:
                memory.remember(price_id, _keyed(str(key), self.worth[str(key)]))
            return self.worth[str(key)]
        former = memory.recall(price_id) if memory else None
        if former and former.lookup_key != key:
            return Allowance(former.amount, former.every) if former.is_allowance else former.amount
        if (product := line._product_id) is None or product not in self.worth:
            raise Reject(
                f"The price {price_id} is not in by_price's table. Add it, with 0 if it brings "
                "nothing, then deploy and replay this event."
            )
        if not key and (moved := self._key_of_successor(line, price, product)):
            raise Reject(
                f"The price {price_id} is not in by_price's table, and may once have had the "
                f"lookup key {moved}, which a later price of its product has. So its product's "
                "worth may be wrong for it. Add its id, then deploy and replay this event."
            )
        # The key has left the table. Remember the product's worth, in case the key moves later.
        if memory and former:
            memory.remember(price_id, _keyed(former.lookup_key, self.worth[product]))
        return self.worth[product]

    def _key_of_successor(self, line: Line, price: Json, product: str) -> str | None:
        """A lookup key of the table that may have moved off this price before it was remembered."""
        if not price or all(key.startswith("prod_") or key == product for key in self.worth):
            return None
        for other in line._event._reads.search("/v1/prices", product=product):
            is_later = other.get("created", 0) > price.get("created", 0)
            has_replaced_it = is_later or price.get("active") is False
            is_alike = _interval(other) == _interval(price)
            if other.get("lookup_key") in self.worth and has_replaced_it and is_alike:
                return str(other["lookup_key"])
        return None


def _keyed(key: str, worth: int | Allowance) -> KeyedWorth:
    if isinstance(worth, Allowance):
        return KeyedWorth(key, worth.amount, True, worth.every)
    return KeyedWorth(key, worth, False, None)


def _interval(price: Json) -> tuple[object, object]:
    return dig(price, "recurring", "interval"), dig(price, "recurring", "interval_count")
