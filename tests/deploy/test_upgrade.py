"""A stack of the last release is updated: first by a deploy that fails, and then for good."""

from pathlib import Path

import pytest

from tests.deploy.conftest import ROOT, run
from tests.deploy.test_deploy import Deployed, invoice_paid, pytestmark, receipt_of  # noqa: F401
from tests.dev.dev_process import eventually
from tests.support.eventbridge import SOURCE, wrapped

LAST_RELEASE = "de1fee1"
APP = f"python3 {Path(__file__).with_name('other_app.py')}"


@pytest.fixture(scope="module")
def last_release(cloud):
    folder, archive = cloud.scratch / "released", cloud.scratch / "released.tar"
    folder.mkdir()
    run("git", "archive", f"--output={archive}", LAST_RELEASE, "functions", "infra", cwd=ROOT)
    run("tar", "-xf", archive, cwd=folder)
    return folder


def tables_of(cloud):
    dynamodb = cloud.client("dynamodb")
    names = (name for name in dynamodb.list_tables()["TableNames"] if name.startswith("Old-"))
    tables = (dynamodb.describe_table(TableName=name)["Table"] for name in names)
    return {
        each["TableName"]: (each["CreationDateTime"], each["DeletionProtectionEnabled"])
        for each in tables
    }


def can_undo(cloud):
    """Whether the stack has 0.2.0's resource, which deletes empty tables in a rollback."""
    resources = cloud.client("cloudformation").list_stack_resources(StackName="Old")
    kinds = {each["ResourceType"] for each in resources["StackResourceSummaries"]}
    return "Custom::StripeInboxUndo" in kinds


def test_an_update_keeps_what_the_last_release_stored_and_opens_a_second_door(cloud, last_release):
    # The user keeps the handlers that `init` wrote, so only stripe-inbox changes.
    code = last_release / "functions" / "stripe_inbox" / "starter"
    same = ("--context=stack=Old", f"--context=code={code}")
    released = f"--app=env PYTHONPATH={last_release}/functions:{last_release}/infra {APP}"
    old = Deployed(cloud, released, *same, stack="Old")
    tables = tables_of(cloud)
    assert can_undo(cloud), "this is not the last release"
    assert {is_protected for _, is_protected in tables.values()} == {True}

    # The tables are still empty, so nothing but the absence of a Delete can save them.
    with pytest.raises(AssertionError, match="Failing"):
        cloud.deploy(f"--app={APP}", *same, "--context=fail=1")
    [stack] = cloud.client("cloudformation").describe_stacks(StackName="Old")["Stacks"]
    assert (stack["StackStatus"], tables_of(cloud)) == ("UPDATE_ROLLBACK_COMPLETE", tables)

    old.set_secret()
    assert old.post(invoice_paid("evt_old", "in_old")).status == 200
    old.settled_rows()
    stored, keys = old.scan(old.settings.inbox_table), old.keys()

    options = (*same, f"--context=event_source={SOURCE}")
    new = Deployed(cloud, f"--app={APP}", *options, stack="Old")

    assert new.deployment.webhook_url == old.deployment.webhook_url
    assert (new.deployment.audit_url, bool(old.deployment.audit_url)) == (None, True)
    assert (can_undo(cloud), tables_of(cloud)) == (False, tables)
    assert (new.scan(new.settings.inbox_table), new.keys(), new.balance()) == (stored, keys, 500)
    assert new.post(invoice_paid("evt_old", "in_old")).json()["duplicate"]
    assert new.post(invoice_paid("evt_posted", "in_posted")).status == 200

    # MiniStack drops a partner's events, so these start at the rule's target.
    sqs = cloud.client("sqs")
    [target] = cloud.client("events").list_targets_by_rule(
        EventBusName=SOURCE,
        Rule=cloud.client("events").list_rules(EventBusName=SOURCE)["Rules"][0]["Name"],
    )["Targets"]
    arrivals = sqs.get_queue_url(QueueName=target["Arn"].rpartition(":")[2])["QueueUrl"]
    live = wrapped(invoice_paid("evt_live", "in_live") | {"livemode": True})
    for message in (
        wrapped(invoice_paid("evt_twin", "in_old")),
        wrapped(invoice_paid("evt_bridged", "in_bridged")),
        live,
    ):
        sqs.send_message(QueueUrl=arrivals, MessageBody=message)
    kept = []

    def set_aside():
        reply = sqs.receive_message(QueueUrl=new.deployment.unstored_queue_url)
        kept.extend(each["Body"] for each in reply.get("Messages", []))
        return kept and {"evt_twin", "evt_bridged"} <= new.scan(new.settings.inbox_table).keys()

    eventually(set_aside, 60)

    assert kept == [live]
    invoices = ("old", "posted", "bridged")
    assert new.settled_rows() == {
        "evt_twin",
        *(f"evt_{each}" for each in invoices),
        *(receipt_of(f"in_{each}") for each in invoices),
    }
    assert new.keys() == {f"grant-credits#in_{each}": f"evt_{each}" for each in invoices}
    assert new.balance() == 3 * 500
    assert new.scan(new.settings.inbox_table)["evt_bridged"]["bridged"]
