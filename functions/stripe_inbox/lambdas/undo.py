"""When an inbox's first deploy is rolled back, this deletes the tables that it never used.

Its resource is made before the tables and deleted after them, so it can have no `Settings`.
"""

from collections.abc import Mapping
from typing import Any

import boto3

from stripe_inbox._clients import PATIENT, cloudformation
from stripe_inbox._clients.log import Telemetry

_UNTIL_ACTIVE: Any = {"Delay": 2, "MaxAttempts": 60}


def undo(request: Mapping[str, Any], session: boto3.Session) -> list[str]:
    """The tables that were deleted: all that the failed deploy made, or none."""
    if request["RequestType"] != "Delete":
        return []
    given, stacks = request["ResourceProperties"], session.client("cloudformation", config=PATIENT)
    # A rollback deletes only what its own deploy made. A nested stack is just told to go.
    [stack] = stacks.describe_stacks(StackName=given["DeployedStack"])["Stacks"]
    if "ROLLBACK" not in stack["StackStatus"]:
        return []
    tables, dynamodb = _made_since(request, stacks), session.client("dynamodb", config=PATIENT)
    for logical_id, name in tables.items():
        dynamodb.get_waiter("table_exists").wait(TableName=name, WaiterConfig=_UNTIL_ACTIVE)
        rows = dynamodb.scan(TableName=name, Select="COUNT", Limit=1, ConsistentRead=True)
        if rows["Count"] and logical_id != given["Control"]:  # the deploy itself writes there
            return []
    for name in tables.values():
        dynamodb.update_table(TableName=name, DeletionProtectionEnabled=False)
        dynamodb.get_waiter("table_exists").wait(TableName=name, WaiterConfig=_UNTIL_ACTIVE)
        dynamodb.delete_table(TableName=name)
    return list(tables.values())


def _made_since(request: Mapping[str, Any], stacks: Any) -> dict[str, str]:
    """The tables that are younger than this resource. Those of an upgraded stack are older."""
    made: dict[str, str] = {}
    pages = stacks.get_paginator("describe_stack_events").paginate(StackName=request["StackId"])
    for event in pages.search("StackEvents"):  # the newest first
        logical_id, name = event["LogicalResourceId"], event.get("PhysicalResourceId")
        if not event["ResourceStatus"].startswith("CREATE_"):
            continue
        if logical_id == request["LogicalResourceId"]:
            return made
        if name and logical_id in request["ResourceProperties"]["Tables"]:
            made[logical_id] = name
    return {}


def handler(request: Any, context: Any) -> None:
    telemetry = Telemetry(request["ResourceProperties"]["DeployedStack"])
    try:
        for name in undo(request, boto3.Session()):
            telemetry.info("deleted", table=name)
    except Exception as error:  # the tables stay, and a rollback must never be stuck
        telemetry.error("not undone", error)
    cloudformation.answer(request, "undo")
