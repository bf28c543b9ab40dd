"""A proxy before the emulator that notes each call, what it read, and what it did to each item."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any

from benchmarks.capacity_units import Item, read_units
from benchmarks.stacks import Stack
from benchmarks.tls import HOST
from stripe_inbox._core.tables import Table

_PLAIN_WRITES = ("PutItem", "UpdateItem", "DeleteItem")
_PAUSE_FLAG = {"id": {"S": "pause"}}


@dataclass(frozen=True)
class Write:
    table: Table
    before: Item
    after: Item


@dataclass(frozen=True)
class Call:
    operation: str
    writes: Sequence[Write] = ()
    read_units: float = 0
    scanned: int = 0  # index entries that a query read
    fills_a_cache: bool = False  # so that their number follows the clock, and not the events


class Meter(ThreadingHTTPServer):
    def __init__(self, stack: Stack) -> None:
        super().__init__((HOST, 0), _Proxy)
        self._emulator, self._tables = stack.emulator, stack.tables
        self._calls: list[Call] = []
        tls = stack.emulator.certificates.for_a_server()
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.stack = stack.through(f"https://{HOST}:{self.server_port}")

    def take(self) -> list[Call]:
        calls, self._calls = self._calls, []
        return calls

    def forward(self, headers: dict[str, str], body: bytes) -> tuple[int, bytes]:
        operation, request = headers["x-amz-target"].partition(".")[2], json.loads(body)
        actions = [action for each in request.get("TransactItems", []) for action in each.values()]
        if operation in _PLAIN_WRITES:
            actions = [request]
        befores = [self._item(action) for action in actions]
        reply = self._emulator.http.request("POST", self._emulator.url, body, headers=headers)
        writes = [
            Write(self._tables[action["TableName"]], before, self._item(action))
            for action, before in zip(actions, befores, strict=True)
        ]
        is_cached = operation == "GetSecretValue" or request.get("Key") == _PAUSE_FLAG
        read, scanned = self._read(operation, request), reply.json().get("ScannedCount", 0)
        self._calls.append(Call(operation, writes, read, scanned, is_cached))
        return reply.status, reply.data

    def _read(self, operation: str, request: dict[str, Any]) -> float:
        """Whole items are billed, whatever is asked of them."""
        is_consistent = request.get("ConsistentRead", False)
        match operation:
            case "GetItem":
                return read_units([self._item(request)], is_consistent)
            case "BatchGetItem":
                return sum(
                    self._read("GetItem", wanted | {"TableName": table, "Key": key})
                    for table, wanted in request["RequestItems"].items()
                    for key in wanted["Keys"]
                )
            case "Query" | "Scan":
                whole = {name: value for name, value in request.items() if name != "Select"}
                items = self._emulator.call("dynamodb", operation, **whole)["Items"]
                return read_units(items, is_consistent)
        return 0

    def _item(self, action: dict[str, Any]) -> Item:
        table, attributes = action["TableName"], action.get("Key") or action["Item"]
        key = {name: attributes[name] for name in self._tables[table].key_names}
        reply = self._emulator.call("dynamodb", "GetItem", TableName=table, Key=key)
        return dict(reply.get("Item", {}))


class _Proxy(BaseHTTPRequestHandler):
    server: Meter
    protocol_version = "HTTP/1.1"  # or each call would pay for a handshake
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        status, body = self.server.forward(headers, self.rfile.read(int(headers["content-length"])))
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def metered(stack: Stack) -> Iterator[Meter]:
    with Meter(stack) as meter:
        Thread(target=meter.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield meter
        finally:
            meter.shutdown()
