"""The recipe "Has this user paid for access?", run as the guide prints it."""

import re
from datetime import UTC, datetime
from pathlib import Path

import psycopg
import pytest

GUIDE = (Path(__file__).parents[2] / "docs/guides/subscriptions.md").read_text()
SECTION = GUIDE.partition("## Has this user paid for access?")[2]
TABLE, HANDLERS, QUERY = re.findall(r"```\w+\n(.*?)```", SECTION, re.DOTALL)
FEATURES = {
    "basic": ["prod_basic", "prod_pro", "prod_lifetime"],
    "pro": ["prod_pro", "prod_lifetime"],
}


@pytest.fixture
def harness(stripe_harness, database):
    database.run(TABLE)
    exec(HANDLERS.replace('secret="database"', f"dsn={database.dsn!r}"), names := {})
    harness = stripe_harness(names["app"])
    harness.stripe.price("basic", 1000, interval="month")
    harness.stripe.price("pro", 4000, interval="month")
    harness.stripe.price("lifetime", 30_000)
    yield harness
    assert harness.exceptions == []


@pytest.fixture
def stripe(harness):
    return harness.stripe


@pytest.fixture
def access(harness, database):
    def access(user="ann"):
        asked = {"user_id": user, "now": harness.clock.now()}
        with psycopg.connect(database.dsn) as connection:
            return [
                feature
                for feature, products in FEATURES.items()
                if connection.execute(QUERY, asked | {"products": products}).fetchone()[0]
            ]

    return access


@pytest.mark.parametrize(("ending", "after"), [("fail_debit", []), ("pay", ["basic"])])
def test_a_first_debit_gives_access_only_when_it_arrives(stripe, access, ending, after):
    plan = stripe.subscribe("basic", owner="ann", payment="debit")
    assert access() == []
    getattr(stripe, ending)(plan)
    assert (stripe.get(plan)["status"], access()) == ("active", after)


def test_a_declined_upgrade_keeps_the_old_plan_until_it_is_paid(stripe, access):
    plan = stripe.subscribe("basic", owner="ann")
    stripe.advance(days=1)
    stripe.change_plan(plan, "pro", payment="declined")
    assert (stripe.get(plan)["status"], access()) == ("past_due", ["basic"])
    stripe.pay(plan)
    assert access() == ["basic", "pro"]


def test_a_lifetime_deal_lasts_until_all_of_it_is_refunded(stripe, access):
    deal = stripe.buy("lifetime", owner="ann")
    assert (access(), access("bob")) == (["basic", "pro"], [])
    stripe.refund(deal, 29_999)
    assert access() == ["basic", "pro"]
    stripe.refund(deal)
    assert access() == []


@pytest.mark.parametrize("bill", ["now", "with_renewal", "never"])
def test_a_downgrade_and_a_cancellation_count_at_once(stripe, access, bill):
    plan = stripe.subscribe("pro", owner="ann")
    stripe.advance(days=1)
    stripe.change_plan(plan, "basic", bill=bill)
    assert access() == ["basic"]
    stripe.cancel(plan)
    assert access() == []


def test_an_upgrade_that_is_billed_with_the_renewal_waits_for_it(stripe, access):
    plan = stripe.subscribe("basic", owner="ann")
    stripe.change_plan(plan, "pro", bill="with_renewal")
    assert access() == ["basic"]
    stripe.renew(plan)
    assert access() == ["basic", "pro"]


@pytest.mark.parametrize("start", [{}, {"trial_days": 3}], ids=["a paid month", "a trial"])
def test_a_renewal_that_fails_has_seven_days(stripe, access, start):
    plan = stripe.subscribe("basic", owner="ann", **start)
    assert access() == ["basic"]
    stripe.renew(plan, payment="declined")
    stripe.advance(days=6)
    assert access() == ["basic"]
    stripe.advance(days=2)
    assert access() == []


@pytest.mark.parametrize("start", [{}, {"trial_days": 3}], ids=["a paid month", "a trial"])
def test_the_seven_days_end_once_the_renewal_is_paid(stripe, access, start):
    plan = stripe.subscribe("pro", owner="ann", **start)
    stripe.change_plan(plan, "basic", bill="never")
    stripe.renew(plan)
    renewal = stripe.get(plan)["latest_invoice"]
    stripe.advance(days=1)
    stripe.change_plan(plan, "pro", payment="declined")
    assert access() == ["basic"]
    stripe.refund(renewal)
    assert access() == []


def test_a_lost_dispute_ends_access_to_an_active_subscription(stripe, access):
    stripe.dispute(stripe.subscribe("basic", owner="ann"), outcome="lost")
    assert access() == []


def test_backfill_brings_earlier_payments_and_their_refunds(harness, stripe, access):
    with stripe.losing_webhooks():
        stripe.buy("lifetime", owner="ann")
        stripe.refund(stripe.buy("lifetime", owner="bob"))
    stripe.advance(days=1)
    harness.backfill("access", since=datetime(2020, 1, 1, tzinfo=UTC), before_cut_over=True)
    assert (access("ann"), access("bob")) == (["basic", "pro"], [])
