"""The page of payments: that its figures are Stripe's, and that it owns up to what they lack."""

import re
from dataclasses import replace

import pytest

from stripe_inbox import billing, testing
from stripe_inbox._verify import daily
from stripe_inbox._verify.daily import DailyCheck
from tests.audit.checked import DAY, HOUR, checked
from tests.audit.served import BROWSER, audit_of
from tests.audit.test_pages import text
from tests.support.credits import operation, plain_app


@pytest.fixture
def shop():
    with checked() as shop:
        yield shop


def get(shop, headers=BROWSER, **query):
    path = {"rawPath": "/payments", "pathParameters": {"path": "payments"}}
    return audit_of(shop)(path | {"headers": headers, "queryStringParameters": query})


def page(shop, **query):
    response = get(shop, **query)
    assert response["statusCode"] == 200, shop.lines[-1]
    return text(response["body"].partition("</head>")[2])


def test_it_is_behind_the_password(shop):
    assert get(shop, {"accept": "text/html"})["statusCode"] == 401


@pytest.mark.parametrize(
    "query",
    [{"from": "yesterday"}, {"from": "9999-12-31"}, {"page": "0"}, {"state": "done"}],
    ids=str,
)
def test_a_bad_parameter_is_refused(shop, query):
    assert get(shop, **query)["statusCode"] == 400


def test_before_the_first_check_there_are_no_figures_and_no_all_clear(shop):
    said = page(shop, **{"from": "0001-01-01", "to": "9999-12-31"})
    assert "No payment has been checked yet" in said
    assert "None of this period was checked" in said
    assert ("Taken effect" in said, "None was found" in said) == (False, False)


def test_it_names_the_spans_that_were_not_read(shop):
    now = shop.clock.now()
    shop.check()

    gaps = f"to {now - 3 * DAY:%b %d}, 00:00 , or since {now:%b %d}, 11:00 ."
    assert f"not wholly covered. Nothing is counted from {now - 6 * DAY:%b %d}, 00:00 {gaps}" in (
        page(shop)
    )
    whole_days = {"from": f"{now - 3 * DAY:%F}", "to": f"{now - DAY:%F}"}
    assert "Nothing is counted" not in page(shop, **whole_days)


def test_a_dispute_that_is_lost_after_its_day_was_read_counts_as_returned(shop):
    purchase = shop.pay.invoice()
    dispute = shop.pay.dispute(purchase)
    shop.hear_of(purchase, dispute)
    shop.check()
    shop.check(after=4 * DAY)
    assert "10.00 USD paid 0.00 USD returned" in page(shop)

    shop.hear_of(shop.pay.change(dispute, "lost"))
    for _ in range(2):  # and a second reading does not count it again
        assert shop.check(after=DAY).last.paid == 0
        assert "10.00 USD paid 10.00 USD returned" in page(shop, **{"from": "2000-01-01"})


def test_what_stripe_does_not_have_is_an_exception_and_is_not_paid(shop):
    shop.hear_of(shop.pay.invoice())
    forged = testing.invoice("in_forged", lines=[testing.line("price_basic")], amount_paid=99_900)
    shop.deliver(testing.event("invoice.paid", forged))
    shop.check(after=2 * HOUR)

    said = page(shop)
    assert "USD 10.00 USD paid" in said
    assert "unpaid in_forged 999.00 USD At Stripe Stripe has no such payment" in said


def test_returns_that_were_not_read_are_not_shown_as_zero():
    with checked(operation(plain_app(), "grant", billing.invoice_paid())) as shop:
        purchase = shop.pay.invoice()
        shop.hear_of(purchase, shop.pay.refund(purchase))
        shop.stripe.add(testing.invoice("in_free", amount_paid=0, total=0, created=shop.pay.now))
        shop.check()
        said = page(shop)
    assert "10.00 USD paid returns not checked" in said
    assert "Not checked: refunds, lost disputes, prevented disputes, credit notes." in said
    assert re.search("At Stripe 2 .* Skipped 1 .* Need a person 0 ", said)  # zero is owed nothing


def test_a_kind_that_was_refused_stays_named_until_those_days_are_read_again(shop):
    shop.stripe.fail(403, path="/v1/credit_notes")
    shop.check()
    assert shop.check(after=DAY).not_checked == {}

    assert "Not checked: credit notes." in page(shop)
    assert "Not checked" not in page(shop, **{"from": f"{shop.clock.now() - 3 * DAY:%F}"})
    shop.check(after=HOUR)
    assert "Not checked" not in page(shop)


def test_a_check_that_crashes_is_failing(shop, monkeypatch):
    shop.check()
    monkeypatch.setattr(daily, "_carry_on", lambda *_: {}["hush"])
    with pytest.raises(KeyError):
        shop.check(after=HOUR)
    assert "The daily check is failing, since" in page(shop)


def test_a_check_that_no_longer_runs_is_overdue(shop):
    shop.check()
    shop.clock.sleep(25 * 3600)
    assert "overdue" not in page(shop)
    shop.clock.sleep(2 * 3600)
    assert "is overdue. The figures are from 27 hours ago" in page(shop)


def test_run_at_once_it_reads_again_and_up_to_this_second(shop):
    shop.check()
    purchase = shop.pay.invoice(at=shop.clock.now())
    assert shop.check().findings == {}
    assert shop.check(at_once=True).findings.keys() == {purchase.id}


def test_all_of_500_findings_are_reached_and_no_page_reads_a_row(shop):
    purchase = shop.pay.invoice()
    check = shop.check()
    ids = [f"in_{n:024}" for n in range(500)]
    check.findings = {each: check.findings[purchase.id] | {"id": each} for each in ids}
    check.last = replace(check.last, not_kept=3)
    check.save(shop.runtime.control)
    assert DailyCheck.read(shop.runtime.control).need_a_person == 503

    shop.calls.clear()
    pages = [page(shop, page=str(number)) for number in range(1, 21)]

    assert [each for said in pages for each in re.findall(r"missing (in_\d+)", said)] == ids
    reads = [(name, asked["TableName"]) for name, asked in shop.calls if "TableName" in asked]
    assert reads == [("GetItem", shop.settings.control_table)] * 2 * len(pages)
    assert re.search("503 payments need a person.* 3 more need a person", pages[0])
    assert page(shop, page="21") == pages[-1]
