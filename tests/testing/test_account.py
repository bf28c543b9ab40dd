"""The stand-in account, through the harness: each step's effect on a real `grants`."""

from datetime import UTC, datetime

import pytest

from stripe_inbox import billing
from stripe_inbox.errors import ConfigurationError
from tests.support.credits import credits_app

WORTH = {"price_basic": 500, "price_pro": 2000, "price_yearly": 6000, "price_pack": 100}


@pytest.fixture
def harness(stripe_harness):
    app = credits_app(worth=billing.by_price(WORTH))
    harness = stripe_harness(app, start=datetime(2026, 1, 31, tzinfo=UTC))
    harness.stripe.price("basic", 1000, interval="month")
    harness.stripe.price("pro", 4000, interval="month")
    harness.stripe.price("yearly", 10000, interval="year")
    harness.stripe.price("pack", 500)
    return harness


def balance(harness):
    return sum(each["balance"] for each in harness.items("credits"))


def assert_settled(harness):
    harness.advance(7200)
    assert harness.exceptions == []
    assert {row.state for row in harness.rows()} <= {"processed", "ignored"}
    assert harness.verify()["payments"] == []


def test_a_subscription_from_trial_to_cancellation(harness):
    stripe = harness.stripe
    stripe.subscribe("basic", trial_days=1)
    stripe.renew()
    paid = balance(harness)
    stripe.advance(days=14)
    stripe.change_plan(price="pro")
    assert balance(harness) == paid - 250 + 1000
    renewal = stripe.renew()
    assert harness.clock.now() == datetime(2026, 3, 1, tzinfo=UTC)
    assert balance(harness) == paid + 750 + 2000
    stripe.cancel(prorate=True)
    assert balance(harness) == paid + 750
    assert stripe.get(renewal["customer"])["balance"] == -4000
    assert_settled(harness)


def test_money_goes_back_in_every_way(harness):
    stripe = harness.stripe
    stripe.refund(stripe.buy("pack", quantity=2, invoice=True), 250)
    assert balance(harness) == 150
    stripe.dispute(stripe.buy("pack"), outcome="lost")
    stripe.dispute(stripe.buy("pack"), outcome="won")
    assert balance(harness) == 250
    stripe.credit_note(stripe.subscribe("basic"), 200, refund=True)
    assert balance(harness) == 650
    with pytest.raises(ConfigurationError, match="from 1 to 800"):
        stripe.refund(amount=801)
    assert_settled(harness)


def test_nothing_is_granted_until_the_money_arrives(harness):
    stripe = harness.stripe
    failed = stripe.subscribe("basic", payment="debit")
    stripe.fail_debit()
    assert stripe.get(failed)["status"] == "active"
    assert stripe.get(failed["latest_invoice"])["status"] == "void"
    pack = stripe.buy("pack", payment="debit")
    assert balance(harness) == 0
    stripe.pay(pack)
    plan = stripe.subscribe("basic")
    assert stripe.change_plan(plan, "pro", payment="declined")["status"] == "past_due"
    assert balance(harness) == 600
    stripe.pay(plan)
    assert (stripe.get(plan)["status"], balance(harness)) == ("active", 2100)
    assert_settled(harness)


def test_verify_finds_a_lost_webhook_and_the_reconciler_brings_it_in(harness):
    with harness.stripe.losing_webhooks() as lost:
        session = harness.stripe.buy("pack")
    harness.advance(7200)
    assert "checkout.session.completed" in [each["type"] for each in lost]
    assert [session["id"] in str(each) for each in harness.verify()["payments"]] == [True]
    harness.reconcile()
    assert balance(harness) == 100
    assert_settled(harness)


def test_owners_and_worths_are_found_wherever_an_app_keeps_them(stripe_harness):
    def worth(line):
        if line.price is None or line.price["custom_unit_amount"]:
            return line.unit_amount // 10
        return int(line.price["metadata"].get("credits") or line.product["metadata"]["credits"])

    harness = stripe_harness(credits_app(worth=billing.by_line(worth), intents=True))
    stripe = harness.stripe
    stripe.price("seat", 900, interval="month", metadata={"credits": 50})
    stripe.price("lifetime", 19900, product_metadata={"credits": 7000})
    stripe.price("custom", None)

    stripe.subscribe("seat", quantity=3, owner="ann")
    stripe.subscribe("seat", metadata={"user_id": "bob"}, customer="cus_bob", checkout=False)
    stripe.buy("lifetime", customer=stripe.customer(metadata={"user_id": "cy"}))
    stripe.buy("custom", amount=1230, owner=42)
    stripe.top_up(2000, metadata={"user_id": "dee"})
    stripe.advance(months=1)

    held = {each["user"]: each["balance"] for each in harness.items("credits")}
    assert held == {"ann": 300, "bob": 100, "cy": 7000, "42": 123, "dee": 200}
    assert_settled(harness)
