"""The work queue, and the one in which a retry waits. A message is only a hint to look at a row."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from mypy_boto3_sqs import SQSClient

BATCH_SIZE = 10
LONGEST_DELAY_SECONDS = 900
_VALID_ID = re.compile(r"[!-~]{1,128}")


@dataclass(frozen=True)
class Hint:
    """A queue message that tells a consumer to look at a row. The row says what is to be done."""

    row_id: str
    group: str
    deduplication_id: str
    delay_seconds: int = 0

    @classmethod
    def from_delayed(cls, message_body: str) -> Self:
        return cls(*json.loads(message_body))


def row_id_in(message_body: str) -> str:
    return str(json.loads(message_body)["id"])


@dataclass(frozen=True)
class Queue:
    client: "SQSClient"
    url: str

    def send(self, hints: Sequence[Hint]) -> list[Hint]:
        """Send one batch, and return the hints that SQS did not take."""
        entries: Any = [{"Id": str(place)} | self._entry(hint) for place, hint in enumerate(hints)]
        reply = self.client.send_message_batch(QueueUrl=self.url, Entries=entries)
        taken = {entry["Id"] for entry in reply.get("Successful", [])}
        return [hint for place, hint in enumerate(hints) if str(place) not in taken]

    def delete(self, receipt_handle: str) -> None:
        self.client.delete_message(QueueUrl=self.url, ReceiptHandle=receipt_handle)

    def _entry(self, hint: Hint) -> dict[str, Any]:
        return {
            "MessageBody": json.dumps({"id": hint.row_id}),
            "MessageGroupId": _valid(hint.group),
            "MessageDeduplicationId": _valid(hint.deduplication_id),
        }


class DelayQueue(Queue):
    """The queue in which a retry waits: a standard one, as FIFO cannot delay one message."""

    def _entry(self, hint: Hint) -> dict[str, Any]:
        body = json.dumps([hint.row_id, hint.group, hint.deduplication_id])
        return {"MessageBody": body, "DelaySeconds": hint.delay_seconds}


def _valid(text: str) -> str:
    """The text as an id that SQS takes: itself if it is valid, and otherwise its hash."""
    return text if _VALID_ID.fullmatch(text) else sha256(text.encode()).hexdigest()
