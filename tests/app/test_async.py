import asyncio
import sys
from contextlib import contextmanager
from contextvars import ContextVar

import httpx
import pytest

from stripe_inbox import App, billing, testing


def paid(number):
    return testing.event("invoice.paid", testing.invoice(f"in_{number}"))


def app_with(handler):
    app = App()
    table = app.table("grants", partition_key="id")

    @app.operation("grant", on=billing.invoice_paid())
    async def grant(event, op):
        await asyncio.sleep(0)
        op.put(table, Item={"id": event.object_id})
        return await handler(event, op)

    return app


def test_one_async_client_serves_handlers_and_senders_from_one_event_to_the_next(stripe_harness):
    client, loops, statuses = httpx.AsyncClient(trust_env=False), set(), []

    async def ask(*_):
        loops.add(asyncio.get_running_loop())
        statuses.append((await client.get(harness.stripe.url + "/v1/invoices")).status_code)

    async def handler(event, op):
        await ask()
        op.send("notice", {})
        return {"ok": True}

    app = app_with(handler)
    app.sender("notice")(ask)
    harness = stripe_harness(app)

    rows = [harness.deliver(paid(number)) for number in range(2)]

    assert [row.operations["grant"].result for row in rows] == ['{"ok":true}'] * 2
    assert (len(harness.items("grants")), len(harness.sent())) == (2, 2)
    assert (len(loops), len(statuses)) == (1, 4)


async def raises(event, op):
    raise KeyError


async def exits(event, op):
    sys.exit()


async def is_cancelled(event, op):
    asyncio.current_task().cancel()
    await asyncio.sleep(1)


async def exits_in_a_task(event, op):
    await asyncio.create_task(exits(event, op))


@pytest.mark.parametrize("failing", [raises, exits, is_cancelled, exits_in_a_task])
def test_a_failure_commits_nothing_and_the_loop_goes_on(stripe_harness, failing):
    turns = [lambda event, op: asyncio.sleep(0), failing]
    harness = stripe_harness(app_with(lambda event, op: turns.pop()(event, op)))

    row = harness.deliver(paid(1))
    assert (row.state, harness.items("grants")) == ("retrying", [])
    assert row.error.where.startswith("test_async.py:")

    harness.advance(120)
    assert (harness.row(row).state, len(harness.items("grants"))) == ("processed", 1)


def test_a_hook_s_context_reaches_the_handler_also_under_a_running_loop(stripe_harness):
    current = ContextVar("run")

    async def handler(event, op):
        return current.get().name

    app = app_with(handler)

    @app.around
    @contextmanager
    def remember(run):
        current.set(run)
        yield

    async def as_in_an_async_test():
        return stripe_harness(app).deliver(paid(1))

    assert asyncio.run(as_in_an_async_test()).operations["grant"].result == '"grant"'


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("is_async", [True, False])
def test_a_forgotten_await_fails_the_operation_and_spends_no_key(stripe_harness, is_async):
    app, is_mended = App(), []
    table = app.table("grants", partition_key="id")

    async def add_credits(event, op):
        op.put(table, Item={"id": event.object_id})

    def grant(event, op):
        work = add_credits(event, op)
        return work if is_mended else None

    async def grant_later(event, op):
        await asyncio.sleep(0)
        return grant(event, op)

    app.operation("grant", on=billing.invoice_paid())(grant_later if is_async else grant)
    harness = stripe_harness(app)

    row = harness.deliver(paid(1))
    assert (row.state, harness.items(table)) == ("retrying", [])
    assert "add_credits(), which never ran. Add `await`" in row.error.message

    is_mended.append(True)
    harness.advance(60)
    assert (harness.row(row).state, harness.items(table)) == ("processed", [{"id": "in_1"}])
