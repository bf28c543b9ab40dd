"""An `op` or a connection that outlives its run fails, and its write lands nowhere."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest

from stripe_inbox import StagingError
from tests.keys.shop import GRANT, KEY, Shop, paid

USES = {
    "put": lambda shop, op: op.put(shop.table, Item={"customer": "cus_2"}),
    "get": lambda shop, op: op.get(shop.table, Key={"customer": "cus_2"}),
    "idempotency_key": lambda shop, op: op.idempotency_key,
    "send": lambda shop, op: op.send("receipt", {}),
}


def assert_only_the_first_landed(shop):
    assert shop.stepper.row("evt_2").state == "retrying"
    assert "after its handler had returned" in shop.stepper.row("evt_2").error.message
    assert (shop.keys(), shop.balance(), len(shop.sent)) == ({KEY: "evt_1"}, 500, 1)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("swallowed", [(), (Exception,)], ids=["raised", "swallowed"])
def test_a_kept_op_fails_the_handler_that_uses_it(in_process, use, swallowed):
    shop, kept = Shop(in_process), []

    def through_the_first(op):
        with suppress(*swallowed):
            USES[use](shop, kept[0])

    shop.then = [kept.append, through_the_first]
    shop.stepper.deliver(paid(), paid("evt_2", "in_2"))
    assert_only_the_first_landed(shop)


@pytest.mark.parametrize("use", ["put", "idempotency_key"])
def test_so_it_does_from_a_thread_whose_error_nobody_reads(in_process, use):
    shop, kept = Shop(in_process), []

    def in_a_thread(op):
        with ThreadPoolExecutor() as pool:
            pool.submit(USES[use], shop, kept[0])

    shop.then = [kept.append, in_a_thread]
    shop.stepper.deliver(paid(), paid("evt_2", "in_2"))
    assert_only_the_first_landed(shop)


def test_a_test_may_look_at_the_idempotency_key_afterwards(in_process):
    shop, kept = Shop(in_process), []
    shop.then = [kept.append]
    shop.stepper.deliver(paid())
    assert [kept[0].idempotency_key] == shop.runs


@pytest.mark.parametrize(
    "keep",
    [
        lambda op: lambda query: op.sql.execute(query),
        lambda op: op.sql.execute,
        lambda op: op.sql.cursor().execute,
        lambda op: partial(op.sql.cursor().executemany, params_seq=[()]),
    ],
    ids=["op", "connection", "cursor", "executemany"],
)
def test_so_does_a_kept_connection_or_cursor(in_process, postgres, database, keep):
    shop, kept = Shop(in_process, postgres, database), []

    def through_the_first(op):
        with suppress(Exception):
            kept[0](GRANT)

    shop.then = [lambda op: kept.append(keep(op)), through_the_first]
    shop.stepper.deliver(paid(), paid("evt_2", "in_2"))
    assert_only_the_first_landed(shop)
    assert len(database.sessions()) == 1


def test_a_thread_that_outlives_its_handler_fails_and_is_logged(in_process):
    shop, returned, outcomes = Shop(in_process), threading.Event(), []

    def later(op):
        returned.wait()
        USES["put"](shop, op)

    with ThreadPoolExecutor() as pool:
        shop.then = [lambda op: outcomes.append(pool.submit(later, op))]
        shop.stepper.deliver(paid())
        returned.set()

    assert isinstance(outcomes[0].exception(), StagingError)
    assert [line["id"] for line in shop.stepper.logs() if line["message"] == "late use"] == [
        "evt_1"
    ]
    shop.assert_untouched()
    shop.stepper.wait(minutes=1)
    shop.assert_granted_once()
