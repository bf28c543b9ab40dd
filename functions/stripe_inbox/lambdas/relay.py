"""The inbox table's stream: each new row goes to the queue."""

from typing import Any

from stripe_inbox._inbox.items import row_in_stream
from stripe_inbox._runtime import Handler, Runtime, entry_point


def build(runtime: Runtime) -> Handler:
    dispatcher = runtime.dispatcher

    def relay(batch: Any, context: Any) -> dict[str, Any]:
        rows = {
            record["dynamodb"]["SequenceNumber"]: row_in_stream(record["dynamodb"]["NewImage"])
            for record in batch["Records"]
            if record["eventName"] == "INSERT"
        }
        unsent = dispatcher.dispatch(list(rows.values()))
        # Lambda resumes from the first of these. SQS drops what is then sent a second time.
        failures = [{"itemIdentifier": number} for number, row in rows.items() if row.id in unsent]
        return {"batchItemFailures": failures}

    return relay


handler = entry_point(build)
