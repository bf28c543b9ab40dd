"""Faults that the proof, or a reading of the pipeline, has turned up."""

from datetime import timedelta

import pytest
from aws_lambda_powertools.utilities.idempotency import exceptions as powertools

from tests.support.shop import Shop, balances, event
from tests.support.stepper import Killed


@pytest.mark.parametrize(
    "error",
    [
        powertools.IdempotencyInconsistentStateError,  # Powertools would run the handler again
        powertools.IdempotencyAlreadyInProgressError,
        powertools.IdempotencyPersistenceLayerError,
    ],
)
def test_an_error_from_the_handlers_own_use_of_powertools_is_a_plain_failure(in_process, error):
    shop, errors = Shop(), [error()]

    @shop.app.operation("notify", on="customer.created", key=lambda event: event.id)
    def notify(event, op):
        op.send("receipt", {})
        if errors:
            raise errors.pop() from OSError()

    stepper = in_process(shop.app)
    stepper.deliver(event(event_type="customer.created"))
    assert shop.receipts == []
    assert stepper.row("evt_1").error.error_class == error.__name__
    assert stepper.claims() == {}

    stepper.wait(minutes=1)
    assert stepper.row("evt_1").state == "processed"
    assert len(shop.receipts) == 1


def test_lost_workers_do_not_kill_an_event_over_an_operation_that_never_applied(in_process):
    shop = Shop()
    shop.during = [Killed(), Killed()]
    shop.app.operation(
        "urgent",
        on="invoice.paid",
        key=lambda event: event.id,
        when=lambda event: False,
        retry_for=timedelta(minutes=1),
    )(lambda event, op: None)
    stepper = in_process(shop.app)
    stepper.post(event())
    for _ in range(2):
        with pytest.raises(Killed):
            stepper.consume("evt_1")
        stepper.clock.sleep(60)
    jitter = iter([0.5, 1])  # so that `grant` comes due first
    stepper.runtime.random.uniform = lambda low, high: next(jitter, high)
    stepper.consume("evt_1")
    assert stepper.row("evt_1").error.error_class == "WorkerLostError"

    stepper.clock.sleep(30)
    stepper.consume("evt_1")
    assert stepper.row("evt_1").state == "processed"
    assert stepper.outcomes("evt_1") == {"grant": "committed"}
    assert balances(stepper) == {"cus_1": 500}


def test_nor_do_they_once_that_operations_deadline_has_passed(in_process):
    shop = Shop(when=lambda event: False, retry_for=timedelta(minutes=1))
    stepper = in_process(shop.app)
    stepper.post(event())
    for _ in range(2):
        stepper.after("UpdateItem", Killed(), "inbox")
        with pytest.raises(Killed):
            stepper.consume("evt_1")
        stepper.clock.sleep(60)

    stepper.consume("evt_1")

    assert (stepper.rows(), stepper.claims(), balances(stepper)) == ({"evt_1": "ignored"}, {}, {})


def test_a_write_that_dynamodb_finds_invalid_names_its_table_and_the_cause(in_process):
    shop = Shop()

    @shop.app.operation("top-up", on="customer.created", key=lambda event: event.id)
    def top_up(event, op):
        op.update(
            shop.credits,
            Key={"customer": "cus_1"},
            UpdateExpression="SET balance = balance + :n",
            ExpressionAttributeValues={":n": 1},
        )

    stepper = in_process(shop.app)
    stepper.deliver(event(event_type="customer.created"))
    row = stepper.row("evt_1")
    assert (row.state, row.error.error_class) == ("retrying", "StagingError")
    assert "'credits'" in row.error.message
    assert "attribute that does not exist" in row.error.message
    assert stepper.claims() == balances(stepper) == {}
