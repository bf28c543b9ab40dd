"""What AWS does between the Lambdas: the stream, the queue and the schedule."""

from datetime import datetime, timedelta
from typing import Any

from stripe_inbox._app.app import App
from stripe_inbox._clients.dynamodb import Item
from stripe_inbox._core.tables import BY_STATE
from stripe_inbox._dev.pollers import Context
from stripe_inbox._inbox.items import row_in_stream
from stripe_inbox._inbox.row import Row
from stripe_inbox._runtime import Handler, Runtime
from stripe_inbox.lambdas import consumer, ingest, relay, sweeper

LAMBDA_TIMEOUT = timedelta(seconds=30)
_DEDUPLICATION_WINDOW = timedelta(minutes=5)
_IS_INDEXED = {"FilterExpression": f"attribute_exists({BY_STATE.partition_key})"}


def without_stream(params: dict[str, Any], **_: Any) -> None:
    """moto's stream shows rolled-back writes and slows the rest, so `Wiring` scans for inserts."""
    params.pop("StreamSpecification", None)


def scan(runtime: Runtime, table: str, **request: Any) -> list[Item]:
    pages = runtime.dynamo.client.get_paginator("scan").paginate(TableName=table, **request)
    return [item for page in pages for item in page["Items"]]


class Wiring:
    def __init__(self, runtime: Runtime, app: App) -> None:
        self._app = app
        self._sqs = runtime.session.client("sqs")
        self._relayed: set[str] = set()
        self._queued_at: dict[str, datetime] = {}  # by deduplication id
        self._ingest = ingest.build(runtime)
        self._relay = relay.build(runtime)
        self._sweeper = sweeper.build(runtime)
        self.restart_consumer(runtime)

    def restart_consumer(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._consumer = consumer.build(runtime, self._app)

    def post(self, body: str, signature: str) -> Any:
        request = {"headers": {"stripe-signature": signature}, "body": body}
        return self._invoke(self._ingest, request)

    def sweep(self) -> None:
        self._invoke(self._sweeper, {})

    def run_to_quiet(self) -> list[Row]:
        """Run until the stream and the queue are empty. Returns the rows that are still open."""
        while True:
            while self._consume_one():
                pass
            images = scan(self._runtime, self._runtime.settings.inbox_table, **_IS_INDEXED)
            rows = [(row_in_stream(image), image) for image in images]
            rows = [(row, image) for row, image in rows if row.state.is_open]
            new = [(row, image) for row, image in rows if row.id not in self._relayed]
            if not new:
                return [row for row, _ in rows]
            self._relay_inserts(sorted(new, key=lambda pair: pair[0].received_at))

    def _relay_inserts(self, new: list[tuple[Row, Item]]) -> None:
        records = [
            {"eventName": "INSERT", "dynamodb": {"SequenceNumber": row.id, "NewImage": image}}
            for row, image in new
        ]
        self._relayed.update(row.id for row, _ in new)
        self._invoke(self._relay, {"Records": records})

    def _consume_one(self) -> bool:
        url, now = self._runtime.settings.queue_url, self._runtime.clock.now()
        reply = self._sqs.receive_message(QueueUrl=url, MessageSystemAttributeNames=["All"])
        if not reply.get("Messages"):
            return False
        (message,) = reply["Messages"]
        # Visibility runs on the wall clock, so the sweeper is what retries a crashed consumer.
        self._sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
        # SQS drops a repeated id even after the first was deleted. moto does not.
        deduplication_id = message["Attributes"]["MessageDeduplicationId"]
        earlier = self._queued_at.get(deduplication_id)
        if earlier is None or now - earlier >= _DEDUPLICATION_WINDOW:
            self._queued_at[deduplication_id] = now
            record = {"messageId": deduplication_id, "body": message["Body"]}
            self._invoke(self._consumer, {"Records": [record]})
        return True

    def _invoke(self, handler: Handler, event: Any) -> Any:
        return handler(event, Context(self._runtime.clock, LAMBDA_TIMEOUT))
