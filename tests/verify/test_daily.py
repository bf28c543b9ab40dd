from datetime import timedelta

import pytest

from stripe_inbox import billing
from stripe_inbox._inbox.closed import ClosedPayments
from stripe_inbox._inbox.row import CLOSED, HistoryEntry
from stripe_inbox._verify import daily
from tests.support.credits import days_ago, operation, plain_app

HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def check(shop, requests=1000):
    """One scheduled run, which has time for so many requests to Stripe."""
    last = len(shop.stripe.requests) + requests
    books = shop.runtime.books(shop.app.manifest(), has_time=lambda: len(shop.reads()) < last)
    daily.check_payments(books, shop.runtime.telemetry)
    return daily.DailyCheck.read(shop.runtime.control)


def gauge(shop, name):
    return shop.logs[-1][name][0]


def granting(**options):
    return operation(plain_app(), "grant", billing.invoice_paid(), **{"fulfils": True} | options)


def test_it_finds_a_payment_with_no_effect_and_leaves_out_the_last_hour(shop):
    unheard = shop.pay.invoice(at=days_ago(2))
    shop.hear_of(shop.pay.invoice(at=days_ago(1)))
    shop.pay.invoice(at=days_ago(5)), shop.pay.invoice(at=days_ago(0.01))

    assert check(shop).findings.keys() == {unheard.id}
    assert [gauge(shop, f"Payments{n}") for n in ("Paid", "Done", "Unaccounted")] == [2, 1, 1]


def test_it_leaves_out_what_came_before_the_cut_over(business):
    shop = business(cut_over=days_ago(1))
    shop.pay.refund(shop.pay.checkout(at=days_ago(2)))

    assert check(shop).findings == {}


