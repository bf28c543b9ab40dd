"""Money that reaches an invoice by another way: a second payment, or an intent that was bare."""

from datetime import timedelta

import pytest

from stripe_inbox import billing
from stripe_inbox import testing as t
from tests.billing.till import only
from tests.support.credits import Business, credits_app
from tests.support.invoicing import Invoicing
from tests.support.payments import bought


def test_paying_a_refunded_invoice_again_gives_its_credits_back_once(any_till):
    till, pay = any_till, Invoicing(any_till.stripe)
    till.open(owner=None)
    invoice = pay.plan("price_pro").first
    till.deliver(invoice, pay.refund(invoice))
    till.stripe.requests.clear()

    till.deliver(second := pay.overpay(invoice))
    till.again(second)

    changes = [(each.reason, each.amount) for each in till.changes]
    assert changes == [("purchase", 2000), ("refund", -2000), ("correction", 2000)]
    assert (till.balances(), till.stripe.requests) == ({"cus_1": 2000}, [])


def test_overpaying_an_invoice_that_an_earlier_operation_granted_moves_nothing(till):
    pay = Invoicing(till.stripe)
    till.open_plain(old={"on": billing.invoice_paid()})
    till.deliver(invoice := pay.plan("price_pro").first)
    till.open(owner=None, formerly="old")

    row = till.send(only(pay.overpay(invoice), "invoice.overpaid"))

    assert (row.state, till.balances()) == ("processed", {"old": 7})


def selling_top_ups(worth_of_intent):
    def worth(event):
        return worth_of_intent if event.object["object"] == "payment_intent" else 2000

    return Business(credits_app(intents=True, worth=worth))


def test_an_abandoned_checkout_holds_a_top_up_for_five_minutes_at_most():
    with selling_top_ups(500) as shop:
        abandoned = {"mode": "subscription", "status": "open", "created": shop.pay.now}
        shop.stripe.add(t.checkout_session("cs_abandoned", **abandoned))

        shop.hear_of(shop.pay.payment_intent(1000))
        shop.advance(timedelta(minutes=4))
        assert shop.balances() == {}
        shop.advance(timedelta(minutes=3))
        assert shop.balances() == {"cus_1": 500}


@pytest.mark.parametrize("worth_of_intent", [500, 0])
@pytest.mark.parametrize("subscription", ["sub_1", None])
def test_an_invoice_replaces_what_its_intent_granted_while_it_was_bare(
    subscription, worth_of_intent
):
    with selling_top_ups(worth_of_intent) as shop:
        intent = shop.pay.payment_intent(4000)
        shop.hear_of(intent, shop.pay.refund(intent, 1000))
        assert shop.balances().get("cus_1", 0) == worth_of_intent * 3 // 4

        reason = "subscription_create" if subscription else "manual"
        invoice = t.invoice(
            subscription=subscription, lines=[bought("price_pro")], billing_reason=reason
        )
        shop.stripe.add(t.invoice_payment(payment_intent=intent.id, amount_paid=4000))
        shop.deliver(t.event("invoice.paid", shop.stripe.add(invoice)))
        assert shop.balances() == {"cus_1": 1500}

        shop.hear_of(shop.pay.refund(intent, 1000))
        assert shop.balances() == {"cus_1": 1000}
        assert {row.state for row in shop.rows()} == {"processed"}
