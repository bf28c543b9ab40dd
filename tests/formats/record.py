"""Has the real pipeline leave one of everything behind, and writes that down as a new pin."""

import json
import sys
from base64 import b64encode
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import boto3
from moto import mock_aws

import tests.conftest  # noqa: F401  (it keeps real credentials out of reach)
from stripe_inbox import SCHEMA, Postgres, Reject, RetryLater, Skip
from stripe_inbox._core.manifest import Manifest
from stripe_inbox._core.settings import Deployment, parameter_path
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._oncall.pause import PauseSwitch
from stripe_inbox._oncall.repair import Repairer
from stripe_inbox._reconciler.progress import Lap, Reconciliations
from stripe_inbox.lambdas.reconciler import reconciler_of
from stripe_inbox.testing import FakeStripe
from tests.formats import payments
from tests.formats.shop import GRANTS_TABLE, START, Shop, paid, subscription_changed
from tests.support.postgres import Database
from tests.support.shop import event
from tests.support.stepper import Killed, Stepper

PINNED = Path(__file__).with_name("pinned")
KEYS = [
    *("in_1", 1, -1, 2**70, ("cus_1", "welcome"), ("cus_1", 2026, 1), "a#b", ("a", "b"), "a%23b"),
    *("Café ☕", "e\u0301", " spaced ", "line\nbreak\x00\x7f", "\ud800"),
    *("x" * 512, "x" * 513, "é" * 257, ("#" * 100, "%" * 100)),
]
ERRORS = {
    ("grant", "in_skipped"): Skip("a free plan"),
    ("grant", "in_waiting"): RetryLater(600),
    ("grant", "in_retrying"): OSError("the ledger is down"),
    ("grant", "in_dead"): Reject("unknown plan"),
    ("grant", "in_closed"): Reject("unknown plan"),
    ("grant", "in_replayed"): Reject("unknown plan"),
    ("grant", "in_processing"): Killed(),
    ("bonus", "in_partly"): OSError("the ledger is down"),
    ("receipt", "in_mail_ignored"): Skip("no address"),
    ("receipt", "in_mail_retrying"): OSError("the mailer is down"),
    ("receipt", "in_mail_dead"): Reject("bounced"),
    ("receipt", "in_mail_processing"): Killed(),
}


def on_dynamodb(make_stepper):
    with FakeStripe() as stripe:
        shop = Shop(make_stepper, START, stripe_api_base=stripe.url)
        stepper, runtime = shop.stepper, shop.stepper.runtime
        switch = PauseSwitch(
            runtime.inbox, runtime.reader, runtime.control, runtime.dispatcher, stepper.clock
        )
        switch.pause("on-call")
        stepper.clock.sleep(60)
        switch.resume("on-call")

        _deliver_one_of_each(shop)
        repairer = Repairer(runtime.inbox, runtime.dispatcher, stepper.clock, "on-call")
        repairer.erase(stepper.row("evt_erased"))
        repairer.close(stepper.row("evt_closed"), "granted by hand")
        repairer.replay(stepper.row("evt_replayed"))
        stepper.post(paid("mail_received"))
        stepper.consume("evt_mail_received")
        stepper.post(paid("received"))
        stepper.clock.sleep(400)
        stepper.sweep()
        _reconcile_in_part(shop, stripe)
        stepper.post(paid("fresh"))
        switch.pause("on-call")

    sent = [each for name, each in stepper.calls if name == "SendMessageBatch"]
    queue = {entry["MessageDeduplicationId"]: entry for each in sent for entry in each["Entries"]}
    return _snapshot(shop) | {"queue": [queue["evt_received#1"]], "parameters": _parameters(shop)}


def _deliver_one_of_each(shop):
    stepper, shop.errors = shop.stepper, ERRORS
    stepper.deliver(paid("processed"), paid("processed"), paid("twin", "processed"), paid("erased"))
    stepper.deliver(event("evt_ignored", "charge.failed"))
    stepper.deliver(subscription_changed("updated", 20, "active"))
    stepper.deliver(subscription_changed("created", 30, "trialing", "sub_2"))
    for _, invoice in ERRORS:
        with suppress(Killed):
            stepper.deliver(paid(invoice.removeprefix("in_")))


