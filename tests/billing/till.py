"""An app with one `grants`, on either store, beside a fake Stripe."""

from collections import Counter

from stripe_inbox import App, billing
from stripe_inbox._oncall.repair import Repairer
from stripe_inbox.testing import twin
from tests.support.payments import WORTH, Payments

CUT_OVER = "2020-01-01T00:00:00+00:00"  # before every payment of the fake's


def by_reference(event):
    return billing.reference(event, "user_id")


class Till:
    def __init__(self, make_stepper, stripe, store=None, database=None):
        self.stripe, self.store, self.database = stripe, store, database
        self.pay = Payments(stripe)
        self.changes = []  # each call of the function, committed or not
        self.during = []  # what happens inside its next calls
        self.stepper = make_stepper(
            self.new_app(), stripe_api_base=stripe.url, reconcile_since=CUT_OVER
        )
        self.open()

    def new_app(self, owner=by_reference):
        app = App(store=self.store, owner=owner)
        self.credits = app.table("credits", partition_key="user")
        return app

    def open(self, name="credits", *, owner=by_reference, worth=WORTH, app=None, **options):
        """Deploy an app with this `grants`."""
        app = app or self.new_app(owner)
        worth = worth if callable(worth) else billing.by_price(worth)
        billing.grants(app, name, worth=worth, **options)(self.move)
        self.stepper.deploy(app)

    def open_plain(self, **operations):
        """Deploy an app from before `grants`, whose operations each add 7 to `old`."""
        app = self.new_app()
        for name, options in operations.items():
            app.operation(name, **options)(lambda event, op: self.add(op, "old", 7))
        self.stepper.deploy(app)

    def store_api_key(self):
        self.stepper.secretsmanager.put_secret_value(
            SecretId=self.stepper.settings.api_key_secret_id, SecretString=self.stripe.api_key
        )

    def move(self, change, op):
        self.changes.append(change)
        self.add(op, str(change.owner), change.amount)
        if self.during:
            self.during.pop(0)()

    def add(self, op, user, amount):
        if self.database:
            op.sql.execute("INSERT INTO grants VALUES (%s, %s)", [user, amount])
        else:
            op.update(
                self.credits,
                Key={"user": user},
                UpdateExpression="ADD balance :n",
                ExpressionAttributeValues={":n": amount},
            )

    def balances(self):
        if not self.database:
            return {item["user"]: item["balance"] for item in self.stepper.items("credits")}
        totals = Counter()
        for user, amount in self.database.run("SELECT customer, credits FROM grants"):
            totals[user] += amount
        return dict(totals)

    def committed(self):
        if self.database:
            return set(self.database.keys())
        return {key for key in self.stepper.claims() if not key.startswith("#")}

    def send(self, event):
        """One event, straight to the consumer, and its row."""
        assert self.stepper.post(event)[0] == 200
        self.stepper.consume(event["id"])
        return self.stepper.row(event["id"])

    def deliver(self, *happenings):
        """Events, or whatever has some. Each must end well."""
        for each in happenings:
            for event in getattr(each, "events", [each]):
                row = self.send(event)
                assert row.state.is_finished, (row.type, row.state, row.error)

    def again(self, *happenings):
        for each in happenings:
            self.deliver(*map(twin, getattr(each, "events", [each])))

    def replay(self, row):
        runtime = self.stepper.runtime
        repairer = Repairer(runtime.inbox, runtime.dispatcher, runtime.clock, "on-call")
        repairer.replay(self.stepper.row(row.id))
        self.stepper.consume(row.id)
        return self.stepper.row(row.id)

    def import_keys(self, *key_ids):
        self.stepper.app.store.open(self.stepper.runtime.inbox, None).import_keys(key_ids)


def only(happening, type):
    [found] = [event for event in happening.events if event["type"] == type]
    return found
