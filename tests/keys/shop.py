"""One app that grants credits and sends a receipt, on either store."""

import json

from stripe_inbox import App
from stripe_inbox._core.settings import parameter_path
from stripe_inbox._oncall.repair import Repairer
from stripe_inbox.lambdas import preflight

KEY = "grant#in_1"
GRANT = "INSERT INTO grants VALUES ('cus_1', 500)"


def paid(event_id="evt_1", invoice="in_1"):
    invoice = {"id": invoice, "object": "invoice", "customer": "cus_1"}
    return {"id": event_id, "type": "invoice.paid", "data": {"object": invoice}}


class Shop:
    """Each of `then` runs once, at the end of one run of the handler."""

    def __init__(self, make_stepper, store=None, database=None, **settings):
        self.database, self.then, self.sent, self.runs = database, [], [], []
        self.applies, self.key_errors = True, []
        self.stepper = make_stepper(self.release(store=store), **settings)

    def release(self, *names, store=None, retired=(), on="invoice.paid", **options):
        app = App(store=store)
        self.table = app.table("credits", partition_key="customer")
        app.sender("receipt")(self.sent.append)
        for name in filter(None, names or ["grant"]):
            when = lambda event: self.applies  # noqa: E731
            app.operation(name, on=on, key=self.key, when=when, **options)(self.grant)
        for name in retired:
            app.retire(name)
        return app

    def deploy(self, *names, **options):
        self.stepper.deploy(self.release(*names, **options))

    def import_keys(self, name, *invoices, through=None):
        """As `keys import` does, for the app that is deployed."""
        app, runtime = self.stepper.app, self.stepper.runtime
        store = (through or app.operations[name].store).open(runtime.inbox, None)
        store.import_keys([f"{name}#{each}" for each in invoices])
        runtime.memory.note_import(name, app.manifest(), store)

    def record(self, app, *, before_the_memory=False):
        """As a deploy does, by this release or by one that kept no memory of operations."""
        values = app.manifest().to_dict()
        if before_the_memory:
            values = {name: values[name] for name in ("operations", "senders", "postgres")}
        self.stepper.runtime.session.client("ssm").put_parameter(
            Name=parameter_path(self.stepper.settings.name, "app"),
            Value=json.dumps(values),
            Type="String",
            Overwrite=True,
        )

    def refusal(self, app):
        return preflight.refusal(self.stepper.runtime, app.manifest(), self.stepper.settings.name)

    def forget(self):
        """As on a stack from before the memory."""
        key = {"id": {"S": "operations"}}
        self.stepper.dynamodb.delete_item(TableName=self.stepper.settings.control_table, Key=key)

    def replay(self, row_id):
        runtime = self.stepper.runtime
        repairer = Repairer(runtime.inbox, runtime.dispatcher, runtime.clock, "a test")
        repairer.replay(self.stepper.row(row_id))
        self.stepper.drain()

    def key(self, event):
        if self.key_errors:
            raise self.key_errors.pop(0)
        return event.object["id"]

    def grant(self, event, op):
        self.runs.append(op.idempotency_key)
        self.credit(op)
        op.send("receipt", {"invoice": event.object["id"]})
        if self.then:
            self.then.pop(0)(op)
        return {"credits": 500}

    def credit(self, op):
        if self.database:
            op.sql.execute(GRANT)
        else:
            op.update(
                self.table,
                Key={"customer": "cus_1"},
                UpdateExpression="ADD balance :n",
                ExpressionAttributeValues={":n": 500},
            )

    def balance(self):
        if self.database:
            return self.database.run("SELECT coalesce(sum(credits), 0) FROM grants")[0][0]
        return sum(item["balance"] for item in self.stepper.items("credits"))

    def keys(self):
        return self.database.keys() if self.database else self.stepper.claims()

    def messages(self):
        return [state for row, state in self.stepper.rows().items() if row.startswith("msg_")]

    def assert_untouched(self):
        assert (self.balance(), self.keys(), self.messages(), self.sent) == (0, {}, [], [])

    def assert_granted_once(self, by="evt_1"):
        assert set(self.stepper.rows().values()) == {"processed"}
        assert self.stepper.outcomes(by) == {"grant": "committed"}
        assert self.keys() == {KEY: by}
        assert self.balance() == 500
        assert [message.body for message in self.sent] == [{"invoice": "in_1"}]
        if self.database:
            assert self.database.run("SELECT outbox FROM stripe_inbox_keys") == [(None,)]


def raising(error):
    def step(*_):
        raise error

    return step
