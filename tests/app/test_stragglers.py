"""An attempt fails if a task or thread still has its `op`. Other work is left alone."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import anyio.to_thread
import pytest

from stripe_inbox import StagingError
from tests.keys.shop import Shop, paid
from tests.support.alchemy import AlchemyShop, Grant, store_on


class Background:
    """Ways to start work that keeps an object until the test ends."""

    def __init__(self):
        self.over, self.pool, self.tasks = threading.Event(), ThreadPoolExecutor(1), []

    def thread(self, kept):
        threading.Thread(target=lambda: (self.over.wait(), kept)).start()

    def queued(self, kept):
        self.pool.submit(self.over.wait)
        self.pool.submit(partial(id, {"service": kept}))

    def task(self, kept):
        async def work():
            while not self.over.is_set():
                await asyncio.sleep(0.01)
            return kept

        self.tasks.append(asyncio.create_task(work()))

    def short_task(self, kept):
        self.tasks.append(asyncio.create_task(asyncio.sleep(0, kept)))

    def timer(self, kept):
        self.tasks.append(asyncio.get_running_loop().call_later(60, id, kept))


@pytest.fixture
def background():
    background = Background()
    yield background
    background.over.set()
    background.pool.shutdown()
    for each in background.tasks:
        if isinstance(each, asyncio.TimerHandle):
            each.cancel()


def ending_with(last_step):
    class AsyncShop(Shop):
        async def grant(self, event, op):
            super().grant(event, op)
            if (work := last_step(op)) is not None:
                await work

    return AsyncShop


def assert_failed_for_a_straggler(shop):
    shop.assert_untouched()
    assert shop.stepper.row("evt_1").state == "retrying"
    assert "still had op" in shop.stepper.row("evt_1").error.message


WAYS = ["thread", "queued", "task", "short_task", "timer"]


@pytest.mark.parametrize("way", WAYS)
def test_work_that_still_has_op_fails_the_attempt(in_process, background, way):
    shop = ending_with(getattr(background, way))(in_process)
    shop.stepper.deliver(paid())
    assert_failed_for_a_straggler(shop)


@pytest.mark.parametrize("way", WAYS)
def test_work_that_has_no_op_is_not_waited_for(in_process, postgres, database, background, way):
    class SqlShop(Shop):
        async def grant(self, event, op):
            super().grant(event, op)
            getattr(background, way)(event)

    shop = SqlShop(in_process, postgres, database)
    shop.stepper.deliver(paid())
    shop.assert_granted_once()


@pytest.mark.parametrize("kept", [lambda sql: sql, lambda sql: sql.cursor()], ids=["sql", "cursor"])
def test_a_thread_with_only_op_sql_fails_it(in_process, postgres, database, background, kept):
    shop = Shop(in_process, postgres, database)
    shop.then = [lambda op: background.thread(kept(op.sql))]
    shop.stepper.deliver(paid())
    assert_failed_for_a_straggler(shop)


def test_a_task_with_only_op_session_fails_it(in_process, database, background):
    class SessionShop(AlchemyShop):
        async def grant(self, event, op):
            op.session.add(Grant(customer="cus_1", credits=500))
            background.task(op.session)

    with store_on(database, "asyncpg") as store:
        shop = SessionShop(in_process, store, database)
        shop.stepper.deliver(paid())
        assert_failed_for_a_straggler(shop)


def test_a_thread_that_is_refused_just_after_the_return_fails_it(in_process):
    def write_once_ended(op):
        with suppress(StagingError):
            while True:
                op.get(shop.table, Key={"customer": "cus_2"})

    shop = Shop(in_process)
    shop.then = [lambda op: threading.Thread(target=write_once_ended, args=[op]).start()]
    shop.stepper.deliver(paid())
    assert_failed_for_a_straggler(shop)


async def cancels_its_task(op):
    asyncio.create_task(asyncio.sleep(60, op)).cancel()


@pytest.mark.parametrize(
    "finished",
    [
        lambda op: asyncio.to_thread(id, op),
        lambda op: anyio.to_thread.run_sync(id, op),
        lambda op: asyncio.gather(asyncio.sleep(0, op), asyncio.sleep(0, op)),
        cancels_its_task,
    ],
    ids=["to_thread", "anyio", "gather", "cancelled"],
)
def test_work_that_is_over_is_no_straggler(in_process, finished):
    shop = ending_with(finished)(in_process)
    shop.stepper.deliver(paid())
    shop.assert_granted_once()
