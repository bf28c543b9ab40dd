"""The relay Lambda, which feeds the work queue from the table's stream and the retry queue.

A retry's hint starts here and not in the consumer. Lambda stops a function that keeps invoking
itself through queues, and a hop through DynamoDB is not counted.
"""

from contextlib import suppress
from typing import Any

from stripe_inbox._clients.sqs import Hint
from stripe_inbox._inbox.items import row_in_stream
from stripe_inbox._inbox.row import Row
from stripe_inbox._runtime import LambdaHandler, Runtime, entry_point
from stripe_inbox.errors import StripeInboxError
from stripe_inbox.lambdas import finish_starting


def build(runtime: Runtime) -> LambdaHandler:
    dispatcher = runtime.dispatcher

    def from_stream(records: list[Any]) -> list[str]:
        new = _rows(records, "INSERT")
        unsent = dispatcher.dispatch(list(new.values()))
        with suppress(StripeInboxError):  # a row that was mangled by hand must not hold up the rest
            dispatcher.schedule_retries(
                list(_rows(records, "MODIFY").values()), runtime.clock.now()
            )
        # Lambda resumes from the first of these. SQS drops what is then sent a second time.
        return [number for number, row in new.items() if row.id in unsent]

    def from_retry_queue(records: list[Any]) -> list[str]:
        hints = {record["messageId"]: Hint.from_delayed(record["body"]) for record in records}
        unsent = dispatcher.send(list(hints.values()))
        return [message for message, hint in hints.items() if hint.row_id in unsent]

    def relay(batch: Any, context: Any) -> dict[str, Any]:
        records = batch["Records"]
        take = from_retry_queue if records and "body" in records[0] else from_stream
        return {"batchItemFailures": [{"itemIdentifier": each} for each in take(records)]}

    return relay


def _rows(records: list[Any], event_name: str) -> dict[str, Row]:
    changes = (record["dynamodb"] for record in records if record["eventName"] == event_name)
    return {change["SequenceNumber"]: row_in_stream(change["NewImage"]) for change in changes}


handler = entry_point(build)
finish_starting()
