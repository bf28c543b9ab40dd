"""One purchase, by every way in."""

from itertools import permutations

import pytest

from stripe_inbox import testing
from tests.support.credits import Business
from tests.support.eventbridge import Door, wrapped

WAYS = ("snapshot", "thin", "eventbridge", "backfill")


@pytest.mark.parametrize("order", list(permutations(WAYS)), ids="-".join)
def test_it_grants_once_in_every_order(order):
    with Business() as shop:
        purchase = shop.pay.checkout(owner="ann")
        snapshot = purchase.events[-1]
        thin = testing.thin_event(f"v1.{snapshot['type']}", snapshot["data"]["object"])

        def by_eventbridge():  # under an id of its own, so that only the key can stop it
            with shop._running():
                assert Door(shop.runtime).send(wrapped(snapshot | {"id": "evt_bridged"})) == []
            shop.advance(0)

        ways = {
            "snapshot": lambda: shop.deliver(snapshot),
            "thin": lambda: shop.deliver(thin),
            "eventbridge": by_eventbridge,
            "backfill": lambda: shop.backfill("credits"),
        }
        for way in order:
            ways[way]()
            assert shop.balances() == {"ann": 500}

        ids = {"snapshot": snapshot["id"], "thin": thin["id"], "eventbridge": "evt_bridged"}
        ids |= {row.came_by: row.id for row in shop.fetched_rows()}
        assert ("backfill" in ids) == (order[0] == "backfill")  # later, it finds the key used
        records = {way: shop.row(row_id).operations["credits"] for way, row_id in ids.items()}
        assert {each.key for each in records.values()} == {purchase.id}
        assert records.pop(order[0]).outcome == "committed"
        assert {(e.outcome, e.winner) for e in records.values()} == {("duplicate", ids[order[0]])}
