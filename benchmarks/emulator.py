"""The benchmark's own calls to MiniStack, in wire format, so that they take little of the CPU."""

from collections.abc import Iterator
from typing import Any

import urllib3

from stripe_inbox._dev.emulator import REGION

_TARGETS = {
    "dynamodb": "DynamoDB_20120810",
    "streams": "DynamoDBStreams_20120810",
    "sqs": "AmazonSQS",
}


class Emulator:
    def __init__(self, url: str) -> None:
        self.url = url
        self.http = urllib3.PoolManager(maxsize=32, retries=False, timeout=120)

    def call(self, service: str, operation: str, **request: Any) -> Any:
        scope = f"test/20260101/{REGION}/{'sqs' if service == 'sqs' else 'dynamodb'}/aws4_request"
        headers = {
            "authorization": f"AWS4-HMAC-SHA256 Credential={scope}",
            "content-type": "application/x-amz-json-1.0",
            "x-amz-target": f"{_TARGETS[service]}.{operation}",
        }
        reply = self.http.request("POST", self.url, json=request, headers=headers)
        if reply.status != 200:
            raise RuntimeError(f"{operation} failed: {reply.data!r}")
        return reply.json()

    def scan(self, table: str) -> Iterator[dict[str, Any]]:
        start: dict[str, Any] = {}
        while True:
            page = self.call("dynamodb", "Scan", TableName=table, **start)
            yield from page["Items"]
            if "LastEvaluatedKey" not in page:
                return
            start = {"ExclusiveStartKey": page["LastEvaluatedKey"]}


class Stream:
    """A table's new rows from now on, as Lambda's mapping passes them to the relay."""

    def __init__(self, emulator: Emulator, table: str) -> None:
        self._emulator = emulator
        described = emulator.call("dynamodb", "DescribeTable", TableName=table)
        arn = described["Table"]["LatestStreamArn"]
        stream = emulator.call("streams", "DescribeStream", StreamArn=arn)["StreamDescription"]
        [shard] = stream["Shards"]
        self._iterator = emulator.call(
            "streams",
            "GetShardIterator",
            StreamArn=arn,
            ShardId=shard["ShardId"],
            ShardIteratorType="LATEST",
        )["ShardIterator"]

    def read(self) -> list[dict[str, Any]] | None:
        """One batch, which the filter may leave empty. None at the stream's end."""
        page = self._emulator.call("streams", "GetRecords", ShardIterator=self._iterator, Limit=100)
        self._iterator = page["NextShardIterator"]
        inserts = [record for record in page["Records"] if record["eventName"] == "INSERT"]
        return inserts if page["Records"] else None
