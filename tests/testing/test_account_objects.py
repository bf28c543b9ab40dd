"""The objects and events that the stand-in account makes, with no inbox."""

from collections import defaultdict
from datetime import UTC, datetime

import pytest

from stripe_inbox import testing
from stripe_inbox._clients.stripe import known_event_types
from stripe_inbox.errors import ConfigurationError
from tests.support.recorded import recorded_objects


@pytest.fixture
def stripe():
    with testing.FakeStripe(testing.SimulatedClock(datetime(2026, 1, 31, tzinfo=UTC))) as fake:
        fake.price("basic", 1000, interval="month")
        fake.price("pro", 4000, interval="month")
        fake.price("yearly", 10000, interval="year")
        fake.price("pack", 500)
        fake.price("custom", None)
        yield fake


def lines_of(invoice):
    return invoice["lines"]["data"]


def day(seconds):
    return f"{datetime.fromtimestamp(seconds, UTC):%F}"


def events_of_every_step(stripe):
    with stripe.losing_webhooks() as events:
        stripe.subscribe("basic", trial_days=7, owner="ann")
        stripe.renew()
        stripe.advance(days=3)
        stripe.change_plan(price="pro", payment="declined")
        stripe.pay()
        stripe.credit_note(amount=100, refund=True)
        stripe.credit_note(amount=100)
        stripe.cancel(prorate=True)
        stripe.subscribe("yearly", payment="debit")
        stripe.fail_debit()
        stripe.cancel(at_period_end=True)
        stripe.refund(stripe.buy("custom", amount=700, invoice=True))
        stripe.dispute(stripe.top_up(900), outcome="won")
    return events


def test_every_event_is_of_a_type_that_stripe_has(stripe):
    types = {each["type"] for each in events_of_every_step(stripe)}
    assert len(types) > 25
    assert types <= set(known_event_types())


def fields_of(value, path, found):
    """Note the types of each field, by its path from the nearest object that has a kind."""
    if isinstance(value, list):
        for each in value:
            fields_of(each, path, found)
    elif isinstance(value, dict) and not path.endswith("metadata"):
        path = value["object"] if value.get("object", "list") != "list" else path
        for name, each in value.items():
            types = found[f"{path}.{name}"]
            types |= set() if each is None else {type(each)}
            if isinstance(each, dict) and "id" in each:
                types.add(str)  # the recording expanded it
            fields_of(each, f"{path}.{name}", found)


def test_its_fields_have_the_names_and_types_of_recorded_ones(stripe):
    ours, recorded = defaultdict(set), defaultdict(set)
    fields_of([each["data"]["object"] for each in events_of_every_step(stripe)], "", ours)
    fields_of(recorded_objects("pay-rails/*.json"), "", recorded)
    # Where a parent was never recorded, or only as null, there is nothing to hold a field against.
    parents = {path.rpartition(".")[0] for path in recorded}
    compared = {path for path in ours if path.rpartition(".")[0] in parents}
    assert len(compared) > 200
    assert sorted(compared - recorded.keys()) == []
    assert {p: ours[p] for p in compared if recorded[p] and ours[p] - recorded[p]} == {}


def test_periods_are_calendar_months_from_the_anchor(stripe):
    stripe.subscribe("basic")
    with stripe.losing_webhooks("invoice.paid") as renewals:
        stripe.advance(months=3)
    invoices = [each["data"]["object"] for each in renewals]
    starts = ["2026-02-28", "2026-03-31", "2026-04-30"]
    assert [day(lines_of(each)[0]["period"]["start"]) for each in invoices] == starts
    assert [day(each["created"]) for each in invoices] == starts


def test_a_downgrade_that_waits_is_billed_with_the_renewal(stripe):
    first = stripe.get(stripe.subscribe("pro", quantity=2)["latest_invoice"])
    stripe.advance(days=14)
    assert stripe.change_plan(price="basic", bill="with_renewal")["latest_invoice"] == first["id"]
    renewal = stripe.renew()
    assert [each["amount"] for each in lines_of(renewal)] == [-4000, 1000, 2000]
    details = lines_of(renewal)[0]["parent"]["subscription_item_details"]["proration_details"]
    credited = {"invoice": first["id"], "invoice_line_items": [lines_of(first)[0]["id"]]}
    assert details["credited_items"] == credited
    assert (renewal["total"], renewal["amount_paid"]) == (-1000, 0)
    assert stripe.renew()["amount_paid"] == 1000  # the balance pays the other half


def test_a_new_interval_starts_a_new_period_at_once(stripe):
    stripe.subscribe("basic")
    stripe.advance(days=14)
    invoice = stripe.get(stripe.change_plan(price="yearly", bill="with_renewal")["latest_invoice"])
    ends = [(each["amount"], day(each["period"]["end"])) for each in lines_of(invoice)]
    assert ends == [(-500, "2026-02-28"), (10000, "2027-02-14")]


def test_a_subscriber_stays_on_a_price_whose_lookup_key_has_moved(stripe):
    stripe.subscribe("basic")
    dearer = stripe.price("basic", 1200, interval="month")
    assert (dearer["product"], stripe.get("price_basic")["lookup_key"]) == ("prod_basic", None)
    assert stripe.renew()["total"] == 1000
    assert stripe.get(stripe.subscribe("basic")["latest_invoice"])["total"] == 1200


def test_a_subscription_that_ends_with_its_period_is_not_billed_again(stripe):
    subscription = stripe.subscribe("basic")
    stripe.cancel(at_period_end=True)
    stripe.advance(months=2)
    ended = stripe.get(subscription)
    assert (ended["status"], day(ended["ended_at"])) == ("canceled", "2026-02-28")
    assert ended["latest_invoice"] == subscription["latest_invoice"]


def test_without_a_clock_to_move_only_the_periods_go_ahead():
    with testing.FakeStripe() as stripe:
        stripe.price("basic", 1000, interval="month")
        stripe.subscribe("basic")
        renewal = stripe.renew()
    assert renewal["created"] <= datetime.now(UTC).timestamp()
    assert lines_of(renewal)[0]["period"]["start"] > renewal["created"] + 27 * 86400


@pytest.mark.parametrize(
    ("step", "remedy"),
    [
        (lambda s: s.buy("typo"), "Make it first"),
        (lambda s: s.buy("basic"), "Subscribe to it"),
        (lambda s: s.buy("custom"), "Give an amount"),
        (lambda s: s.buy("pack", amount=5), "Leave out the amount"),
        (lambda s: s.buy("pack", quantity=0), "whole number"),
        (lambda s: s.buy("pack", payment="cash"), "one of"),
        (lambda s: s.subscribe("pack"), "Buy it"),
        (lambda s: s.top_up(9.99), "whole number"),
        (lambda s: s.renew(), "Subscribe first"),
        (lambda s: s.refund(), "Make one first"),
        (lambda s: s.refund("in_typo"), "Use an id"),
        (lambda s: s.credit_note(), "buy with an invoice"),
        (lambda s: s.close_dispute(outcome="won"), "Dispute a payment first"),
    ],
)
def test_a_step_that_cannot_be_taken_names_the_remedy_and_sends_nothing(stripe, step, remedy):
    with stripe.losing_webhooks() as events, pytest.raises(ConfigurationError, match=remedy):
        step(stripe)
    assert events == []
