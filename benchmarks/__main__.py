"""Run every measurement, print the headline figures and write them all to a JSON file."""

import json
import os
import platform
import sys
import time
import zlib
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import acknowledging, background, bundles, cost, growth, load, payments, usage
from benchmarks.emulator import Emulator
from benchmarks.events import LARGEST, SMALLEST, Event, Events
from benchmarks.stacks import Stacks
from stripe_inbox._dev.emulator import ministack
from stripe_inbox._inbox import payload

Figures = dict[str, Any]

_TARGETS = {
    "cold_start_ratio": 0.5,
    "ack_cpu_ratio": 0.7,
    "calls_before_200": 1,
    "dynamodb_calls": 4,
    "usd_per_million": 15,
    "usd_per_idle_month": 15,
    "growth_ratio": 1.2,
    "ingest_peak_mb": 100,
    "slowest_ack_seconds": 5,
    "verify_peak_mb": 150,
    "verify_time_ratio": 1.2,
}


def bill(stacks: Stacks, warm_up: Event, events: Sequence[Event]) -> Figures:
    figures: Figures = {
        "events": {
            "count": len(events),
            "mean_bytes": mean(len(each.body) for each in events),
            "in_plain_zlib": mean(len(zlib.compress(each.body)) for each in events),
            "as_stored": mean(len(payload.compress(each.body)) for each in events),
        }
    }
    for name, stack in stacks.both().items():
        new, duplicate = usage.per_event(stack, warm_up, events)
        figures[name] = {
            "calls": usage.call_counts(new, duplicate),
            "new_event": vars(new),
            "duplicate": vars(duplicate),
            "usd_per_million": cost.per_million(name, new, stacks.bundles),
        }
    return figures


def costs(stacks: Stacks, events: Events, count: int, folder: Path | None) -> Figures:
    warm_up, *mix = events.take(count + 1)
    figures, sweep = bill(stacks, warm_up, mix), usage.per_idle_sweep(stacks.ours())
    ours, baseline = figures["ours"], figures["baseline"]
    for name, idle in (("usd_per_idle_month", True), ("usd_per_month_in_use", False)):
        ours[name] = cost.per_month(sweep, stacks.bundles, idle=idle)
        baseline[name] = cost.baseline_per_month(idle=idle)
    own = (
        {"cost_of_your_events": bill(stacks, warm_up, events.from_folder(folder))} if folder else {}
    )
    return {
        "calls_before_200": ours["calls"]["before_200"],
        "dynamodb_calls": ours["calls"]["dynamodb"],
        "usd_per_million": ours["usd_per_million"]["total"],
        "baseline_usd_per_million": baseline["usd_per_million"]["total"],
        "usd_per_idle_month": ours["usd_per_idle_month"]["total"],
        "cost": figures,
        **own,
    }


def parts(options: Namespace) -> dict[str, Callable[[Stacks, Events], Figures]]:
    def scaled(count: int) -> int:
        return count // 50 if options.quick else count

    return {
        "cold": partial(acknowledging.cold_start, rounds=max(2, scaled(11))),
        "warm": partial(acknowledging.warm, count=scaled(2000)),
        "cost": partial(costs, count=scaled(300), folder=options.events),
        "memory": partial(acknowledging.flatness, count=scaled(10_000)),
        "growth": partial(
            growth.growth, rows=scaled(50_000), count=scaled(300), sweeps=max(2, scaled(15))
        ),
        "burst": partial(load.burst, count=scaled(5000)),
        "hot": partial(load.hot_customer, count=scaled(1000)),
        "backlog": partial(background.backlog, rows=scaled(5000)),
        "recovery": partial(background.recovery, count=scaled(500)),
        "verify": lambda stacks, _: payments.verifying(
            stacks.emulator.url, scaled(payments.PAYMENTS)
        ),
    }


def arguments() -> Namespace:
    parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=list(parts(Namespace(quick=False, events=None)))
    )
    parser.add_argument("--quick", action="store_true", help="a fiftieth of the size, as a trial")
    parser.add_argument("--events", type=Path, help="also price the .json events in this folder")
    parser.add_argument("--output", type=Path, default=Path("build/bench.json"))
    options = parser.parse_args()
    if options.events and not Events().from_folder(options.events):
        parser.error(
            f"{options.events} has no test-mode event of {SMALLEST} to {LARGEST} bytes. "
            "Give a folder with one event in each .json file."
        )
    return options


def rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: rounded(each) for name, each in value.items()}
    return round(value, 3) if isinstance(value, float) else value


def main() -> None:
    options, runs = arguments(), dict[str, Any]()
    machine = {"platform": platform.platform(), "cores": os.cpu_count()}
    figures: Figures = {"machine": machine, "quick": options.quick, "parts": runs}
    options.output.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="stripe-inbox-bench-") as folder:
        built = bundles.build(Path(folder))
        for name, measure in parts(options).items():
            if options.only and name not in options.only:
                continue
            print(f"Measuring: {name}", file=sys.stderr)
            started, load_before = time.monotonic(), os.getloadavg()[0]
            with ministack() as url:  # a new one, so that no part pays for another's rows
                figures |= measure(Stacks(Emulator(url), built), Events())
            if under_load := ours_under_load(figures):
                slowest = max(run["acknowledged_ms"]["max"] for run in under_load.values())
                figures["slowest_ack_seconds"] = slowest / 1000
            runs[name] = {
                "seconds": time.monotonic() - started,
                "load_average": {"before": load_before, "after": os.getloadavg()[0]},
            }
            options.output.write_text(json.dumps(rounded(figures), indent=2) + "\n")
    for name, target in _TARGETS.items():
        if name in figures:
            verdict = "met" if rounded(figures[name]) <= target else "MISSED"
            print(f"{name:20} {figures[name]:7.2f}   target {target:<4} {verdict}")
    print(f"The rest is in {options.output}. Timings are against an emulator, not AWS.")
    check_nothing_was_lost(figures)


def ours_under_load(figures: Figures) -> dict[str, Figures]:
    return {name: figures[name]["ours"] for name in ("burst", "hot_customer") if name in figures}


def check_nothing_was_lost(figures: Figures) -> None:
    for name, run in ours_under_load(figures).items():
        if not run["events"] == run["processed"] == run["credits"]:
            raise SystemExit(f"{name}: events, processed rows and credits differ: {run}")


if __name__ == "__main__":
    main()
