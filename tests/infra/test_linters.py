"""cfn-lint and cdk-nag, as a user would run them on an app of their own."""

import json

import pytest
from aws_cdk import Validations
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_secretsmanager as secretsmanager
from cdk_nag import AwsSolutionsChecks
from cfnlint.api import ManualArgs, lint

from tests.infra.stacks import Template, add_inbox, new_stack

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def stack():
    """An inbox with the defaults, one with every option that adds something, and a user's flaws."""
    stack = new_stack()
    plain = add_inbox(stack, "Plain")
    full = add_inbox(
        stack,
        "Full",
        audit_endpoint=True,
        event_source="aws.partner/stripe.com/ed_123",
        vpc=ec2.Vpc(stack, "Vpc", max_azs=1),
        encryption_key=kms.Key(stack, "Key", enable_key_rotation=True),
        secrets={"db": secretsmanager.Secret(stack, "Db")},
    )
    full.grant_operator(iam.Role(stack, "OnCall", assumed_by=iam.AccountRootPrincipal()))
    plain.grant_operator(iam.Group(stack, "Support"))
    plain.grant_operator(iam.Role.from_role_name(stack, "Imported", "support"))
    plain.consumer.add_to_role_policy(
        iam.PolicyStatement(actions=["s3:GetObject"], resources=["*"])
    )
    return stack


@pytest.fixture(scope="module")
def template(stack):
    return Template(stack).json


def test_cdk_nag_finds_the_users_own_flaws_and_nothing_else(stack, template):
    report = AwsSolutionsChecks().validate_scope(stack)
    found = {
        (violation.rule_name.removeprefix("AwsSolutions-"), resource.construct_path)
        for violation in report.violations
        for resource in violation.violating_resources
    }
    assert found == {
        ("VPC7", "StripeInbox/Vpc/Resource"),
        ("SMG4", "StripeInbox/Db/Resource"),
        ("IAM5[Resource::*]", "StripeInbox/Plain/Functions/ConsumerRole/DefaultPolicy/Resource"),
    }


def test_each_acknowledged_rule_has_its_reason_in_the_manual(stack, pytestconfig):
    reasons = {
        rule.partition("AwsSolutions-")[2].partition("[")[0]: reason
        for construct in stack.node.find_all()
        for entry in construct.node.metadata
        if entry.type == Validations.ACKNOWLEDGED_RULES_METADATA_KEY
        for rule, reason in entry.data.items()
        if "AwsSolutions-" in rule
    }
    assert set(reasons) == {"APIG4", "SMG4", "L1", "IAM5", "SQS3"}
    manual = (pytestconfig.rootpath / "docs" / "reference" / "deploying.md").read_text()
    assert [rule for rule in reasons if not reasons[rule] or f"`{rule}`" not in manual] == []


def test_cfn_lint_finds_nothing(template):
    found = lint(json.dumps(template), config=ManualArgs(regions=["us-east-1"]))
    assert [str(each) for each in found] == []
