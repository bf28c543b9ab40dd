"""A slice of the crash points. `make prove` runs them all."""

import pytest

from stripe_inbox._pipeline import outbox
from tests.proof import crash_points
from tests.proof.faults import ANY_CALL, Breach, Fault
from tests.proof.postgres import PostgresBusiness
from tests.proof.sabotages import SABOTAGES
from tests.proof.stores import ORM_BUSINESSES


def assert_survives(points):
    assert points
    for point in points:
        world = crash_points.crash(point)
        assert not world.breaches, f"{point}\n{world.verdict()}\n{world.timeline()}"


def test_each_call_of_an_event_is_found_and_meets_each_fault():
    points = crash_points.discover(crash_points.a_lone_event_with_messages)
    for call in (
        "ingest: PutItem inbox",
        "relay: SendMessageBatch",
        "consumer: UpdateItem inbox",
        "consumer: UpdateItem keys",
        "consumer: TransactWriteItems",
        "consumer: provider",
    ):
        assert {point.fault for point in points if point.call == call} >= set(ANY_CALL)


def test_an_event_takes_effect_once_wherever_its_worker_dies():
    points = crash_points.discover(crash_points.twins_with_a_message)
    assert_survives([point for point in points if point.fault is Fault.DIES])


def test_an_event_takes_effect_once_whatever_befalls_its_commit():
    points = crash_points.discover(crash_points.an_event_delivered_twice)
    assert_survives([point for point in points if "TransactWriteItems" in point.call])


@pytest.mark.parametrize("path", crash_points.PATHS, ids=lambda path: path.__name__)
def test_a_sample_of_each_path(path):
    assert_survives(crash_points.discover(path)[37::200])


@pytest.mark.parametrize(
    "business",
    [PostgresBusiness, *ORM_BUSINESSES],
    ids=lambda business: business.name,
)
def test_postgres_takes_effect_once_whatever_befalls_its_commit(business):
    points = crash_points.discover(crash_points.twins_with_a_message, business)
    commits = [point for point in points if point.call == "consumer: Postgres COMMIT"]
    assert_survives([point for point in commits if point.place == commits[0].place])


def first_death(points, call):
    return next(each for each in points if each.call == call and each.fault is Fault.DIES)


def test_a_death_between_the_writes_and_the_key_is_caught():
    points = crash_points.discover(crash_points.an_event_delivered_twice)
    with SABOTAGES["writes_then_key_in_separate_calls"].applied():
        world = crash_points.crash(first_death(points, "consumer: TransactWriteItems"))
    assert Breach.DOUBLED in world.breaches


def test_a_message_left_behind_in_postgres_is_caught(monkeypatch):
    points = crash_points.discover(crash_points.twins_with_a_message, PostgresBusiness)
    monkeypatch.setattr(outbox, "hand_over", lambda *_: None)
    world = crash_points.crash(first_death(points, "consumer: Postgres COMMIT"))
    assert list(world.breaches) == [Breach.NOT_SENT]
