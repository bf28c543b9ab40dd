"""Whether an alarm would reach anyone. moto has the keys and the alarms that this needs."""

import json
from dataclasses import replace

import pytest
from botocore.exceptions import ClientError

from stripe_inbox._core.settings import Deployment
from stripe_inbox.cli._doctor.aws import AwsChecks
from stripe_inbox.cli._doctor.inbox import InboxChecks
from stripe_inbox.cli._target import Target
from tests.support.shop import Shop

CLOUDWATCH = {"Service": "cloudwatch.amazonaws.com"}
ACCOUNT = {"AWS": "arn:aws:iam::123456789012:root"}


@pytest.fixture
def stepper(on_moto):
    return on_moto(Shop().app)


@pytest.fixture
def client(stepper):
    return stepper.runtime.session.client


@pytest.fixture
def target(stepper, client):
    topic = client("sns").create_topic(Name="alarms")["TopicArn"]
    deployment = Deployment(settings=stepper.settings, webhook_url="", alarm_topic_arn=topic)
    return Target("Stack", "Inbox", deployment, stepper.app.manifest(), stepper.runtime)


def found(findings):
    return [(each.level, each.message) for each in findings]


def allowing(principal, actions, effect="Allow"):
    statement = {"Effect": effect, "Principal": principal, "Action": actions, "Resource": "*"}
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


def topic_with(target, name, value):
    target.runtime.session.client("sns").set_topic_attributes(
        TopicArn=target.deployment.alarm_topic_arn, AttributeName=name, AttributeValue=value
    )
    [finding] = AwsChecks(target).topic()
    return finding


def test_the_last_sweep_is_shown_and_silence_fails(target, stepper):
    check = InboxChecks(target).sweeper
    assert found(check()) == [("skipped", "It has not run yet.")]
    stepper.clock.sleep(660)
    assert found(check()) == [("failed", "It has not run yet.")]
    stepper.sweep()
    last = f"It last ran at {stepper.clock.now():%F %R}Z."
    assert found(check()) == [("ok", last)]
    stepper.clock.sleep(600)
    assert found(check()) == [("failed", last)]


def test_each_alarm_of_this_inbox_is_shown_with_its_state(target, client):
    cloudwatch = client("cloudwatch")
    states = {"on": "ALARM", "clear": "OK", "new": "INSUFFICIENT_DATA", "muted": "OK"}
    for name, state in (states | {"anothers": "ALARM"}).items():
        cloudwatch.put_metric_alarm(
            AlarmName=f"Stack-{name}",
            ActionsEnabled=name != "muted",
            EvaluationPeriods=1,
            ComparisonOperator="GreaterThanThreshold",
        )
        cloudwatch.set_alarm_state(AlarmName=f"Stack-{name}", StateValue=state, StateReason="-")
    assert found(AwsChecks(target).alarm_states()) == []

    names = {name: f"Stack-{name}" for name in (*states, "gone")}
    target = replace(target, deployment=replace(target.deployment, alarms=names))
    on, *others = AwsChecks(target).alarm_states()
    assert (on.level, on.remedy) == ("failed", "See docs/operating/runbook.md#on")
    assert found(others) == [
        ("failed", "muted is set to tell nobody."),
        ("failed", "The alarm gone is missing."),
        ("ok", "Clear: clear, muted."),
        ("skipped", "Waiting for data: new."),
    ]


def test_a_subscriber_who_has_not_confirmed_does_not_count(target, stepper):
    def pending(parsed, **_):
        parsed["Subscriptions"] = [{"SubscriptionArn": "PendingConfirmation"}]

    stepper.runtime.session.events.register("after-call.sns.ListSubscriptionsByTopic", pending)
    assert found(AwsChecks(target).alarms()) == [
        ("failed", "No subscriber to the alarms has confirmed.")
    ]


def test_the_topics_policy_must_let_cloudwatch_publish(target):
    assert [each.level for each in AwsChecks(target).topic()] == ["ok"]
    only_tls = allowing("*", "sns:Publish", "Deny")  # all that the CDK's `enforce_ssl` leaves
    assert topic_with(target, "Policy", only_tls).level == "failed"
    assert topic_with(target, "Policy", allowing(CLOUDWATCH, "SNS:Publish")).level == "ok"


@pytest.mark.parametrize(
    ("principal", "actions", "level"),
    [
        (CLOUDWATCH, ["kms:Decrypt", "kms:GenerateDataKey*"], "ok"),
        (CLOUDWATCH, ["kms:Decrypt", "kms:GenerateDataKey"], "ok"),
        ({"Service": ["sns.amazonaws.com", "cloudwatch.amazonaws.com"]}, "kms:*", "ok"),
        (CLOUDWATCH, "kms:Decrypt", "failed"),
        (ACCOUNT, "kms:*", "failed"),  # the default
    ],
)
def test_a_key_of_ones_own_must_let_cloudwatch_use_it(target, client, principal, actions, level):
    policy = json.loads(allowing(principal, actions))
    policy["Statement"] += json.loads(allowing(ACCOUNT, "kms:*"))["Statement"]
    key = client("kms").create_key(Policy=json.dumps(policy))["KeyMetadata"]["Arn"]
    assert topic_with(target, "KmsMasterKeyId", key).level == level


def test_a_key_that_aws_manages_or_that_is_off_or_unreadable_is_named(target, stepper, client):
    def with_key(key):
        finding = topic_with(target, "KmsMasterKeyId", key)
        return f"{finding.level}: {finding.message}"

    assert with_key("alias/aws/sns").endswith("alias/aws/sns: AWS manages it.")
    assert with_key("alias/none").endswith("it does not exist.")
    key = client("kms").create_key(Policy=allowing("*", "kms:*"))["KeyMetadata"]["Arn"]
    client("kms").disable_key(KeyId=key)
    assert with_key(key).endswith("it is Disabled.")
    stepper.runtime.session.events.register(
        "after-call.kms.DescribeKey",
        lambda parsed, **_: parsed["KeyMetadata"].update(KeyManager="AWS"),
    )
    assert with_key(key).endswith("AWS manages it.")
    stepper.before("DescribeKey", ClientError({"Error": {"Code": "AccessDeniedException"}}, ""))
    assert with_key(key).startswith("warning: You may not read")
