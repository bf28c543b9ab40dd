"""The page of payments in Chromium, for an inbox that has payments in every state."""

import re

import pytest

from tests.audit.checked import DAY, HOUR, checked
from tests.audit.chromium import chromium
from tests.audit.served import CREDENTIALS, served
from tests.audit.test_browser import follow, link, needs_chromium, overflows
from tests.support.payments import bought

pytestmark = [pytest.mark.slow, needs_chromium]


def fill(shop):
    """Three took effect, one was skipped, one is pending, one failed and 27 are missing."""
    pay = shop.pay
    purchase = pay.checkout(owner="hush")
    shop.hear_of(purchase, pay.refund(purchase, 250), pay.invoice(currency="jpy"))
    shop.hear_of(pay.invoice(bought(quantity=7)), pay.invoice(bought(quantity=13)))
    shop.missing = [pay.invoice(customer="cus_2").id for _ in range(27)]
    for event in pay.invoice().events:
        shop.post(event)
    shop.check()


@pytest.fixture(scope="module")
def shop():
    with checked() as shop, served(shop, "/a") as shop.url:
        fill(shop)
        yield shop


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, shop):
    """Reached from the overview. Anything in the console fails the test."""
    console = []
    with browser.new_context(http_credentials=CREDENTIALS) as context:
        page = context.new_page()
        page.on("console", lambda message: console.append(message.text))
        page.goto(shop.url)
        follow(page, link(page, "Payments"))
        yield page
        assert "hush" not in page.content()
    assert console == []


def said(page, selector):
    return " ".join(page.locator(selector).inner_text().split())


def exceptions(page):
    return page.locator(".finding h3 .id").all_inner_texts()


def test_the_counts_add_up_with_pending_here_and_on_the_overview(page, shop):
    assert said(page, "#in-usd .bar") == "USD 490.00 USD paid 2.50 USD returned"
    assert said(page, "#in-jpy .bar") == "JPY 1,000 JPY paid 0 JPY returned"
    paid = page.locator("#in-usd tbody tr").first.locator("td").all_inner_texts()
    assert [each.split()[0] for each in paid] == ["490.00", "10.00", "70.00", "10.00", "400.00"]
    for url in (page.url, shop.url):
        page.goto(url)
        assert page.locator(".sum .figure").all_inner_texts() == ["33", "3", "1", "1", "28"]


def test_every_exception_is_reached_from_the_overview_by_state_and_by_page(page, shop):
    page.goto(shop.url)
    follow(page, page.get_by_role("link", name="28 payments need a person"))
    follow(page, link(page, "Missing 27"))
    first = exceptions(page)
    follow(page, link(page, "Next"))
    assert (len(first), sorted(first + exceptions(page))) == (25, sorted(shop.missing))

    follow(page, link(page, "Failed 1"))
    remedy = r"Its event is dead: Reject.*explain evt_\w+ --stack \S+ .*replay evt_\w+ --stack"
    assert re.search(remedy, said(page, ".finding"))


def test_another_period_has_other_figures_and_the_same_exceptions(page, shop):
    page.get_by_label("From").fill(f"{shop.clock.now():%F}")
    follow(page, page.get_by_role("button", name="Show"))

    assert said(page, "#need-a-person") == "Need a person 0 and 28 more outside these figures"
    assert (page.locator(".takings").count(), len(exceptions(page))) == (0, 25)


def test_the_link_of_a_missing_payment_says_what_stripe_has_and_what_to_run(page, shop):
    follow(page, link(page, shop.missing[-1]))

    assert "10.00 USD At Stripe Stripe has a paid invoice from" in said(page, "#found")
    assert f"backfill --operation credits {shop.missing[-1]} --stack" in said(page, "#found")
    assert "Nothing arrived" in said(page, "main")


def test_it_fits_a_phone_and_its_controls_fit_a_finger(page):
    page.set_viewport_size({"width": 320, "height": 640})
    controls = page.locator(".tabs a, .button, button, input:visible").all()
    assert min(each.bounding_box()["height"] for each in controls) >= 44
    assert not overflows(page)


def test_a_failing_check_says_since_when_and_how_old_its_figures_are(page):
    with checked() as shop, served(shop) as url:
        shop.hear_of(shop.pay.invoice())
        shop.check()
        shop.stripe.fail(500, times=999)
        shop.check(after=DAY)
        since = f"{shop.clock.now():%b %d, %H}"
        shop.check(after=5 * HOUR)
        for each in (url, url.replace("events", "payments")):
            page.goto(each)
            notice = f"is failing, since {since}:.* The figures are from 29 hours ago"
            assert re.search(notice, said(page, "#check-trouble"))
            assert "injected" not in page.content()  # Stripe's error message
