"""Whatever a handler does to `op.session`, the key and the writes commit together or not at all."""

from contextlib import suppress

import pytest
from sqlalchemy import event, select, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from stripe_inbox.errors import StagingError
from tests.keys.shop import GRANT, KEY, paid, raising
from tests.support.alchemy import NAMES, AlchemyShop, Grant, store_on, within


@pytest.fixture(params=NAMES)
def shop(request, in_process, database):
    # One connection must be enough, and one that is not given back fails the next event.
    with store_on(database, request.param, pool_size=1, max_overflow=0, pool_timeout=2) as store:
        yield AlchemyShop(in_process, store, database)


def using(*steps, swallowing=()):
    def run(op):
        for step in steps:
            with suppress(*swallowing):
                within(op.session, step)

    return run


def sql(statement):
    return lambda session: session.execute(text(statement))


def add(session):
    session.add(Grant(customer="cus_2", credits=7))


def change(session):
    session.info["held"] = session.get(Grant, "cus_1")
    session.info["held"].credits += 7


def commit(session):
    session.commit()


def rollback(session):
    session.rollback()


def close(session):
    session.close()


def with_block(session):
    with session:
        add(session)


def failing_block(begin, *steps):
    def run(session):
        with suppress(OSError, DBAPIError), getattr(session, begin)():
            for step in steps:
                step(session)
            raise OSError

    return run


def beneath(method):
    return lambda session: getattr(session.connection(), method)()


def test_a_handler_that_commits_then_raises_then_is_retried_leaves_one_grant(shop):
    shop.then = [using(add, commit, raising(OSError()))]
    shop.stepper.deliver(paid())
    assert shop.stepper.rows() == {"evt_1": "retrying"}
    shop.assert_untouched()

    shop.stepper.wait(minutes=2)
    shop.assert_granted_once()


def test_session_as_gives_the_same_session_and_refuses_the_other_kind(shop):
    def ask(op):
        is_async = isinstance(op.session, AsyncSession)
        right, wrong = (AsyncSession, Session) if is_async else (Session, AsyncSession)
        assert op.session_as(right) is op.session
        with pytest.raises(StagingError, match=f"not {wrong.__name__}"):
            op.session_as(wrong)

    shop.then = [ask]
    shop.stepper.deliver(paid())
    shop.assert_granted_once()


LOST, ENDED = "rolled back or closed", "ended the transaction"
MISUSES = {
    "rollback of what is added": ([add, rollback], LOST),
    "rollback of a change": ([change, rollback], LOST),
    "rollback of SQL": ([sql(GRANT), rollback], LOST),
    "rollback of a write in a select": ([sql(f"WITH g AS ({GRANT}) SELECT 1"), rollback], LOST),
    "rollback from a savepoint": ([lambda s: s.begin_nested(), add, rollback], LOST),
    "rollback past a savepoint": ([sql(GRANT), beneath("begin_nested"), rollback], LOST),
    "what a hook adds too late": ([add, lambda s: event.listen(s, "after_commit", add)], LOST),
    "rollback after an error": ([sql(GRANT), sql("SELECT 1 / 0"), rollback], LOST),
    "close after a flush": ([add, lambda s: s.flush(), close], LOST),
    "with": ([with_block], LOST),
    "a block that fails": ([failing_block("begin", add)], LOST),
    "a swallowed error": ([sql("SELECT 1 / 0")], "op.session.begin_nested()"),
    "commit as text": ([sql("/* done */ commit")], ENDED),
    "rollback as text": ([sql("ROLLBACK"), sql(GRANT), commit], ENDED),
    "the connection's commit": ([beneath("commit"), beneath("close")], ENDED),
    "the connection's rollback": ([beneath("rollback"), sql(GRANT), beneath("commit")], ENDED),
    "the connection's close": ([beneath("close")], ENDED),
}


def assert_fails_then_recovers(shop, step, expected):
    shop.then = [step]
    shop.stepper.deliver(paid())
    assert shop.stepper.rows() == {"evt_1": "retrying"}
    assert expected in shop.stepper.row("evt_1").error.message
    shop.assert_untouched()

    shop.stepper.wait(minutes=2)
    shop.assert_granted_once()


@pytest.mark.filterwarnings("ignore::sqlalchemy.exc.SAWarning")
@pytest.mark.parametrize("misuse", MISUSES)
def test_losing_a_write_fails_even_if_the_error_is_swallowed(shop, misuse):
    steps, expected = MISUSES[misuse]
    assert_fails_then_recovers(shop, using(*steps, swallowing=[Exception]), expected)


