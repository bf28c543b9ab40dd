"""The bridge Lambda, which stores the events that Stripe's partner event bus has queued.

Like ingest, it never imports the user's code.
"""

import os
from collections.abc import Mapping
from typing import Any

from stripe_inbox._clients import PATIENT
from stripe_inbox._core.settings import EVENT_SOURCE_VARIABLE, UNSTORED_QUEUE_VARIABLE
from stripe_inbox._pipeline.bridge import Bridge
from stripe_inbox._runtime import LambdaHandler, Runtime, entry_point


def build(runtime: Runtime, environment: Mapping[str, str] = os.environ) -> LambdaHandler:
    sqs = runtime.session.client("sqs", config=PATIENT)

    def set_aside(message: str, code: str) -> None:
        sqs.send_message(
            QueueUrl=environment[UNSTORED_QUEUE_VARIABLE],
            MessageBody=message,
            # The name under which EventBridge gives its own reasons, in the same queue.
            MessageAttributes={"ERROR_CODE": {"DataType": "String", "StringValue": code}},
        )

    source = environment[EVENT_SOURCE_VARIABLE]
    bridge = Bridge(runtime.inbox, source, set_aside, runtime.clock, runtime.telemetry)

    def receive(batch: Any, context: Any) -> dict[str, Any]:
        failed = [each for each in batch["Records"] if not bridge.receive(each["body"])]
        return {"batchItemFailures": [{"itemIdentifier": each["messageId"]} for each in failed]}

    return receive


handler = entry_point(build)
