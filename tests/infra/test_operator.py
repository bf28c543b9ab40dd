"""`grant_operator` against what the commands do. No emulator enforces IAM."""

import re
from pathlib import Path

import pytest
from aws_cdk import Stack
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_sns as sns
from aws_cdk.aws_secretsmanager import Secret
from moto import mock_aws
from typer.main import get_command

from stripe_inbox import cli
from stripe_inbox.testing import FakeStripe
from tests.infra.operating import CommandRecording
from tests.infra.stacks import Template, add_inbox, listed, new_stack, text
from tests.infra.test_calls_and_metrics import PARAMETERS, deployed_names, needs

pytestmark = pytest.mark.slow

WITHOUT_A_STACK = {"demo", "init", "dev", "schema", "simulate", "daily-check"}  # or only for `dev`


def new_role(stack):
    return iam.Role(stack, "OnCall", assumed_by=iam.AccountRootPrincipal())


def statements(template):
    return template["OnCallDefaultPolicy"]["PolicyDocument"]["Statement"]


def granted(template):
    assert {each["Effect"] for each in statements(template)} == {"Allow"}
    return {
        (action, text(resource), *each.get("Condition", {}).get("StringEquals", {}).items())
        for each in statements(template)
        for action in listed(each["Action"])
        for resource in listed(each["Resource"])
    }


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    stack = new_stack()
    inbox = add_inbox(
        stack,
        handlers="tests.infra.operating:app",
        source=Path(__file__).parents[2],
        secrets={"db": Secret(stack, "Db"), "mailer": Secret(stack, "Mailer")},
        alarm_topic=sns.Topic(stack, "Pager", master_key=kms.Key(stack, "PagerKey")),
        audit_endpoint=True,
    )
    inbox.grant_operator(new_role(stack))
    with mock_aws(), FakeStripe() as stripe:
        return CommandRecording(Template(stack), stripe, tmp_path_factory.mktemp("operator"))


def asked_by_iam(service, operation, request, names):
    action = f"{service}:{operation}"
    match action, request:
        case "sts:GetCallerIdentity", _:
            return []  # anyone may
        case "lambda:GetAccountSettings", _:
            return [(action, "*")]
        case "ssm:GetParametersByPath", {"Path": path}:
            return [(action, PARAMETERS + path)]
        case "cloudwatch:PutMetricData", {"Namespace": namespace}:
            return [(action, "*", ("cloudwatch:namespace", namespace))]
        case "cloudwatch:DescribeAlarms", {"AlarmNames": alarms}:
            return [(action, alarm) for alarm in alarms]
        case _, {"TopicArn": resource} | {"KeyId": resource}:
            return [(action, names[resource])]
    return [(each, names[name] + suffix) for each, name, suffix in needs(operation, request)]


def used(recording):
    names = deployed_names(recording.emulated, recording.deployed) | recording.names
    return {each for call in recording.calls for each in asked_by_iam(*call, names)}


def commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name


def test_the_recording_takes_in_every_command_and_every_client_that_they_make(recording):
    not_run = {
        name.partition(" ")[0] if name.startswith("simulate ") else name
        for name in commands(get_command(cli.app))
        if not any(f"{line} ".startswith(f"{name} ") for line in recording.commands)
    }
    assert not_run == WITHOUT_A_STACK
    source = "".join(file.read_text() for file in Path(cli.__file__).parent.rglob("*.py"))
    made = set(re.findall(r'\.client\(\s*"([\w-]+)"', source))
    assert made - {service for service, *_ in recording.calls} == set()


def test_each_call_is_allowed(recording):
    assert used(recording) - granted(recording.template) == set()


def test_no_grant_goes_unused(recording):
    assert granted(recording.template) - used(recording) == set()


def test_a_role_in_another_stack_may_use_the_inboxs_key():
    stack = new_stack()
    inbox = add_inbox(stack, encryption_key=kms.Key(stack, "Key"))
    people = Stack(stack.node.root, "People")
    inbox.grant_operator(new_role(people))
    actions = {action for each in statements(Template(people)) for action in listed(each["Action"])}
    assert {each for each in actions if "kms:" in each} == {"kms:Decrypt", "kms:GenerateDataKey"}
