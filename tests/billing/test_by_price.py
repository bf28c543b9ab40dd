import json

import pytest

from stripe_inbox import Event, Reject, billing
from stripe_inbox import testing as t
from stripe_inbox._clients.stripe import StripeGateway
from stripe_inbox._core.envelope import Envelope
from stripe_inbox.errors import ConfigurationError
from tests.billing.till import only
from tests.support.payments import ACACIA, BASIL, WORTH, Payments, bought, prorated
from tests.support.recorded import recorded_objects


@pytest.fixture
def worth_of(fake):
    def worth_of(event, table=WORTH):
        gateway = StripeGateway(lambda: fake.api_key, fake.url)
        return billing.by_price(table)(Event(Envelope.parse(json.dumps(event).encode()), gateway))

    return worth_of


@pytest.mark.parametrize("version", [BASIL, ACACIA])
@pytest.mark.parametrize(
    ("lines", "extra", "worth"),
    [
        ([bought()], 200, 500),
        ([bought()], -1000, 500),
        ([bought(quantity=3), bought("price_pro")], 0, 3500),
        ([bought()] * 25, 0, 12500),
        ([bought(quantity_decimal="1.5")], 0, 750),
        ([bought(amount=0)], 0, 0),
        ([bought("price_free", quantity=2)], 0, 20),
        ([bought("price_mug", amount=900), bought()], 0, 500),
        ([prorated("price_basic", -500), prorated("price_pro", 2000)], 0, 750),
        ([prorated("price_pro", -2000), prorated("price_basic", 500)], 0, -750),
        ([prorated("price_free", 0), prorated("price_pro", 4000)], 0, 2000),
        ([prorated("price_basic", 1500, quantity=3)], 0, 750),
        ([prorated("price_basic", 333), prorated("price_basic", 333)], 0, 333),
        ([prorated("price_basic", 333)], 0, 167),
        ([prorated("price_basic", -333)], 0, -166),
        ([bought(amount=-1000)], 0, -500),
    ],
)
def test_an_invoices_lines_are_added_up(fake, worth_of, version, lines, extra, worth):
    pay = Payments(fake, version=version)
    pay.price("price_free", 0)
    paid = only(pay.invoice(*lines, extra=extra), "invoice.paid")
    assert worth_of(paid, WORTH | {"price_free": 10, "price_mug": 0}) == worth


def test_a_sessions_line_counts_though_a_coupon_paid_for_it(fake, worth_of):
    pack = Payments(fake).checkout(bought(quantity=2, amount=0, amount_subtotal=2000))
    assert worth_of(pack.events[-1]) == 1000


def test_a_proration_is_a_share_of_the_price_in_its_own_currency_and_package(fake, worth_of):
    pay = Payments(fake, currency="jpy")
    pay.price("price_basic", 1000, currency="usd", currency_options={"jpy": {"unit_amount": 150}})
    pay.price("price_pro", 4000, transform_quantity={"divide_by": 5})
    assert worth_of(pay.invoice(prorated("price_basic", 75)).events[-1]) == 250
    assert worth_of(pay.invoice(prorated("price_pro", 2000, 5)).events[-1]) == 5000


@pytest.mark.parametrize(
    ("name", "worth"),
    [
        ("can_swap_a_subscription.07", 500),
        ("can_swap_a_subscription.13", 5500),
        ("can_swap_and_invoice_a_subscription.15", 0),
        ("allows_subscription_quantities.07", 5000),
        ("trial_period_options.13", 0),
        ("subscription_and_one_time_charge.07", 100),
    ],
)
def test_recorded_invoices(fake, worth_of, name, worth):
    for subscription in recorded_objects("pay-rails/*can_swap_a*.subscription.json"):
        fake.add(subscription["items"]["data"][0]["price"])
    [invoice] = recorded_objects(f"pay-rails/test_stripe_{name}.invoice.json")
    shirt = "price_1ILVZaKXBGcbgpbZQ26kgXWG"
    table = {"small-monthly": 500, "small-annual": 6000, "default": 100, shirt: 0}
    assert worth_of(t.event("invoice.paid", invoice), table) == worth


def test_a_recorded_change_of_plan_and_a_refund_of_it(till):
    till.open(owner=None, worth={"small-monthly": 500, "small-annual": 6000})
    found = recorded_objects("pay-rails/*can_swap_a_subscription.*.json")
    for each in found:
        till.stripe.add(each["items"]["data"][0]["price"] if "items" in each else each)
    till.deliver(*(t.event("invoice.paid", each) for each in found if each["object"] == "invoice"))
    *_, charge = (each for each in found if each["object"] == "charge")
    links = {"charge": charge["id"], "payment_intent": charge["payment_intent"]}
    till.deliver(t.event("refund.created", t.refund(amount=11250, **links)))
    assert [change.amount for change in till.changes] == [500, 5500, -2750]


def test_what_cannot_be_worked_out_needs_a_person(fake, worth_of):
    pay = Payments(fake)
    pay.price("price_pro", None, billing_scheme="tiered")
    with pytest.raises(Reject, match="no single amount"):
        worth_of(pay.invoice(prorated("price_pro", 2000)).events[-1])
    with pytest.raises(Reject, match="A line has no price"):
        worth_of(pay.invoice(bought(pricing=None)).events[-1])


def test_an_unknown_price_is_dead_until_it_is_listed_and_replayed(till):
    pack = till.pay.checkout(bought(), bought("price_new", amount=1000), owner="ann")
    row = till.send(pack.events[-1])
    assert (row.state, "price_new" in row.error.message, till.committed()) == ("dead", True, set())
    till.deliver(till.pay.refund(pack, 1000))

    till.open(worth=WORTH | {"price_new": 100})
    assert (till.replay(row).state, till.balances()) == ("processed", {"ann": 300})


@pytest.mark.parametrize("table", [{}, {"price_basic": 2.5}, {"price_basic": "500"}, ["price_1"]])
def test_a_table_of_anything_but_integers_is_refused(table):
    with pytest.raises(ConfigurationError):
        billing.by_price(table)
