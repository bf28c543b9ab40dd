"""What an event uses, and a sweep, and the reconciler: calls, units, stored bytes and log lines."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from benchmarks.capacity_units import (
    STORAGE_OVERHEAD,
    index_entry,
    index_units,
    size,
    write_units,
)
from benchmarks.events import Event
from benchmarks.instance import Invocation
from benchmarks.meter import Call, Write, metered
from benchmarks.stacks import Stack, pipeline
from stripe_inbox._core.clock import SCHEDULED_PARTS
from stripe_inbox.testing._fake_stripe import FakeStripe

_PAGE = 100


def _amounts() -> defaultdict[str, float]:
    return defaultdict(float)


@dataclass
class Usage:
    """Means."""

    invocations: dict[str, float] = field(default_factory=_amounts)
    calls: dict[str, dict[str, float]] = field(default_factory=lambda: defaultdict(_amounts))
    cpu_ms: dict[str, float] = field(default_factory=_amounts)
    read_units: float = 0
    write_units: dict[str, float] = field(default_factory=_amounts)
    stored_bytes: dict[str, float] = field(default_factory=_amounts)
    log_lines: float = 0
    log_bytes: float = 0
    metrics: set[str] = field(default_factory=set)  # each with its dimensions, as it is billed

    def add(self, step: str, invocation: Invocation, calls: Iterable[Call], weight: float) -> None:
        self.invocations[step] += weight
        self.cpu_ms[step] += weight * 1000 * invocation.cpu
        self.log_lines += weight * len(invocation.log)
        self.log_bytes += weight * sum(len(line.encode()) + 1 for line in invocation.log)
        self.metrics |= {
            " ".join([metric["Name"], *dimensions])
            for line in invocation.log
            for directive in json.loads(line).get("_aws", {}).get("CloudWatchMetrics", [])
            for metric in directive["Metrics"]
            for dimensions in directive["Dimensions"]
        }
        for call in calls:
            self.calls[step][call.operation] += weight
            self.read_units += weight * call.read_units
            for write in call.writes:
                self._add_write(write, call.operation == "TransactWriteItems", weight)

    def count(self, *operations: str) -> float:
        return sum(calls.get(name, 0) for calls in self.calls.values() for name in operations)

    def _add_write(self, write: Write, in_transaction: bool, weight: float) -> None:
        table, before, after = write.table, write.before, write.after
        units = write_units(before, after) * (2 if in_transaction else 1)
        self.write_units[table.name] += weight * units
        self.write_units["indexes"] += weight * index_units(table, before, after)
        for sign, item in ((-weight, before), (weight, after)):
            entries = [("indexes", index_entry(table, index, item)) for index in table.indexes]
            for name, entry in [(table.name, item), *entries]:
                if entry:
                    self.stored_bytes[name] += sign * (size(entry) + STORAGE_OVERHEAD)


def per_event(
    stack: Stack, earlier: Sequence[Event], events: Sequence[Event], at_once: int = 1
) -> Usage:
    """The `earlier` events warm the instances, and are not counted."""
    usage = Usage()
    with metered(stack) as meter, pipeline(meter.stack) as steps:
        list(steps.run(*earlier))
        meter.take()
        for start in range(0, len(events), at_once):
            for step, invocation in steps.run(*events[start : start + at_once]):
                calls = [call for call in meter.take() if not call.fills_a_cache]
                usage.add(step, invocation, calls, 1 / len(events))
    return usage


def per_idle_sweep(stack: Stack) -> Usage:
    usage = Usage()
    with metered(stack) as meter, meter.stack.start("sweeper") as sweeper:
        sweeper({})
        meter.take()
        for part in SCHEDULED_PARTS:
            usage.add("sweeper", sweeper({"part": part}), meter.take(), 1)
    return usage


def of_the_reconciler(stack: Stack, stripe: FakeStripe, count: int) -> tuple[Usage, Usage]:
    """For each of the `count` things that Stripe lists, and for a run that finds nothing new."""
    each, idle = Usage(), Usage()
    with metered(stack) as meter, meter.stack.start("reconciler") as reconciler:
        with stripe.outage(401):  # makes its clients, and gets no further
            reconciler({})
        meter.take()
        for shares in ([(each, 1 / count)], [(each, -1 / count), (idle, 1)]):
            stripe.requests.clear()
            invocation = reconciler({})
            if trouble := [line for line in invocation.log if json.loads(line)["level"] != "INFO"]:
                raise RuntimeError(f"The reconciler did not find all well: {trouble}")
            calls = [*meter.take(), *(Call("StripePage") for _ in stripe.requests)]
            for usage, weight in shares:
                usage.add("reconciler", invocation, calls, weight)
    each.calls["reconciler"]["StripePage"] = 1 / _PAGE  # in the long run pages are full
    return each, idle


def call_counts(new: Usage, duplicate: Usage) -> dict[str, float]:
    operations = sum(map(Counter, new.calls.values()), Counter[str]())
    return {
        "before_200": sum(new.calls["ingest"].values()),
        "dynamodb": sum(count for name, count in operations.items() if "Message" not in name),
        "sqs_sends": operations["SendMessageBatch"],
        "per_duplicate": sum(duplicate.calls["ingest"].values()),
    }
