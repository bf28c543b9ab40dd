"""AWS, answered in this process.

DynamoDB's expressions are evaluated by MiniStack. What emulators get wrong or leave out is modelled
here: request tokens, conflicts, stale indexes, partial batches, the stream and the FIFO queue.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count

from ministack.services import dynamodb as engine

from stripe_inbox._dev.resources import table_definition
from tests.proof.faults import Breach, Fault
from tests.support.in_process_aws import quick_copy

VISIBILITY = timedelta(minutes=3)
_DEDUPLICATION_WINDOW = timedelta(minutes=5)
_TOKEN_WINDOW = timedelta(minutes=10)
_MAX_RECEIVES = 5
_SQS_ID = re.compile(r"[!-~]{1,128}")
_WRITES = {"PutItem", "UpdateItem", "DeleteItem", "TransactWriteItems"}


def error(code, **fields):
    return 400, {"__type": code, "message": "injected", **fields}


class DynamoDB:
    def __init__(self, world, tables):
        self._world = world
        self._tokens, self._earlier_reads = {}, {}
        self.items = {name: {} for name in tables}  # in wire format, by partition key
        self._key_names = {name: table.partition_key for name, table in tables.items()}
        engine.reset()
        for name, table in tables.items():
            assert (
                self._run("CreateTable", {"TableName": name, **table_definition(table)})[0] == 200
            )

    def changed(self, table, kind, old, new, **_):
        """Stands in for MiniStack's stream, and so hears of every change."""
        key = (new or old)[self._key_names[table]]["S"]
        old = self.items[table].pop(key, None)
        if new:
            self.items[table][key] = new = quick_copy(new)
        self._world.item_changed(table, key, old, new)

    def faults(self, operation, request):
        if operation in _WRITES:
            return Fault.THROTTLED, Fault.CONFLICT, Fault.LANDS_LATE
        if operation == "BatchGetItem":
            return Fault.THROTTLED, Fault.PARTIAL
        return (
            (Fault.THROTTLED,) if request.get("ConsistentRead") else (Fault.THROTTLED, Fault.STALE)
        )

    def answer(self, operation, request, fault):
        if operation == "TransactWriteItems":
            return self._transact(dict(request), fault)
        if fault is Fault.THROTTLED:
            return error("ThrottlingException")
        if fault is Fault.CONFLICT:
            return error("TransactionConflictException")
        if fault is Fault.PARTIAL:
            return self._part_of_batch(request)
        if Fault.STALE not in self.faults(operation, request):
            return self._run(operation, request)
        earlier = self._earlier_reads.setdefault(json.dumps(request), [(200, {"Items": []})])
        if fault is Fault.STALE:
            return self._world.random.choice(earlier)
        earlier.append(self._run(operation, request))
        return earlier[-1]

    def _transact(self, request, fault):
        now, token = self._world.clock.true_time, request.pop("ClientRequestToken")
        if token in self._tokens and now - self._tokens[token] < _TOKEN_WINDOW:
            return error("TransactionInProgressException") if fault is Fault.CONFLICT else (200, {})
        if fault in (Fault.CONFLICT, Fault.THROTTLED):
            reasons = [{"Code": "None"} for _ in request["TransactItems"]]
            code = "TransactionConflict" if fault is Fault.CONFLICT else "ThrottlingError"
            self._world.random.choice(reasons)["Code"] = code
            return error("TransactionCanceledException", CancellationReasons=reasons)
        status, reply = self._run("TransactWriteItems", request)
        if status == 200:
            self._tokens[token] = now
        return status, reply

    def _part_of_batch(self, request):
        [(table, wanted)] = request["RequestItems"].items()
        first, *rest = wanted["Keys"]
        _, reply = self._run("BatchGetItem", {"RequestItems": {table: wanted | {"Keys": [first]}}})
        return 200, reply | {"UnprocessedKeys": {table: wanted | {"Keys": rest}} if rest else {}}

    def _run(self, operation, request):
        headers, body = {"x-amz-target": f"DynamoDB.{operation}"}, json.dumps(request)
        try:
            engine.handle_request("POST", "/", headers, body, {}).send(None)
        except StopIteration as done:  # it is a coroutine that never waits
            status, _, reply = done.value
        if status != 200 and b"Validation" in reply:
            self._world.breach(Breach.INVALID_CALL, f"{operation}: {reply.decode()}")
        return status, json.loads(reply)


