"""What cdk-nag and cfn-lint report of the construct, and why it is as it is.

These are the CDK's own acknowledgements and plain template metadata, so they need neither tool and
also hold when users run them on their own app. Each covers only the resources that it is about.
"""

from typing import Any

from aws_cdk import Acknowledgment, CfnResource, Validations
from aws_cdk import aws_apigatewayv2 as apigatewayv2
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from constructs import Construct

from stripe_inbox_cdk.bundling import target


def explain_routes(api: apigatewayv2.HttpApi) -> None:
    _acknowledge(
        api,
        "APIG4",
        "Stripe can send no credentials, so the webhook's Lambda verifies each signature. The "
        "audit Lambda checks its own password, as an authorizer cannot ask a browser to sign in.",
    )


def explain_secrets(secrets: Construct) -> None:
    _acknowledge(
        secrets,
        "SMG4",
        "Stripe issues the signing secret and the API key, and people hold the audit password. "
        "A value that Secrets Manager made up would be known to neither.",
    )


def explain_retry_queue(queue: Construct) -> None:
    _acknowledge(queue, "SQS3", "A hint that is lost only leaves its retry to the sweeper.")


def explain_function(function: lambda_.Function) -> None:
    _acknowledge(
        function,
        "L1",
        f"The bundle's wheels and bytecode are built for Python {target.PYTHON}, so the runtime "
        "changes with a release of stripe-inbox.",
    )
    resource = function.node.default_child
    assert isinstance(resource, CfnResource)
    resource.add_metadata(
        "cfn-lint",
        {
            "config": {"ignore_checks": ["W3005"]},
            "reason": "The CDK names the role in DependsOn, beside the policy that must be there.",
        },
    )


def explain_wildcard(role: Construct, reason: str) -> None:
    _acknowledge(role, "IAM5[Resource::*]", reason)


def explain_operator(grantee: iam.IGrantable) -> None:
    """Explain to cdk-nag the wildcards that `grant_operator` adds to a role, user or group."""
    principal: Any = grantee.grant_principal
    if Construct.is_construct(principal):
        explain_wildcard(
            principal,
            "cloudwatch:PutMetricData and lambda:GetAccountSettings take no resource. The first is "
            "limited to the namespace of stripe-inbox.",
        )


def _acknowledge(scope: Construct, rule: str, reason: str) -> None:
    Validations.of(scope).acknowledge(Acknowledgment(id=f"AwsSolutions-{rule}", reason=reason))
