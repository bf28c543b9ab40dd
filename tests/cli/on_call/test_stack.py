import json

from stripe_inbox._core.failure import Failure
from stripe_inbox._inbox.views import redacted, row_view
from tests.support.shop import event


def look_up_plan(secret="hunter2"):
    raise KeyError("plan")


def test_a_failure_s_stack_is_shown_to_iam_holders_alone_and_holds_no_values(stepper, run, cli):
    stepper.shop.app.operation("unlock", on="*", key=lambda e: e.id)(lambda e, op: look_up_plan())
    stepper.deliver(event("evt_1"))

    stack = run("events", "show", "evt_1")["error"]["stack"]

    line = look_up_plan.__code__.co_firstlineno + 1
    assert [frame["function"] for frame in stack] == ["<lambda>", "look_up_plan"]
    assert stack[-1] == {"file": __file__, "line": line, "function": "look_up_plan"}
    for command in (("events", "show"), ("explain",)):
        assert f"test_stack.py:{line} in look_up_plan" in " ".join(
            cli(*command, "evt_1").stdout.split()
        )
    public = json.dumps([row_view(redacted(stepper.row("evt_1"))), stepper.lines])
    assert "look_up_plan" not in public


def test_a_deep_stack_keeps_both_ends_and_fits_its_room(stepper):
    def descend(depth):
        return descend(depth - 1) if depth else look_up_plan()

    try:
        descend(200)
    except KeyError as error:
        failure = Failure.of(error, stepper.clock.now())

    assert (len(failure.stack), failure.stack[-1].function) == (20, "look_up_plan")
    assert failure.stack[0].function.startswith("test_a_deep_stack")
    assert 0 < sum(len(str(frame)) for frame in failure.within(400).stack) <= 400
