"""An upgrade: what an earlier version stored goes into the tables, and today's code carries on."""

import json
from base64 import b64decode
from collections import Counter
from contextlib import closing
from datetime import datetime, timedelta

import pytest

from stripe_inbox import Postgres
from stripe_inbox._core.manifest import Manifest
from stripe_inbox._core.settings import Deployment
from stripe_inbox._inbox.links import Links
from stripe_inbox._inbox.overview import ArrivalCounts
from stripe_inbox._inbox.payload import decompress
from stripe_inbox._inbox.row import Kind, State
from stripe_inbox._inbox.search import STATES, InboxSearch, Query
from stripe_inbox._oncall.pause import PauseSwitch
from stripe_inbox._oncall.repair import Repairer
from stripe_inbox._oncall.subjects import Subjects
from stripe_inbox._reconciler.progress import Lap, Reconciliations
from stripe_inbox.lambdas import reconciler
from stripe_inbox.testing import FakeStripe
from tests.formats import record
from tests.formats.shop import GRANTS_TABLE, START, Shop, paid, subscription_changed
from tests.support.postgres import Database

PINS = sorted(record.PINNED.iterdir())
RECEIPT_TO_COME = [
    *("fresh", "received", "recovered", "processing", "retrying", "waiting", "replayed", "dead"),
    *("mail_received", "mail_processing", "mail_retrying", "mail_dead"),
]
RECEIPT_SETTLED = ["processed", "erased", "partly", "mail_ignored"]


@pytest.fixture(params=PINS, ids=lambda folder: folder.name)
def pinned(request):
    return lambda name: json.loads((request.param / f"{name}.json").read_text())


def restore(make_stepper, snapshot, **options):
    shop = Shop(make_stepper, datetime.fromisoformat(snapshot["now"]), **options)
    for name, items in snapshot["tables"].items():
        for item in items:
            binary = {key: {"B": b64decode(each["B"])} for key, each in item.items() if "B" in each}
            shop.stepper.dynamodb.put_item(TableName=shop.tables()[name], Item=item | binary)
    shop.stepper.lose_stream()
    return shop


def resume(stepper):
    runtime = stepper.runtime
    switch = PauseSwitch(
        runtime.inbox, runtime.reader, runtime.control, runtime.dispatcher, stepper.clock
    )
    assert switch.resume("a test")
    stepper.clock.sleep(10)


def test_keys_idempotency_keys_and_message_ids_never_change(pinned):
    for each in pinned("keys"):
        value = tuple(each["key"]) if isinstance(each["key"], list) else each["key"]
        assert record.encoding_of(value) == each


def test_stored_rows_keep_their_timeline(in_process, pinned):
    stepper = restore(in_process, pinned("dynamodb")).stepper
    rows = {row_id: stepper.row(row_id) for row_id in stepper.rows()}
    assert {(row.kind, row.state) for row in rows.values()} == {(k, s) for k in Kind for s in State}

    done = rows["evt_processed"]
    assert decompress(done.body) == json.dumps(paid("processed")).encode()
    assert (done.deliveries, done.attempts, done.secret is not None) == (2, 1, True)
    assert done.received_at == START + timedelta(minutes=1)
    assert done.expires_at == done.finished_at + timedelta(days=90)
    assert json.loads(done.operations["grant"].result) == {"credits": 500}
    assert rows["evt_twin"].operations["grant"].winner == "evt_processed"
    assert rows["evt_skipped"].operations["grant"].reason == "a free plan"
    assert stepper.outcomes("evt_partly") == {"grant": "committed", "bonus": "failed"}
    dead = rows["evt_dead"]
    assert (dead.error.error_class, dead.error.message) == ("Reject", "unknown plan")
    assert dead.stripe_delivery == "delivered"
    closed = rows["evt_closed"].history[-1]
    assert (closed.by, closed.detail) == ("on-call", "granted by hand")
    assert rows["evt_erased"].is_erased
    assert rows["evt_recovered"].recovered

    search = InboxSearch(stepper.runtime.reader)
    events = [row for row in rows.values() if row.kind is Kind.EVENT]
    for query in (
        *(Query(state=state) for state in STATES),
        *(Query(type="invoice.paid"), Query(customer="cus_dead"), Query(object_id="in_dead")),
    ):
        expected = {row.id for row in events if query.matches(row)}
        assert {row.id for row in search.rows(query)} == expected != set()
    subjects = Subjects(search, Links(stepper.runtime.control))
    for subject in {each for row in events for each in (row.customer, row.object_id) if each}:
        page = subjects.page(subject, subjects.kind_of(subject), Query())
        expected = {row.id for row in events if subject in (row.customer, row.object_id)}
        assert {row.id for row in page.rows} == expected
    assert sum(
        ArrivalCounts(stepper.runtime.control, stepper.runtime.reader).by_hour(START).values()
    ) == len(events)


