"""The real Lambda handlers, stepped by hand, with faults injected at the AWS boundary."""

import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from random import Random

from stripe_inbox._clients.dynamodb import from_wire
from stripe_inbox._clients.log import Telemetry
from stripe_inbox._clients.stripe import sign
from stripe_inbox._dev.resources import provision
from stripe_inbox._runtime import Runtime
from stripe_inbox.testing import SimulatedClock
from stripe_inbox.testing._wiring import Wiring

SECRET = "whsec_for_tests"


class Killed(BaseException):
    """The worker stops here, and none of its error handling runs."""


def this_second():
    """Where a stepper's clock starts, since signatures and the emulators go by the wall clock."""
    return datetime.now(UTC).replace(microsecond=0)


def together(calls):
    """Run the calls at the same moment, each in its own thread, and return their results."""
    barrier = threading.Barrier(len(calls))

    def run(call):
        barrier.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls))


class Stepper(Wiring):
    """Every message reaches the consumer, even a repeat that the harness would drop."""

    def __init__(self, session, app, secret=SECRET, **settings):
        self.clock, self.lines = SimulatedClock(this_second()), []
        name = f"stepper-{uuid.uuid4().hex[:8]}"
        self.settings = provision(
            session, app, name=name, handlers="unused:app", visibility_seconds=180, **settings
        )
        # Made before the hooks are set, so that what a test looks at meets no fault.
        self.dynamodb = session.client("dynamodb")
        self.secretsmanager = session.client("secretsmanager")
        sqs = session.client("sqs")
        if secret:
            self.set_secret(secret)

        self.calls = []  # (operation, parameters) of each call by the code under test
        self._hooks = []
        session.events.register("provide-client-params", self._before)
        session.events.register("after-call", self._after)
        session.events.register_first("needs-retry.dynamodb", self._resend)
        telemetry = Telemetry(name, self.lines.append)
        runtime = Runtime(self.settings, session, self.clock, Random(0), telemetry)
        super().__init__(runtime, app, sqs)

    def deploy(self, app):
        self.app = app
        self.restart_consumer(self.runtime)

    def set_secret(self, value):
        secret_id = self.settings.signing_secret_id
        self.secretsmanager.put_secret_value(SecretId=secret_id, SecretString=value)

    # Faults. Each fires on the next call of that operation on that table (by its suffix).

    def before(self, operation, action, table="", times=1):
        self._hooks += [("before", operation, table, action)] * times

    def after(self, operation, action, table="", times=1):
        self._hooks += [("after", operation, table, action)] * times

    def lose_reply(self, operation, table=""):
        """The call lands, and the SDK sends it again."""
        self._hooks.append(("resend", operation, table, lambda: 0))

    def _before(self, params, model, context, **_):
        self.calls.append((model.name, json.loads(json.dumps(params, default=repr))))
        context["table"] = params.get("TableName", "")
        self._fire("before", model.name, context)

    def _after(self, model, context, **_):
        self._fire("after", model.name, context)

    def _resend(self, operation, request_dict, **_):
        return self._fire("resend", operation.name, request_dict["context"])

    def _fire(self, when, operation, context):
        for hook in self._hooks:
            if hook[:2] == (when, operation) and context["table"].endswith(hook[2]):
                self._hooks.remove(hook)
                if isinstance(hook[3], BaseException):
                    raise hook[3]
                return hook[3]()
        return None

    # Steps

    def post(self, event, secret=SECRET, **request):
        body = event if isinstance(event, bytes) else json.dumps(event).encode()
        text = body.decode(errors="replace")
        signature = "" if "headers" in request else sign(body, secret)
        reply = super().post(text, signature, **request)
        return reply["statusCode"], json.loads(reply["body"])

    def relay(self):
        """Hand the relay each row that it has not seen, as the stream would."""
        return self.relay_inserts(self.dynamodb.scan(TableName=self.settings.inbox_table)["Items"])

    def lose_stream(self):
        self.relayed |= self.rows().keys()

    def consume(self, row_id):
        return self.consume_message("m1", json.dumps({"id": row_id}))

    def drain(self):
        """Relay and consume until the queue is empty."""
        self.relay()
        while message := self.take_message():
            self.consume(json.loads(message["Body"])["id"])
            self.relay()

    def deliver(self, *events):
        for event in events:
            assert self.post(event)[0] == 200
            self.drain()

    def wait(self, **span):
        """Let the time pass, then sweep once and drain."""
        self.clock.sleep(timedelta(**span).total_seconds())
        self.sweep()
        self.drain()

    # What is stored

    def scan(self, table):
        pages = self.dynamodb.get_paginator("scan").paginate(TableName=table)
        return [from_wire(item) for page in pages for item in page["Items"]]

    def row(self, row_id):
        return self.runtime.reader.get(row_id)

    def rows(self):
        return {item["id"]: item["state"] for item in self.scan(self.settings.inbox_table)}

    def outcomes(self, row_id):
        return {name: record.outcome for name, record in self.row(row_id).operations.items()}

    def claims(self):
        """Each key in DynamoDB, with "held" or the event that committed it."""
        return {
            item["id"]: item.get("event_id") if "committed_at" in item else "held"
            for item in self.scan(self.settings.keys_table)
        }

    def items(self, table):
        return self.scan(self.settings.tables[table])

    def logs(self):
        return [json.loads(line) for line in self.lines]

    def metric(self, name):
        return [value for line in self.logs() for value in line.get(name, [])]

    def deduplication_ids(self):
        batches = [params for name, params in self.calls if name == "SendMessageBatch"]
        return [entry["MessageDeduplicationId"] for each in batches for entry in each["Entries"]]
