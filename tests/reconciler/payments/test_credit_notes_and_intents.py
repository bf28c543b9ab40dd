"""Backfill, `fulfil`, `verify` and the daily check, on money that is no plain sale or refund."""

import json
from datetime import timedelta
from math import inf

import pytest

from stripe_inbox import Skip
from stripe_inbox._verify.daily import DailyCheck
from tests.support.credits import credits_app, days_ago, outcomes, plain_app
from tests.support.invoicing import Invoicing
from tests.support.payments import ACACIA, BASIL
from tests.verify.test_daily import check


def billing_of(shop, **options):
    return Invoicing(shop.stripe, **{"start": days_ago(2)} | options)


def pro_invoice(pay, **options):
    return pay.bill(pay.item("price_pro"), **options)


def refuse_credit_notes(shop):
    shop.stripe.fail(403, times=inf, path="/v1/credit_notes")


@pytest.fixture
def with_intents(business):
    return business(credits_app(worth=lambda event: 1000, intents=True))


@pytest.mark.parametrize("version", [BASIL, ACACIA])
@pytest.mark.parametrize("by_id", [True, False])
def test_a_backfill_brings_an_invoice_s_credit_notes(shop, version, by_id):
    pay = billing_of(shop, version=version)
    invoice = pro_invoice(pay, paid=False)
    voided = pay.credit_note(invoice, 400)
    shop.hear_of(voided)  # and not that it was voided
    pay.void(voided, invoice)
    pay.credit_note(invoice, 1000)
    pay.pay(invoice)
    pay.credit_note(invoice, 1000, to="refund")

    for _ in range(2):
        totals = shop.backfill("credits", *[invoice.id] * by_id)
        assert shop.balances() == {"cus_1": 1000}
    assert outcomes(totals) == {"already_done": 5}


@pytest.mark.parametrize("how", ["since", "cut-over", "id"])
def test_a_credit_note_that_is_older_than_the_span_comes_with_its_invoice(business, how):
    shop = business() if how == "since" else business(cut_over=days_ago(1))
    pay = billing_of(shop)
    invoice = pro_invoice(pay, paid=False)
    pay.credit_note(invoice, 3000)
    pay.pay(invoice, at=days_ago(0.5))

    since = days_ago(1) if how == "since" else None
    shop.backfill("credits", *[invoice.id] * (how == "id"), since=since)

    assert shop.balances() == {"cus_1": 500}


def test_an_invoice_brings_the_refunds_of_each_of_its_payments(shop):
    pay = billing_of(shop)
    invoice = pro_invoice(pay)
    second = pay.overpay(invoice)
    pay.refund(invoice), pay.refund(second, 1000)

    assert outcomes(shop.backfill("credits", invoice.id)) == {"run": 3}
    assert shop.balances() == {"cus_1": 1500}


@pytest.mark.parametrize("version", [BASIL, ACACIA])
@pytest.mark.parametrize("by_id", [True, False])
def test_a_backfill_grants_bare_intents_and_captured_holds_once(with_intents, version, by_id):
    shop, pay = with_intents, billing_of(with_intents, version=version)
    bare, held = pay.payment_intent(customer="cus_bare"), pay.hold(customer="cus_held")
    refund = pay.refund(bare, 300)
    pay.capture(held, 600), pay.hold(customer="cus_not_captured")

    shop.backfill("credits", *[bare.id, held.id] * by_id)
    assert shop.balances() == {"cus_bare": 700, "cus_held": 600}
    shop.hear_of(bare, refund, held)
    assert shop.balances() == {"cus_bare": 700, "cus_held": 600}


def test_fulfil_grants_a_bare_intent_and_waits_for_a_capture(with_intents):
    shop, pay = with_intents, billing_of(with_intents)
    bare, held = pay.payment_intent(customer="cus_bare"), pay.hold(customer="cus_held")

    assert [shop.fulfil(each.id).state for each in (bare, held)] == ["done", "pending"]
    pay.capture(held, 600)
    assert shop.fulfil(held.id).done
    assert shop.balances() == {"cus_bare": 1000, "cus_held": 600}


