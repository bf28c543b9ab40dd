"""Ways that money moves, each with the credits that the customer must hold in the end.

Basic costs 1000 and is worth 500. Pro costs 4000 and is worth 2000. Both are monthly.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from stripe_inbox import billing
from tests.support.invoicing import Invoicing
from tests.support.payments import ACACIA, BASIL, bought

BASIC, PRO, SEATS, PACK, FEE = "price_basic", "price_pro", "price_seats", "price_pack", "price_fee"
WORTH = {BASIC: 500, PRO: 2000, SEATS: 500, PACK: 500, FEE: 0}
HALF = 1 / 2
BEGINNING = datetime(2025, 9, 10, 12, tzinfo=UTC)


@dataclass(frozen=True)
class Case:
    happen: Callable[[Invoicing], object]
    holds: int
    versions: tuple[str, ...]
    start: datetime
    options: dict

    def play(self, fake, version, before_step=lambda stripe: None):
        """Make it happen in the fake Stripe, and return its events."""
        stripe = Invoicing(fake, version=version, start=self.start)
        stripe.one_time_price(PACK, 1000)
        stripe.one_time_price(FEE, 4000)
        stripe.before_step = lambda: before_step(stripe)
        self.happen(stripe)
        return stripe.events

    def grants_options(self):
        return {"worth": billing.by_price(WORTH)} | self.options


CASES = {}


def holds(credits, *, versions=(BASIL, ACACIA), start=BEGINNING, **options):
    def add(happen):
        CASES[happen.__name__] = Case(happen, credits, versions, start, options)

    return add


def cancelled_half_way(stripe, **terms):
    plan = stripe.plan(PRO, **terms)
    plan.cancel(after=HALF)
    return plan.first


def upgraded_half_way(stripe, **terms):
    plan = stripe.plan(BASIC, **terms)
    return plan, plan.change(PRO, after=HALF)


def basic_with_a_fee(stripe):
    return stripe.plan(BASIC, items=[stripe.item(FEE)]).first


def open_pro_invoice(stripe):
    return stripe.plan(PRO, paid=False).first


# Prorations


@holds(1000)
def a_proration_names_a_line_that_its_invoice_lacks(stripe):
    plan = stripe.plan(PRO)
    plan._paid_by["invoice_line_items"] = ["sli_of_an_older_api_version"]
    plan.cancel(after=HALF)


@holds(1000)
def unused_time_is_refunded(stripe):
    stripe.refund(cancelled_half_way(stripe), 2000)


@holds(0)
def everything_is_refunded_after_a_cancellation(stripe):
    stripe.refund(cancelled_half_way(stripe), 4000)


@holds(1000)
def unused_time_is_refunded_with_its_tax_and_discount(stripe):
    stripe.refund(cancelled_half_way(stripe, coupon=25, tax=20), 1800)


@holds(0)
def unused_time_is_refunded_and_the_rest_disputed(stripe):
    stripe.refund(first := cancelled_half_way(stripe), 2000)
    stripe.dispute(first, 2000, status="lost")


@holds(1250)
def a_downgrade_is_refunded(stripe):
    plan = stripe.plan(PRO)
    plan.change(BASIC, after=HALF)
    stripe.refund(plan.first, 1500)


@holds(0)
def everything_is_refunded_after_a_downgrade(stripe):
    plan = stripe.plan(PRO)
    plan.change(BASIC, after=HALF)
    stripe.refund(plan.first)


@holds(1750)
def a_downgrade_pays_the_next_month(stripe):
    plan = stripe.plan(PRO)
    plan.change(BASIC, after=HALF)
    plan.renew()


@holds(2000)
def a_proration_credits_an_unpaid_renewal(stripe):
    plan = stripe.plan(PRO)
    plan.renew(paid=False)
    plan.cancel(after=HALF)


@holds(3000)
def the_renewal_that_a_proration_credits_is_paid_late(stripe):
    plan = stripe.plan(PRO)
    renewal = plan.renew(paid=False)
    plan.cancel(after=HALF)
    stripe.pay(renewal)


@holds(1250)
def an_upgrade_under_a_coupon(stripe):
    upgraded_half_way(stripe, coupon=50)


@holds(1250)
def an_upgrade_under_a_coupon_for_everything(stripe):
    upgraded_half_way(stripe, coupon=100)


@holds(1250, start=datetime(2026, 1, 31, tzinfo=UTC))
def an_upgrade_under_a_coupon_in_a_period_that_february_cuts_short(stripe):
    upgraded_half_way(stripe, coupon=50)


@holds(3250)
def a_coupon_ends_before_the_upgrade_that_it_lowered_is_billed(stripe):
    plan = stripe.plan(BASIC, coupon=50)
    plan.change(PRO, after=HALF, invoice=False)
    plan.coupon = 0
    plan.renew()


@holds(0)
def a_proration_gives_back_more_than_was_paid_and_all_is_refunded(stripe):
    plan = stripe.plan(PRO, coupon=50)
    plan.coupon = 0
    plan.change(BASIC, after=HALF)
    stripe.refund(plan.first)


@holds(2750)
def tiered_seats_are_added_and_billed_with_the_renewal(stripe):
    plan = stripe.plan(SEATS, 2)
    plan.change(SEATS, 3, after=HALF, invoice=False)
    plan.renew()


@holds(1375)
def lines_credit_their_own_invoice(stripe):
    plan = stripe.plan(BASIC)
    plan.change(PRO, after=HALF, invoice=False)
    plan.change(BASIC, after=3 / 4, invoice=False)
    plan.renew()


@holds(750)
def an_upgrade_is_cancelled_at_three_quarters(stripe):
    plan, _ = upgraded_half_way(stripe)
    plan.cancel(after=3 / 4)


@holds(750)
def the_first_invoice_is_refunded_after_an_upgrade(stripe):
    plan, _ = upgraded_half_way(stripe)
    stripe.refund(plan.first)


@holds(500)
def an_upgrade_is_refunded(stripe):
    _, upgrade = upgraded_half_way(stripe)
    stripe.refund(upgrade)


@holds(0)
def an_upgrade_and_the_first_invoice_are_refunded(stripe):
    plan, upgrade = upgraded_half_way(stripe)
    stripe.refund(plan.first)
    stripe.refund(upgrade)


@holds(0)
def everything_is_refunded_after_prorations_that_were_rounded(stripe):
    plan = stripe.plan(BASIC, coupon=50, tax=21)
    plan.change(BASIC, 2, after=0, invoice=False)
    plan.cancel(after=0.464)
    stripe.refund(plan.first)


# Credit notes


@holds(0)
def a_credit_note_cancels_an_open_invoice(stripe):
    stripe.credit_note(open_pro_invoice(stripe), lines={0: 4000})


@holds(1500)
def a_credit_note_lowers_an_open_invoice(stripe):
    stripe.credit_note(invoice := open_pro_invoice(stripe), 1000)
    stripe.pay(invoice)


@holds(2000)
def a_credit_note_to_the_balance_pays_the_next_month(stripe):
    plan = stripe.plan(PRO)
    stripe.credit_note(plan.first, lines={0: 4000})
    plan.renew()


@holds(2000)
def a_credit_note_is_voided_and_the_invoice_paid(stripe):
    invoice = open_pro_invoice(stripe)
    stripe.void(stripe.credit_note(invoice, 1000), invoice)
    stripe.pay(invoice)


@holds(1500)
def a_credit_note_and_its_refund_are_one(stripe):
    stripe.credit_note(stripe.plan(PRO, coupon=25, tax=20).first, lines={0: 1000}, to="refund")


@holds(1000)
def a_credit_note_is_paid_out_of_band(stripe):
    stripe.credit_note(stripe.plan(PRO).first, 2000, to="out_of_band")


@holds(2000)
def a_credit_notes_refund_fails(stripe):
    note = stripe.credit_note(stripe.plan(PRO).first, lines={0: 4000}, to="refund")
    stripe.change(note.refund, "failed")


@holds(0)
def a_credit_note_refunds_everything_after_a_cancellation(stripe):
    stripe.credit_note(cancelled_half_way(stripe), lines={0: 4000}, to="refund")


@holds(1000)
def a_credit_note_refunds_the_unused_time(stripe):
    stripe.credit_note(cancelled_half_way(stripe), lines={0: 2000}, to="refund")


@holds(1000)
def a_credit_note_refunds_a_pack_and_not_the_unused_time(stripe):
    invoice = cancelled_half_way(stripe, items=[stripe.item(PACK)])
    stripe.credit_note(invoice, lines={1: 1000}, to="refund")


@holds(500)
def a_credit_note_refunds_a_fee(stripe):
    stripe.credit_note(basic_with_a_fee(stripe), lines={1: 4000}, to="refund")


@holds(0)
def a_credit_note_refunds_a_fee_and_the_rest_is_refunded(stripe):
    stripe.credit_note(invoice := basic_with_a_fee(stripe), lines={1: 4000}, to="refund")
    stripe.refund(invoice, 1000)


# How an invoice was paid


@holds(1750)
def the_card_paid_a_quarter_and_half_of_that_is_refunded(stripe):
    stripe.balances["cus_1"] = 3000
    stripe.refund(stripe.plan(PRO).first, 500)


@holds(2000, versions=(BASIL,))  # before basil, an invoice has one payment
def an_overpayment_is_refunded(stripe):
    stripe.refund(stripe.overpay(stripe.plan(PRO).first))


@holds(2000, versions=(BASIL,))
def a_refunded_invoice_is_paid_again(stripe):
    stripe.refund(invoice := stripe.plan(PRO).first)
    stripe.overpay(invoice)


@holds(0)
def an_invoice_whose_amount_due_is_below_its_total_is_refunded(stripe):
    stripe.refund(stripe.invoice(bought(PRO), extra=800, amount_due=4000))


@holds(0, versions=(BASIL,))
def both_payments_of_an_overpaid_invoice_are_refunded(stripe):
    stripe.refund(stripe.overpay(invoice := stripe.plan(PRO).first))
    stripe.refund(invoice)


@holds(0, versions=(BASIL,))  # before basil, a payment has one invoice
def one_payment_of_two_invoices_is_refunded(stripe):
    stripe.refund(stripe.pay(open_pro_invoice(stripe), stripe.plan(BASIC, paid=False).first))


@holds(1000, versions=(BASIL,))
def one_payment_of_an_invoice_and_a_fee_is_half_refunded(stripe):
    fee = stripe.bill(stripe.item(FEE), paid=False)
    stripe.refund(stripe.pay(fee, open_pro_invoice(stripe)), 4000)


@holds(500, versions=(BASIL,))
def a_credit_note_refunds_one_of_two_invoices_that_were_paid_together(stripe):
    pro = stripe.pay(open_pro_invoice(stripe), stripe.plan(BASIC, paid=False).first)
    stripe.credit_note(pro, lines={0: 4000}, to="refund")


@holds(500)
def a_credit_note_credits_the_fee_on_a_sessions_invoice(stripe):
    pack = stripe.checkout(bought(PACK, amount=1000), bought(FEE, amount=4000), invoice=True)
    pack.invoice["post_payment_credit_notes_amount"] = 0
    pack.lines = [x | {"discount_amounts": [], "taxes": []} for x in pack.invoice["lines"]["data"]]
    stripe.credit_note(pack, lines={1: 4000}, to="refund")


# Disputes


@holds(0)
def a_prevented_dispute_took_the_money(stripe):
    stripe.prevented_dispute(stripe.plan(BASIC).first, withdrawn=True)


@holds(500)
def a_prevented_dispute_took_nothing(stripe):
    stripe.prevented_dispute(stripe.plan(BASIC).first, withdrawn=False)


# Payment intents


@holds(250, intents=True, worth=lambda event: 500)
def a_bare_intent_is_half_refunded(stripe):
    stripe.refund(stripe.payment_intent(1000), 500)


@holds(0, worth=lambda event: 500)
def a_bare_intent_grants_nothing_by_default(stripe):
    stripe.refund(stripe.payment_intent(1000), 500)


@holds(300, intents=True)
def part_of_a_hold_is_captured(stripe):
    stripe.capture(stripe.hold(bought(PACK, amount=1000)), 600)


@holds(150, intents=True)
def part_of_a_hold_is_captured_and_half_of_that_refunded(stripe):
    stripe.refund(stripe.capture(stripe.hold(bought(PACK, amount=1000)), 600), 300)


@holds(100, intents=True)
def a_refund_is_as_large_as_what_the_capture_released(stripe):
    stripe.refund(stripe.capture(stripe.hold(bought(PACK, amount=1000)), 600), 400)


@holds(300, intents=True)
def part_of_a_hold_that_only_cards_take_is_captured(stripe):
    hold = stripe.hold(bought(PACK, amount=1000))
    options = {"card": {"capture_method": "manual"}, "link": None}
    hold.intent |= {"capture_method": "automatic", "payment_method_options": options}
    stripe.capture(hold, 600)


@holds(0, intents=True)
def a_hold_is_never_captured(stripe):
    stripe.hold(bought(PACK, amount=1000))


@holds(500, intents=True)
def a_subscriptions_session_invoice_and_intent_all_arrive(stripe):
    stripe.subscribe(bought(BASIC))


@holds(500, intents=True)
def a_one_off_session_its_invoice_and_its_intent_all_arrive(stripe):
    stripe.checkout(bought(PACK, amount=1000), invoice=True)
