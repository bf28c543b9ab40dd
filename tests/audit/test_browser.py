"""The pages in Chromium: of a real `dev`, and of one inbox where much has gone wrong."""

import os
import re
from datetime import timedelta

import pytest

from stripe_inbox import Reject
from stripe_inbox._dev.emulator import emulator_session
from stripe_inbox._oncall.repair import Repairer
from stripe_inbox.cli._samples import sample
from stripe_inbox.cli._secret import StripeSecrets
from stripe_inbox.testing import FakeStripe
from tests.audit.chromium import EXECUTABLE, chromium
from tests.audit.served import CREDENTIALS, served
from tests.audit.stock import dead_messages
from tests.dev.dev_process import dev_process
from tests.support.credits import credits_app
from tests.support.payments import Payments, bought
from tests.support.shop import event
from tests.support.stepper import Stepper

needs_chromium = pytest.mark.skipif(
    not EXECUTABLE and os.environ.get("CI") != "true", reason="needs chromium on the PATH"
)
pytestmark = [pytest.mark.slow, needs_chromium]

MARKUP = {
    "id": 'evt_"><b id=x>/../?#&amp;',
    "type": "</title><script>document.title='x'</script>" + "W" * 150,
    "customer": "cus_'\"><b style=color:red>{{ 7*7 }}",
}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    with dev_process(tmp_path_factory.mktemp("dev")) as dev:
        odd = event(MARKUP["id"], MARKUP["type"], customer=MARKUP["customer"])
        for each in (*(sample("invoice.paid", "cus_ada") for _ in range(3)), odd):
            assert dev.post(each).is_stored
        dev.settle()
        yield dev


@pytest.fixture
def page(browser, dev):
    """At the list. Anything in the console, such as a breach of the policy, fails the test."""
    url, console, requests = dev.about["audit_url"], [], []
    credentials = {"username": dev.about["audit_user"], "password": dev.about["audit_password"]}
    with browser.new_context(http_credentials=credentials) as context:
        page = context.new_page()
        page.on("console", lambda message: console.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)
        yield page
    assert console == []
    assert [each for each in requests if not each.startswith((url, "data:"))] == []


def troubled_app():
    app = credits_app()

    @app.operation("notify", on="invoice.sent", key=lambda event: event.object["id"])
    def notify(event, op):
        if event.object.get("refused"):
            raise Reject("hush")
        op.send(event.object.get("to", "mail"), {"note": "hush"})
        return "hush"

    @app.sender("crm")
    def refuse(message):
        raise Reject("hush")

    app.sender("mail")(lambda message: None)
    return app


@pytest.fixture(scope="module")
def inbox(ministack_url):
    """Served under a path prefix, as by a proxy. All private text says "hush"."""

    def sent(event_id, invoice, customer="cus_9", **fields):
        return event(event_id, "invoice.sent", id=invoice, customer=customer, **fields)

    with FakeStripe() as stripe:
        inbox = Stepper(emulator_session(ministack_url), troubled_app(), stripe_api_base=stripe.url)
        StripeSecrets(inbox.runtime).save_api_key(stripe.api_key)
        pay = Payments(stripe)
        inbox.purchase = pay.checkout(owner="ann-7")
        inbox.refund = pay.refund(inbox.purchase, 300)
        for each in (
            inbox.purchase.events[-1],
            *inbox.refund.events,
            pay.checkout(owner="hush").events[-1],  # another user of the same customer
            sent("evt_dead", "in_twice", refused=True),
            sent("evt_twin", "in_twice", metadata={"user_id": "cy-9"}),
            sent("evt_alone", "in_alone", refused=True),
            sent("evt_unsent", "in_unsent", to="crm"),
        ):
            inbox.deliver(each)
            inbox.clock.sleep(1)
    inbox.post(sent("evt_open", "in_open"))
    inbox.post(sent("evt_another", "in_another", "cus_8"))
    with served(inbox, "/a/b") as inbox.url:
        yield inbox


@pytest.fixture(scope="module")
def tab(browser):
    with browser.new_context(http_credentials=CREDENTIALS) as context:
        yield context.new_page()


@pytest.fixture
def visit(tab, inbox):
    def visit(rest=""):
        assert tab.goto(inbox.url + rest).status == 200
        return tab

    yield visit
    assert "hush" not in tab.content()


