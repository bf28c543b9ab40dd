"""Lots under `backfill --adopt` and `--regrant`, and as `verify` and `preview` see them."""

from collections import Counter

import pytest

from stripe_inbox import App, billing
from tests.billing.bench import lot_sums
from tests.billing.test_by_line import move_the_key
from tests.support.credits import Business, days_ago
from tests.support.invoicing import Invoicing
from tests.verify.test_preview import previewed

PRO = "price_pro"
MONTHLY = {PRO: billing.Allowance(1000, every="month")}


class Shop(Business):
    def __init__(self):
        super().__init__(cut_over=days_ago(10))
        self.pay, self.changes = Invoicing(self.stripe, start=days_ago(5)), []

    def sell(self, table, owner="ann"):
        app = App(owner=lambda event: owner)
        worth = billing.by_price(table)
        billing.grants(app, "credits", worth=worth)(lambda change, op: self.changes.append(change))
        self.deploy(app)

    def previewed(self):
        with self._running():
            return previewed(self.stripe, self.app, against=self._books())


@pytest.fixture
def shop():
    with Shop() as shop:
        yield shop


def test_a_regrant_turns_a_plain_worth_into_months_and_refunds_follow_them(shop):
    shop.pay.bill_yearly()
    shop.sell({PRO: 12000})
    shop.hear_of(year := shop.pay.plan(PRO).first)
    shop.sell(MONTHLY)
    assert shop.previewed()[year.id].cause == "have other dates in the records"

    shop.backfill("credits", year.id, regrant=True)
    change = shop.changes[-1]
    assert (change.reason, change.amount) == ("correction", 0)
    assert Counter(lot.amount for lot in change.lots) == {-12000: 1, 1000: 12}

    shop.hear_of(shop.pay.refund(year, 1000))
    assert list(lot_sums(shop.changes).values()) == [1000] * 9
    assert (shop.previewed()[year.id].state, shop.verify()["ok"]) == ("ok", True)


def test_a_new_owner_gets_lots_of_their_own(shop):
    shop.sell(MONTHLY)
    shop.hear_of(paid := shop.pay.plan(PRO).first)
    shop.sell(MONTHLY, owner="bob")
    shop.backfill("credits", paid.id, regrant=True)

    [given], [taken], [regranted] = (change.lots for change in shop.changes)
    assert [(x.owner, x.amount) for x in shop.changes[1:]] == [("ann", -1000), ("bob", 1000)]
    assert given.id == taken.id != regranted.id


def test_an_adoption_gives_no_lots_and_a_later_refund_names_the_last_months(shop):
    shop.pay = Invoicing(shop.stripe, start=days_ago(20))
    shop.pay.bill_yearly()
    shop.sell(MONTHLY)
    plan = shop.pay.plan(PRO)
    shop.pay.refund(plan.first, 1000)
    shop.backfill("credits", plan.first.id, adopt=True)
    assert shop.changes == []

    shop.hear_of(shop.pay.refund(plan.first, 1000, at=days_ago(1)))
    [change] = shop.changes
    first_month = days_ago(20).month
    taken = [((lot.starts_at.month - first_month) % 12, lot.amount) for lot in change.lots]
    assert taken == [(6, -1000), (7, -1000), (8, -1000)]


def test_a_preview_knows_of_a_moved_lookup_key_only_from_the_inbox(shop):
    shop.pay.monthly_price("price_basic", 1000, lookup_key="basic")
    shop.sell({"basic": 500, "prod_1": 9})
    shop.hear_of(paid := shop.pay.plan("price_basic").first)
    move_the_key(shop.pay)

    alone, beside_inbox = previewed(shop.stripe, shop.app)[paid.id], shop.previewed()[paid.id]
    assert (alone.state, alone.price_at_fault) == ("failed", "price_basic")
    assert (beside_inbox.state, beside_inbox.held) == ("ok", 500)
