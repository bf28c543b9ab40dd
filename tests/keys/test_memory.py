"""Renaming, retiring and moving an operation."""

from contextlib import closing

import pytest

from stripe_inbox import App, ConfigurationError, Postgres, billing
from tests.keys.shop import KEY, Shop, paid, raising
from tests.support.postgres import Database
from tests.support.stepper import Killed


@pytest.fixture
def shop(on_ministack):
    shop = Shop(on_ministack)
    shop.stepper.deliver(paid())
    return shop


@pytest.fixture
def on_postgres(on_ministack, postgres, database):
    return Shop(on_ministack, postgres, database)


def forget(shop):
    """As on a stack from before the memory."""
    key = {"id": {"S": "operations"}}
    shop.stepper.dynamodb.delete_item(TableName=shop.stepper.settings.control_table, Key=key)


def assert_held(shop, row_id, remedy):
    row = shop.stepper.row(row_id)
    assert (row.state, row.error.error_class) == ("retrying", "OperationHeldError")
    assert remedy in row.error.message
    assert (shop.keys(), shop.balance(), len(shop.sent)) == ({KEY: "evt_1"}, 500, 1)


def assert_both_granted_once(shop):
    assert set(shop.stepper.rows().values()) == {"processed"}
    assert shop.keys() == {KEY: "evt_1", "grant#in_2": "evt_2"}
    assert (shop.balance(), len(shop.sent)) == (1000, 2)


@pytest.mark.parametrize("fix", [{"formerly": "grant"}, None], ids=["formerly", "rollback"])
def test_a_rename_grants_nothing_again_and_loses_no_event(shop, fix):
    shop.deploy("credit")
    shop.replay("evt_1")
    shop.stepper.deliver(paid("evt_twin"), paid("evt_2", "in_2"))
    for row_id in ("evt_twin", "evt_2"):
        assert_held(shop, row_id, 'formerly="grant"')

    shop.deploy("credit", **fix) if fix else shop.deploy("grant")
    shop.stepper.wait(minutes=2)
    assert_both_granted_once(shop)


def test_work_that_waits_under_one_name_is_done_under_the_other(shop):
    shop.then = [raising(OSError()), raising(OSError())]
    shop.stepper.deliver(paid("evt_2", "in_2"))
    shop.deploy("credit", formerly="grant")
    shop.stepper.wait(minutes=2)
    assert shop.stepper.outcomes("evt_2") == {"credit": "failed"}

    shop.deploy("grant")
    shop.stepper.wait(minutes=4)
    assert_both_granted_once(shop)


def test_formerly_must_stay_and_must_be_the_first_name(shop):
    shop.deploy("credit", formerly="grant")
    shop.stepper.deliver(paid("evt_twin"))
    for number, (name, options) in enumerate([("credit", {}), ("third", {"formerly": "credit"})]):
        shop.deploy(name, **options)
        shop.stepper.deliver(paid(f"evt_twin_{number}"))
        assert_held(shop, f"evt_twin_{number}", 'formerly="grant"')


def test_retiring_lets_other_work_in_and_a_rollback_holds_nothing_back(shop):
    shop.deploy("welcome", retired=["grant"])
    shop.stepper.deliver(paid("evt_2", "in_2"))
    shop.deploy("welcome", "thank")  # the line is no longer needed
    shop.stepper.deliver(paid("evt_3", "in_3"))
    shop.deploy("grant")
    shop.stepper.deliver(paid("evt_4", "in_4"), paid("evt_twin"))

    assert set(shop.stepper.rows().values()) == {"processed"}
    assert set(shop.keys()) == {KEY, "welcome#in_2", "welcome#in_3", "thank#in_3", "grant#in_4"}
    assert shop.balance() == 2500


def test_what_waits_for_a_retired_operation_ends_with_that_reason(shop):
    shop.then = [raising(OSError())]
    shop.stepper.deliver(paid("evt_2", "in_2"))
    shop.deploy(None, retired=["grant"])
    shop.stepper.wait(minutes=2)

    row = shop.stepper.row("evt_2")
    assert (row.state, row.operations["grant"].reason) == ("ignored", "The operation was retired.")
    assert (shop.keys(), shop.balance()) == ({KEY: "evt_1"}, 500)


@pytest.mark.parametrize(
    ("on", "is_held"),
    [("invoice.*", True), ("*", True), ("invoice.payment_succeeded", True), ("charge.*", False)],
)
def test_only_an_operation_for_the_same_events_is_held(shop, on, is_held):
    shop.deploy("other", on=on)
    event_type = {"charge.*": "charge.failed"}.get(on, "invoice.payment_succeeded")
    shop.stepper.deliver(paid("evt_2") | {"type": event_type})
    assert shop.stepper.row("evt_2").state == ("retrying" if is_held else "processed")
    assert shop.balance() == (500 if is_held else 1000)


def test_an_operation_that_never_committed_can_be_renamed_freely(on_ministack):
    shop = Shop(on_ministack)
    shop.then = [raising(OSError())]
    shop.stepper.deliver(paid())
    shop.deploy("credit")
    shop.stepper.deliver(paid("evt_2", "in_2"))
    assert (shop.keys(), shop.balance()) == ({"credit#in_2": "evt_2"}, 500)


