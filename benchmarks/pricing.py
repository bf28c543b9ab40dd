"""Each kind of work is run through the meter, and then priced."""

import json
import time
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks import cost, usage
from benchmarks.events import Event, Events
from benchmarks.stacks import Stack, Stacks
from benchmarks.usage import Usage
from stripe_inbox._inbox import payload
from stripe_inbox._reconciler.events import OVERLAP
from stripe_inbox._reconciler.payments.listing import REACH
from stripe_inbox._reconciler.progress import RECONCILE_EVERY
from stripe_inbox._verify.daily import _LOOKS_BACK
from stripe_inbox.testing._fake_stripe import FakeStripe

Figures = dict[str, Any]

_FULL_BATCH = 100  # of the stream
_READINGS_OF_AN_EVENT = 1 + OVERLAP / RECONCILE_EVERY


def costs(stacks: Stacks, events: Events, count: int, folder: Path | None) -> Figures:
    first, *mix = events.take(count + 1)
    figures = _compared(stacks, first, mix)
    ours, baseline = figures["ours"], figures["baseline"]
    purchase, daily_check, idle_run = _purchases(stacks, events, count // 2)
    sweep = usage.per_idle_sweep(stacks.ours())
    for name, idle in (("usd_per_idle_month", True), ("usd_per_month_in_use", False)):
        ours[name] = cost.per_month(sweep, idle_run, stacks.bundles, idle=idle)
        baseline[name] = cost.baseline_per_month(idle=idle)
    ours["idle_metrics"] = sorted(sweep.metrics | idle_run.metrics)
    ours["usd_per_million_of"] = _other_work(stacks, events, first, mix[: count // 2]) | {
        "a_grants_purchase": purchase,
        "a_payment_in_the_daily_check": daily_check,
    }
    # The baseline's bill follows the size of an event, and ours hardly does.
    invoices = [each for each in mix if json.loads(each.body)["type"].startswith("invoice.")]
    if invoices:
        figures["invoices_alone"] = _compared(stacks, first, invoices)
    if folder:
        figures["your_events"] = _compared(stacks, first, events.from_folder(folder))

    def ratio(name: str) -> float:
        return float(ours[name]["total"] / baseline[name]["total"])

    return {
        "cost_ratio": ratio("usd_per_million"),
        "cost_ratio_in_full_batches": ratio("usd_per_million_in_full_batches"),
        "usd_per_million": ours["usd_per_million"]["total"],
        "baseline_usd_per_million": baseline["usd_per_million"]["total"],
        "usd_per_idle_month": ours["usd_per_idle_month"]["total"],
        "calls_before_200": ours["calls"]["before_200"],
        "dynamodb_calls": ours["calls"]["dynamodb"],
        "cost": figures,
    }


def _compared(stacks: Stacks, first: Event, events: Sequence[Event]) -> Figures:
    figures: Figures = {
        "events": {
            "count": len(events),
            "mean_bytes": mean(len(each.body) for each in events),
            "in_plain_zlib": mean(len(zlib.compress(each.body)) for each in events),
            "as_stored": mean(len(payload.compress(each.body)) for each in events),
        },
        "floor_usd_per_million": cost.FLOOR,
    }
    bundles, singly = stacks.bundles, {}

    def measured(stack: Stack, at_once: int) -> Usage:
        used = usage.per_event(stack, [first], events, at_once)
        stack.require(processed=len(events) + 1, credits=len(events) + 1)
        return used

    with FakeStripe() as stripe:
        for name, stack in {
            "ours": stacks.ours(stripe=stripe),
            "baseline": stacks.baseline(),
        }.items():
            new = singly[name] = measured(stack, 1)
            batched = measured(getattr(stacks, name)(), _FULL_BATCH)
            again = usage.per_event(stack, events[:1], events[:20])
            also = (
                {"reconciler": _reconciling(stacks, stack, stripe, events)}
                if stack.settings
                else {}
            )
            figures[name] = {
                "calls": usage.call_counts(new, again),
                "new_event": vars(new),
                "usd_per_million": cost.per_million(name, new, bundles, **also),
                "usd_per_million_in_full_batches": cost.per_million(name, batched, bundles, **also),
                "usd_per_million_duplicates": cost.per_million(name, again, bundles)["total"],
            }
    ours, baseline = singly["ours"], singly["baseline"]
    indexed = replace(
        baseline,
        write_units=baseline.write_units | {"indexes": ours.write_units["indexes"]},
        stored_bytes=baseline.stored_bytes | {"indexes": ours.stored_bytes["indexes"]},
    )
    figures["baseline"]["usd_per_million_with_our_indexes_and_keys"] = cost.per_million(
        "baseline_with_permanent_keys", indexed, bundles
    )
    return figures


def _reconciling(
    stacks: Stacks, stack: Stack, stripe: FakeStripe, events: Sequence[Event]
) -> float:
    for event in events:
        stripe.add(json.loads(event.body) | {"created": _earlier(), "pending_webhooks": 0})
    stack.connect(stripe)
    each, _ = usage.of_the_reconciler(stack, stripe, len(events))
    return _READINGS_OF_AN_EVENT * cost.per_million("ours", each, stacks.bundles)["total"]


def _other_work(stacks: Stacks, events: Events, first: Event, mix: Sequence[Event]) -> Figures:
    def price(app: str, earlier: Sequence[Event], sent: Sequence[Event], **outcome: int) -> float:
        stack = stacks.ours(app)
        used = usage.per_event(stack, earlier, sent)
        stack.require(**outcome)
        return cost.per_million("ours", used, stacks.bundles)["total"]

    count, twins = len(mix) + 1, [events.twin_of(each) for each in mix]
    plain = price("crediting:app", [first], mix, processed=count, credits=count)
    sending = price("variants:sending", [first], mix, processed=2 * count, credits=count)
    return {
        "an_ignored_event": price("variants:ignoring", [first], mix, processed=0, credits=0),
        "a_twin": price("variants:by_object", mix, twins, processed=2 * len(mix), credits=len(mix)),
        "an_outbox_message": sending - plain,
    }


def _purchases(stacks: Stacks, events: Events, count: int) -> tuple[float, float, Usage]:
    """The price of a purchase, that of checking it, and a run with every check on and idle."""
    first, *paid = events.paid_invoices(count + 1, at=_earlier())
    with FakeStripe() as stripe:
        stack = stacks.ours("variants:granting", stripe=stripe)
        stack.connect(stripe)
        for event in paid:
            stripe.add(json.loads(event.body)["data"]["object"])
        stripe.add(json.loads(first.body)["data"]["object"])
        purchase = usage.per_event(stack, [first], paid)
        purchase.calls["consumer"]["StripeRead"] = len(stripe.requests) / (count + 1)
        stack.require(processed=count + 1, credits=count + 1)
        checked, idle_run = usage.of_the_reconciler(stack, stripe, count + 1)
    once, check = (cost.per_million("ours", u, stacks.bundles) for u in (purchase, checked))
    # Each pass judges the last few days' payments, and lists a season's invoices to find them.
    listing = check["lambda_time"] * (_LOOKS_BACK + REACH).days
    return once["total"], listing + check["reads"] * _LOOKS_BACK.days, idle_run


def _earlier() -> int:
    return int(time.time()) - 6 * 3600
