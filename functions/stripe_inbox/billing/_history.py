"""One subscription's last state, from events that come in any order.

A history depends on which events it has seen, never on their order or on repeats.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

from stripe_inbox._app.event import Event, Owner
from stripe_inbox._core.envelope import dig, id_of, integer, objects_in

ENDED = ("canceled", "incomplete_expired")  # Stripe never leaves these
_WORST_TO_BEST = ("incomplete", "paused", "unpaid", "past_due", "trialing", "active")
# How event types are ordered within one second. Any other type is a notice, which changes nothing.
_CHANGES = ("updated", "paused", "resumed", "pending_update_applied")
_TYPE_ORDER = {"created": 0, **dict.fromkeys(_CHANGES, 2), "deleted": 3}
_NOTICE = 1
_FORMER_PRODUCTS = 10


def standing(status: str) -> int:
    """Rank a status: higher is better for the customer, and one that we do not know is lowest."""
    return _WORST_TO_BEST.index(status) if status in _WORST_TO_BEST else -1


class SubscriptionItem(NamedTuple):
    product: str
    price: str | None
    quantity: int | None
    current_period_end: int | None


class Terms(NamedTuple):
    """What bears on access besides the status."""

    cancel_at: int | None = None
    trial_end: int | None = None
    pause_collection: str | None = None

    @classmethod
    def of(cls, subscription: dict[str, Any], items: Iterable[SubscriptionItem]) -> Self:
        cancel_at = integer(subscription.get("cancel_at"))
        if not cancel_at and subscription.get("cancel_at_period_end"):  # as older versions say it
            cancel_at = min(filter(None, (item.current_period_end for item in items)), default=None)
        pause = id_of(dig(subscription, "pause_collection", "behavior"))
        return cls(cancel_at, integer(subscription.get("trial_end")), pause)


@dataclass(frozen=True)
class SubscriptionState:
    """The part of a subscription that rows show."""

    status: str
    items: tuple[SubscriptionItem, ...]
    terms: Terms | None  # None if it was stored by a release that did not keep them

    @classmethod
    def of(cls, subscription: dict[str, Any]) -> Self:
        items: dict[str, SubscriptionItem] = {}
        # Before 2017 a subscription was its own single item, and a plan its own product.
        for item in sorted(
            objects_in(subscription.get("items")) or [subscription], key=_is_metered
        ):
            price = item.get("price") or item.get("plan")
            product = id_of(dig(price, "product")) or id_of(price)
            period_end = item.get("current_period_end") or subscription.get("current_period_end")
            if product and product not in items:
                quantity = integer(item.get("quantity"))
                items[product] = SubscriptionItem(
                    product, id_of(price), quantity, integer(period_end)
                )
        terms = Terms.of(subscription, items.values())
        return cls(str(subscription.get("status")), tuple(sorted(items.values())), terms)

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> Self:
        terms = Terms(*stored["terms"]) if stored.get("terms") else None
        return cls(
            stored["status"], tuple(SubscriptionItem(*item) for item in stored["items"]), terms
        )


class EventOrder(NamedTuple):
    """Where an event stands in a subscription's life. Events with equal values are tied."""

    has_ended: bool
    second: int
    has_begun: bool  # no subscription returns to `incomplete`
    type_order: int

    @property
    def rank(self) -> tuple[int, ...]:
        """The sort key. Stage of life comes before time, as Stripe may stamp a creation late."""
        is_after_creation = self.type_order > _TYPE_ORDER["created"]
        return (self.has_ended, self.has_begun, is_after_creation, self.second, self.type_order)


