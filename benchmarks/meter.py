"""A proxy before the emulator that notes each call, and what each write did to its item."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any

from benchmarks.capacity_units import Item
from benchmarks.stacks import Stack
from stripe_inbox._core.tables import Table

_PLAIN_WRITES = ("PutItem", "UpdateItem", "DeleteItem")


@dataclass(frozen=True)
class Write:
    table: Table
    before: Item
    after: Item


@dataclass(frozen=True)
class Call:
    service: str
    operation: str
    writes: list[Write]
    scanned: int  # index entries that a query read


class Meter(ThreadingHTTPServer):
    def __init__(self, stack: Stack) -> None:
        super().__init__(("127.0.0.1", 0), _Proxy)
        self._emulator, self._tables = stack.emulator, stack.tables
        self._calls: list[Call] = []
        self.stack = stack.through(f"http://127.0.0.1:{self.server_port}")

    def take(self) -> list[Call]:
        calls, self._calls = self._calls, []
        return calls

    def forward(self, headers: dict[str, str], body: bytes) -> tuple[int, bytes]:
        service, _, operation = headers["x-amz-target"].partition(".")
        request = json.loads(body)
        actions = [action for each in request.get("TransactItems", []) for action in each.values()]
        if operation in _PLAIN_WRITES:
            actions = [request]
        befores = [self._item(action) for action in actions]
        reply = self._emulator.http.request("POST", self._emulator.url, body, headers=headers)
        writes = [
            Write(self._tables[action["TableName"]], before, self._item(action))
            for action, before in zip(actions, befores, strict=True)
        ]
        self._calls.append(Call(service, operation, writes, reply.json().get("ScannedCount", 0)))
        return reply.status, reply.data

    def _item(self, action: dict[str, Any]) -> Item:
        table, attributes = action["TableName"], action.get("Key") or action["Item"]
        key = {name: attributes[name] for name in self._tables[table].key_names}
        reply = self._emulator.call("dynamodb", "GetItem", TableName=table, Key=key)
        return dict(reply.get("Item", {}))


class _Proxy(BaseHTTPRequestHandler):
    server: Meter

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
        Thread(target=meter.serve_forever, daemon=True).start()
        try:
            yield meter
        finally:
            meter.shutdown()
