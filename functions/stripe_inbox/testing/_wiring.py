"""What AWS does between the Lambdas: the stream, the queue and the schedule."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from heapq import heappop, heappush
from typing import Any

from stripe_inbox._app.app import App
from stripe_inbox._clients.dynamodb import Item
from stripe_inbox._core.tables import BY_STATE
from stripe_inbox._dev.pollers import Context
from stripe_inbox._inbox.items import StateIndex, row_in_stream
from stripe_inbox._inbox.row import Row, State
from stripe_inbox._runtime import Runtime
from stripe_inbox.lambdas import consumer, ingest, relay, sweeper

LAMBDA_TIMEOUT = timedelta(seconds=30)
_DEDUPLICATION_WINDOW = timedelta(minutes=5)
# Not a FilterExpression, which moto applies only after it has copied every row of the table.
_IS_OPEN = {
    BY_STATE.partition_key: {
        "ComparisonOperator": "BEGINS_WITH",
        "AttributeValueList": [{"S": StateIndex.OPEN.value}],
    }
}


def without_stream(params: dict[str, Any], **_: Any) -> None:
    """Create a table with no stream, so that `Wiring` scans for inserts instead.

    moto's stream shows writes that were rolled back, and slows the rest.
    """
    params.pop("StreamSpecification", None)


def scan(runtime: Runtime, table: str, **request: Any) -> list[Item]:
    pages = runtime.dynamo.client.get_paginator("scan").paginate(TableName=table, **request)
    return [item for page in pages for item in page["Items"]]


class Wiring:
    """Passes rows and messages between the real Lambda handlers, as AWS would.

    `sqs` reads the queue on Lambda's behalf, so it is not one of the runtime's clients.
    """

    def __init__(self, runtime: Runtime, app: App, sqs: Any) -> None:
        self.app, self.sqs = app, sqs
        self.relayed: set[str] = set()
        self._queued_at: dict[str, datetime] = {}  # by deduplication id
        # The (row, attempt) waits that the relay knows of.
        self._waits: set[tuple[str, int]] = set()
        self._delayed: list[tuple[datetime, str]] = []
        events = runtime.dispatcher.queue.client.meta.events
        events.register("before-parameter-build.sqs.SendMessageBatch", self._hold_delayed)
        self.ingest = ingest.build(runtime)
        self.relay_handler = relay.build(runtime)
        self.sweeper = sweeper.build(runtime)
        self.restart_consumer(runtime)

    def restart_consumer(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.consumer = consumer.build(runtime, self.app)

    def context(self) -> Context:
        return Context(self.runtime.clock, LAMBDA_TIMEOUT)

    def post(self, body: str, signature: str, /, **overrides: Any) -> Any:
        request = {"headers": {"stripe-signature": signature}, "body": body, **overrides}
        return self.ingest(request, self.context())

    def relay_inserts(self, images: Iterable[Item]) -> Any:
        """Hand the relay those of the rows that it has not seen, oldest first."""
        new = [image for image in images if image["id"]["S"] not in self.relayed]
        new.sort(key=lambda image: int(image["received_at"]["N"]))
        self.relayed.update(image["id"]["S"] for image in new)
        records = [
            {"eventName": "INSERT", "dynamodb": {"SequenceNumber": str(place), "NewImage": image}}
            for place, image in enumerate(new)
        ]
        return self.relay_handler({"Records": records}, self.context())

    def relay_retries(self, rows: Iterable[tuple[Row, Item]]) -> bool:
        """Tell the relay of each wait that has begun, and give it each hint whose delay is over."""
        for row, image in rows:
            if row.state is State.RETRYING and (row.id, row.attempts) not in self._waits:
                self._waits.add((row.id, row.attempts))
                record = {
                    "eventName": "MODIFY",
                    "dynamodb": {"SequenceNumber": "0", "NewImage": image},
                }
                self.relay_handler({"Records": [record]}, self.context())
        is_any_due = False
        while self._delayed and self._delayed[0][0] <= self.runtime.clock.now():
            is_any_due = True
            message = {"messageId": "0", "body": heappop(self._delayed)[1]}
            self.relay_handler({"Records": [message]}, self.context())
        return is_any_due

    def next_retry(self) -> datetime | None:
        return self._delayed[0][0] if self._delayed else None

    def _hold_delayed(self, params: dict[str, Any], **_: Any) -> None:
        """Keep delayed messages until the simulated clock is due. moto would use the wall clock."""
        for entry in params["Entries"]:
            if "DelaySeconds" in entry:
                due = self.runtime.clock.now() + timedelta(seconds=entry["DelaySeconds"])
                heappush(self._delayed, (due, entry["MessageBody"]))

    def take_message(self) -> Any:
        """The queue's next message, or None."""
        url = self.runtime.settings.queue_url
        # An older moto ignores this parameter's new name, MessageSystemAttributeNames.
        reply = self.sqs.receive_message(QueueUrl=url, AttributeNames=["All"])
        if not reply.get("Messages"):
            return None
        (message,) = reply["Messages"]
        # Visibility runs on the wall clock, so the sweeper is what retries a crashed consumer.
        self.sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
        return message

    def consume_message(self, message_id: str, body: str) -> Any:
        return self.consumer({"Records": [{"messageId": message_id, "body": body}]}, self.context())

    def sweep(self, **event: Any) -> None:
        self.sweeper(event, self.context())

    def run_to_quiet(self) -> list[Row]:
        """Run until the stream and the queue are empty. Returns the rows that are still open."""
        while True:
            while message := self.take_message():
                self._consume_unless_repeated(message)
            images = scan(self.runtime, self.runtime.settings.inbox_table, ScanFilter=_IS_OPEN)
            rows = [(row_in_stream(image), image) for image in images]
            rows = [(row, image) for row, image in rows if row.state.is_open]
            if not self.relay_retries(rows) and all(row.id in self.relayed for row, _ in rows):
                return [row for row, _ in rows]
            self.relay_inserts(image for _, image in rows)

    def _consume_unless_repeated(self, message: Any) -> None:
        """Consume a message unless its deduplication id is recent.

        SQS would drop it; moto won't.
        """
        deduplication_id = message["Attributes"]["MessageDeduplicationId"]
        now, earlier = self.runtime.clock.now(), self._queued_at.get(deduplication_id)
        if earlier is None or now - earlier >= _DEDUPLICATION_WINDOW:
            self._queued_at[deduplication_id] = now
            self.consume_message(deduplication_id, message["Body"])
