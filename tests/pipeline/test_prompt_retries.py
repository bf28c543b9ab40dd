from itertools import pairwise

import pytest

from stripe_inbox import App, RetryLater, testing


@pytest.fixture
def failing(stripe_harness):
    """A harness whose handler has just raised `error`, and will `times` in all."""

    def build(error, times):
        app, runs = App(), []
        grants = app.table("grants", partition_key="id")

        @app.operation("grant", on="invoice.paid", key=lambda event: event.object_id)
        def grant(event, op):
            runs.append(harness.clock.now())
            if len(runs) <= times:
                raise error
            op.put(grants, Item={"id": event.object_id})

        harness = stripe_harness(app)
        harness.waits = lambda: [
            (after - before).total_seconds() for before, after in pairwise(runs)
        ]
        harness.deliver(testing.event("invoice.paid", testing.invoice()))
        return harness

    return build


def test_the_first_retry_needs_no_sweep(failing):
    harness = failing(OSError(), times=1)

    harness.advance(5)

    assert ([row.state for row in harness.rows()], len(harness.items("grants"))) == (
        ["processed"],
        1,
    )
    assert "swept" not in [line["message"] for line in harness.logs]


def test_the_waits_still_double(failing):
    harness = failing(OSError(), times=8)

    harness.advance(3600)

    assert len(harness.waits()) == 8
    assert all(1.5 * 2**n <= wait <= 3 * 2**n for n, wait in enumerate(harness.waits()))


@pytest.mark.parametrize("seconds", [2, 100, 900])
def test_a_handler_s_own_wait_is_kept(failing, seconds):
    harness = failing(RetryLater(seconds), times=2)

    harness.advance(2 * seconds)

    assert harness.waits() == [seconds, seconds]


def test_a_longer_wait_than_the_queue_takes_is_left_to_the_sweeper(failing):
    harness = failing(RetryLater(901), times=1)

    harness.advance(1000)

    assert harness.waits() == [960]


def test_a_handler_that_is_never_ready_is_slowed_to_once_a_sweep(failing):
    harness = failing(RetryLater(0), times=99)

    harness.advance(180)

    assert harness.waits() == [0] * 30 + [60] * 3
