"""Subscription rows across an upgrade, a crash and a race."""

import json
from functools import partial

import pytest

from stripe_inbox import SCHEMA, App, ConfigurationError, billing
from stripe_inbox import testing as t
from tests.formats.record import PINNED
from tests.formats.shop import subscription_changed
from tests.support.stepper import Killed, together
from tests.support.subscriptions import Tracked, change, fetched

ACTIVE = t.subscription(customer="cus_subscriber")


@pytest.fixture
def upgraded(stripe_harness):
    """The first release's tables, after `sub_1` became active in second 20."""

    def restore(**options):
        tracked = Tracked(stripe_harness, api_key=None, **options)
        runtime = tracked.harness.runtime
        stored = json.loads((PINNED / "0.1.0/dynamodb.json").read_text())["tables"]
        for name in ("subscriptions", "subscription-states"):
            for item in stored[name]:
                runtime.dynamo.client.put_item(TableName=runtime.settings.tables[name], Item=item)
        return tracked

    return restore


@pytest.mark.parametrize("owner", [None, lambda event: None], ids=["no function", "no owner"])
@pytest.mark.parametrize(
    "event",
    [subscription_changed("updated", 21, "active"), fetched(99, ACTIVE)],
    ids=["an event", "a backfill"],
)
def test_an_old_row_gains_empty_attributes_without_a_message(upgraded, owner, event):
    tracked = upgraded(owner=owner)
    tracked.deliver(event)
    assert tracked.row("owner", "cancel_at", "version") == (
        None if owner else "cus_subscriber",
        None,
        1,
    )
    assert tracked.harness.sent() == []


@pytest.mark.parametrize(("second", "told"), [(19, []), (20, [77]), (21, [77])])
def test_an_old_row_learns_its_terms_from_any_event_but_an_older_one(upgraded, second, told):
    tracked = upgraded()
    tracked.deliver(change("updated", second, ACTIVE | {"cancel_at": 77}))
    assert tracked.told("cancel_at") == told
    assert tracked.row("status", "guessed") == ("active", False)


def test_an_old_row_gains_its_owner(upgraded):
    tracked = upgraded(owner=lambda event: 7)
    tracked.deliver(fetched(99, ACTIVE))
    assert (tracked.row("owner", "version"), tracked.told("owner")) == ((7, 2), [7])
    assert tracked.harness.items("subscription-owners") == [
        {"owner": "7", "customer": "cus_subscriber"}
    ]


def test_state_from_a_later_release_is_left_alone(stripe_harness):
    tracked = Tracked(stripe_harness)
    newer = {"customer": "cus_subscriber", "id": "sub_1", "format": 3, "state": "?"}
    tracked.harness.put("subscription-states", newer)
    row = tracked.harness.deliver(change("updated", 1, ACTIVE))
    assert (row.error.error_class, tracked.rows()) == ("NewerFormatError", [])


@pytest.mark.parametrize(
    ("fault", "remedy"),
    [
        ("DROP TABLE stripe_inbox_state, stripe_inbox_subscriptions", "`stripe-inbox schema`"),
        ("DROP TABLE stripe_inbox_subscriptions", "`stripe-inbox schema`"),
        ("REVOKE INSERT ON stripe_inbox_subscriptions FROM {user}", "Grant the user"),
    ],
)
def test_a_database_that_is_not_ready_says_so_and_loses_nothing(
    stripe_harness, postgres, database, fault, remedy
):
    database.run(fault.format(user=database.user))
    tracked = Tracked(stripe_harness, postgres, database)
    row = tracked.harness.deliver(change("created", 1, ACTIVE))
    assert (row.state, database.keys()) == ("retrying", {})
    assert remedy in row.error.message

    database.run(f"{SCHEMA}; GRANT INSERT ON stripe_inbox_subscriptions TO {database.user}")
    tracked.harness.advance(120)
    assert (tracked.row("status"), tracked.told("version")) == (("active",), [1])


def test_a_column_of_the_users_own_stays(stripe_harness, postgres, database):
    tracked = Tracked(stripe_harness, postgres, database)
    tracked.deliver(change("created", 1, ACTIVE))
    database.run("ALTER TABLE stripe_inbox_subscriptions ADD note text")
    database.run("UPDATE stripe_inbox_subscriptions SET note = 'mine'")
    tracked.deliver(change("deleted", 2, ACTIVE))
    assert tracked.row("status", "note") == ("canceled", "mine")


def test_a_dsn_is_no_store():
    with pytest.raises(ConfigurationError, match="store= of 'track-subscriptions' is a str"):
        billing.track_subscriptions(App(), store="postgresql://localhost/shop")


@pytest.fixture
def in_postgres(on_ministack, postgres):
    app, told = App(), []
    assert billing.track_subscriptions(app, send="changed", store=postgres) is None
    app.sender("changed")(lambda message: told.append(message.body))
    return on_ministack(app), told


def test_a_worker_that_dies_after_its_commit_still_sends_once(in_postgres, database):
    stepper, told = in_postgres
    event = change("created", 1, ACTIVE)
    stepper.post(event)
    stepper.before("PutItem", Killed())  # of the message, into the inbox
    with pytest.raises(Killed):
        stepper.drain()
    assert (database.run("SELECT version FROM stripe_inbox_subscriptions"), told) == ([(1,)], [])

    stepper.wait(minutes=5)
    assert stepper.outcomes(event["id"]) == {"track-subscriptions": "committed"}
    assert [body["version"] for body in told] == [1]


def test_racing_workers_give_each_version_to_one_message(in_postgres, database):
    stepper, told = in_postgres
    events = [
        change("updated", n, t.subscription(f"sub_{n % 4}", current_period_end=n)) for n in range(8)
    ]
    for event in events:
        stepper.post(event)
    together([partial(stepper.consume, event["id"]) for event in events])
    stepper.wait(minutes=5)

    assert set(stepper.rows().values()) == {"processed"}
    assert sorted(body["version"] for body in told) == list(range(1, len(told) + 1))
    shown = "SELECT subscription, current_period_end, version FROM stripe_inbox_subscriptions"
    assert database.run(shown) == [("sub_3", 7, len(told))]
