"""What the pages say, and what they never say."""

import re
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime

import pytest

from stripe_inbox import Reject, Skip
from stripe_inbox._audit import site
from stripe_inbox._audit.chart import HEIGHT, chart_of
from stripe_inbox._core.failure import Failure
from stripe_inbox._inbox.control import Pauses
from stripe_inbox._inbox.overview import Hour, recent_hours
from stripe_inbox._inbox.row import OperationRecord, Outcome, Row
from stripe_inbox._oncall.repair import Repairer
from stripe_inbox._oncall.status import read_health
from stripe_inbox._oncall.timeline import why_dead
from stripe_inbox._verify.daily import DailyCheck, Pass
from stripe_inbox._verify.kept import DayTotals
from tests.audit.served import BROWSER, audit_of
from tests.support import in_process_aws
from tests.support.shop import Shop, event
from tests.support.stepper import Stepper

EVENTS = ["evt_new", "evt_fail", "evt_closed", "evt_skip", "evt_twin", "evt_done", "evt_dead"]


def with_pages(stepper):
    handler = audit_of(stepper)

    def request(row_id=None, headers=BROWSER, **query):
        path = row_id and {"id": row_id}
        return handler({"headers": headers, "pathParameters": path, "queryStringParameters": query})

    def page(row_id=None, **query):
        response = request(row_id, **query)
        assert response["statusCode"] == 200, stepper.lines[-1]
        return response["body"].partition("</head>")[2]

    stepper.request, stepper.page = request, page
    return stepper


def text(html):
    return " ".join(re.sub(r"<[^>]*>", " ", html).split())


def listed(html):
    return re.findall(r'class="row" href="events/(\w+)[?"]', html)


@pytest.fixture(scope="module")
def stepper():
    """A dead event, and an hour later one of every other kind. All private text says "hush"."""
    shop = Shop()
    stepper = with_pages(Stepper(in_process_aws.session(), shop.app))
    stepper.clock.sleep(3600 - stepper.clock.now().timestamp() % 3600)

    def deliver(event_id, invoice, *during, customer="cus_1"):
        shop.during = list(during)
        stepper.deliver(event(event_id, id=invoice, customer=customer, note="hush"))
        stepper.clock.sleep(1)

    deliver("evt_dead", "in_dead", Reject("hush"))
    stepper.wait(hours=1)
    for event_id in ("evt_done", "evt_done", "evt_twin"):
        deliver(event_id, "in_done", customer="cus_2")
    deliver("evt_skip", "in_skip", Skip("hush"))
    deliver("evt_closed", "in_closed", Reject("hush"))
    repairer = Repairer(stepper.runtime.inbox, stepper.runtime.dispatcher, stepper.clock, by="hush")
    repairer.close(stepper.row("evt_closed"), "hush")
    deliver("evt_fail", "in_fail", ValueError("hush"))
    stepper.post(event("evt_new", "charge.failed", id="ch_1", customer=None))
    return stepper


@pytest.mark.parametrize(
    ("accept", "kind"),
    [
        (BROWSER["accept"], "text/html"),
        ("application/json;q=0.5, TEXT/HTML", "text/html"),
        *((each, "application/json") for each in ("", "*/*", "text/html;q=0", ";q=1.1.1,,")),
        ("application/json, text/html", "application/json"),
    ],
)
def test_only_a_client_that_prefers_html_gets_it(stepper, accept, kind):
    response = stepper.request("evt_done", BROWSER | {"accept": accept})
    assert response["statusCode"] == 200
    assert response["headers"]["content-type"].startswith(kind)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, EVENTS),
        ({"q": " ", "state": "", "since": ""}, EVENTS),
        ({"q": " cus_2 "}, ["evt_twin", "evt_done"]),
        ({"q": "in_skip"}, ["evt_skip"]),
        ({"q": "charge.failed"}, ["evt_new"]),
        ({"q": "invoice.*", "since": "30m"}, EVENTS[1:-1]),
        ({"q": "cus_1", "state": "dead"}, ["evt_dead"]),
        ({"customer": "cus_1", "q": "in_done"}, []),
        ({"q": "cus_nobody"}, []),
        ({"q": "cus_1", "state": "open"}, ["evt_fail"]),
        ({"q": "in_done", "state": "dead"}, []),
        ({"q": "cus_1", "until": "30m"}, ["evt_dead"]),
    ],
)
def test_search_takes_any_id_or_a_type(stepper, query, expected):
    assert listed(stepper.page(**query)) == expected


