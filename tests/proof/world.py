"""One deployment: the production handlers, the AWS around them, and a record of what happened."""

import json
from collections import Counter
from contextlib import ExitStack, suppress
from datetime import timedelta
from itertools import count
from random import Random
from unittest.mock import patch

from botocore.exceptions import BotoCoreError, ClientError

from stripe_inbox._clients.log import Telemetry
from stripe_inbox._clients.stripe import sign
from stripe_inbox._core.clock import from_millis
from stripe_inbox._core.settings import Settings
from stripe_inbox._core.tables import CONTROL, INBOX, KEYS
from stripe_inbox._dev.pollers import Context
from stripe_inbox._inbox import items
from stripe_inbox._keys import DYNAMODB, memory, remembered
from stripe_inbox._oncall.repair import Repairer
from stripe_inbox._runtime import Runtime
from stripe_inbox.errors import NotAllowedError
from stripe_inbox.lambdas import consumer, ingest, relay, sweeper
from tests.proof import aws, promises
from tests.proof.business import Business
from tests.proof.faults import ANY_CALL, Breach, Fault
from tests.proof.wire import Session
from tests.proof.workers import SkewedClock, Worker, current_worker

SECRET = "whsec_for_the_proof"
PARTS = ([0, 2], [1, 2])  # of a sweep: one for each of the world's state index shards
_TIMEOUT = timedelta(seconds=30)
_LATENCY = 0.01  # seconds
_MOST_SWEEPS = 25  # to settle in. The slowest sound run needs under half as many