def listed(page):
    return page.locator("a.row .id").all_inner_texts()


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def follow(page, locator):
    with page.expect_navigation():
        locator.click()


def search(page, words):
    page.get_by_role("searchbox").fill(words)
    follow(page, page.get_by_role("button", name="Search"))


def overflows(page):
    return page.evaluate(
        "[...document.querySelectorAll('html, .card')].some(e => e.scrollWidth > e.clientWidth)"
    )


def test_support_finds_out_whether_a_customer_got_their_credits(page):
    assert page.get_by_role("img", name="4 of 4 delivered events completed").is_visible()
    assert page.locator(".chart rect.completed").first.bounding_box()["height"] > 10
    page.get_by_label("State").select_option("processed")
    search(page, "cus_ada")
    assert page.locator("a.row").count() == 3

    page.goto(page.url + "&limit=2")
    newest = page.locator("a.row .id").all_inner_texts()
    follow(page, page.get_by_role("link", name="Older"))
    [oldest] = page.locator("a.row .id").all_inner_texts()
    assert len({*newest, oldest}) == 3
    assert page.get_by_label("State").input_value() == "processed"

    follow(page, page.locator("a.row"))
    assert f"/events/{oldest}?list=" in page.url
    timeline = page.locator(".timeline").inner_text()
    assert "grant-credits committed" in timeline
    assert "message to receipt sent" in timeline
    assert [line for line in timeline.splitlines() if line.count("receipt") > 1] == []


def test_markup_in_an_event_stays_text_and_fits_a_phone(page):
    def assert_shown(*names):
        shown = page.locator("main").inner_text()
        assert [name for name in names if MARKUP[name] not in shown] == []
        assert page.locator("b, script").count() == 0
        assert not overflows(page)

    assert_shown(*MARKUP)
    page.set_viewport_size({"width": 320, "height": 640})
    assert_shown(*MARKUP)
    follow(page, page.locator("a.row").first)
    assert page.title() == f"{MARKUP['id']} · stripe-inbox"
    assert_shown(*MARKUP)
    follow(page, page.get_by_role("link", name=MARKUP["customer"]))
    assert page.get_by_role("searchbox").input_value() == MARKUP["customer"]
    assert_shown(*MARKUP)
    search(page, MARKUP["type"])
    assert page.locator("a.row").count() == 1
    assert_shown(*MARKUP)


def test_the_bare_address_leads_to_the_page(page, dev):
    url = dev.about["audit_url"]
    for each in (url.removesuffix("events"), f"{url}/"):
        assert page.request.get(each, headers={"accept": "text/html"}).url == url


def test_the_policy_admits_our_style_in_light_and_dark_and_no_other(visit):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    page = visit("?q=nothing")
    assert background() == "rgb(246, 247, 249)"
    page.emulate_media(color_scheme="dark")
    with page.expect_console_message(lambda each: "Content Security Policy" in each.text):
        page.evaluate("document.body.setAttribute('style', 'background: red')")
    assert background() == "rgb(14, 16, 22)"


def test_links_work_under_a_path_prefix(visit, inbox):
    page = visit("?q=in_alone")
    follow(page, page.locator("a.row"))
    assert page.url == f"{inbox.url}/evt_alone?list=q%3Din_alone"
    follow(page, link(page, "cus_9"))
    assert page.url == f"{inbox.url}?q=cus_9"
    assert page.goto(f"{inbox.url}/evt_unknown").status == 404
    follow(page, link(page, "All events"))
    assert page.url == inbox.url


def test_a_user_id_leads_to_the_refund_and_what_it_took_back_in_two_clicks(visit, inbox):
    page = visit("?q=nothing")
    search(page, "ann-7")
    assert page.locator(".change").all_inner_texts() == ["-150", "+500"]
    assert "350 credits" in page.locator("#statements").inner_text()
    follow(page, page.get_by_role("link", name="refund.created"))
    assert page.locator("#story .change").all_inner_texts() == ["+500", "-150"]
    assert "credits: -150" in page.locator(".timeline").inner_text()
    assert "ann-7" not in page.locator("html").inner_text() + str(inbox.lines)
    assert "ann-7" not in visit(f"/{inbox.refund.events[0]['id']}").content()


