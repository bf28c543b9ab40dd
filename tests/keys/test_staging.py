"""op.put, op.update, op.delete and op.get."""

from decimal import Decimal

import pytest
from boto3.dynamodb.conditions import Attr
from botocore.exceptions import ClientError

from stripe_inbox import App
from tests.support.shop import event

ANN = {"id": "ann"}


@pytest.fixture
def run(in_process):
    def run(handler, *stored, key=lambda event: event.id, prepare=lambda stepper: None):
        app = App()
        table = app.table("things", partition_key="id")
        app.operation("op", on="*", key=key)(lambda event, op: handler(op, table))
        stepper = run.stepper = in_process(app)
        run.table = stepper.runtime.session.resource("dynamodb").Table(
            stepper.settings.tables["things"]
        )
        for item in stored:
            run.table.put_item(Item=item)
        prepare(stepper)
        stepper.deliver(event())
        return stepper

    return run


def test_writes_commit_together_and_floats_become_decimals(run):
    def handler(op, table):
        op.put(table, Item={"id": "new", "coupon": {"percent_off": 12.5}})
        op.delete(table, Key=ANN, ConditionExpression=Attr("n").eq(1))
        return {"left": Decimal(3)}

    stepper = run(handler, ANN | {"n": 1})

    assert stepper.items("things") == [{"id": "new", "coupon": {"percent_off": Decimal("12.5")}}]
    assert stepper.scan(stepper.settings.keys_table)[0]["result"] == '{"left":3}'


@pytest.mark.parametrize("reads", [False, True])
@pytest.mark.parametrize(
    "condition", ["attribute_not_exists(id)", Attr("n").eq(2) | Attr("n").eq(3)]
)
def test_a_failed_condition_of_ones_own_is_a_failure_not_a_duplicate(run, condition, reads):
    def handler(op, table):
        if reads:
            op.get(table, Key=ANN)
        op.put(table, Item={"id": "other"})
        op.put(table, Item=ANN, ConditionExpression=condition)

    stepper = run(handler, ANN | {"n": 1})

    assert (stepper.rows(), stepper.outcomes("evt_1")) == ({"evt_1": "retrying"}, {"op": "failed"})
    assert stepper.row("evt_1").error.error_class == "ConditionFailedError"
    assert (stepper.claims(), stepper.items("things")) == ({}, [ANN | {"n": 1}])


@pytest.mark.parametrize("target", ["ann", "copy"])
@pytest.mark.parametrize("stored", [(), (ANN | {"n": 1},)], ids=["created", "changed"])
def test_the_handler_runs_again_when_what_it_read_has_changed(run, stored, target):
    seen = []

    def handler(op, table):
        seen.append((op.get(table, Key=ANN) or {"n": 0})["n"])
        if len(seen) == 1:
            with op.outside():
                run.table.put_item(Item=ANN | {"n": 10})
        op.put(table, Item={"id": target, "n": seen[-1] + 1})

    stepper = run(handler, *stored)

    assert seen == [len(stored), 10]
    assert {"id": target, "n": 11} in stepper.items("things")
    assert (stepper.row("evt_1").state, stepper.row("evt_1").attempts) == ("processed", 1)


def test_a_transaction_conflict_is_retried_in_place(run):
    runs = []
    conflict = {
        "Error": {"Code": "TransactionCanceledException"},
        "CancellationReasons": [{"Code": "None"}, {"Code": "TransactionConflict"}],
    }

    def handler(op, table):
        runs.append(1)
        op.put(table, Item=ANN)

    error = ClientError(conflict, "TransactWriteItems")
    stepper = run(
        handler, prepare=lambda stepper: stepper.before("TransactWriteItems", error, times=3)
    )

    assert (stepper.rows(), stepper.items("things"), runs) == ({"evt_1": "processed"}, [ANN], [1])


def put_many(count, size=0):
    return lambda op, t: [op.put(t, Item={"id": str(n), "x": "x" * size}) for n in range(count)]


@pytest.mark.parametrize(
    ("handler", "cause"),
    [
        (lambda op, t: (op.put(t, Item=ANN), op.delete(t, Key=ANN)), "Two writes to one item"),
        (put_many(99), "needs 101 actions"),
        (put_many(12, 380_000), "4 MB"),
        (put_many(1, 410_000), "400 KB"),
        (lambda op, t: op.put(t, Item={"id": None}), "'id' of 'things' must be a string"),
        (lambda op, t: op.put(t, Item=ANN | {"x": object()}), "cannot store"),
        (lambda op, t: op.put(t, Item=ANN, ReturnValues="ALL_OLD"), "does not take ReturnValues"),
        (lambda op, t: op.update(t, Key=ANN), "needs UpdateExpression"),
        (lambda op, t: op.get(t, Key=ANN | {"x": "1"}), "Remove x"),
        (lambda op, t: op.put("things", Item=ANN), "not a table"),
        (lambda op, t: op.send("nobody", {}), "no sender 'nobody'"),
        (lambda op, t: op.sql, "needs a Postgres store"),
        (lambda op, t: (op.put(t, Item=ANN), object()), "result is not JSON"),
    ],
)
def test_staging_refuses_what_could_never_commit(run, handler, cause):
    stepper = run(handler)

    assert cause in stepper.row("evt_1").error.message
    assert (stepper.rows(), stepper.claims(), stepper.items("things")) == (
        {"evt_1": "retrying"},
        {},
        [],
    )


def test_the_largest_transaction_commits(run):
    assert len(run(put_many(98)).items("things")) == 98


def test_a_missing_key_part_is_an_error_never_an_unprotected_run(run):
    stepper = run(lambda op, t: op.put(t, Item=ANN), key=lambda event: (event.account, "welcome"))

    assert stepper.row("evt_1").error.error_class == "InvalidKeyError"
    assert (stepper.claims(), stepper.items("things")) == ({}, [])


def test_a_wrapped_coroutine_is_run_to_its_end(run):
    async def later(op, table):
        op.put(table, Item=ANN)

    stepper = run(later)

    assert (stepper.rows(), stepper.items("things")) == ({"evt_1": "processed"}, [ANN])


def test_disabled_idempotency_refuses_to_start(run, monkeypatch):
    monkeypatch.setenv("POWERTOOLS_IDEMPOTENCY_DISABLED", "1")

    with pytest.raises(ValueError, match="POWERTOOLS_IDEMPOTENCY_DISABLED is set"):
        run(lambda op, table: None)
