"""What a handler may do inside its key's transaction, and the messages that it sends."""

import json
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from stripe_inbox._core.tables import Table
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._keys.staging import Staging
from stripe_inbox.errors import StagingError

if TYPE_CHECKING:
    from psycopg import Connection


@dataclass(frozen=True)
class Message:
    key: str
    """The same on every attempt. Pass it on: only the receiver can drop a repeat."""
    body: Any = field(repr=False)
    attempt: int = 1


_MAX_MESSAGE_BYTES = 256 * 1024


class Operation:
    """Nothing here takes effect until the handler returns; then all of it does, with the key."""

    def __init__(
        self,
        key: OperationKey,
        staging: Staging,
        outbox: list[tuple[str, bytes]],
        senders: Container[str],
        connection: Callable[[], Any],
    ) -> None:
        self._key = key
        self._staging = staging
        self._outbox = outbox
        self._senders = senders
        self._connection = connection

    @property
    def idempotency_key(self) -> str:
        """The same on every run for this key. Pass it to a provider that you call directly."""
        return self._key.idempotency_key

    @property
    def sql(self) -> "Connection[Any]":
        """The Postgres connection whose transaction holds the key. Do not commit it."""
        connection: Connection[Any] = self._connection()
        return connection

    def put(self, table: Table, **arguments: Any) -> None:
        """Stage a write, with the arguments of boto3's `Table.put_item`."""
        self._staging.write("Put", table, arguments)

    def update(self, table: Table, **arguments: Any) -> None:
        """Stage a write, with the arguments of boto3's `Table.update_item`."""
        self._staging.write("Update", table, arguments)

    def delete(self, table: Table, **arguments: Any) -> None:
        """Stage a write, with the arguments of boto3's `Table.delete_item`."""
        self._staging.write("Delete", table, arguments)

    def get(self, table: Table, *, Key: Mapping[str, Any]) -> dict[str, Any] | None:  # noqa: N803
        """The stored item, without this run's staged writes, or None.

        If its existence or one of its attributes has changed by commit, the handler runs again.
        A newly added attribute goes unnoticed, so prefer `update` to a `get` and a `put`.
        """
        return self._staging.read(table, Key)

    def send(self, name: str, body: Any) -> None:
        """Stage a message for `@app.sender(name)`, which gets it after the commit."""
        if name not in self._senders:
            raise StagingError(f"There is no sender {name!r}. Add one with @app.sender({name!r}).")
        self._outbox.append((name, to_json(body, f"The message to {name!r}", _MAX_MESSAGE_BYTES)))


def to_json(value: Any, what: str, limit: int) -> bytes:
    try:
        text = json.dumps(value, separators=(",", ":"), allow_nan=False, default=_number)
    except (TypeError, ValueError) as error:
        raise StagingError(
            f"{what} is not JSON ({error}). Use dicts, lists, strings and numbers."
        ) from None
    if len(text) > limit:
        raise StagingError(f"{what} is over {limit // 1024} KB. Use ids in place of whole objects.")
    return text.encode()


def _number(value: object) -> int | float:
    if isinstance(value, Decimal) and value.is_finite():  # DynamoDB and Postgres both return these
        return int(value) if value == value.to_integral_value() else float(value)
    raise TypeError(f"it holds a {type(value).__name__}")
