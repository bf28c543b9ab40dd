"""The user's engine as it comes, and the mistakes in setting it up."""

import logging
import subprocess
import sys
import uuid
from contextlib import closing

import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from sqlalchemy import create_engine, event, make_url
from sqlalchemy.orm import sessionmaker

from stripe_inbox import SCHEMA, App, Postgres, billing, testing
from stripe_inbox._keys.deployed import driver_modules
from stripe_inbox.contrib.sqlalchemy import SQLAlchemy
from stripe_inbox.errors import ConfigurationError
from tests.keys.shop import KEY, Shop, paid
from tests.keys.test_postgres_settings import NOTE_THE_SETTING
from tests.support.alchemy import NAMES, AlchemyShop, sessions_at, store_on, url_of
from tests.support.postgres import PASSWORD, shared_server

URL = "postgresql+psycopg://me:hunter2@127.0.0.1/shop"


@pytest.fixture(params=NAMES)
def driver(request):
    return request.param


@pytest.mark.parametrize(
    ("given", "remedy"),
    [
        (lambda: URL, "Give it a sessionmaker"),
        (lambda: create_engine(URL), "Give it a sessionmaker"),
        (lambda: sessionmaker(create_engine("sqlite://")), r"runs on Postgres.* sqlite\+pysqlite"),
        (lambda: sessionmaker(binds={object: create_engine(URL)}), "one engine"),
    ],
)
def test_a_wrong_argument_fails_at_import(given, remedy):
    with pytest.raises(ConfigurationError, match=remedy) as caught:
        SQLAlchemy(given())
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("driver", "needs"),
    [
        ("psycopg", {"psycopg", "psycopg_binary"}),
        ("psycopg2", {"psycopg2"}),
        ("asyncpg", {"asyncpg", "greenlet"}),
        ("psycopg_async", {"psycopg_binary", "greenlet"}),
    ],
)
def test_a_bundle_needs_the_engines_driver_and_no_other(driver, needs):
    from stripe_inbox_cdk.bundling.imports import check_postgres_driver

    store = SQLAlchemy(sessions_at(make_url(f"postgresql+{driver}://")))
    check_postgres_driver(driver_modules({"grant": store}), needs)
    for missing in needs:
        with pytest.raises(ConfigurationError, match="no driver"):
            check_postgres_driver(driver_modules({"grant": store}), needs - {missing})


def error_of(shop):
    shop.stepper.deliver(paid())
    assert (shop.stepper.rows(), shop.keys()) == ({"evt_1": "retrying"}, {})
    return shop.stepper.row("evt_1").error.message


def test_sessions_may_be_bound_later(in_process, database):
    sessions = sessionmaker()
    with closing(SQLAlchemy(sessions)) as store:
        shop = AlchemyShop(in_process, store, database)
        assert "one engine" in error_of(shop)

        sessions.configure(bind=create_engine(url_of(database.dsn, "psycopg")))
        shop.stepper.wait(minutes=2)
        shop.assert_granted_once()


def test_op_session_on_another_store_names_the_right_one(in_process, postgres, database):
    assert "store=SQLAlchemy(" in error_of(AlchemyShop(in_process, postgres, database))
    assert "store=SQLAlchemy(" in error_of(AlchemyShop(in_process))


def test_a_refused_login_is_explained_but_never_shown(in_process, database, driver):
    database.run(f"ALTER USER {database.user} PASSWORD 'another'")
    with store_on(database, driver) as store:
        message = error_of(AlchemyShop(in_process, store, database))
    assert message == "Cannot connect to Postgres: it refused the user or the password. Check them."


@pytest.mark.parametrize("secret", [URL, f"{URL}?sslmode=require"])
def test_sqlalchemys_own_url_given_to_the_driver_is_explained(in_process, database, secret):
    engine = create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(secret))
    with closing(SQLAlchemy(sessionmaker(engine))) as store:
        message = error_of(AlchemyShop(in_process, store, database))
    assert "with no +driver" in message
    assert "hunter2" not in message


def test_a_missing_guard_names_the_remedy(in_process, database, driver):
    database.run("ALTER TABLE stripe_inbox_keys DROP CONSTRAINT stripe_inbox_commits_op_sql_itself")
    with store_on(database, driver) as store:
        assert "add_tables" in error_of(AlchemyShop(in_process, store, database))


@pytest.mark.parametrize("level", ["AUTOCOMMIT", "SERIALIZABLE"])
def test_any_isolation_level_keeps_one_durable_transaction(in_process, database, driver, level):
    database.run(f"ALTER USER {database.user} SET synchronous_commit = off; {NOTE_THE_SETTING}")
    with store_on(database, driver, isolation_level=level) as store:
        shop = AlchemyShop(in_process, store, database)
        shop.then = [lambda op: 1 / 0]
        shop.stepper.deliver(paid())
        shop.assert_untouched()
        shop.stepper.wait(minutes=2)
    shop.assert_granted_once()
    assert database.run("TABLE seen") == [("on",)]


def test_our_statements_stay_out_of_the_engines_log(on_ministack, database, driver, caplog):
    for name in ("sqlalchemy", "psycopg", "asyncpg"):
        caplog.set_level(logging.DEBUG, name)
    with store_on(database, driver) as store:
        shop = AlchemyShop(on_ministack, store, database)
        shop.stepper.deliver(paid())
    shop.assert_granted_once()
    assert "INSERT INTO grants" in caplog.text
    assert not [each for each in ("in_1", "receipt", PASSWORD) if each in caplog.text]


