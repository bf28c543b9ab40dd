"""The Lambdas that no event passes through, each with work to do."""

import json
import time
from base64 import b64encode
from typing import Any

from benchmarks.bundles import HANDLERS, SOURCE
from benchmarks.events import Events
from benchmarks.stacks import Stacks, acknowledge
from stripe_inbox._app.loading import load_app
from stripe_inbox._audit import USER
from stripe_inbox._core.clock import SCHEDULED_PARTS
from stripe_inbox._core.settings import (
    DEPLOYMENT_PARAMETER,
    MANIFEST_PARAMETER,
    Deployment,
    parameter_path,
)
from stripe_inbox._dev.emulator import emulator_session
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
    session = emulator_session(stacks.emulator.url)
    with FakeStripe() as stripe:
        for event in events.take(count):
            stripe.add(json.loads(event.body) | {"created": int(time.time()) - 6 * 3600})
        stack = stacks.ours(stripe_api_base=stripe.url, reconcile_since="2020-01-01T00:00:00+00:00")
        settings = stack.settings
        assert settings
        assert settings.api_key_secret_id
        session.client("secretsmanager").put_secret_value(
            SecretId=settings.api_key_secret_id, SecretString=stripe.api_key
        )
        records = {
            DEPLOYMENT_PARAMETER: Deployment(settings=settings, webhook_url=stripe.url).to_dict(),
            MANIFEST_PARAMETER: load_app(HANDLERS, SOURCE).manifest().to_dict(),
        }
        for name, record in records.items():
            session.client("ssm").put_parameter(
                Name=parameter_path(settings.name, name), Value=json.dumps(record), Type="String"
            )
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