def test_open_work_finishes_once_and_finished_work_is_not_repeated(in_process, pinned):
    snapshot = pinned("dynamodb")
    shop = restore(in_process, snapshot)
    stepper, before = shop.stepper, shop.stepper.rows()
    [queued] = snapshot["queue"]
    batch = {"Records": [{"messageId": "m1", "body": queued["MessageBody"]}]}

    stepper.consumer(batch, stepper.context())
    assert stepper.rows() == before  # still paused
    resume(stepper)
    assert stepper.consumer(batch, stepper.context()) == {"batchItemFailures": []}
    assert stepper.row("evt_received").state == "processed"

    repairer = Repairer(stepper.runtime.inbox, stepper.runtime.dispatcher, stepper.clock, "a test")
    for row_id, state in before.items():
        if state == "dead" or row_id == "evt_processed":
            repairer.replay(stepper.row(row_id))
    stepper.wait(hours=1)
    assert stepper.post(paid("erased"))[1]["duplicate"]
    stepper.deliver(paid("late_twin", "erased"))

    ignored = {row_id for row_id, state in before.items() if state == "ignored"}
    assert {i: s for i, s in stepper.rows().items() if s != "processed"} == dict.fromkeys(
        ignored, "ignored"
    )
    granted = [*RECEIPT_TO_COME, *RECEIPT_SETTLED]
    balances = {item["customer"]: item["balance"] for item in stepper.items("credits")}
    assert balances == {f"cus_{name}": 500 for name in granted}
    claims = {key: by for key, by in stepper.claims().items() if not key.startswith("track")}
    assert claims == {f"grant#in_{name}": f"evt_{name}" for name in granted} | {
        "bonus#cus_partly#bonus#1": "evt_partly"
    }
    assert Counter(invoice for _, invoice in shop.sent) == {f"in_{n}": 1 for n in RECEIPT_TO_COME}
    assert {key for key, invoice in shop.sent if "mail" in invoice} < set(before)


def test_a_subscription_remembers_what_it_has_seen(in_process, pinned):
    stepper = restore(in_process, pinned("dynamodb")).stepper
    resume(stepper)

    def shown_after(event):
        stepper.deliver(event)
        assert stepper.row(event["id"]).state == "processed"
        [row] = stepper.items("subscriptions")
        return row["subscription"], row["status"], row["version"]

    assert shown_after(subscription_changed("updated", 10, "unpaid")) == ("sub_1", "active", 1)
    assert shown_after(subscription_changed("deleted", 40, "canceled")) == ("sub_2", "trialing", 2)


def test_the_reconciler_reads_the_parameters_and_takes_up_its_place(in_process, pinned):
    snapshot = pinned("dynamodb")
    with FakeStripe() as stripe:
        stepper = restore(in_process, snapshot, stripe_api_base=stripe.url).stepper
        store = Reconciliations(stepper.runtime.control)
        assert (store.last_run().state, store.lap()) == ("behind", Lap("acct_5", 5, 40))
        assert store.checkpoint(None).read_until == START

        ssm = stepper.runtime.session.client("ssm")
        for name, value in snapshot["parameters"].items():
            ssm.put_parameter(Name=name, Value=json.dumps(value), Type="String", Overwrite=True)
        secret_id = stepper.settings.api_key_secret_id
        stepper.secretsmanager.put_secret_value(SecretId=secret_id, SecretString=stripe.api_key)
        for name in ("older", "recovered", "dead"):
            stripe.add(paid(name))
        context = stepper.context()
        context.get_remaining_time_in_millis = lambda: 600_000
        reconciler.build(stepper.runtime, "Shop/Inbox")({}, context)

    assert (
        next(each for each in stripe.requests if each.path == "/v1/events").params["starting_after"]
        == "evt_recovered"
    )
    assert (store.last_run().state, store.last_run().recovered_ids) == ("complete", ["evt_older"])


def test_the_commands_read_all_that_a_deploy_recorded(pinned):
    parameters = pinned("dynamodb")["parameters"]
    recorded = parameters["/stripe-inbox/Shop/Inbox/deployment"]
    read = Deployment.from_dict(recorded).to_dict()
    assert recorded.pop("settings").items() <= read["settings"].items()
    assert recorded.items() <= read.items()
    manifest = Manifest.from_dict(parameters["/stripe-inbox/Shop/Inbox/app"])
    assert manifest.operations["grant"].types == ("invoice.paid",)
    assert manifest.senders == ("receipt",)
    assert manifest.postgres == {"bonus": "database"}
    assert parameters["/stripe-inbox/Shop/Inbox/app"].items() <= manifest.to_dict().items()


def test_postgres_keys_hold_and_their_uncopied_messages_are_sent(in_process, pinned):
    snapshot = pinned("postgres")
    with closing(Database()) as database, closing(Postgres(dsn=database.dsn)) as store:
        database.run(
            "\n".join(["DROP TABLE stripe_inbox_keys;", *snapshot["schema"], GRANTS_TABLE])
        )
        for table, rows in snapshot["rows"].items():
            source = f"json_populate_recordset(NULL::{table}, %s)"
            database.run(f"INSERT INTO {table} SELECT * FROM {source}", json.dumps(rows))
        shop = restore(in_process, snapshot, store=store)
        shop.stepper.wait(minutes=5)
        shop.stepper.deliver(paid("twin", "processed"), paid("new"))

        names = ["new", "processed", "uncopied"]
        assert set(shop.stepper.rows().values()) == {"processed"}
        assert database.keys() == {f"grant#in_{name}": f"evt_{name}" for name in names}
        assert sorted(database.run("SELECT * FROM grants")) == [(f"cus_{n}",) for n in names]
    [[waiting]] = [row["outbox"] for row in snapshot["rows"]["stripe_inbox_keys"] if row["outbox"]]
    assert shop.sent[0] == (waiting["id"], "in_uncopied")
    assert [invoice for _, invoice in shop.sent] == ["in_uncopied", "in_new"]


def attributes(snapshot):
    tables = snapshot["tables"].items()
    return {
        (table, name, *value) for table, items in tables for i in items for name, value in i.items()
    }


def test_every_attribute_that_is_written_today_is_pinned(in_process):
    snapshots = [json.loads((folder / "dynamodb.json").read_text()) for folder in PINS]
    new = attributes(record.on_dynamodb(in_process)).difference(*map(attributes, snapshots))
    assert not new, "Pin them too: python -m tests.formats.record NAME"
