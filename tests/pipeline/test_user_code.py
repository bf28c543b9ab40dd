"""Ordinary mistakes in a handler, a condition or a sender."""

import asyncio
import contextlib
import json
import logging
import os
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import boto3
import pytest

from stripe_inbox import App, RetryLater
from stripe_inbox.testing import FakeStripe
from tests.keys.shop import Shop, paid, raising
from tests.support.stepper import Killed


def by_invoice(event):
    return event.object["id"]


@pytest.mark.parametrize(
    "error",
    [asyncio.CancelledError(), GeneratorExit(), BaseExceptionGroup("", [asyncio.CancelledError()])],
)
def test_a_cancelled_handler_is_a_recorded_failure(in_process, error):
    shop = Shop(in_process)
    shop.then = [raising(error)]
    shop.stepper.deliver(paid())
    row = shop.stepper.row("evt_1")
    assert (row.state, row.error.where.partition(":")[0]) == ("retrying", "shop.py")
    assert type(error).__name__ in row.error.message
    shop.assert_untouched()


async def async_generator(message):
    yield


def generator(message):
    yield


def in_a_pool(message):
    with ThreadPoolExecutor() as pool:
        return pool.submit(raising(OSError()))


@pytest.mark.parametrize("send", [async_generator, contextlib.contextmanager(generator), in_a_pool])
def test_a_sender_that_has_not_done_its_work_is_never_marked_as_sent(in_process, send):
    app = App()
    app.sender("receipt")(lambda message: send(message))
    app.operation("grant", on="*", key=by_invoice)(lambda event, op: op.send("receipt", {}))
    stepper = in_process(app)
    stepper.deliver(paid())
    assert sorted(stepper.rows().values()) == ["processed", "retrying"]


@pytest.mark.parametrize(
    ("number", "sent"),
    [
        ("123456789012345678901", 123456789012345678901),
        ("19.99", 19.99),
        ("1.23456789012345678901", None),
    ],
)
def test_a_decimal_in_a_message_is_kept_exactly_or_refused(in_process, number, sent):
    shop = Shop(in_process)
    shop.then = [lambda op: op.send("receipt", Decimal(number))]
    shop.stepper.deliver(paid())
    if sent:
        assert sent in [message.body for message in shop.sent]
    else:
        assert "str()" in shop.stepper.row("evt_1").error.message
        shop.assert_untouched()


@pytest.mark.parametrize("hangs", ["a", "b", "c"])
def test_a_condition_that_hangs_starves_no_other_operation(in_process, hangs):
    app = App()
    for name in "abc":
        when = raising(Killed()) if name == hangs else None
        app.operation(name, on="*", key=by_invoice, when=when)(lambda event, op: None)
    stepper = in_process(app)
    with pytest.raises(Killed):
        stepper.deliver(paid())
    with pytest.raises(Killed):
        stepper.wait(minutes=2)
    assert set(stepper.claims()) == {f"{name}#in_1" for name in "abc" if name != hangs}


@pytest.mark.parametrize("what", ["key", "look-up"])
def test_a_hang_before_the_handler_backs_off_and_meets_the_deadline(
    in_process,
    postgres,
    database,
    monkeypatch,
    what,
):
    shop = Shop(in_process, postgres, database)
    shop.deploy(store=postgres, retry_for=timedelta(minutes=30))
    shop.then = [raising(OSError())]
    shop.stepper.deliver(paid())
    if what == "key":
        shop.deploy(store=postgres, retry_for=timedelta(minutes=30))
        shop.key_errors = [Killed()] * 99
    else:
        monkeypatch.setattr("stripe_inbox._keys.postgres.store._read", raising(Killed()))

    for _ in range(20):
        with contextlib.suppress(Killed):
            shop.stepper.wait(minutes=2)
    row = shop.stepper.row("evt_1")
    assert (row.state, row.error.error_class) == ("dead", "WorkerLostError")
    assert row.attempts < 17
    shop.assert_untouched()


def test_the_dead_row_says_what_it_was_waiting_for(in_process):
    shop = Shop(in_process)
    shop.then = [raising(RetryLater(10**6, "The account is not there yet."))]
    shop.stepper.deliver(paid())
    shop.stepper.wait(days=4)
    row = shop.stepper.row("evt_1")
    assert row.state == "dead"
    assert "It was waiting: The account is not there yet." in row.error.message


def test_no_part_of_a_dsn_is_logged_at_debug(on_ministack, postgres, database, caplog):
    shop = Shop(on_ministack, postgres, database)
    with caplog.at_level(logging.DEBUG), caplog.at_level(logging.DEBUG, "psycopg"):
        shop.stepper.deliver(paid())
    shop.assert_granted_once()
    assert database.user not in caplog.text + json.dumps(shop.stepper.lines)
    assert [each for each in caplog.records if each.name.startswith("psycopg")] == []


def test_records_are_cut_to_fit_beside_a_large_event(in_process):
    app = App()
    for number in range(40):
        app.operation(f"op-{number}", on="*", key=by_invoice)(raising(ValueError("💳" * 1000)))
    stepper = in_process(app)
    stepper.deliver(paid() | {"filler": b64encode(os.urandom(295 * 1024)).decode()})

    row = stepper.row("evt_1")
    assert (row.state, row.attempts, row.error.error_class) == ("retrying", 1, "ValueError")
    assert [record.error.message[:9] for record in row.operations.values()] == ["💳" * 9] * 40


@pytest.mark.parametrize("logger", ["", "botocore", "stripe"])
def test_our_clients_log_nothing_at_debug_and_the_users_own_still_do(on_ministack, caplog, logger):
    app = App()
    table = app.table("people", partition_key="id")

    @app.operation("note", on="*", key=by_invoice)
    def note(event, op):
        op.get(table, Key={"id": "ann"})
        op.put(table, Item={"id": "ann", "token": app.secret("token"), **event.fetch()})
        with contextlib.suppress(Exception):
            boto3.client("sqs").list_queues(Mistake=True)

    with FakeStripe() as stripe:
        stripe.add({"id": "in_1", "object": "invoice", "email": "ann@example.com"})
        stepper = on_ministack(app, secrets={"token": "hunter2"}, stripe_api_base=stripe.url)
        secret_id = stepper.settings.api_key_secret_id
        stepper.secretsmanager.put_secret_value(SecretId=secret_id, SecretString=stripe.api_key)
        with caplog.at_level(logging.DEBUG, logger):
            stepper.post(paid())
            stepper.consume("evt_1")

    assert stepper.items("people")[0]["email"] == "ann@example.com"
    logged = caplog.text + json.dumps(stepper.lines)
    assert [each for each in ("hunter2", "ann@", "whsec_", "sk_test") if each in logged] == []
    assert ("ListQueues" in logged) == (logger != "stripe")
