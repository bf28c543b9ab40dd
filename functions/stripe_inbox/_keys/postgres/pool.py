"""Connections, kept between events: one in a Lambda, and one for each busy thread in `dev`.

psycopg's own pool reconnects from background threads, which a frozen Lambda does not run.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from stripe_inbox._core.clock import Clock
from stripe_inbox._keys.postgres.address import TIMEOUTS, parameters_in
from stripe_inbox._keys.postgres.connection import ENDED_BY_HANDLER, KeyConnection
from stripe_inbox._keys.postgres.driver import Rows, Transaction, cannot_connect
from stripe_inbox.errors import PostgresUnavailableError, StagingError

Address = Callable[[bool], str]  # the DSN or RDS's JSON; given True, it reads past any cache

_DEFAULTS = {
    "client_encoding": "UTF8",  # or a database in SQL_ASCII would give bytes for text
    **TIMEOUTS,
    "fallback_application_name": "stripe-inbox",
}


class Pool:
    def __init__(self) -> None:
        if (log := logging.getLogger("psycopg")).level == logging.WARNING:  # its default
            log.setLevel(logging.CRITICAL)  # its warnings quote the server's errors, values and all
        self._idle: list[KeyConnection] = []  # `pop` and `append` are atomic

    def take(self, address: Address) -> KeyConnection:
        """Take a kept connection or open a new one. Hand it back to `put`."""
        current = address(False)
        while kept := self._pop():
            if kept.address == current:
                return kept
            kept.close()
        try:
            return _connect(current)
        except PostgresUnavailableError:
            if (rotated := address(True)) == current:
                raise
            return _connect(rotated)

    def put(self, connection: KeyConnection) -> None:
        """Roll back whatever is uncommitted, and keep the connection if it is sound."""
        try:
            connection.abandon()
        except psycopg.Error:
            connection.close()
        else:
            self._idle.append(connection.successor())

    def close(self) -> None:
        while kept := self._pop():
            kept.close()

    def _pop(self) -> KeyConnection | None:
        with suppress(IndexError):
            return self._idle.pop()
        return None


@dataclass(frozen=True)
class Psycopg:
    """The `Driver` of `Postgres(...)`."""

    pool: Pool
    address: Address
    errors = (psycopg.Error,)

    def parameters(self) -> dict[str, Any]:
        return _parameters(self.address(False))

    def transaction(self, clock: Clock, until: datetime) -> Transaction:
        return _PsycopgTransaction(self.pool, self.pool.take(self.address), clock, until)


class _PsycopgTransaction(Transaction):
    handle, savepoint = "op.sql", "with op.sql.transaction():"

    def __init__(self, pool: Pool, link: KeyConnection, clock: Clock, until: datetime) -> None:
        super().__init__(clock, until, link, link.memo)
        self._pool, self._link = pool, link

    def start(self, *, for_handler: bool) -> None:
        self._link.prepare(self.keep_to_lease)
        super().start(for_handler=for_handler)

    def execute(self, statement: str, values: Sequence[Any]) -> Rows:
        cursor = self._link.run(statement, *values)
        return cursor.fetchall() if cursor.description else []

    def commit(self) -> None:
        self._link.finish()

    def _close(self, *, discard: bool) -> None:
        if discard:
            self._link.close()
        else:
            self._pool.put(self._link)

    @property
    def server_version(self) -> int:
        return self._link.info.server_version

    @property
    def is_broken(self) -> bool:
        return self._link.broken

    @property
    def is_usable(self) -> bool:
        return self._link.info.transaction_status is TransactionStatus.INTRANS

    def connection(self) -> KeyConnection:
        return self._link

    def leave_handler(self) -> None:
        if self._link.misuse:
            raise self._link.misuse
        is_aborted = self._link.info.transaction_status is TransactionStatus.INERROR
        if not (self.is_usable or is_aborted or self.is_broken):
            raise StagingError(ENDED_BY_HANDLER.format(how=""))


def _connect(address: str) -> KeyConnection:
    parameters: dict[str, Any] = _DEFAULTS | _parameters(address)
    try:
        # Prepared statements would not survive a pooler that shares its server connections.
        connection = KeyConnection.connect(prepare_threshold=None, **parameters)
    except (psycopg.Error, UnicodeError) as error:
        failure = cannot_connect(error)
    else:
        connection.address, connection.memo = address, {}
        return connection
    raise failure


def _parameters(address: str) -> dict[str, Any]:
    return parameters_in(address, conninfo_to_dict, psycopg.Error)
