"""An invoice that changes more ledgers than one DynamoDB transaction holds."""

import pytest

from tests.support.credits import Business
from tests.support.invoicing import Invoicing


def credit_for(stripe, purchase):
    credited = {"invoice": purchase.id, "invoice_line_items": [purchase.lines[0]["id"]]}
    line = stripe.item("price_basic") | {"amount": -500}
    details = {"proration": True, "proration_details": {"credited_items": credited}}
    line["parent"]["invoice_item_details"] |= details
    return line


@pytest.mark.parametrize(("count", "state"), [(3, "processed"), (10, "dead")])
def test_one_that_credits_too_many_others_is_dead_at_once_with_a_remedy(monkeypatch, count, state):
    monkeypatch.setattr("stripe_inbox._keys.staging.MAX_ACTIONS", 10)  # 100 take too long
    with Business() as shop:
        stripe = Invoicing(shop.stripe)
        earlier = [stripe.bill(stripe.item("price_basic")) for _ in range(count)]
        for each in earlier:
            shop.deliver(each.events[-1])
        large = stripe.bill(*(credit_for(stripe, each) for each in earlier))

        row = shop.deliver(large.events[0])

    assert row.state == state
    assert state == "processed" or "stripe-inbox close" in row.error.message


def test_one_that_credits_too_many_unheard_invoices_is_dead_until_they_are_granted(monkeypatch):
    monkeypatch.setattr("stripe_inbox.billing._book._MOST_LOOKED_UP", 2)
    with Business() as shop:
        stripe = Invoicing(shop.stripe)
        earlier = [stripe.bill(stripe.item("price_basic")) for _ in range(3)]
        large = stripe.bill(*(credit_for(stripe, each) for each in earlier))

        row = shop.deliver(large.events[0])
        assert (row.state, shop.balances()) == ("dead", {})
        assert "Backfill those that are owed" in row.error.message

        shop.backfill("credits", *(each.id for each in earlier))
        assert shop.deliver(large.events[1]).state == "processed"
        assert shop.balances() == {"cus_1": 750}
