"""Allowances and their lots. Basic costs 1000 and Pro 4000, for a month or else for a year."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from itertools import permutations

import pytest

from stripe_inbox import Reject, billing
from stripe_inbox._payments.ledger_format import load_ledger
from stripe_inbox._payments.months import months_of
from stripe_inbox._payments.shares import LinePart, shares_of
from stripe_inbox._payments.statement import read_statements
from stripe_inbox.billing import Allowance
from stripe_inbox.errors import ConfigurationError
from tests.billing.bench import Bench, lot_sums
from tests.billing.till import only
from tests.support.invoicing import Invoicing
from tests.support.payments import ACACIA, BASIL, bought

BASIC, PRO, PACK = "price_basic", "price_pro", "price_pack"
BY_PERIOD = billing.by_price({BASIC: Allowance(300), PRO: Allowance(1000), PACK: 500})
BY_MONTH = billing.by_price(
    {BASIC: Allowance(300, every="month"), PRO: Allowance(1000, every="month"), PACK: 500}
)


def day(month, number=1, year=2026):
    return datetime(year + (month - 1) // 12, (month - 1) % 12 + 1, number, tzinfo=UTC)


def months(first, last, amount):
    return {(day(n), day(n + 1)): amount for n in range(first, last + 1)}


def shop(fake, *, yearly=False, start=None, version=BASIL):
    a_second_before = (start or day(1)) - timedelta(seconds=1)  # each step takes one
    stripe = Invoicing(fake, start=a_second_before, version=version)
    stripe.one_time_price(PACK, 1000)
    if yearly:
        stripe.bill_yearly()
    return stripe


def until(plan, moment):
    return Fraction(int(moment.timestamp()) - plan.start, plan.end - plan.start)


def by_dates(lots):
    sums = Counter()
    for (_, _, starts_at, expires_at), amount in lots.items():
        sums[starts_at, expires_at] += amount
    return dict(sums)


def in_every_order(fake, worth, *happenings):
    """What the lots hold, by their dates. Every order must leave each lot with the same."""
    bench, ends = Bench(fake, worth), []
    for order in permutations(happenings):
        bench.forget()
        bench.deliver(*(event for each in order for event in each.events))
        ends.append(bench.lots())
    assert all(each == ends[0] for each in ends)
    return by_dates(ends[0])


@pytest.mark.parametrize("version", [BASIL, ACACIA])
def test_a_yearly_plan_gives_monthly_and_half_a_refund_takes_the_last_six(fake, version):
    stripe = shop(fake, yearly=True, version=version)
    year, pack = stripe.plan(PRO).first, stripe.checkout(bought(PACK, amount=1000))
    assert in_every_order(fake, BY_MONTH, year) == months(1, 12, 1000)

    held = in_every_order(fake, BY_MONTH, year, pack, stripe.refund(year, 2000))
    assert held == months(1, 6, 1000) | {(None, None): 500}


@pytest.mark.parametrize("version", [BASIL, ACACIA])
def test_a_downgrade_billed_with_the_renewal_leaves_this_month_whole(fake, version):
    stripe = shop(fake, start=day(4), version=version)
    plan, pack = stripe.plan(PRO), stripe.checkout(bought(PACK, amount=1000))
    plan.change(BASIC, after=1 / 2, invoice=False)

    assert in_every_order(fake, BY_PERIOD, plan.first, pack, plan.renew()) == {
        (day(4), day(5)): 500,
        (day(4, 16), day(5)): 150,
        (day(5), day(6)): 300,
        (None, None): 500,
    }


def test_a_change_of_plan_takes_and_gives_whole_months_and_part_of_one(fake):
    plan = shop(fake, yearly=True).plan(BASIC, 2)
    upgrade = plan.change(PRO, after=until(plan, day(4, 16)))

    assert in_every_order(fake, BY_MONTH, plan.first, upgrade) == {
        **months(1, 3, 600),
        (day(4), day(5)): 300,
        (day(4, 16), day(5)): 500,
        **months(5, 12, 1000),
    }


def test_money_takes_the_latest_months_that_a_cancellation_left(fake):
    stripe = shop(fake, yearly=True)
    plan = stripe.plan(PRO)
    ended = plan.cancel(after=until(plan, day(7)))
    balance = stripe.refund(plan.first, unused := -ended.invoice["total"])
    assert in_every_order(fake, BY_MONTH, plan.first, ended, balance) == months(1, 6, 1000)

    more = stripe.refund(plan.first, (4000 - unused) // 4)
    held = in_every_order(fake, BY_MONTH, plan.first, ended, balance, more)
    assert held == months(1, 4, 1000) | months(5, 5, 500)


def test_a_refund_that_fails_gives_the_same_lots_back(fake):
    stripe = shop(fake, yearly=True)
    year = stripe.plan(PRO).first
    refund = stripe.refund(year, 1500)
    held = in_every_order(fake, BY_MONTH, year, refund, stripe.change(refund, "failed"))
    assert held == months(1, 12, 1000)


@pytest.mark.parametrize(
    ("start", "days"),
    [
        (day(1, 31), [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]),
        (day(4, 30), [30] * 10 + [28, 30]),
        (day(2, 29, 2024), [29] * 12),
        (day(2, 28), [28] * 12),
    ],
)
def test_months_turn_on_the_billing_day_or_on_a_short_months_last(fake, start, days):
    bench = Bench(fake, BY_MONTH)
    bench.deliver(*shop(fake, yearly=True, start=start).plan(PRO).first.events)
    [change] = bench.changes
    assert [(lot.starts_at.day, lot.amount) for lot in change.lots] == [(n, 1000) for n in days]
    assert [x.expires_at for x in change.lots[:-1]] == [x.starts_at for x in change.lots[1:]]


def test_a_proration_that_ends_in_february_takes_its_billing_day_from_the_subscription(fake):
    plan = shop(fake, start=day(1, 31)).plan(BASIC)
    held = in_every_order(fake, BY_MONTH, plan.first, plan.change(PRO, after=1 / 2))
    assert held == {(day(1, 31), day(2, 28)): 150, (day(2, 14), day(2, 28)): 500}


def test_a_period_under_a_month_is_its_share_of_one():
    [month] = months_of(int(day(4, 21).timestamp()), int(day(5).timestamp()), 1)
    assert month.share == Fraction(1, 3)


@pytest.mark.parametrize("worth", [Allowance(1000), 1000])
def test_lots_that_cancel_out_are_still_reported(fake, worth):
    bench = Bench(fake, billing.by_price({BASIC: worth, PRO: worth}))
    plan = shop(fake).plan(BASIC)
    bench.deliver(*plan.first.events, *plan.change(PRO, after=1 / 2).events)
    change = bench.changes[-1]
    assert (change.amount, sorted(lot.amount for lot in change.lots)) == (0, [-500, 500])


def test_the_proration_of_a_payment_that_we_never_saw_has_negative_lots(fake):
    plan = shop(fake, yearly=True).plan(PRO)
    plan._paid_by = None
    bench = Bench(fake, BY_MONTH)
    bench.deliver(*plan.cancel(after=until(plan, day(10))).events)
    assert by_dates(lot_sums(bench.changes, may_be_negative=True)) == months(10, 12, -1000)


def test_an_integer_worth_is_one_undated_lot(fake):
    stripe = shop(fake)
    paid = stripe.plan(PRO).first
    assert in_every_order(fake, lambda event: 7, paid, stripe.refund(paid, 2000)) == {
        (None, None): 4
    }


def test_a_ledger_of_0_2_0_is_one_undated_lot():
    ledger = load_ledger({"purchase": [500, 1000, "usd", "ann"]})
    assert shares_of("in_1", ledger).lots == {LinePart("", None, None, None): 500}


def test_a_lots_id_never_changes(fake):
    stripe, bench = shop(fake), Bench(fake, BY_PERIOD)
    period = {"start": int(day(1).timestamp()), "end": int(day(2).timestamp())}
    line = stripe.item(PRO) | {"id": "il_1", "period": period}
    bench.deliver(*stripe.bill(line, id="in_1").events)
    assert bench.changes[0].lots == (
        billing.Lot("lot_d35f2c8be0e1929582758fc3122e11e2", 1000, "prod_1", day(1), day(2)),
    )


@pytest.mark.parametrize("worth", [BY_PERIOD, BY_MONTH])
def test_an_allowance_needs_a_period(fake, worth):
    stripe = shop(fake)
    for sale in (stripe.checkout(bought(PRO)), stripe.bill(stripe.item(PRO))):
        with pytest.raises(Reject, match=r"price_pro is worth an Allowance.*has no period"):
            Bench(fake, worth).deliver(*sale.events)


def test_a_period_of_centuries_is_refused(fake):
    stripe = shop(fake)
    sale = stripe.bill(stripe.item(PRO) | {"period": {"start": 1, "end": 2**37}})
    with pytest.raises(Reject, match="over 10 years"):
        Bench(fake, BY_MONTH).deliver(*sale.events)


@pytest.mark.parametrize("arguments", [("1000",), (1.5,), (True,), (-1,), (1000, "year")])
def test_a_bad_allowance_is_refused(arguments):
    with pytest.raises(ConfigurationError, match="Allowance"):
        Allowance(*arguments)


def test_a_yearly_plan_by_price_id_reads_no_price_and_its_statement_has_the_lots(till):
    till.open(owner=None, worth=BY_MONTH)
    renewal = shop(till.stripe, yearly=True, start=day(4, 30, 2024)).plan(PRO).renew()
    record = till.send(only(renewal, "invoice.paid")).operations["credits"]

    [statement], [change] = read_statements(record.statements, record.at), till.changes
    assert [(part.start, part.end, amount) for part, amount in statement.lots.items()] == [
        (lot.starts_at.timestamp(), lot.expires_at.timestamp(), 1000) for lot in change.lots
    ]
    assert (statement.worth, till.stripe.requests) == (12000, [])
