"""From a passing fault to the effect, through the relay and the retry queue, in real time."""

import time
from collections import defaultdict
from statistics import median
from typing import Any

from benchmarks.events import Events
from benchmarks.stacks import STREAM_POLL_SECONDS, Stacks, acknowledge, pipeline

_GIVE_UP_SECONDS = 60


def first_retry(stacks: Stacks, events: Events, count: int) -> dict[str, Any]:
    """No sweeper runs, so each retry is the retry queue's."""
    stack, waiting = stacks.ours("variants:failing_once"), events.take(count)
    assert stack.settings
    retries, attempts = stack.settings.retry_queue_url, defaultdict(list)
    assert retries
    with pipeline(stack) as steps:
        ingest, relay, consumer = steps.instances.values()
        next_poll = started = time.monotonic()
        while sum(map(len, attempts.values())) < 2 * count:
            if time.monotonic() - started > _GIVE_UP_SECONDS:
                raise RuntimeError("Not every failure was retried.")
            if time.monotonic() >= next_poll:
                next_poll = time.monotonic() + STREAM_POLL_SECONDS
                if records := steps.stream.read():
                    relay({"Records": records})
                if waiting:
                    acknowledge(ingest, waiting.pop())
            stack.hand_over(retries, relay, batch_size=10)
            if consumed := stack.consume(consumer):
                attempts[consumed[0][0]].append(time.monotonic())
            else:
                time.sleep(0.02)
    stack.require(processed=count, credits=count)
    waits = [done - failed for failed, done in attempts.values()]
    return {
        "first_retry_seconds": median(waits),
        "first_retry": {"events": count, "least": min(waits), "most": max(waits)},
    }