def test_an_app_moves_between_the_stores_without_being_held(in_process, database, driver):
    with closing(Postgres(dsn=database.dsn)) as before, store_on(database, driver) as after:
        shop = Shop(in_process, before, database)
        shop.stepper.deliver(paid())
        opened = [each.open(shop.stepper.runtime.inbox, None) for each in (before, after)]
        assert len({(each.identity(), each.place()) for each in opened}) == 1

        shop.__class__ = AlchemyShop
        shop.deploy(store=after)
        shop.stepper.deliver(paid("evt_twin"), paid("evt_2", "in_2"))

    assert (shop.keys(), shop.balance()) == ({KEY: "evt_1", "grant#in_2": "evt_2"}, 1000)
    assert shop.stepper.app.manifest().postgres == {"grant": None}


def as_url(dsn):
    return url_of(dsn, "").set(drivername="postgresql").render_as_string(hide_password=False)


def logging_in(driver, read_url):
    """Its engine knows nothing of the database until it connects."""
    sessions = sessions_at(make_url(f"postgresql+{driver}://"))
    engine = sessions.kw["bind"]

    @event.listens_for(getattr(engine, "sync_engine", engine), "do_connect")
    def log_in(dialect, record, arguments, parameters):
        arguments[:] = [read_url()]

    return SQLAlchemy(sessions)


@pytest.fixture
def lazy_shop(in_process, database, driver):
    store = logging_in(driver, lambda: shop.stepper.app.secret("database", fresh=True))
    with closing(store):
        shop = AlchemyShop(in_process, store, database, secrets={"database": as_url(database.dsn)})
        shop.stepper.deliver(paid())
        yield shop


def reconnect_to(shop, dsn):
    secret = shop.stepper.settings.secrets["database"]
    shop.stepper.secretsmanager.put_secret_value(SecretId=secret, SecretString=as_url(dsn))
    shop.database.drop_connections()


def test_a_password_from_app_secret_may_be_rotated(lazy_shop, database):
    database.run(f"ALTER USER {database.user} PASSWORD 'rotated'")
    reconnect_to(lazy_shop, make_conninfo(database.dsn, password="rotated"))
    lazy_shop.stepper.deliver(paid("evt_2", "in_2"))
    assert (lazy_shop.stepper.rows()["evt_2"], lazy_shop.balance()) == ("processed", 1000)


def test_a_secret_that_now_names_an_empty_database_grants_nothing_again(lazy_shop, database):
    with closing(type(database)()) as empty:
        empty.run("CREATE TABLE grants (customer text, credits int)")
        reconnect_to(lazy_shop, empty.dsn)
        lazy_shop.stepper.deliver(paid("evt_twin"))
        lazy_shop.stepper.wait(minutes=5)
        assert (empty.keys(), empty.run("TABLE grants")) == ({}, [])
    assert lazy_shop.stepper.row("evt_twin").state.is_open


def test_each_test_may_have_a_database_of_its_own(stripe_harness, stripe_empty_keys, driver):
    app = App(store=logging_in(driver, lambda: app.secret("database")))
    app.operation("grant", on=billing.invoice_paid())(lambda event, op: None)
    for _ in range(2):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(shared_server(), autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name}")
        with psycopg.connect(shared_server(), dbname=name) as admin:
            admin.execute(f"{SCHEMA} INSERT INTO stripe_inbox_keys VALUES ('{KEY}', 1)")

        url = as_url(make_conninfo(shared_server(), dbname=name))
        with stripe_empty_keys(stripe_harness(app, secrets={"database": url})) as harness:
            row = harness.deliver(testing.event("invoice.paid", testing.invoice()))
        assert row.operations["grant"].outcome == "committed"


def test_a_test_may_verify_before_any_event(stripe_harness, database):
    app = App(store=logging_in("psycopg2", lambda: app.secret("database")))
    app.operation("grant", on=billing.checkout_paid())(lambda event, op: None)
    database.run("INSERT INTO stripe_inbox_keys VALUES ('grant#cs_1', 1)")
    harness = stripe_harness(app, secrets={"database": as_url(database.dsn)})
    harness.stripe.add(testing.checkout_session(created=int(harness.clock.now().timestamp()) - 60))

    assert [total["state"] for total in harness.verify()["totals"]] == ["done"]


WITHOUT_PSYCOPG = """
import sys
sys.modules["psycopg"] = None
from sqlalchemy import text
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from stripe_inbox import App, billing, testing
from stripe_inbox.contrib.sqlalchemy import SQLAlchemy

app = App(store=SQLAlchemy(async_sessionmaker(create_async_engine(sys.argv[1]))))

@app.operation("grant", on=billing.invoice_paid())
async def grant(event, op):
    await op.session.execute(text("INSERT INTO grants VALUES ('cus_1', 500)"))

with testing.Harness(app) as harness:
    harness.deliver(testing.event("invoice.paid", testing.invoice()))
"""


@pytest.mark.slow
def test_another_driver_needs_no_psycopg(database):
    url = url_of(database.dsn, "asyncpg").render_as_string(hide_password=False)
    subprocess.run(
        [sys.executable, "-Werror::ResourceWarning", "-c", WITHOUT_PSYCOPG, url], check=True
    )
    assert ([*database.keys()], database.run("TABLE grants")) == ([KEY], [("cus_1", 500)])
