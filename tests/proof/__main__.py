"""`make prove`: every crash point, the seeded simulation, and the sabotages."""

import argparse
import multiprocessing
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import groupby

import pytest

import tests.conftest  # noqa: F401  (it keeps real credentials out of reach)
from tests.proof import crash_points, payments
from tests.proof.business import Business
from tests.proof.postgres import PostgresBusiness
from tests.proof.sabotages import MOST_SEEDS, SABOTAGES
from tests.proof.simulation import simulate
from tests.proof.stores import ORM_BUSINESSES, SQL_BUSINESSES
from tests.support.postgres import shared_server

_POSTGRES_EVERY = 20  # a real server is slow, so only every nth seed runs on it
_FAILURES_SHOWN = 10


def business_of(seed):
    return PostgresBusiness if seed % _POSTGRES_EVERY == _POSTGRES_EVERY - 1 else Business


def main():
    parser = argparse.ArgumentParser(prog="make prove", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many seeds (SEEDS=)")
    parser.add_argument("--seed", type=int, help="run this seed alone, and show each call (SEED=)")
    parser.add_argument(
        "--take-turns", action="store_true", help="one ORM driver for each crash point (TURNS=1)"
    )
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("SEEDS must be 1 or more")
    if options.seed is not None:
        return show_seed(options.seed)

    has_postgres = start_postgres()
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        failures = section(
            "Crash points", prove_crash_points, pool, has_postgres, options.take_turns
        )
        failures += section("Simulation", prove_seeds, pool, options.seeds, has_postgres)
        failures += section("Sabotages", prove_sabotages, pool)
    print(f"\n{failures} FAILED" if failures else "\nEvery promise held.")
    return bool(failures)


def start_postgres():
    try:
        return bool(shared_server())
    except pytest.skip.Exception as skipped:
        print(skipped.msg)
        return False
    except pytest.fail.Exception as failed:
        sys.exit(failed.msg)


def section(title, prove, *arguments):
    print(f"\n{title}", flush=True)
    started = time.monotonic()
    failures = prove(*arguments)
    for failure in failures[:_FAILURES_SHOWN]:
        print(f"  FAILED {failure}")
    print(f"  {len(failures)} failed, in {time.monotonic() - started:.0f} s", flush=True)
    return len(failures)


def prove_crash_points(pool, has_postgres, take_turns):
    paths = [(path, Business) for path in crash_points.PATHS]
    paths += [(path, payments.Credits) for path in payments.PATHS]
    paths += [(payments.an_upgrade_races_a_refund_of_each_invoice, payments.Plans)]
    paths += [(path, payments.Corrections) for path in payments.CORRECTION_PATHS]
    if has_postgres:
        paths += [(payments.an_upgrade_races_a_refund_of_each_invoice, payments.PlansOnPostgres)]
        paths += [(path, payments.CorrectionsOnPostgres) for path in payments.CORRECTION_PATHS]
        paths += [(path, each) for each in SQL_BUSINESSES for path in crash_points.POSTGRES_PATHS]
    failures, total = [], 0
    for points in pool.map(crash_points.discover, *zip(*paths, strict=True)):
        points = turn_of(points) if take_turns else points
        failures += filter(None, pool.map(run_crash_point, points, chunksize=8))
        total += len(points)
        calls, first = len({point.place for point in points}), points[0]
        title = f"{first.path.__name__.replace('_', ' ')}, on {first.business.name}"
        print(f"  {len(points):7,} crashes at {calls:2} calls: {title}", flush=True)
    print(f"  {total:7,} crashes in all")
    return failures


def turn_of(points):
    """One ORM driver's share. Each call starts with the next driver, so each meets every fault."""
    business = points[0].business
    if business not in ORM_BUSINESSES:
        return points
    return [
        point
        for place, at_place in groupby(points, lambda point: point.place)
        for turn, point in enumerate(at_place, start=place)
        if ORM_BUSINESSES[turn % len(ORM_BUSINESSES)] is business
    ]


def run_crash_point(point):
    world = crash_points.crash(point)
    return world.breaches and f"{point}\n{world.verdict()}"


def prove_seeds(pool, how_many, has_postgres):
    businesses = [business_of(seed) if has_postgres else Business for seed in range(how_many)]
    failures, counts = [], Counter()
    for failure, seen in pool.map(run_seed, range(how_many), businesses, chunksize=5):
        failures += [failure] if failure else []
        counts += seen
    print(f"  {how_many:7,} seeds, {businesses.count(PostgresBusiness):,} of them on Postgres")
    for what, number in sorted(counts.items()):
        print(f"  {number:7,} {what}")
    return failures


def run_seed(seed, business):
    again = f"seed {seed}. Repeat it with: make prove SEED={seed}"
    try:
        world = simulate(seed, business)
    except Exception as error:
        return f"{again}\n    {error!r}", Counter()
    return world.breaches and f"{again}\n{world.verdict()}", world.counts


def show_seed(seed):
    on_postgres = business_of(seed) is PostgresBusiness and start_postgres()
    world = simulate(seed, PostgresBusiness if on_postgres else Business)
    print(world.timeline(), world.verdict() or "Every promise held.", sep="\n\n")
    return bool(world.breaches)


def prove_sabotages(pool):
    failures = []
    for sabotage, caught in zip(SABOTAGES.values(), pool.map(hunt, SABOTAGES), strict=True):
        name = sabotage.name.replace("_", " ")
        if caught:
            print(f"  caught by seed {caught[0]:<3} {name:36} {sabotage.breach.value}", flush=True)
        else:
            failures.append(
                f"{name}: none of {MOST_SEEDS} seeds showed that {sabotage.breach.value}"
            )
    return failures


def hunt(name):
    return SABOTAGES[name].hunt()


if __name__ == "__main__":
    sys.exit(main())