@dataclass(frozen=True)
class Snapshot:
    """What one event says of a subscription: its state before and after, and when."""

    moment: EventOrder
    before: SubscriptionState | None  # None when the event does not say
    after: SubscriptionState
    event_id: str

    @classmethod
    def of(cls, event: Event, subscription: dict[str, Any]) -> Self:
        # What was fetched may be long past whatever its event's type says.
        change = "updated" if event._was_fetched else event.type.rpartition(".")[2]
        after = SubscriptionState.of(subscription)
        if change == "deleted" and after.status not in ENDED:
            after = replace(after, status="canceled")
        before = _state_before(subscription, event.previous)
        order, second = _TYPE_ORDER.get(change, _NOTICE), event._as_of
        if after.status in ENDED and event._was_fetched:
            # It has been so since it ended, and a row shows the subscription that ended last.
            second = integer(subscription.get("ended_at")) or second
        moment = EventOrder(after.status in ENDED, second, after.status != "incomplete", order)
        return cls(moment, before, after, event.id)

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> Self:
        before = SubscriptionState.load(stored["before"]) if stored["before"] else None
        after = SubscriptionState.load(stored["after"])
        return cls(EventOrder(*stored["moment"]), before, after, stored["event_id"])


@dataclass(frozen=True)
class Ownership:
    """The owner, according to the latest event that had one."""

    owner: Owner
    moment: EventOrder
    guessed: bool = False

    def including(self, other: Self, fetch: Callable[[], Owner | None]) -> Self:
        if other.moment != self.moment:
            return max(self, other, key=lambda each: each.moment.rank)
        if str(other.owner) == str(self.owner):
            return self
        if (present := fetch()) is not None:
            return type(self)(present, self.moment)
        return type(self)(max(self.owner, other.owner, key=str), self.moment, guessed=True)

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> Self:
        return cls(stored["owner"], EventOrder(*stored["moment"]), stored["guessed"])


