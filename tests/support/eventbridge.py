"""Stripe's events as EventBridge brings them, through the real bridge Lambda."""

import json
import uuid

from stripe_inbox._core.settings import EVENT_SOURCE_VARIABLE, UNSTORED_QUEUE_VARIABLE
from stripe_inbox.lambdas import bridge

SOURCE = "aws.partner/stripe.com/ed_123"


def wrapped(event, source=SOURCE):
    return json.dumps({"version": "0", "id": str(uuid.uuid4()), "source": source, "detail": event})


class Door:
    def __init__(self, runtime):
        self.sqs = runtime.session.client("sqs")
        self.unstored_url = self.sqs.create_queue(QueueName=uuid.uuid4().hex)["QueueUrl"]
        self.variables = {EVENT_SOURCE_VARIABLE: SOURCE, UNSTORED_QUEUE_VARIABLE: self.unstored_url}
        self.handler = bridge.build(runtime, self.variables)

    def send(self, *messages):
        """The places of the messages that stay on the queue."""
        records = [{"messageId": str(n), "body": each} for n, each in enumerate(messages)]
        failures = self.handler({"Records": records}, None)["batchItemFailures"]
        return [int(each["itemIdentifier"]) for each in failures]

    def unstored(self):
        reply = self.sqs.receive_message(
            QueueUrl=self.unstored_url, MaxNumberOfMessages=10, MessageAttributeNames=["All"]
        )
        return [
            (each["MessageAttributes"]["ERROR_CODE"]["StringValue"], each["Body"])
            for each in reply.get("Messages", [])
        ]
