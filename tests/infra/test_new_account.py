"""What a first deploy needs, on an account with AWS's lowest limits."""

import json
from fnmatch import fnmatch

import pytest
from aws_cdk import CfnParameter, assertions

from stripe_inbox.errors import ConfigurationError
from tests.infra.stacks import add_inbox, listed, new_stack, short, synthesize

pytestmark = pytest.mark.slow


def test_no_function_has_over_512_mb_unless_the_consumer_is_given_more():
    template = synthesize(memory=2048, audit_endpoint=True)
    sizes = {each["Handler"]: each["MemorySize"] for each in template.all("Lambda::Function")}
    assert sizes.pop("stripe_inbox.lambdas.consumer.handler") == 2048
    assert set(sizes.values()) == {512}


def test_the_stage_is_the_same_with_and_without_the_audit_routes(starter, audited):
    """API Gateway keeps a removed route's settings, and then refuses to update the stage."""
    assert starter.resources("ApiGatewayV2::Stage") == audited.resources("ApiGatewayV2::Stage")
    assert list(audited["ApiStage"]["RouteSettings"]) == ["POST /webhook"]


def test_nothing_in_the_stack_may_delete_a_table_or_lift_its_protection(audited):
    allowed = {
        action
        for policy in audited.all("IAM::Policy")
        for statement in policy["PolicyDocument"]["Statement"]
        for action in listed(statement["Action"])
    }
    assert "dynamodb:PutItem" in allowed
    for forbidden in ("dynamodb:DeleteTable", "dynamodb:UpdateTable"):
        assert [each for each in allowed if fnmatch(forbidden, each)] == []
    for role in audited.all("IAM::Role"):
        assert not role.keys() & {"Policies", "ManagedPolicyArns"}


def test_variables_are_measured_as_lambda_will_get_them(starter):
    secret = "arn:aws:secretsmanager:ap-southeast-2:111111111111:secret:{}-aB3dE6gH9jK2-aB3dE6"
    names = {
        "DynamoDB::Table": "StripeInbox-{}-1A2B3C4D5E6F7",
        "SQS::Queue": "https://sqs.ap-southeast-2.amazonaws.com/111111111111/" + "q" * 80,
        "SecretsManager::Secret": secret,
    }
    settings = json.dumps(starter.settings("Consumer"), separators=(",", ":"))
    for kind, shape in names.items():
        for name in starter.resources(kind):
            settings = settings.replace(f"<{short(name)}>", shape.format(name))
    variables = {"A": "", "STRIPE_INBOX_SETTINGS": settings}
    room = 4096 - len(json.dumps(variables, separators=(",", ":")))

    add_inbox(environment={"A": "x" * (room - 200)})
    for too_long in ("x" * (room + 1), "é" * (room // 2 + 1)):
        with pytest.raises(ConfigurationError, match="Lambda takes 4,096"):
            add_inbox(environment={"A": too_long})


def test_values_of_unknown_length_near_the_limit_are_a_warning():
    stack = new_stack()
    later = CfnParameter(stack, "Later").value_as_string
    add_inbox(stack, environment={"A": "x" * 2100, "B": later * 3})
    warning = assertions.Match.string_like_regexp("plus 3 values")
    assertions.Annotations.from_stack(stack).has_warning("*", warning)
