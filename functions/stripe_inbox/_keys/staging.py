"""A handler's DynamoDB reads and writes, held until they can commit with the key."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from boto3.dynamodb.conditions import ConditionBase, ConditionExpressionBuilder

from stripe_inbox._clients.dynamodb import Dynamo, Item, Request, from_wire, present, to_wire
from stripe_inbox._core.tables import Table
from stripe_inbox.errors import StagingError

MAX_ACTIONS = 100
MAX_TRANSACTION_BYTES = 4 * 1024 * 1024
MAX_ITEM_BYTES = 400 * 1024
_MAX_EXPRESSION_BYTES = 4096
_MAX_COMPARISONS = 140  # with their ANDs, under DynamoDB's 300 operators

_CONDITIONS = {"ConditionExpression", "ExpressionAttributeNames", "ExpressionAttributeValues"}
_REQUIRED = {"Put": {"Item"}, "Update": {"Key", "UpdateExpression"}, "Delete": {"Key"}}

_Address = tuple[str, tuple[str, ...]]  # physical table, key values


@dataclass
class StagedItem:
    """All that one run does to one item: DynamoDB allows a single action for it."""

    table: Table
    physical_name: str
    key: Item
    write: tuple[str, Request] | None = None
    was_read: bool = False
    seen: Item | None = None  # in wire format

    def has_changed(self, found: Item) -> bool:
        """Whether the item that a refused commit found differs from what the handler read."""
        if not self.was_read:
            return False
        if self.seen is None:
            return bool(found)
        return any(n not in found or found[n] != v for n, v in from_wire(self.seen).items())

    def action(self) -> Request:
        verb, request = self.write or ("ConditionCheck", {"Key": to_wire(self.key)})
        request = request | {"TableName": self.physical_name}
        return {verb: self._guarded(request) if self.was_read else request}

    def _guarded(self, request: Request) -> Request:
        seen = self.seen or {}
        names = {f"#_{n}": name for n, name in enumerate(seen or [self.table.partition_key])}
        values = {f":_{n}": value for n, value in enumerate(seen.values())}
        clauses = [f"#_{n} = :_{n}" for n in range(len(seen))] or ["attribute_not_exists(#_0)"]
        if own := request.get("ConditionExpression"):
            clauses.append(_parenthesized(own))
        condition = " AND ".join(clauses)
        if len(seen) > _MAX_COMPARISONS or len(condition.encode()) > _MAX_EXPRESSION_BYTES:
            raise StagingError(
                f"An item of {self.table.name!r} has {len(seen)} attributes, too many for op.get "
                "to guard in one condition. Use op.update with a condition of your own."
            )
        return request | present(
            ConditionExpression=condition,
            ExpressionAttributeNames=request.get("ExpressionAttributeNames", {}) | names,
            ExpressionAttributeValues=request.get("ExpressionAttributeValues", {}) | values or None,
        )


class Staging:
    def __init__(self, dynamo: Dynamo, physical_names: Mapping[str, str]) -> None:
        self._dynamo = dynamo
        self._physical_names = physical_names
        self._items: dict[_Address, StagedItem] = {}

    @property
    def items(self) -> list[StagedItem]:
        return [each for each in self._items.values() if each.write or each.was_read]

    def read(self, table: Table, key: Mapping[str, Any]) -> Item | None:
        staged = self._item(table, key, exact=True)
        if not staged.was_read:
            found = self._dynamo.get(staged.physical_name, staged.key)
            staged.seen, staged.was_read = to_wire(found) if found else None, True
        return from_wire(staged.seen) if staged.seen else None

    def write(self, verb: str, table: Table, arguments: Mapping[str, Any]) -> None:
        call, required = f"op.{verb.lower()}", _REQUIRED[verb]
        if missing := required - arguments.keys():
            raise StagingError(f"{call} needs {' and '.join(sorted(missing))}.")
        if unknown := arguments.keys() - required - _CONDITIONS:
            raise StagingError(
                f"{call} does not take {', '.join(sorted(unknown))}. In a transaction it takes "
                f"{', '.join(sorted(required | _CONDITIONS))}."
            )
        staged = self._item(table, arguments.get("Key", arguments.get("Item")), exact=verb != "Put")
        if staged.write:
            raise StagingError(
                f"Two writes to one item of {table.name!r}: a DynamoDB transaction allows one. "
                "Merge them into a single op.update or op.put."
            )
        try:
            request = _on_the_wire(arguments)
        except (TypeError, ArithmeticError) as error:
            raise StagingError(
                f"{call} on {table.name!r} holds a value that DynamoDB cannot store ({error}). "
                "Convert it to a string, number, bytes, list or dict."
            ) from None
        if size_of(request.get("Item", {})) > MAX_ITEM_BYTES:
            raise StagingError(
                f"An item of {table.name!r} is over DynamoDB's 400 KB. Store less in one item."
            )
        staged.write = (verb, request)

    def _item(self, table: Table, source: Any, *, exact: bool) -> StagedItem:
        if not isinstance(table, Table):
            raise StagingError(f"{table!r} is not a table. Pass what app.table(...) returned.")
        if table.name not in self._physical_names:
            raise StagingError(
                f"The table {table.name!r} is not part of this deployment. Declare it with "
                "app.table(...) at the top of the module, and deploy again."
            )
        given = source if isinstance(source, Mapping) else {}
        key: Item = {name: given.get(name) for name in table.key_names}
        for name, value in key.items():
            if not isinstance(value, str) or not value:
                raise StagingError(
                    f"The key attribute {name!r} of {table.name!r} must be a string that is not "
                    f"empty, but is {value!r}."
                )
        if exact and (extra := given.keys() - key.keys()):
            raise StagingError(
                f"The Key of {table.name!r} is {' and '.join(key)}. Remove {', '.join(extra)}."
            )
        physical_name = self._physical_names[table.name]
        address = (physical_name, tuple(key.values()))
        return self._items.setdefault(address, StagedItem(table, physical_name, key))


def require_one_transaction(actions: list[Request]) -> None:
    if len(actions) > MAX_ACTIONS:
        raise StagingError(
            f"This operation needs {len(actions)} actions (items read or written, messages, the "
            f"key and the event), and a DynamoDB transaction holds {MAX_ACTIONS}. Split it."
        )
    if size_of(actions) > MAX_TRANSACTION_BYTES:
        raise StagingError(
            "This operation's writes are over the 4 MB of a DynamoDB transaction. Split it."
        )


def size_of(value: Any) -> int:
    """A lower bound on the bytes that DynamoDB counts, so nothing that fits is refused."""
    match value:
        case {"N": str(number)} if len(value) == 1:
            return len(number.strip("-0.")) // 2
        case dict() if len(value) == 1 and value.keys() <= {"S", "B", "M", "L", "BOOL", "NULL"}:
            return size_of(*value.values())
        case dict():
            return sum(len(name) + size_of(each) for name, each in value.items())
        case list():
            return sum(map(size_of, value))
        case str():
            return len(value.encode(errors="replace"))
        case bytes() | bytearray():
            return len(value)
    return 1


def _on_the_wire(arguments: Mapping[str, Any]) -> Request:
    request = dict(arguments)
    names = dict(request.pop("ExpressionAttributeNames", None) or {})
    values = dict(request.pop("ExpressionAttributeValues", None) or {})
    if isinstance(condition := request.get("ConditionExpression"), ConditionBase):
        built = ConditionExpressionBuilder().build_expression(condition)
        built_names, built_values = (
            built.attribute_name_placeholders,
            built.attribute_value_placeholders,
        )
        if clash := (built_names.keys() & names.keys()) | (built_values.keys() & values.keys()):
            raise StagingError(f"boto3's conditions use {min(clash)}. Rename yours.")
        request["ConditionExpression"] = built.condition_expression
        names |= built_names
        values |= built_values
    for field in request.keys() & {"Item", "Key"}:
        request[field] = to_wire(request[field])
    return present(
        **request,
        ExpressionAttributeNames=names or None,
        ExpressionAttributeValues=to_wire(values) or None,
    )


def _parenthesized(expression: str) -> str:
    """DynamoDB refuses doubled parentheses, so an expression that has its own keeps them."""
    expression, depth = expression.strip(), 0
    for character in expression[:-1]:
        depth += {"(": 1, ")": -1}.get(character, 0)
        if depth == 0:
            return f"({expression})"
    return expression
