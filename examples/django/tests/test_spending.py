import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from django.db import connection, transaction
from shop import credits
from shop.credits import NotEnoughCreditsError, balance, spend


def test_the_lot_that_expires_soonest_is_spent_first(stripe, ada):
    stripe.buy("pack", owner=ada)
    plan = stripe.subscribe("basic", owner=ada)
    spend(ada, 1100)
    stripe.renew(plan)
    assert balance(ada) == 1000 + 400


def test_later_months_cannot_be_spent_and_a_refusal_spends_nothing(stripe, ada):
    stripe.subscribe("basic_yearly", owner=ada)
    with pytest.raises(NotEnoughCreditsError):
        spend(ada, 1001)
    for amount in (0, -1, 0.5):
        with pytest.raises(ValueError, match="above zero"):
            spend(ada, amount)
    assert balance(ada) == 1000


def test_a_debt_outlives_its_lot_and_is_paid_once(stripe, ada):
    plan = stripe.subscribe("basic", owner=ada)
    spend(ada, 300)
    stripe.refund(plan)
    assert balance(ada) == -300

    stripe.renew(plan)
    assert balance(ada) == 700
    with pytest.raises(NotEnoughCreditsError):
        spend(ada, 701)
    spend(ada, 700)
    assert balance(ada) == 0
    stripe.renew(plan)
    assert balance(ada) == 1000


def test_the_refund_of_an_expired_month_takes_only_what_was_spent(stripe, ada):
    plan = stripe.subscribe("basic", owner=ada)
    spend(ada, 300)
    stripe.renew(plan)
    stripe.refund(plan["latest_invoice"])  # as it was when she subscribed
    assert balance(ada) == 700


def test_an_upgrade_that_is_billed_with_the_renewal_leaves_no_debt(stripe, ada):
    plan = stripe.subscribe("basic", owner=ada)
    spend(ada, 1000)
    stripe.advance(days=15)
    stripe.change_plan(plan, "pro", bill="with_renewal")
    stripe.renew(plan)
    assert balance(ada) == 4000


def test_a_dispute_that_is_won_in_the_end_clears_the_debt(stripe, ada):
    pack = stripe.buy("pack", owner=ada)
    spend(ada, 300)
    dispute = stripe.dispute(pack, outcome="lost")
    assert balance(ada) == -300
    stripe.advance(days=1)
    stripe.close_dispute(dispute, outcome="won")
    assert balance(ada) == 200


@pytest.fixture
def race(transactional_db, monkeypatch):
    """Run `second` while `first` has written its lots and not committed, on two connections."""
    has_written, may_commit = threading.Event(), threading.Event()

    def pausing(write):
        @transaction.atomic
        def write_and_pause(*arguments):
            write(*arguments)
            if not has_written.is_set():
                has_written.set()
                may_commit.wait(30)

        return write_and_pause

    def in_thread(work):
        try:
            return work()
        finally:
            connection.close()

    def race(first, second):
        for name in ("spend", "apply"):
            monkeypatch.setattr(credits, name, pausing(getattr(credits, name)))
        with ThreadPoolExecutor(2) as pool:
            holding = pool.submit(in_thread, first)
            assert has_written.wait(30)
            racing = pool.submit(in_thread, second)
            while not wait([racing], 0.01).done and not someone_waits_for_a_lock():
                pass
            may_commit.set()
            holding.result()
            racing.result()

    return race


def someone_waits_for_a_lock():
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT FROM pg_stat_activity"
            " WHERE datname = current_database() AND wait_event_type = 'Lock'"
        )
        return cursor.rowcount > 0


def test_two_requests_cannot_spend_the_same_credits(race, stripe, ada):
    stripe.buy("pack", owner=ada)
    with pytest.raises(NotEnoughCreditsError):
        race(lambda: credits.spend(ada, 300), lambda: credits.spend(ada, 300))
    assert balance(ada) == 200


def test_a_refund_waits_for_a_request_and_sees_what_it_spent(race, stripe, ada):
    used_up = stripe.buy("pack", owner=ada)
    spend(ada, 500)
    stripe.buy("pack", owner=ada)
    race(lambda: credits.spend(ada, 300), lambda: stripe.refund(used_up))
    assert balance(ada) == -300


def test_a_request_waits_for_a_refund_and_is_refused(race, stripe, ada):
    pack = stripe.buy("pack", owner=ada)
    with pytest.raises(NotEnoughCreditsError):
        race(lambda: stripe.refund(pack), lambda: credits.spend(ada, 300))
    assert balance(ada) == 0
