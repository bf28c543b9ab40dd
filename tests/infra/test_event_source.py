"""No emulator runs a partner's bus or a queue's policy, so these are held on the template."""

import pytest
from aws_cdk import assertions
from aws_cdk import aws_kms as kms

from tests.infra.stacks import add_inbox, new_stack, short, synthesize, text
from tests.support.eventbridge import SOURCE

pytestmark = pytest.mark.slow

ARRIVALS, UNSTORED = "<EventSourceArrivals>", "<EventSourceUnstored>"


@pytest.fixture(scope="module")
def bridged():
    stack = new_stack()
    return synthesize(stack, event_source=SOURCE, encryption_key=kms.Key(stack, "Key"))


def test_without_a_source_there_is_no_door(starter):
    assert starter.all("Events::EventBus") == []
    assert len(starter.all("SQS::Queue")) == 3


def test_only_the_rule_on_stripes_bus_may_send(bridged):
    rule = bridged["EventSourceRule"]
    assert bridged["EventSourceBus"] == {"Name": SOURCE, "EventSourceName": SOURCE}
    assert text(rule["EventBusName"]) == "<EventSourceBus>"
    assert rule["EventPattern"] == {"source": [SOURCE]}
    _, allow, deny = bridged["EventSourceArrivalsPolicy"]["PolicyDocument"]["Statement"]
    arn = allow["Condition"]["ArnEquals"]["aws:SourceArn"]
    assert text(arn).endswith(f":<AWS::AccountId>:rule/{SOURCE}/{rule['Name']}")
    assert (deny["Effect"], deny["Principal"]) == ("Deny", {"AWS": "*"})
    assert deny["Condition"]["ArnNotEquals"] == {"aws:SourceArn": arn}
    assert bridged["EventSourceArrivals"]["RedriveAllowPolicy"] == {"redrivePermission": "denyAll"}


def test_whatever_fails_on_the_way_is_kept_and_raises_the_alarm(bridged):
    [target], queue = bridged["EventSourceRule"]["Targets"], bridged["EventSourceArrivals"]
    assert (text(target["Arn"]), text(target["DeadLetterConfig"]["Arn"])) == (ARRIVALS, UNSTORED)
    assert text(queue["RedrivePolicy"]["deadLetterTargetArn"]) == UNSTORED
    assert queue["RedrivePolicy"]["maxReceiveCount"] * queue["VisibilityTimeout"] > 2 * 86400
    assert bridged["FunctionsBridgeQueue"]["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
    watched = {
        (metric["MetricName"], text(metric["Dimensions"][0]["Value"]))
        for each in bridged.alarms()["unstored-events"]["Metrics"]
        if (metric := each.get("MetricStat", {}).get("Metric"))
    }
    assert watched == {
        ("ApproximateNumberOfMessagesVisible", UNSTORED),
        ("ApproximateAgeOfOldestMessage", ARRIVALS),
        ("InvocationsFailedToBeSentToDlq", SOURCE),
        ("IngestUnavailable", "StripeInbox/Inbox"),
        *((name, "<FunctionsBridge>") for name in ("Errors", "Throttles", "Invocations")),
    }


@pytest.mark.parametrize(
    ("seen", "goes_off"),
    [
        ({"Invocations": 50, "Throttles": 2, "ApproximateAgeOfOldestMessage": 200}, False),
        ({"Invocations": 1, "IngestUnavailable": 1}, True),
        ({"Invocations": 1, "Errors": 1}, True),
        ({"Throttles": 1}, True),
        ({"ApproximateAgeOfOldestMessage": 901}, True),
    ],
)
def test_a_bridge_that_cannot_store_raises_the_alarm_whatever_the_age(bridged, seen, goes_off):
    alarm = bridged.alarms()["unstored-events"]
    formula, *metrics = alarm["Metrics"]
    values = {e["Id"]: seen.get(e["MetricStat"]["Metric"]["MetricName"], 0) for e in metrics}
    value = eval(formula["Expression"], {"IF": lambda test, a, b: a if test else b}, values)
    assert (value >= alarm["Threshold"]) == goes_off


def test_the_queues_are_ready_before_the_bus_and_outlive_the_stack(bridged):
    [bus] = bridged.resources("Events::EventBus").values()
    assert {"EventSourceArrivalsPolicy", "EventSourceUnstoredPolicy"} <= {
        *map(short, bus["DependsOn"])
    }
    queues = bridged.resources("SQS::Queue")
    kept = {short(n) for n, each in queues.items() if each["DeletionPolicy"] != "Delete"}
    assert kept == {"EventSourceArrivals", "EventSourceUnstored"}


def test_the_bridge_reads_no_secret(bridged):
    assert bridged.grants("Bridge") == {
        "<FunctionsBridgeLogs>": {"logs:CreateLogStream", "logs:PutLogEvents"},
        ARRIVALS: {"sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"},
        UNSTORED: {"sqs:SendMessage"},
        "<TablesInbox>": {"dynamodb:PutItem", "dynamodb:UpdateItem"},
        "<Key>": {"kms:Decrypt", "kms:GenerateDataKey"},
    }


def test_eventbridge_may_use_the_key_or_synth_says_so(bridged):
    statements = bridged["Key"]["KeyPolicy"]["Statement"]
    assert {"Service": "events.amazonaws.com"} in [each["Principal"] for each in statements]
    stack = new_stack()
    key = kms.Key.from_key_arn(stack, "Key", "arn:aws:kms:us-east-1:111111111111:key/1")
    add_inbox(stack, event_source=SOURCE, encryption_key=key)
    warning = assertions.Match.string_like_regexp("drops every event")
    assertions.Annotations.from_stack(stack).has_warning("*", warning)


def test_the_commands_and_the_outputs_know_of_it(bridged):
    recorded = bridged.parameters()["/stripe-inbox/StripeInbox/Inbox/deployment"]
    assert (recorded["event_source"], recorded["unstored_queue_url"]) == (SOURCE, UNSTORED)
    steps = text(bridged.json["Outputs"]["InboxNextSteps"]["Value"])
    assert "need no signing secret" in steps
    assert "/webhook" not in steps
