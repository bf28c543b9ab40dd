"""The amount by which a `grants` moved credits, as rows store it and as it is added up."""

import json
from collections import Counter

import pytest

from stripe_inbox import billing
from stripe_inbox._core.manifest import grants_name
from stripe_inbox._inbox.items import to_row
from tests.support.credits import Business, credits_app


def credits_moved(rows):
    moved = Counter()
    for record in (each for row in rows for each in row.operations.values() if each.change):
        moved[grants_name(record.name)] += record.change
    return moved


def test_each_grants_is_added_up_by_itself_and_an_ordinary_result_never():
    app = credits_app()
    billing.grants(app, "seats", worth=lambda event: 5)(lambda change, op: None)
    app.operation("lookalike", on=billing.checkout_paid())(
        lambda event, op: {"payment": event.object_id, "worth": 7, "change": 7}
    )
    with Business(app) as shop:
        pack = shop.pay.checkout(owner="ann")
        rows = shop.hear_of(pack)
        assert credits_moved(rows) == {"credits": 500, "seats": 5}
        rows += shop.hear_of(shop.pay.refund(pack, 400))
        assert credits_moved(rows) == {"credits": 300, "seats": 3}


@pytest.mark.parametrize(
    ("name", "key", "result", "change"),
    [
        ("credits", "in_1", {"payment": "in_1", "worth": 500, "change": 350}, 350),
        ("credits:reversal", "re_1", {"payment": "in_1", "change": -150}, -150),
        ("credits:revision", "re_1#failed#1", {"payment": "in_1", "change": 150}, 150),
        ("credits", "in_1", {"already_granted_by": "old"}, None),
        ("till", "in_1", {"payment": "in_1", "change": 7}, None),
        ("till", "in_1", [7], None),
    ],
)
def test_a_row_of_version_0_2_0_has_its_change_in_the_result(name, key, result, change):
    commit = {"at": 0, "key": key, "result": json.dumps(result)}
    item = {"id": "evt_1", "v": 1, "kind": "event", "type": "any", "received_at": 0}
    row = to_row(item | {"state": "processed", "commits": {name: commit}})
    assert row.operations[name].change == change
