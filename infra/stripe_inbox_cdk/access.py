"""A Lambda's role, granted call by call. The CDK's `grant_*` methods allow much more."""

from collections.abc import Sequence

from aws_cdk import Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_logs as logs
from aws_cdk import aws_secretsmanager as secretsmanager
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from stripe_inbox._core.tables import Index
from stripe_inbox_cdk import findings


class Access:
    def __init__(self, scope: Construct, id: str) -> None:
        self.role = iam.Role(scope, id, assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"))

    def table(self, table: dynamodb.ITable, *actions: str) -> None:
        self._allow("dynamodb", actions, [table.table_arn])
        self._use_key(table.encryption_key, "Decrypt")

    def query(self, table: dynamodb.ITable, *indexes: Index) -> None:
        arns = [f"{table.table_arn}/index/{index.name}" for index in indexes]
        self._allow("dynamodb", ["Query"], arns)
        self._use_key(table.encryption_key, "Decrypt")

    def read_stream(self, table: dynamodb.ITable) -> None:
        assert table.table_stream_arn
        actions = ["DescribeStream", "GetRecords", "GetShardIterator"]
        self._allow("dynamodb", actions, [table.table_stream_arn])
        self._allow("dynamodb", ["ListStreams"], ["*"])
        findings.explain_wildcard(self.role, "dynamodb:ListStreams takes no resource.")
        self._use_key(table.encryption_key, "Decrypt")

    def send(self, queue: sqs.IQueue) -> None:
        self._allow("sqs", ["SendMessage"], [queue.queue_arn])  # covers SendMessageBatch
        self._use_key(queue.encryption_master_key, "Decrypt", "GenerateDataKey")

    def receive(self, queue: sqs.IQueue) -> None:
        actions = ["ReceiveMessage", "DeleteMessage", "GetQueueAttributes"]
        self._allow("sqs", actions, [queue.queue_arn])
        self._use_key(queue.encryption_master_key, "Decrypt")

    def read_secret(self, secret: secretsmanager.ISecret) -> None:
        # A secret imported by name lacks the six random characters that end its ARN.
        arn = secret.secret_full_arn or f"{secret.secret_arn}-??????"
        self._allow("secretsmanager", ["GetSecretValue"], [arn])
        self._use_key(secret.encryption_key, "Decrypt")

    def read_parameters(self, *names: str) -> None:
        arn = Stack.of(self.role).format_arn(service="ssm", resource="parameter")
        self._allow("ssm", ["GetParameter"], [arn + name for name in names])

    def write_logs(self, group: logs.ILogGroup) -> None:
        self._allow("logs", ["CreateLogStream", "PutLogEvents"], [group.log_group_arn])

    def join_vpc(self) -> None:
        actions = [
            "AssignPrivateIpAddresses",
            "CreateNetworkInterface",
            "DeleteNetworkInterface",
            "DescribeNetworkInterfaces",
            "DescribeSubnets",
            "UnassignPrivateIpAddresses",
        ]
        self._allow("ec2", actions, ["*"])
        findings.explain_wildcard(self.role, "Lambda needs its VPC actions on every resource.")

    def _use_key(self, key: kms.IKey | None, *actions: str) -> None:
        if key:
            key.grant(self.role, *(f"kms:{action}" for action in actions))

    def _allow(self, service: str, actions: Sequence[str], resources: Sequence[str]) -> None:
        self.role.add_to_principal_policy(
            iam.PolicyStatement(
                actions=[f"{service}:{action}" for action in actions], resources=resources
            )
        )
