"""Stripe's rate limit: the consumers keep to a share of it, and a 429 is a wait."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from heapq import heappop, heappush, heapreplace
from random import Random

import pytest

from stripe_inbox import App, StripeUnavailableError
from stripe_inbox import testing as t
from stripe_inbox._clients.stripe import Pages
from stripe_inbox._pipeline.stripe_budget import Pacer, StripeBudget
from stripe_inbox.errors import StripeRateLimitError

CONSUMERS = 200  # the construct's default
SECOND = timedelta(seconds=1)
READS = ("/v1/checkout/sessions", "/v1/invoices")


def reading(*paths):
    app = App()

    @app.operation("read", on="invoice.paid", key=lambda event: event.object_id)
    def read(event, op):
        for path in paths:
            event.api.get(path)

    return app


def renewal(number=1):
    return t.event("invoice.paid", t.invoice(f"in_{number}"))


def budget_items(harness):
    table = harness.runtime.settings.control_table
    items = harness.runtime.dynamo.client.scan(TableName=table)["Items"]
    return [item for item in items if item["id"]["S"].startswith("stripe-")]


def drain(harness, backlog, paths):
    """Run the backlog on consumers that work at once, by giving each a time of its own.

    Returns each request's time and path, the number of attempts, and the longest attempt.
    """
    clock, sent, attempts, longest = harness.clock, [], 0, timedelta()
    due = [clock.now()] * backlog
    free = [(clock.now(), number) for number in range(CONSUMERS)]
    budgets = [StripeBudget(harness.runtime.control) for _ in free]
    while due:
        free_at, consumer = free[0]
        began = clock._now = max(free_at, heappop(due))
        stripe = replace(harness.runtime.stripe, pace=Pacer(budgets[consumer], 30 * SECOND))
        try:
            for path in paths:
                stripe.get(path)
                sent.append((clock.now(), path))
                clock.sleep(0.25)
        except StripeRateLimitError as refusal:
            heappush(due, clock.now() + refusal.delay)
        attempts, longest = attempts + 1, max(longest, clock.now() - began)
        heapreplace(free, (clock.now() + SECOND / 10, consumer))
    return sent, attempts, longest


@pytest.mark.parametrize(
    ("backlog", "livemode", "paths", "renewals_a_second"),
    [
        (80, True, READS, 12),
        (40, False, READS, 6),
        (40, True, READS[:1] * 2, 6),
        pytest.param(4000, True, READS, 12, marks=pytest.mark.large),
    ],
)
def test_a_backlog_drains_and_leaves_most_of_the_limit(
    stripe_harness, backlog, livemode, paths, renewals_a_second
):
    key, limit = ("sk_live_fake", 100) if livemode else ("sk_test_fake", 25)
    harness = stripe_harness(App(), livemode=livemode, api_key=key)
    harness.stripe.limit(per_second=limit)
    start = harness.clock.now()

    sent, attempts, longest = drain(harness, backlog, paths)

    assert len(harness.stripe.requests) == len(sent) == 2 * backlog  # none refused or repeated
    in_all = Counter(int(at.timestamp()) for at, _ in sent)
    by_endpoint = Counter((int(at.timestamp()), path) for at, path in sent)
    took = (max(sent)[0] - start).total_seconds()
    print(f"{took=} {attempts=} {longest=} busiest={max(in_all.values())}")
    assert max(in_all.values()) < limit / 2
    assert max(by_endpoint.values()) < 25 / 2
    assert took <= backlog / renewals_a_second * 1.1 + 3
    # One attempt to join the line, and one to be served. The line moves at 12 renewals a second
    # in live mode, so where only 6 can be served it takes two.
    assert attempts <= backlog * (1.2 + (12 if livemode else 6) / renewals_a_second)
    assert longest <= 4 * SECOND


def test_a_full_line_sends_nobody_past_the_longest_delay_of_the_queue(stripe_harness):
    harness = stripe_harness(App())
    budget, now = StripeBudget(harness.runtime.control), harness.clock.now()
    budget.join_line(now + timedelta(minutes=20))
    waits = {budget.join_line(now) for _ in range(5)}
    assert len(waits) == 5
    assert max(waits) < timedelta(minutes=15)


def test_an_event_that_finds_the_share_used_waits_without_a_failure(stripe_harness):
    harness = stripe_harness(reading(*READS))
    others, now = StripeBudget(harness.runtime.control), harness.clock.now()
    while others.book(READS[0], now, now + SECOND):
        pass

    row = harness.deliver(renewal())

    assert (row.state, row.error, row.operations["read"].failures) == ("retrying", None, 0)
    assert (harness.stripe.requests, harness.clock.now()) == ([], now)
    harness.advance(5)
    assert (harness.row(row).state, len(harness.stripe.requests)) == ("processed", 2)


def test_an_event_that_needs_more_than_a_seconds_share_finishes(stripe_harness):
    harness = stripe_harness(reading(*READS * 15))
    harness.stripe.limit(per_second=12)
    row = harness.deliver(renewal())
    assert (row.state, row.attempts) == ("processed", 1)


def test_an_event_that_reads_nothing_books_nothing(stripe_harness):
    harness = stripe_harness(reading())
    assert harness.deliver(renewal()).state == "processed"
    assert budget_items(harness) == []


def test_a_429_is_a_wait_of_at_least_retry_after_for_the_whole_consumer(stripe_harness):
    harness = stripe_harness(reading(READS[0]))
    harness.stripe.fail(429, retry_after=120)

    rows = [harness.deliver(renewal(number)) for number in range(2)]
    harness.advance(119)

    assert len(harness.stripe.requests) == 1
    assert [(row.error, row.operations["read"].failures) for row in rows] == [(None, 0)] * 2
    harness.advance(10)
    assert [harness.row(row).state for row in rows] == ["processed"] * 2
    assert harness.exceptions == []
    assert "AttemptsFailed" not in json.dumps(harness.logs)


def test_a_limit_that_lasts_is_asked_ever_less_and_named_at_the_deadline(stripe_harness):
    app = App()
    app.operation("read", on="invoice.paid", key=lambda e: e.id, retry_for=timedelta(minutes=20))(
        lambda event, op: event.fetch()
    )
    harness = stripe_harness(app)
    with harness.stripe.outage(429):
        row = harness.deliver(renewal())
        harness.advance(timedelta(minutes=22))
    row = harness.row(row)
    assert row.state == "dead"
    assert "Stripe is limiting requests" in row.error.message
    assert len(harness.stripe.requests) < 16


def test_filing_honours_retry_after(stripe_harness):
    harness = stripe_harness(App())
    harness.stripe.fail(429, retry_after=60)
    for number in range(2):
        harness.deliver(t.event("refund.created", t.refund(f"re_{number}")))
    assert len(harness.stripe.requests) == 1


@pytest.mark.parametrize(("retry_after", "requests", "slept"), [(20, 2, 20), (600, 1, 0)])
def test_a_listing_sleeps_through_a_short_retry_after_and_stops_at_a_long_one(
    stripe_harness, retry_after, requests, slept
):
    harness = stripe_harness(App())
    harness.stripe.fail(429, retry_after=retry_after)
    start = harness.clock.now()
    with suppress(StripeUnavailableError):
        Pages(harness.runtime.stripe, harness.clock, Random(0)).page("/v1/invoices")
    assert len(harness.stripe.requests) == requests
    assert (harness.clock.now() - start) // SECOND == slept


def test_the_fake_enforces_its_limit(stripe_harness):
    harness = stripe_harness(App())
    harness.stripe.limit(per_second=2, per_resource=1)
    get = harness.runtime.stripe.get
    for allowed, refused in [(READS[0], READS[0]), (READS[1], "/v1/refunds")]:
        get(allowed)
        with pytest.raises(StripeRateLimitError):
            get(refused)
    harness.clock.sleep(1)
    get(READS[0])
