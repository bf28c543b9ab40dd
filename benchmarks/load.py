"""Many events at once, through a fixed number of instances. These are emulator timings."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from statistics import quantiles
from threading import Event as Signal
from typing import Any

from benchmarks.emulator import Stream, emulated
from benchmarks.events import Event, Events
from benchmarks.instance import Instance
from benchmarks.stacks import STREAM_POLL_SECONDS, Stack, Stacks, acknowledge

SENDERS, CONSUMERS = 8, 4

_SWEEP_SECONDS = 60
_STALLED_SECONDS = 90


def burst(stacks: Stacks, events: Events, count: int) -> dict[str, Any]:
    """Each run has an emulator of its own, whose CPU time is set beside the Lambdas'."""
    makers: dict[str, Callable[[Stacks], Stack]] = {
        "ours": Stacks.ours,
        "baseline": Stacks.baseline,
        "baseline_one_at_a_time": lambda each: replace(each.baseline(), batch_size=1),
    }
    sent, runs, certificates = events.take(count), {}, stacks.emulator.certificates
    with emulated(certificates) as unused:
        pass
    for name, make in makers.items():
        with emulated(certificates) as emulator:
            runs[name] = Run(make(replace(stacks, emulator=emulator))).of(sent, all=sent)
        runs[name]["cpu_seconds"]["emulator"] = emulator.cpu_seconds - unused.cpu_seconds
    return {"burst": runs}


def hot_customer(stacks: Stacks, events: Events, count: int) -> dict[str, Any]:
    hot, others = events.take(count, customer="cus_busy"), events.take(count // 2)
    sent = [each for trio in zip(hot[::2], hot[1::2], others, strict=True) for each in trio]
    runs = stacks.both().items()
    return {
        "hot_customer": {name: Run(each).of(sent, hot=hot, others=others) for name, each in runs}
    }


class Run:
    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._over = Signal()
        self._running = ExitStack()
        self._instances: list[tuple[str, Instance]] = []
        self._idle: SimpleQueue[Instance] = SimpleQueue()
        self._sent: dict[str, float] = {}
        self._acknowledged: dict[str, float] = {}
        self._completed: dict[str, float] = {}

    def of(self, events: Sequence[Event], **groups: Sequence[Event]) -> dict[str, Any]:
        """Each sender posts its next event as soon as its last is acknowledged."""
        stream, before = Stream(self._stack.emulator, self._stack.inbox), time.process_time()
        with self._running, ThreadPoolExecutor(CONSUMERS + 2) as pollers:
            polls = [partial(self._relay, stream, self._start("relay"))]
            polls += [partial(self._consume, self._start("consumer")) for _ in range(CONSUMERS)]
            if "sweeper" in self._stack.functions:
                polls.append(partial(self._sweep, self._start("sweeper")))
            for ingest in [self._start("ingest") for _ in range(SENDERS)]:
                # Warmed first: on Lambda, cold starts do not compete for the same cores.
                ingest({"headers": {}, "body": ""})
                self._idle.put(ingest)
            loops = [pollers.submit(self._repeat, poll) for poll in polls]
            try:
                with ThreadPoolExecutor(SENDERS) as senders:
                    list(senders.map(self._send, events))
                self._wait_for(len(events))
            finally:
                self._over.set()
            for loop in loops:
                loop.result()
        driving = time.process_time() - before
        outcome = self._stack.outcome()
        return {
            "events": len(events),
            **outcome,
            "lost": len(events) - outcome["processed"],
            "seconds": max(self._completed.values()) - min(self._sent.values()),
            "acknowledged_ms": self._waits(self._acknowledged, events),
            "completed_ms": {
                name: self._waits(self._completed, group) for name, group in groups.items()
            },
            "cpu_seconds": {
                "lambdas": sum(each.cpu_seconds for _, each in self._instances),
                "senders_and_pollers": driving,
            },
            "peak_mb": {
                name: max(each.peak_mb for its, each in self._instances if its == name)
                for name, _ in self._instances
            },
        }

    def _start(self, name: str) -> Instance:
        instance = self._running.enter_context(self._stack.start(name))
        self._instances.append((name, instance))
        return instance

    def _send(self, event: Event) -> None:
        self._sent[event.id] = time.perf_counter()
        ingest = self._idle.get()
        try:
            acknowledge(ingest, event)
        finally:
            self._idle.put(ingest)
        self._acknowledged[event.id] = time.perf_counter()

    def _repeat(self, poll: Callable[[], None]) -> None:
        try:
            while not self._over.is_set():
                poll()
        finally:
            self._over.set()

    def _relay(self, stream: Stream, relay: Instance) -> None:
        records = stream.read()
        if records is None:
            self._over.wait(STREAM_POLL_SECONDS)
        elif records:
            relay({"Records": records})

    def _consume(self, consumer: Instance) -> None:
        if consumed := self._stack.consume(consumer, wait=1):
            for event_id in consumed[0]:
                self._completed.setdefault(event_id, time.perf_counter())

    def _sweep(self, sweeper: Instance) -> None:
        sweeper({})
        self._over.wait(_SWEEP_SECONDS)

    def _wait_for(self, count: int) -> None:
        done, since = 0, time.monotonic()
        while done < count and time.monotonic() - since < _STALLED_SECONDS:
            if self._over.wait(0.1):
                return
            if len(self._completed) > done:
                done, since = len(self._completed), time.monotonic()

    def _waits(self, ended: dict[str, float], events: Sequence[Event]) -> dict[str, float]:
        waits = [1000 * (ended[e.id] - self._sent[e.id]) for e in events if e.id in ended]
        percentiles = quantiles(waits, n=100, method="inclusive")
        return {"p50": percentiles[49], "p99": percentiles[98], "max": max(waits)}
