"""A stack of the first release is updated, and a first deploy fails."""

from pathlib import Path

import pytest

from tests.deploy.conftest import ROOT, run
from tests.deploy.test_deploy import Deployed, invoice_paid, pytestmark, receipt_of  # noqa: F401
from tests.dev.dev_process import eventually
from tests.support.eventbridge import SOURCE, wrapped

FIRST_RELEASE = "369b084"
APP = f"python3 {Path(__file__).with_name('other_app.py')}"


@pytest.fixture(scope="module")
def first_release(cloud):
    folder, archive = cloud.scratch / "released", cloud.scratch / "released.tar"
    folder.mkdir()
    run("git", "archive", f"--output={archive}", FIRST_RELEASE, "functions", "infra", cwd=ROOT)
    run("tar", "-xf", archive, cwd=folder)
    return f"--app=env PYTHONPATH={folder}/functions:{folder}/infra {APP}"


def test_an_update_keeps_what_the_first_release_stored_and_opens_a_second_door(
    cloud, first_release
):
    old = Deployed(cloud, first_release, "--context=stack=Old", stack="Old")
    assert old.deployment.fulfil_function is None, "this is not the first release"
    old.set_secret()
    assert old.post(invoice_paid("evt_old", "in_old")).status == 200
    old.settled_rows()
    stored = old.scan(old.settings.inbox_table)

    options = ("--context=stack=Old", f"--context=event_source={SOURCE}")
    new = Deployed(cloud, f"--app={APP}", *options, stack="Old")

    assert new.deployment.webhook_url == old.deployment.webhook_url
    assert (new.deployment.audit_url, bool(old.deployment.audit_url)) == (None, True)
    assert new.scan(new.settings.inbox_table) == stored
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


def test_a_first_deploy_that_fails_leaves_no_table(cloud):
    with pytest.raises(AssertionError, match="Failing"):
        cloud.deploy(f"--app={APP}", "--context=stack=Failed", "--context=fail=1")

    stacks = cloud.client("cloudformation")
    [stack] = stacks.describe_stacks(StackName="Failed")["Stacks"]
    assert stack["StackStatus"] == "ROLLBACK_COMPLETE"
    events = stacks.get_paginator("describe_stack_events").paginate(StackName="Failed")
    made = {
        each["PhysicalResourceId"]
        for each in events.search("StackEvents[?ResourceType=='AWS::DynamoDB::Table']")
        if each["ResourceStatus"] == "CREATE_COMPLETE"
    }
    assert made
    assert made & set(cloud.client("dynamodb").list_tables()["TableNames"]) == set()
