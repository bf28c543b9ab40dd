"""Clears the tables away after a first deploy that failed.

`RetainExceptOnCreate` cannot: CloudFormation fails to delete a protected table, and the rollback
sticks. It would also delete a table that already has rows.
"""

from collections.abc import Sequence

from aws_cdk import Aws, CustomResource, Duration, Stack
from aws_cdk import aws_lambda as lambda_
from constructs import Construct

from stripe_inbox_cdk import findings
from stripe_inbox_cdk.access import Access
from stripe_inbox_cdk.bundling import target
from stripe_inbox_cdk.functions import DEFAULT_MEMORY_MB
from stripe_inbox_cdk.log_groups import log_group
from stripe_inbox_cdk.tables import Tables, logical_id


class Undo(Construct):
    def __init__(
        self, scope: Construct, id: str, deployed_stack: str, code: lambda_.Code, tables: Tables
    ) -> None:
        super().__init__(scope, id)
        logs, may = log_group(self, "Logs"), Access(self, "Role")
        may.write_logs(logs)
        logical_ids = [logical_id(table) for table in tables.created]
        self._allow(may, deployed_stack, logical_ids)
        may.use_key(tables.key, "Decrypt")
        function = lambda_.Function(
            self,
            "Function",
            description=f"stripe-inbox undo of a failed first deploy of {deployed_stack}",
            runtime=target.RUNTIME,
            architecture=target.ARCHITECTURE,
            code=code,
            handler="stripe_inbox.lambdas.undo.handler",
            memory_size=DEFAULT_MEMORY_MB,
            timeout=Duration.minutes(15),
            role=may.role,
            log_group=logs,
        )
        findings.explain_function(function)
        resource = CustomResource(
            self,
            "FirstDeploy",
            resource_type="Custom::StripeInboxUndo",
            service_token=function.function_arn,
            service_timeout=Duration.minutes(16),
            properties={
                "DeployedStack": deployed_stack,
                "Tables": logical_ids,
                "Control": logical_id(tables.control),
            },
        )
        for table in tables.created:  # so that no table exists without it
            table.node.add_dependency(resource)

    def _allow(self, may: Access, deployed_stack: str, logical_ids: Sequence[str]) -> None:
        """The tables come later, so they are named as CloudFormation will name them."""
        arn = Stack.of(self).format_arn
        names = [f"table/{Aws.STACK_NAME}-{each}-*" for each in logical_ids]
        actions = ["DescribeTable", "Scan", "UpdateTable", "DeleteTable"]
        tables = [arn(service="dynamodb", resource=each) for each in names]
        may.allow("dynamodb", actions, tables)
        stack = arn(service="cloudformation", resource=f"stack/{deployed_stack}/*")
        may.allow("cloudformation", ["DescribeStacks"], [stack])
        may.allow("cloudformation", ["DescribeStackEvents"], [Aws.STACK_ID])
        findings.explain_generated_names(may.role, [*tables, stack])
