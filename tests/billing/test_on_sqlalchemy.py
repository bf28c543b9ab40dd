"""`grants` and subscriptions keep their state in the session's transaction, on each driver."""

import pytest
from sqlalchemy import MetaData, select

from stripe_inbox import App, billing, testing
from stripe_inbox.contrib.sqlalchemy import add_tables
from tests.support.alchemy import NAMES, Grant, store_on, within


@pytest.fixture(params=NAMES)
def app(request, database):
    with store_on(database, request.param) as store:
        yield App(store=store)


def test_grants_follow_the_money_through_a_failure(app, database, stripe_harness):
    failures = [OSError(), None, OSError()]

    @billing.grants(app, "credits", worth=billing.by_price({"price_1": 400}))
    def move(change, op):
        op.session.add(Grant(customer=change.owner, credits=change.amount))
        within(op.session, lambda session: session.commit())
        if failures and (failure := failures.pop(0)):
            raise failure

    inbox = stripe_harness(app)
    session = inbox.stripe.add(testing.checkout_session())
    paid = testing.event("checkout.session.completed", session)
    refund = testing.event("refund.created", testing.refund(amount=250))
    for event in (paid, refund, testing.twin(paid), testing.twin(refund)):
        inbox.deliver(event)
        inbox.advance(600)

    assert {row.state for row in inbox.rows()} == {"processed"}
    assert (database.run("TABLE grants"), failures) == ([("cus_1", 400), ("cus_1", -100)], [])
    assert inbox.verify()["ok"]


def test_subscription_rows_can_be_queried(app, stripe_harness):
    rows, seen = add_tables(MetaData()).subscriptions, []
    billing.track_subscriptions(app, store=app.store)

    @app.operation("look", on=billing.invoice_paid())
    def look(event, op):
        query = select(rows.c.owner, rows.c.product, rows.c.status, rows.c.version)
        seen.extend(within(op.session, lambda session: session.execute(query).all()))

    inbox = stripe_harness(app)
    for change, status in (("created", "active"), ("updated", "past_due")):
        subscription = testing.subscription(status=status)
        inbox.deliver(testing.event(f"customer.subscription.{change}", subscription))
    inbox.deliver(testing.event("invoice.paid", testing.invoice()))

    assert seen == [("cus_1", "prod_1", "past_due", 2)]
