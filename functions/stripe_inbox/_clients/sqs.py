"""The FIFO queue. A message is only a hint to look at a row."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mypy_boto3_sqs import SQSClient

BATCH_SIZE = 10
_VALID_ID = re.compile(r"[!-~]{1,128}")


@dataclass(frozen=True)
class Hint:
    row_id: str
    group: str
    deduplication_id: str


def row_id_in(message_body: str) -> str:
    return str(json.loads(message_body)["id"])


@dataclass(frozen=True)
class Queue:
    client: "SQSClient"
    url: str

    def send(self, hints: Sequence[Hint]) -> list[Hint]:
        """Send one batch, and return the hints that SQS did not take."""
        reply = self.client.send_message_batch(
            QueueUrl=self.url,
            Entries=[
                {
                    "Id": str(place),
                    "MessageBody": json.dumps({"id": hint.row_id}),
                    "MessageGroupId": _valid(hint.group),
                    "MessageDeduplicationId": _valid(hint.deduplication_id),
                }
                for place, hint in enumerate(hints)
            ],
        )
        taken = {entry["Id"] for entry in reply.get("Successful", [])}
        return [hint for place, hint in enumerate(hints) if str(place) not in taken]

    def delete(self, receipt_handle: str) -> None:
        self.client.delete_message(QueueUrl=self.url, ReceiptHandle=receipt_handle)


def _valid(text: str) -> str:
    return text if _VALID_ID.fullmatch(text) else sha256(text.encode()).hexdigest()
