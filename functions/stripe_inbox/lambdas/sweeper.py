"""The sweeper Lambda, which runs once a minute for each part of the sweep.

An invocation that names no part sweeps them all.
"""

from typing import Any

from stripe_inbox._core.clock import WHOLE, Part
from stripe_inbox._inbox.overview import ArrivalCounts
from stripe_inbox._pipeline.sweep import Sweeper
from stripe_inbox._runtime import LambdaHandler, Runtime, entry_point

_RESERVE_MILLIS = 5000  # to queue the last batch and publish the gauges


def build(runtime: Runtime) -> LambdaHandler:
    sweeper = Sweeper(
        runtime.inbox,
        runtime.reader,
        runtime.control,
        ArrivalCounts(runtime.control, runtime.reader),
        runtime.dispatcher,
        runtime.clock,
        runtime.telemetry,
        runtime.threads,
    )

    def sweep(event: Any, context: Any) -> None:
        part = Part(*event.get("part", WHOLE))
        sweeper.sweep(lambda: bool(context.get_remaining_time_in_millis() > _RESERVE_MILLIS), part)

    return sweep


handler = entry_point(build)
