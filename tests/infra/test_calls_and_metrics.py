"""The template against what the code does. No emulator enforces IAM or reads metrics from logs."""

import json
from collections import defaultdict
from pathlib import Path

import pytest
from moto import mock_aws

from stripe_inbox._core.monitoring import NAMESPACE, Metric
from stripe_inbox.testing import FakeStripe
from tests.infra.recording import LambdaRecording
from tests.infra.stacks import new_stack, short, synthesize, text

pytestmark = pytest.mark.slow

LAMBDAS = ["Ingest", "Relay", "Consumer", "Sweeper", "Reconciler", "Fulfil", "Audit", "Preflight"]
PARAMETERS = "arn:<AWS::Partition>:ssm:<AWS::Region>:<AWS::AccountId>:parameter"
IN_A_TRANSACTION = {
    "Put": "PutItem",
    "Update": "UpdateItem",
    "Delete": "DeleteItem",
    "ConditionCheck": "ConditionCheckItem",
}
# What Lambda itself does with the role, for an event source.
POLLING = {
    "Relay": {
        ("dynamodb:ListStreams", "*"),
        ("dynamodb:DescribeStream", "<TablesInbox>"),
        ("dynamodb:GetShardIterator", "<TablesInbox>"),
        ("dynamodb:GetRecords", "<TablesInbox>"),
        ("sqs:ReceiveMessage", "<QueuesRetries>"),
        ("sqs:DeleteMessage", "<QueuesRetries>"),
        ("sqs:GetQueueAttributes", "<QueuesRetries>"),
    },
    "Consumer": {
        ("sqs:ReceiveMessage", "<QueuesWork>"),
        ("sqs:DeleteMessage", "<QueuesWork>"),
        ("sqs:GetQueueAttributes", "<QueuesWork>"),
    },
}


@pytest.fixture(scope="module")
def recording():
    from aws_cdk.aws_secretsmanager import Secret

    stack = new_stack()
    template = synthesize(
        stack,
        handlers="tests.infra.recording:app",
        source=Path(__file__).parents[2],
        secrets={"mailer": Secret(stack, "Mailer")},
        audit_endpoint=True,
    )
    with mock_aws(), FakeStripe() as stripe:
        return LambdaRecording(template, stripe)


def needs(operation, request):
    """The (action, resource, suffix) of each check that IAM makes of one call."""
    match operation, request:
        case "TransactWriteItems", {"TransactItems": actions}:
            return [
                (f"dynamodb:{IN_A_TRANSACTION[verb]}", each["TableName"], "")
                for action in actions
                for verb, each in action.items()
            ]
        case (("BatchGetItem" | "BatchWriteItem"), {"RequestItems": tables}):
            return [(f"dynamodb:{operation}", table, "") for table in tables]
        case _, {"TableName": table, "IndexName": index}:
            return [(f"dynamodb:{operation}", table, f"/index/{index}")]
        case _, {"TableName": table}:
            return [(f"dynamodb:{operation}", table, "")]
        case _, {"QueueUrl": queue}:
            return [(f"sqs:{operation.removesuffix('Batch')}", queue, "")]
        case _, {"SecretId": secret}:
            return [(f"secretsmanager:{operation}", secret, "")]
        case "GetParameter", {"Name": name}:
            return [("ssm:GetParameter", PARAMETERS, name)]
    raise AssertionError(f"{operation} is a new kind of call. Say here what IAM asks of it.")


def deployed_names(emulated, deployed):
    """Each resource on the emulator -> the one that the same setting names in the template."""
    names = {}
    for setting, value in emulated.items():
        if isinstance(value, dict):
            names |= deployed_names(value, deployed[setting])
        elif setting in deployed:
            names[value] = deployed[setting]
    return names


def used(recording, name):
    names = deployed_names(recording.stepper.settings.to_dict(), recording.template.settings(name))
    by_code = {
        (action, names.get(resource, resource) + suffix)
        for call in recording.calls[name]
        for action, resource, suffix in needs(*call)
    }
    assert by_code
    logging = {
        (f"logs:{action}", f"<Functions{name}Logs>")
        for action in ("CreateLogStream", "PutLogEvents")
    }
    return by_code | logging | POLLING.get(name, set())


