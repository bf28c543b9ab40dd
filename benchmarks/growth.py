"""Whether finished rows slow anything down."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from statistics import median
from typing import Any

from benchmarks.emulator import Stream
from benchmarks.events import Events
from benchmarks.instance import Invocation
from benchmarks.meter import metered
from benchmarks.stacks import Stack, Stacks, pipeline
from stripe_inbox._core.clock import to_millis
from stripe_inbox._inbox.items import TIME_SHARDS, shards


def growth(stacks: Stacks, events: Events, rows: int, count: int, sweeps: int) -> dict[str, Any]:
    sizes = {rows // 10: stacks.ours(), rows: stacks.ours()}
    samples: dict[tuple[str, int], list[list[Invocation]]] = defaultdict(list)
    with ExitStack() as running:
        pipelines, sweepers, scanned = {}, {}, {}
        for size, stack in sizes.items():
            steps = running.enter_context(pipeline(stack))
            list(steps.run(*events.take(1)))
            _multiply(stack, size)
            pipelines[size] = replace(steps, stream=Stream(stack.emulator, stack.inbox))
            sweepers[size] = running.enter_context(stack.start("sweeper"))
            sweepers[size]({})  # counts the copies, as earlier sweeps would have
            scanned[size] = _entries_read_by_a_sweep(stack)
        for event in events.take(count):
            for size, steps in pipelines.items():
                samples["event", size].append([each for _, each in steps.run(event)])
        for _ in range(sweeps):
            for size, sweeper in sweepers.items():
                samples["sweep", size].append([sweeper({})])

    def millis(what: str, clock: str) -> dict[int, float]:
        return {size: _median_millis(samples[what, size], clock) for size in sizes}

    cpu = {what: millis(what, "cpu") for what in ("event", "sweep")}
    return {
        "growth_ratio": max(each[rows] / each[rows // 10] for each in cpu.values()),
        "growth": {
            "cpu_ms": cpu,
            "emulator_wall_ms": {what: millis(what, "wall") for what in cpu},
            "index_entries_read_per_sweep": scanned,
        },
    }


def _median_millis(samples: Sequence[Sequence[Invocation]], clock: str) -> float:
    return 1000 * median(sum(float(getattr(each, clock)) for each in one) for one in samples)


def _multiply(stack: Stack, size: int) -> None:
    """Copy the one finished row and its key, as if received in hours that the sweeper counts."""
    assert stack.settings
    [row], [key] = stack.emulator.scan(stack.inbox), stack.emulator.scan(stack.settings.keys_table)
    latest = to_millis(datetime.now(UTC) - timedelta(minutes=10))
    by_time, by_type = (shards(row[name]["S"], TIME_SHARDS) for name in ("kind", "type"))
    ids = [{"id": {"S": f"old_{number}"}} for number in range(1, size)]
    places = (
        {
            **each,
            "received_at": {"N": str(latest - 50 * number)},
            "time_shard": {"S": by_time[number % TIME_SHARDS]},
            "type_shard": {"S": by_type[number % TIME_SHARDS]},
        }
        for number, each in enumerate(ids)
    )
    stack.put_copies(stack.inbox, (row | place for place in places))
    stack.put_copies(stack.settings.keys_table, (key | each for each in ids))


def _entries_read_by_a_sweep(stack: Stack) -> int:
    with metered(stack) as meter, meter.stack.start("sweeper") as sweeper:
        sweeper({})
        return sum(call.scanned for call in meter.take())
