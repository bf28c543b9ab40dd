"""A handler's DynamoDB reads and writes, held until they can commit with the key."""

import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NoReturn

from boto3.dynamodb.conditions import ConditionBase, ConditionExpressionBuilder

from stripe_inbox._clients.dynamodb import Dynamo, Item, Request, from_wire, present, to_wire
from stripe_inbox._core.tables import Table
from stripe_inbox.errors import Reject, StagingError

MAX_ACTIONS = 100
MAX_TRANSACTION_BYTES = 4 * 1024 * 1024
MAX_ITEM_BYTES = 400 * 1024
_MAX_EXPRESSION_BYTES = 4096
_MAX_COMPARISONS = 140  # with their ANDs, under DynamoDB's 300 operators

_CONDITIONS = {"ConditionExpression", "ExpressionAttributeNames", "ExpressionAttributeValues"}
_REQUIRED = {"Put": {"Item"}, "Update": {"Key", "UpdateExpression"}, "Delete": {"Key"}}

_CLAUSES = ("SET", "REMOVE", "ADD", "DELETE")
_ATTRIBUTE = re.compile(r"(?<![\w.:#\[])#?\w++(?!\s*\()")  # no value, function or nested name

_ItemAddress = tuple[str, tuple[str, ...]]  # physical table, key values


class _WatchedItem(dict[str, Any]):
    """An item that notes which attributes were looked for, since their absence was read too."""

    def __init__(self, item: Any = (), looked_for: set[str] | None = None) -> None:
        super().__init__(item)  # `dataclasses.asdict` builds one as it would any dict
        self._looked_for = set() if looked_for is None else looked_for

    def copy(self) -> "_WatchedItem":
        return _WatchedItem(self, self._looked_for)

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> "_WatchedItem":
        return _WatchedItem(deepcopy(dict(self), memo), self._looked_for)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __contains__(self, name: object) -> bool:
        self._looked_for.add(str(name))
        return super().__contains__(name)

    def __missing__(self, name: str) -> NoReturn:
        self._looked_for.add(name)
        raise KeyError(name)

    def get(self, name: str, default: Any = None, /) -> Any:
        self._looked_for.add(name)
        return super().get(name, default)

    def pop(self, name: str, /, *default: Any) -> Any:
        self._looked_for.add(name)
        return super().pop(name, *default)

    def setdefault(self, name: str, default: Any = None, /) -> Any:
        self._looked_for.add(name)
        return super().setdefault(name, default)


@dataclass
class StagedItem:
    """All that one run does to one item: DynamoDB allows a single action for it."""

    table: Table
    physical_name: str
    key: Item
    write: tuple[str, Request] | None = None
    was_read: bool = False
    seen: Item | None = None  # in wire format
    looked_for: set[str] = field(default_factory=set)

    @property
    def absent(self) -> list[str]:
        """The attributes that the item lacked, and that the handler looked for or writes."""
        if self.seen is None:
            return [self.table.partition_key]
        return sorted((self.looked_for | self._written) - self.seen.keys() - {""})

    @property
    def has_unguarded_reads(self) -> bool:
        return self.was_read and self._guarded_absent() != self.absent

    @property
    def _written(self) -> set[str]:
        return _attributes_in(self.write[1]) if self.write else set()

    def has_changed(self, found: Item) -> bool:
        """Whether the item that a refused commit found differs from what the handler read."""
        if not self.was_read:
            return False
        seen = from_wire(self.seen or {})
        has_gained = any(name in found for name in self.absent)
        return has_gained or any(n not in found or found[n] != v for n, v in seen.items())

    def action(self) -> Request:
        """The item's action in the transaction, on condition that what was read still stands."""
        verb, request = self.write or ("ConditionCheck", {"Key": to_wire(self.key)})
        if verb == "Put" and self.seen:
            request = self._as_update(request, self.seen)
            verb = "Update" if "UpdateExpression" in request else "ConditionCheck"
        request = request | {"TableName": self.physical_name}
        return {verb: self._guarded(request) if self.was_read else request}

    def _as_update(self, put: Request, seen: Item) -> Request:
        """Turn a put of an item that was read into an update of what the handler changed.

        A put would erase any attribute that another writer has added since the read.
        """
        rest = dict(put)
        item = rest.pop("Item")
        changed = [name for name, value in item.items() if seen.get(name) != value]
        names = {f"#_p{n}": name for n, name in enumerate([*changed, *sorted(seen.keys() - item)])}
        values = {f":_p{n}": item[name] for n, name in enumerate(changed)}
        clauses = {
            "SET": [f"#_p{n}=:_p{n}" for n in range(len(changed))],
            "REMOVE": list(names)[len(changed) :],
        }
        expression = " ".join(f"{verb} {','.join(each)}" for verb, each in clauses.items() if each)
        return _with_placeholders(rest, names, values) | present(
            Key=to_wire(self.key), UpdateExpression=expression or None
        )

    def _guarded(self, request: Request) -> Request:
        seen, absent = self.seen or {}, self._guarded_absent()
        if (condition := self._condition(len(absent))) is None:
            raise StagingError(
                f"An item of {self.table.name!r} has or gains {len(seen) + len(absent)} "
                "attributes, too many for op.get to guard in one condition. Keep them in one map, "
                "or use op.update with a condition of your own."
            )
        names = {f"#_{n}": name for n, name in enumerate([*seen, *absent])}
        values = {f":_{n}": value for n, value in enumerate(seen.values())}
        return _with_placeholders(request, names, values) | {"ConditionExpression": condition}

    def _guarded_absent(self) -> list[str]:
        """The absent attributes that the commit checks are still absent.

        They are all those that it writes, so that no update is lost, and as many others as fit.
        """
        absent, written = self.absent, self._written
        if self.seen is None or self._condition(len(absent)):
            return absent
        guarded = [name for name in absent if name in written]
        for name in absent:
            if name not in written and self._condition(len(guarded) + 1):
                guarded.append(name)
        return sorted(guarded)

    def _condition(self, absent: int) -> str | None:
        """The condition that what was seen is unchanged, and so many attributes are absent.

        It is None if it would be too long for DynamoDB.
        """
        seen = len(self.seen or {})
        clauses = [f"#_{n} = :_{n}" for n in range(seen)]
        clauses += [f"attribute_not_exists(#_{n})" for n in range(seen, seen + absent)]
        if own := self.write and self.write[1].get("ConditionExpression"):
            clauses.append(_parenthesized(own))
        condition = " AND ".join(clauses)
        fits = (
            seen + absent <= _MAX_COMPARISONS and len(condition.encode()) <= _MAX_EXPRESSION_BYTES
        )
        return condition if fits else None


