"""What one event uses, and one idle sweep: calls, write units, stored bytes and log lines."""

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
from benchmarks.stacks import Stack, acknowledge, pipeline
from stripe_inbox._core.clock import SCHEDULED_PARTS

# These fill a cache, so their number follows the clock and not the events.
_CACHED = ("GetSecretValue", "GetItem")


def _amounts() -> defaultdict[str, float]:
    return defaultdict(float)


@dataclass
class Usage:
    """Means."""

    calls: dict[str, dict[str, float]] = field(default_factory=lambda: defaultdict(_amounts))
    cpu_ms: dict[str, float] = field(default_factory=_amounts)
    write_units: dict[str, float] = field(default_factory=_amounts)
    stored_bytes: dict[str, float] = field(default_factory=_amounts)
    log_lines: float = 0
    log_bytes: float = 0

    def add(self, step: str, invocation: Invocation, calls: Iterable[Call], weight: float) -> None:
        self.cpu_ms[step] += weight * 1000 * invocation.cpu
        self.log_lines += weight * len(invocation.log)
        self.log_bytes += weight * sum(len(line.encode()) + 1 for line in invocation.log)
        for call in calls:
            self.calls[step][call.operation] += weight
            for write in call.writes:
                self._add_write(write, call.operation == "TransactWriteItems", weight)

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


def per_event(stack: Stack, warm_up: Event, events: Sequence[Event]) -> tuple[Usage, Usage]:
    """For a new event, and for a duplicate."""
    new, duplicate, weight = Usage(), Usage(), 1 / len(events)
    with metered(stack) as meter, pipeline(meter.stack) as steps:

        def calls() -> list[Call]:
            return [call for call in meter.take() if call.operation not in _CACHED]

        list(steps.run(warm_up))
        meter.take()
        for event in events:
            for step, invocation in steps.run(event):
                new.add(step, invocation, calls(), weight)
        for event in events:
            duplicate.add("ingest", acknowledge(steps.instances["ingest"], event), calls(), weight)
    done = len(events) + 1
    if (outcome := stack.outcome()) != {"processed": done, "credits": done}:
        raise RuntimeError(f"{done} events came to {outcome}.")
    return new, duplicate


def per_idle_sweep(stack: Stack) -> Usage:
    usage = Usage()
    with metered(stack) as meter, meter.stack.start("sweeper") as sweeper:
        sweeper({})
        meter.take()
        for part in SCHEDULED_PARTS:
            usage.add("sweeper", sweeper({"part": part}), meter.take(), 1)
    return usage


def call_counts(new: Usage, duplicate: Usage) -> dict[str, float]:
    operations = sum(map(Counter, new.calls.values()), Counter[str]())
    return {
        "before_200": sum(new.calls["ingest"].values()),
        "dynamodb": sum(count for name, count in operations.items() if "Message" not in name),
        "sqs_sends": operations["SendMessageBatch"],
        "per_duplicate": sum(duplicate.calls["ingest"].values()),
    }