def read(session):
    session.scalars(select(Grant)).all()


FINE = {
    "what is added and not flushed": ([add], 507),
    "what is changed and not flushed": ([change], 507),
    "a savepoint that rolls back": ([add, failing_block("begin_nested", sql(GRANT))], 507),
    "an error in a savepoint": ([failing_block("begin_nested", sql("SELECT 1 / 0")), add], 507),
    "endings that lose nothing": ([read, rollback, add, commit, read, close, change], 514),
}


@pytest.mark.parametrize("use", FINE)
def test_ordinary_service_code_commits_with_the_key(shop, use):
    steps, balance = FINE[use]
    shop.then = [using(*steps)]
    shop.stepper.deliver(paid())

    assert set(shop.stepper.rows().values()) == {"processed"}
    assert (shop.keys(), shop.balance(), len(shop.sent)) == ({KEY: "evt_1"}, balance, 1)


def test_a_last_flush_that_fails_shows_no_values(shop):
    shop.database.run("ALTER TABLE grants ADD UNIQUE (credits)")
    shop.then = [lambda op: op.session.add(Grant(customer="ann@example.com", credits=500))]
    shop.stepper.deliver(paid())

    error = shop.stepper.row("evt_1").error
    assert (error.error_class, "example.com" in error.message) == ("IntegrityError", False)
    shop.assert_untouched()


def test_a_deferred_constraint_of_the_users_own_is_a_failure(shop):
    shop.database.run("ALTER TABLE grants ADD UNIQUE (customer) DEFERRABLE INITIALLY DEFERRED")
    assert_fails_then_recovers(shop, using(sql(GRANT)), "duplicate key")


def test_op_sql_points_to_op_session(shop):
    assert_fails_then_recovers(shop, lambda op: op.sql, "use op.session")


@pytest.mark.parametrize("shop", ["asyncpg"], indirect=True)
def test_a_forgotten_await_fails(shop):
    assert_fails_then_recovers(shop, lambda op: op.session.execute(text(GRANT)), "not awaited")


@pytest.mark.parametrize("shop", ["psycopg"], indirect=True)
def test_a_session_that_routes_to_another_connection_writes_nothing(shop, database):
    def route(op):
        op.session.get_bind = lambda *_, **__: other._sessions.kw["bind"]
        using(sql(GRANT), sql(GRANT), commit, swallowing=[Exception])(op)

    with store_on(database, "psycopg") as other:
        assert_fails_then_recovers(shop, route, "another connection")


@pytest.mark.parametrize("use", [add, sql(GRANT)], ids=["add", "execute"])
def test_a_kept_session_fails_the_handler_that_uses_it(shop, use):
    kept = []

    def through_the_first(op):
        with suppress(Exception):
            use(getattr(kept[0], "sync_session", kept[0]))

    shop.then = [lambda op: kept.append(op.session), through_the_first, through_the_first]
    shop.stepper.deliver(paid(), paid("evt_2", "in_2"), paid("evt_3", "in_3"))

    for late in ("evt_2", "evt_3"):
        assert "after its handler had returned" in shop.stepper.row(late).error.message
    assert (shop.keys(), shop.balance(), len(shop.sent)) == ({KEY: "evt_1"}, 500, 1)


def test_the_servers_timeouts_wind_down_with_the_lease(shop):
    seen = []

    def look(session):
        shop.stepper.clock.sleep(30)  # of a lease of 35 seconds
        for name in ("statement_timeout", "idle_in_transaction_session_timeout", "lock_timeout"):
            seen.append(session.scalar(text(f"SHOW {name}")))

    shop.then = [using(look)]
    shop.stepper.deliver(paid())
    assert seen == ["5s", "5s", "0"]
    shop.assert_granted_once()


def test_a_warm_worker_keeps_its_connection_and_replaces_a_dropped_one(shop):
    shop.stepper.deliver(paid("evt_1", "in_1"))
    first = shop.database.sessions()
    shop.stepper.deliver(paid("evt_2", "in_2"), paid("evt_twin", "in_2"))
    assert shop.database.sessions() == first
    assert list(first.values()) == ["idle"]

    shop.database.drop_connections()
    shop.stepper.deliver(paid("evt_3", "in_3"))
    assert (shop.stepper.rows()["evt_3"], shop.balance()) == ("processed", 1500)


def test_a_drop_that_the_handler_swallows_commits_nothing(shop):
    def drop(_):
        shop.database.drop_connections()

    steps = using(drop, sql(GRANT), rollback, sql(GRANT), commit, swallowing=[Exception])
    assert_fails_then_recovers(shop, steps, "dropped")