def test_old_and_new_consumers_side_by_side_hold_nothing_back(shop):
    old = shop.stepper.consumer
    shop.deploy("credit", formerly="grant")
    shop.stepper.deliver(paid("evt_2", "in_2"))
    shop.stepper.consumer = old
    shop.stepper.deliver(paid("evt_twin", "in_2"))
    shop.replay("evt_2")
    assert_both_granted_once(shop)


@pytest.mark.parametrize("rows_have_expired", [False, True])
def test_a_stack_from_before_the_memory_starts_it_from_what_it_stored(shop, rows_have_expired):
    if rows_have_expired:
        key = {"id": {"S": "evt_1"}}
        shop.stepper.dynamodb.delete_item(TableName=shop.stepper.settings.inbox_table, Key=key)
    forget(shop)
    shop.deploy("credit")
    shop.stepper.deliver(paid("evt_2", "in_2"))
    assert_held(shop, "evt_2", 'formerly="grant"')

    forget(shop)
    shop.deploy("grant", "credit")
    shop.stepper.wait(minutes=2)
    assert shop.stepper.outcomes("evt_2") == {"grant": "committed", "credit": "committed"}


def test_so_it_does_with_keys_in_postgres(on_postgres, postgres):
    shop = on_postgres
    shop.stepper.deliver(paid())
    forget(shop)
    shop.deploy("credit", store=postgres)
    shop.stepper.deliver(paid("evt_2", "in_2"))
    assert_held(shop, "evt_2", 'formerly="grant"')

    shop.deploy("credit", store=postgres, formerly="grant")
    shop.stepper.wait(minutes=2)
    assert_both_granted_once(shop)


def test_a_move_to_another_database_waits_for_the_keys(on_postgres):
    shop = on_postgres
    shop.stepper.deliver(paid())
    shop.deploy("grant")
    shop.stepper.deliver(paid("evt_twin"))
    assert_held(shop, "evt_twin", "keys import")

    with closing(Database()) as other, closing(Postgres(dsn=other.dsn)) as store:
        shop.deploy("grant", store=store)
        shop.stepper.wait(minutes=2)
        assert_held(shop, "evt_twin", "another database")

        other.run("INSERT INTO stripe_inbox_keys (id, format) VALUES (%s, 1)", KEY)
        shop.stepper.wait(minutes=4)
    assert (shop.stepper.outcomes("evt_twin"), len(shop.runs)) == ({"grant": "duplicate"}, 1)


def test_another_address_of_the_same_database_is_no_move(on_postgres, database):
    shop = on_postgres
    shop.stepper.deliver(paid())
    with closing(Postgres(dsn=database.dsn.replace("127.0.0.1", "localhost"))) as store:
        shop.deploy("grant", store=store)
        shop.stepper.deliver(paid("evt_2", "in_2"))
    assert_both_granted_once(shop)


@pytest.mark.parametrize(
    "change",
    [{"names": [None]}, {"names": [None], "retired": ["grant"]}, {"names": [], "on": "charge.*"}],
    ids=["removed", "retired", "narrowed"],
)
def test_messages_that_wait_in_postgres_outlast_their_operation(on_postgres, postgres, change):
    shop, options = on_postgres, dict(change)
    shop.then = [lambda op: shop.stepper.before("PutItem", Killed(), "inbox")]
    with pytest.raises(Killed):
        shop.stepper.deliver(paid())

    shop.deploy(*options.pop("names"), store=postgres, **options)
    shop.stepper.wait(minutes=2)
    shop.assert_granted_once()


def test_with_no_way_left_to_reach_them_the_event_says_so(on_postgres):
    shop = on_postgres
    shop.then = [lambda op: shop.stepper.before("PutItem", Killed(), "inbox")]
    with pytest.raises(Killed):
        shop.stepper.deliver(paid())

    shop.deploy(None)
    shop.stepper.wait(minutes=2)
    assert (shop.stepper.row("evt_1").error.error_class, shop.sent) == ("HandlerMissingError", [])


def test_the_subscription_tracker_is_exempt(on_ministack):
    shop = Shop(on_ministack)
    shop.deploy("grant", on="customer.subscription.*")
    shop.stepper.deliver(paid() | {"type": "customer.subscription.created"})
    app = App()
    billing.track_subscriptions(app)
    assert shop.stepper.runtime.memory.conflicts(app.manifest()) == {}


@pytest.mark.parametrize(
    "mistake",
    [
        lambda app: app.operation("b", on="*", key=str, formerly="first"),
        lambda app: app.operation("first", on="*", key=str),
        lambda app: app.operation("b", on="*", key=str, formerly="a"),
        lambda app: app.operation("gone", on="*", key=str),
        lambda app: app.operation("b", on="*", key=str, formerly=["x", "y"]),
        lambda app: app.retire("first"),
    ],
)
def test_one_name_never_stands_for_two_operations(mistake):
    app = App()
    app.operation("a", on="*", key=str, formerly="first")(lambda event, op: None)
    app.retire("gone")
    with pytest.raises(ConfigurationError):
        mistake(app)
