"""Subscription events, and the tracker's decisions without the pipeline, for many orders."""

import json

from stripe_inbox import App, Event, billing
from stripe_inbox import testing as t
from stripe_inbox._core.envelope import Envelope
from stripe_inbox._inbox.row import FETCHED
from stripe_inbox.billing._history import History, Snapshot, SubscriptionState
from stripe_inbox.billing._holdings import Holdings


def change(kind, second, after, before=None):
    """An event whose `previous_attributes` are what Stripe would make of `before`."""
    previous = before and {name: old for name, old in before.items() if after[name] != old}
    return t.event(f"customer.subscription.{kind}", after, previous=previous, created=second)


def decide(events, ask=lambda subscription: None):
    """One customer's rows, by product. `ask` stands for Stripe, and is given an id."""
    histories, holdings = {}, Holdings()
    for document in events:
        event = Event(Envelope.parse(json.dumps(document).encode()))
        name, snapshot = event.object["id"], Snapshot.of(event, event.object)

        def fetch(name=name):
            return (found := ask(name)) and SubscriptionState.of(found)

        if name in histories:
            history = History.load(histories[name]).including(snapshot, fetch)
        else:
            history = History.starting_with(snapshot)
        histories[name] = history.dump()
        holdings = Holdings.load(holdings.including(name, history, None).dump())
    return {product: holding._asdict() for product, holding in holdings.best().items()}


def fetched(second, subscription):
    """What backfill and `fulfil` admit for a subscription that they read at that second."""
    made = change("updated", second, subscription)
    return made | {"id": f"{FETCHED}_{made['id']}"}


def user_id(event):
    return event.object.get("metadata", {}).get("user_id")


def of_user(user, *name, **fields):
    return t.subscription(*name, metadata={"user_id": user}, **fields)


class Tracked:
    """An app that tracks subscriptions, in Postgres if it is given a database."""

    def __init__(
        self, make_harness, store=None, database=None, *, owner=None, when=None, **options
    ):
        app = App(owner=owner)
        billing.track_subscriptions(app, send="changed", store=store, when=when)
        app.sender("changed")(lambda message: None)
        self.harness, self.database = make_harness(app, **options), database

    def deliver(self, *events):
        for event in events:
            assert self.harness.deliver(event).state == "processed"

    def rows(self):
        if not self.database:
            return [{"guessed": False} | row for row in self.harness.items("subscriptions")]
        query = "SELECT to_json(s) FROM stripe_inbox_subscriptions s ORDER BY customer, product"
        return [row for (row,) in self.database.run(query)]

    def row(self, *names):
        [row] = self.rows()
        return tuple(row[name] for name in names)

    def told(self, name):
        return [message.body[name] for message in self.harness.sent()]
