"""Rows that are written straight into the table, where many are needed."""

from contextlib import contextmanager
from datetime import timedelta

from stripe_inbox._clients.dynamodb import present, to_wire
from stripe_inbox._inbox import items
from stripe_inbox._inbox.row import Conclusion, Kind, Row, State


def add_rows(stepper, rows, state=State.PROCESSED):
    def put(row):
        conclusion = Conclusion(state=state, at=row.received_at, operations={})
        ending = stepper.runtime.inbox._changes_for(row, conclusion)
        item = present(**items.new_item(row, row.received_at, "test") | ending)
        return {"PutRequest": {"Item": to_wire(item)}}

    _write(stepper, [put(row) for row in rows])


@contextmanager
def dead_messages(stepper, count):
    """They are removed again, since the emulator walks the whole table for each query."""
    times = {f"msg_{n}": stepper.clock.now() + timedelta(milliseconds=n) for n in range(count)}
    rows = [Row(id=id, kind=Kind.MESSAGE, type="crm", received_at=at) for id, at in times.items()]
    add_rows(stepper, rows, State.DEAD)
    yield
    _write(stepper, [{"DeleteRequest": {"Key": to_wire({"id": id})}} for id in times])


def _write(stepper, requests):
    for start in range(0, len(requests), 25):
        batch = {stepper.settings.inbox_table: requests[start : start + 25]}
        assert not stepper.dynamodb.batch_write_item(RequestItems=batch)["UnprocessedItems"]
