"""The user's own settings of Postgres cost no grant."""

import uuid
from contextlib import closing

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from stripe_inbox import SCHEMA, Postgres
from tests.keys.shop import KEY, Shop, paid
from tests.support.postgres import shared_server

# A deferred trigger runs within COMMIT, and so sees the setting that decides.
NOTE_THE_SETTING = """
CREATE TABLE seen (setting text);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN INSERT INTO seen VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$;
CREATE CONSTRAINT TRIGGER note AFTER INSERT ON stripe_inbox_keys
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();
"""


@pytest.mark.parametrize(
    ("theirs", "ours"), [("off", "on"), ("local", "local"), ("remote_apply", "remote_apply")]
)
def test_a_commit_is_flushed_and_a_stricter_setting_stays(
    in_process, postgres, database, theirs, ours
):
    database.run(f"ALTER USER {database.user} SET synchronous_commit = {theirs}")
    database.run(NOTE_THE_SETTING)
    shop = Shop(in_process, postgres, database)
    shop.stepper.deliver(paid())
    shop.assert_granted_once()
    postgres.open(shop.stepper.runtime.inbox, None).import_keys(["grant#in_2"])

    assert database.run("SELECT setting FROM seen") == [(ours,), (ours,)]


def test_a_database_in_sql_ascii_works(in_process):
    name = f"ascii_{uuid.uuid4().hex[:8]}"
    with psycopg.connect(shared_server(), autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} ENCODING SQL_ASCII TEMPLATE template0")
    dsn = make_conninfo(shared_server(), dbname=name)
    with psycopg.connect(dsn, autocommit=True) as admin, closing(Postgres(dsn=dsn)) as store:
        admin.execute(SCHEMA + "CREATE TABLE grants (customer text, credits int)")
        shop = Shop(in_process, store, database=True)
        shop.stepper.deliver(paid("evt_1", "in_é"), paid("evt_2", "in_é"))

        assert shop.stepper.row("evt_2").operations["grant"].winner == "evt_1"
        assert set(shop.stepper.rows().values()) == {"processed"}
        assert (admin.execute("SELECT credits FROM grants").fetchall(), len(shop.sent)) == (
            [(500,)],
            1,
        )


def test_a_deleted_key_runs_again_for_another_event_as_the_schema_says(
    in_process, postgres, database
):
    shop = Shop(in_process, postgres, database)
    shop.stepper.deliver(paid())
    database.run("DELETE FROM stripe_inbox_keys")
    shop.stepper.runtime.memory.release("grant", shop.stepper.app.manifest())

    shop.replay("evt_1")
    assert (shop.stepper.row("evt_1").state, shop.keys(), shop.balance()) == ("processed", {}, 500)
    shop.stepper.deliver(paid("evt_twin"))
    assert (shop.keys(), shop.balance()) == ({KEY: "evt_twin"}, 1000)
    assert "The event that committed it never does" in SCHEMA
