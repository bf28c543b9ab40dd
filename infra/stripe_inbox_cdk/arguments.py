"""Checks of the construct's arguments. One that cannot work fails at synth, with the remedy."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import cast

from aws_cdk import Duration, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_secretsmanager as secretsmanager

from stripe_inbox._core.settings import MIN_RETENTION_DAYS, SETTINGS_VARIABLE
from stripe_inbox._core.tables import Table
from stripe_inbox.errors import ConfigurationError

_TIMEOUT_SECONDS = range(5, 901)
_CONCURRENCY = range(2, 1001)  # what an SQS event source accepts
_MEMORY_MB = range(128, 10_241)
_EVENT_SOURCE = re.compile(r"aws\.partner/stripe\.com/[A-Za-z0-9._-]{1,233}")
_STRIPE_SECRET = re.compile(r"\b(whsec|[sr]k_(live|test))_\w")
_REFUSED_VARIABLES = {
    "POWERTOOLS_IDEMPOTENCY_DISABLED": "it turns off the layer that commits each operation once",
    SETTINGS_VARIABLE: "the construct sets it",
}


def check_flags(**flags: object) -> None:
    for name, value in flags.items():
        if not isinstance(value, bool):  # "false", from the CDK's context, is true
            raise ConfigurationError(f"{name} is {value!r}. Give True or False.")


def check_include(include: object) -> None:
    if not isinstance(include, list | tuple) or not all(isinstance(each, str) for each in include):
        raise ConfigurationError(
            f'include is {include!r}. Give a list of patterns as text, such as ["locale/**/*.mo"].'
        )


def check_timeout(timeout: object) -> None:
    seconds = _seconds("timeout", timeout, "Duration.seconds(30)")
    if seconds not in _TIMEOUT_SECONDS:
        raise ConfigurationError(
            f"timeout is {seconds:g} seconds. Give whole seconds, from {_TIMEOUT_SECONDS[0]} to "
            f"Lambda's limit of {_TIMEOUT_SECONDS[-1]}."
        )


def check_retention(retention: object) -> None:
    days = _seconds("retention", retention, "Duration.days(90)") / Duration.days(1).to_seconds()
    if days < MIN_RETENTION_DAYS or days % 1:
        raise ConfigurationError(
            f"retention is {days:g} days, and Stripe can resend an event for 30. Give whole "
            f"days, at least Duration.days({MIN_RETENTION_DAYS})."
        )


def _seconds(name: str, value: object, example: str) -> float:
    if not isinstance(value, Duration) or value.is_unresolved():
        raise ConfigurationError(
            f"{name} is {value!r}. Give a fixed aws_cdk.Duration, such as {example}."
        )
    return value.to_seconds(integral=False)


def cut_over(given: object) -> str | None:
    """`reconcile_since`, as `Settings` holds it."""
    if given is None:
        return None
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(given) if isinstance(given, str) else given
        if isinstance(moment, datetime) and moment.utcoffset() is not None:
            return moment.astimezone(UTC).isoformat(timespec="seconds")
    raise ConfigurationError(
        f"reconcile_since is {given!r}. Give a time with its zone, as a datetime or as text such "
        'as "2026-03-01T09:00:00Z".'
    )


def max_concurrency(limit: object, *, uses_postgres: bool) -> int:
    if limit is None:
        # 200 keep up with 1,000 events a second, even with the repeats that a backlog brings.
        # With Postgres each holds a connection, and a small database has fewer than a hundred.
        return 20 if uses_postgres else 200
    if not isinstance(limit, int) or limit not in _CONCURRENCY:
        raise ConfigurationError(
            f"max_concurrency is {limit!r}. Give a whole number from {_CONCURRENCY[0]} to "
            f"{_CONCURRENCY[-1]}. To run no handlers at all, use `stripe-inbox pause`."
        )
    return limit


def check_memory(memory: object) -> None:
    if not isinstance(memory, int) or memory not in _MEMORY_MB:
        raise ConfigurationError(
            f"memory is {memory!r}. Give whole megabytes, from {_MEMORY_MB[0]} to {_MEMORY_MB[-1]}."
        )


def check_event_source(name: object) -> None:
    if name is not None and not (isinstance(name, str) and _EVENT_SOURCE.fullmatch(name)):
        raise ConfigurationError(
            f"event_source is {name!r}. Give the name of Stripe's partner source as plain text, "
            'such as "aws.partner/stripe.com/ed_123". `stripe-inbox setup --eventbridge` prints it.'
        )


def check_environment(environment: Mapping[str, object]) -> None:
    for name, value in environment.items():
        if name in _REFUSED_VARIABLES:
            raise ConfigurationError(f"Remove {name} from environment: {_REFUSED_VARIABLES[name]}.")
        if not isinstance(value, str):
            raise ConfigurationError(
                f"environment[{name!r}] is of type {type(value).__name__}. Give a string."
            )
        if _STRIPE_SECRET.search(value):
            raise ConfigurationError(
                f"environment[{name!r}] holds a Stripe secret, which would be readable in the "
                "template. Keep it in Secrets Manager, and pass that in secrets=."
            )


def check_secrets(secrets: Mapping[str, object]) -> None:
    for name, secret in secrets.items():
        if not hasattr(secret, "secret_arn"):
            # Not echoed: it may be the secret's value.
            raise ConfigurationError(
                f"secrets[{name!r}] is of type {type(secret).__name__}. Give an ISecret, such as "
                "Secret.from_secret_name_v2(...)."
            )
        if _has_partial_arn(cast("secretsmanager.ISecret", secret)):
            raise ConfigurationError(
                f"secrets[{name!r}] was imported by a partial ARN, which Secrets Manager can "
                "misread. Use Secret.from_secret_complete_arn(...) or from_secret_name_v2(...)."
            )


def _has_partial_arn(secret: secretsmanager.ISecret) -> bool:
    """Whether the secret was imported by a partial ARN.

    With no full ARN a secret is read by name, so that name must lead to the same ARN.
    """
    stack = Stack.of(secret)
    by_name = stack.format_arn(service="secretsmanager", resource=f"secret:{secret.secret_name}")
    return not secret.secret_full_arn and stack.resolve(secret.secret_arn) != stack.resolve(by_name)


def check_encryption_key(key: object) -> None:
    # A grant on an imported alias does nothing: the deploy would succeed, and every write fail.
    if key is not None and (hasattr(key, "alias_name") or not hasattr(key, "key_arn")):
        raise ConfigurationError(
            "encryption_key is not a KMS key; an alias or an ARN will not do. Give a kms.Key, "
            "Key.from_key_arn(...) or Key.from_lookup(alias_name=...)."
        )


def check_databases(wanted: Mapping[str, str | None], secrets: Mapping[str, object]) -> None:
    for operation, name in wanted.items():
        if name is not None and name not in secrets:
            raise ConfigurationError(
                f"The operation {operation!r} reads its database from the secret {name!r}, and "
                f"secrets= has {sorted(secrets)}. Add secrets={{{name!r}: ...}}."
            )


def check_vpc(vpc: ec2.IVpc | None) -> None:
    if vpc is not None and not (vpc.private_subnets or vpc.isolated_subnets):
        raise ConfigurationError(
            "vpc has only public subnets, from which a Lambda cannot reach DynamoDB or Stripe. "
            "Add private subnets with a NAT gateway, or leave vpc out."
        )


def check_tables(bound: Mapping[str, dynamodb.ITable], declared: Mapping[str, Table]) -> None:
    for name, table in bound.items():
        if name not in declared:
            raise ConfigurationError(
                f"tables binds {name!r}, but the app declares {sorted(declared) or 'no tables'}. "
                f"Correct the name, or add app.table({name!r}, ...)."
            )
        if not hasattr(table, "table_arn"):
            raise ConfigurationError(
                f"tables[{name!r}] is {table!r}. Give an ITable, such as "
                "Table.from_table_name(...)."
            )
        actual = _keys_of(table)
        expected = [f"{key} (S)" for key in declared[name].key_names]
        if actual is not None and actual != expected:
            raise ConfigurationError(
                f"tables[{name!r}] has the keys {', '.join(actual)}, but the app declares "
                f"{', '.join(expected)}. Make app.table({name!r}, ...) agree, or bind a table "
                "with those string keys."
            )


def _keys_of(table: dynamodb.ITable) -> list[str] | None:
    """The table's keys and their types. None if it is imported, as the CDK does not know them."""
    resource = table.node.default_child
    if not isinstance(resource, dynamodb.CfnTable | dynamodb.CfnGlobalTable):
        return None
    resolve = Stack.of(resource).resolve
    types = {
        each["attributeName"]: each["attributeType"]
        for each in resolve(resource.attribute_definitions)
    }
    keys = sorted(resolve(resource.key_schema), key=lambda key: key["keyType"] != "HASH")
    return [f"{key['attributeName']} ({types[key['attributeName']]})" for key in keys]
