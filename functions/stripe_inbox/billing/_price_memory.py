"""What each price was worth while it had a lookup key.

When a key moves to a new price, Stripe keeps no trace of it on the old one. Subscribers who stay on
the old price keep their worth only because it is remembered here, in the store of the `grants`.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from stripe_inbox._keys import Claim


class KeyedWorth(NamedTuple):
    """A price's lookup key, and that key's entry in the table. It is stored by position."""

    lookup_key: str
    amount: int
    is_allowance: bool
    every: Any


class PriceMemory:
    """The remembered worth of prices, as one run of a `grants` reads and writes it.

    `names` holds the present name of the `grants`, then its former ones.
    """

    def __init__(self, claim: Claim, names: Sequence[str]) -> None:
        self._claim, self._names = claim, names
        self._known: dict[str, KeyedWorth | None] = {}

    def recall(self, price: str) -> KeyedWorth | None:
        if price not in self._known:
            # A guarded read would make all the renewals of one price wait for each other.
            by_name = json.loads(self._claim.peek_state(_state_name(price)) or "{}")
            found = (KeyedWorth(*by_name[name]) for name in self._names if name in by_name)
            self._known[price] = next(found, None)
        return self._known[price]

    def remember(self, price: str, worth: KeyedWorth) -> None:
        """Store the price's lookup key and worth if either is new.

        It commits with the run's key.
        """
        if self.recall(price) != worth:
            by_name = json.loads(self._claim.read_state(_state_name(price)) or "{}")
            by_name[self._names[0]] = self._known[price] = worth
            self._claim.write_state(_state_name(price), json.dumps(by_name))


def _state_name(price: str) -> str:
    return f"price#{price}"
