"""Connections, kept between events: one in a Lambda, and one for each busy thread in `dev`.

psycopg's own pool reconnects from background threads, which a frozen Lambda does not run.
"""

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from hashlib import sha256
from typing import Any

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from stripe_inbox._core.clock import Clock
from stripe_inbox._keys.postgres.connection import KeyConnection
from stripe_inbox._keys.postgres.schema import GUARD, TABLE, TABLES
from stripe_inbox.errors import ConfigurationError, PostgresUnavailableError

Address = Callable[[bool], str]  # the DSN or RDS's JSON; given True, it reads past any cache

_DEFAULTS = {
    "client_encoding": "UTF8",  # or a database in SQL_ASCII would give bytes for text
    "connect_timeout": 5,
    "tcp_user_timeout": 5000,  # a link that died while the Lambda was frozen sends no reset
    "keepalives_idle": 5,
    "fallback_application_name": "stripe-inbox",
}
_RDS_FIELDS = {"username": "user", **{n: n for n in ("password", "host", "port", "dbname")}}
# libpq's messages quote the DSN, so they are only searched, and never passed on.
_CAUSES = {
    "password": "it refused the user or the password. Check them",
    "pg_hba.conf": "it does not admit this client. Check pg_hba.conf and sslmode",
    "does not exist": "the database or the user does not exist. Check their names",
    "too many": "it has no connection to spare. Lower max_concurrency, or add a pooler",
    "slots": "it has no connection to spare. Lower max_concurrency, or add a pooler",
    "certificate": "its certificate was not accepted. Check sslmode and sslrootcert",
    "timeout": "it did not answer in time. Check the VPC and the security groups",
}
_FIND_TABLE = """
    SELECT nspname FROM pg_constraint JOIN pg_namespace n ON n.oid = connamespace
    WHERE conrelid = to_regclass(%s) AND conname = %s AND condeferred
"""


class Pool:
    def __init__(self) -> None:
        if (log := logging.getLogger("psycopg")).level == logging.WARNING:  # its default
            log.setLevel(logging.CRITICAL)  # its warnings quote the server's errors, values and all
        self._idle: list[KeyConnection] = []  # `pop` and `append` are atomic

    def begin(
        self, address: Address, clock: Clock, until: datetime, *, for_handler: bool
    ) -> KeyConnection:
        """A connection with an open transaction. Hand it back to `put`."""
        current = address(False)
        while kept := self._pop():
            if kept.address != current:
                kept.close()
                continue
            with suppress(psycopg.Error):  # dropped, or demoted by a failover, since its last use
                return _begun(kept, clock, until, for_handler=for_handler)
        try:
            connection = _connect(current)
        except PostgresUnavailableError:
            if (rotated := address(True)) == current:
                raise
            connection = _connect(rotated)
        return _begun(connection, clock, until, for_handler=for_handler)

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


def database_at(address: str) -> str:
    """A name for the database, which gives nothing of its address away."""
    parameters = _parameters(address.strip())
    named = [str(parameters.get(name)) for name in ("host", "port", "dbname", "user", "options")]
    return sha256("\0".join(named).encode()).hexdigest()[:16]


def _begun(
    connection: KeyConnection, clock: Clock, until: datetime, *, for_handler: bool
) -> KeyConnection:
    try:
        connection.begin(clock, until, for_handler=for_handler)
        if not hasattr(connection, "tables"):
            connection.tables = _find_tables(connection)
    except BaseException:
        connection.close()
        raise
    return connection


def _find_tables(connection: KeyConnection) -> dict[str, sql.Identifier]:
    found = connection.run(_FIND_TABLE, TABLE, GUARD).fetchone()
    if found is None:
        raise ConfigurationError(
            f"The table {TABLE} is not on this user's search path, or lacks its constraint. "
            "Run the SQL that `stripe-inbox schema` prints."
        )
    return {name: sql.Identifier(found[0], table) for name, table in TABLES.items()}


def _connect(address: str) -> KeyConnection:
    parameters: dict[str, Any] = _DEFAULTS | _parameters(address.strip())
    try:
        # Prepared statements would not survive a pooler that shares its server connections.
        connection = KeyConnection.connect(prepare_threshold=None, **parameters)
    except (psycopg.Error, UnicodeError) as error:
        causes = [cause for sign, cause in _CAUSES.items() if sign in str(error)]
    else:
        connection.address = address
        return connection
    # Raised out here, so that it does not carry the original as its context.
    cause = causes[0] if causes else "it is down or out of reach. Check the host and the port"
    raise PostgresUnavailableError(f"Cannot connect to Postgres: {cause}.")


def _parameters(address: str) -> dict[str, Any]:
    with suppress(psycopg.Error, ValueError):
        if address.startswith("{"):
            fields = json.loads(address)
            if fields.get("host") and fields.get("username"):
                named = {ours: fields[its] for its, ours in _RDS_FIELDS.items() if fields.get(its)}
                return {"dbname": "postgres"} | named
        elif address:
            return conninfo_to_dict(address)
    raise ConfigurationError(
        "The address of Postgres cannot be read. Give a DSN such as "
        "postgresql://user:password@host/database, with special characters percent-encoded, or "
        "JSON with host, username, password, and optionally port and dbname."
    )
