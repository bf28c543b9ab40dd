"""What Django code does inside a handler."""

from contextlib import suppress
from functools import partial, wraps

import pytest
from django.db import IntegrityError, close_old_connections, connection, transaction

from stripe_inbox import App, ConfigurationError, DynamoDB, Skip, billing
from stripe_inbox.contrib.django import Django
from stripe_inbox.contrib.django._transaction import AtomicTransaction
from tests.keys.shop import KEY, paid, raising
from tests.support.django import Grant


def sql(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchall() if cursor.description else None


def grant(credits):
    Grant.objects.create(customer="cus_1", credits=credits)


def test_a_handler_that_uses_atomic_and_then_raises_grants_once_on_its_retry(shop):
    def service(op):
        with transaction.atomic():
            grant(7)
        assert shop.balance() == 0
        raise OSError

    shop.then = [service]
    shop.stepper.deliver(paid())
    assert shop.stepper.row("evt_1").error.error_class == "OSError"
    shop.assert_untouched()

    shop.stepper.wait(minutes=2)
    shop.assert_granted_once()


def test_the_handlers_own_atomic_undoes_only_its_part(shop, database):
    database.run("ALTER TABLE grants ADD CHECK (credits > 0)")

    def service(op):
        with suppress(IntegrityError), transaction.atomic():
            grant(7)
            grant(-1)
        with transaction.atomic():
            grant(9)
            transaction.set_rollback(True)

    shop.then = [service]
    shop.stepper.deliver(paid())
    shop.assert_granted_once()


def swallowing(*steps):
    def run(op):
        for step in steps:
            with suppress(Exception):
                step()

    return run


def driver_commit():
    connection.connection.commit()


MISTAKES = {
    "a caught IntegrityError": ("caught a database error", [partial(grant, -1)]),
    "set_rollback": ("set_rollback", [partial(transaction.set_rollback, True)]),
    "a caught error of raw SQL": ("caught an SQL error", [partial(sql, "SELECT 1/0")]),
    "close_old_connections": ("closed", [close_old_connections, partial(grant, 7)]),
    "a new connection": (
        "reopened",
        [lambda: connection.close(), lambda: connection.connect(), partial(grant, 7)],
    ),
    "an open block": ("left an atomic block open", [lambda: transaction.atomic().__enter__()]),
    "SQL that commits": (
        "ran ROLLBACK",
        [partial(sql, "ROLLBACK; INSERT INTO grants VALUES ('cus_1', 7); COMMIT")],
    ),
    "the driver's commit": ("driver's own", [driver_commit, partial(grant, 7), driver_commit]),
}


@pytest.mark.parametrize(
    "mistake",
    MISTAKES,
)
def test_a_lost_write_fails_the_operation_and_the_retry_grants_once(shop, database, mistake):
    database.run("ALTER TABLE grants ADD CHECK (credits > 0)")
    (words, steps), hooks = MISTAKES[mistake], []
    shop.then = [swallowing(lambda: transaction.on_commit(lambda: hooks.append(1)), *steps)]
    shop.stepper.deliver(paid())

    row = shop.stepper.row("evt_1")
    assert (row.state, row.error.error_class) == ("retrying", "StagingError")
    assert words in row.error.message
    shop.assert_untouched()

    shop.stepper.wait(minutes=2)
    shop.assert_granted_once()
    assert hooks == []


def test_hooks_run_once_after_the_real_commit_and_never_after_a_rollback(shop):
    seen = []

    def hook(name):
        transaction.on_commit(lambda: seen.append((name, shop.keys(), shop.balance())))

    def skips(op):
        hook("of a run that was rolled back")
        raise Skip

    def commits(op):
        hook("first")
        with suppress(OSError), transaction.atomic():
            hook("of a savepoint that was rolled back")
            raise OSError
        hook("second")

    shop.then = [skips, commits]
    shop.stepper.deliver(paid("evt_0"), paid(), paid("evt_twin"))
    assert seen == [(name, {KEY: "evt_1"}, 500) for name in ("first", "second")]


def test_a_commit_that_the_server_refuses_runs_no_hook(shop, database):
    database.run("ALTER TABLE grants ADD UNIQUE (customer) DEFERRABLE INITIALLY DEFERRED")
    hooks = []
    shop.then = [lambda op: (grant(7), transaction.on_commit(lambda: hooks.append(1)))]
    shop.stepper.deliver(paid())
    assert shop.stepper.row("evt_1").error.error_class == "IntegrityError"
    shop.assert_untouched()

    shop.stepper.wait(minutes=2)
    shop.assert_granted_once()
    assert hooks == []


@pytest.mark.parametrize("robust", [False, True])
def test_a_failing_hook_is_reported_and_changes_nothing(shop, robust, caplog):
    error, later, shown = IntegrityError("jenny@example.com"), [], []

    class Sentry:
        def __enter__(self): ...

        def __exit__(self, kind, failure, traceback):
            shown.extend([failure] if failure else [])

    def handler(op):
        transaction.on_commit(raising(error), robust=robust)
        transaction.on_commit(lambda: later.append(1))

    shop.stepper.app.around(lambda run: Sentry())
    shop.then = [handler]
    shop.stepper.deliver(paid())
    shop.stepper.wait(minutes=2)

    shop.assert_granted_once()
    assert (len(shop.runs), later, shown) == (1, [1], [error])
    [line] = [line for line in shop.stepper.logs() if line["level"] == "ERROR"]
    assert (line["message"], line["error_class"]) == ("on_commit failed", "IntegrityError")
    assert "jenny" not in "".join(shop.stepper.lines) + caplog.text


@pytest.mark.parametrize("lands", [True, False])
def test_when_the_link_drops_at_the_commit_the_key_says_whether_hooks_run(shop, monkeypatch, lands):
    hooks, commit = [], AtomicTransaction.commit

    def dropping(self):
        monkeypatch.setattr(AtomicTransaction, "commit", commit)
        if lands:
            connection.connection.commit()
            sql_on_the_driver = connection.connection.cursor()
            sql_on_the_driver.execute("SELECT 1")  # so that Django's COMMIT is sent, and fails
        shop.database.drop_connections()
        commit(self)

    monkeypatch.setattr(AtomicTransaction, "commit", dropping)
    shop.then = [lambda op: transaction.on_commit(lambda: hooks.append(1))]
    shop.stepper.deliver(paid())
    assert (shop.stepper.row("evt_1").state, hooks) == (
        ("processed", [1]) if lands else ("retrying", [])
    )
    shop.stepper.wait(minutes=2)
    shop.assert_granted_once()


def test_a_stalled_handler_is_held_to_its_lease(shop):
    timeouts = []

    def stalls(op):
        timeouts.extend(sql("SHOW idle_in_transaction_session_timeout")[0])
        shop.stepper.clock.sleep(600)
        grant(7)
        timeouts.append("it wrote")

    shop.then = [stalls]
    shop.stepper.deliver(paid())
    [during] = timeouts
    assert (during != "0", sql("SHOW idle_in_transaction_session_timeout")) == (True, [("0",)])
    shop.assert_untouched()


def test_a_key_commits_for_good_inside_a_transaction_that_is_rolled_back(shop):
    with transaction.atomic():
        shop.stepper.deliver(paid())
        transaction.set_rollback(True)
    shop.assert_granted_once()


def test_a_key_commits_where_autocommit_is_off(shop, django_settings):
    django_settings["AUTOCOMMIT"] = False
    shop.stepper.deliver(paid())
    shop.assert_granted_once()


async def asynchronous(event, op):
    await Grant.objects.acreate(customer="cus_1", credits=500)


@pytest.mark.parametrize(
    "function",
    [asynchronous, partial(asynchronous), wraps(asynchronous)(lambda event, op: None)],
    ids=["plain", "partial", "decorated"],
)
def test_async_is_refused_at_import(function):
    with pytest.raises(ConfigurationError, match="handler of 'a' is async"):
        App(store=Django()).operation("a", on=billing.invoice_paid())(function)
    for app, store in ((App(store=Django()), None), (App(), Django())):
        with pytest.raises(ConfigurationError, match="function of 'b' is async"):
            billing.grants(app, "b", worth=lambda event: 1, store=store)(function)
    App(store=Django()).operation("c", on=billing.invoice_paid(), store=DynamoDB())(function)


def test_async_that_a_decorator_hides_never_runs(shop):
    shop.grant = lambda event, op: asynchronous(event, op)
    shop.deploy(store=Django())
    shop.stepper.deliver(paid())
    assert "is async" in shop.stepper.row("evt_1").error.message
    shop.assert_untouched()
