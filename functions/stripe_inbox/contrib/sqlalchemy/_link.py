"""A connection from the user's engine, and all that differs among the drivers beneath it.

Our own statements go straight to the driver, so that neither `echo=True` nor an error's text shows
their values.
"""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Self, TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.util import greenlet_spawn

from stripe_inbox._core.loop import is_on_loop, wait_for
from stripe_inbox._keys.postgres.driver import Rows, cannot_connect
from stripe_inbox.errors import ConfigurationError

T = TypeVar("T")

_DRIVERS = ("psycopg", "psycopg2", "asyncpg")
_ADDRESS = ("host", "port", "dbname", "user", "options")
_KEPT, _PARAMETERS = "stripe_inbox.kept", "stripe_inbox.parameters"


@dataclass(frozen=True)
class SessionSource:
    """The user's sessionmaker, and the one Postgres engine that it is bound to."""

    sessions: Any
    bind: Any  # an `Engine` or an `AsyncEngine`
    engine: Engine

    @classmethod
    def of(cls, sessions: Any) -> Self:
        bind = sessions.kw.get("bind")
        engine = getattr(bind, "sync_engine", bind)
        if sessions.kw.get("binds") or not isinstance(engine, Engine) or hasattr(bind, "commit"):
            raise ConfigurationError(
                "SQLAlchemy(...) needs sessions that are bound to one engine, since a key commits "
                "in one transaction. Give it sessionmaker(engine), with no binds=."
            )
        if engine.name != "postgresql" or engine.driver not in _DRIVERS:
            raise ConfigurationError(
                f"SQLAlchemy(...) runs on Postgres, through psycopg, psycopg2 or asyncpg, and this "
                f"engine is {engine.name}+{engine.driver}. Use one of those, in tests too."
            )
        return cls(sessions, bind, engine)

    @property
    def driver(self) -> str:
        return self.engine.driver

    @property
    def errors(self) -> tuple[type[Exception], ...]:
        common = (self.engine.dialect.loaded_dbapi.Error, DBAPIError, OSError)
        if self.driver != "asyncpg":
            return common
        own = import_module("asyncpg")  # SQLAlchemy does not translate them all
        return (*common, own.PostgresError, own.InterfaceError, own.InternalClientError)

    def as_bind(self, connection: Connection) -> Any:
        """The connection as the user's session needs it: wrapped, if the engine is async."""
        if self.bind is self.engine:
            return connection
        from sqlalchemy.ext.asyncio import AsyncConnection  # it needs greenlet

        return AsyncConnection(self.bind, connection)

    def run(self, work: Callable[[], T]) -> T:
        """Run blocking SQLAlchemy code, on the event loop if the driver is async.

        An async driver works only there. Inside one of SQLAlchemy's events, we are on it already.
        """

        async def on_the_loop() -> T:
            return await greenlet_spawn(work)

        return (
            wait_for(on_the_loop()) if self.engine.dialect.is_async and not is_on_loop() else work()
        )


def mark_kept(_: Any, record: Any) -> None:
    """Mark a connection that goes back to the pool, where it may die before its next use."""
    record.info[_KEPT] = True


class Link:
    """One connection from the user's engine, in an open transaction."""

    def __init__(self, source: SessionSource) -> None:
        self.source = source
        self._is_asyncpg = source.driver == "asyncpg"
        try:
            source.run(self._connect)
        except source.errors as error:
            failure = cannot_connect(error)
        else:
            return
        raise failure

    def _connect(self) -> None:
        self.connection = self.source.engine.connect()
        try:
            pooled: Any = self.connection.connection
            self._dbapi = pooled.dbapi_connection
            self.native = pooled.driver_connection
            self.memo: dict[str, Any] = pooled.info
            if self._dbapi.autocommit:  # the pool puts that back
                self.connection.execution_options(isolation_level="READ COMMITTED")
            if _PARAMETERS not in self.memo:
                self.memo[_PARAMETERS] = self._read_parameters()
            self.parameters: dict[str, Any] = self.memo[_PARAMETERS]
            self.connection.begin()
        except BaseException:
            self.connection.invalidate()
            raise

    def _read_parameters(self) -> dict[str, Any]:
        if self._is_asyncpg:  # which has no public way to ask
            address, login = self.native._addr, self.native._params
            host, port = address if isinstance(address, tuple) else (address, None)
            return {"host": host, "port": port, "dbname": login.database, "user": login.user}
        info = self.native.info
        given = info.dsn_parameters if self.source.driver == "psycopg2" else info.get_parameters()
        return {name: given.get(name) for name in _ADDRESS}

    @property
    def was_kept(self) -> bool:
        return _KEPT in self.memo

    @property
    def is_broken(self) -> bool:
        is_closed = self.native.is_closed() if self._is_asyncpg else self.native.closed
        return bool(is_closed or self.connection.invalidated)

    @property
    def server_version(self) -> int:
        return int((self.connection.dialect.server_version_info or (0,))[0]) * 10_000

    def execute(self, statement: str, values: Sequence[Any] = ()) -> Rows:
        if self._is_asyncpg and values:
            statement %= tuple(f"${number}" for number in range(1, len(values) + 1))

        def work() -> Rows:
            with closing(self._dbapi.cursor()) as cursor:
                cursor.execute(statement, *([tuple(values)] if values else []))
                return list(cursor.fetchall()) if cursor.description else []

        return self.source.run(work)

    def execute_all(self, statements: Sequence[str]) -> None:
        if not self._is_asyncpg:
            self.execute("; ".join(statements))
            return
        # Its cursor opens the transaction, but takes one statement at a time.
        if not self.native.is_in_transaction():
            self.execute(statements[0])
        script = "; ".join(statements)
        self.source.run(lambda: self._dbapi.run_async(lambda native: native.execute(script)))

    def commit(self) -> None:
        self.source.run(self.connection.commit)

    def roll_back(self) -> None:
        """Roll back through the driver. After a failed commit, SQLAlchemy would send nothing."""
        self.source.run(self._dbapi.rollback)

    def close(self, *, discard: bool = False) -> None:
        def work() -> None:
            if self.connection.closed:  # by the handler, so the link may be another's by now
                return
            is_sound = False
            if not (discard or self.is_broken):
                with suppress(Exception):
                    self.roll_back()
                    is_sound = True
            with suppress(Exception), closing(self.connection):
                if not is_sound:
                    self.connection.invalidate()

        self.source.run(work)
