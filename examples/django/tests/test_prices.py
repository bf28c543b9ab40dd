"""Each thing on the price list, bought from the stand-in account."""

from datetime import timedelta

from django.utils import timezone
from shop.credits import balance, spend


def test_a_monthly_allowance_resets(stripe, ada):
    plan = stripe.subscribe("basic", owner=ada)
    spend(ada, 300)
    assert balance(ada) == 700
    stripe.renew(plan)
    assert balance(ada) == 1000
    stripe.cancel(plan, at_period_end=True)
    stripe.advance(months=1)
    assert balance(ada) == 0


def test_a_yearly_plan_gives_monthly_and_half_a_refund_takes_the_last_six(stripe, ada):
    def months():
        middles = (timezone.now() + timedelta(days=15 + 30.4 * month) for month in range(13))
        return [balance(ada, at) for at in middles]

    plan = stripe.subscribe("basic_yearly", owner=ada)
    assert months() == [1000] * 12 + [0]
    stripe.refund(plan, 6000)
    assert months() == [1000] * 6 + [0] * 7


def test_each_seat_brings_its_allowance(stripe, ada):
    plan = stripe.subscribe("seat", quantity=3, owner=ada)
    assert balance(ada) == 6000
    stripe.advance(days=15)
    stripe.change_plan(plan, quantity=5)
    assert balance(ada) == 8000
    stripe.renew(plan)
    assert balance(ada) == 10_000


def test_a_trial_brings_credits_only_once_it_is_paid(stripe, ada):
    plan = stripe.subscribe("pro", trial_days=14, owner=ada)
    assert balance(ada) == 0
    stripe.renew(plan)
    assert balance(ada) == 4000


def test_what_is_bought_once_never_expires(stripe, ada):
    stripe.buy("pack", quantity=2, owner=ada)
    assert balance(ada) == 1000
    stripe.buy("any_amount", amount=750, owner=ada)
    assert balance(ada) == 1375
    stripe.top_up(500, metadata={"user_id": str(ada), "purpose": "top_up"})
    assert balance(ada) == 1625
    stripe.buy("lifetime", owner=ada)
    assert balance(ada) == balance(ada, timezone.now() + timedelta(days=3650)) == 11_625


def test_a_top_up_is_refunded_and_another_payment_intent_brings_nothing(stripe, ada):
    stripe.top_up(900, metadata={"user_id": str(ada)})
    top_up = stripe.top_up(500, metadata={"user_id": str(ada), "purpose": "top_up"})
    stripe.refund(top_up, 100)
    assert balance(ada) == 200


def test_last_months_downgrade_leaves_this_month_and_a_pack_whole(stripe, ada):
    stripe.buy("pack", owner=ada)
    plan = stripe.subscribe("pro", owner=ada)
    stripe.advance(days=15)
    stripe.change_plan(plan, "basic", bill="with_renewal")
    stripe.renew(plan)
    assert balance(ada) == 1000 + 500


def test_the_order_of_arrival_and_repeats_change_nothing(inbox, stripe, ada):
    with stripe.losing_webhooks() as events:
        plan = stripe.subscribe("basic", owner=ada)
        stripe.refund(stripe.buy("pack", owner=ada), 400)
        stripe.advance(days=15)
        stripe.change_plan(plan, "pro")
    for event in [*reversed(events), *events]:
        inbox.deliver(event)
    assert balance(ada) == 500 + 2000 + 300
