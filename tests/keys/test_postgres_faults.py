"""Crashes between the two databases, and connections that drop."""

import json
from contextlib import closing

import pytest
from psycopg.conninfo import conninfo_to_dict

from stripe_inbox import Postgres
from stripe_inbox._keys.postgres.connection import KeyConnection
from tests.keys.shop import KEY, Shop, paid
from tests.support.stepper import Killed


@pytest.fixture
def shop(in_process, postgres, database):
    return Shop(in_process, postgres, database)


@pytest.mark.parametrize(
    ("when", "call"),
    [("before", "PutItem"), ("after", "PutItem"), ("before", "UpdateItem")],
    ids=["before the copy", "before the clearing", "before the receipt"],
)
@pytest.mark.parametrize("fault", [Killed, OSError])
@pytest.mark.parametrize("still_applies", [True, False])
def test_messages_survive_a_fault_after_the_commit(shop, when, call, fault, still_applies):
    shop.then = [lambda op: getattr(shop.stepper, when)(call, fault(), "inbox")]
    if fault is Killed:
        with pytest.raises(Killed):
            shop.stepper.deliver(paid())
    else:
        shop.stepper.deliver(paid())
    shop.stepper.drain()
    assert shop.stepper.row("evt_1").state.is_open
    assert (shop.keys(), shop.balance()) == ({KEY: "evt_1"}, 500)

    shop.applies = still_applies
    shop.stepper.wait(minutes=2)
    shop.assert_granted_once()
    assert len(shop.runs) == 1
    assert shop.stepper.row("evt_1").operations["grant"].result == '{"credits":500}'


def test_messages_survive_a_key_that_cannot_be_worked_out_just_now(shop):
    shop.then = [lambda op: shop.stepper.before("PutItem", Killed(), "inbox")]
    with pytest.raises(Killed):
        shop.stepper.deliver(paid())

    shop.applies, shop.key_errors = False, [TimeoutError()]
    shop.stepper.wait(minutes=2)
    assert (shop.stepper.row("evt_1").state, shop.sent) == ("retrying", [])
    shop.stepper.wait(minutes=2)
    shop.assert_granted_once()
    assert len(shop.runs) == 1


def test_a_key_need_not_fit_an_event_that_its_operation_does_not_take(shop):
    shop.applies, shop.key_errors = False, [KeyError("invoice")]
    shop.stepper.after("UpdateItem", Killed(), "inbox")
    with pytest.raises(Killed):
        shop.stepper.deliver(paid())

    shop.stepper.wait(minutes=2)
    assert (shop.stepper.row("evt_1").state, shop.key_errors) == ("ignored", [])
    assert (shop.keys(), shop.balance(), shop.sent) == ({}, 0, [])


def test_the_drivers_own_warnings_stay_out_of_the_log(shop, caplog):
    def fail_inside_a_pipeline(op):
        with op.sql.pipeline():
            op.sql.execute("SELECT 'ann@example.com'::int")
            raise OSError

    shop.then = [fail_inside_a_pipeline]
    shop.stepper.deliver(paid())

    assert shop.stepper.row("evt_1").state == "retrying"
    assert "example.com" not in caplog.text + "".join(shop.stepper.lines)


def test_a_twin_copies_the_messages_before_it_may_finish(shop):
    shop.then = [lambda op: shop.stepper.before("PutItem", Killed(), "inbox")]
    with pytest.raises(Killed):
        shop.stepper.deliver(paid())
    shop.stepper.post(paid("evt_failing"))
    shop.stepper.before("PutItem", OSError(), "inbox")
    shop.stepper.drain()
    assert (shop.stepper.rows()["evt_failing"], shop.sent) == ("retrying", [])

    shop.stepper.deliver(paid("evt_twin"))
    [message] = shop.sent
    row = shop.stepper.row(message.key)
    assert (row.object_id, row.customer, row.kind) == ("evt_1", "cus_1", "message")

    shop.stepper.wait(minutes=2)
    shop.assert_granted_once()


@pytest.mark.parametrize("landed", [True, False])
def test_a_commit_whose_reply_is_lost_is_looked_up(shop, monkeypatch, landed):
    def finish(connection):
        monkeypatch.undo()
        if landed:
            connection.finish()
        shop.database.drop_connections()
        connection.run("COMMIT")

    monkeypatch.setattr(KeyConnection, "finish", finish)
    shop.stepper.deliver(paid())
    if not landed:
        assert shop.stepper.row("evt_1").error.error_class == "PostgresUnavailableError"
        shop.assert_untouched()
        shop.stepper.wait(minutes=2)

    shop.assert_granted_once()
    assert len(shop.runs) == (1 if landed else 2)


def test_a_warm_worker_keeps_its_connection_and_replaces_a_dropped_one(shop):
    shop.stepper.deliver(paid("evt_1", "in_1"))
    first = shop.database.sessions()
    shop.stepper.deliver(paid("evt_2", "in_2"), paid("evt_twin", "in_2"))
    assert shop.database.sessions() == first
    assert list(first.values()) == ["idle"]

    shop.database.drop_connections()
    shop.stepper.deliver(paid("evt_3", "in_3"))
    assert (shop.stepper.rows()["evt_3"], shop.balance()) == ("processed", 1500)


def test_a_rotated_password_is_read_at_once(in_process, database):
    login = conninfo_to_dict(database.dsn)
    rds = {"engine": "postgres", "host": login["host"], "port": int(login["port"])}
    rds |= {"username": login["user"], "password": login["password"]}
    with closing(Postgres(secret="database")) as store:
        shop = Shop(in_process, store, database, secrets={"database": json.dumps(rds)})
        shop.stepper.deliver(paid("evt_1", "in_1"))

        database.run(f"ALTER USER {database.user} PASSWORD 'n@w /''pw'")
        shop.stepper.secretsmanager.put_secret_value(
            SecretId=shop.stepper.settings.secrets["database"],
            SecretString=json.dumps(rds | {"password": "n@w /'pw"}),
        )
        database.drop_connections()
        shop.stepper.deliver(paid("evt_2", "in_2"))

    assert (shop.stepper.rows()["evt_2"], shop.balance()) == ("processed", 1000)
    assert shop.stepper.app.manifest().postgres == {"grant": "database"}
