"""Mistakes in setting Postgres up name their remedy, and never the DSN."""

import subprocess
import sys

import pytest
from psycopg.conninfo import make_conninfo

from stripe_inbox import App, DynamoDB, Postgres, billing
from stripe_inbox.errors import ConfigurationError
from tests.keys.shop import KEY, Shop, paid
from tests.support import postgres as support


def error_of(shop):
    shop.stepper.deliver(paid())
    assert (shop.stepper.rows(), shop.runs) == ({"evt_1": "retrying"}, [])
    return shop.stepper.row("evt_1").error.message


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Postgres(),
        lambda: Postgres(dsn=" "),
        lambda: Postgres(dsn="password=hunter2", secret="database"),
        lambda: Postgres(secret="postgresql://me:hunter2@127.0.0.1/shop"),
        lambda: App(store="postgresql://me:hunter2@127.0.0.1/shop"),
        lambda: App().operation("a", on="*", key=str, store=Postgres),
    ],
)
def test_wrong_arguments_fail_at_import(mistake):
    with pytest.raises(ConfigurationError, match=r"dsn=") as caught:
        mistake()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("address", "remedy"),
    [
        (lambda dsn: make_conninfo(dsn, password="hunter2"), "the user or the password"),
        (lambda dsn: make_conninfo(dsn, dbname="hunter2"), "does not exist"),
        (lambda dsn: "postgresql://me:hunter2%zz@127.0.0.1/shop", "percent-encoded"),
        (lambda dsn: "hunter2", "Give a DSN"),
        (lambda dsn: '{"username": "me", "password": "hunter2"}', "JSON with host"),
        (lambda dsn: '{"password": "hunter2', "JSON with host"),
    ],
)
def test_a_bad_address_is_explained_but_never_shown(in_process, database, address, remedy):
    shop = Shop(in_process, Postgres(dsn=address(database.dsn)), database)

    message = error_of(shop)

    assert remedy in message
    shown = [message, shop.stepper.lines, shop.stepper.app.operations, shop.stepper.app.manifest()]
    assert "hunter2" not in repr(shown)


@pytest.mark.parametrize(
    "damage",
    [
        "DROP TABLE stripe_inbox_keys",
        "ALTER TABLE stripe_inbox_keys DROP CONSTRAINT stripe_inbox_commits_op_sql_itself",
    ],
)
def test_a_missing_table_or_guard_names_the_command(in_process, postgres, database, damage):
    database.run(damage)
    assert "stripe-inbox schema" in error_of(Shop(in_process, postgres, database))


def test_a_missing_psycopg_names_the_extra(in_process, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "`postgres` extra" in error_of(Shop(in_process, Postgres(secret="database")))


def test_declaring_the_store_does_not_import_psycopg():
    code = (
        "import sys; from stripe_inbox import App, Postgres; import stripe_inbox.lambdas.consumer;"
        "App(store=Postgres(secret='database')); print('psycopg' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_an_imported_key_is_a_duplicate(in_process, postgres, database):
    database.run("INSERT INTO stripe_inbox_keys (id, format) VALUES (%s, 1)", KEY)
    shop = Shop(in_process, postgres, database)

    shop.stepper.deliver(paid())

    assert (shop.stepper.outcomes("evt_1"), shop.runs) == ({"grant": "duplicate"}, [])


def test_a_row_of_a_later_format_is_refused(in_process, postgres, database):
    database.run("INSERT INTO stripe_inbox_keys (id, format) VALUES (%s, 2)", KEY)
    assert "Upgrade" in error_of(Shop(in_process, postgres, database))


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("true", pytest.fail)])
def test_without_a_server_the_tests_skip_but_ci_fails(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setattr(support.shutil, "which", lambda name: None)
    monkeypatch.setattr(support.Path, "glob", lambda *_: [])
    with pytest.raises(outcome.Exception, match="Postgres is not installed"):
        support.binaries()


def test_subscriptions_stay_on_dynamodb_in_a_postgres_app():
    app = App(store=Postgres(secret="database"))
    billing.track_subscriptions(app)
    assert app.operations["track-subscriptions"].store == DynamoDB()
