"""Each runbook entry, followed against a real `dev` from its cause until it has cleared.

Most have to wait for a limit or a cache.
"""

import json
import secrets
import shlex
import signal
import time
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from typer.testing import CliRunner

from stripe_inbox._core.settings import parameter_path
from stripe_inbox._reconciler.progress import Reconciliations
from stripe_inbox.cli import app
from stripe_inbox.cli._send import deliver
from stripe_inbox.cli._target import find_target
from stripe_inbox.testing import FakeStripe
from tests.dev.dev_process import dev_process, eventually
from tests.support.shop import event

pytestmark = pytest.mark.slow

HANDLERS = """
import time
from pathlib import Path

from stripe_inbox import App, Reject

app = App()
credits = app.table("credits", partition_key="customer")


@app.operation("grant", on="invoice.paid", key=lambda event: event.object["id"])
def grant(event, op):
    if Path("reject").exists():
        raise Reject("unknown price")
    if Path("fail").exists():
        raise ConnectionError("the database is down")
    if Path("hang").exists():
        time.sleep(3600)
    op.update(
        credits,
        Key={"customer": event.customer},
        UpdateExpression="ADD balance :n",
        ExpressionAttributeValues={":n": 500},
    )
"""


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runbook")
    (folder / "handlers.py").write_text(HANDLERS)
    with FakeStripe() as stripe:
        variables = {"STRIPE_API_KEY": "sk_test_runbook", "STRIPE_API_BASE": stripe.url}
        with dev_process(folder, "--app", "handlers:app", **variables) as dev:
            dev.folder, dev.stripe = folder, stripe
            yield dev


@pytest.fixture(autouse=True)
def healthy_before_and_after(dev, monkeypatch):
    for name, value in dev.about["env"].items():
        monkeypatch.setenv(name, value)
    eventually(lambda: not alarms())
    yield
    dev.settle()
    eventually(lambda: not alarms())


def sh(command, stdin=None, exits=(0,)):
    words = [*shlex.split(command.removeprefix("stripe-inbox ")), "--json"]
    result = CliRunner().invoke(app, words, stdin, catch_exceptions=False)
    assert result.exit_code in exits, result.output
    return json.loads(result.stdout)


def alarms():
    return {each["alarm"]: each["commands"] for each in sh("status", exits=(0, 1))["problems"]}


def paid(name, **fields):
    invoice = event(f"evt_{name}", id=f"in_{name}", customer=f"cus_{name}", **fields)
    return invoice | {"created": int(time.time())}


def granted(dev, name):
    eventually(lambda: sh(f"explain evt_{name}")["events"][0]["state"] == "processed")
    return dev.balances()[f"cus_{name}"]


def logged(dev, code):
    return eventually(lambda: f'"{code}"' in dev.log.read_text())


@contextmanager
def handlers_that(dev, fault):
    (dev.folder / fault).touch()
    yield
    (dev.folder / fault).unlink()


@contextmanager
def recorded(dev, change):
    """Gives `dev` what only a deployed stack has."""
    ssm = dev.session.client("ssm")
    name = parameter_path(dev.about["env"]["STRIPE_INBOX_STACK"], "Inbox", "deployment")
    before = ssm.get_parameter(Name=name)["Parameter"]["Value"]
    after = change(find_target(dev.about["env"]["STRIPE_INBOX_STACK"]).deployment)
    ssm.put_parameter(Name=name, Value=json.dumps(after.to_dict()), Overwrite=True, Type="String")
    yield
    ssm.put_parameter(Name=name, Value=before, Overwrite=True, Type="String")


def test_dead_rows(dev):
    with handlers_that(dev, "reject"):
        for name in ("repaired", "given_up"):
            dev.post(paid(name))
        eventually(lambda: sh("status", exits=(0, 1))["dead"]["events"] == 2)
    assert len(sh("events list --state dead")["events"]) == 2
    explain, dry_run = alarms()["dead-rows"]
    assert sh(explain)["events"][0]["error"]["message"] == "unknown price"

    sh("close evt_given_up --reason 'refunded instead' --yes")
    assert sh(dry_run)["replayed"] == ["evt_repaired"]
    sh("replay --state dead --yes")

    assert (granted(dev, "repaired"), "cus_given_up" in dev.balances()) == (500, False)


def test_old_open_rows(dev):
    with handlers_that(dev, "fail"):
        dev.post(paid("old"))
        [explain] = eventually(lambda: alarms().get("old-open-rows"))
        assert sh(explain)["events"][0]["error"]["class"] == "ConnectionError"
    sh("replay --state retrying --yes", exits=(0, 1))  # 1 if a retry got there first
    assert granted(dev, "old") == 500


def test_pause_left_on(dev):
    sh("pause --yes")
    time.sleep(1)  # the consumers' cache
    dev.post(paid("paused"))
    [resume] = eventually(lambda: alarms().get("pause-left-on"))
    assert "cus_paused" not in dev.balances()
    assert sh(f"{resume} --yes")["open"] == 1
    assert granted(dev, "paused") == 500


