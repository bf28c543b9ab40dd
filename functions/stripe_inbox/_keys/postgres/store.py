"""Operation keys in Postgres: the claim is an uncommitted row in the handler's own transaction.

Two databases cannot commit as one, so each step leaves enough behind for anyone to take the next:

    commit the key, writes and messages -> copy the messages -> clear them -> tell the event
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

import psycopg
from psycopg import errors, sql
from psycopg.pq import TransactionStatus

from stripe_inbox._clients.dynamodb import Request
from stripe_inbox._core.clock import Clock
from stripe_inbox._core.tables import FORMAT_VERSION, require_known_format
from stripe_inbox._inbox.row import Kind, Lease, Row
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._keys import Commit
from stripe_inbox._keys.dynamodb import Imported
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._keys.postgres import TABLE, PostgresUnavailableError
from stripe_inbox._keys.postgres.connection import ENDED_BY_HANDLER, KeyConnection
from stripe_inbox._keys.postgres.pool import Address, Pool
from stripe_inbox._keys.staging import StagedItem
from stripe_inbox.errors import KeyBusyError, StagingError

_CLAIM = sql.SQL(
    "INSERT INTO {} (format, unfinished, id) VALUES (%s, '', %s) ON CONFLICT (id) DO NOTHING"
)
_READ = sql.SQL("SELECT format, event_id, committed_at, result, outbox FROM {} WHERE id = %s")
_COMPLETE = sql.SQL(
    "UPDATE {} SET event_id = %s, committed_at = %s, result = %s, outbox = %s, unfinished = NULL "
    "WHERE id = %s AND unfinished IS NOT NULL"
)
_CLEAR = sql.SQL("UPDATE {} SET outbox = NULL WHERE id = %s")

_DROPPED = "The connection to Postgres dropped, and nothing was committed. It will be retried."


class PostgresClaim:
    def __init__(
        self, pool: Pool, address: Address, inbox: Inbox, key: OperationKey, lease: Lease
    ) -> None:
        self._pool = pool
        self._address = address
        self._inbox = inbox
        self._clock = inbox.dynamo.clock
        self._key = key
        self._lease = lease
        self._connection: KeyConnection | None = None

    def acquire(self) -> Commit | None:
        with self._transaction() as connection:
            if self._run(_CLAIM, FORMAT_VERSION).rowcount:
                connection.run("SET LOCAL lock_timeout TO DEFAULT")  # the handler may wait
                return None
            [(version, event_id, at, result, outbox)] = self._run(_READ).fetchall()
        self.release()
        require_known_format(version)
        self._hand_over(outbox or [])
        return Commit(event_id, (at or self._clock.now()).astimezone(UTC), result)

    def connection(self) -> KeyConnection:
        if self._connection is None:
            raise StagingError("op.sql was used after its handler returned. Use it inside.")
        return self._connection

    def commit(
        self,
        commit: Commit,
        writes: Sequence[StagedItem],
        messages: Sequence[Row],
        receipt: Request,
    ) -> None:
        if writes:
            raise StagingError(
                f"{self._key.operation!r} keeps its keys in Postgres, so its use of the DynamoDB "
                f"table {writes[0].table.name!r} cannot commit with them. Use op.sql, or move that "
                "part to an operation with store=DynamoDB()."
            )
        outbox = [_packed(message) for message in messages]
        connection = self.connection()
        _require_intact(connection)
        connection.keep_to_lease()
        values = (commit.event_id, commit.at, commit.result, json.dumps(outbox) if outbox else None)
        if not self._run(_COMPLETE, *values).rowcount:
            raise StagingError(ENDED_BY_HANDLER.format(how=""))
        try:
            connection.finish()
        except psycopg.Error:
            if not connection.broken:
                raise  # a refusal, such as a deferred constraint of the user's own
            self._confirm(commit)
        else:
            self.release()
            self._hand_over(outbox)
        self._inbox.write_fenced(receipt)

    def release(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            self._pool.put(connection)

    def _confirm(self, commit: Commit) -> None:
        """The reply to COMMIT was lost, so only the key's row can say what happened."""
        self.release()
        found = self.acquire()
        self.release()
        if found is None or found.event_id != commit.event_id:
            raise PostgresUnavailableError(_DROPPED)

    def _hand_over(self, outbox: list[dict[str, Any]]) -> None:
        """Copy the messages to the inbox. Their ids are fixed, so a second copy adds nothing."""
        if not outbox:
            return
        for message in outbox:
            self._inbox.add(_unpacked(message, self._clock.now()), self._lease.token)
        with self._transaction() as connection:
            self._run(_CLEAR)
            connection.finish()
        self.release()

    @contextmanager
    def _transaction(self) -> Iterator[KeyConnection]:
        """Begin one. It outlives the block, unless the block fails."""
        self._connection = self._pool.begin(self._address, self._clock, self._lease.until)
        try:
            yield self._connection
        except BaseException as error:
            self.release()
            if isinstance(error, errors.LockNotAvailable | errors.SerializationFailure):
                raise KeyBusyError("Another worker holds this key.") from None
            raise

    def _run(self, statement: sql.SQL, *values: Any) -> psycopg.Cursor[tuple[Any, ...]]:
        """Run a statement whose last parameter is the key."""
        connection = self.connection()
        return connection.run(statement.format(connection.table), *values, self._key.id)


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


# A claim is an uncommitted row, so this waits to see whether its handler commits.
_INSERT = sql.SQL(
    "INSERT INTO {} (id, format) SELECT unnest(%s::text[]), %s "
    "ON CONFLICT (id) DO NOTHING RETURNING id"
)
_COMMITTED = sql.SQL("SELECT id FROM {} WHERE id = ANY(%s) AND event_id IS NOT NULL")
_LONGEST_BATCH = timedelta(minutes=1)
_REMEDIES: dict[type[Exception], str] = {
    errors.InsufficientPrivilege: f"Grant the user SELECT and INSERT on {TABLE}.",
    errors.QueryCanceled: "A running handler may hold a key. Pause the inbox.",
}


class PostgresImporter:
    batch_size = 5000

    def __init__(self, address: Address, clock: Clock) -> None:
        self._address = address
        self._clock = clock
        self._pool = Pool()
        with self._transaction() as connection:
            info, table = connection.info, connection.table.as_string()
            self.place = f"{table} in the Postgres database {info.dbname} at {info.host}"

    def add(self, key_ids: Sequence[str]) -> list[Imported]:
        with self._transaction() as connection:
            connection.run("SET LOCAL lock_timeout = 0")
            inserted = connection.run(_INSERT.format(connection.table), [*key_ids], FORMAT_VERSION)
            found = {key_id: Imported.NEW for (key_id,) in inserted}
            committed = connection.run(_COMMITTED.format(connection.table), [*key_ids])
            found |= {key_id: Imported.COMMITTED for (key_id,) in committed}
            connection.finish()
        return [found.get(key_id, Imported.BEFORE) for key_id in key_ids]

    def close(self) -> None:
        self._pool.close()

    @contextmanager
    def _transaction(self) -> Iterator[KeyConnection]:
        until = self._clock.now() + _LONGEST_BATCH
        try:
            connection = self._pool.begin(self._address, self._clock, until)
            try:
                yield connection
            finally:
                self._pool.put(connection)
        except psycopg.Error as error:
            remedy = _REMEDIES.get(type(error), "Check that it is up and accepts writes.")
            raise PostgresUnavailableError(
                f"Postgres failed with {type(error).__name__}. {remedy}"
            ) from None