def test_nobody_is_called_for_money_that_took_effect(with_intents):
    shop, pay = with_intents, billing_of(with_intents)
    invoice, written_off = pro_invoice(pay), pro_invoice(pay, paid=False)
    pay.overpay(invoice)
    pay.credit_note(invoice, 500, to="refund")
    pay.void(pay.credit_note(written_off, 100), written_off), pay.credit_note(written_off)
    pay.prevented_dispute(pay.checkout(), withdrawn=True)
    pay.prevented_dispute(pay.payment_intent(), withdrawn=False)
    pay.capture(pay.hold(), 600), pay.hold()
    for event in pay.events:
        shop.deliver(event)

    report = shop.verify()
    assert (report["ok"], report["payments"], report["left_out"]["objects"]) == (True, [], [])
    assert check(shop).findings == {}


def test_a_lost_credit_note_or_prevented_dispute_is_found(shop):
    pay = billing_of(shop)
    shop.hear_of(invoice := pro_invoice(pay))
    lost = pay.credit_note(invoice, 500), pay.prevented_dispute(invoice, 500, withdrawn=True)

    assert check(shop).findings.keys() == {each.id for each in lost}
    assert shop.states() == {invoice.id: "done"} | {each.id: "missing" for each in lost}


def test_the_daily_check_asks_for_a_new_kind_only_from_when_it_is_taken(business):
    shop = business(credits_app(credit_notes=False))
    pay = billing_of(shop)
    shop.hear_of(invoice := pro_invoice(pay))
    pay.credit_note(invoice, 500)
    check(shop)

    shop.deploy(credits_app())
    assert check(shop).findings == {}
    lost = pay.credit_note(invoice, 500, at=shop.clock.now() + timedelta(minutes=1))
    shop.advance(timedelta(days=1))
    assert check(shop).findings.keys() == {lost.id}


def test_a_skip_of_a_lost_dispute_still_counts(business):
    app = plain_app()

    @app.operation("take", on="charge.dispute.closed", key=lambda event: event.id, fulfils=True)
    def take(event, op):
        raise Skip("Too small to chase.")

    shop = business(app)
    shop.hear_of(lost := shop.pay.dispute(shop.pay.checkout(), status="lost"))

    assert shop.states() == {lost.id: "skipped"}


def test_a_key_that_may_not_read_credit_notes_checks_the_rest_and_says_so(shop):
    refuse_credit_notes(shop)
    shop.hear_of(shop.pay.checkout(at=days_ago(1)))
    report = shop.verify()
    unheard = shop.pay.checkout()
    daily = check(shop)

    assert (report["ok"], report["left_out"]["objects"]) == (
        True,
        ["credit_note"],
    )
    assert (daily.off, daily.findings.keys()) == (None, {unheard.id})
    for said in (report["not_checked"], daily.not_checked):
        assert "permission for Credit Notes" in said["credit_note"]


@pytest.mark.parametrize("by_id", [True, False])
def test_with_such_a_key_only_an_invoice_that_has_credit_notes_waits(shop, by_id):
    pay = billing_of(shop)
    plain, credited = pro_invoice(pay), pro_invoice(pay)
    pay.credit_note(credited, 500)
    refuse_credit_notes(shop)

    totals = shop.backfill("credits", *[plain.id, credited.id] * by_id)

    assert outcomes(totals) == {"run": 1, "needs_permission": 1}
    assert shop.balances() == {"cus_1": 2000}


def test_with_such_a_key_an_event_waits_only_if_it_must_read_the_note(shop):
    pay = billing_of(shop)
    refuse_credit_notes(shop)
    shop.hear_of(invoice := pro_invoice(pay), pay.credit_note(invoice, 1000, to="refund"))
    [long] = pay.credit_note(invoice, 1000).events
    long["data"]["object"]["lines"]["has_more"] = True

    row = shop.deliver(long)

    assert (row.state, shop.balances()) == ("retrying", {"cus_1": 1500})
    assert "permission for Credit Notes" in str(shop.exceptions[-1])


def test_version_0_2_0_can_read_what_the_daily_check_stores(shop):
    DailyCheck(not_checked={"credit_note": "why"}).save(shop.runtime.control)
    fields = json.loads(shop.runtime.control.read("payments")["text"])

    assert fields.keys() == {"off", "error", "due_since", "current", "last", "findings"}
