"""The tables. Their construct ids are permanent: a new id is a new, empty table."""

from collections.abc import Mapping

from aws_cdk import CfnResource, RemovalPolicy, Stack, Token
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_kms as kms
from constructs import Construct

from stripe_inbox._core.tables import CONTROL, INBOX, KEYS, Table

_LONGEST_STACK_NAME = 128


class StackTables(Construct):
    def __init__(
        self,
        scope: Construct,
        id: str,
        declared: Mapping[str, Table],
        bound: Mapping[str, dynamodb.ITable],
        key: kms.IKey | None,
    ) -> None:
        super().__init__(scope, id)
        self.key = key
        self._created: list[dynamodb.Table] = []
        self.inbox = self._create("Inbox", INBOX)
        self.keys = self._create("Keys", KEYS)
        self.control = self._create("Control", CONTROL)
        self.of_app: dict[str, dynamodb.ITable] = {
            name: bound[name] if name in bound else self._create(f"App-{name}", table)
            for name, table in declared.items()
        }

    @property
    def longest_names(self) -> dict[str, int]:
        """The most characters that CloudFormation may put in place of each table's name."""
        stack = Stack.of(self).stack_name
        prefix = _LONGEST_STACK_NAME if Token.is_unresolved(stack) else len(stack)
        return {
            table.table_name: prefix + len(_logical_id(table)) + len("--1A2B3C4D5E6F7")
            for table in self._created
        }

    def _create(self, id: str, spec: Table) -> dynamodb.Table:
        encryption = dynamodb.TableEncryption
        table = dynamodb.Table(
            self,
            id,
            partition_key=_string(spec.partition_key),
            sort_key=_string(spec.sort_key) if spec.sort_key else None,
            time_to_live_attribute=spec.ttl_attribute,
            stream=dynamodb.StreamViewType.NEW_IMAGE if spec.streamed else None,
            billing_mode=dynamodb.BillingMode.PAY_PER_REQUEST,
            encryption=encryption.CUSTOMER_MANAGED if self.key else encryption.AWS_MANAGED,
            encryption_key=self.key,
            point_in_time_recovery_specification=dynamodb.PointInTimeRecoverySpecification(
                point_in_time_recovery_enabled=True
            ),
            deletion_protection=True,
            removal_policy=RemovalPolicy.RETAIN,
        )
        projection = dynamodb.ProjectionType
        for index in spec.indexes:
            table.add_global_secondary_index(
                index_name=index.name,
                partition_key=_string(index.partition_key),
                sort_key=_number(index.sort_key),
                projection_type=projection.INCLUDE if index.include else projection.KEYS_ONLY,
                non_key_attributes=list(index.include) or None,
            )
        self._created.append(table)
        return table


def _logical_id(table: dynamodb.Table) -> str:
    resource = table.node.default_child
    assert isinstance(resource, CfnResource)
    return str(Stack.of(table).resolve(resource.logical_id))


def _string(name: str) -> dynamodb.Attribute:
    return dynamodb.Attribute(name=name, type=dynamodb.AttributeType.STRING)


def _number(name: str) -> dynamodb.Attribute:
    return dynamodb.Attribute(name=name, type=dynamodb.AttributeType.NUMBER)