def test_one_box_takes_any_id_of_a_payment(visit, inbox):
    purchase, refund = inbox.purchase, inbox.refund
    story = [refund.events[0]["id"], purchase.events[-1]["id"]]
    for each in (purchase.session, purchase.charge, purchase.intent, refund.object):
        assert listed(visit(f"?q={each['id']}")) == story
    assert listed(visit("?q=cus_1"))[1:] == story


@pytest.mark.parametrize("subject", ["in_twice", "cy-9"])
def test_the_outbox_is_searched_by_what_its_events_are_about(visit, subject):
    page = visit("?kind=message&limit=1")
    search(page, subject)
    assert page.locator("a.row strong").all_inner_texts() == ["mail"]


def test_a_dead_event_links_to_the_twin_that_took_effect(visit, inbox):
    assert "did take effect" not in visit("/evt_alone").content()
    page = visit("/evt_dead")
    follow(page, page.locator(".notice", has_text="notify did take effect").get_by_role("link"))
    assert page.url == f"{inbox.url}/evt_twin"


def test_open_keeps_the_filter_and_is_a_state_to_choose(visit):
    page = visit("?q=cus_9")
    follow(page, link(page, "Open"))
    assert listed(page) == ["evt_open"]
    assert page.get_by_label("State").input_value() == "open"
    follow(page, visit().locator("#open a"))
    assert sorted(listed(page)) == ["evt_another", "evt_open"]


def test_dead_messages_do_not_hide_dead_events(visit, inbox):
    with dead_messages(inbox, 410):
        assert listed(visit("?state=dead")) == ["evt_alone", "evt_dead"]


def test_a_list_marks_the_event_whose_message_is_dead(visit):
    marked = visit("?q=cus_9").locator("tr", has_text=re.compile(r"message to \w+ dead"))
    assert listed(marked) == ["evt_unsent"]


def test_a_dead_row_says_why_with_commands_to_paste(visit, inbox):
    notice, stack = visit("/evt_alone").locator(".notice.dead"), inbox.settings.name
    assert "notify raised Reject, which is never retried." in notice.inner_text()
    assert notice.locator("code").all_inner_texts() == [
        f"stripe-inbox explain evt_alone --stack {stack}",
        f"stripe-inbox replay evt_alone --stack {stack}",
        f"stripe-inbox close evt_alone --reason WHY --stack {stack}",
    ]


def test_back_brings_back_the_earlier_choice(visit):
    page = visit("?q=cus_9&state=dead")
    page.get_by_label("State").select_option("processed")
    search(page, "cus_9")
    page.go_back()
    assert listed(page) == ["evt_alone", "evt_dead"]
    assert page.get_by_label("State").input_value() == "dead"


def test_the_last_page_has_rows_and_says_that_it_is_the_last(visit):
    page = visit("?type=invoice.*&state=processed&limit=1")
    assert "End of the list" not in page.content()
    follow(page, link(page, "Older"))
    assert (listed(page), link(page, "Older").count()) == (["evt_twin"], 0)
    assert page.get_by_text("End of the list").is_visible()


@pytest.mark.parametrize("rest", ["?q=in_alone&utm_source=chat", "/?q=in_alone"])
def test_a_link_that_is_not_quite_right_opens_the_page(visit, rest):
    assert listed(visit(rest)) == ["evt_alone"]


def test_a_phone_shows_whole_selects_and_a_bars_value_on_a_tap(browser, inbox):
    phone = {"viewport": {"width": 320, "height": 640}, "has_touch": True, "is_mobile": True}
    squeezed = """select => {
        const free = document.body.appendChild(select.cloneNode(true));
        const lacking = free.offsetWidth - select.offsetWidth;
        free.remove();
        return lacking > 0;
    }"""
    with browser.new_page(http_credentials=CREDENTIALS, **phone) as page:
        page.goto(inbox.url)
        assert [each.evaluate(squeezed) for each in page.locator("select").all()] == [False] * 2
        assert not overflows(page)
        assert page.locator(".value:visible").count() == 0
        page.locator(".chart g", has=page.locator("rect.open")).tap()
        value = page.locator(".value:visible")
        assert "completed, 2 open" in value.text_content()
        assert not overflows(page)


def test_a_sent_message_says_sent(visit):
    page = visit("?q=in_twice&kind=message")
    assert page.locator("td.state").inner_text() == "sent"
    follow(page, page.locator("a.row"))
    assert "processed" not in page.locator("main").inner_text()
    assert page.request.get(page.url).json()["state"] == "processed"
    assert visit("/evt_twin").locator("#messages .badge").inner_text() == "sent"