@dataclass(frozen=True)
class History:
    """What is stored of one subscription: its latest events, and the state that they lead to."""

    snapshots: tuple[Snapshot, ...]  # of the last two moments, oldest first
    products: tuple[str, ...]  # what it holds, and some that it has held, which rows show as ended
    state: SubscriptionState
    guessed: bool = False
    ownership: Ownership | None = None

    @classmethod
    def starting_with(cls, snapshot: Snapshot) -> Self:
        return cls((snapshot,), _products_of(snapshot.after), snapshot.after)

    @property
    def newest(self) -> Snapshot:
        """The event that `state` rests on. In a tie, prefer one that left that state unchanged."""
        return max(
            _last_of(self.snapshots),
            key=lambda each: (each.after == self.state, each.before == self.state, each.event_id),
        )

    @property
    def owner(self) -> Owner | None:
        return self.ownership.owner if self.ownership else None

    @property
    def is_in_doubt(self) -> bool:
        return self.guessed or bool(self.ownership and self.ownership.guessed)

    def says_the_same_as(self, other: Self) -> bool:
        ours, theirs = ((h.state, h.products, h.owner, h.is_in_doubt) for h in (self, other))
        return ours == theirs

    def owned(self, found: Ownership, fetch: Callable[[], Owner | None]) -> Self:
        ownership = self.ownership.including(found, fetch) if self.ownership else found
        return replace(self, ownership=ownership)

    def including(self, snapshot: Snapshot, fetch: Callable[[], SubscriptionState | None]) -> Self:
        """Return the history with one more event in it.

        `fetch` breaks ties. It gives Stripe's present state, or None if Stripe cannot be asked.
        """
        if self.state.terms is None and snapshot.moment.rank >= self.newest.moment.rank:
            return self._assuming(snapshot.after.terms or Terms()).including(snapshot, fetch)
        snapshots = _merged((*self.snapshots, snapshot))
        tied, was_tied = _last_of(snapshots), _last_of(self.snapshots)
        state, guessed = self.state, self.guessed
        # Decide again even for what looks like a twin: it may be the second A -> B of A -> B -> A
        # -> B.
        if guessed or snapshot.moment == tied[0].moment:
            certain = _certain_end(tied)
            # A fetch can run ahead of the events. Those in between must not take the row back.
            is_ahead = all(each.after != state for each in was_tied)
            if certain and (certain == state or certain.status in ENDED or not is_ahead):
                state, guessed = certain, False
            elif fetched := fetch():
                state, guessed = fetched, False
            else:
                state, guessed = _likeliest_end(snapshots), certain is None
        # Keep only a few former products, since each event revisits the row of every product that
        # is kept.
        current = {
            each for held in (self.state, snapshot.after, state) for each in _products_of(held)
        }
        products = {*current, *sorted(set(self.products) - current)[:_FORMER_PRODUCTS]}
        return type(self)(snapshots, tuple(sorted(products)), state, guessed, self.ownership)

    def _assuming(self, terms: Terms) -> Self:
        """Fill in these terms wherever an older release stored none.

        Otherwise the missing terms would look like a change, or like a rival state in a tie.
        """

        def filled(state: SubscriptionState) -> SubscriptionState:
            return replace(state, terms=state.terms or terms)

        snapshots = tuple(
            replace(each, before=each.before and filled(each.before), after=filled(each.after))
            for each in self.snapshots
        )
        return replace(self, snapshots=snapshots, state=filled(self.state))

    def dump(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @classmethod
    def load(cls, text: str) -> Self:
        stored = json.loads(text)
        snapshots = _merged(map(Snapshot.load, stored["snapshots"]))
        state = SubscriptionState.load(stored["state"])
        ownership = Ownership.load(stored["ownership"]) if stored.get("ownership") else None
        return cls(snapshots, tuple(stored["products"]), state, stored["guessed"], ownership)


def _is_metered(item: dict[str, Any]) -> bool:
    usage = dig(item, "price", "recurring", "usage_type") or dig(item, "plan", "usage_type")
    return usage == "metered" or item.get("quantity") is None


def _certain_end(tied: list[Snapshot]) -> SubscriptionState | None:
    """The state that the tied events agree on, or the only one that none of them leads out of."""
    states = {each.after for each in tied}
    if len(states) > 1 and all(each.before for each in tied):
        states -= {each.before for each in tied if each.before != each.after}
    return states.pop() if len(states) == 1 else None


def _likeliest_end(snapshots: tuple[Snapshot, ...]) -> SubscriptionState:
    """Guess the last state of tied events, when Stripe cannot be asked.

    A chain of changes ends in the state that it enters more often than it leaves, counting its
    start.
    """
    tied = _last_of(snapshots)
    if certain := _certain_end(tied):
        return certain
    earlier = snapshots[: -len(tied)]
    start = _likeliest_end(earlier) if earlier else None
    steps = [each for each in tied if each.before]

    def likelihood(state: SubscriptionState) -> tuple[int, int, str]:
        balance = sum((step.after == state) - (step.before == state) for step in steps)
        started_here = bool(steps) and state == start
        return balance + started_here, standing(state.status), repr(state)

    return max((each.after for each in tied), key=likelihood)


def _merged(snapshots: Iterable[Snapshot]) -> tuple[Snapshot, ...]:
    ordered = sorted(snapshots, key=lambda each: (each.moment.rank, each.event_id))
    kept = list(dict.fromkeys(each.moment for each in ordered))[-2:]
    twins = {(each.moment, each.before, each.after): each for each in ordered}
    return tuple(each for each in twins.values() if each.moment in kept)


def _last_of(snapshots: tuple[Snapshot, ...]) -> list[Snapshot]:
    return [each for each in snapshots if each.moment == snapshots[-1].moment]


def _products_of(state: SubscriptionState) -> tuple[str, ...]:
    return tuple(item.product for item in state.items)


def _state_before(
    subscription: dict[str, Any], previous: dict[str, Any]
) -> SubscriptionState | None:
    # A former plan or quantity without its items would read as no change, so call it unknown.
    hides_items = previous.keys() & {"plan", "quantity"} and "items" not in previous
    if not previous or (hides_items and objects_in(subscription.get("items"))):
        return None
    return SubscriptionState.of(_undone(subscription, previous))


def _undone(current: Mapping[str, Any], previous: Mapping[str, Any]) -> dict[str, Any]:
    """Rebuild an object as it was before an event, from the event's `previous_attributes`.

    Those hold only the changed fields of a nested object, but the whole of an array.
    """
    undone = dict(current)
    for name, value in previous.items():
        nested = isinstance(value, dict) and isinstance(current.get(name), dict)
        undone[name] = _undone(current[name], value) if nested else value
    return undone