def test_silent_sweeper(dev):
    dev.process.send_signal(signal.SIGSTOP)  # its emulator is another process, and goes on
    try:
        assert eventually(lambda: "silent-sweeper" in alarms())
    finally:
        dev.process.send_signal(signal.SIGCONT)


def test_dead_letter_queue(dev):
    sqs = dev.session.client("sqs")
    url = sqs.create_queue(QueueName="dead.fifo", Attributes={"FifoQueue": "true"})["QueueUrl"]
    arn = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]["QueueArn"]
    policy = json.dumps({"deadLetterTargetArn": arn, "maxReceiveCount": 1})
    work = sqs.get_queue_url(QueueName="stripe-inbox-dev.fifo")["QueueUrl"]
    sqs.set_queue_attributes(QueueUrl=work, Attributes={"RedrivePolicy": policy})

    with recorded(dev, lambda deployment: replace(deployment, dead_letter_queue_url=url)):
        with handlers_that(dev, "hang"):
            dev.post(paid("hung"))
            commands = eventually(lambda: alarms().get("dead-letter-queue"))
        assert logged(dev, "TimeoutError")
        assert granted(dev, "hung") == 500
        sqs.purge_queue(QueueUrl=commands[-1].split()[-1])
        assert "dead-letter-queue" not in alarms()


def test_ingest_errors(dev):
    for name in sh("secret --list")["names"]:
        sh(f"secret --remove {name} --yes")
    eventually(lambda: dev.post(event("evt_probe", "x.y")).status == 503)
    missed = paid("missed")
    dev.stripe.add(missed)
    assert (dev.post(missed).status, logged(dev, "no_signing_secret")) == (503, True)
    assert "stripe-inbox secret" in json.dumps(sh("doctor", exits=(1,)))

    sh("secret", stdin=dev.about["signing_secret"])
    assert sh("reconcile")["recovered_ids"] == ["evt_missed"]

    eventually(lambda: dev.post(missed).status == 200)  # Stripe's own retry
    assert granted(dev, "missed") == 500


def test_signature_failures(dev):
    def post():
        return deliver(dev.about["webhook_url"], json.dumps(paid("rolled")).encode(), rolled).status

    rolled = "whsec_" + secrets.token_hex(24)
    assert (post(), logged(dev, "invalid_signature")) == (400, True)
    dev.stripe.add(paid("rolled"))
    assert sh("reconcile --dry-run")["recovered_ids"] == ["evt_rolled"]
    assert sh("secret --list")["names"] == ["default"]

    sh("secret", stdin=rolled)
    sh("reconcile")

    eventually(lambda: post() == 200)
    assert granted(dev, "rolled") == 500


def test_rejected_requests(dev):
    refused = dev.post(paid("mode") | {"livemode": True})
    assert (refused.status, logged(dev, "wrong_mode")) == (400, True)
    assert dev.post(paid("mode")).status == 200  # as from an endpoint in the inbox's own mode
    assert granted(dev, "mode") == 500


def test_event_too_large(dev):
    large = paid("large", metadata=secrets.token_hex(400_000))
    assert (dev.post(large).status, logged(dev, "evt_large")) == (413, True)

    dev.stripe.add(large)
    assert sh("reconcile", exits=(1,))["too_large_ids"] == ["evt_large"]
    assert "event-too-large" in alarms()

    del large["data"]["object"]["metadata"]
    sh("send -", stdin=json.dumps(large))
    sh("reconcile")

    assert granted(dev, "large") == 500


def test_stalled_reconciler(dev):
    with dev.stripe.outage(401):
        sh("reconcile", exits=(1,))
    dev.stripe.add(paid("never_sent"))
    [reconcile] = alarms()["stalled-reconciler"]

    sh("secret --api-key", stdin="sk_test_another")
    assert sh(reconcile)["recovered_ids"] == ["evt_never_sent"]

    assert granted(dev, "never_sent") == 500
    assert "recovered" in sh("explain evt_never_sent")["events"][0]["timeline"][0]["what"]


def test_reconciliation_gap(dev):
    def moved_back(deployment):
        since = (datetime.now(UTC) - timedelta(days=40)).isoformat()
        return replace(deployment, settings=replace(deployment.settings, reconcile_since=since))

    with recorded(dev, moved_back):
        sh("reconcile", exits=(1,))
        [listing] = alarms()["reconciliation-gap"]
        assert "evt_gap" not in [each["id"] for each in sh(listing)["events"]]
        for _ in range(2):  # rebuilt from the object, and harmless if sent twice
            sh("send - --type invoice.paid", stdin=json.dumps(paid("gap")["data"]["object"]))
        dev.settle()
        assert dev.balances()["cus_gap"] == 500

        store = Reconciliations(find_target(dev.about["env"]["STRIPE_INBOX_STACK"]).runtime.control)
        run = store.last_run()
        run.gap = replace(run.gap, found_at=run.gap.found_at - timedelta(days=1))  # a day passes
        store.save_run(run)
        assert sh("reconcile")["gap"] is None
