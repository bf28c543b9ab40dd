"""An app that sells credits, in a harness, with a Stripe account that payments are made in."""

from datetime import timedelta

from stripe_inbox import App, billing
from stripe_inbox._keys.dynamodb import DynamoKeys
from stripe_inbox.testing import Harness
from stripe_inbox.testing._clock import START
from stripe_inbox.testing._wiring import scan
from tests.support.payments import WORTH, Payments


def days_ago(days):
    return START - timedelta(days=days)


def credits_app(**options):
    app = App(owner=lambda event: billing.reference(event, "user_id") or event.customer)
    credits = app.table("credits", partition_key="user")

    @billing.grants(app, "credits", **{"worth": billing.by_price(WORTH)} | options)
    def move(change, op):
        add(op, credits, change.owner, change.amount)

    return app


def plain_app():
    app = App()
    app.table("credits", partition_key="user")
    return app


def operation(app, name, on, credits=500, **options):
    """Gives the customer so many credits."""

    @app.operation(name, on=on, **options)
    def grant(event, op):
        add(op, app.tables["credits"], event.customer, credits)
        return {"credits": credits}

    return app


def add(op, table, user, amount):
    op.update(
        table,
        Key={"user": user},
        UpdateExpression="ADD balance :n",
        ExpressionAttributeValues={":n": amount},
    )


class Business(Harness):
    def __init__(self, app=None, **options):
        super().__init__(app or credits_app(), **options)
        self.pay = Payments(self.stripe)

    def hear_of(self, *happenings):
        return [self.deliver(event) for each in happenings for event in each.events]

    def balances(self):
        return {each["user"]: int(each["balance"]) for each in self.items("credits")}

    def states(self, **options):
        return {each["id"]: each["state"] for each in self.verify(all=True, **options)["payments"]}

    def back_up(self):
        """The keys, the ledgers and the app's own tables, for `restore`."""
        settings = self.runtime.settings
        tables = [settings.keys_table, *settings.tables.values()]
        return {table: list(scan(self.runtime, table)) for table in tables}

    def restore(self, backup):
        client = self.runtime.dynamo.client
        for table, items in backup.items():
            schema = client.describe_table(TableName=table)["Table"]["KeySchema"]
            names = [each["AttributeName"] for each in schema]
            now = list(scan(self.runtime, table))
            for item in (each for each in now if each not in items):
                client.delete_item(TableName=table, Key={name: item[name] for name in names})
            for item in (each for each in items if each not in now):
                client.put_item(TableName=table, Item=item)

    def import_keys(self, *key_ids):
        DynamoKeys(self.runtime.inbox).import_keys(key_ids)

    def fetched_rows(self):
        return [row for row in self.rows() if row.fetched_by]

    def reads(self):
        return [each.path for each in self.stripe.requests]


def outcomes(totals):
    """How many objects a backfill's totals have in each state."""
    states = {each["state"] for each in totals}
    return {s: sum(each["payments"] for each in totals if each["state"] == s) for s in states}
