"""Every driver works behind a pooler, with nothing set for it on the user's side."""

import re
from contextlib import closing, contextmanager

import pytest
from psycopg.conninfo import make_conninfo
from sqlalchemy import text

from stripe_inbox import Postgres
from stripe_inbox._keys import Imported
from stripe_inbox.contrib.django import Django
from stripe_inbox.contrib.sqlalchemy import SQLAlchemy
from stripe_inbox.errors import PostgresUnavailableError
from tests.keys.shop import Shop, paid, raising
from tests.support.alchemy import NAMES, AlchemyShop, sessions_at, url_of, within
from tests.support.django import DjangoShop, pointed_at
from tests.support.pgbouncer import pgbouncer

STORES = ("op.sql", "django", *NAMES)
EVENTS = 7  # psycopg prepares a statement at its sixth use

# From "Conditions that cause pinning for RDS for PostgreSQL", in the RDS User Guide.
PINNING = re.compile(
    r"(?:statement: |<unnamed>: |; )(?:SET (?!LOCAL )|RESET|PREPARE|DEALLOCATE|DISCARD|DECLARE).*"
    r"|(?:set_config|nextval|setval|pg_(?:try_)?advisory_lock).*",
    re.IGNORECASE,
)


@contextmanager
def shop_at(dsn, name, in_process, database):
    if name == "django":
        with pointed_at(dsn):
            yield DjangoShop(in_process, Django(), database)
    elif name == "op.sql":
        with closing(Postgres(dsn=dsn)) as store:
            yield Shop(in_process, store, database)
    else:
        with closing(SQLAlchemy(sessions_at(url_of(dsn, name)))) as store:
            yield AlchemyShop(in_process, store, database)


def use_the_store(shop):
    """Grants, a twin, a failure and its retry, and what the commands do."""
    shop.stepper.deliver(*(paid(f"evt_{n}", f"in_{n}") for n in range(EVENTS)))
    assert set(shop.stepper.rows().values()) == {"processed"}
    shop.then = [raising(ValueError())]
    shop.stepper.deliver(paid("evt_twin", "in_0"), paid("evt_last", "in_last"))
    shop.stepper.wait(minutes=2)

    assert set(shop.stepper.rows().values()) == {"processed"}
    granted = EVENTS + 1
    assert (len(shop.keys()), shop.balance(), len(shop.sent)) == (granted, 500 * granted, granted)

    keys = shop.stepper.app.operations["grant"].store.open(shop.stepper.runtime.inbox, None)
    assert keys.import_keys(["grant#in_0", "grant#old"]) == [Imported.COMMITTED, Imported.NEW]
    keys.change_state(lambda state: (state.read_state("a"), state.write_state("a", "1")))
    assert keys.states(["a"], 1) == {"a": "1"}


@pytest.mark.parametrize("name", STORES)
def test_no_event_fails_behind_pgbouncer(in_process, database, name):
    with pgbouncer(database.dsn) as dsn, shop_at(dsn, name, in_process, database) as shop:
        use_the_store(shop)


@pytest.mark.parametrize("name", NAMES)
def test_a_session_of_the_users_own_may_read_behind_pgbouncer(in_process, database, name):
    def read(session):
        with session.begin():
            session.execute(text("SELECT count(*) FROM grants"))

    with pgbouncer(database.dsn) as dsn:
        sessions = sessions_at(url_of(dsn, name))

        def key(event):
            for _ in range(EVENTS):
                within(sessions(), read)
            return event.object["id"]

        with closing(SQLAlchemy(sessions)) as store:
            shop = AlchemyShop(in_process, store, database)
            shop.key = key
            shop.deploy(store=store)
            shop.stepper.deliver(paid())
            shop.assert_granted_once()


@pytest.mark.parametrize("name", STORES)
def test_the_server_receives_nothing_that_pins_an_rds_proxy(in_process, database, name):
    # In any other time zone than RDS's default, Django itself calls `set_config`.
    for setting in ("log_statement = 'all'", "synchronous_commit = off", "TimeZone = 'UTC'"):
        database.run(f"ALTER USER {database.user} SET {setting}")
    log = database.run("SELECT current_setting('data_directory') || '/../log'")[0][0]
    [(start,)] = database.run("SELECT size FROM pg_stat_file(%s)", log)

    with shop_at(database.dsn, name, in_process, database) as shop:
        use_the_store(shop)

    [(received,)] = database.run("SELECT pg_read_file(%s, %s, 10000000)", log, start)
    assert "SET LOCAL synchronous_commit = on" in received
    assert PINNING.findall(received) == []
    assert set(re.findall(r"LOG:  execute (\S+):", received)) <= {"<unnamed>"}


def test_a_poolers_refusal_names_its_cause(in_process, database):
    with pgbouncer(database.dsn) as dsn:
        store = Postgres(dsn=make_conninfo(dsn, dbname="other"))
        inbox = Shop(in_process).stepper.runtime.inbox
        with pytest.raises(PostgresUnavailableError, match="pooler does not know the database"):
            store.open(inbox, None).place()


@pytest.mark.parametrize("is_streamed", [False, True])
def test_asyncpg_runs_the_right_statement_after_looking_up_a_type(
    in_process, database, is_streamed
):
    """The look-up of a new type comes between a statement's preparing and its running."""
    database.run("CREATE TYPE plan AS ENUM ('free', 'pro')")
    query = text("SELECT unnest(enum_range(CAST(:start AS plan), NULL))")
    seen = []

    def read(session):
        options = {"stream_results": is_streamed}
        seen.extend(session.scalars(query, {"start": "free"}, execution_options=options))

    with pgbouncer(database.dsn) as dsn, shop_at(dsn, "asyncpg", in_process, database) as shop:
        shop.then = [lambda op: within(op.session, read)]
        shop.stepper.deliver(paid())
        assert shop.stepper.row("evt_1").error is None
        shop.assert_granted_once()
    assert seen == ["free", "pro"]
