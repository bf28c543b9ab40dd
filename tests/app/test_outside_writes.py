"""A write outside the key's transaction is refused before it happens. Reads are free."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from threading import Thread

import boto3
import psycopg
import pytest
from psycopg import sql
from sqlalchemy import NullPool, text
from sqlalchemy.event import listen

from stripe_inbox import App, Skip, billing, testing
from stripe_inbox._app.outside.statements import write_in_dynamodb_call, write_in_sql
from stripe_inbox._core.loop import wait_for
from tests.keys.shop import GRANT, Shop, paid
from tests.support import alchemy

READ = "/* how many */ WITH mine AS (SELECT * FROM grants) SELECT count(*) FROM mine"
ITEM = {"customer": "cus_2"}


@pytest.mark.parametrize(
    ("statement", "write"),
    [
        ("", None),
        (";", None),
        (READ, None),
        ("-- update t set n = 1\n(SELECT 1) UNION (SELECT 2)", None),
        ("SELECT 'insert into t', \"into\", t.delete FROM t", None),
        ("SELECT $$; DELETE FROM t$$", None),
        ("SELECT updated_at FROM t FOR UPDATE", None),
        ("SELECT n AS set FROM t FOR UPDATE", None),
        ("BEGIN; SET LOCAL role = app; SHOW timezone; SAVEPOINT a; COMMIT", None),
        ("DECLARE c CURSOR FOR SELECT 1; FETCH 1 FROM c; CLOSE c", None),
        ("COPY (SELECT * FROM t) TO STDOUT", None),
        ("PRAGMA foreign_keys = ON", None),
        ("/* a /* nested */ select */ update t set n = 1", "UPDATE"),
        ("SELECT 1; DELETE FROM t", "DELETE"),
        ("WITH a AS (INSERT INTO t VALUES (1) RETURNING *) SELECT * FROM a", "INSERT"),
        ('WITH a AS (SELECT 1) UPDATE "t" SET n = 1', "UPDATE"),
        ("WITH a AS (DELETE FROM t RETURNING *) SELECT * FROM a", "DELETE"),
        ("EXPLAIN ANALYZE MERGE INTO t USING u ON true WHEN MATCHED THEN DELETE", "MERGE"),
        ("SELECT * INTO copy FROM t", "SELECT INTO"),
        ("COPY t FROM STDIN", "COPY"),
        ("CALL add_credits(500)", "CALL"),
        ("DO $$ BEGIN END $$", "DO"),
        ("TRUNCATE t", "TRUNCATE"),
    ],
)
def test_sql_is_a_write_or_a_read(statement, write):
    assert write_in_sql(statement) == write


@pytest.mark.parametrize(
    ("name", "parameters", "write"),
    [
        ("GetItem", {}, None),
        ("TransactGetItems", {}, None),
        ("BatchWriteItem", {}, "BatchWriteItem"),
        ("TransactWriteItems", {}, "TransactWriteItems"),
        ("ExecuteStatement", {"Statement": 'SELECT * FROM "t"'}, None),
        ("ExecuteStatement", {"Statement": 'UPDATE "t" SET n = 1'}, "UPDATE"),
        ("BatchExecuteStatement", {"Statements": [{"Statement": "DELETE FROM t"}]}, "DELETE"),
        ("ExecuteTransaction", {"TransactStatements": [{"Statement": "INSERT INTO t"}]}, "INSERT"),
    ],
)
def test_a_dynamodb_call_is_a_write_or_a_read(name, parameters, write):
    assert write_in_dynamodb_call(name, parameters) == write


def through_psycopg(send):
    def run(database, statement):
        with psycopg.connect(database.dsn) as connection:
            send(connection.cursor(), statement)

    return run


def through_async_psycopg(database, statement):
    async def run():
        async with await psycopg.AsyncConnection.connect(database.dsn) as connection:
            await connection.execute(statement)

    wait_for(run())


def through_a_client_cursor(database, statement):
    with psycopg.connect(database.dsn, cursor_factory=psycopg.ClientCursor) as connection:
        connection.execute(statement)


def in_a_new_session(sessions, statement):
    def work(session):
        with closing(session):
            session.execute(text(statement))
            session.commit()

    alchemy.within(sessions(), work)


def through_sqlalchemy(driver):
    def run(database, statement):
        url = alchemy.url_of(database.dsn, driver)
        in_a_new_session(alchemy.sessions_at(url, poolclass=NullPool), statement)

    return run


WAYS = {
    "execute": (through_psycopg(lambda cursor, text: cursor.execute(sql.SQL(text))), "op.sql"),
    "executemany": (through_psycopg(lambda cursor, text: cursor.executemany(text, [()])), "op.sql"),
    "client cursor": (through_a_client_cursor, "op.sql"),
    "async psycopg": (through_async_psycopg, "op.sql"),
    **{f"sqlalchemy {name}": (through_sqlalchemy(name), "op.session") for name in alchemy.NAMES},
}


@pytest.mark.parametrize("way", WAYS)
def test_a_connection_of_the_handlers_own_may_read_but_not_write(
    in_process, postgres, database, way
):
    shop, (run, remedy) = Shop(in_process, postgres, database), WAYS[way]
    shop.then = [lambda op: run(database, GRANT), lambda op: run(database, READ)]

    shop.stepper.deliver(paid())
    shop.assert_untouched()
    assert remedy in shop.stepper.row("evt_1").error.message

    shop.stepper.wait(minutes=1)
    shop.assert_granted_once()


@pytest.mark.parametrize("driver", alchemy.NAMES)
def test_a_second_session_of_the_stores_own_engine_is_outside(in_process, database, driver):
    with alchemy.store_on(database, driver, pool_pre_ping=True) as store:
        shop = alchemy.AlchemyShop(in_process, store, database)
        shop.then = [
            lambda op: in_a_new_session(store._sessions, GRANT),
            lambda op: in_a_new_session(store._sessions, READ),
        ]

        shop.stepper.deliver(paid())
        shop.assert_untouched()

        shop.stepper.wait(minutes=1)
        shop.assert_granted_once()


def test_a_listener_on_the_last_flush_is_held_to_the_same_rule(in_process, database):
    def write_on_commit(op):
        op.session.add(alchemy.Grant(customer="cus_2", credits=1))
        listen(op.session, "before_commit", lambda _: in_a_new_session(store._sessions, GRANT))

    with alchemy.store_on(database, "psycopg") as store:
        shop = alchemy.AlchemyShop(in_process, store, database)
        shop.then = [write_on_commit]
        shop.stepper.deliver(paid())

    shop.assert_untouched()
    assert shop.stepper.row("evt_1").error.error_class == "OutsideWriteError"


class Legacy:
    """An app that has a boto3 table of its own, which was made before any handler ran."""

    def __init__(self, stripe_harness, register, **options):
        app = App(**options)
        app.table("legacy", partition_key="customer")
        register(app, self)
        self.harness = stripe_harness(app, api_key=None)
        name = self.harness._table("legacy")[1]
        self.table = boto3.resource("dynamodb").Table(name)

    def write(self, *_):
        self.table.put_item(Item=ITEM)

    def deliver(self):
        invoice = testing.invoice(lines=[testing.line("price_1")])
        row = self.harness.deliver(testing.event("invoice.paid", invoice))
        return row, self.harness.items("legacy")


def handling(handler, **options):
    def register(app, legacy):
        given = dict.fromkeys(options, legacy.write)
        app.operation("grant", on=billing.invoice_paid(), **given)(
            lambda event, op: handler(legacy, op)
        )

    return register


def granting(move=lambda legacy: None, worth=lambda legacy: 500):
    def register(app, legacy):
        billing.grants(app, "credits", worth=lambda event: worth(legacy))(
            lambda change, op: move(legacy)
        )

    return register


def swallows(legacy, op):
    with suppress(Exception):
        legacy.write()


def skips(legacy, op):
    try:
        legacy.write()
    except Exception:
        raise Skip("it did not work") from None


def writes_after_the_block(legacy, op):
    with op.outside():
        pass
    legacy.write()


def in_a_pool(work):
    with ThreadPoolExecutor() as pool:
        pool.submit(work)  # nobody looks at its error


async def in_the_loops_pool(legacy, op):
    await asyncio.get_running_loop().run_in_executor(None, legacy.write)


REFUSED = {
    "pool": handling(lambda legacy, op: in_a_pool(legacy.write)),
    "run_in_executor": handling(in_the_loops_pool),
    "handler": handling(Legacy.write),
    "swallowed": handling(swallows),
    "turned into a Skip": handling(skips),
    "after op.outside()": handling(writes_after_the_block),
    "to_thread": handling(lambda legacy, op: asyncio.to_thread(legacy.write)),
    "when": handling(lambda *_: None, when=True),
    "key": handling(lambda *_: None, key=True),
    "grants": granting(move=Legacy.write),
    "worth": granting(worth=Legacy.write),
}


@pytest.mark.parametrize("case", REFUSED)
def test_code_that_can_run_again_may_not_write_through_boto3(stripe_harness, case):
    row, items = Legacy(stripe_harness, REFUSED[case]).deliver()

    assert (row.state, items) == ("retrying", [])
    assert "PutItem through boto3 was refused" in row.error.message
    assert "op.put" in row.error.message


def test_a_handler_cannot_swallow_the_refusal_of_an_owner_that_writes(stripe_harness):
    def register(app, legacy):
        @app.operation("grant", on=billing.invoice_paid())
        def grant(event, op):
            with suppress(Exception):
                return event.owner

    legacy = Legacy(stripe_harness, register, owner=lambda event: legacy.write())
    row, items = legacy.deliver()

    assert (row.state, items) == ("retrying", [])
    assert "PutItem through boto3 was refused" in row.error.message


def on_purpose(legacy, op):
    with op.outside():
        legacy.write()


def while_another_thread_writes(legacy, op):
    thread = Thread(target=legacy.write)
    thread.start()
    thread.join()


def on_purpose_in_a_pool(legacy, op):
    with op.outside():
        in_a_pool(legacy.write)


def in_a_sender(app, legacy):
    app.sender("note")(legacy.write)
    handling(lambda legacy, op: op.send("note", {}))(app, legacy)


def in_a_hook(app, legacy):
    @app.around
    @contextmanager
    def hook(run):
        yield
        legacy.write()

    handling(lambda legacy, op: legacy.table.get_item(Key=ITEM) and None)(app, legacy)


@pytest.mark.parametrize(
    "register",
    [
        *map(handling, [on_purpose, on_purpose_in_a_pool, while_another_thread_writes]),
        in_a_sender,
        in_a_hook,
    ],
    ids=["op.outside()", "op.outside() and a pool", "another thread", "sender", "hook"],
)
def test_other_code_may(stripe_harness, register):
    row, items = Legacy(stripe_harness, register).deliver()
    assert (row.state, items) == ("processed", [ITEM])


LAZY_IMPORT = """
import sys
from stripe_inbox._app.user_code import call

assert not {"django", "psycopg", "sqlalchemy"} & set(sys.modules)

def through_sqlalchemy():
    import sqlalchemy
    sqlalchemy.create_engine("sqlite://").connect().exec_driver_sql("CREATE TABLE t (n int)")

def through_django():
    from django.conf import settings
    from django.db import connection
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    settings.configure(DATABASES={"default": database})
    connection.cursor().execute("CREATE TABLE t (n int)")

for handler in (through_sqlalchemy, through_django):
    try:
        call(handler)
    except Exception as error:
        print(type(error).__name__)
"""


@pytest.mark.slow
def test_a_library_is_not_imported_for_the_guard_but_is_guarded_once_a_handler_imports_it():
    done = subprocess.run([sys.executable, "-c", LAZY_IMPORT], capture_output=True, text=True)
    assert done.stdout.split() == ["OutsideWriteError"] * 2, done.stderr
