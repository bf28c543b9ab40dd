"""Histories that change several ledgers at once, through the whole pipeline and on each store."""

from datetime import timedelta
from random import Random

import pytest

from stripe_inbox import App, billing, testing
from tests.billing.money_cases import BEGINNING, CASES
from tests.support.alchemy import Grant, store_on
from tests.support.credits import add
from tests.support.payments import ACACIA, BASIL

pytestmark = pytest.mark.parametrize(
    ("name", "version"),
    [
        ("the_first_invoice_is_refunded_after_an_upgrade", BASIL),
        ("a_credit_note_refunds_everything_after_a_cancellation", ACACIA),
        ("a_credit_note_refunds_a_fee", BASIL),
        ("one_payment_of_two_invoices_is_refunded", BASIL),
        ("part_of_a_hold_is_captured", ACACIA),
    ],
)


def run(name, version, app, move, *, as_sent=lambda event: event):
    """Deliver a case's events and their twins, shuffled. Returns the harness, still open."""
    case = CASES[name]
    billing.grants(app, "credits", **case.grants_options())(move)
    harness = testing.Harness(app, start=BEGINNING + timedelta(days=20))
    events = [as_sent(event) for event in case.play(harness.stripe, version)]
    events += map(testing.twin, events[:])
    for event in Random(name).sample(events, len(events)):
        harness.deliver(event)
    return harness


def assert_all_is_well(harness):
    assert harness.exceptions == []
    assert all(row.state.is_finished for row in harness.rows())
    report = harness.verify()
    assert (report["ok"], report["payments"]) == (True, [])


def thin(event):
    return testing.thin_event(f"v1.{event['type']}", event["data"]["object"])


@pytest.mark.parametrize("as_sent", [dict, thin], ids=["snapshot", "thin"])
def test_on_dynamodb(name, version, as_sent):
    app = App()
    credits = app.table("credits", partition_key="user")

    def move(change, op):
        add(op, credits, change.owner, change.amount)

    with run(name, version, app, move, as_sent=as_sent) as harness:
        assert sum(each["balance"] for each in harness.items(credits)) == CASES[name].holds
        assert_all_is_well(harness)


@pytest.mark.slow
def test_on_postgres(name, version, postgres, database):
    def move(change, op):
        op.sql.execute("INSERT INTO grants VALUES (%s, %s)", [change.owner, change.amount])

    with run(name, version, App(store=postgres), move) as harness:
        assert sum(credits for _, credits in database.run("TABLE grants")) == CASES[name].holds
        assert_all_is_well(harness)


@pytest.mark.slow
def test_on_sqlalchemy(name, version, database):
    def move(change, op):
        op.session.add(Grant(customer=change.owner, credits=change.amount))

    with (
        store_on(database, "psycopg") as store,
        run(name, version, App(store=store), move) as harness,
    ):
        assert sum(credits for _, credits in database.run("TABLE grants")) == CASES[name].holds
        assert_all_is_well(harness)
