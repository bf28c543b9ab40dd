"""The Lambdas that no event passes through, each with work to do."""

import json
import time
from base64 import b64encode
from typing import Any

from benchmarks.events import Events
from benchmarks.stacks import Stacks, acknowledge
from stripe_inbox._audit import USER
from stripe_inbox._core.clock import SCHEDULED_PARTS
from stripe_inbox._dev.resources import UNSET
from stripe_inbox._inbox.items import StateIndex, state_shard
from stripe_inbox.testing._fake_stripe import FakeStripe


def backlog(stacks: Stacks, events: Events, rows: int) -> dict[str, Any]:
    """One sweep, part after part, over rows that never reached the queue."""
    stack, emulator = stacks.ours(), stacks.emulator
    with stack.start("ingest") as ingest:
        acknowledge(ingest, *events.take(1))
    [row] = emulator.scan(stack.inbox)
    overdue = row | {"due": row["received_at"]}
    ids = (f"evt_{number}" for number in range(rows))
    places = (
        {"id": {"S": each}, "lane": {"S": state_shard(StateIndex.OPEN, each)}} for each in ids
    )
    stack.put_copies(stack.inbox, (overdue | place for place in places))
    with stack.start("sweeper") as sweeper:
        parts = [sweeper({"part": part}) for part in SCHEDULED_PARTS]
    moved = sum(json.loads(each.log[-1])["RowsRedispatched"][0] for each in parts)
    return {
        "backlog": {
            "rows": rows,
            "redispatched": moved,
            "rows_per_cpu_second": moved / sum(each.cpu for each in parts),
            "emulator_seconds": sum(each.wall for each in parts),
            "sweeper_peak_mb": sweeper.peak_mb,
        }
    }


def recovery(stacks: Stacks, events: Events, count: int) -> dict[str, Any]:
    """The reconciler finds events that never arrived, and the audit endpoint lists them."""
    with FakeStripe() as stripe:
        for event in events.take(count):
            stripe.add(json.loads(event.body) | {"created": int(time.time()) - 6 * 3600})
        stack = stacks.ours(stripe=stripe)
        stack.connect(stripe)
        with stack.start("reconciler") as reconciler:
            reconciler({})
    with stack.start("audit") as audit:
        credentials = b64encode(f"{USER}:{UNSET}".encode()).decode()
        page = audit({"headers": {"authorization": f"Basic {credentials}"}}).result
    return {
        "recovery": {
            "events": count,
            "recovered": sum(1 for _ in stack.emulator.scan(stack.inbox)),
            "listed": len(json.loads(page["body"])["events"]),
            "peak_mb": {"reconciler": reconciler.peak_mb, "audit": audit.peak_mb},
        }
    }
