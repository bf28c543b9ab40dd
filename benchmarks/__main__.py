"""Run every measurement, print the headline figures and write them all to a JSON file."""

import json
import os
import platform
import shutil
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import (
    acknowledging,
    background,
    bundles,
    growth,
    load,
    payments,
    previewing,
    pricing,
    recorded,
    retrying,
    stripe_reads,
)
from benchmarks.emulator import emulated
from benchmarks.events import LARGEST, SMALLEST, Events
from benchmarks.stacks import Stacks
from benchmarks.tls import Certificates

Figures = dict[str, Any]

_TARGETS = {
    "first_retry_seconds": 5,
    "cold_start_ratio": 0.7,
    "ack_cpu_ratio": 0.7,
    "cost_ratio": 0.85,
    "growth_ratio": 1.2,
    "usd_per_idle_month": 12,
    "ingest_peak_mb": 70,
    "calls_before_200": 1,
    "slowest_ack_seconds": 5,
    "verify_peak_mb": 150,
    "verify_time_ratio": 1.2,
    "preview_peak_mb": 150,
    "preview_time_ratio": 1.2,
    "preview_reads_per_100_renewals": 5,
}
_OBJECTS = "STRIPE_INBOX_OBJECTS"


def parts(options: Namespace) -> dict[str, Callable[[Stacks, Events], Figures]]:
    def scaled(count: int) -> int:
        return max(4, count // 50) if options.quick else count

    return {
        "retry": partial(retrying.first_retry, count=scaled(31)),
        "cold": partial(acknowledging.cold_start, rounds=scaled(15)),
        "warm": partial(acknowledging.warm, count=scaled(1200)),
        "cost": partial(pricing.costs, count=scaled(120), folder=options.events),
        "memory": partial(acknowledging.flatness, count=scaled(5000)),
        "growth": partial(growth.growth, rows=scaled(20_000), count=scaled(120), sweeps=scaled(11)),
        "burst": partial(load.burst, count=scaled(2000)),
        "hot": partial(load.hot_customer, count=scaled(400)),
        "backlog": partial(background.backlog, rows=scaled(2000)),
        "recovery": partial(background.recovery, count=scaled(500)),
        "verify": lambda stacks, _: payments.verifying(
            stacks.emulator.url, scaled(payments.PAYMENTS)
        ),
        "preview": lambda *_: previewing.previewing(
            scaled(payments.PAYMENTS // 10), scaled(payments.PAYMENTS)
        ),
        "reads": lambda *_: {"stripe_reads": stripe_reads.counts()},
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
    folder = os.environ.get(_OBJECTS)
    options.objects = recorded.objects_in(Path(folder)) if folder else []
    if folder and not options.objects:
        parser.error(f"{_OBJECTS} names no folder with Stripe's objects in .json files. Unset it.")
    if not shutil.which("openssl"):
        parser.error("The benchmark makes its certificates with openssl. Put that on the PATH.")
    return options


def rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: rounded(each) for name, each in value.items()}
    if isinstance(value, set):
        return sorted(value)
    return round(value, 3) if isinstance(value, float) else value


def main() -> None:
    options, runs = arguments(), dict[str, Any]()
    machine = {"platform": platform.platform(), "cores": os.cpu_count()}
    figures: Figures = {"machine": machine, "quick": options.quick, "parts": runs}
    figures["recorded_objects"] = len(options.objects)
    options.output.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="stripe-inbox-bench-") as folder:
        built, certificates = bundles.build(Path(folder)), Certificates.create(Path(folder, "tls"))
        for name, measure in parts(options).items():
            if options.only and name not in options.only:
                continue
            print(f"Measuring: {name}", file=sys.stderr)
            started, load_before = time.monotonic(), os.getloadavg()[0]
            with emulated(certificates) as emulator:  # so that no part pays for another's rows
                figures |= measure(Stacks(emulator, built), Events(options.objects))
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
