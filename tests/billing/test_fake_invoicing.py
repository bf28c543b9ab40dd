"""The invoices that the tests of `grants` are built on add up as Stripe's do."""

from datetime import UTC, datetime

import pytest
import stripe as sdk

from stripe_inbox import billing, testing
from tests.support.invoicing import Invoicing
from tests.support.payments import ACACIA, BASIL


def amounts(purchase):
    return [line["amount"] for line in purchase.invoice["lines"]["data"]], purchase.invoice["total"]


@pytest.mark.parametrize("version", [BASIL, ACACIA])
def test_only_a_prorations_amount_is_after_the_discount(fake, version):
    plan = Invoicing(fake, version=version).plan("price_basic", coupon=50, tax=20)
    upgrade = plan.change("price_pro", after=1 / 2)

    assert (amounts(plan.first), amounts(upgrade)) == (([1000], 600), ([-250, 1000], 900))
    lines = plan.first.invoice["lines"]["data"] + upgrade.invoice["lines"]["data"]
    assert [billing.is_proration(line) for line in lines] == [False, True, True]
    details = lines[1]["parent"]["subscription_item_details"] if version == BASIL else lines[1]
    credited = {"invoice": plan.first.id, "invoice_line_items": [lines[0]["id"]]}
    assert details["proration_details"] == {"credited_items": credited}


def test_a_negative_total_pays_the_next_invoice(fake):
    plan = Invoicing(fake).plan("price_pro")
    downgrade, renewal = plan.change("price_basic", after=1 / 2), plan.renew()

    assert amounts(downgrade) == ([-2000, 500], -1500)
    paid = [renewal.invoice[name] for name in ("starting_balance", "ending_balance", "amount_paid")]
    assert (paid, renewal.invoice["status"], renewal.intent) == ([-1500, -500, 0], "paid", None)


def test_a_period_returns_to_its_anchor_after_a_short_month(fake):
    plan = Invoicing(fake, start=datetime(2026, 1, 31, tzinfo=UTC)).plan("price_basic")
    period = plan.renew().lines[0]["period"]

    assert [f"{datetime.fromtimestamp(at, UTC):%d %b}" for at in period.values()] == [
        "28 Feb",
        "31 Mar",
    ]


def test_invoices_and_credit_notes_have_only_fields_that_the_sdk_knows(fake):
    stripe = Invoicing(fake)
    invoice = stripe.plan("price_basic", coupon=25, tax=21).change("price_pro", after=1 / 2)
    note = stripe.credit_note(invoice, lines={1: 500}, to="refund").object

    for found, kind in [
        (invoice.invoice, sdk.Invoice),
        (invoice.invoice["lines"]["data"][0], sdk.InvoiceLineItem),
        (note, sdk.CreditNote),
        (note["lines"]["data"][0], sdk.CreditNoteLineItem),
        (note["refunds"][0], sdk.CreditNote.Refund),
    ]:
        assert found.keys() <= kind.__annotations__.keys()
    assert (note["lines"]["data"][0]["amount"], note["total"]) == (500, 605)


def test_the_credit_note_builder_fits_the_invoice_builder():
    invoice = testing.invoice()
    note = testing.credit_note(lines={"il_in_1_1": 400}, refund="re_1")

    assert (note["invoice"], note["total"]) == (invoice["id"], 400)
    assert note["lines"]["data"][0]["invoice_line_item"] == invoice["lines"]["data"][0]["id"]
    assert note["refunds"] == [{"refund": "re_1", "amount_refunded": 400}]
