"""Renaming, retiring and moving an operation."""

from contextlib import closing, suppress

import pytest

from stripe_inbox import App, ConfigurationError, Postgres, billing
from stripe_inbox._keys.postgres.pool import Pool
from stripe_inbox.errors import PostgresUnavailableError
from tests.keys.shop import KEY, Shop, paid, raising
from tests.support.postgres import Database
from tests.support.stepper import Killed


@pytest.fixture
def shop(in_process):
    shop = Shop(in_process)
    shop.stepper.deliver(paid())
    return shop


@pytest.fixture
def on_postgres(in_process, postgres, database):
    return Shop(in_process, postgres, database)


@pytest.fixture
def other_database():
    with closing(Database()) as other, closing(Postgres(dsn=other.dsn)) as store:
        other.run("CREATE TABLE grants (customer text, credits int)")
        yield other, store


def is_held(shop, row_id):
    error = shop.stepper.row(row_id).error
    return bool(error) and error.error_class == "OperationHeldError"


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
    ("on", "waits"),
    [("invoice.*", True), ("*", True), ("invoice.payment_succeeded", True), ("charge.*", False)],
)
def test_only_an_operation_for_the_same_events_is_held(shop, on, waits):
    shop.deploy("other", on=on)
    event_type = {"charge.*": "charge.failed"}.get(on, "invoice.payment_succeeded")
    shop.stepper.deliver(paid("evt_2") | {"type": event_type})
    assert shop.stepper.row("evt_2").state == ("retrying" if waits else "processed")
    assert shop.balance() == (500 if waits else 1000)


def test_an_operation_that_never_committed_can_be_renamed_freely(in_process):
    shop = Shop(in_process)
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
    shop.forget()
    shop.deploy("credit")
    shop.stepper.deliver(paid("evt_2", "in_2"))
    assert_held(shop, "evt_2", 'formerly="grant"')

    shop.forget()
    shop.deploy("grant", "credit")
    shop.stepper.wait(minutes=2)
    assert shop.stepper.outcomes("evt_2") == {"grant": "committed", "credit": "committed"}


def test_so_it_does_with_keys_in_postgres(on_postgres, postgres):
    shop = on_postgres
    shop.stepper.deliver(paid())
    shop.forget()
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


def test_another_address_of_the_same_database_is_no_move(on_postgres, postgres, database):
    shop = on_postgres
    shop.stepper.deliver(paid())
    with closing(Postgres(dsn=database.dsn.replace("127.0.0.1", "localhost"))) as store:
        shop.deploy("grant", store=store)
        shop.stepper.deliver(paid("evt_2", "in_2"))
    shop.deploy("grant", store=postgres)  # as when two users take turns, for a rotation
    shop.stepper.deliver(paid("evt_twin", "in_2"))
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


@pytest.mark.parametrize("retired", [[], ["old"]], ids=["removed", "retired"])
@pytest.mark.parametrize("fault", ["outage", "lost workers"])
def test_an_operation_removed_long_ago_is_owed_nothing(
    on_postgres, postgres, monkeypatch, fault, retired
):
    shop = on_postgres
    shop.deploy("grant", "old", store=postgres)
    shop.stepper.deliver(paid())
    shop.deploy("grant", store=postgres, retired=retired)
    shop.stepper.post(paid("evt_2", "in_2"))
    with monkeypatch.context() as patch:
        error = PostgresUnavailableError("down") if fault == "outage" else Killed()
        patch.setattr(Pool, "take", raising(error))
        for _ in range(3):
            with suppress(Killed):
                shop.stepper.wait(minutes=10)
    assert shop.stepper.outcomes("evt_2") == {"grant": "failed", "old": "failed"}

    shop.stepper.wait(minutes=30)
    assert shop.stepper.row("evt_2").state == "processed"
    assert shop.stepper.outcomes("evt_2") == {"grant": "committed"}
    assert (set(shop.keys()), shop.balance()) == ({KEY, "old#in_1", "grant#in_2"}, 1500)


def test_an_outage_does_not_hide_what_a_removed_operation_left(on_postgres, postgres, monkeypatch):
    shop = on_postgres
    shop.then = [lambda op: shop.stepper.before("PutItem", Killed(), "inbox")]
    with pytest.raises(Killed):
        shop.stepper.deliver(paid())

    shop.deploy(None, store=postgres)
    with monkeypatch.context() as patch:
        patch.setattr(Pool, "take", raising(PostgresUnavailableError("down")))
        shop.stepper.wait(minutes=2)
    shop.stepper.wait(minutes=2)
    shop.assert_granted_once()


@pytest.mark.parametrize("in_postgres", [False, True])
@pytest.mark.parametrize(("name", "formerly"), [("top-up", "grant"), ("grant", None)])
def test_after_an_import_the_first_name_lacks_the_later_keys(
    in_process, postgres, database, in_postgres, name, formerly
):
    store = postgres if in_postgres else None
    shop = Shop(in_process, store, database if in_postgres else None)
    shop.stepper.deliver(paid())
    shop.deploy("credit", store=store)
    shop.import_keys("credit", "in_1")
    shop.stepper.deliver(paid("evt_2", "in_2"))

    shop.deploy(name, store=store, formerly=formerly)
    shop.stepper.deliver(paid("evt_twin", "in_2"))
    assert 'formerly="credit"' in shop.stepper.row("evt_twin").error.message

    shop.deploy("top-up", store=store, formerly="credit")
    shop.stepper.wait(minutes=2)
    assert set(shop.stepper.rows().values()) == {"processed"}
    assert (set(shop.keys()), shop.balance()) == ({KEY, "credit#in_1", "credit#in_2"}, 1000)


