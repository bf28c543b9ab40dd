"""What `op.get` did not find is guarded like what it did."""

import copy
import json
import pickle
from dataclasses import asdict, make_dataclass

import pytest

from stripe_inbox import App
from tests.keys.shop import Shop, paid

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


def race(in_process, first, second):
    """`second` runs and commits between the read and the commit of `first`."""
    app = App()
    table, overtakers = app.table("credits", partition_key="customer"), ["evt_2"]

    @app.operation("top-up", on="invoice.paid", key=lambda event: event.object["id"])
    def top_up(event, op):
        (first if event.id == "evt_1" else second)(op, table, op.get(table, Key=KEY))
        if overtakers:
            stepper.consume(overtakers.pop())

    stepper = in_process(app)
    item = {"customer": {"S": "cus_1"}, "name": {"S": "Ann"}}
    stepper.dynamodb.put_item(TableName=stepper.settings.tables["credits"], Item=item)
    stepper.post(paid())
    stepper.post(paid("evt_2", "in_2"))
    stepper.consume("evt_1")
    assert stepper.rows() == {"evt_1": "processed", "evt_2": "processed"}
    assert stepper.claims() == {"top-up#in_1": "evt_1", "top-up#in_2": "evt_2"}
    return stepper.items("credits")


@pytest.mark.parametrize("write", [set_balance, put_balance])
def test_two_top_ups_of_an_item_with_no_balance_yet_both_count(in_process, write):
    assert race(in_process, write, write) == [KEY | {"name": "Ann", "balance": 1000}]


@pytest.mark.parametrize(
    "has_balance",
    [
        lambda item: "balance" in item,
        lambda item: item.setdefault("balance", 0),
        lambda item: "balance" in item.copy(),
        lambda item: "balance" in copy.copy(item),
        lambda item: "balance" in copy.deepcopy(item),
    ],
    ids=["in", "setdefault", "copy()", "copy", "deepcopy"],
)
def test_a_decision_on_a_missing_attribute_is_made_again(in_process, has_balance):
    def welcome(op, table, item):
        if not has_balance(item):
            op.put(table, Item={"customer": "a welcome gift"})

    assert race(in_process, welcome, set_balance) == [KEY | {"name": "Ann", "balance": 500}]


def test_a_put_erases_what_it_read_and_left_out_but_not_what_came_since(in_process):
    def replace_name(op, table, item):
        op.put(table, Item=KEY | {"plan": "pro"})

    assert race(in_process, replace_name, set_balance) == [KEY | {"plan": "pro", "balance": 500}]


def test_an_item_goes_wherever_a_dict_does(in_process):
    copies = []

    def use(op, table, item):
        copies.append(asdict(make_dataclass("Account", ["item"])(item))["item"])
        copies.extend([json.loads(json.dumps(item)), pickle.loads(pickle.dumps(item))])

    race(in_process, use, use)
    assert copies == [KEY | {"name": "Ann"}] * 6
    assert type(copies[-1]) is dict


def test_more_look_ups_than_a_condition_holds_still_lose_no_update(in_process):
    def browse_then_top_up(op, table, item):
        assert not any(f"add_on_{n}" in item for n in range(200))  # these sort before "balance"
        set_balance(op, table, item)

    items = race(in_process, browse_then_top_up, browse_then_top_up)
    assert items == [KEY | {"name": "Ann", "balance": 1000}]


@pytest.mark.parametrize(("look_ups", "warnings"), [(120, []), (200, ["evt_2"])])
def test_look_ups_that_go_unguarded_are_logged(in_process, look_ups, warnings):
    shop = Shop(in_process)
    shop.stepper.deliver(paid())
    shop.then = [lambda op: [op.get(shop.table, Key=KEY).get(f"a{n}") for n in range(look_ups)]]
    shop.stepper.deliver(paid("evt_2", "in_2"))
    logged = [line["id"] for line in shop.stepper.logs() if line["message"] == "unguarded reads"]
    assert (logged, shop.balance()) == (warnings, 1000)


def test_more_new_attributes_than_a_condition_holds_are_refused(in_process):
    shop, wide = Shop(in_process), {"customer": "cus_2"} | {f"a{n}": 1 for n in range(200)}

    def widen(op):
        op.get(shop.table, Key={"customer": "cus_2"})
        op.put(shop.table, Item=wide)

    shop.then = [lambda op: op.put(shop.table, Item={"customer": "cus_2", "balance": 0}), widen]
    shop.stepper.deliver(paid(), paid("evt_2", "in_2"))
    assert "has or gains 202 attributes" in shop.stepper.row("evt_2").error.message
    assert shop.balance() == 500