@dataclass(eq=False)
class QueueMessage:
    id: str
    body: str
    group: str
    visible_at: datetime
    receives: int = 0


class FifoQueue:
    def __init__(self, world):
        self._world = world
        self._ids = count(1)
        self._first_sent = {}  # outlives the message, as on SQS
        self.messages = []
        self.delayed = []  # in the retry queue

    def faults(self, operation, request):
        return Fault.THROTTLED, Fault.PARTIAL, Fault.LANDS_LATE

    def answer(self, operation, request, fault):
        entries = request["Entries"]
        is_fifo = request["QueueUrl"].endswith(".fifo")
        names = ("MessageGroupId", "MessageDeduplicationId") if is_fifo else ()
        ids = [each[name] for each in entries for name in names]
        if not (
            1 <= len({each["Id"] for each in entries}) == len(entries) <= 10
            and all(map(_SQS_ID.fullmatch, ids))
            and all(0 <= each.get("DelaySeconds", 0) <= 900 * (not is_fifo) for each in entries)
        ):
            self._world.breach(Breach.INVALID_CALL, f"{operation}: {entries}")
        if fault is Fault.THROTTLED:
            return error("ThrottlingException")
        reply = {"Successful": [], "Failed": []}
        for entry in entries:
            if fault is Fault.PARTIAL and self._world.random.random() < 0.6:
                failure = {"Id": entry["Id"], "SenderFault": False, "Code": "InternalError"}
                reply["Failed"].append(failure)
            else:
                (self._accept if is_fifo else self._delay)(entry)
                reply["Successful"].append({"Id": entry["Id"]})
        return 200, reply

    def _delay(self, entry):
        due = self._world.clock.true_time + timedelta(seconds=entry["DelaySeconds"])
        self.delayed.append(QueueMessage(str(next(self._ids)), entry["MessageBody"], "", due))

    def due_hints(self):
        return [each for each in self.delayed if each.visible_at <= self._world.clock.true_time]

    def _accept(self, entry):
        now, name = self._world.clock.true_time, entry["MessageDeduplicationId"]
        if name in self._first_sent and now - self._first_sent[name] < _DEDUPLICATION_WINDOW:
            self._world.note("queue message dropped as a duplicate", name)
        else:
            self._first_sent[name] = now
            self.add(entry["MessageBody"], entry["MessageGroupId"])

    def add(self, body, group):
        now = self._world.clock.true_time
        self.messages.append(QueueMessage(str(next(self._ids)), body, group, now))

    def available(self):
        """The first message of each group, unless it is in flight."""
        heads = {}
        for message in self.messages:
            heads.setdefault(message.group, message)
        return [each for each in heads.values() if each.visible_at <= self._world.clock.true_time]

    def receive(self, message):
        """The receipt, or None if the message has gone to the dead-letter queue."""
        if message.receives == _MAX_RECEIVES:
            self.messages.remove(message)
            return None
        message.receives += 1
        message.visible_at = self._world.clock.true_time + VISIBILITY
        return message.receives

    def delete(self, message, receipt):
        if receipt == message.receives:
            with suppress(ValueError):
                self.messages.remove(message)


class SecretsManager:
    def __init__(self, value):
        self._value = value

    def faults(self, operation, request):
        return (Fault.THROTTLED,)

    def answer(self, operation, request, fault):
        return error("ThrottlingException") if fault else (200, {"SecretString": self._value})
