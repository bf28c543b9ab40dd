"""Cold starts, ingest's CPU time when warm, and whether its memory stays flat."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import mean, median
from typing import Any

from benchmarks.cost import MB_PER_CPU
from benchmarks.emulator import Stream
from benchmarks.events import Event, Events
from benchmarks.instance import Instance
from benchmarks.stacks import Stack, Stacks, acknowledge

_WARM_UP = 20


def cold_start(stacks: Stacks, events: Events, rounds: int) -> dict[str, Any]:
    """Each step in a new process, one after the other, with no wait for a poller."""
    slowdown = max(1, MB_PER_CPU / stacks.bundles.function("ingest")["MemorySize"])
    both, floor, seconds = stacks.both(), stacks.baseline(), defaultdict(list)

    def timed(stack: Stack, step: str, invoke: Callable[[Instance], Any]) -> tuple[float, Any]:
        started = time.perf_counter()
        with stack.start(step) as instance:
            invocation = invoke(instance)
            return time.perf_counter() - started, invocation

    def chain(stack: Stack, event: Event) -> dict[str, float]:
        stream = Stream(stack.emulator, stack.inbox)
        ingest, first = timed(stack, "ingest", lambda each: acknowledge(each, event))
        relay, _ = timed(stack, "relay", lambda each: each({"Records": stream.read()}))
        consumer, _ = timed(stack, "consumer", stack.consume)
        return {
            "to_200": ingest,
            # A model: init has a whole CPU, and an invocation the share that its memory buys.
            "to_200_at_deployed_memory": ingest + first.cpu * (slowdown - 1),
            "first_invocation_cpu": first.cpu,
            "to_effect": ingest + relay + consumer,
        }

    for event in events.take(rounds + 1):  # the first fills the disk cache
        for name, stack in both.items():
            for figure, took in chain(stack, event).items():
                seconds[figure, name].append(took)
        bare, _ = timed(floor, "floor", partial(acknowledge, event=event))
        seconds["to_200", "floor"].append(bare)
    for stack in both.values():
        stack.require(processed=rounds + 1, credits=rounds + 1)
    millis: dict[str, dict[str, float]] = defaultdict(dict)
    for (figure, name), each in seconds.items():
        millis[figure][name] = 1000 * median(each[1:])
    ratio = {figure: each["ours"] / each["baseline"] for figure, each in millis.items()}
    return {
        "cold_start_ratio": ratio["to_200"],
        "cold_start_ratio_at_deployed_memory": ratio["to_200_at_deployed_memory"],
        "cold_chain_ratio": ratio["to_effect"],
        "cold_start_ms": millis,
    }


def warm(stacks: Stacks, events: Events, count: int) -> dict[str, Any]:
    ours, baseline, seconds = stacks.ours(), stacks.baseline(), defaultdict(list)
    with ExitStack() as running:
        instances = {
            "ours": running.enter_context(ours.start("ingest")),
            "baseline": running.enter_context(baseline.start("ingest")),
            "floor": running.enter_context(baseline.start("floor")),
        }
        for event in events.take(_WARM_UP + count):
            for name, ingest in instances.items():
                seconds[name].append(acknowledge(ingest, event).cpu)
    millis = {name: 1000 * mean(each[_WARM_UP:]) for name, each in seconds.items()}
    return {
        "ack_cpu_ratio": millis["ours"] / millis["baseline"],
        "ack_cpu_ratio_to_floor": millis["ours"] / millis["floor"],
        "ack_cpu_ms": millis,
    }


def flatness(stacks: Stacks, events: Events, count: int) -> dict[str, Any]:
    peaks = {}
    with stacks.ours().start("ingest") as ingest:
        for number, event in enumerate(events.take(count), 1):
            acknowledge(ingest, event)
            if number in (count // 10, count // 2, count):
                peaks[number] = ingest.peak_mb
    return {"ingest_peak_mb": peaks[count], "ingest_peak_mb_after_events": peaks}
