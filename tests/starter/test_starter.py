import json
from itertools import permutations

import pytest

from stripe_inbox import testing as t
from stripe_inbox._core.event_types import matches
from stripe_inbox.starter.handlers import CREDITS_PER_UNIT, app
from tests.starter.keyless import is_as_far_as_it_gets
from tests.support.recorded import public_events
from tests.support.sizes import sized
from tests.support.subscriptions import decide


@pytest.fixture
def six():
    events = public_events("oscarychen-drf-stripe-subscription/webhook_subscription_*.json")
    assert len(events) == 6
    return sorted(events, key=lambda event: event["created"])


def test_one_invoice_is_one_grant_and_one_receipt_that_logs_no_personal_data(
    stripe_harness, caplog
):
    harness = stripe_harness(app)
    paid = t.event("invoice.paid", t.invoice())
    for event in (paid, paid, t.twin(paid), t.event("invoice.payment_succeeded", t.invoice())):
        assert harness.deliver(event).state == "processed"
    harness.stripe.price("basic", 1000, interval="month")
    harness.stripe.subscribe("basic", trial_days=7)
    assert harness.exceptions == []

    assert harness.items("credits") == [{"customer": "cus_1", "balance": CREDITS_PER_UNIT}]
    [receipt] = harness.sent("receipt")
    assert harness.row(receipt.key).state == "processed"
    assert receipt.key in caplog.text
    assert "example.com" not in caplog.text + json.dumps(harness.logs)


@pytest.mark.parametrize(
    "fields",
    [
        {"billing_reason": "subscription_update"},
        {"subscription": None},
        {"amount_paid": 0, "amount_paid_off_stripe": 1000},
        {"amount_paid": 0, "paid_out_of_band": True},
    ],
    ids=["an upgrade", "a manual invoice", "paid off Stripe", "paid out of band"],
)
def test_every_invoice_that_brought_money_grants(stripe_harness, fields):
    harness = stripe_harness(app)
    assert harness.deliver(t.event("invoice.paid", t.invoice(**fields))).state == "processed"
    assert harness.items("credits") == [{"customer": "cus_1", "balance": CREDITS_PER_UNIT}]


def test_a_plain_invoice_grants_by_the_unit_with_no_api_key(stripe_harness):
    harness = stripe_harness(app, api_key=None)
    invoice = t.invoice(lines=[t.line(quantity=3), t.line("price_other")])
    assert harness.deliver(t.event("invoice.paid", invoice)).state == "processed"
    assert harness.items("credits") == [{"customer": "cus_1", "balance": 4 * CREDITS_PER_UNIT}]
    assert (len(harness.sent("receipt")), harness.stripe.requests) == (1, [])


def test_credits_follow_the_money_and_only_a_purchase_has_a_receipt(stripe_harness):
    harness = stripe_harness(app)
    stripe = harness.stripe
    stripe.price("seat", 1000, interval="month")
    stripe.price("pack", 1000)
    plan = stripe.subscribe("seat")
    stripe.change_plan(plan, quantity=3)
    stripe.change_plan(plan, quantity=2)
    stripe.refund(stripe.buy("pack", invoice=True), 400)

    assert harness.items("credits") == [{"customer": "cus_1", "balance": 1000 + 300}]
    assert [each.body["credits"] for each in harness.sent("receipt")] == [500, 1000, 500]


def test_the_starter_passes_the_exactly_once_check():
    events = [
        t.event("customer.subscription.deleted", t.subscription(status="canceled")),
        t.event("invoice.paid", t.invoice()),
    ]
    ignore = ["version", "last_event_id", "subscription-states"]
    tables = t.check_exactly_once(app, events, ignore=ignore)["tables"]
    assert tables["subscriptions"]["cus_1/prod_1"]["status"] == "canceled"
    assert tables["credits"]["cus_1"]["balance"] == CREDITS_PER_UNIT


def test_every_public_event_that_the_starter_handles_finishes_or_asks_for_an_api_key(
    stripe_harness,
):
    harness = stripe_harness(app, api_key=None)
    types = [each for spec in app.operations.values() for each in spec.outline.types]
    handled = [event for event in public_events("*/*.json") if matches(types, event["type"])]
    assert handled
    for number, event in enumerate(handled):
        row = harness.deliver(event | {"id": f"evt_{number}", "livemode": False})
        assert is_as_far_as_it_gets(event, row.state, row.error and row.error.error_class), row


def test_six_public_events_end_in_one_state_for_all_720_orders(six):
    expected = decide(six)
    [row] = expected.values()
    assert (row["status"], row["last_event_id"]) == ("canceled", six[-1]["id"])
    assert all(decide(order) == expected for order in permutations(six))


def test_the_five_before_the_cancellation_end_in_one_state_too(six):
    for order in permutations(six[:5]):
        [row] = decide(order).values()
        assert (row["status"], row["last_event_id"]) == ("active", six[4]["id"])


@sized("step", 719, 1)
def test_the_orders_through_the_real_pipeline(six, in_process, step):
    """Each order is a customer of its own, in one inbox."""
    stepper, orders = in_process(app), list(permutations(six))[::step]
    for number, order in enumerate(orders):
        for event in order:
            theirs = {"object": event["data"]["object"] | {"customer": f"cus_{number}"}}
            event_id = f"{event['id']}-{number}"
            stepper.post(event | {"id": event_id, "data": event["data"] | theirs})
            stepper.consume(event_id)
        assert stepper.row(event_id).state == "processed"

    ends = [
        row
        | {
            "customer": None,
            "owner": None,
            "version": None,
            "last_event_id": row["last_event_id"].split("-")[0],
        }
        for row in stepper.items("subscriptions")
    ]
    assert ends == [ends[0]] * len(orders)
    assert (ends[0]["status"], ends[0]["last_event_id"]) == ("canceled", six[-1]["id"])
    assert set(stepper.rows().values()) == {"processed"}
