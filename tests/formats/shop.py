"""The app whose data is pinned. Its names and key shapes are as permanent as any user's."""

from datetime import UTC, datetime, timedelta

from stripe_inbox import App, billing
from stripe_inbox import testing as t
from tests.support.shop import event

START = datetime(2026, 1, 5, 12, tzinfo=UTC)
GRANTS_TABLE = "CREATE TABLE grants (customer text)"


def paid(name, invoice=None):
    """Each invoice has a customer of its own, so that a balance counts one key's commits."""
    invoice = invoice or name
    about = {"id": f"in_{invoice}", "customer": f"cus_{invoice}", "description": "Café ☕"}
    return event(f"evt_{name}", **about) | {"created": int(START.timestamp())}


def subscription_changed(kind, second, status, subscription="sub_1"):
    changed = t.subscription(subscription, status=status, customer="cus_subscriber")
    event_id = f"evt_{subscription}_{second}"
    return t.event(f"customer.subscription.{kind}", changed, id=event_id, created=second)


class Shop:
    def __init__(self, make_stepper, now, store=None, **settings):
        self.errors = {}  # (operation or sender, invoice) -> what it raises
        self.sent, self.store = [], store
        app = App(store=store)
        self.credits = app.table("credits", partition_key="customer")
        app.operation("grant", on="invoice.paid", key=lambda event: event.object["id"])(self.grant)
        app.operation(
            "bonus",
            on="invoice.paid",
            when=lambda event: event.object["id"] == "in_partly",
            key=lambda event: (event.customer, "bonus", 1),
        )(lambda event, op: self._meet("bonus", event.object["id"]))
        app.sender("receipt", retry_for=timedelta(hours=23))(self.send)
        billing.track_subscriptions(app)
        self.stepper = make_stepper(app, reconcile_since=START.isoformat(), **settings)
        self.stepper.clock.sleep((now - self.stepper.clock.now()).total_seconds())

    def grant(self, event, op):
        self._meet("grant", event.object["id"])
        if self.store:
            op.sql.execute("INSERT INTO grants VALUES (%s)", [event.customer])
        else:
            op.update(
                self.credits,
                Key={"customer": event.customer},
                UpdateExpression="ADD balance :n",
                ExpressionAttributeValues={":n": 500},
            )
        op.send("receipt", {"invoice": event.object["id"]})
        return {"credits": 500}

    def send(self, message):
        self._meet("receipt", message.body["invoice"])
        self.sent.append((message.key, message.body["invoice"]))

    def _meet(self, name, invoice):
        if error := self.errors.get((name, invoice)):
            raise error

    def tables(self):
        settings = self.stepper.settings
        own = {"inbox": settings.inbox_table, "keys": settings.keys_table}
        return own | {"control": settings.control_table} | dict(settings.tables)
