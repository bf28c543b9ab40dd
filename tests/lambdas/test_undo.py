"""Tables are deleted only if a deploy that is being rolled back made them and never used them."""

from datetime import datetime
from types import SimpleNamespace

import boto3
import pytest
from botocore.stub import Stubber
from moto import mock_aws

from stripe_inbox.lambdas.undo import undo

TABLES = ["Inbox", "Keys", "Control"]
FIRST_DEPLOY, UPGRADE = ["Undo", *TABLES, "Theirs"], [*TABLES, "Theirs", "Undo"]


def left_after(status, made=FIRST_DEPLOY, used=(), request="Delete"):
    with mock_aws():
        dynamodb, stacks = boto3.client("dynamodb"), boto3.client("cloudformation")
        for name in (*TABLES, "Theirs"):
            dynamodb.create_table(
                TableName=name,
                KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
                AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
                BillingMode="PAY_PER_REQUEST",
                DeletionProtectionEnabled=True,
            )
        for name in used:
            dynamodb.put_item(TableName=name, Item={"id": {"S": "1"}})
        now, stub = datetime.now().astimezone(), Stubber(stacks)
        stack = {"StackName": "Shop", "CreationTime": now, "StackStatus": status}
        history = [("CREATE_COMPLETE", each) for each in made]
        history += [*(("DELETE_SKIPPED", each) for each in TABLES), ("DELETE_IN_PROGRESS", "Undo")]
        events = [
            {"StackId": "id", "EventId": "id", "StackName": "Shop", "Timestamp": now}
            | {"LogicalResourceId": name, "PhysicalResourceId": name, "ResourceStatus": what}
            for what, name in reversed(history)
        ]
        stub.add_response("describe_stacks", {"Stacks": [stack]})
        stub.add_response("describe_stack_events", {"StackEvents": events})
        clients = {"dynamodb": dynamodb, "cloudformation": stacks}
        given = {"DeployedStack": "Shop", "Tables": TABLES, "Control": "Control"}
        with stub:
            undo(
                {"RequestType": request, "StackId": "id", "LogicalResourceId": "Undo"}
                | {"ResourceProperties": given},
                SimpleNamespace(client=lambda name, config: clients[name]),
            )
        names = dynamodb.list_tables()["TableNames"]
        tables = [dynamodb.describe_table(TableName=name)["Table"] for name in names]
        assert all(each["DeletionProtectionEnabled"] for each in tables)
        return set(names)


@pytest.mark.parametrize(
    "status", ["ROLLBACK_IN_PROGRESS", "UPDATE_ROLLBACK_COMPLETE_CLEANUP_IN_PROGRESS"]
)
def test_a_failed_first_deploy_leaves_none_of_our_tables(status):
    assert left_after(status, used=["Control"]) == {"Theirs"}


KEPT = {
    "destroy": {"status": "DELETE_IN_PROGRESS"},
    "removed-from-its-stack": {"status": "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS"},
    "failed-upgrade": {"status": "UPDATE_ROLLBACK_COMPLETE_CLEANUP_IN_PROGRESS", "made": UPGRADE},
    "rolled-back-update": {"status": "UPDATE_ROLLBACK_IN_PROGRESS", "request": "Update"},
    "one-has-a-row": {"status": "ROLLBACK_IN_PROGRESS", "used": ["Inbox"]},
    "history-cut-short": {"status": "ROLLBACK_IN_PROGRESS", "made": TABLES},
}


@pytest.mark.parametrize("case", KEPT.values(), ids=KEPT)
def test_otherwise_every_table_stays_protected(case):
    assert left_after(**case) == {*TABLES, "Theirs"}
