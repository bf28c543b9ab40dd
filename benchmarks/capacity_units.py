"""DynamoDB's published rules for the size of an item, and for what a call is billed."""

from base64 import b64decode
from collections.abc import Iterable, Mapping
from math import ceil
from typing import Any

from stripe_inbox._core.tables import Index, Table

Item = Mapping[str, Any]  # in wire format; empty when there is none

STORAGE_OVERHEAD = 100  # bytes, for each item and each index entry


def size(item: Item) -> int:
    return sum(len(name.encode()) + _value_size(value) for name, value in item.items())


def write_units(before: Item, after: Item) -> int:
    """Also what a write costs when its condition fails. A transaction costs double."""
    return max(1, ceil(max(size(before), size(after)) / 1024))


def read_units(items: Iterable[Item], is_consistent: bool) -> float:
    """Of one get, or one page of a query. Finding nothing costs as much as a small item."""
    return max(1, ceil(sum(map(size, items)) / 4096)) * (1 if is_consistent else 0.5)


def index_entry(table: Table, index: Index, item: Item) -> Item:
    if index.partition_key not in item or index.sort_key not in item:
        return {}
    names = (*table.key_names, index.partition_key, index.sort_key, *index.include)
    return {name: item[name] for name in names if name in item}


def index_units(table: Table, before: Item, after: Item) -> int:
    units = 0
    for index in table.indexes:
        old, new = index_entry(table, index, before), index_entry(table, index, after)
        keys = (index.partition_key, index.sort_key)
        if old and new and any(old[key] != new[key] for key in keys):
            units += write_units(old, {}) + write_units({}, new)  # a move is a delete and a put
        elif old != new:
            units += write_units(old, new)
    return units


def _value_size(value: Mapping[str, Any]) -> int:
    [(kind, content)] = value.items()
    match kind:
        case "S":
            return len(content.encode())
        case "SS":
            return sum(len(each.encode()) for each in content)
        case "B":
            return len(b64decode(content))
        case "N":
            return 1 + ceil(len(content.replace(".", "").strip("-0")) / 2)
        case "M":
            return 3 + len(content) + size(content)
        case "L":
            return 3 + len(content) + sum(map(_value_size, content))
        case "BOOL" | "NULL":
            return 1
    raise ValueError(f"There is no rule here for the size of type {kind}.")
