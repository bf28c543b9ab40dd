"""What a handler may do inside its key's transaction, and the messages that it sends."""

import json
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from threading import RLock
from typing import TYPE_CHECKING, Any, TypeVar

from stripe_inbox._core.outside import allowing_outside_writes
from stripe_inbox._core.tables import Table
from stripe_inbox._keys import Claim
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._keys.late_use import is_user_code_running, refuse_late_use
from stripe_inbox._keys.staging import Staging
from stripe_inbox.errors import StagingError

if TYPE_CHECKING:
    from psycopg import Connection

S = TypeVar("S")


@dataclass(frozen=True)
class Message:
    """What a sender receives: one `op.send` of a handler that has committed.

    Attributes:
        key: The message's id, which is the same on every attempt.
        body: The value that the handler gave to `op.send`, after a round trip through JSON.
        attempt: How many times a worker has taken this message, starting at 1.
    """

    key: str
    """The same on every attempt. Pass it to the receiver, which alone can drop a repeat."""
    body: Any = field(repr=False)
    attempt: int = 1


_MAX_RESULT_BYTES = 64 * 1024
_MAX_MESSAGE_BYTES = 256 * 1024


class Operation:
    """The `op` that a handler receives: its way to write, and to stage messages, with the key.

    Nothing takes effect until the handler returns. Then all of it commits with the operation's key.
    If the handler raises, none of it does.

    With keys in DynamoDB, use `get`, `put`, `update` and `delete`. With `Postgres`, use `sql`, and
    with `SQLAlchemy`, use `session`. `send` works with every store.
    """

    def __init__(
        self,
        key: OperationKey,
        claim: Claim,
        staging: Staging,
        outbox: list[tuple[str, bytes]],
        senders: Container[str],
        report_late_use: Callable[[], None],
        cut_over: Callable[[], datetime],
        is_closed: Callable[[Sequence[str], Sequence[str]], bool] = lambda ids, names: False,
    ) -> None:
        self._key = key
        self._claim = claim
        self._staging = staging
        self._outbox = outbox
        self._senders = senders
        self._report_late_use = report_late_use
        self._cut_over = cut_over  # for `billing`: earlier payments are an earlier system's
        self._is_closed = is_closed  # for `billing`: any of these objects, for these operations
        self._has_ended = self._was_used_late = False
        self._handles: set[Any] = set()  # what `sql` and `session` have given out
        self._lock = RLock()  # so that another thread's write is either in time or refused

    @property
    def idempotency_key(self) -> str:
        """A string that is the same on every run for this operation and key.

        Pass it to a provider that the handler must call directly, with a suffix for each call, so
        that the provider drops the repeats.
        """
        # An `op` kept for a later run would give that run the wrong key, and the provider would
        # drop its call. So the user's code is refused an ended `op`, but a test may read it.
        with self._running() if is_user_code_running() else nullcontext():
            return self._key.idempotency_key

    @property
    def sql(self) -> "Connection[Any]":
        """The psycopg connection whose transaction holds the key, with `store=Postgres(...)`.

        Do not commit it. Your statements commit with the key when the handler returns.

            op.sql.execute("INSERT INTO sales (invoice) VALUES (%s)", [event.object["id"]])
        """
        with self._running():
            connection: Connection[Any] = self._claim.connection()
            self._handles.add(connection)
        return connection

    @property
    def session(self) -> Any:
        """Your `Session` or `AsyncSession` in the key's transaction, with `store=SQLAlchemy(...)`.

        Its `commit()` only ends a savepoint. The real commit comes when the handler returns.
        """
        with self._running():
            session = self._claim.session()
            self._handles.add(session)
        return session

    def session_as(self, kind: type[S]) -> S:
        """Return `session`, typed for mypy and pyright.

        Args:
            kind: The class that your sessionmaker makes: `Session`, `AsyncSession` or a subclass.
        """
        session = self.session
        if not isinstance(session, kind):
            raise StagingError(
                f"op.session is of type {type(session).__name__}, not {kind.__name__}. Name the "
                "class that the store's sessionmaker makes."
            )
        return session

    def put(self, table: Table, **arguments: Any) -> None:
        """Stage the writing of a whole item, which commits with the key.

            op.put(sales, Item={"invoice": event.object["id"], "customer": event.customer})

        Args:
            table: A table from `app.table`.
            **arguments: As for boto3's `Table.put_item`: `Item`, and any condition.
        """
        with self._running():
            self._staging.write("Put", table, arguments)

    def update(self, table: Table, **arguments: Any) -> None:
        """Stage a change to an item, which commits with the key.

            op.update(
                credits,
                Key={"customer": change.owner},
                UpdateExpression="ADD balance :n",
                ExpressionAttributeValues={":n": change.amount},
            )

        Args:
            table: A table from `app.table`.
            **arguments: As for boto3's `Table.update_item`: `Key`, `UpdateExpression`, its names
                and values, and any condition.
        """
        with self._running():
            self._staging.write("Update", table, arguments)

    def delete(self, table: Table, **arguments: Any) -> None:
        """Stage the deletion of an item, which commits with the key.

        Args:
            table: A table from `app.table`.
            **arguments: As for boto3's `Table.delete_item`: `Key`, and any condition.
        """
        with self._running():
            self._staging.write("Delete", table, arguments)

    def get(self, table: Table, *, Key: Mapping[str, Any]) -> dict[str, Any] | None:  # noqa: N803
        """Read an item as it is stored, without this run's staged writes.

        If what the handler saw of it has changed by commit, the handler runs again. That covers
        what it looked for and did not find, up to about 120 attributes.

        Args:
            table: A table from `app.table`.
            Key: The item's partition key, and its sort key if the table has one.

        Returns:
            The item, with its numbers as `Decimal`, or None if there is none.
        """
        with self._running():
            return self._staging.read(table, Key)

    def send(self, name: str, body: Any) -> None:
        """Stage a message, which its sender gets only after the commit, and at least once.

        Use it for what cannot be rolled back, such as mail or a call to another service.

        Args:
            name: The name of a sender, from `@app.sender(name)` or `stripe_inbox.senders`.
            body: Any JSON value of up to 256 KB. The sender gets it as `message.body`.
        """
        if name not in self._senders:
            raise StagingError(f"There is no sender {name!r}. Add one with @app.sender({name!r}).")
        encoded = _to_json(body, f"The message to {name!r}", _MAX_MESSAGE_BYTES, _exact_number)
        with self._running():
            self._outbox.append((name, encoded))

    @contextmanager
    def outside(self) -> Iterator[None]:
        """Allow writes outside the key's transaction, which are otherwise refused.

        They are not rolled back, and every retry makes them again, so each must be safe to repeat:

            with op.outside():
                cache.delete_item(Key={"customer": event.customer})
        """
        with allowing_outside_writes():
            yield

    def _end(self) -> None:
        with self._lock:
            self._has_ended = True

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Refuse, and report, any use of this `op` after its handler has returned."""
        with self._lock:
            if self._has_ended:
                self._was_used_late = True
                self._report_late_use()
                refuse_late_use(f"An op of {self._key.operation!r}")
            yield


def result_json(returned: object) -> str | None:
    """What a handler returned, as the JSON that is kept with its key."""
    if returned is None:
        return None
    return _to_json(returned, "The handler's result", _MAX_RESULT_BYTES, _number).decode()


def _to_json(value: Any, what: str, limit: int, number: Callable[[Any], int | float]) -> bytes:
    try:
        text = json.dumps(value, separators=(",", ":"), allow_nan=False, default=number)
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


def _exact_number(value: object) -> int | float:
    if Decimal(str(number := _number(value))) != value:
        raise ValueError("it holds a Decimal with more digits than a float; send str() of it")
    return number


def claim_of(op: Operation) -> Claim:
    """For `billing`, which keeps its state in the key's transaction."""
    return op._claim
