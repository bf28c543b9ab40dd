"""Subscription rows in DynamoDB, where they and the tracker's state are tables of the app's."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any

from stripe_inbox._clients.dynamodb import Dynamo, Item, expressions
from stripe_inbox._core.tables import Table, require_known_format
from stripe_inbox._keys.staging import Staging

ROWS = Table("subscriptions", "customer", "product")
STATES = Table("subscription-states", "customer", "id")
OWNERS = Table("subscription-owners", "owner", "customer")

_FORMAT = 2
_TOO_MANY_DIGITS = 10**38  # for a number in DynamoDB. A UUID as an integer can have 39


@dataclass(frozen=True)
class DynamoSubscriptions:
    staging: Staging
    customer: str

    def read_state(self, name: str) -> str | None:
        if (item := self.staging.read(STATES, {"customer": self.customer, "id": name})) is None:
            return None
        return _state_in(item)

    def write_state(self, name: str, state: str) -> None:
        item = {"customer": self.customer, "id": name, "format": _FORMAT, "state": state}
        self.staging.write("Put", STATES, {"Item": item})

    def read_row(self, product: str) -> dict[str, Any] | None:
        item = self.staging.read(ROWS, {"customer": self.customer, "product": product})
        return item and {"guessed": False, **item}

    def write_row(self, row: Mapping[str, Any]) -> None:
        if isinstance(row["owner"], int) and abs(row["owner"]) >= _TOO_MANY_DIGITS:
            row = {**row, "owner": str(row["owner"])}
        absent = () if row["guessed"] else ("guessed",)
        names = [name for name in row if name not in (*ROWS.key_names, *absent)]
        assignments = ", ".join(f"#{name} = :{name}" for name in names)
        update = {  # not a put, so that the user's own attributes stay
            "Key": {name: row[name] for name in ROWS.key_names},
            "UpdateExpression": f"SET {assignments}" + (" REMOVE guessed" if absent else ""),
            "ExpressionAttributeNames": {f"#{name}": name for name in names},
            "ExpressionAttributeValues": {f":{name}": row[name] for name in names},
        }
        self.staging.write("Update", ROWS, update)

    def clear_owner(self, product: str) -> None:
        update = {
            "Key": {"customer": self.customer, "product": product},
            "UpdateExpression": "SET #owner = :owner",
            "ExpressionAttributeNames": {"#owner": "owner"},
            "ExpressionAttributeValues": {":owner": None},
        }
        self.staging.write("Update", ROWS, update)

    def index_owners(self, before: Set[str], after: Set[str]) -> None:
        if not self.staging.has(OWNERS):  # the app has no `owner=` any more
            return
        for owner in sorted(before ^ after):
            key = {"owner": owner, "customer": self.customer}
            if owner in after:
                self.staging.write("Put", OWNERS, {"Item": key})
            else:
                self.staging.write("Delete", OWNERS, {"Key": key})


def search_states(dynamo: Dynamo, table: str, text: str) -> dict[str, dict[str, str]]:
    """Scan the table for the states that contain `text`, as `{customer: {name: state}}`."""
    anywhere = " OR ".join(f"contains(#{name}, :text)" for name in ("customer", "id", "state"))
    found: dict[str, dict[str, str]] = {}
    for item in dynamo.scan(table, expressions({"text": text}, FilterExpression=anywhere)):
        found.setdefault(item["customer"], {})[item["id"]] = _state_in(item)
    return found


def states_of(dynamo: Dynamo, table: str, customers: Mapping[str, str]) -> dict[str, str]:
    """The tracker's state of each subscription that has one, given the customer of each."""
    keys = [{"customer": customer, "id": each} for each, customer in customers.items()]
    return {item["id"]: _state_in(item) for item in dynamo.get_each(table, keys)}


def products_of(dynamo: Dynamo, table: str, customer: str) -> list[str]:
    request = expressions({"customer": customer}, KeyConditionExpression="#customer = :customer")
    paginator = dynamo.client.get_paginator("query")
    pages = paginator.paginate(TableName=table, ConsistentRead=True, **request)
    return [item["product"]["S"] for page in pages for item in page["Items"]]


def _state_in(item: Item) -> str:
    require_known_format(int(item["format"]), _FORMAT)
    return str(item["state"])