@pytest.mark.parametrize("name", ["credit", "grant"])
def test_an_import_can_be_rolled_back_until_a_key_commits(shop, postgres, name):
    shop.deploy(name, store=postgres)
    shop.import_keys(name, "in_1")
    shop.deploy("grant")
    shop.stepper.deliver(paid("evt_2", "in_2"), paid("evt_3", "in_3"))
    assert (set(shop.stepper.rows().values()), shop.balance()) == ({"processed"}, 1500)

    shop.deploy(name, store=postgres)  # that import is out of date now
    shop.stepper.deliver(paid("evt_twin", "in_2"))
    assert is_held(shop, "evt_twin")

    shop.import_keys(name, "in_2", "in_3")
    shop.stepper.wait(minutes=2)
    assert shop.stepper.outcomes("evt_twin") == {name: "duplicate"}


def test_an_import_on_a_stack_from_before_the_memory_does_not_start_it_early(shop):
    shop.forget()
    shop.import_keys("grant", "in_9")
    runtime = shop.stepper.runtime
    shop.stepper.app.store.open(runtime.inbox, None).import_keys(["bonus#in_1"])  # a later key
    shop.deploy("grant", "reward")
    shop.stepper.deliver(paid("evt_twin"))
    assert shop.stepper.outcomes("evt_twin") == {"grant": "duplicate", "reward": "failed"}


def test_keys_renamed_by_hand_in_postgres_count_as_imported(on_postgres, postgres, database):
    shop = on_postgres
    shop.stepper.deliver(paid())
    database.run("INSERT INTO stripe_inbox_keys (id, format) VALUES ('credit#in_1', 1)")
    shop.deploy("credit", store=postgres)
    shop.stepper.deliver(paid("evt_twin"))
    assert (shop.stepper.outcomes("evt_twin"), shop.balance()) == ({"credit": "duplicate"}, 500)
    assert shop.stepper.runtime.memory.conflicts(shop.stepper.app.manifest()) == {}


def test_a_rollback_past_a_retirement_holds_nothing_back_though_nothing_had_run(in_process):
    shop = Shop(in_process)
    shop.deploy("welcome", retired=["grant"])
    shop.stepper.deliver(paid())
    shop.deploy("grant")
    shop.stepper.deliver(paid("evt_2", "in_2"))
    assert shop.keys() == {"welcome#in_1": "evt_1", "grant#in_2": "evt_2"}


def test_two_renames_at_once_are_each_offered_both_names(in_process):
    shop = Shop(in_process)
    shop.deploy("email", "grant")
    shop.stepper.deliver(paid())
    shop.deploy("email-v2", "grant-v2")
    shop.stepper.deliver(paid("evt_2", "in_2"))
    records = shop.stepper.row("evt_2").operations.values()
    advice = 'formerly="email" or formerly="grant"'
    assert [advice in record.error.message for record in records] == [True, True]

    shop.deploy("email", "grant")
    shop.stepper.wait(minutes=2)
    assert shop.stepper.outcomes("evt_2") == {"email": "committed", "grant": "committed"}


@pytest.mark.parametrize("route", ["pd", "dp", "pq"])
def test_moving_back_waits_for_the_keys_that_came_since(
    in_process, postgres, database, other_database, route
):
    homes = {"d": (None, None), "p": (database, postgres), "q": other_database}
    shop = Shop(in_process)

    def move(to, *imported):
        shop.database, store = homes[to]
        shop.deploy("grant", store=store)
        if imported and store:
            address = shop.database.dsn.replace("127.0.0.1", "localhost")  # as a tunnel's differs
            with closing(Postgres(dsn=address)) as tunnel:
                shop.import_keys("grant", *imported, through=tunnel)
        elif imported:
            shop.import_keys("grant", *imported)

    move(route[0])
    shop.stepper.deliver(paid())
    move(route[1], "in_1")
    shop.stepper.deliver(paid("evt_2", "in_2"))
    move(route[0])
    shop.stepper.deliver(paid("evt_twin", "in_2"))
    assert is_held(shop, "evt_twin")

    move(route[0], "in_2")
    shop.stepper.wait(minutes=2)
    assert set(shop.stepper.rows().values()) == {"processed"}
    assert (shop.stepper.outcomes("evt_twin"), len(shop.runs)) == ({"grant": "duplicate"}, 2)


@pytest.mark.parametrize("is_recorded", [False, True])
def test_an_upgrade_does_not_take_any_postgres_for_its_own(
    on_postgres, postgres, other_database, is_recorded
):
    shop, (other, store) = on_postgres, other_database
    shop.stepper.deliver(paid())
    shop.forget()
    if is_recorded:
        shop.record(shop.stepper.app, before_the_memory=True)
        assert shop.refusal(shop.release(store=store)) is None  # it cannot reach the database
    shop.deploy("grant", store=store)
    shop.stepper.deliver(paid("evt_twin"))
    assert_held(shop, "evt_twin", "another database")
    assert other.run("SELECT * FROM grants") == []

    shop.deploy("grant", store=postgres)
    shop.stepper.wait(minutes=2)
    shop.assert_granted_once()


def test_an_upgrade_holds_nothing_that_has_yet_to_commit_in_postgres(on_postgres):
    shop = on_postgres
    shop.record(shop.stepper.app, before_the_memory=True)
    assert shop.refusal(shop.stepper.app) is None
    shop.stepper.deliver(paid())
    shop.assert_granted_once()


def test_the_subscription_tracker_is_exempt(in_process):
    shop = Shop(in_process)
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
