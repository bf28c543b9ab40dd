import re
from hashlib import sha256
from runpy import run_path

import pytest
from django.core.management import call_command
from django.db import connection, connections

from stripe_inbox import SCHEMA, ConfigurationError
from stripe_inbox.contrib.django import apps
from stripe_inbox.contrib.django.models import Subscription
from tests.keys.shop import KEY, paid

LATER_TABLES = "stripe_inbox_state, stripe_inbox_subscriptions"


def manage(*arguments, **options):
    call_command(*arguments, verbosity=0, **options)


def run(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)


@pytest.fixture
def empty(database, django_settings):
    database.run(f"DROP TABLE stripe_inbox_keys, {LATER_TABLES}")
    database.run(f"GRANT CREATE ON SCHEMA {database.user} TO {database.user}")


def test_migrate_makes_all_that_is_needed(empty, shop):
    shop.stepper.deliver(paid())
    assert "INSTALLED_APPS" in shop.stepper.row("evt_1").error.message

    manage("migrate")
    shop.stepper.wait(minutes=2)
    shop.assert_granted_once()
    manage("makemigrations", check=True)
    manage("check", databases=["default"])


@pytest.mark.parametrize("earlier", ["the first release", "stripe-inbox schema"])
def test_no_key_is_lost_forwards_backwards_or_to_flush(empty, database, earlier):
    run(SCHEMA)
    if earlier == "the first release":  # whose one table has not changed since
        run(f"DROP TABLE {LATER_TABLES}")
    run(f"INSERT INTO stripe_inbox_keys (id, format, event_id) VALUES ('{KEY}', 1, 'evt_1')")

    for command in (["migrate"], ["flush"], ["migrate", "stripe_inbox", "zero"], ["migrate"]):
        manage(*command, interactive=False)
        assert database.keys() == {KEY: "evt_1"}
        assert database.run(f"SELECT 1 FROM {LATER_TABLES}") == []


def test_the_model_has_the_tables_columns(django_settings):
    with connection.cursor() as cursor:
        columns = connection.introspection.get_table_description(
            cursor, Subscription._meta.db_table
        )
    kind = connection.introspection.get_field_type
    assert {each.name: (kind(each.type_code, each), each.null_ok) for each in columns} == {
        each.column: (each.get_internal_type(), each.null)
        for each in Subscription._meta.concrete_fields
    }


def test_another_database_of_the_project_gets_no_tables():
    manage("migrate", database="lite")
    assert connections["lite"].introspection.table_names() == ["django_migrations"]


def test_an_older_django_is_refused(monkeypatch):
    monkeypatch.setattr("django.VERSION", (4, 2, 0, "final", 0))
    with pytest.raises(ConfigurationError, match="or later"):
        run_path(apps.__file__)


def test_a_change_of_the_schema_comes_with_a_migration():
    """Those who have migrated get it only from a new one. Add that, then change this digest."""
    statements = " ".join(re.sub("--.*", "", SCHEMA).split())
    assert sha256(statements.encode()).hexdigest()[:12] == "e7147270e05e"