def _with_placeholders(request: Request, names: Mapping[str, str], values: Item) -> Request:
    return request | present(
        ExpressionAttributeNames=request.get("ExpressionAttributeNames", {}) | names or None,
        ExpressionAttributeValues=request.get("ExpressionAttributeValues", {}) | values or None,
    )


def _attributes_in(request: Request) -> set[str]:
    """The top-level attributes that a put or an update names."""
    aliases = request.get("ExpressionAttributeNames", {})
    words = _ATTRIBUTE.findall(request.get("UpdateExpression", ""))
    named = {aliases.get(word, word) for word in words if word.upper() not in _CLAUSES}
    return named | set(request.get("Item", ()))


class Staging:
    """The items that one run has read or means to write. Reads go to DynamoDB, and writes wait."""

    def __init__(self, dynamo: Dynamo, physical_names: Mapping[str, str]) -> None:
        self._dynamo = dynamo
        self._physical_names = physical_names
        self._items: dict[_ItemAddress, StagedItem] = {}

    @property
    def items(self) -> list[StagedItem]:
        return [each for each in self._items.values() if each.write or each.was_read]

    def has(self, table: Table) -> bool:
        return table.name in self._physical_names

    def read(self, table: Table, key: Mapping[str, Any]) -> Item | None:
        staged = self._item(table, key, exact=True)
        if not staged.was_read:
            found = self._dynamo.get(staged.physical_name, staged.key)
            staged.seen, staged.was_read = to_wire(found) if found else None, True
        return _WatchedItem(from_wire(staged.seen), staged.looked_for) if staged.seen else None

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


_TOO_MANY_STATES = (
    "Most are the records of other payments that this one changes, which must commit together. "
    "Make the change by hand, and give the event up with `stripe-inbox close`. A Postgres store "
    "has no such limit."
)


def require_one_transaction(actions: list[Request], states: int) -> None:
    """Raise if the actions do not fit in one DynamoDB transaction.

    `states` of them are on what `billing` remembers. If those are half or more, no change to the
    handler can help, so the error is a `Reject`.
    """
    is_billing = 2 * states >= len(actions)
    error, remedy = (Reject, _TOO_MANY_STATES) if is_billing else (StagingError, "Split it.")
    if len(actions) > MAX_ACTIONS:
        raise error(
            f"This operation needs {len(actions)} actions (items read or written, messages, the "
            f"key and the event), and a DynamoDB transaction holds {MAX_ACTIONS}. {remedy}"
        )
    if size_of(actions) > MAX_TRANSACTION_BYTES:
        raise error(
            f"This operation's writes are over the 4 MB of a DynamoDB transaction. {remedy}"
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
    for name in request.keys() & {"Item", "Key"}:
        request[name] = to_wire(request[name])
    return present(
        **request,
        ExpressionAttributeNames=names or None,
        ExpressionAttributeValues=to_wire(values) or None,
    )


def _parenthesized(expression: str) -> str:
    """Put the expression in parentheses, unless it has them: DynamoDB refuses a double pair."""
    expression, depth = expression.strip(), 0
    for character in expression[:-1]:
        depth += {"(": 1, ")": -1}.get(character, 0)
        if depth == 0:
            return f"({expression})"
    return expression