def _reconcile_in_part(shop, stripe):
    """It runs out of time after the newer of two pages, so its checkpoint holds a place."""
    stepper = shop.stepper
    stepper.secretsmanager.put_secret_value(
        SecretId=stepper.settings.api_key_secret_id, SecretString=stripe.api_key
    )
    listed = [paid(name) | {"pending_webhooks": 0} for name in ("dead", "recovered")]
    stripe.stub("GET", "/v1/events", {"object": "list", "data": listed, "has_more": True})
    reconciler = reconciler_of(
        stepper.runtime, _deployment(stepper.settings), stepper.app.manifest()
    )
    reconciler.reconcile(
        scheduled=True, has_time=lambda: all(each.path != "/v1/events" for each in stripe.requests)
    )
    Reconciliations(stepper.runtime.control).save_lap(Lap("acct_5", 5, 40))


def _deployment(settings):
    return Deployment(
        settings=settings,
        webhook_url="https://inbox.example/webhook",
        audit_url="https://inbox.example/events",
        dead_letter_queue_url="https://queues.example/dead-letters.fifo",
        alarm_topic_arn="arn:aws:sns:us-east-1:123456789012:alarms",
    )


def _parameters(shop):
    settings = replace(shop.stepper.settings, name="Shop/Inbox", stripe_api_base=None)
    settings = replace(settings, secrets={"database": "shop-database"}, retention_days=45)
    stored = shop.stepper.app.manifest().to_dict() | {"postgres": {"bonus": "database"}}
    manifest = Manifest.from_dict(stored)
    return {
        parameter_path(settings.name, name): json.loads(
            json.dumps(value.to_dict()).replace(shop.stepper.settings.name, "shop")
        )
        for name, value in {"deployment": _deployment(settings), "app": manifest}.items()
    }


def on_postgres(make_stepper):
    with closing(Database()) as database, closing(Postgres(dsn=database.dsn)) as store:
        database.run(GRANTS_TABLE)
        shop = Shop(make_stepper, START, store)
        shop.stepper.deliver(paid("processed"))
        shop.stepper.post(paid("uncopied"))
        shop.stepper.before("PutItem", Killed())  # after the commit, before its message is copied
        with suppress(Killed):
            shop.stepper.drain()
        rows = {
            table: [row for (row,) in database.run(f"SELECT row_to_json({table}) FROM {table}")]
            for table in ("stripe_inbox_keys", "grants")
        }
        return _snapshot(shop) | {"schema": SCHEMA.splitlines(), "rows": rows}


def _snapshot(shop):
    tables = {
        name: shop.stepper.dynamodb.scan(TableName=table)["Items"]
        for name, table in shop.tables().items()
    }
    in_json = json.loads(json.dumps(tables, default=lambda binary: b64encode(binary).decode()))
    return {"now": shop.stepper.clock.now().isoformat(), "tables": in_json}


def encoding_of(value):
    key = OperationKey.of("grant-credits", value)
    return {
        "key": list(value) if isinstance(value, tuple) else value,
        "id": key.id,
        "idempotency_key": key.idempotency_key,
        "message_ids": [key.message_id("receipt", number) for number in (1, 2)],
    }


def _lines(value, depth):
    """JSON with one item on each line."""
    if not depth or not value or not isinstance(value, dict | list):
        return json.dumps(value, sort_keys=True)
    if isinstance(value, list):
        return "[\n" + ",\n".join(_lines(each, 0) for each in value) + "\n]"
    pairs = (f"{json.dumps(name)}: {_lines(each, depth - 1)}" for name, each in value.items())
    return "{\n" + ",\n".join(pairs) + "\n}"


def main(arguments):
    if len(arguments) != 1 or (PINNED / arguments[0]).exists():
        sys.exit(f"Give the name of a new folder for {PINNED}. A pinned one is never rewritten.")

    def make_stepper(app, **settings):
        return Stepper(boto3.Session(), app, **settings)

    with mock_aws():
        files = {
            "dynamodb": on_dynamodb(make_stepper),
            "postgres": on_postgres(make_stepper),
            "keys": [encoding_of(value) for value in KEYS],
        }
    files["payments"] = payments.record()
    (PINNED / arguments[0]).mkdir(parents=True)
    for name, content in files.items():
        text = _lines(content, 3).replace(str(PINNED.parents[2]), "/var/task")  # in stacks
        (PINNED / arguments[0] / f"{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
