"""`track_subscriptions`: one row for each customer and product."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, overload

from stripe_inbox._app.app import App
from stripe_inbox._app.event import Event, Owner
from stripe_inbox._app.operation import Operation, claim_of
from stripe_inbox._app.trigger import Condition, Trigger
from stripe_inbox._clients.stripe import segment
from stripe_inbox._core.envelope import dig, id_of
from stripe_inbox._core.facts import SUBSCRIPTION
from stripe_inbox._core.manifest import TRACKER
from stripe_inbox._core.tables import Table
from stripe_inbox._keys import Store, Subscriptions
from stripe_inbox._keys.dynamodb import DynamoDB
from stripe_inbox.billing._attribution import owner_of_subscription
from stripe_inbox.billing._history import ENDED, History, Ownership, Snapshot, SubscriptionState
from stripe_inbox.billing._holdings import HOLDINGS, IN_SERVICE, Holding, Holdings
from stripe_inbox.errors import NoApiKeyError, ObjectDeletedError, Reject, Skip

_GUESS = "Events of one second could not be ordered, and Stripe could not be asked."


@overload
def track_subscriptions(
    app: App, send: str | None = None, store: DynamoDB | None = None, when: Condition | None = None
) -> Table: ...
@overload
def track_subscriptions(
    app: App, send: str | None = None, store: Store | None = None, when: Condition | None = None
) -> Table | None: ...
def track_subscriptions(
    app: App, send: str | None = None, store: Store | None = None, when: Condition | None = None
) -> Table | None:
    """Keep a row for each customer and product with its subscription's latest state.

    The rows are right in whatever order the events arrive.

        subscriptions = billing.track_subscriptions(app)

    Args:
        app: The app to add it to.
        send: The name of a sender, which gets the row as a message whenever it changes.
        store: Where the rows are kept. By default that is DynamoDB, whatever the app's store is.
        when: A function of the event. If it is false, the event is not tracked.

    Returns:
        The DynamoDB table `subscriptions`. With a SQL store it is None, and the rows are in that
        database's table `stripe_inbox_subscriptions`.
    """
    store = DynamoDB() if store is None else store
    # Keyed on the event: a twin changes nothing anyway, and A -> B -> A is three real updates.
    changes = Trigger(
        SUBSCRIPTION.types, lambda event: True, lambda event: event.id, (SUBSCRIPTION,)
    )
    tracker = _Tracker(send, has_owners=app.owner is not None)
    app.operation(TRACKER, on=changes, when=when, store=store)(tracker.track)
    tables = [
        app.table(each.name, partition_key=each.partition_key, sort_key=each.sort_key)
        for each in store.subscription_tables(by_owner=tracker.has_owners)
    ]
    return tables[0] if tables else None


@dataclass(frozen=True)
class _Tracker:
    sender: str | None
    has_owners: bool

    def track(self, event: Event, op: Operation) -> dict[str, Any]:
        subscription = id_of(event.object)
        customer = event.customer or id_of(event.object.get("customer_account"))
        if not (subscription and customer and event.object.get("status")):
            raise Skip("The event holds no subscription with an id, a customer and a status.")

        # Find the owner before taking any lock, since that may be slow.
        owner = owner_of_subscription(event) if self.has_owners else None
        kept = claim_of(op).subscriptions(customer)
        # Read before any fetch, so that a slower worker cannot commit an older answer.
        stored = kept.read_state(subscription)
        earlier = History.load(stored) if stored else None
        history = _history_with(event, owner, earlier)
        if history.dump() != stored:
            kept.write_state(subscription, history.dump())

        # A fetched subscription that says nothing new leaves the rows as they are.
        if not (event._was_fetched and earlier and history.says_the_same_as(earlier)):
            for holding in self._hold(kept, subscription, history, event):
                self._show(op, kept, customer, holding)
        notes = {"guessed": _GUESS} if history.is_in_doubt else {}
        if history.owner is None and event._owners.refusal:
            notes["no_owner"] = str(event._owners.refusal)
        return {"status": history.state.status} | notes

    def _hold(
        self, kept: Subscriptions, subscription: str, history: History, event: Event
    ) -> list[Holding]:
        """Update the customer's holdings, and return those whose rows are now out of date."""
        stored = kept.read_state(HOLDINGS)
        before = Holdings.load(stored) if stored else Holdings()
        after = before.including(subscription, history, event.account)
        if self.has_owners:
            _require_one_owner(event, after.rivals(subscription))
        if after != before:
            kept.write_state(HOLDINGS, after.dump())
        if self.has_owners:
            kept.index_owners(before.owners(), after.owners())
        shown = before.best()
        return [each for product, each in after.best().items() if each != shown.get(product)]

    def _show(self, op: Operation, kept: Subscriptions, customer: str, holding: Holding) -> None:
        shown = holding.shown if self.has_owners else holding.shown | {"owner": customer}
        old = kept.read_row(holding.product) or {}
        if shown["owner"] == customer:
            old.setdefault("owner", customer)  # no news to a row from before there were owners
        has_changed = any(_text(old.get(name)) != _text(value) for name, value in shown.items())
        version = int(old.get("version", 0)) + has_changed
        row = {"customer": customer, **shown}
        row |= {"last_event_id": holding.last_event_id, "version": version}
        kept.write_row(row)
        if has_changed and self.sender:
            op.send(self.sender, {n: v for n, v in row.items() if n != "guessed" or v})


