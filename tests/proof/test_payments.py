"""A slice of the crash points of payments. `make prove` runs them all."""

import pytest

from stripe_inbox._keys.dynamodb import DynamoClaim
from stripe_inbox._keys.staging import StagedItem
from stripe_inbox._reconciler.payments import fulfil
from stripe_inbox._reconciler.payments.payment import PaymentState
from tests.proof import crash_points, payments
from tests.proof.faults import Breach


@pytest.mark.parametrize("path", payments.PATHS, ids=lambda path: path.__name__)
def test_a_sample_of_each_path(path):
    for point in crash_points.discover(path, payments.Credits)[7::60]:
        world = crash_points.crash(point)
        assert not world.breaches, f"{point}\n{world.verdict()}\n{world.timeline()}"


def test_a_page_that_is_done_too_soon_is_caught(monkeypatch):
    monkeypatch.setattr(fulfil, "_together", lambda *_: fulfil._answer(PaymentState.DONE, None))
    world = crash_points.run(payments.two_success_pages_race_before_the_webhook, payments.Credits)
    assert Breach.TORN in world.breaches


def test_a_grants_that_forgets_a_payment_s_record_is_caught(monkeypatch):
    monkeypatch.setattr(DynamoClaim, "read_state", lambda *_: None)
    monkeypatch.setattr(DynamoClaim, "write_state", lambda *_: None)
    world = crash_points.run(payments.a_purchase_races_its_refund, payments.Credits)
    assert Breach.LOST_UPDATE in world.breaches


@pytest.mark.parametrize(
    "business", [payments.Plans, pytest.param(payments.PlansOnPostgres, marks=pytest.mark.slow)]
)
def test_a_sample_of_a_commit_that_changes_two_ledgers(business):
    path = payments.an_upgrade_races_a_refund_of_each_invoice
    for point in crash_points.discover(path, business)[7::30]:
        world = crash_points.crash(point)
        assert not world.breaches, f"{point}\n{world.verdict()}\n{world.timeline()}"


def test_ledgers_that_commit_with_no_guard_are_caught(monkeypatch):
    monkeypatch.setattr(StagedItem, "_guarded", lambda _, request: request)
    world = crash_points.run(payments.an_upgrade_races_a_refund_of_each_invoice, payments.Plans)
    assert Breach.LOST_UPDATE in world.breaches


@pytest.mark.parametrize("path", payments.CORRECTION_PATHS, ids=lambda path: path.__name__)
@pytest.mark.parametrize(
    "business",
    [payments.Corrections, pytest.param(payments.CorrectionsOnPostgres, marks=pytest.mark.slow)],
)
def test_a_sample_of_a_correction_that_races_a_refund(path, business):
    for point in crash_points.discover(path, business)[7::30]:
        world = crash_points.crash(point)
        assert not world.breaches, f"{point}\n{world.verdict()}\n{world.timeline()}"


def test_a_regrant_that_commits_with_no_guard_is_caught(monkeypatch):
    monkeypatch.setattr(StagedItem, "_guarded", lambda _, request: request)
    world = crash_points.run(payments.a_regrant_races_a_refund, payments.Corrections)
    assert Breach.LOST_UPDATE in world.breaches
