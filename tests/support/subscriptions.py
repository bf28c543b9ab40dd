"""Subscription events, and the tracker's decisions without the pipeline, for many orders."""

import json

from stripe_inbox import Event
from stripe_inbox import testing as t
from stripe_inbox._core.envelope import Envelope
from stripe_inbox.billing._history import History, Snapshot, State
from stripe_inbox.billing._subscriptions import Holdings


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
            return (found := ask(name)) and State.of(found)

        if name in histories:
            history = History.load(histories[name]).including(snapshot, fetch)
        else:
            history = History.starting_with(snapshot)
        histories[name] = history.dump()
        holdings = Holdings.load(holdings.including(name, history).dump())
    return {product: holding._asdict() for product, holding in holdings.best().items()}
