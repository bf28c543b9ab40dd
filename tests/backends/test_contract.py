"""The in-process AWS answers as moto does, in everything that the pipeline relies on."""

import json

import boto3
import pytest
from botocore.exceptions import ClientError, ParamValidationError
from moto import mock_aws

from stripe_inbox import Reject, RetryLater
from stripe_inbox._clients.dynamodb import from_wire, to_wire
from stripe_inbox._core.tables import BY_STATE, INBOX
from stripe_inbox._dev.resources import table_definition
from tests.support import in_process_aws
from tests.support.shop import Shop, balances, event
from tests.support.stepper import Killed, Stepper

TABLE = "things"
IS_NEW = {
    "ConditionExpression": "attribute_not_exists(id)",
    "ReturnValuesOnConditionCheckFailure": "ALL_OLD",
}


@pytest.fixture(params=["moto", "in process"])
def session(request):
    if request.param == "moto":
        with mock_aws():
            yield boto3.Session()
    else:
        yield in_process_aws.session()
        in_process_aws.forget_everything()


@pytest.fixture
def dynamodb(session):
    client = session.client("dynamodb")
    client.create_table(TableName=TABLE, **table_definition(INBOX))
    return client


def put(id, **attributes):
    return {"TableName": TABLE, "Item": to_wire({"id": id, **attributes})}


def key(id):
    return {"TableName": TABLE, "Key": {"id": {"S": id}}}


def stored(dynamodb):
    return {each["id"]["S"]: from_wire(each) for each in dynamodb.scan(TableName=TABLE)["Items"]}


def refusal(call, **request):
    with pytest.raises(ClientError) as raised:
        call(**request)
    return raised.value.response


def test_each_type_of_value_comes_back_as_it_went(dynamodb):
    values = {"text": "é\n", "bytes": b"\x00\xff", "set": {"a"}, "nested": {"a": [1, None, True]}}
    dynamodb.put_item(**put("a", **values))
    assert dynamodb.get_item(**key("a"))["Item"] == put("a", **values)["Item"]
    assert "Item" not in dynamodb.get_item(**key("b"))


def test_a_false_condition_writes_nothing_and_shows_the_item(dynamodb):
    dynamodb.put_item(**put("a", n=1))
    with pytest.raises(dynamodb.exceptions.ConditionalCheckFailedException) as raised:
        dynamodb.put_item(**put("a", n=2), **IS_NEW)
    assert from_wire(raised.value.response["Item"]) == {"id": "a", "n": 1}
    assert stored(dynamodb) == {"a": {"id": "a", "n": 1}}


def test_an_update_sets_adds_and_removes(dynamodb):
    dynamodb.put_item(**put("a", n=1, kept="old", gone="x", notes=["first"]))
    reply = dynamodb.update_item(
        **key("a"),
        UpdateExpression="SET kept = if_not_exists(kept, :new), notes = list_append(notes, :notes) "
        "REMOVE gone ADD n :two, fresh :two",
        ConditionExpression="n < :two AND (attribute_exists(gone) OR kept = :new)",
        ExpressionAttributeValues=to_wire({":new": "new", ":notes": ["second"], ":two": 2}),
        ReturnValues="ALL_NEW",
    )
    expected = {"id": "a", "n": 3, "fresh": 2, "kept": "old", "notes": ["first", "second"]}
    assert from_wire(reply["Attributes"]) == stored(dynamodb)["a"] == expected


def test_a_cancelled_transaction_writes_nothing_and_gives_each_reason(dynamodb):
    dynamodb.put_item(**put("b", n=1))
    actions = [{"Put": put("a")}, {"Put": put("b", n=2) | IS_NEW}]
    reasons = refusal(dynamodb.transact_write_items, TransactItems=actions)["CancellationReasons"]
    assert [each["Code"] for each in reasons] == ["None", "ConditionalCheckFailed"]
    assert from_wire(reasons[1]["Item"]) == {"id": "b", "n": 1}
    assert stored(dynamodb) == {"b": {"id": "b", "n": 1}}


INVALID = {
    "two writes to one item": (
        "transact_write_items",
        {"TransactItems": [{"Put": put("a")}, {"Delete": key("a")}]},
    ),
    "over 100 writes": (
        "transact_write_items",
        {"TransactItems": [{"Put": put(str(number))} for number in range(101)]},
    ),
    "an item over 400 KB": ("put_item", put("a", text="x" * 410_000)),
    "an empty key": ("put_item", put("")),
    "a reserved word": ("update_item", key("a") | {"UpdateExpression": "REMOVE state"}),
    "a value that is not given": ("update_item", key("a") | {"UpdateExpression": "SET n = :n"}),
    "a name that is not used": (
        "update_item",
        key("a") | {"UpdateExpression": "REMOVE n", "ExpressionAttributeNames": {"#m": "m"}},
    ),
}


@pytest.mark.parametrize("case", INVALID)
def test_an_invalid_write_is_refused(dynamodb, case):
    method, request = INVALID[case]
    assert refusal(getattr(dynamodb, method), **request)["Error"]["Code"] == "ValidationException"
    assert stored(dynamodb) == {}


