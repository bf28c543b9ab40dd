"""A stack that runs the starter of 0.2.0 gets today's, by the steps in the changelog."""

import re
import textwrap
from pathlib import Path

import pytest

from stripe_inbox import testing as t
from stripe_inbox.starter import handlers
from tests.starter import old_starter
from tests.support.payments import Payments, bought

CHANGELOG = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()


def with_the_flat_worth():
    [flat] = re.findall(r"```python\n( +def WORTH.*?) +```", CHANGELOG, re.DOTALL)
    source = Path(handlers.__file__).read_text()
    source, replaced = re.subn(r"(?m)^WORTH = .*$", textwrap.dedent(flat), source)
    assert replaced == 1
    exec(source, names := {"__name__": "handlers"})
    return names["app"]


@pytest.fixture
def harness(stripe_harness):
    return stripe_harness(old_starter.app)


@pytest.fixture
def pay(harness):
    return Payments(harness.stripe)


def deliver(harness, *happenings):
    for event in (event for each in happenings for event in each.events):
        assert harness.deliver(event).state in ("processed", "ignored")


def totals(harness):
    return harness.item("credits", customer="cus_1")["balance"], len(harness.sent("receipt"))


def test_nothing_is_granted_or_sent_again_and_nothing_is_held(harness, pay):
    earlier = pay.subscribe(bought(quantity=3)), pay.checkout(invoice=True)
    deliver(harness, *earlier)
    assert totals(harness) == (1000, 2)

    harness.deploy(handlers.app)
    for event in (event for each in earlier for event in each.events):
        assert harness.deliver(t.twin(event)).state in ("processed", "ignored")
    assert totals(harness) == (1000, 2)

    deliver(harness, pay.invoice(bought(quantity=3), of=earlier[0]))
    assert totals(harness) == (2500, 3)
    assert harness.verify()["ok"]


def test_the_steps_make_a_refund_take_what_the_old_starter_gave(harness, pay):
    seats, refunded = pay.subscribe(bought(quantity=3)), pay.checkout(invoice=True)
    pack, trial = pay.checkout(), pay.subscribe(bought(amount=0))
    deliver(harness, seats, refunded, pack, trial, pay.refund(refunded))
    assert totals(harness) == (1000, 2)

    harness.deploy(with_the_flat_worth())
    harness.backfill("grant-credits", adopt=True)
    assert totals(harness) == (500, 2)

    harness.deploy(handlers.app)
    passed_over = [each["id"] for each in harness.verify()["payments"]]
    assert sorted(passed_over) == [pack.id, trial.id]
    harness.backfill("grant-credits", *passed_over)
    assert totals(harness) == (1000, 3)  # the pack

    deliver(harness, pay.refund(seats))
    assert totals(harness) == (500, 3)
    assert harness.verify()["ok"]


def test_without_the_steps_an_old_refund_is_dead_and_takes_nothing(harness, pay):
    deliver(harness, seats := pay.subscribe(bought(quantity=3)))
    harness.deploy(handlers.app)
    assert harness.deliver(pay.refund(seats).events[0]).state == "dead"
    assert totals(harness) == (500, 1)


def test_a_receipt_that_the_old_starter_left_waiting_is_sent(stripe_harness, monkeypatch, caplog):
    with monkeypatch.context() as outage:
        outage.setattr(old_starter, "log", None)
        harness = stripe_harness(old_starter.app)
        harness.deliver(t.event("invoice.paid", t.invoice()))
    assert "Receipt" not in caplog.text

    harness.deploy(handlers.app)
    harness.advance(3600)
    assert caplog.text.count("for 500 credits") == 1
