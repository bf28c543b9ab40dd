"""Permissions, granted call by call. The CDK's `grant_*` methods allow much more."""

from collections.abc import Mapping, Sequence

from aws_cdk import Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_logs as logs
from aws_cdk import aws_secretsmanager as secretsmanager
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from stripe_inbox._core.settings import parameter_path
from stripe_inbox._core.tables import Index
from stripe_inbox_cdk import findings


class Grants:
    def __init__(self, scope: Construct, grantee: iam.IGrantable) -> None:
        self._stack = Stack.of(scope)
        self._grantee = grantee

    def table(self, table: dynamodb.ITable, *actions: str) -> None:
        self.allow("dynamodb", actions, [table.table_arn])
        self.use_key(table.encryption_key, "Decrypt")

    def query(self, table: dynamodb.ITable, *indexes: Index) -> None:
        arns = [f"{table.table_arn}/index/{index.name}" for index in indexes]
        self.allow("dynamodb", ["Query"], arns)
        self.use_key(table.encryption_key, "Decrypt")

    def send(self, queue: sqs.IQueue) -> None:
        self.allow("sqs", ["SendMessage"], [queue.queue_arn])  # covers SendMessageBatch
        self.use_key(queue.encryption_master_key, "Decrypt", "GenerateDataKey")

    def receive(self, queue: sqs.IQueue) -> None:
        actions = ["ReceiveMessage", "DeleteMessage", "GetQueueAttributes"]
        self.allow("sqs", actions, [queue.queue_arn])
        self.use_key(queue.encryption_master_key, "Decrypt")

    def read_secret(self, secret: secretsmanager.ISecret) -> None:
        self.allow("secretsmanager", ["GetSecretValue"], [_arn_of(secret)])
        self.use_key(secret.encryption_key, "Decrypt")

    def write_secret(self, secret: secretsmanager.ISecret) -> None:
        self.allow("secretsmanager", ["PutSecretValue"], [_arn_of(secret)])
        self.use_key(secret.encryption_key, "Decrypt", "GenerateDataKey")

    def read_parameters(self, *names: str) -> None:
        arn = self._stack.format_arn(service="ssm", resource="parameter")
        self.allow("ssm", ["GetParameter"], [arn + name for name in names])

    def find_inboxes(self, stack_name: str) -> None:
        arn = self._stack.format_arn(service="ssm", resource="parameter")
        self.allow("ssm", ["GetParametersByPath"], [arn + parameter_path(stack_name)])

    def use_key(self, key: kms.IKey | None, *actions: str) -> None:
        if key:
            key.grant(self._grantee, *(f"kms:{action}" for action in actions))

    def allow(
        self,
        service: str,
        actions: Sequence[str],
        resources: Sequence[str],
        where: Mapping[str, str] | None = None,
    ) -> None:
        iam.Grant.add_to_principal(
            grantee=self._grantee,
            actions=[f"{service}:{action}" for action in actions],
            resource_arns=resources,
            conditions={"StringEquals": where} if where else None,
        )


class Access(Grants):
    """A Lambda's own role."""

    def __init__(self, scope: Construct, id: str) -> None:
        self.role = iam.Role(scope, id, assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"))
        super().__init__(scope, self.role)

    def read_stream(self, table: dynamodb.ITable) -> None:
        assert table.table_stream_arn
        actions = ["DescribeStream", "GetRecords", "GetShardIterator"]
        self.allow("dynamodb", actions, [table.table_stream_arn])
        self.allow("dynamodb", ["ListStreams"], ["*"])
        findings.explain_wildcard(self.role, "dynamodb:ListStreams takes no resource.")
        self.use_key(table.encryption_key, "Decrypt")

    def write_logs(self, group: logs.ILogGroup) -> None:
        self.allow("logs", ["CreateLogStream", "PutLogEvents"], [group.log_group_arn])

    def join_vpc(self) -> None:
        actions = [
            "AssignPrivateIpAddresses",
            "CreateNetworkInterface",
            "DeleteNetworkInterface",
            "DescribeNetworkInterfaces",
            "DescribeSubnets",
            "UnassignPrivateIpAddresses",
        ]
        self.allow("ec2", actions, ["*"])
        findings.explain_wildcard(self.role, "Lambda needs its VPC actions on every resource.")


def _arn_of(secret: secretsmanager.ISecret) -> str:
    # A secret imported by name lacks the six random characters that end its ARN.
    return secret.secret_full_arn or f"{secret.secret_arn}-??????"
