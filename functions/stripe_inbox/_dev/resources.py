"""An inbox's tables, queue and secrets on an emulator. What is already there is kept."""

from collections.abc import Mapping
from typing import Any, Protocol

import boto3

from stripe_inbox._core.settings import Settings
from stripe_inbox._core.tables import CONTROL, INBOX, KEYS, Table

UNSET = "unset"  # stands for the generated placeholder in a new stack's secrets


class HasTables(Protocol):
    @property
    def tables(self) -> Mapping[str, Table]: ...


def provision(
    session: boto3.Session,
    app: HasTables,
    *,
    name: str,
    handlers: str,
    visibility_seconds: int,
    secrets: Mapping[str, str] | None = None,
    **settings: Any,
) -> Settings:
    """Create what is missing, under names that start with `name`. `secrets` are the app's own."""
    dynamodb = session.client("dynamodb")

    def table(spec: Table, prefix: str = "") -> str:
        physical_name = f"{name}-{prefix}{spec.name}".replace(":", "..")
        try:
            dynamodb.create_table(TableName=physical_name, **table_definition(spec))
        except dynamodb.exceptions.ResourceInUseException:
            _add_indexes(dynamodb, physical_name, spec)
        return physical_name

    secretsmanager = session.client("secretsmanager")

    def secret(suffix: str, value: str | None = None) -> str:
        secret_id = f"{name}/{suffix}"
        try:
            secretsmanager.create_secret(Name=secret_id, SecretString=value or UNSET)
        except secretsmanager.exceptions.ResourceExistsException:
            if value:
                secretsmanager.put_secret_value(SecretId=secret_id, SecretString=value)
        return secret_id

    queue = session.client("sqs").create_queue(
        QueueName=f"{name}.fifo",
        Attributes={"FifoQueue": "true", "VisibilityTimeout": str(visibility_seconds)},
    )
    if not settings.get("local"):  # `dev` sweeps every second
        retries = session.client("sqs").create_queue(QueueName=f"{name}-retries")
        settings["retry_queue_url"] = retries["QueueUrl"]
    return Settings(
        name=name,
        handlers=handlers,
        inbox_table=table(INBOX),
        keys_table=table(KEYS),
        control_table=table(CONTROL),
        tables={spec.name: table(spec, "app-") for spec in app.tables.values()},
        queue_url=queue["QueueUrl"],
        signing_secret_id=secret("signing-secret"),
        api_key_secret_id=secret("api-key"),
        audit_secret_id=secret("audit-password"),
        secrets={key: secret(f"app/{key}", value) for key, value in (secrets or {}).items()},
        **{"livemode": False, **settings},
    )


def _add_indexes(dynamodb: Any, name: str, spec: Table) -> None:
    """Add the indexes that a table from an earlier release lacks, as a deploy would."""
    definition = table_definition(spec)
    if wanted := definition.get("GlobalSecondaryIndexes"):
        described = dynamodb.describe_table(TableName=name)["Table"]
        present = {index["IndexName"] for index in described["GlobalSecondaryIndexes"]}
        for index in (each for each in wanted if each["IndexName"] not in present):
            dynamodb.update_table(
                TableName=name,
                AttributeDefinitions=definition["AttributeDefinitions"],
                GlobalSecondaryIndexUpdates=[{"Create": index}],
            )


def table_definition(table: Table) -> dict[str, Any]:
    types = dict.fromkeys(table.key_names, "S")
    for index in table.indexes:
        types |= {index.partition_key: "S", index.sort_key: "N"}
    definition: dict[str, Any] = {
        "BillingMode": "PAY_PER_REQUEST",
        "KeySchema": _key_schema(*table.key_names),
        "AttributeDefinitions": [
            {"AttributeName": name, "AttributeType": kind} for name, kind in types.items()
        ],
    }
    if table.indexes:
        definition["GlobalSecondaryIndexes"] = [
            {
                "IndexName": index.name,
                "KeySchema": _key_schema(index.partition_key, index.sort_key),
                "Projection": {"ProjectionType": "INCLUDE", "NonKeyAttributes": list(index.include)}
                if index.include
                else {"ProjectionType": "KEYS_ONLY"},
            }
            for index in table.indexes
        ]
    if table.streamed:
        definition["StreamSpecification"] = {"StreamEnabled": True, "StreamViewType": "NEW_IMAGE"}
    return definition


def _key_schema(*names: str) -> list[dict[str, str]]:
    kinds = zip(names, ("HASH", "RANGE"), strict=False)
    return [{"AttributeName": name, "KeyType": kind} for name, kind in kinds]
