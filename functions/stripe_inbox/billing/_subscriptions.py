"""The `subscriptions` table: one row for each customer and product."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from stripe_inbox._app.app import App
from stripe_inbox._app.event import Event
from stripe_inbox._app.operation import Operation
from stripe_inbox._app.trigger import Trigger
from stripe_inbox._clients.stripe import segment
from stripe_inbox._core.envelope import dig, id_of
from stripe_inbox._core.facts import SUBSCRIPTION
from stripe_inbox._core.settings import TRACKER
from stripe_inbox._core.tables import Table
from stripe_inbox._keys.dynamodb import DynamoDB
from stripe_inbox.billing._history import ENDED, History, Item, Snapshot, State, standing
from stripe_inbox.errors import NewerFormatError, NoApiKeyError, ObjectDeletedError, Skip

_ENDED_KEPT = 100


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

    @property
    def shown(self) -> dict[str, Any]:
        """The fields whose change is worth a new version and a message."""
        fields = self._asdict()
        return {name: fields[name] for name in fields if not name.startswith("last_event")}

    @property
    def is_over(self) -> bool:
        return self.status in ENDED and not self.guessed

    @property
    def merit(self) -> tuple[int, ...]:
        if self.status in ENDED:
            return (0, self.last_event_at)
        return (1, standing(self.status), self.current_period_end or 0)


@dataclass(frozen=True)
class Holdings:
    """Every live holding of one customer, and for recent products the latest that has ended."""

    entries: tuple[Holding, ...] = ()

    def best(self) -> dict[str, Holding]:
        ranked = sorted(self.entries, key=lambda each: (each.merit, each.subscription))
        # A guess about a subscription that lost may be the reason why it lost.
        in_doubt = {each.product for each in ranked if each.guessed}
        return {each.product: each._replace(guessed=each.product in in_doubt) for each in ranked}

    def including(self, subscription: str, history: History) -> Self:
        entries = [
            each._replace(guessed=False) if each.subscription == subscription else each
            for each in self.entries
            if each.subscription != subscription or each.product not in history.products
        ]
        entries += [_holding(subscription, history, product) for product in history.products]
        live = [each for each in entries if not each.is_over]
        ended = Holdings(tuple(each for each in entries if each.is_over)).best().values()
        # Their rows stay. One that is news must still be written, however old it is.
        latest = sorted(ended, key=lambda each: (each not in self.entries, each.last_event_at))
        return type(self)(tuple(sorted([*live, *latest[-_ENDED_KEPT:]])))

    def dump(self) -> str:
        return json.dumps(self.entries, separators=(",", ":"))

    @classmethod
    def load(cls, text: str) -> Self:
        return cls(tuple(Holding(*each) for each in json.loads(text)))


def _holding(subscription: str, history: History, product: str) -> Holding:
    held = next((item for item in history.state.items if item.product == product), None)
    item = held or Item(product, None, None, None)
    return Holding(
        product,
        subscription,
        history.state.status if held else "canceled",
        item.price,
        item.quantity,
        item.current_period_end,
        history.guessed,
        history.newest.event_id,
        history.newest.moment.second,
    )


_FORMAT = 1
_HOLDINGS = "#holdings"  # beside the customer's subscription ids
_GUESS = "Events of one second could not be ordered, and Stripe could not be asked."


def track_subscriptions(app: App, send: str | None = None) -> Table:
    """Keep the table `subscriptions`, and return it. `send` names a sender to tell of changes."""
    tracker = _Tracker(
        rows=app.table("subscriptions", partition_key="customer", sort_key="product"),
        states=app.table("subscription-states", partition_key="customer", sort_key="id"),
        sender=send,
    )
    # Keyed on the event: a twin changes nothing anyway, and A -> B -> A is three real updates.
    changes = Trigger(
        SUBSCRIPTION.types, lambda event: True, lambda event: event.id, (SUBSCRIPTION,)
    )
    register = app.operation(TRACKER, on=changes, store=DynamoDB())
    register(tracker.track)
    return tracker.rows


@dataclass(frozen=True)
class _Tracker:
    rows: Table
    states: Table
    sender: str | None

    def track(self, event: Event, op: Operation) -> dict[str, Any]:
        subscription = id_of(event.object)
        customer = event.customer or id_of(event.object.get("customer_account"))
        if not (subscription and customer and event.object.get("status")):
            raise Skip("The event holds no subscription with an id, a customer and a status.")

        history = self._record(event, op, customer, subscription)
        stored = self._read(op, customer, _HOLDINGS)
        before = Holdings.load(stored) if stored else Holdings()
        after = before.including(subscription, history)
        if after != before:
            self._write(op, customer, _HOLDINGS, after.dump())
        shown = before.best()
        for product, holding in after.best().items():
            if holding != shown.get(product):
                self._show(op, customer, holding)
        return {"status": history.state.status} | ({"guessed": _GUESS} if history.guessed else {})

    def _record(self, event: Event, op: Operation, customer: str, subscription: str) -> History:
        # Read before any fetch, so that a slower worker cannot commit an older answer.
        stored = self._read(op, customer, subscription)
        snapshot = Snapshot.of(event, _with_all_items(event, event.object))
        if not (snapshot.after.items or snapshot.moment.has_ended):
            raise Skip("The subscription names no product, which is not the same as having none.")
        if stored:
            history = History.load(stored).including(snapshot, lambda: _fetch(event, subscription))
        else:
            history = History.starting_with(snapshot)
        if history.dump() != stored:
            self._write(op, customer, subscription, history.dump())
        return history

    def _show(self, op: Operation, customer: str, holding: Holding) -> None:
        key = {"customer": customer, "product": holding.product}
        old: dict[str, Any] = {"guessed": False, **(op.get(self.rows, Key=key) or {})}
        has_changed = any(old.get(name) != value for name, value in holding.shown.items())
        version = int(old.get("version", 0)) + has_changed
        row = key | holding.shown | {"last_event_id": holding.last_event_id, "version": version}
        if not holding.guessed:
            del row["guessed"]
        names = [name for name in row if name not in key]
        assignments = ", ".join(f"#{name} = :{name}" for name in names)
        op.update(  # not a put, so that the user's own attributes stay
            self.rows,
            Key=key,
            UpdateExpression=f"SET {assignments}" + ("" if holding.guessed else " REMOVE guessed"),
            ExpressionAttributeNames={f"#{name}": name for name in names},
            ExpressionAttributeValues={f":{name}": row[name] for name in names},
        )
        if has_changed and self.sender:
            op.send(self.sender, row)

    def _read(self, op: Operation, customer: str, name: str) -> str | None:
        item = op.get(self.states, Key={"customer": customer, "id": name})
        if item and item["format"] > _FORMAT:
            raise NewerFormatError("A later release wrote this subscription. Deploy it again.")
        return str(item["state"]) if item else None

    def _write(self, op: Operation, customer: str, name: str, state: str) -> None:
        item = {"customer": customer, "id": name, "format": _FORMAT, "state": state}
        op.put(self.states, Item=item)


def _fetch(event: Event, subscription: str) -> State | None:
    api = event.api.at_version(event.api_version)
    try:
        found = api.get(f"/v1/subscriptions/{segment(subscription)}")
    except (NoApiKeyError, ObjectDeletedError):
        return None
    return State.of(_with_all_items(event, found))


def _with_all_items(event: Event, subscription: dict[str, Any]) -> dict[str, Any]:
    """An item beyond the first page must not pass for a product that was dropped."""
    if not dig(subscription, "items", "has_more") or subscription.get("status") in ENDED:
        return subscription
    api = event.api.at_version(event.api_version)
    items = api.list("/v1/subscription_items", subscription=subscription["id"])
    return subscription | {"items": {"data": list(items)}}
