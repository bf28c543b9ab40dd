import json

import boto3
import pytest
from botocore.stub import Stubber

from stripe_inbox import App, Message, senders
from stripe_inbox.errors import ConfigurationError
from tests.keys.shop import paid


def test_a_target_gets_the_body_and_the_messages_key(on_moto):
    app = App()
    app.operation("tell", on="*", key=lambda e: e.id)(lambda e, op: op.send("granted", [500]))
    senders.eventbridge(app, "granted", bus="shop", source="shop.billing")
    stepper = on_moto(app)
    events, target = (
        boto3.client("events"),
        stepper.sqs.create_queue(QueueName="target")["QueueUrl"],
    )
    events.create_event_bus(Name="shop")
    pattern = {"source": ["shop.billing"], "detail-type": ["granted"]}
    events.put_rule(Name="all", EventBusName="shop", EventPattern=json.dumps(pattern))
    arn = "arn:aws:sqs:us-east-1:123456789012:target"
    events.put_targets(Rule="all", EventBusName="shop", Targets=[{"Id": "1", "Arn": arn}])

    stepper.deliver(paid())

    [key] = stepper.rows().keys() - {"evt_1"}
    [received] = stepper.sqs.receive_message(QueueUrl=target, MaxNumberOfMessages=10)["Messages"]
    assert json.loads(received["Body"])["detail"] == {"key": key, "body": [500]}
    assert stepper.rows()[key] == "processed"


def test_an_entry_refused_inside_a_successful_reply_is_a_failure(on_moto):
    app, client = App(), boto3.client("events")
    senders.eventbridge(app, "granted", client=client)
    reply = {"FailedEntryCount": 1, "Entries": [{"ErrorCode": "ThrottlingException"}]}

    with Stubber(client) as stub:
        stub.add_response("put_events", reply)
        with pytest.raises(senders.DeliveryError, match="ThrottlingException"):
            app.senders["granted"].send(Message("msg_1", {}))


@pytest.mark.parametrize("mistake", [{"bus": ""}, {"source": None}, {"source": "aws.billing"}])
def test_wrong_arguments_fail_at_import(mistake):
    with pytest.raises(ConfigurationError, match="bus="):
        senders.eventbridge(App(), "granted", **mistake)
