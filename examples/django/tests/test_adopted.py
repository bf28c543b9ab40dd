"""Payments that an earlier webhook granted, whose credits were carried over as lots."""

from datetime import UTC, datetime

import pytest
from shop.access import has_paid
from shop.credits import balance, spend
from shop.models import Lot
from shop.prices import BASIC, LIFETIME

APRIL = {
    "starts_at": datetime(2026, 4, 1, tzinfo=UTC),
    "expires_at": datetime(2026, 5, 1, tzinfo=UTC),
}


@pytest.fixture
def cut_over():
    return datetime(2026, 4, 2, tzinfo=UTC)


@pytest.fixture
def adopt(inbox, stripe, ada):
    def adopt(payment, **carried_over):
        Lot.objects.create(id="carried-over", user_id=ada, **carried_over)
        stripe.advance(days=2)
        inbox.backfill("credits", payment, adopt=True)

    return adopt


@pytest.mark.parametrize("product", [BASIC, None])
def test_a_refund_takes_the_credits_that_were_carried_over(stripe, ada, adopt, product):
    with stripe.losing_webhooks():
        plan = stripe.subscribe("basic", owner=ada)
    adopt(plan["latest_invoice"], product=product, granted=1000, **APRIL)
    stripe.buy("pack", owner=ada)
    stripe.refund(plan)
    spend(ada, 500)
    assert balance(ada) == balance(ada, APRIL["expires_at"]) == 0


def test_what_was_spent_of_them_is_a_debt(stripe, ada, adopt):
    with stripe.losing_webhooks():
        plan = stripe.subscribe("basic", owner=ada)
    adopt(plan["latest_invoice"], product=BASIC, granted=1000, spent=300, **APRIL)
    stripe.refund(plan)
    assert balance(ada) == balance(ada, APRIL["expires_at"]) == -300


def test_a_lifetime_deal_follows_its_dispute(stripe, ada, adopt):
    with stripe.losing_webhooks():
        deal = stripe.buy("lifetime", owner=ada)
    adopt(deal["id"], product=LIFETIME, granted=10_000)
    dispute = stripe.dispute(deal, outcome="lost")
    assert (balance(ada), has_paid(ada, [LIFETIME])) == (0, False)
    stripe.advance(days=1)
    stripe.close_dispute(dispute, outcome="won")
    assert (balance(ada), has_paid(ada, [LIFETIME])) == (10_000, True)
