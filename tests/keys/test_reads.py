"""What `op.get` did not find is guarded like what it did."""

import pytest

from stripe_inbox import App
from tests.keys.shop import paid

KEY = {"customer": "cus_1"}


def set_balance(op, table, item):
    op.update(
        table,
        Key=KEY,
        UpdateExpression="SET #b = :b",
        ExpressionAttributeNames={"#b": "balance"},
        ExpressionAttributeValues={":b": dict(item).get("balance", 0) + 500},
    )


def put_balance(op, table, item):
    op.put(table, Item={**item, "balance": {**item}.get("balance", 0) + 500})


def race(on_ministack, first, second):
    """`second` runs and commits between the read and the commit of `first`."""
    app = App()
    table, overtakers = app.table("credits", partition_key="customer"), ["evt_2"]

    @app.operation("top-up", on="invoice.paid", key=lambda event: event.object["id"])
    def top_up(event, op):
        (first if event.id == "evt_1" else second)(op, table, op.get(table, Key=KEY))
        if overtakers:
            stepper.consume(overtakers.pop())

    stepper = on_ministack(app)
    item = {"customer": {"S": "cus_1"}, "name": {"S": "Ann"}}
    stepper.dynamodb.put_item(TableName=stepper.settings.tables["credits"], Item=item)
    stepper.post(paid())
    stepper.post(paid("evt_2", "in_2"))
    stepper.consume("evt_1")
    assert stepper.rows() == {"evt_1": "processed", "evt_2": "processed"}
    assert stepper.claims() == {"top-up#in_1": "evt_1", "top-up#in_2": "evt_2"}
    return stepper.items("credits")


@pytest.mark.parametrize("write", [set_balance, put_balance])
def test_two_top_ups_of_an_item_with_no_balance_yet_both_count(on_ministack, write):
    assert race(on_ministack, write, write) == [KEY | {"name": "Ann", "balance": 1000}]


def test_a_decision_on_a_missing_attribute_is_made_again(on_ministack):
    def welcome(op, table, item):
        if "balance" not in item:
            op.put(table, Item={"customer": "a welcome gift"})

    assert race(on_ministack, welcome, set_balance) == [KEY | {"name": "Ann", "balance": 500}]


def test_a_put_erases_what_it_read_and_left_out_but_not_what_came_since(on_ministack):
    def replace_name(op, table, item):
        op.put(table, Item=KEY | {"plan": "pro"})

    assert race(on_ministack, replace_name, set_balance) == [KEY | {"plan": "pro", "balance": 500}]