def _require_one_owner(event: Event, rivals: list[tuple[Holding, Holding]]) -> None:
    """Reject the event if it gives one customer's product to two owners.

    A row has one owner, so a second one would silently take the first one's access.

    Events that come out of order can look like that for a moment, so Stripe has the last word.
    """
    for ours, theirs in rivals:
        owners = {_present_owner(event, each) for each in (ours, theirs)}
        if len(owners - {None}) > 1:
            raise Reject(
                f"{ours.subscription} and {theirs.subscription} give {ours.product} to two owners, "
                "and their customer has one row for it. Cancel one and create it again under a "
                "Stripe customer of its own, or give both the same owner. Then replay this event."
            )


def _present_owner(event: Event, holding: Holding) -> str | None:
    """The holding's owner at Stripe now, or None. If Stripe cannot say, the stored owner."""
    try:
        found = event._reads.fetch("subscription", holding.subscription)
    except (NoApiKeyError, ObjectDeletedError):
        return _text(holding.owner)
    state = SubscriptionState.of(_with_all_items(event, found))
    if state.status not in IN_SERVICE or all(i.product != holding.product for i in state.items):
        return None
    owner = event._about(SUBSCRIPTION.types[0], found).owner
    return _text(holding.owner if owner is None else owner)


def _text(value: object) -> str | None:
    """A value as text, for comparing: a store returns numbers as `Decimal` and owners as text."""
    return None if value is None else str(value)


def _history_with(event: Event, owner: Owner | None, earlier: History | None) -> History:
    snapshot, present = Snapshot.of(event, _with_all_items(event, event.object)), _Present(event)
    if not (snapshot.after.items or snapshot.moment.has_ended):
        raise Skip("The subscription names no product, which is not the same as having none.")
    if earlier:
        history = earlier.including(snapshot, present.state)
    else:
        history = History.starting_with(snapshot)
    if owner is None:
        return history
    return history.owned(Ownership(owner, snapshot.moment), present.owner)


@dataclass(frozen=True)
class _Present:
    """The event's subscription as Stripe has it now. Each answer is None if it cannot be asked."""

    event: Event

    def state(self) -> SubscriptionState | None:
        return (
            SubscriptionState.of(_with_all_items(self.event, self._found)) if self._found else None
        )

    def owner(self) -> Owner | None:
        return self.event._about(SUBSCRIPTION.types[0], self._found).owner if self._found else None

    @cached_property
    def _found(self) -> dict[str, Any] | None:
        api = self.event.api.at_version(self.event.api_version)
        try:
            return api.get(f"/v1/subscriptions/{segment(self.event.object['id'])}")
        except (NoApiKeyError, ObjectDeletedError):
            return None


def _with_all_items(event: Event, subscription: dict[str, Any]) -> dict[str, Any]:
    """Fetch the rest of a subscription's items, so that none passes for a dropped product."""
    if not dig(subscription, "items", "has_more") or subscription.get("status") in ENDED:
        return subscription
    api = event.api.at_version(event.api_version)
    items = api.list("/v1/subscription_items", subscription=subscription["id"])
    return subscription | {"items": {"data": list(items)}}
