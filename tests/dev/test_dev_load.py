"""The starter app on a real `dev`, under duplicates, real payloads and a crash."""

import json
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import pytest

from stripe_inbox._dev.emulator import ministack
from stripe_inbox.cli._samples import new_id, sample
from tests.dev.dev_process import dev_process, eventually
from tests.starter.keyless import is_as_far_as_it_gets
from tests.support.sizes import sized


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    with dev_process(tmp_path_factory.mktemp("dev")) as running:
        yield running


def twins(invoices):
    """Each invoice under two event ids, and the balances that they should leave."""
    customers = [f"cus_load_{number % 37}" for number in range(invoices)]
    firsts = [sample("invoice.paid", customer) for customer in customers]
    events = firsts + [event | {"id": new_id("evt")} for event in firsts]
    return events, {customer: 500 * count for customer, count in Counter(customers).items()}


def assert_each_took_effect_once(dev, events, balances):
    ids = {event["id"] for event in events}
    invoices = {event["data"]["object"]["id"] for event in events}
    rows = [row for row in dev.events(type="invoice.paid") if row["id"] in ids]
    assert Counter(row["state"] for row in rows) == {"processed": len(ids)}
    outcomes = Counter((each["key"], each["outcome"]) for r in rows for each in r["operations"])
    assert outcomes == {
        (key, outcome): 1 for key in invoices for outcome in ("committed", "duplicate")
    }
    keys = {item["id"] for item in dev.scan("stripe-inbox-dev-keys") if "committed_at" in item}
    assert keys >= {f"grant-credits#{invoice}" for invoice in invoices}
    assert {name: n for name, n in dev.balances().items() if "_load_" in name} == balances


@sized("invoices", 50, 1000)
def test_invoices_under_two_ids_delivered_three_times_leave_exact_balances(dev, invoices):
    events, balances = twins(invoices)
    deliveries = events * 3
    Random(0).shuffle(deliveries)

    def deliver_like_stripe(event):
        for _ in range(10):  # on a busy machine the emulator can outlast ingest's patience
            if (reply := dev.post(event)).status != 503:
                break
        return reply.status

    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(deliver_like_stripe, deliveries)) == {200}
    dev.settle(900)

    assert_each_took_effect_once(dev, events, balances)


@pytest.mark.skipif(
    not os.environ.get("STRIPE_INBOX_EVENTS"),
    reason="set STRIPE_INBOX_EVENTS to a folder of Stripe events, as JSON files",
)
@pytest.mark.slow
def test_every_public_event_is_accepted_and_finishes_or_asks_for_an_api_key(tmp_path):
    files = sorted(Path(os.environ["STRIPE_INBOX_EVENTS"]).rglob("*.json"))
    assert files
    events = {}
    with dev_process(tmp_path) as dev:
        for file in files:
            event = json.loads(file.read_bytes()) | {"id": new_id("evt"), "livemode": False}
            assert dev.post(event).body == {"received": True, "duplicate": False}, file
            events[event["id"]] = event

        def are_all_done():
            rows = {row["id"]: row for row in dev.events()}
            return all(
                (row := rows.get(each))
                and is_as_far_as_it_gets(event, row["state"], (row["error"] or {}).get("class"))
                for each, event in events.items()
            )

        eventually(are_all_done)


@pytest.mark.slow
def test_a_killed_run_is_taken_up_by_the_next(tmp_path):
    events, balances = twins(100)
    with ministack() as endpoint:
        with dev_process(tmp_path, "--aws-endpoint", endpoint) as first:
            with ThreadPoolExecutor(16) as pool:
                assert all(reply.is_stored for reply in pool.map(first.post, events))
            first.process.kill()
        states = {row["state"] for row in first.scan("stripe-inbox-dev-inbox")}
        assert states != {"processed"}, "the kill came too late to prove anything"

        with dev_process(tmp_path, "--aws-endpoint", endpoint) as second:
            assert second.about["signing_secret"] == first.about["signing_secret"]
            second.settle()
            assert_each_took_effect_once(second, events, balances)