def test_the_client_refuses_an_unknown_parameter(dynamodb):
    with pytest.raises(ParamValidationError):
        dynamodb.put_item(**put("a"), Mistake=True)


def test_an_index_is_sparse_sorted_projected_and_paged(dynamodb):
    for id, place in {"c": 10, "a": 9, "b": 100}.items():
        indexed = {BY_STATE.partition_key: "open", BY_STATE.sort_key: place}
        dynamodb.put_item(**put(id, unprojected="x", **indexed))
    dynamodb.put_item(**put("not indexed"))
    pages = dynamodb.get_paginator("query").paginate(
        TableName=TABLE,
        IndexName=BY_STATE.name,
        KeyConditionExpression="#shard = :shard",
        ExpressionAttributeNames={"#shard": BY_STATE.partition_key},
        ExpressionAttributeValues=to_wire({":shard": "open"}),
        Limit=2,
    )
    items = [page["Items"] for page in pages]
    assert [[each["id"]["S"] for each in page] for page in items] == [["a", "c"], ["b"]]
    assert "unprojected" not in items[0][0]


def test_a_batch_read_leaves_out_what_is_missing(dynamodb):
    dynamodb.put_item(**put("a", n=1))
    wanted = {"Keys": [key("a")["Key"], key("b")["Key"]], "ProjectionExpression": "id"}
    reply = dynamodb.batch_get_item(RequestItems={TABLE: wanted})
    assert (reply["Responses"], reply["UnprocessedKeys"]) == ({TABLE: [key("a")["Key"]]}, {})


def test_a_fifo_queue_holds_back_a_group_and_drops_a_repeat_of_what_is_queued(session):
    sqs = session.client("sqs")
    url = sqs.create_queue(QueueName="work.fifo", Attributes={"FifoQueue": "true"})["QueueUrl"]

    def send(body, group):
        sqs.send_message(
            QueueUrl=url, MessageBody=body, MessageGroupId=group, MessageDeduplicationId=body
        )

    def receive():
        return sqs.receive_message(QueueUrl=url).get("Messages", [{"Body": None}])[0]

    for body, group in [("a1", "a"), ("a1", "a"), ("a2", "a"), ("b1", "b")]:
        send(body, group)
    first = receive()
    assert [first["Body"], receive()["Body"], receive()["Body"]] == ["a1", "b1", None]

    sqs.delete_message(QueueUrl=url, ReceiptHandle=first["ReceiptHandle"])
    assert receive()["Body"] == "a2"
    send("a1", "c")
    assert receive()["Body"] == "a1"


def test_a_secret_and_a_parameter_give_their_latest_value_or_a_named_error(session):
    secrets, ssm = session.client("secretsmanager"), session.client("ssm")
    secrets.create_secret(Name="key", SecretString="old")
    secrets.put_secret_value(SecretId="key", SecretString="new")
    for value in ("old", "new"):
        ssm.put_parameter(Name="/a/b", Value=value, Type="String", Overwrite=True)

    assert secrets.get_secret_value(SecretId="key")["SecretString"] == "new"
    assert ssm.get_parameter(Name="/a/b")["Parameter"]["Value"] == "new"
    with pytest.raises(secrets.exceptions.ResourceNotFoundException):
        secrets.get_secret_value(SecretId="other")
    with pytest.raises(ssm.exceptions.ParameterNotFound):
        ssm.get_parameter(Name="/a/c")


def test_a_lost_reply_sends_the_call_twice(session):
    stepper = Stepper(session, Shop().app)
    table = stepper.settings.control_table
    stepper.lose_reply("UpdateItem", "control")
    stepper.runtime.dynamo.client.update_item(
        **key("count") | {"TableName": table},
        UpdateExpression="ADD n :one",
        ExpressionAttributeValues=to_wire({":one": 1}),
    )
    assert stepper.scan(table) == [{"id": "count", "n": 2}]


def troubled_day(session):
    """What a twin, a failure, a wait, a rejection and a killed worker leave behind."""
    shop = Shop()
    stepper = Stepper(session, shop.app)
    stepper.deliver(event("evt_1"), event("evt_1"), event("evt_twin"))
    for number, trouble in enumerate([ValueError(), RetryLater(30), Reject("no")], start=2):
        shop.during = [trouble]
        stepper.deliver(event(f"evt_{number}", id=f"in_{number}"))
    stepper.after("TransactWriteItems", Killed())
    with pytest.raises(Killed):
        stepper.deliver(event("evt_5", id="in_5"))
    stepper.wait(minutes=10)
    events = [row_id for row_id in stepper.rows() if row_id.startswith("evt_")]
    return {
        "rows": stepper.rows(),
        "outcomes": {row_id: stepper.outcomes(row_id) for row_id in events},
        "claims": stepper.claims(),
        "balances": balances(stepper),
        "receipts": len(shop.receipts),
        "calls": sorted(name for name, _ in stepper.calls),
        "log": sorted(json.dumps(line.get("message")) for line in stepper.logs()),
    }


def test_the_pipeline_makes_the_same_calls_and_ends_the_same():
    with mock_aws():
        expected = troubled_day(boto3.Session())
    assert (expected["balances"], expected["receipts"]) == ({"cus_1": 2000}, 4)
    assert troubled_day(in_process_aws.session()) == expected
