"""The commands, on an inbox that hears from EventBridge or lives in a small account."""

import pytest

from stripe_inbox.cli._doctor.concurrency import ConcurrencyChecks
from stripe_inbox.cli._doctor.inbox import InboxChecks
from stripe_inbox.cli._target import find_target
from tests.cli.test_doctor import inbox  # noqa: F401
from tests.support.eventbridge import SOURCE, Door, wrapped
from tests.support.shop import event


@pytest.fixture
def door(inbox):  # noqa: F811
    door = Door(inbox.stepper.runtime)
    inbox.stepper.set_secret("unset")
    inbox.redeploy(event_source=SOURCE, unstored_queue_url=door.unstored_url)
    door.inbox = inbox
    return door


def test_the_round_trip_needs_no_secret_and_runs_no_handler(door):
    [finding] = InboxChecks(find_target(door.inbox.stack)).round_trip()
    assert (finding.level, door.inbox.shop.runs) == ("ok", [])
    assert list(door.inbox.stepper.rows().values()) == ["ignored"]


def test_a_row_says_how_it_came_and_status_counts_it(door):
    door.send(wrapped(event()))
    assert "eventbridge" in door.inbox.cli("events", "show", "evt_1").output
    explained = door.inbox.cli("explain", "evt_1").output
    assert "delivered by EventBridge" in explained
    assert "secret" not in explained
    assert door.inbox.json("status")["delivered"] == 1


def test_status_tells_of_what_was_set_aside(door):
    door.send(wrapped(event() | {"livemode": True}))
    [problem] = door.inbox.json("status", exit_code=1)["problems"]
    assert problem["alarm"] == "unstored-events"


@pytest.mark.parametrize(
    ("shared", "consumers", "level", "advice"),
    [
        (1000, 200, "ok", None),
        (10, 200, "warning", "max_concurrency=2."),
        (10, 3, "warning", "max_concurrency=2."),
        (10, 2, "ok", None),
        (5, 2, "warning", "Service Quotas."),
    ],
)
def test_doctor_says_when_consumers_can_starve_ingest(install, shared, consumers, level, advice):
    installed = install()
    installed.redeploy(max_concurrency=consumers)
    target = find_target(installed.stack)

    def limit(parsed, **_):
        parsed["AccountLimit"]["UnreservedConcurrentExecutions"] = shared

    target.runtime.session.events.register("after-call.lambda.GetAccountSettings", limit)
    [finding] = ConcurrencyChecks(target).concurrency()
    assert finding.level == level
    assert finding.remedy.endswith(advice) if advice else finding.remedy is None
