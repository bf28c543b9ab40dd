"""What an owner should hold from one payment."""

import json
from itertools import permutations

import pytest

from stripe_inbox._payments.ledger import Ledger, Purchase, Reversal, Valued
from stripe_inbox._payments.ledger_format import StoredLedgers
from stripe_inbox._payments.shares import shares_of


def refund(amount, second, failed=False, id="re_1"):
    return id, Reversal(failed, second, failed, amount, "usd")


def dispute(amount, second, won=False):
    return "du_1", Reversal(False, second, won, amount, "usd")


@pytest.mark.parametrize(
    ("worth", "paid", "states", "held"),
    [
        (500, 1000, [refund(300, 1), refund(200, 2, id="re_2")], 250),
        (500, 1000, [refund(300, 1), dispute(1000, 2)], 0),
        (500, 1000, [dispute(1100, 1)], 0),
        (500, 1000, [refund(300, 1), refund(300, 2, failed=True)], 500),
        (500, 1000, [refund(300, 2), refund(300, 1, failed=True)], 500),
        (500, 1000, [dispute(1000, 1), dispute(1000, 1, won=True)], 500),
        (500, 1000, [dispute(1000, 1), dispute(1000, 2, won=True), dispute(1000, 3)], 0),
        (500, 1000, [refund(300, 1), dispute(700, 2), dispute(700, 3, won=True)], 350),
        (10, 1000, [refund(199, 1)], 9),
        (10, 1000, [refund(999, 1)], 1),
        (1, 999, [refund(333, 1, id=f"re_{n}") for n in range(3)], 0),
        (10**20 + 1, 3, [refund(1, 1)], 66_666_666_666_666_666_668),
        (-750, 1000, [refund(1000, 1)], -750),
        (500, 0, [refund(100, 1)], 500),
    ],
)
def test_a_ledger_of_version_0_2_0_is_the_same_in_every_order_with_repeats(
    worth, paid, states, held
):
    for order in permutations([*states, states[0]]):
        stored = json.dumps({"credits": {"purchase": [worth, paid, "usd", 7], "reversals": {}}})
        for reversal_id, state in order:
            record = StoredLedgers.load(stored)
            record.by_name["credits"].note(reversal_id, state)
            stored = record.dump()
        ledger = StoredLedgers.load(stored).by_name["credits"]
        assert (shares_of("in_1", ledger).held, ledger.purchase.owner) == (held, 7)


def test_of_several_earlier_ledgers_the_one_that_granted_is_carried_on():
    record = StoredLedgers(
        {
            "plans": Ledger(),
            "packs": Ledger(Purchase.whole(500, 1000, "usd", "ann", Valued.AS_A_WHOLE)),
        }
    )
    assert record.name_among(["credits", "plans", "packs"]) == "packs"
    assert record.name_among(["credits", "plans"]) == "plans"
    assert record.name_among(["credits"]) == "credits"
