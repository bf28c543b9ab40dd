"""Operation keys in Postgres: the claim is an uncommitted row in the handler's own transaction.

Two databases cannot commit as one, so messages commit with their key, and wait there for the
pipeline to copy them.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus

from stripe_inbox._clients.dynamodb import Request
from stripe_inbox._core.clock import Clock
from stripe_inbox._core.tables import require_known_format
from stripe_inbox._inbox.row import Kind, Lease, Row
from stripe_inbox._keys import KEY_FORMAT, POSTGRES, Commit, Imported
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._keys.postgres.connection import ENDED_BY_HANDLER, WAIT_BRIEFLY, KeyConnection
from stripe_inbox._keys.postgres.pool import Address, Pool, database_at
from stripe_inbox._keys.postgres.schema import STATE_TABLE, SUBSCRIPTIONS_TABLE, TABLE
from stripe_inbox._keys.postgres.subscriptions import SqlSubscriptions
from stripe_inbox._keys.staging import StagedItem
from stripe_inbox.errors import (
    ConfigurationError,
    KeyBusyError,
    PostgresUnavailableError,
    StagingError,
)

# No read can see an uncommitted row, so a claim also takes a lock that a look-up can wait for.
_CLAIM = (
    "INSERT INTO {keys} (format, unfinished, id) SELECT %s, '', %s "
    "FROM pg_advisory_xact_lock_shared(hashtextextended(%s, 0)) ON CONFLICT (id) DO NOTHING"
)
_AWAIT_CLAIM = "SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))"
_READ = "SELECT id, format, event_id, committed_at, result, outbox FROM {keys} WHERE id = ANY(%s)"
_OF_OPERATION = "FROM {keys} WHERE id > %s || '#' AND id < %s || '$'"  # "$" follows "#"
_ANY_KEY = f"SELECT 1 {_OF_OPERATION} LIMIT 1"
_UNSENT = f"SELECT id {_OF_OPERATION} AND outbox IS NOT NULL AND event_id = %s"
_COMPLETE = (
    "UPDATE {keys} SET event_id = %s, committed_at = %s, result = %s, outbox = %s, "
    "unfinished = NULL WHERE id = %s AND unfinished IS NOT NULL"
)
_CLEAR = "UPDATE {keys} SET outbox = NULL WHERE id = %s"
# This waits to see whether a handler that holds one of the keys commits.
_IMPORT = (
    "INSERT INTO {keys} (id, format) SELECT unnest(%s::text[]), %s "
    "ON CONFLICT (id) DO NOTHING RETURNING id"
)
_COMMITTED = "SELECT id FROM {keys} WHERE id = ANY(%s) AND event_id IS NOT NULL"
# An upsert, since only a row that exists can be locked.
_LOCK_STATE = (
    "INSERT INTO {state} AS s (id, format) VALUES (%s, %s) "
    "ON CONFLICT (id) DO UPDATE SET format = s.format RETURNING format, state"
)
_WRITE_STATE = "UPDATE {state} SET state = %s WHERE id = %s"

_WAIT_AS_USUAL = "SET LOCAL lock_timeout TO DEFAULT"  # the handler may wait
_LONGEST_COMMAND = timedelta(minutes=1)
_DROPPED = "The connection to Postgres dropped, and nothing was committed. It will be retried."
_REMEDIES: dict[type[Exception], str] = {
    errors.InsufficientPrivilege: f"Grant the user SELECT and INSERT on {TABLE}.",
    errors.QueryCanceled: "A running handler may hold a key. Pause the inbox.",
}


class PostgresKeys:
    import_batch_size = 5000

    def __init__(self, pool: Pool, address: Address, clock: Clock) -> None:
        self.pool = pool
        self.address = address
        self.clock = clock

    def place(self) -> str:
        with self._for_a_command() as connection:
            info, table = connection.info, connection.tables["keys"].as_string()
            return f"{table} in the Postgres database {info.dbname} at {info.host}"

    def identity(self) -> str:
        return f"{POSTGRES}:{database_at(self.address(False))}"

    def has_keys_of(self, operation: str, until: datetime) -> bool:
        with self._transaction(until) as connection:
            return bool(connection.run(_ANY_KEY, operation, operation).fetchone())

    def unsent(self, operation: str, event_id: str, until: datetime) -> list[OperationKey]:
        with self._transaction(until) as connection:
            found = connection.run(_UNSENT, operation, operation, event_id)
            return [OperationKey(*key_id.split("#", 1)) for (key_id,) in found]

    def claim(self, key: OperationKey, lease: Lease) -> "PostgresClaim":
        return PostgresClaim(self, key, lease.until)

    def look_up(self, key: OperationKey, until: datetime) -> Commit | None:
        with self._transaction(until) as connection, _busy_if_locked():
            connection.run(_AWAIT_CLAIM, key.id)
            return _read(connection, [key.id], self.clock.now()).get(key.id)

    def commits(self, key_ids: Sequence[str]) -> dict[str, Commit]:
        with self._for_a_command() as connection:
            return _read(connection, key_ids, self.clock.now())

    def clear_outbox(self, key: OperationKey, until: datetime) -> None:
        with self._transaction(until) as connection, _busy_if_locked():
            connection.run(_CLEAR, key.id)
            connection.finish()

    def import_keys(self, key_ids: Sequence[str]) -> list[Imported]:
        with self._for_a_command() as connection:
            connection.run("SET LOCAL lock_timeout = 0")
            inserted = connection.run(_IMPORT, [*key_ids], KEY_FORMAT)
            found = {key_id: Imported.NEW for (key_id,) in inserted}
            committed = connection.run(_COMMITTED, [*key_ids])
            found |= {key_id: Imported.COMMITTED for (key_id,) in committed}
            connection.finish()
        return [found.get(key_id, Imported.BEFORE) for key_id in key_ids]

    def close(self) -> None:
        self.pool.close()

    @contextmanager
    def _transaction(self, until: datetime) -> Iterator[KeyConnection]:
        connection = self.pool.begin(self.address, self.clock, until, for_handler=False)
        try:
            yield connection
        finally:
            self.pool.put(connection)

    @contextmanager
    def _for_a_command(self) -> Iterator[KeyConnection]:
        try:
            with self._transaction(self.clock.now() + _LONGEST_COMMAND) as connection:
                yield connection
        except psycopg.Error as error:
            remedy = _REMEDIES.get(type(error), "Check that it is up and accepts writes.")
            raise PostgresUnavailableError(
                f"Postgres failed with {type(error).__name__}. {remedy}"
            ) from None


class PostgresClaim:
    def __init__(self, store: PostgresKeys, key: OperationKey, until: datetime) -> None:
        self._store = store
        self._key = key
        self._until = until
        self._connection: KeyConnection | None = None

    def acquire(self) -> Commit | None:
        store, key = self._store, self._key
        connection = store.pool.begin(store.address, store.clock, self._until, for_handler=True)
        self._connection = connection
        with _busy_if_locked():
            if connection.run(_CLAIM, KEY_FORMAT, key.id, key.id).rowcount:
                connection.run(_WAIT_AS_USUAL)
                return None
        if earlier := self.commits([key.id]).get(key.id):
            return earlier
        raise KeyBusyError("The key's row was deleted just now.")

    def connection(self) -> KeyConnection:
        if self._connection is None:
            raise StagingError("op.sql was used after its handler returned. Use it inside.")
        return self._connection

    def read_state(self, name: str) -> str | None:
        connection = self.connection()
        connection.run(WAIT_BRIEFLY)
        with _needing(STATE_TABLE), _busy_if_locked():
            [(version, state)] = connection.run(_LOCK_STATE, name, KEY_FORMAT).fetchall()
        connection.run(_WAIT_AS_USUAL)
        require_known_format(version, KEY_FORMAT)
        return None if state is None else str(state)

    def write_state(self, name: str, state: str) -> None:
        self.connection().run(_WRITE_STATE, state, name)

    def subscriptions(self, customer: str) -> SqlSubscriptions:
        def run(statement: str, *values: Any) -> list[tuple[Any, ...]]:
            with _needing(SUBSCRIPTIONS_TABLE):
                cursor = self.connection().run(statement, *values)
            return cursor.fetchall() if cursor.description else []

        return SqlSubscriptions(self, run, customer)

    def commits(self, key_ids: Sequence[str]) -> dict[str, Commit]:
        return _read(self.connection(), key_ids, self._store.clock.now())

    def commit(self, commit: Commit, writes: Sequence[StagedItem], row_update: Request) -> None:
        if writes:
            raise StagingError(
                f"{self._key.operation!r} keeps its keys in Postgres, so its use of the DynamoDB "
                f"table {writes[0].table.name!r} cannot commit with them. Use op.sql, or move that "
                "part to an operation with store=DynamoDB()."
            )
        connection = self.connection()
        _require_intact(connection)
        connection.keep_to_lease()
        outbox = json.dumps([*map(_packed, commit.outbox)]) if commit.outbox else None
        values = (commit.event_id, commit.at, commit.result, outbox, self._key.id)
        if not connection.run(_COMPLETE, *values).rowcount:
            raise StagingError(ENDED_BY_HANDLER.format(how=""))
        try:
            connection.finish()
        except psycopg.Error:
            if not connection.broken:
                raise  # a refusal, such as a deferred constraint of the user's own
            # The reply to COMMIT was lost, so only the key's row can say what happened.
            found = self._store.look_up(self._key, self._until)
            if found is None or found.event_id != commit.event_id:
                raise PostgresUnavailableError(_DROPPED) from None

    def release(self, *, interrupted: bool) -> None:
        connection, self._connection = self._connection, None
        if connection:
            self._store.pool.put(connection)


@contextmanager
def _busy_if_locked() -> Iterator[None]:
    try:
        yield
    except (errors.LockNotAvailable, errors.SerializationFailure):
        raise KeyBusyError("Another worker holds this key.") from None


@contextmanager
def _needing(table: str) -> Iterator[None]:
    """A database that was set up for an earlier release lacks it, or the right to use it."""
    try:
        yield
    except errors.UndefinedTable:
        raise ConfigurationError(
            f"The table {table} is missing. Run the SQL that `stripe-inbox schema` prints, which "
            "leaves your keys as they are."
        ) from None
    except errors.InsufficientPrivilege:
        raise ConfigurationError(
            f"Postgres refused access to {table}. Grant the user SELECT, INSERT and UPDATE on it."
        ) from None


def _read(connection: KeyConnection, key_ids: Sequence[str], now: datetime) -> dict[str, Commit]:
    commits = {}
    for key_id, version, event_id, at, result, outbox in connection.run(_READ, [*key_ids]):
        require_known_format(version, KEY_FORMAT)
        messages = [_unpacked(message, now) for message in outbox or []]
        commits[key_id] = Commit(event_id, (at or now).astimezone(UTC), result, messages)
    return commits


def _require_intact(connection: KeyConnection) -> None:
    status = connection.info.transaction_status
    if connection.misuse:
        raise connection.misuse
    if connection.broken:
        raise PostgresUnavailableError(_DROPPED)
    if status is TransactionStatus.INERROR:
        raise StagingError(
            "The handler caught an SQL error, which had aborted the transaction, so nothing was "
            "committed. Put a statement that may fail inside `with op.sql.transaction():`."
        )
    if status is not TransactionStatus.INTRANS:
        raise StagingError(ENDED_BY_HANDLER.format(how=""))


def _packed(message: Row) -> dict[str, Any]:
    return {
        "id": message.id,
        "sender": message.type,
        "body": b64encode(message.body or b"").decode(),
        "customer": message.customer,
        "event_id": message.object_id,
        "retry_for": message.retry_for and message.retry_for.total_seconds(),
    }


def _unpacked(message: dict[str, Any], now: datetime) -> Row:
    return Row(
        id=message["id"],
        kind=Kind.MESSAGE,
        type=message["sender"],
        received_at=now,  # its deadline runs from when it can first be sent
        body=b64decode(message["body"]),
        customer=message["customer"],
        object_id=message["event_id"],
        deliveries=0,
        retry_for=message["retry_for"] and timedelta(seconds=message["retry_for"]),
    )
