"""DynamoDB's wire format, and the retries that botocore leaves to us."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import count
from random import Random
from typing import TYPE_CHECKING, Any, TypeVar

from boto3.dynamodb.types import TypeDeserializer, TypeSerializer
from botocore.exceptions import ClientError

from stripe_inbox._clients import error_code
from stripe_inbox._core.clock import Clock
from stripe_inbox._core.outside import allowing_outside_writes

if TYPE_CHECKING:
    from mypy_boto3_dynamodb import DynamoDBClient

Item = dict[str, Any]
Request = dict[str, Any]
T = TypeVar("T")

_BATCH = 100  # BatchGetItem's limit
_FIRST_PAUSE = 0.01  # seconds; all the pauses together stay under 0.7
_PASSING_REASONS = {"TransactionConflict", "ThrottlingError", "ProvisionedThroughputExceeded"}
_PASSING_CODES = {"TransactionConflictException", "TransactionInProgressException"}

_serialize = TypeSerializer().serialize
_deserialize = TypeDeserializer().deserialize


def to_wire(item: Mapping[str, Any]) -> Item:
    return {name: _wire_value(value) for name, value in item.items()}


def _wire_value(value: Any) -> Any:
    # Most values are one of these two, and boto3 takes ten times as long over them.
    if type(value) is str:
        return {"S": value}
    if type(value) is int and value.bit_length() < 64:
        return {"N": str(value)}
    return _serialize(_without_floats(value))


def from_wire(item: Mapping[str, Any]) -> Item:
    return {name: _deserialize(value) for name, value in item.items()}


def _without_floats(value: Any) -> Any:
    """boto3 refuses floats, and Stripe's objects hold some (`percent_off`)."""
    if isinstance(value, float):
        return Decimal(repr(value))
    if isinstance(value, dict):
        return {name: _without_floats(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_without_floats(each) for each in value]
    return value


def present(**values: Any) -> Item:
    """The values that are not None."""
    return {name: value for name, value in values.items() if value is not None}


def expressions(
    values: Mapping[str, Any], names: Mapping[str, str] | None = None, **texts: str
) -> Request:
    """Request fields for expressions in which `#a` is the attribute a, and `:b` is values["b"]."""
    text = " ".join(texts.values())
    aliases = {f"#{name}": (names or {}).get(name, name) for name in re.findall(r"#(\w+)", text)}
    used = {f":{name}": values[name] for name in re.findall(r":(\w+)", text)}
    return texts | present(
        ExpressionAttributeNames=aliases or None, ExpressionAttributeValues=to_wire(used) or None
    )


class Refused(Exception):  # noqa: N818
    """A write's condition was false. `items` holds what each refused action found there."""

    def __init__(self, items: dict[int, Item]) -> None:
        super().__init__()
        self.items = items

    @property
    def item(self) -> Item:
        return self.items[0]


@dataclass(frozen=True)
class Dynamo:
    """A DynamoDB client with consistent reads, whose writes raise `Refused` on a false condition.

    A conflict between transactions is retried here, and is never taken for a refusal.
    """

    client: "DynamoDBClient"
    clock: Clock
    random: Random
    tries: int = 7

    def put(self, request: Request) -> None:
        self._write(lambda: self.client.put_item(**_showing_refusals(request)))

    def update(self, request: Request) -> Item:
        reply = self._write(lambda: self.client.update_item(**_showing_refusals(request)))
        return from_wire(reply.get("Attributes", {}))

    def delete(self, request: Request) -> None:
        self._write(lambda: self.client.delete_item(**request))

    def transact(self, actions: list[Request]) -> None:
        items: Any = [
            {verb: _showing_refusals(request) for verb, request in action.items()}
            for action in actions
        ]
        self._write(lambda: self.client.transact_write_items(TransactItems=items))

    def get(self, table: str, key: Mapping[str, Any]) -> Item | None:
        reply = self.client.get_item(TableName=table, Key=to_wire(key), ConsistentRead=True)
        return from_wire(reply["Item"]) if "Item" in reply else None

    def get_many(
        self, table: str, ids: Iterable[str], attributes: Sequence[str] = ()
    ) -> dict[str, Item]:
        """Those of the items that exist, by id: whole, or only these attributes."""
        keys = [{"id": each} for each in dict.fromkeys(ids)]
        return {item["id"]: item for item in self.get_each(table, keys, attributes)}

    def get_each(
        self, table: str, keys: Sequence[Item], attributes: Sequence[str] = ()
    ) -> Iterator[Item]:
        """The items that exist under these distinct keys, in any order."""
        projection = ", ".join(f"#{name}" for name in attributes)
        options = expressions({}, ProjectionExpression=projection) if attributes else {}
        for start in range(0, len(keys), _BATCH):
            batch = [to_wire(key) for key in keys[start : start + _BATCH]]
            wanted: Any = {table: {"Keys": batch, "ConsistentRead": True, **options}}
            for tries in count():
                reply = self.client.batch_get_item(RequestItems=wanted)
                yield from map(from_wire, reply["Responses"].get(table, []))
                if not (wanted := reply.get("UnprocessedKeys")):
                    break
                self.pause(tries)

    def scan(self, table: str, request: Request) -> Iterator[Item]:
        pages = self.client.get_paginator("scan").paginate(
            TableName=table, ConsistentRead=True, **request
        )
        return (from_wire(item) for page in pages for item in page["Items"])

    def pause(self, tries: int) -> None:
        """Sleep for a random time, whose limit doubles with `tries`."""
        self.clock.sleep(self.random.uniform(0, _FIRST_PAUSE * (1 << min(tries, 7))))

    def _write(self, call: Callable[[], T]) -> T:
        tries = 0
        while True:
            try:
                with allowing_outside_writes():  # the Stripe budget is written during a handler
                    return call()
            except ClientError as error:
                if refused := _refusals(error):
                    raise Refused(refused) from None
                if not _will_pass(error) or tries + 1 >= self.tries:
                    raise
            self.pause(tries)
            tries += 1


def _showing_refusals(request: Request) -> Request:
    return request | {"ReturnValuesOnConditionCheckFailure": "ALL_OLD"}


def _reasons(error: ClientError) -> list[Any]:
    response: Mapping[str, Any] = error.response
    return list(response.get("CancellationReasons", []))


def _refusals(error: ClientError) -> dict[int, Item]:
    if error_code(error) == "ConditionalCheckFailedException":
        response: Mapping[str, Any] = error.response
        return {0: from_wire(response.get("Item", {}))}
    return {
        place: from_wire(reason.get("Item", {}))
        for place, reason in enumerate(_reasons(error))
        if reason.get("Code") == "ConditionalCheckFailed"
    }


def invalid_actions(error: ClientError) -> dict[int, str]:
    """Why DynamoDB could not apply an action, by its place. The error's own text leaves it out."""
    return {
        place: reason.get("Message", "")
        for place, reason in enumerate(_reasons(error))
        if reason.get("Code") == "ValidationError"
    }


def _will_pass(error: ClientError) -> bool:
    """Whether the error is a conflict or throttling, which another try may get past."""
    reasons = {reason.get("Code", "None") for reason in _reasons(error)} - {"None"}
    return error_code(error) in _PASSING_CODES or (bool(reasons) and reasons <= _PASSING_REASONS)
