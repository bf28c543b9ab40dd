"""`by_line`, and `by_price` by lookup key or product."""

from fractions import Fraction

import pytest

from stripe_inbox import Reject, Skip, billing
from stripe_inbox.errors import ConfigurationError
from tests.billing.bench import Bench
from tests.billing.till import only
from tests.support.invoicing import Invoicing
from tests.support.payments import ACACIA, BASIL, bought

BASIC, PRO = "price_basic", "price_pro"
A_CREDIT_A_DIME = billing.by_line(lambda line: line.unit_amount // 10)


def held(fake, worth, *happenings, **options):
    bench = Bench(fake, worth, **options)
    bench.deliver(*(event for each in happenings for event in each.events))
    return sum(bench.held().values())


@pytest.mark.parametrize("version", [BASIL, ACACIA])
def test_a_line_shows_one_unit_for_a_whole_period_before_discounts(fake, version):
    stripe, seen = Invoicing(fake, version=version), []
    fake.add({"id": "prod_1", "object": "product", "metadata": {"credits": "100"}})

    def worth(line):
        seen.append((line.price["id"], line.quantity, line.unit_amount, line.purchase["id"]))
        return int(line.product["metadata"]["credits"])

    plan = stripe.plan(BASIC, 3, coupon=50)
    upgrade = plan.change(PRO, 2, after=1 / 2)

    assert held(fake, billing.by_line(worth), plan.first, upgrade) == 150 + 100
    assert seen == [(BASIC, 3, 1000, plan.first.id), (PRO, 2, 4000, upgrade.id)]


def test_a_tiered_lines_unit_amount_is_the_average_where_that_is_known(fake):
    plan, seen = Invoicing(fake).plan("price_seats", 3), []
    worth = billing.by_line(lambda line: seen.append(line.unit_amount) or 0)
    held(fake, worth, plan.first, plan.change("price_seats", 4, after=1 / 2))
    assert seen == [Fraction(2600, 3), None]


def test_sales_with_no_listed_price_are_valued_by_their_amount(fake):
    stripe = Invoicing(fake)
    typed = stripe.invoice(*(bought(pricing=None, amount=n) for n in (2500, -500, 0)))
    inline = stripe.checkout(bought("price_inline", quantity=2, amount=3000))
    intent = stripe.payment_intent(700)

    assert held(fake, A_CREDIT_A_DIME, typed) == 200
    assert held(fake, A_CREDIT_A_DIME, inline) == 300
    assert held(fake, A_CREDIT_A_DIME, intent, stripe.refund(intent, 100), intents=True) == 60


def only_basic(line):
    if line.price["id"] != BASIC:
        raise Skip("It is the other app's.")
    return 500


def test_a_sale_is_passed_over_only_if_every_line_is(till):
    till.open(owner=None, worth=billing.by_line(only_basic))
    stripe = Invoicing(till.stripe)
    theirs, mixed = stripe.invoice(bought(PRO)), stripe.invoice(bought(PRO), bought())

    assert till.send(only(theirs, "invoice.paid")).operations["credits"].outcome == "skipped"
    assert till.committed() == set()
    till.deliver(mixed)
    assert till.balances() == {"cus_1": 500}


def test_a_change_to_another_apps_plan_still_takes_the_unused_time(fake):
    plan = Invoicing(fake).plan(BASIC)
    assert held(fake, billing.by_line(only_basic), plan.first, plan.change(PRO, after=0.5)) == 250


@pytest.mark.parametrize("answer", [None, "500", 2.5, True])
def test_an_answer_that_is_no_worth_is_refused(fake, answer):
    with pytest.raises(ConfigurationError, match="Return an integer or an Allowance"):
        held(fake, billing.by_line(lambda line: answer), Invoicing(fake).plan(BASIC).first)


@pytest.mark.parametrize(
    ("table", "worth"),
    [
        ({BASIC: 1, "basic": 2, "prod_1": 3}, 1),
        ({"basic": 2, "prod_1": 3}, 2),
        ({"pro": 2, "prod_1": 3}, 3),
    ],
)
def test_a_price_is_found_by_id_then_lookup_key_then_product(fake, table, worth):
    stripe = Invoicing(fake)
    stripe.monthly_price(BASIC, 1000, lookup_key="basic")
    assert held(fake, billing.by_price(table), stripe.plan(BASIC).first) == worth


def move_the_key(stripe):
    stripe.monthly_price(BASIC, 1000, lookup_key=None, created=1)
    stripe.monthly_price("price_new", 1200, lookup_key="basic", created=2)


def test_subscribers_keep_their_worth_when_the_lookup_key_moves(any_till):
    till, stripe = any_till, Invoicing(any_till.stripe)
    stripe.monthly_price(BASIC, 1000, lookup_key="basic")
    till.open(owner=None, worth={"basic": billing.Allowance(500), "prod_1": 9})
    till.deliver((plan := stripe.plan(BASIC)).first)

    move_the_key(stripe)
    renamed = {"name": "tokens", "formerly": "credits", "owner": None}
    till.open(worth={"basic": billing.Allowance(800), "prod_1": 9}, **renamed)
    till.deliver(plan.renew(), plan.change(BASIC, 3, after=1 / 2))
    till.deliver(stripe.plan("price_new", customer="cus_2").first)

    assert till.balances() == {"cus_1": 500 + 250 + 750, "cus_2": 800}
    assert all(lot.expires_at for change in till.changes for lot in change.lots)


def test_a_lookup_key_of_another_product_does_not_hide_a_products_entry(fake):
    stripe = Invoicing(fake)
    stripe.monthly_price(BASIC, 1000, lookup_key=None, created=1)
    stripe.monthly_price("price_new", 4000, lookup_key="pro", created=2, product="prod_2")
    assert held(fake, billing.by_price({"pro": 500, "prod_1": 9}), stripe.plan(BASIC).first) == 9


def test_a_price_that_still_has_its_key_follows_the_table(fake):
    stripe, bench = Invoicing(fake), Bench(fake, billing.by_price({"basic": 500}))
    stripe.monthly_price(BASIC, 1000, lookup_key="basic")
    bench.deliver(*(plan := stripe.plan(BASIC)).first.events)
    for table in ({"basic": 600}, {"prod_1": 700}):
        bench.deploy(billing.by_price(table))
        bench.deliver(*plan.renew().events)
    move_the_key(stripe)
    bench.deliver(*plan.renew().events)
    assert [change.amount for change in bench.changes] == [500, 600, 700, 700]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"basic": 500}, "price_basic is not in by_price's table"),
        ({"basic": 500, "prod_1": 9}, "may once have had the lookup key basic"),
    ],
)
def test_a_key_that_moved_before_any_sale_is_not_guessed_at(fake, table, message):
    move_the_key(stripe := Invoicing(fake))
    with pytest.raises(Reject, match=message):
        held(fake, billing.by_price(table), stripe.plan(BASIC).first)