def granted(recording, name):
    policy = recording.template[f"Functions{name}RoleDefaultPolicy"]["PolicyDocument"]
    for statement in policy["Statement"]:  # the only kind that a comparison of sets can judge
        assert (statement["Effect"], *sorted(statement)) == (
            "Allow",
            "Action",
            "Effect",
            "Resource",
        )
    grants = recording.template.grants(name)
    return {(action, resource) for resource, actions in grants.items() for action in actions}


def test_the_recording_takes_in_every_lambda(recording):
    deployed = {short(name) for name in recording.template.resources("Lambda::Function")}
    assert deployed == {f"Functions{name}" for name in LAMBDAS}


@pytest.mark.parametrize("name", LAMBDAS)
def test_each_call_is_allowed_by_the_lambdas_own_role(recording, name):
    assert used(recording, name) - granted(recording, name) == set()


@pytest.mark.parametrize("name", LAMBDAS)
def test_no_grant_goes_unused(recording, name):
    assert granted(recording, name) - used(recording, name) == set()


def emitted(recording):
    """What CloudWatch would make of the log lines: (name, dimensions) -> units."""
    units = defaultdict(set)
    for line in map(json.loads, recording.lines):
        for directive in line.get("_aws", {}).get("CloudWatchMetrics", []):
            assert directive["Namespace"] == NAMESPACE
            assert isinstance(line["_aws"]["Timestamp"], int)
            for metric in directive["Metrics"]:
                assert {type(value) for value in line[metric["Name"]]} <= {int, float}
                for names in directive["Dimensions"]:
                    dimensions = frozenset((name, line[name]) for name in names)
                    units[metric["Name"], dimensions].add(metric["Unit"])
    return dict(units)


def graphed(template):
    """Each of our lines on the dashboard, as its axis, its metric and its options."""
    for widget in json.loads(text(template["Overview"]["DashboardBody"]))["widgets"]:
        about = widget["properties"]
        for line in about.get("metrics", []):
            if line[0] == NAMESPACE:
                options = line[-1] if isinstance(line[-1], dict) else {}
                name, *pairs = (part for part in line[1:] if isinstance(part, str))
                dimensions = frozenset(zip(pairs[::2], pairs[1::2], strict=True))
                axis = (about["title"], options.get("yAxis"))
                yield axis if about["view"] == "timeSeries" else None, (name, dimensions), options


def test_the_dashboard_shows_only_what_is_emitted_and_leaves_no_metric_out(recording):
    shown = {metric for _, metric, _ in graphed(recording.template)}
    assert shown - set(emitted(recording)) == set()
    assert {name for name, _ in shown} == {name for name, _ in emitted(recording)} == set(Metric)


def test_a_metric_has_one_unit_and_so_has_an_axis(recording):
    units, axes = emitted(recording), defaultdict(set)
    for axis, metric, options in graphed(recording.template):
        [unit] = units[metric]
        assert options.get("unit", unit) == unit
        if axis:
            axes[axis].add(unit)
    assert axes
    assert {axis: found for axis, found in axes.items() if len(found) > 1} == {}


def test_each_alarm_watches_an_emitted_metric_in_the_unit_of_its_threshold(recording):
    alarms = [a for a in recording.template.alarms().values() if a["Namespace"] == NAMESPACE]
    in_seconds = {Metric.OLDEST_OPEN_AGE, Metric.PAUSED_FOR}
    assert in_seconds < {alarm["MetricName"] for alarm in alarms}
    for alarm in alarms:
        name = alarm["MetricName"]
        dimensions = frozenset((each["Name"], each["Value"]) for each in alarm["Dimensions"])
        unit = alarm.get("Unit", "Seconds" if name in in_seconds else "Count")
        assert emitted(recording).get((name, dimensions)) == {unit}, name