@pytest.fixture(scope="module")
def books(ministack_url):
    """A refund that came before its purchase, a subscription, and an event that was closed."""
    with FakeStripe() as stripe:
        books = Stepper(emulator_session(ministack_url), troubled_app(), stripe_api_base=stripe.url)
        StripeSecrets(books.runtime).save_api_key(stripe.api_key)
        pay = Payments(stripe, start=books.clock.now() + timedelta(minutes=1))  # after the cut-over
        books.pack = pay.checkout(bought("price_pro"), customer="cus_2")
        books.plan = pay.subscribe(session=False)
        books.invoices = [books.plan, pay.invoice(of=books.plan), pay.invoice(of=books.plan)]
        paid = (x for each in books.invoices for x in each.events if x["type"] == "invoice.paid")
        refused = event("evt_closed", "invoice.sent", id="in_9", customer="cus_9", refused=True)
        for each in (*pay.refund(books.pack, 1000).events, books.pack.events[-1], *paid, refused):
            books.deliver(each)
            books.clock.sleep(1)
    repairer = Repairer(books.runtime.inbox, books.runtime.dispatcher, books.clock, by="hush")
    repairer.close(books.row("evt_closed"), "hush")
    with served(books) as books.url:
        yield books


def test_a_statement_shows_a_refund_that_came_first_as_any_other(tab, books):
    tab.goto(f"{books.url}?q={books.pack.charge['id']}")
    sums = tab.locator(".statement td.sum").all_inner_texts()
    assert sums == ["40.00 USD", "+2,000", "-10.00 USD", "-500", "1,500"]
    assert tab.locator(".rows .change").all_inner_texts() == ["+2,000", "-500"]
    follow(tab, tab.locator("a.row").first)
    assert tab.locator(".statement td.sum").all_inner_texts() == sums
    assert "+1,500" not in tab.content()


def test_a_subscription_and_a_customer_list_their_payments_and_no_partial_total(tab, books):
    tab.goto(f"{books.url}?q=cus_1&limit=2")
    assert "Payments of the events on this page" in tab.locator("#statements").inner_text()
    assert "in all" not in tab.locator("main").inner_text()
    tab.goto(f"{books.url}?q={books.plan.subscription['id']}")
    payments = tab.locator("#statements a")
    assert payments.all_inner_texts() == [each.id for each in books.invoices[::-1]]
    follow(tab, payments.first)
    assert tab.locator(".statement .held td").all_inner_texts() == ["500"]


def test_a_closed_event_says_so_and_then_nothing_is_dead(tab, books):
    tab.goto(f"{books.url}?q=cus_9")
    assert tab.locator("td.state").inner_text() == "closed"
    follow(tab, link(tab, "Dead"))
    assert tab.locator(".empty h2").inner_text() == "Nothing is dead in this search"
    tab.goto(f"{books.url}?state=dead")
    assert tab.locator(".empty h2").inner_text() == "Nothing is dead"
    tab.goto(f"{books.url}/evt_closed")
    assert "A person closed it." in tab.locator("main").inner_text()
    assert not re.search("ignored|hush", tab.locator("main").inner_text())


def test_the_link_back_leads_to_the_same_list(visit):
    page = visit("?q=cus_9&state=dead&since=30d")
    url = page.url
    follow(page, page.locator("a.row").last)
    follow(page, page.locator("#story a.row").last)
    follow(page, page.locator("a.back"))
    assert page.url == url


def test_an_event_opens_with_a_slash_at_the_end(page, dev):
    event_id = listed(page)[-1]
    page.goto(f"{dev.about['audit_url']}/{event_id}/")
    assert page.title() == f"{event_id} · stripe-inbox"


def test_a_statement_fits_a_phone_and_every_control_fits_a_finger(browser, books):
    phone = {"viewport": {"width": 320, "height": 640}, "is_mobile": True}
    with browser.new_page(http_credentials=CREDENTIALS, **phone) as page:
        for rest in (f"?q={books.pack.id}", "?customer=cus_1&limit=1", "/evt_closed"):
            page.goto(books.url + rest)
            controls = page.locator("nav a, button, .button, .chip, .back").all()
            assert min(each.bounding_box()["height"] for each in controls) >= 44
            assert not overflows(page)
