"""What a command reads does not grow with the rows that have finished."""

from collections import Counter
from datetime import timedelta

import pytest
from botocore.client import BaseClient

from stripe_inbox import Reject
from stripe_inbox._clients.dynamodb import present, to_wire
from stripe_inbox._inbox import items
from stripe_inbox._inbox.row import Conclusion, Row, State
from tests.support.shop import event
from tests.support.sizes import sized

pytestmark = pytest.mark.ministack

FEW = 500
COMMANDS = {
    "status": 1,
    "explain cus_1": 0,
    "explain evt_1": 0,
    "events list --state dead": 0,
    "events list --customer cus_1": 0,
    "events list --type invoice.paid": 0,
    "events list --state processed --since 1d": 0,
    "events list --state open": 0,
}


def add_finished(stepper, numbers):
    """All within the window of `status`, where counting them would cost the most."""
    now, inbox, requests = stepper.clock.now(), stepper.runtime.inbox, []
    for n in numbers:
        at = now - timedelta(minutes=5, seconds=n)
        row = Row(id=f"evt_f{n}", type="invoice.paid", received_at=at, customer=f"cus_f{n}")
        ending = inbox._changes_for(row, Conclusion(state=State.PROCESSED, at=at, operations={}))
        item = present(**items.new_item(row, at, "writer") | ending)
        requests.append({"PutRequest": {"Item": to_wire(item)}})
    for start in range(0, len(requests), 25):
        batch = {stepper.settings.inbox_table: requests[start : start + 25]}
        assert not stepper.dynamodb.batch_write_item(RequestItems=batch)["UnprocessedItems"]
    # The tally starts afresh, as if these rows had been there for each earlier sweep.
    stepper.dynamodb.delete_item(
        TableName=stepper.settings.control_table, Key={"id": {"S": "sweep"}}
    )
    stepper.sweep()


@pytest.fixture
def reads(monkeypatch):
    """Items read from DynamoDB, by operation, including any that a filter then drops."""
    counts, call = Counter(), BaseClient._make_api_call

    def counting(client, operation, parameters):
        reply = call(client, operation, parameters)
        if operation in ("Query", "Scan"):
            counts[operation] += reply["ScannedCount"]
        elif operation == "BatchGetItem":
            counts[operation] += sum(len(t["Keys"]) for t in parameters["RequestItems"].values())
        elif operation == "GetItem":
            counts[operation] += 1
        return reply

    monkeypatch.setattr(BaseClient, "_make_api_call", counting)
    return counts


@sized("many", 1500, 50_000)  # the emulator walks the whole table for each query
def test_reads_do_not_grow_with_finished_rows(stepper, run, reads, many):
    stepper.shop.during = [Reject("no"), ConnectionError()]
    stepper.deliver(event("evt_dead", id="in_2"), event("evt_open", id="in_3"), event())

    def items_read(command):
        reads.clear()
        run(*command.split(), exits=COMMANDS[command])
        assert "Scan" not in reads
        return reads.total()

    add_finished(stepper, range(FEW))
    with_few = {command: items_read(command) for command in COMMANDS}
    add_finished(stepper, range(FEW, many))
    with_many = {command: items_read(command) for command in COMMANDS}

    print(f"\nItems read with {FEW} and with {many} finished rows")
    for command in COMMANDS:
        print(f"{with_few[command]:5} {with_many[command]:5}  {command}")
    assert all(0 < with_many[command] <= 1.2 * with_few[command] for command in COMMANDS)
    status = run("status", exits=1)
    assert (status["delivered"], status["completed"]) == (many + 3, many + 1)