class World:
    def __init__(self, seed=0, business=Business):
        self.random, self.clock = Random(seed), SkewedClock()
        self.choose_fault = lambda call: None
        self.cleanup = ExitStack()
        self.workers, self._numbers = [], count(1)
        self.stream = []  # records that the relay has yet to get through
        self.in_flight = []  # requests that timed out, and may yet land

        self.events, self.acknowledged = {}, set()
        self.sent, self.log_lines = [], []
        self.trace, self.counts, self.breaches = [], Counter(), {}
        self.faults_injected = 0
        self._landing_for = None

        self.business = business(self)
        app = self.business.app
        tables = {table.name: table for table in (INBOX, KEYS, CONTROL, *app.tables.values())}
        self.dynamodb, self.queue = aws.DynamoDB(self, tables), aws.FifoQueue(self)
        secrets = aws.SecretsManager(SECRET)
        self.services = {"dynamodb": self.dynamodb, "sqs": self.queue, "secretsmanager": secrets}
        settings = Settings(
            name="proof",
            handlers="unused:app",
            livemode=False,
            inbox_table=INBOX.name,
            keys_table=KEYS.name,
            control_table=CONTROL.name,
            queue_url="proof.fifo",
            retry_queue_url="proof-retries",
            signing_secret_id="signing-secret",
            tables={name: name for name in app.tables},
        )
        telemetry = Telemetry(settings.name, self._log)
        self.runtime = Runtime(settings, Session(), self.clock, Random(f"app {seed}"), telemetry)
        self._ingest, self._relay = ingest.build(self.runtime), relay.build(self.runtime)
        self.deploy(app)
        self._sweeper = sweeper.build(self.runtime)

    def __enter__(self):
        for each in (
            patch.object(Session, "world", self),
            patch.object(aws.engine, "_emit_stream_event", self.dynamodb.changed),
            # With every shard, asking the empty ones would be most of the work.
            patch.multiple(items, STATE_SHARDS=2, TIME_SHARDS=1),
        ):
            self.cleanup.enter_context(each)
        return self

    def __exit__(self, *_):
        with self.cleanup:
            for worker in self.alive():
                worker.killed = True
                worker.finish()

    def deploy(self, app):
        """Workers that have begun carry on with the app that they had."""
        self._consumer = consumer.build(self.runtime, app)

    def remember_operations(self):
        """As on a stack that has been in use, so that paths need not all repeat the first run."""
        identity = (
            self.business.store and self.business.store.open(self.runtime.inbox, None).identity()
        )
        known = {
            name: remembered.Remembered(
                stores={identity if spec.store is self.business.store else DYNAMODB}
            )
            for name, spec in self.business.app.operations.items()
        }
        memory._learn(known, self.business.app.manifest())
        text = remembered.dump(known)
        item = {"id": {"S": "operations"}, "v": {"N": "1"}, "text": {"S": text}}
        self.dynamodb.answer("PutItem", {"TableName": CONTROL.name, "Item": item}, None)

    # The boundary

    def attempt(self, call, land):
        """One try of a call. `land(fault)` performs it. Raises TimeoutError if no reply comes."""
        worker = current_worker()
        worker.next_call = call.name
        worker.wait_for_turn()
        self.clock.sleep(_LATENCY)
        fault = self.choose_fault(call)
        self.counts["calls"] += 1
        self.trace.append((self.clock.true_time, worker.name, call.name, fault and fault.value))
        if fault:
            self.faults_injected += 1
            self.counts[f"a call {fault.value}"] += 1

        if fault is Fault.STALLS_BEFORE:
            worker.stall()
        if fault is Fault.LANDS_LATE:
            self.in_flight.append((call, land))
        if fault in (Fault.FAILS, Fault.LANDS_LATE):
            raise TimeoutError
        reply = self._land(call, land, None if fault in ANY_CALL else fault)
        if fault is Fault.REPLY_LOST:
            raise TimeoutError
        if fault is Fault.DIES:
            worker.die()
        if fault is Fault.STALLS_AFTER:
            worker.stall()
        return reply

    def land_late(self, place=0):
        call, land = self.in_flight.pop(place)
        self.note("late request landed", str(call))
        self._land(call, land, None)

    def _land(self, call, land, fault):
        self._landing_for = call.role
        reply = land(fault)
        promises.check_keys_match_writes(self)
        return reply

    def item_changed(self, table, key, old, new):
        if table != INBOX.name:
            return
        if old is None or new["state"]["S"] == "retrying":  # the mapping's filters
            record = {"SequenceNumber": str(next(self._numbers)), "NewImage": new}
            self.stream.append({"eventName": "MODIFY" if old else "INSERT", "dynamodb": record})
        if old and (before := old["state"]["S"]) != (after := new["state"]["S"]):
            self.trace.append((self.clock.true_time, "", f"{key}: {before} -> {after}", None))
            if before in promises.CLOSED and self._landing_for != "replay":
                self.breach(Breach.REOPENED, f"{key} went from {before} to {after}")

    def message_left(self, message):
        self.sent.append(message)
        promises.check_committed(self, message)

    def _log(self, line):
        if not current_worker().killed:
            self.log_lines.append(line)

    def note(self, what, detail=""):
        self.counts[what] += 1
        self.trace.append((self.clock.true_time, "", f"{what} {detail}", None))

    def breach(self, kind, detail):
        self.breaches.setdefault(kind, detail)

    # Invocations. Each returns a worker that has not begun.

    def start(self, role, work):
        def invocation():
            try:
                work(Context(self.clock, _TIMEOUT))
            except (BotoCoreError, ClientError):
                self.note("invocation failed", role)
            except Exception as error:
                self.breach(Breach.CRASHED, f"{role}: {error!r}")

        self.workers.append(Worker(role, next(self._numbers), invocation))
        return self.workers[-1]

    def post(self, event, secret=SECRET):
        body = json.dumps(event)
        request = {"body": body, "headers": {"stripe-signature": sign(body.encode(), secret)}}
        if secret == SECRET:
            self.events[event["id"]] = event

        def work(context):
            if self._ingest(request, context)["statusCode"] == 200:
                self.acknowledged.add(event["id"])
                promises.check_stored(self, event["id"])

        return self.start("ingest", work)

    def relay(self, records):
        def work(context):
            failures = self._relay({"Records": records}, context)["batchItemFailures"]
            first = min((int(each["itemIdentifier"]) for each in failures), default=float("inf"))
            done = [each for each in records if int(each["dynamodb"]["SequenceNumber"]) < first]
            self.stream = [each for each in self.stream if each not in done]

        return self.start("relay", work)

    def forward(self, hint):
        """From the retry queue. A hint that the relay fails to pass on is left to expire."""
        self.queue.delayed.remove(hint)
        batch = {"Records": [{"messageId": hint.id, "body": hint.body}]}
        return self.start("relay", lambda context: self._relay(batch, context))

    def consume(self, message):
        receipt = self.queue.receive(message)

        def work(context):
            batch = {"Records": [{"messageId": message.id, "body": message.body}]}
            if receipt and not self._consumer(batch, context)["batchItemFailures"]:
                self.queue.delete(message, receipt)

        return self.start("consumer", work)

    def sweep(self, part):
        return self.start("sweeper", lambda context: self._sweeper({"part": part}, context))

    def replay(self, row_id):
        runtime = self.runtime
        repairer = Repairer(runtime.inbox, runtime.dispatcher, self.clock, by="proof")

        def work(_):
            with suppress(NotAllowedError):
                repairer.replay(runtime.reader.get(row_id))
                self.note("replays", row_id)

        return self.start("replay", work)

    # Running one worker at a time

    def alive(self):
        self.workers = [worker for worker in self.workers if not worker.dead]
        return list(self.workers)

    def rows(self):
        return self.dynamodb.items[INBOX.name]

    def open_rows(self):
        rows = self.rows().items()
        return {key: row for key, row in rows if row["state"]["S"] not in promises.CLOSED}

    def due_rows(self):
        now = self.clock.true_time
        return {key: row for key, row in self.open_rows().items() if _turn_of(row) <= now}

    def deliver(self, event):
        """As Stripe does: again until it is acknowledged."""
        for _ in range(5):
            self.post(event).finish()
            if event["id"] in self.acknowledged:
                return
        self.breach(Breach.NOT_STORED, f"{event['id']} was never accepted")

    def drain(self):
        while self.stream or self.queue.available() or self.queue.due_hints():
            for hint in self.queue.due_hints():
                self.forward(hint).finish()
            if self.stream:
                self.relay(self.stream[:10]).finish()
            for message in self.queue.available():
                self.consume(message).finish()

    def settle(self):
        """Let time pass until every row has ended. Sweeps that would find nothing are skipped."""
        for _ in range(_MOST_SWEEPS):
            self.drain()
            rows, now = self.open_rows(), self.clock.true_time
            if not rows and not self.queue.messages:
                return
            times = [each.visible_at for each in self.queue.messages if each.receives]
            times += map(_turn_of, rows.values())
            self.clock.move_to(max(min(times, default=now), now + timedelta(minutes=1)))
            self._sweep_and_drain()

    def _sweep_and_drain(self):
        due, faults = self.due_rows(), self.faults_injected
        for part in PARTS:
            self.sweep(part).finish()
        self.drain()
        if faults == self.faults_injected and not self.queue.messages:
            for key, row in self.open_rows().items():
                if key in due and row.get("attempts") == due[key].get("attempts"):
                    self.breach(Breach.PASSED_OVER, key)

    def conclude(self):
        """Successors finish; then whatever was stalled or in flight goes on; then the reckoning."""
        self.settle()
        while self.alive() or self.in_flight:
            for worker in self.alive():
                worker.finish()
            while self.in_flight:
                self.land_late()
            self.settle()
        self.choose_fault = lambda call: None
        promises.check_the_end(self)

    def verdict(self):
        return "\n".join(f"    {kind.value}: {detail}" for kind, detail in self.breaches.items())

    def timeline(self):
        return "\n".join(
            f"{at:%d %H:%M:%S} {who:12} {what}{f'  <-- {fault}' if fault else ''}"
            for at, who, what, fault in self.trace
        )


def _turn_of(row):
    return from_millis(max(int(row.get(name, {"N": 0})["N"]) for name in ("due", "not_before")))
