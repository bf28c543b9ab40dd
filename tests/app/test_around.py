import json
from contextlib import contextmanager, suppress
from datetime import timedelta

import pytest

from stripe_inbox import App, RetryLater, Run, Skip, testing

PAID = testing.event("invoice.paid", testing.invoice())


def app_with(handler=lambda event, op: None, send=lambda message: None, **options):
    app = App()
    table = app.table("grants", partition_key="id")
    app.sender("receipt")(send)

    @app.operation("grant", on="invoice.paid", **{"key": lambda event: event.object_id} | options)
    def grant(event, op):
        op.put(table, Item={"id": event.object_id})
        op.send("receipt", {})
        return handler(event, op)

    return app


def watch(app):
    seen = []

    @app.around
    @contextmanager
    def watching(run):
        try:
            yield
        except Exception as error:
            seen.append((run, type(error).__name__))
            raise
        seen.append((run, None))

    return seen


def failing(error):
    def fail(*_):
        raise error

    return fail


def refused_at_commit(event, op):
    table = next(iter(op._staging.items)).table
    op.delete(table, Key={"id": "other"}, ConditionExpression="attribute_exists(id)")


def test_it_wraps_an_operation_and_a_sender(stripe_harness):
    seen = watch(app := app_with())

    stripe_harness(app).deliver(PAID)

    assert seen == [
        (Run("grant", "operation", PAID["id"], 1), None),
        (Run("receipt", "sender", PAID["id"], 1), None),
    ]


@pytest.mark.parametrize(
    ("options", "failure"),
    [
        *(
            ({place: failing(KeyError())}, "KeyError")
            for place in ("when", "key", "handler", "send")
        ),
        ({"handler": refused_at_commit}, "ConditionFailedError"),
        ({"handler": failing(SystemExit())}, "HandlerExitedError"),
        ({"handler": failing(Skip())}, None),
        ({"handler": failing(RetryLater(5))}, None),
    ],
)
def test_it_sees_each_failure_once_and_so_does_the_harness(stripe_harness, options, failure):
    seen = watch(app := app_with(**options))
    harness = stripe_harness(app)

    harness.deliver(PAID)

    expected = [failure] if failure else []
    assert [name for _, name in seen if name] == expected
    assert [type(error).__name__ for error in harness.exceptions] == expected


def test_it_sees_a_deadline_pass_though_nothing_was_raised(stripe_harness):
    seen = watch(app := app_with(failing(RetryLater(600)), retry_for=timedelta(minutes=2)))
    harness = stripe_harness(app)

    harness.deliver(PAID)
    harness.advance(300)

    assert [(run.name, name) for run, name in seen if name] == [("grant", "DeadlineExceededError")]


def test_it_cannot_swallow_a_failure_or_hide_it_from_another(stripe_harness):
    seen = watch(app := app_with(failing(error := KeyError("x"))))

    @app.around
    @contextmanager
    def swallowing(run):
        with suppress(Exception):
            yield

    harness = stripe_harness(app)
    row = harness.deliver(PAID)

    assert (row.state, row.error.error_class, harness.items("grants")) == (
        "retrying",
        "KeyError",
        [],
    )
    assert [frame.function for frame in row.error.stack] == ["grant", "fail"]
    assert ([name for _, name in seen], harness.exceptions) == (["KeyError"], [error])


@contextmanager
def fails_on_the_way_out(run):
    yield
    raise SystemExit("ann@example.com")


@pytest.mark.parametrize(
    "hook", [failing(OSError("ann@example.com")), lambda run: None, fails_on_the_way_out]
)
def test_it_cannot_cause_one(stripe_harness, hook):
    app = app_with()
    app.around(hook)
    harness = stripe_harness(app)

    row = harness.deliver(PAID)

    assert (row.state, len(harness.items("grants")), len(harness.sent())) == ("processed", 1, 1)
    assert [line["message"] for line in harness.logs].count("around failed") == 2
    assert "example.com" not in json.dumps(harness.logs)
