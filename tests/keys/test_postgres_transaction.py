"""Whatever a handler does to `op.sql`, the key and the writes commit together or not at all."""

from contextlib import suppress

import psycopg
import pytest
from psycopg import sql
from psycopg.rows import dict_row

from stripe_inbox import App, DynamoDB
from tests.keys.shop import GRANT, KEY, Shop, paid


@pytest.fixture
def shop(in_process, postgres, database):
    return Shop(in_process, postgres, database)


def assert_fails_then_recovers(shop, misuse, expected):
    shop.then = [misuse]
    shop.stepper.deliver(paid())
    assert shop.stepper.rows() == {"evt_1": "retrying"}
    assert expected in shop.stepper.row("evt_1").error.message
    shop.assert_untouched()

    shop.stepper.wait(minutes=2)
    shop.assert_granted_once()


def with_block(connection):
    with connection:
        pass


def carrying_on(misuse):
    def step(op):
        with suppress(Exception):
            misuse(op.sql)
        with suppress(Exception):
            op.sql.execute(GRANT)

    return step


def text(query):
    return lambda connection: connection.execute(query)


def unchecked(*queries):
    """A cursor of the handler's own making, which only the server can stop."""

    def run(connection):
        for query in queries:
            psycopg.Cursor(connection).execute(query)

    return run


ENDINGS = {
    "commit": lambda connection: connection.commit(),
    "rollback": lambda connection: connection.rollback(),
    "close": lambda connection: connection.close(),
    "with": with_block,
    "commit as text": text(sql.SQL("/* done */ commit")),
    "writes after a rollback": text(f"ROLLBACK; {GRANT}".encode()),
    "a nested comment": text(f"/* a /* b */ c */ ROLLBACK; {GRANT}"),
    "a quote in a nested comment": text(f"/* /* */ ' */ ROLLBACK; {GRANT}"),
    "a comment that ends with a return": text(f"-- a\rROLLBACK; {GRANT}"),
    "dollars in a name": text(f"SELECT 1 AS a$b$; ROLLBACK; {GRANT}; SELECT 1 AS c$b$"),
    "unchecked commit": unchecked("COMMIT"),
    "unchecked rollback": unchecked("ROLLBACK", GRANT, "COMMIT"),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_ending_the_transaction_fails_even_if_the_error_is_swallowed(shop, ending):
    expected = "aborted the transaction" if "unchecked" in ending else "ended the transaction"
    assert_fails_then_recovers(shop, carrying_on(ENDINGS[ending]), expected)


def test_a_new_transaction_cannot_pass_for_the_keys(shop):
    chain = unchecked("ROLLBACK AND CHAIN", "SET TRANSACTION READ WRITE")
    assert_fails_then_recovers(shop, carrying_on(chain), "ended the transaction")


def test_a_swallowed_sql_error_names_the_remedy(shop):
    assert_fails_then_recovers(shop, carrying_on(text("SELECT 1 / 0")), "op.sql.transaction()")


def test_a_deferred_constraint_of_the_users_own_is_a_failure(shop):
    shop.database.run("ALTER TABLE grants ADD UNIQUE (customer) DEFERRABLE INITIALLY DEFERRED")
    assert_fails_then_recovers(shop, lambda op: op.sql.execute(GRANT), "duplicate key")


@pytest.mark.parametrize(("call", "argument"), [("put", "Item"), ("get", "Key")])
def test_dynamodb_cannot_be_used_beside_it(shop, call, argument):
    def use(op):
        getattr(op, call)(shop.table, **{argument: {"customer": "cus_1"}})

    assert_fails_then_recovers(shop, use, "store=DynamoDB()")
    assert shop.stepper.items("credits") == []


def test_savepoints_and_ordinary_sql_work(shop):
    def ordinary(op):
        assert op.sql.execute("SHOW lock_timeout").fetchone() == ("0",)
        with suppress(psycopg.errors.DivisionByZero), op.sql.transaction():
            op.sql.execute(GRANT)
            op.sql.execute("SELECT 1 / 0")
        with op.sql.transaction():
            op.sql.execute("UPDATE grants SET customer = %s", ["; commit"])
        op.sql.execute(f"SAVEPOINT mine; {GRANT}; ROLLBACK TO mine")
        op.sql.execute("SELECT '; commit', CASE WHEN true THEN 1 END -- ; rollback")
        op.sql.execute("DO $$ BEGIN PERFORM 1; END $$")
        op.sql.execute("SET LOCAL search_path = public")
        op.sql.row_factory = dict_row

    shop.then = [ordinary]
    shop.stepper.deliver(paid())

    shop.assert_granted_once()
    assert len(shop.runs) == 1
    assert shop.database.run("SELECT customer FROM grants") == [("; commit",)]


@pytest.mark.parametrize("stall", ["frozen", "in a statement"])
def test_the_server_frees_the_key_when_the_lease_ends(shop, stall):
    stepper, freed = shop.stepper, []

    def outstay(op):
        if stall == "in a statement":
            with suppress(psycopg.OperationalError):
                op.sql.execute("SELECT pg_sleep(10)")
        # The server's clock cannot be faked. This waits for the row's lock, or fails after 5 s.
        shop.database.run("BEGIN; SET LOCAL lock_timeout = '5s'")
        shop.database.run("INSERT INTO stripe_inbox_keys (id, format) VALUES (%s, 1)", KEY)
        shop.database.run("ROLLBACK")
        freed.append(True)

    stepper.post(paid())
    # A lease of 35 seconds, all but 0.2 of which pass before the handler's last statement.
    shop.then = [lambda op: (stepper.clock.sleep(34.8), op.sql.execute("SELECT 1"), outstay(op))]
    stepper.consume("evt_1")

    assert freed
    shop.assert_untouched()
    stepper.wait(minutes=2)
    shop.assert_granted_once()


def test_a_worker_past_its_lease_commits_nothing(shop):
    shop.then = [lambda op: shop.stepper.clock.sleep(36)]
    shop.stepper.deliver(paid())
    shop.assert_untouched()

    shop.stepper.wait(minutes=2)
    shop.assert_granted_once()


def test_one_operation_can_stay_on_dynamodb(in_process, postgres, database):
    app = App(store=postgres)
    seen = app.table("seen", partition_key="id")

    @app.operation("in-sql", on="*", key=lambda event: event.id)
    def in_sql(event, op):
        op.sql.execute(GRANT)

    @app.operation("in-dynamodb", on="*", key=lambda event: event.id, store=DynamoDB())
    def in_dynamodb(event, op):
        op.put(seen, Item={"id": event.id})

    stepper = in_process(app)
    stepper.deliver(paid())

    assert stepper.rows() == {"evt_1": "processed"}
    assert (database.keys(), stepper.claims()) == (
        {"in-sql#evt_1": "evt_1"},
        {"in-dynamodb#evt_1": "evt_1"},
    )
    assert (database.run("TABLE grants"), stepper.items("seen")) == (
        [("cus_1", 500)],
        [{"id": "evt_1"}],
    )
    assert app.manifest().postgres == {"in-sql": None}
