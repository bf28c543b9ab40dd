"""The app under test. Each run signs its writes and messages, so every effect can be traced."""

from asyncio import CancelledError
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from itertools import count

from stripe_inbox import App, Reject, RetryLater, Skip, StagingError
from stripe_inbox._clients.dynamodb import from_wire
from tests.proof.faults import Call

PRIVATE = "jenny.rosen@example.com"  # in every payload, message, result and exception
TWINS = ("invoice.paid", "invoice.payment_succeeded")
UPDATE = "customer.subscription.updated"

# An invoice's `shipping` says how its third operation behaves.
CARELESS = ("keeps an op", "is cancelled")
RECOVERS = ("works", "fails once", "asks to wait", *CARELESS)
NEVER_WORKS = ("rejects", "always fails", "false condition")
SHIPPING = (None, "skips", *RECOVERS, *NEVER_WORKS)


def event(event_id, event_type=TWINS[0], object_id="in_1", customer="cus_1", **fields):
    body = {"id": object_id, "customer": customer, "email": PRIVATE, "amount": 500} | fields
    return {"id": event_id, "type": event_type, "livemode": False, "data": {"object": body}}


class Business:
    tables = ("ledger", "balances", "points")
    name = "DynamoDB"
    only_calls = ()  # parts of the names of the calls to crash at. Empty for all of them
    roles = ("consumer",)  # whose calls differ in a subclass, and so are crashed again
    store = None  # of the operations that any store can serve

    def __init__(self, world):
        self.world, self._kept_op = world, None
        self._runs, self._runs_of = count(1), Counter()
        self.app = self.release()

    def release(self, reward="reward", formerly=None):
        """The app, in which one operation may have been renamed, with care or without."""
        app = App()
        self.register(app, reward, formerly)
        app.sender("receipt")(self.send_receipt)
        return app

    def register(self, app, reward, formerly):
        self.ledger, self.balances, self.points = (
            app.table(name, partition_key="id") for name in self.tables
        )
        invoice = {"on": TWINS, "key": lambda event: event.object["id"]}
        app.operation("grant", store=self.store, **invoice)(self.grant)
        app.operation(
            "ship", when=_ships("skips", "rejects", *RECOVERS), store=self.store, **invoice
        )(self.ship)
        app.operation(
            "insure",
            when=_ships("always fails", "false condition"),
            retry_for=timedelta(minutes=1),
            **invoice,
        )(self.insure)
        app.operation(reward, formerly=formerly, **invoice)(self.reward)
        app.operation("resize", on=UPDATE, key=lambda event: event.id, store=self.store)(
            self.resize
        )

    # What must come of an event, stated apart from the handlers.

    def keys_due(self, event):
        body = event["data"]["object"]
        if event["type"] not in TWINS:
            return [f"resize#{event['id']}"] if event["type"] == UPDATE else []
        names = ["grant", "reward", *(["ship"] if body.get("shipping") in RECOVERS else [])]
        return [f"{name}#{body['id']}" for name in names]

    def end_due(self, event):
        if event["data"]["object"].get("shipping") in NEVER_WORKS:
            return "dead"
        return "processed" if self.keys_due(event) else "ignored"

    def messages_due(self, key):
        return {"grant": 1, "ship": 2}.get(key.partition("#")[0], 0)

    def totals_due(self, events):
        bodies = {key: each["data"]["object"] for each in events for key in self.keys_due(each)}
        totals = Counter()
        for key, body in bodies.items():
            if table := {"grant": "balances", "reward": "points"}.get(key.partition("#")[0]):
                totals[table, body["customer"]] += body["amount"]
        return dict(totals)

    # What did come of them.

    def entries(self):
        """For each key, the runs whose writes were committed."""
        items = self.world.dynamodb.items["ledger"]
        return {key: sorted(item["runs"]["SS"]) for key, item in items.items()}

    def committed_keys(self):
        return {
            key for key, item in self.world.dynamodb.items["keys"].items() if "committed_at" in item
        }

    def totals(self):
        return {
            (table, customer): int(from_wire(item)["total"])
            for table in ("balances", "points")
            for customer, item in self.world.dynamodb.items[table].items()
        }

    # Handlers

    def grant(self, event, op):
        self.book(op, f"grant#{event.object['id']}")
        self.credit(op, event.customer, event.object["amount"])
        self._kept_op = op
        return {"to": PRIVATE}

    def reward(self, event, op):
        self.book(op, f"reward#{event.object['id']}")
        before = op.get(self.points, Key={"id": event.customer}) or {"total": 0}
        total = before["total"] + event.object["amount"]
        op.put(self.points, Item={"id": event.customer, "total": total})

    def ship(self, event, op):
        key = f"ship#{event.object['id']}"
        if event.object["shipping"] == "keeps an op" and self._kept_op and not self._runs_of[key]:
            with suppress(StagingError):  # as a service's own error handling would
                self.book(self._kept_op, key)
            return
        runs = self.book(op, key)
        match event.object["shipping"]:
            case "skips":
                raise Skip(PRIVATE)
            case "rejects":
                raise Reject(PRIVATE)
            case "fails once" if runs == 1:
                raise ConnectionError(PRIVATE)
            case "is cancelled" if runs == 1:
                raise CancelledError(PRIVATE)
            case "asks to wait" if runs == 1:
                raise RetryLater(90)

    def insure(self, event, op):
        self.book(op, f"insure#{event.object['id']}", messages=1)
        if event.object["shipping"] == "always fails":
            raise ValueError(PRIVATE)
        op.delete(self.balances, Key={"id": "nobody"}, ConditionExpression="attribute_exists(id)")

    def resize(self, event, op):
        self.book(op, f"resize#{event.id}")

    def book(self, op, key, messages=0):
        """Stage this run's signature and messages. Returns how often the key has run."""
        run = str(next(self._runs))
        self._runs_of[key] += 1
        self.sign(op, key, run)
        for number in range(messages or self.messages_due(key)):
            op.send("receipt", {"key": key, "number": number, "run": run, "to": PRIVATE})
        return self._runs_of[key]

    def sign(self, op, key, run):
        op.update(
            self.ledger,
            Key={"id": key},
            UpdateExpression="ADD runs :run",
            ExpressionAttributeValues={":run": {run}},
        )

    def credit(self, op, customer, amount):
        op.update(
            self.balances,
            Key={"id": customer},
            UpdateExpression="ADD #total :amount",
            ExpressionAttributeNames={"#total": "total"},
            ExpressionAttributeValues={":amount": amount},
        )

    def send_receipt(self, message):
        self.world.attempt(Call("consumer", "provider"), lambda _: self.world.message_left(message))


def _ships(*ways):
    return lambda event: event.object.get("shipping") in ways
