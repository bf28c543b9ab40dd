"""Local stand-ins for Lambda's context, and for the pollers that take batches to a handler."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from datetime import timedelta
from threading import Event, Thread
from typing import Any

from stripe_inbox._clients import PATIENT
from stripe_inbox._core.clock import Clock
from stripe_inbox._runtime import LambdaHandler, Runtime


class Context:
    def __init__(self, clock: Clock, timeout: timedelta) -> None:
        self._clock = clock
        self._deadline = clock.now() + timeout

    def get_remaining_time_in_millis(self) -> int:
        return max(0, (self._deadline - self._clock.now()) // timedelta(milliseconds=1))


# After a crash, a row waits for its lease (this timeout) and its group waits for the visibility.
TIMEOUT = timedelta(seconds=15)
VISIBILITY_SECONDS = 20

_IDLE_SECONDS = 0.1


class StreamPoller:
    """Passes the inbox table's new stream records to the relay.

    It starts at the stream's end. The sweeper finds whatever this misses, as it does on AWS.
    """

    def __init__(self, runtime: Runtime, relay: LambdaHandler) -> None:
        self._runtime = runtime
        self._relay = relay
        self._streams: Any = runtime.session.client("dynamodbstreams", config=PATIENT)
        self._iterators = self._open()

    def poll(self) -> None:
        # If a read fails, no iterator is left, and the next poll opens new ones.
        iterators, self._iterators = self._iterators or self._open(), []
        replies = [self._streams.get_records(ShardIterator=each) for each in iterators]
        self._iterators = [r["NextShardIterator"] for r in replies if r.get("NextShardIterator")]
        if records := [record for reply in replies for record in reply["Records"]]:
            self._relay({"Records": records}, Context(self._runtime.clock, TIMEOUT))
        else:
            self._runtime.clock.sleep(_IDLE_SECONDS)

    def _open(self) -> list[str]:
        name = self._runtime.settings.inbox_table
        arn = self._runtime.dynamo.client.describe_table(TableName=name)["Table"]["LatestStreamArn"]
        return [
            self._streams.get_shard_iterator(
                StreamArn=arn, ShardId=shard["ShardId"], ShardIteratorType="LATEST"
            )["ShardIterator"]
            for shard in self._streams.describe_stream(StreamArn=arn)["StreamDescription"]["Shards"]
        ]


class QueuePoller:
    """Runs the consumer as one Lambda instance: a message at a time, and afresh after a timeout."""

    def __init__(
        self,
        runtime: Runtime,
        build: Callable[[], LambdaHandler],
        timeout: timedelta = TIMEOUT,
        stopping: Event | None = None,
    ) -> None:
        self._stopping = stopping or Event()
        self._runtime = runtime
        self._build = build
        self._timeout = timeout
        self._consume = build()
        self._sqs = runtime.session.client("sqs", config=PATIENT)

    def poll(self) -> None:
        url = self._runtime.settings.queue_url
        reply = self._sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=1, WaitTimeSeconds=1)
        for message in reply.get("Messages", []):
            record = {"messageId": message["MessageId"], "body": message["Body"]}
            record["receiptHandle"] = message["ReceiptHandle"]
            receipt: Any = {"QueueUrl": url, "ReceiptHandle": message["ReceiptHandle"]}
            if self._stopping.is_set():  # leave the message for the reloaded code
                self._sqs.change_message_visibility(**receipt, VisibilityTimeout=0)
            elif not self._invoke({"Records": [record]})["batchItemFailures"]:
                # The consumer may have deleted the message already, to free its group early. The
                # emulator refuses a second delete, which is no failure of the consumer.
                with suppress(self._sqs.exceptions.ReceiptHandleIsInvalid):
                    self._sqs.delete_message(**receipt)

    def _invoke(self, batch: dict[str, Any]) -> Any:
        consume, context = self._consume, Context(self._runtime.clock, self._timeout)
        outcome: Future[Any] = Future()

        def run() -> None:
            try:
                outcome.set_result(consume(batch, context))
            except BaseException as error:
                outcome.set_exception(error)

        # A thread cannot be killed, so a hung one is left behind, where its lease fences it.
        Thread(target=run, daemon=True).start()
        if not wait([outcome], self._timeout.total_seconds()).done:
            self._consume = self._build()
            raise TimeoutError
        return outcome.result()
