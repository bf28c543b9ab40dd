"""`replay --operation` takes the rows that the consumer would give to that operation."""

import json

import pytest

from stripe_inbox import Reject, billing
from tests.support.credits import add, credits_app, operation, plain_app


def reject(event):
    raise Reject("Not yet.")


def replayed(shop, name):
    result = shop.cli("replay", "--operation", name, "--yes", "--json")
    assert result.exit_code == 0, result.output
    shop.stepper.clock.sleep(60)  # the command goes by the wall clock, which is ahead
    return json.loads(result.stdout)["replayed"]


def test_a_grants_includes_its_dead_refunds(seller):
    app = plain_app()

    @billing.grants(app, "credits", worth=lambda event: 500)
    def cannot_take_back(change, op):
        if change.amount < 0:
            raise Reject("Not yet.")
        add(op, app.tables["credits"], change.owner, change.amount)

    shop = seller(app)
    purchase = shop.pay.checkout()
    refund = shop.pay.refund(purchase)
    shop.hear_of(purchase, refund)
    assert (shop.states()[refund.id], shop.balances()) == ("failed", {"cus_1": 500})
    shop.deploy(credits_app())

    assert replayed(shop, "credits") == [refund.events[0]["id"]]

    assert shop.balances() == {"cus_1": 0}
    assert replayed(shop, "credits") == []


@pytest.mark.parametrize(
    "renamed",
    [
        lambda: operation(plain_app(), "credits", billing.invoice_paid(), formerly="old"),
        lambda: credits_app(formerly="old"),
    ],
    ids=["an operation", "a grants"],
)
def test_a_new_name_includes_a_dead_row_that_was_backfilled_for_the_old_one(seller, renamed):
    shop = seller(operation(plain_app(), "old", billing.invoice_paid(), when=reject))
    purchase = shop.pay.invoice()
    shop.cli("backfill", "--operation", "old", "--yes")
    assert shop.balances() == {}
    shop.deploy(renamed())
    assert shop.states() == {purchase.id: "failed"}

    [row_id] = replayed(shop, "credits")

    assert shop.balances() == {"cus_1": 500}
    assert (shop.stepper.row(row_id).state, shop.states()) == ("processed", {purchase.id: "done"})
    shop.hear_of(purchase)
    assert shop.balances() == {"cus_1": 500}
