"""Our tables as Alembic makes them, and as it finds them."""

import re
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import autogenerate
from alembic.migration import MigrationContext
from alembic.operations import Operations

from stripe_inbox import SCHEMA
from stripe_inbox.contrib.sqlalchemy import add_tables
from tests.docs.test_examples import python_blocks
from tests.keys.shop import KEY, paid
from tests.support.alchemy import AlchemyShop, store_on, url_of
from tests.support.postgres import Database, shared_server

FIRST_RELEASE = """
CREATE TABLE stripe_inbox_keys (
    id text COLLATE "C" PRIMARY KEY, format smallint NOT NULL, event_id text,
    committed_at timestamptz, result text, outbox json, unfinished text COLLATE "C",
    CONSTRAINT stripe_inbox_commits_op_sql_itself
        FOREIGN KEY (unfinished) REFERENCES stripe_inbox_keys (id) DEFERRABLE INITIALLY DEFERRED
)
"""
DROP_ALL = "DROP TABLE stripe_inbox_keys, stripe_inbox_state, stripe_inbox_subscriptions"
# One that rewrites even the names that are given.
CONVENTION = {"ix": "ix_%(constraint_name)s", "fk": "fk_%(constraint_name)s"}


@pytest.fixture
def owner(database):
    options = {"options": f"-c search_path={database.user}"}
    url = url_of(shared_server(), "psycopg")
    with sa.create_engine(url, connect_args=options, poolclass=sa.NullPool).connect() as connection:
        yield connection


def models(**options):
    metadata = sa.MetaData(**options)
    sa.Table("grants", metadata, sa.Column("customer", sa.Text), sa.Column("credits", sa.Integer))
    return metadata


def changes(owner, metadata, **options):
    context = MigrationContext.configure(owner, opts={"compare_server_default": True} | options)
    return autogenerate.compare_metadata(context, metadata)


def migrate(owner, metadata):
    """Through the text of a revision, which is all that reaches production."""
    context = MigrationContext.configure(owner, opts={"target_metadata": metadata})
    script = autogenerate.produce_migrations(context, metadata)
    code = autogenerate.render_python_code(script.upgrade_ops, migration_context=context)
    exec(f"if True:\n    {code}", {"op": Operations(context), "sa": sa})
    owner.commit()


def layout(database):
    mine = f"'{database.user}'"
    found = [
        database.run(
            "SELECT table_name, column_name, data_type, is_nullable, collation_name, "
            f"column_default FROM information_schema.columns WHERE table_schema = {mine} "
            "AND table_name <> 'grants' ORDER BY table_name, ordinal_position"
        ),
        database.run(
            "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint "
            f"WHERE connamespace = {mine}::regnamespace ORDER BY 1"
        ),
        database.run(f"SELECT indexdef FROM pg_indexes WHERE schemaname = {mine} ORDER BY 1"),
    ]
    return re.sub(database.user, "", repr(found))


@pytest.mark.parametrize("make", [migrate, lambda owner, metadata: metadata.create_all(owner)])
def test_the_tables_are_those_that_the_schema_command_prints(database, owner, make):
    metadata = models(naming_convention=CONVENTION)
    assert add_tables(metadata) == add_tables(metadata)
    database.run(DROP_ALL)
    make(owner, metadata)
    owner.commit()

    with closing(Database()) as printed:
        assert layout(database) == layout(printed)
    assert changes(owner, metadata) == []


def test_the_first_releases_table_keeps_its_keys(in_process, database, owner):
    database.run(f"{DROP_ALL}; {FIRST_RELEASE}")
    database.run(
        "INSERT INTO stripe_inbox_keys (id, format, event_id) VALUES (%s, 1, 'evt_0')", KEY
    )
    metadata = models()
    add_tables(metadata)
    assert {change[0] for change in changes(owner, metadata)} == {"add_table", "add_index"}
    migrate(owner, metadata)
    assert changes(owner, metadata) == []

    with store_on(database, "psycopg") as store:
        shop = AlchemyShop(in_process, store, database)
        shop.stepper.deliver(paid(), paid("evt_2", "in_2"))
    assert (shop.keys(), shop.balance()) == ({KEY: "evt_0", "grant#in_2": "evt_2"}, 500)


def test_the_manuals_filter_keeps_alembic_away_from_the_printed_schema(database, owner):
    page, names = Path(__file__).parents[2] / "docs/guides/postgres.md", {}
    exec(next(block for block in python_blocks(page) if "include_name" in block), names)
    database.run(SCHEMA + "CREATE TABLE unwanted (id int)")

    def dropped(**options):
        found = changes(owner, models(), **options)
        return {table.name for kind, table in found if kind == "remove_table"}

    assert "stripe_inbox_keys" in dropped()
    assert dropped(include_name=names["include_name"]) == {"unwanted"}
