"""The pages of a real `dev`, in Chromium."""

import os

import pytest

from stripe_inbox.cli._samples import sample
from tests.audit.chromium import EXECUTABLE, chromium
from tests.audit.served import CREDENTIALS, served
from tests.dev.dev_process import dev_process
from tests.support.shop import Shop, event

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
    assert page.url.endswith(f"/events/{oldest}")
    timeline = page.locator(".timeline").inner_text()
    assert "grant-credits committed" in timeline
    assert "message to receipt sent" in timeline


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


def test_the_policy_admits_our_style_in_light_and_dark_and_no_other(browser, on_ministack):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    stepper = on_ministack(Shop().app)
    with served(stepper) as url, browser.new_page(http_credentials=CREDENTIALS) as page:
        page.goto(url)
        assert background() == "rgb(246, 247, 249)"
        page.emulate_media(color_scheme="dark")
        with page.expect_console_message(lambda each: "Content Security Policy" in each.text):
            page.evaluate("document.body.setAttribute('style', 'background: red')")
        assert background() == "rgb(14, 16, 22)"


def test_links_work_under_a_path_prefix(browser, on_ministack):
    stepper = on_ministack(Shop().app)
    stepper.deliver(event())
    with served(stepper, "/a/b") as url, browser.new_page(http_credentials=CREDENTIALS) as page:
        page.goto(url)
        follow(page, page.locator("a.row"))
        assert page.url == f"{url}/evt_1"
        follow(page, page.get_by_role("link", name="cus_1"))
        search(page, "in_1")
        assert page.url.startswith(f"{url}?q=in_1")
        assert page.goto(f"{url}/evt_unknown").status == 404
        follow(page, page.get_by_role("link", name="All events"))
        assert page.url == url