def test_a_timeline_tells_of_deliveries_operations_and_messages(stepper):
    done = text(stepper.page(q="evt_done"))
    steps = ["delivered, and verified", "grant committed key: in_done", "receipt sent", "2 times"]
    assert sorted(steps, key=done.index) == steps
    assert "Committed by evt_done" in text(stepper.page("evt_twin"))
    assert "retrying (ValueError)" in text(stepper.page("evt_fail"))
    [message] = listed(stepper.page(kind="message"))
    assert "Sent by evt_done" in text(stepper.page(message))


def test_no_page_holds_private_text(stepper, monkeypatch):
    def leaks():
        pages = {each: stepper.page(each) for each in EVENTS} | {"list": stepper.page()}
        return {name for name, html in pages.items() if re.search("hush|credits", html)}

    assert leaks() == set()
    monkeypatch.setattr(site, "redacted", lambda row: row)
    assert leaks() == set(EVENTS) - {"evt_new", "evt_twin"}


@pytest.mark.parametrize(
    ("outcome", "error_class", "expected"),
    [
        (Outcome.FAILED, "OSError", "grant was still failing with OSError at the deadline."),
        (Outcome.FAILED, "HandlerMissingError", "grant was no longer in the app"),
        (Outcome.FAILED, "OperationHeldError", "grant was held"),
        (Outcome.WAITING, None, "grant was still waiting"),
        (Outcome.COMMITTED, "WorkerLostError", "It kept losing its worker"),
        (Outcome.COMMITTED, "DeadlineExceededError", "No worker finished it"),
    ],
)
def test_each_way_to_die_has_its_own_words(outcome, error_class, expected):
    now = datetime(2026, 1, 1, tzinfo=UTC)
    error = error_class and Failure(error_class, "hush", now)
    record = OperationRecord("grant", outcome, now, error=error, retry_at=now)
    row = Row(id="evt_1", type="a", received_at=now, error=error, operations={"grant": record})
    [sentence] = why_dead(row)
    assert sentence.startswith(expected)


@pytest.mark.parametrize(
    ("path", "status", "link"),
    [
        ("/", 302, "events?q=a+b"),
        ("/events/", 302, "../events?q=a+b"),
        ("/events/evt_1/", 302, "../evt_1?q=a+b"),
        ("/events/evt_1//", 302, "../../evt_1?q=a+b"),
        ("/a/b/c", 404, "../../events"),
    ],
)
def test_any_other_path_leads_to_the_page(stepper, path, status, link):
    request = {"rawPath": path, "pathParameters": {"path": path.strip("/")}}
    response = audit_of(stepper)(
        request | {"headers": {"accept": "text/html"}, "queryStringParameters": {"q": "a b"}}
    )
    assert response["statusCode"] == status
    assert response["headers"].get("location") == link or f'href="{link}"' in response["body"]


def test_the_gap_is_the_open_and_dead_events_as_in_status(stepper):
    html = stepper.page()
    assert re.findall(r"\d\d:00: ([^<]+)", html)[-3:] == [
        "0 delivered, 0 completed, 0 open, 0 dead",
        "1 delivered, 0 completed, 0 open, 1 dead",
        "6 delivered, 4 completed, 2 open, 0 dead",
    ]
    assert re.search("Delivered 7 .* Completed 4 .* Open 2 .* Dead 1 ", text(html))
    health = read_health(
        stepper.runtime.reader, stepper.runtime.control, stepper.clock.now()
    ).overview
    assert (health.delivered, health.completed) == (7, 4)


def test_one_dead_event_among_thousands_can_be_seen():
    now = datetime(2026, 1, 1, tzinfo=UTC)
    chart = chart_of([Hour(now, 50_000, 0, 1)])
    completed, dead = chart.bars[0].segments
    assert [value for value, _ in chart.ticks] == [0, 30_000, 60_000]
    assert completed.height == pytest.approx(HEIGHT * 49_999 / 60_000)
    assert (dead.name, dead.height) == ("dead", 4)
    assert not any(bar.segments for bar in chart_of(recent_hours(now, Counter(), [], [])).bars)


