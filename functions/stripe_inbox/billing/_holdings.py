"""Which of a customer's subscriptions each product's row shows."""

import json
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from stripe_inbox._app.event import Owner
from stripe_inbox.billing._history import ENDED, History, SubscriptionItem, Terms, standing

HOLDINGS = "#holdings"  # the name of this state, beside the customer's subscription ids
_ENDED_KEPT = 100
IN_SERVICE = ("active", "trialing", "past_due")


class Holding(NamedTuple):
    """One product of one subscription."""

    product: str
    subscription: str
    status: str
    price: str | None
    quantity: int | None
    current_period_end: int | None
    guessed: bool
    last_event_id: str
    last_event_at: int
    # Stored by position, and the first release stored none of these.
    owner: Owner | None = None
    account: str | None = None
    cancel_at: int | None = None
    trial_end: int | None = None
    pause_collection: str | None = None

    @property
    def shown(self) -> dict[str, Any]:
        """The fields whose change is worth a new version and a message."""
        fields = self._asdict()
        return {name: fields[name] for name in fields if not name.startswith("last_event")}

    @property
    def is_over(self) -> bool:
        return self.status in ENDED and not self.guessed

    @property
    def merit(self) -> tuple[float, ...]:
        """The sort key that picks a product's row: the holding that gives the most access wins."""
        if self.status in ENDED:
            return (0, self.last_event_at)
        is_in_service = self.status in IN_SERVICE and not self.pause_collection
        lasts = (self.cancel_at or math.inf, self.current_period_end or 0)
        return (1, is_in_service, standing(self.status), *lasts)


@dataclass(frozen=True)
class Holdings:
    """Every live holding of one customer, and for recent products the latest that has ended."""

    entries: tuple[Holding, ...] = ()

    def best(self) -> dict[str, Holding]:
        ranked = sorted(self.entries, key=lambda each: (each.merit, each.subscription))
        # Mark the row as guessed if any holding of its product is: a wrong guess may be why that
        # one lost.
        in_doubt = {each.product for each in ranked if each.guessed}
        # A subscription with no owner, as from the Dashboard, must not erase a paying owner from
        # the row.
        owners = {
            each.product: each.owner
            for each in ranked
            if each.owner is not None and each.status not in ENDED
        }
        return {
            each.product: each._replace(
                guessed=each.product in in_doubt, owner=owners.get(each.product, each.owner)
            )
            for each in ranked
        }

    def owners(self) -> set[str]:
        return {str(each.owner) for each in self.best().values() if each.owner is not None}

    def rivals(self, subscription: str) -> list[tuple[Holding, Holding]]:
        """Each holding of this subscription, with any that gives its product to another owner."""
        owned = [h for h in self.entries if h.status in IN_SERVICE and h.owner is not None]
        return [
            (ours, theirs)
            for ours in owned
            if ours.subscription == subscription
            for theirs in owned
            if theirs.product == ours.product and str(theirs.owner) != str(ours.owner)
        ]

    def including(self, subscription: str, history: History, account: str | None) -> Self:
        entries = [
            each._replace(guessed=False) if each.subscription == subscription else each
            for each in self.entries
            if each.subscription != subscription or each.product not in history.products
        ]
        entries += [_holding(subscription, history, account, each) for each in history.products]
        live = [each for each in entries if not each.is_over]
        ended = Holdings(tuple(each for each in entries if each.is_over)).best().values()
        # Keep only the latest ended holdings; the others' rows stay as they are. A holding that has
        # just changed is kept however old it is, so that its row is written.
        latest = sorted(ended, key=lambda each: (each not in self.entries, each.last_event_at))
        return type(self)(tuple(sorted([*live, *latest[-_ENDED_KEPT:]])))

    def dump(self) -> str:
        return json.dumps(self.entries, separators=(",", ":"))

    @classmethod
    def load(cls, text: str) -> Self:
        return cls(tuple(Holding(*each) for each in json.loads(text)))


def _holding(subscription: str, history: History, account: str | None, product: str) -> Holding:
    held = next((item for item in history.state.items if item.product == product), None)
    item = held or SubscriptionItem(product, None, None, None)
    return Holding(
        product,
        subscription,
        history.state.status if held else "canceled",
        item.price,
        item.quantity,
        item.current_period_end,
        history.is_in_doubt,
        history.newest.event_id,
        history.newest.moment.second,
        history.owner,
        account,
        *((held and history.state.terms) or Terms()),
    )
