"""The benchmark's own calls to MiniStack, in wire format, so that they take little of the CPU."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import urllib3

from benchmarks.tls import Certificates, terminator
from stripe_inbox._dev.emulator import REGION, ministack

_TARGETS = {
    "dynamodb": "DynamoDB_20120810",
    "streams": "DynamoDBStreams_20120810",
    "sqs": "AmazonSQS",
}


class Emulator:
    def __init__(self, url: str, secure_url: str, certificates: Certificates) -> None:
        self.url = url
        self.secure_url = secure_url  # for the Lambdas
        self.certificates = certificates
        self.cpu_seconds = 0.0  # with those of its TLS, and known once it has ended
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


@contextmanager
def emulated(certificates: Certificates) -> Iterator[Emulator]:
    with ministack() as url, terminator(certificates, url) as secure_url:
        emulator = Emulator(url, secure_url, certificates)
        yield emulator
        before = _cpu_of_ended_children()
    emulator.cpu_seconds = _cpu_of_ended_children() - before


def _cpu_of_ended_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


class Stream:
    """A table's new and retrying rows from now on, as Lambda's mapping passes them to the relay."""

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
        passed = [
            record
            for record in page["Records"]
            if record["eventName"] == "INSERT"
            or record["dynamodb"].get("NewImage", {}).get("state") == {"S": "retrying"}
        ]
        return passed if page["Records"] else None