@pytest.mark.parametrize(
    ("status", "arguments"),
    [
        (200, {}),
        (400, {"since": "soon"}),
        (400, {"q": "c" * 3000}),
        (200, {"self": "1"}),
        (401, {"headers": {"accept": "text/html"}}),
        (401, {"headers": {"accept": "text/html"}, "row_id": "evt_done"}),
        (404, {"row_id": "evt_unknown"}),
        (503, {}),
    ],
)
def test_every_answer_is_a_locked_down_page(stepper, status, arguments):
    if status == 503:
        stepper.before("Query", OSError("hush"))
    response = stepper.request(**arguments)
    headers, html = response["headers"], response["body"]
    assert response["statusCode"] == status
    assert html.startswith("<!doctype html>")
    assert (headers["cache-control"], headers["x-frame-options"]) == ("no-store", "DENY")
    assert headers["content-security-policy"].startswith("default-src 'none'; style-src 'sha256-")
    assert ("www-authenticate" in headers) == (status == 401)
    assert (stepper.settings.name in html) == (status == 200)
    assert not re.search(r'hush|<script|\sstyle=|(href|action|src)="(/|http)', html)


def test_pages_need_only_what_the_role_allows(stepper):
    stepper.calls.clear()
    for query in ({}, {"q": "cus_1"}, {"q": "evt_done"}, {"q": "evt_twin"}, {"state": "retrying"}):
        stepper.page(**query)
    inbox, control = stepper.settings.inbox_table, stepper.settings.control_table
    assert {
        (name, table, "IndexName" in params)
        for name, params in stepper.calls
        if name != "GetSecretValue"
        for table in params.get("RequestItems") or [params["TableName"]]
    } == {
        ("Query", inbox, True),
        ("GetItem", inbox, False),
        ("BatchGetItem", inbox, False),
        ("GetItem", control, False),
        ("BatchGetItem", control, False),
    }


def test_an_empty_inbox_a_pause_and_a_dead_message_are_all_said(in_process):
    shop = Shop()

    @shop.app.operation("notify", on="invoice.paid", key=lambda event: event.id)
    def notify(event, op):
        op.send("crm", {"note": "hush"})

    @shop.app.sender("crm")
    def refuse(message):
        raise Reject("hush")

    stepper = with_pages(in_process(shop.app))
    assert "Nothing here yet" in stepper.page()
    stepper.deliver(event())
    assert "Paused." not in stepper.page()
    stepper.runtime.control.save_pauses(Pauses(stepper.clock.now(), "hush"))
    overview, detail = text(stepper.page()), text(stepper.page("evt_1"))
    assert re.search("Paused.* Completed 1 .* Dead 0 and 1 outbox message", overview)
    assert "The message to crm is not sent." in detail
    assert "message to crm its sender failed" in detail
    assert "No event is dead Some outbox messages are dead." in text(stepper.page(state="dead"))
    assert "hush" not in overview + detail


def test_the_daily_check_shows_its_figures_and_findings(in_process):
    stepper = with_pages(in_process(Shop().app))
    finding = {"id": "in_1", "amount": 1000, "currency": "usd", "state": "missing"}
    finding |= {"fact": "invoice_paid", "aliases": {}, "at": 0}
    totals = {"invoice|done|usd": [2, 2000], "invoice|missing|usd": [1, 1000]}
    days = DayTotals({f"{stepper.clock.now():%F}": totals})
    check = DailyCheck(last=Pass(0, 0, 0, {}), findings={"in_1": finding}, days=days)
    check.save(stepper.runtime.control)
    card = "1 payment needs a person.* At Stripe 3 .* Taken effect 2 .* Need a person 1 "
    assert re.search(card, text(stepper.page()))
    assert re.search("missing in_1 10.00 USD", text(stepper.page(q="in_1")))


def test_ingest_imports_none_of_it():
    script = "import sys, stripe_inbox.lambdas.ingest; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert modules & {"jinja2", "stripe_inbox._audit", "stripe_inbox.lambdas.ingest"} == {
        "stripe_inbox.lambdas.ingest"
    }
