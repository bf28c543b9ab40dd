"""A closed payment stays closed for all its events, until a person undoes that."""

import pytest

from stripe_inbox import Reject, billing
from stripe_inbox import testing as t
from tests.support.credits import credits_app, operation, outcomes, plain_app

CLOSE = ("close", "--reason", "granted by hand", "--yes")
UNDO = ("close", "--undo", "--yes")


def refuse(*_):
    raise Reject("not now")


def dead_events(shop):
    return [id for id, state in shop.stepper.rows().items() if state == "dead"]


@pytest.fixture
def broken(seller, monkeypatch):
    shop = seller(credits_app(worth=refuse))
    monkeypatch.setattr("stripe_inbox.cli._target.SystemClock", lambda: shop.stepper.clock)
    return shop


@pytest.mark.parametrize("by", ["invoice's event", "session's event", "payment"])
def test_no_event_grants_a_closed_payment_until_that_is_undone(broken, by):
    shop, other = broken, broken.pay.checkout(owner="bob")
    purchase = shop.pay.checkout(owner="ann", invoice=True)
    _, paid, late_twin, session = purchase.events
    shop.stepper.deliver(paid, session, other.events[-1])
    named = {"invoice's event": paid["id"], "session's event": session["id"]}.get(by, purchase.id)

    shop.json(*CLOSE, named)
    shop.deploy(credits_app())
    shop.json("replay", paid["id"], session["id"], other.events[-1]["id"], "--yes")
    shop.stepper.deliver(late_twin)

    assert shop.balances() == {"bob": 500}
    assert shop.stepper.outcomes(late_twin["id"]) == {"credits": "skipped"}
    assert shop.states() == {purchase.id: "skipped", other.id: "done"}

    shop.json(*UNDO, named)
    assert shop.balances() == {"ann": 500, "bob": 500}
    assert shop.states()[purchase.id] == "done"
    assert shop.cli(*UNDO, named).exit_code == 1


def test_a_payment_that_no_event_had_reached_is_closed_too(shop):
    purchase = shop.pay.subscribe(owner="ann")
    shop.json(*CLOSE, purchase.intent["id"])
    shop.hear_of(purchase)
    assert shop.balances() == {}


def test_a_refund_of_what_was_granted_by_hand_needs_a_person(broken):
    shop, purchase = broken, broken.pay.checkout(owner="ann")
    shop.hear_of(purchase)
    shop.json(*CLOSE, *dead_events(shop))
    refund = shop.pay.refund(purchase)

    shop.hear_of(refund)

    assert dead_events(shop) == [refund.events[0]["id"]]
    shop.json(*CLOSE, *dead_events(shop))
    shop.stepper.deliver(t.event("refund.updated", refund.object))
    assert dead_events(shop) == []
    shop.hear_of(shop.pay.change(refund, "failed"))
    assert dead_events(shop)


def test_closing_one_operation_s_event_leaves_the_others_owed(seller):
    app = operation(plain_app(), "grant", billing.invoice_paid(), fulfils=True)
    app.operation("ship", on=billing.checkout_paid(), fulfils=True)(refuse)
    shop = seller(app)
    purchase = shop.pay.checkout(invoice=True)
    shop.stepper.deliver(purchase.events[-1])

    shop.json(*CLOSE, *dead_events(shop))

    assert shop.states() == {purchase.id: "missing"}
    totals = shop.json("backfill", "--operation", "grant", "--yes")["totals"]
    assert ("closed" in outcomes(totals), shop.balances()) == (False, {"cus_1": 500})


def test_a_replay_respects_what_0_2_0_closed(broken):
    shop = broken
    closed, other = shop.pay.checkout(owner="ann", invoice=True), shop.pay.checkout(owner="bob")
    shop.hear_of(closed, other)
    shop.stepper.runtime.control.write(f"closed#{closed.id}", at=0, ids=[closed.id], by="ann")
    shop.deploy(credits_app())

    shop.json("replay", "--state", "dead", "--yes")

    assert shop.balances() == {"bob": 500}


@pytest.mark.parametrize("is_fetched", [True, False], ids=["with a key", "with none yet"])
def test_closing_a_thin_event_stops_its_snapshot_twins(broken, is_fetched):
    shop, purchase = broken, broken.pay.checkout(owner="ann", invoice=True)
    thin = t.thin_event("v1.checkout.session.completed", purchase.session)
    if not is_fetched:
        shop.stripe_secrets.save_api_key("unset")
    shop.stepper.deliver(thin)
    shop.stepper.clock.sleep(4 * 86400)
    shop.stepper.wait(minutes=10)
    shop.stripe_secrets.save_api_key(shop.stripe.api_key)

    shop.json(*CLOSE, thin["id"])
    shop.deploy(credits_app())
    shop.hear_of(purchase)

    assert shop.balances() == {}
    assert shop.stepper.outcomes(purchase.events[1]["id"]) == {"credits": "skipped"}


def test_a_dead_receipt_is_given_up_alone(seller):
    app = credits_app()
    app.operation("receipt", on=billing.payment_succeeded())(refuse)
    shop = seller(app)
    purchase = shop.pay.checkout(owner="ann")
    shop.stepper.deliver(purchase.events[0])

    shop.json(*CLOSE, *dead_events(shop))
    assert shop.states() == {purchase.id: "missing"}
    shop.hear_of(purchase)

    assert shop.balances() == {"ann": 500}


def test_closing_an_intent_s_event_closes_the_invoice_that_it_paid(seller):
    shop = seller(credits_app(intents=True))
    purchase = shop.pay.subscribe(owner="ann")
    shop.stripe_secrets.save_api_key("unset")
    shop.stepper.deliver(purchase.events[0])
    shop.stepper.clock.sleep(4 * 86400)
    shop.stepper.wait(minutes=10)
    shop.stripe_secrets.save_api_key(shop.stripe.api_key)

    shop.json(*CLOSE, *dead_events(shop))
    shop.hear_of(purchase)

    assert shop.balances() == {}
    assert shop.stepper.outcomes(purchase.events[2]["id"]) == {"credits": "skipped"}
