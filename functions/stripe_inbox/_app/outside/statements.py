"""Telling a write from a read, by a statement's text or by the name of a DynamoDB call."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from stripe_inbox._keys.postgres.endings import code_in

_WORD = re.compile(r"[\w$.]+")  # with its dots, so that the column `t.update` is no keyword
# A statement that starts with any word outside these three sets is taken for a write.
_TRANSACTION_CONTROL = {"abort", "begin", "commit", "end", "release", "rollback", "savepoint"}
_SESSION_CONTROL = {"close", "deallocate", "discard", "fetch", "listen", "lock", "move", "pragma"}
_SESSION_CONTROL |= {"describe", "reset", "set", "show", "start", "unlisten", "use"}
_QUERIES = {"copy", "declare", "exists", "explain", "select", "table", "values", "with"}

_ITEM_WRITES = {"BatchWriteItem", "DeleteItem", "PutItem", "TransactWriteItems", "UpdateItem"}


def write_in_sql(text: str) -> str | None:
    """The keyword with which this SQL or PartiQL writes, such as UPDATE, or None if it reads."""
    for statement in code_in(text).lower().split(";"):
        if (words := _WORD.findall(statement)) and (keyword := _write_in(words)):
            return keyword.upper()
    return None


def _write_in(words: list[str]) -> str | None:
    first = words[0]
    if first in _TRANSACTION_CONTROL or first in _SESSION_CONTROL:
        return None
    if first not in _QUERIES:
        return first
    if first == "copy" and "to" not in words:
        return first
    # A query can hold a write, as in `WITH moved AS (DELETE FROM ...) SELECT ...`.
    # An UPDATE has a SET. `FOR UPDATE` alone only locks.
    if "update" in words and "set" in words[words.index("update") :]:
        return "update"
    for word, following in pairwise(words):
        if (word, following) == ("delete", "from"):
            return word
        if following == "into":
            return word if word in ("insert", "merge") else "select into"
    return None


def write_in_dynamodb_call(name: str, parameters: Mapping[str, Any]) -> str | None:
    """What this call writes with, such as PutItem or PartiQL's UPDATE, or None if it reads."""
    if name in _ITEM_WRITES:
        return name
    requests = parameters.get("Statements") or parameters.get("TransactStatements") or [parameters]
    return next(filter(None, (write_in_sql(each.get("Statement", "")) for each in requests)), None)