def test_it_reads_stripe_once_a_day(shop):
    check(shop)
    reads = len(shop.reads())
    for hour in range(1, 25):
        shop.advance(HOUR)
        check(shop)
        assert len(shop.reads()) == reads * (1 + hour // 24)


@pytest.mark.parametrize("how", ["mended", "closed"])
def test_a_finding_stays_until_it_is_mended_or_closed(shop, how):
    purchase = shop.pay.invoice()
    for _ in range(3):
        assert check(shop).need_a_person == 1
        shop.advance(5 * DAY)

    if how == "mended":
        shop.backfill("credits")
    else:
        entry = HistoryEntry(shop.clock.now(), CLOSED, "Refunded by hand.", "ann")
        ClosedPayments(shop.runtime.control).close([purchase.id], entry)

    assert check(shop, requests=0).findings == {}
    assert gauge(shop, "PaymentsUnaccounted") == 0


def test_it_resumes_where_it_ran_out_of_time(business, small_pages):
    shop = business(granting())
    paid = {shop.pay.invoice().id for _ in range(5)}

    assert [check(shop, requests=n).last is None for n in (5, 1, 9)] == [True, True, False]

    found = check(shop)
    assert (found.findings.keys(), found.last.paid) == (paid, 5)
    assert shop.reads().count("/v1/invoices") == 3
    assert found.not_checked.keys() == {"payment_intent", "unlisted_payment"}


def test_a_resumed_pass_still_knows_a_session_s_invoice(business):
    renewals = billing.invoice_paid(reasons="subscription_cycle")
    app = operation(plain_app(), "renew", renewals, fulfils=True)
    shop = business(operation(app, "start", billing.checkout_paid(), fulfils=True))
    shop.hear_of(shop.pay.subscribe())

    check(shop, requests=1)

    found = check(shop)
    assert (found.findings, found.last.done) == ({}, 1)


def test_days_on_which_it_did_not_run_are_not_passed_over(shop):
    check(shop)
    purchase = shop.pay.invoice(at=shop.clock.now() + HOUR)
    shop.advance(10 * DAY)

    assert check(shop).findings.keys() == {purchase.id}


def test_it_reaches_back_for_what_stripe_dates_by_its_beginning(shop):
    purchase = shop.pay.checkout(at=days_ago(25))
    shop.hear_of(purchase)
    lost = shop.pay.dispute(purchase, status="lost", at=days_ago(20))
    debit = shop.pay.checkout(at=days_ago(10))

    assert check(shop).findings.keys() == {lost.id, debit.id}


def test_findings_for_which_there_is_no_room_are_counted_and_found_again(business, monkeypatch):
    monkeypatch.setattr(daily, "_FINDINGS_KEPT", 2)
    shop = business(granting())
    paid = {shop.pay.invoice().id for _ in range(3)}
    first = check(shop)
    assert first.need_a_person == 3

    shop.backfill("grant", *first.findings)
    shop.advance(9 * DAY)

    assert check(shop).findings.keys() == paid - first.findings.keys()


def test_with_no_operation_to_judge_by_it_is_off(business):
    shop = business(granting(fulfils=False))
    shop.pay.invoice()

    assert "no operation" in check(shop).off
    assert (shop.reads(), gauge(shop, "PaymentsUnaccounted")) == ([], 0)


def test_with_no_key_it_is_off_and_says_so(business):
    shop = business(api_key=None)

    assert "No Stripe API key" in check(shop).off
    assert shop.logs[-1]["message"] == "payment check off"
    assert "PaymentsPaid" not in shop.logs[-1]


def test_it_is_on_without_fulfils(business):
    shop = business(granting(fulfils=None))
    lost = shop.pay.invoice()

    assert check(shop).findings.keys() == {lost.id}


@pytest.mark.parametrize(
    ("path", "unread"),
    [
        ("/v1/invoices", {"invoice", "payment_intent"}),
        ("/v1/invoice_payments", {"payment_intent"}),
        ("/v1/payment_intents", {"payment_intent"}),
        ("/v1/refunds", {"refund"}),
    ],
)
def test_where_the_key_lacks_a_permission_it_checks_the_rest(shop, path, unread):
    shop.hear_of(shop.pay.invoice(), shop.pay.subscribe(), shop.pay.checkout(invoice=True))
    lost = shop.pay.checkout()
    shop.stripe.fail(403, times=99, path=path)

    found = check(shop)

    assert (found.off, found.findings.keys()) == (None, {lost.id})
    assert found.not_checked.keys() == unread


def test_with_a_key_that_may_read_nothing_it_is_off_until_that_is_mended(shop):
    purchase = shop.pay.invoice()
    with shop.stripe.outage(403):
        assert "permission" in check(shop).off
        shop.advance(3 * DAY)
        assert not check(shop).is_stalled(shop.clock.now())

    found = check(shop)
    assert (found.off, found.findings.keys()) == (None, {purchase.id})


def test_it_keeps_each_day_s_totals_and_each_finding_s_remedy(shop):
    shop.hear_of(shop.pay.invoice(at=days_ago(1.5)))
    lost, day = shop.pay.invoice(at=days_ago(1.4)), days_ago(1.5).date()
    for _ in range(4):  # the passes overlap, and the last no longer reaches that day
        found = check(shop)
        shop.advance(DAY)

    assert found.days.on(day) == [("invoice", s, "usd", 1, 1000) for s in ("done", "missing")]
    assert found.findings[lost.id]["commands"] == [["backfill", "--operation", "credits", lost.id]]
    assert "No event reached" in found.findings[lost.id]["reason"]
    shop.backfill("credits", lost.id)
    assert check(shop).days.on(day) == [("invoice", "done", "usd", 2, 2000)]


def test_it_says_when_it_last_finished_and_since_when_it_fails(shop):
    check(shop)
    shop.advance(DAY)
    with shop.stripe.outage():
        began = check(shop).view()["failing_since"]
        shop.advance(DAY)
        said = check(shop).view()

    assert (said["finished_at"][:10], said["failing_since"]) == ("2026-01-01", began)
    assert (began[:10], check(shop).failing_since) == ("2026-01-02", None)


def test_a_check_that_cannot_finish_raises_an_alarm_of_its_own(shop):
    shop.stripe.fail(500, times=12)
    assert "500" in check(shop).error
    assert gauge(shop, "PaymentCheckStalled") == 0

    shop.advance(2 * DAY + HOUR)
    check(shop)
    assert gauge(shop, "PaymentCheckStalled") == 1
    check(shop)
    assert gauge(shop, "PaymentCheckStalled") == 0


def test_for_keys_in_postgres_it_needs_only_the_rows(business, postgres):
    app = plain_app()
    on = billing.invoice_paid()
    app.operation("grant", on=on, store=postgres, fulfils=True)(lambda event, op: None)
    shop = business(app)
    heard, unheard = shop.pay.invoice(), shop.pay.invoice()
    shop.hear_of(heard)

    assert check(shop).findings.keys() == {unheard.id}


def test_a_new_operation_is_checked_at_once(business):
    shop = business(granting())
    lost = shop.pay.checkout()
    assert check(shop).findings[lost.id]["state"] == "unexplained"

    shop.deploy(operation(granting(), "ship", billing.checkout_paid(), fulfils=True))

    found = check(shop)
    assert found.findings[lost.id]["state"] == "missing"
    assert found.last.operations["checkout_paid"] == ["ship"]


def test_it_does_not_reach_to_where_a_skip_may_have_expired(business):
    shop = business(cut_over=days_ago(200))
    purchase = shop.pay.checkout(at=days_ago(150))
    shop.pay.dispute(purchase, status="lost", at=days_ago(100))

    assert check(shop).findings == {}


def test_it_stores_no_more_findings_than_fit(shop, monkeypatch):
    monkeypatch.setattr(daily, "_FINDINGS_KEPT", 1)
    shop.pay.invoice(), shop.pay.invoice()

    found = check(shop)

    assert (len(found.findings), found.need_a_person) == (1, 2)


@pytest.mark.parametrize("path", ["/v1/refunds", "/v1/invoices"])
def test_days_that_lacked_a_permission_are_read_again_once_it_is_granted(shop, path):
    shop.hear_of(purchase := shop.pay.checkout())
    lost = shop.pay.refund(purchase) if path == "/v1/refunds" else shop.pay.invoice()
    for _ in range(3):
        shop.stripe.fail(403, path=path)
        assert check(shop).findings == {}
        shop.advance(10 * DAY)

    check(shop)  # which learns that the key may read them now

    assert check(shop).findings.keys() == {lost.id}
    reads = len(shop.reads())
    assert (check(shop).refused_since, len(shop.reads())) == ({}, reads)
