"""The `store=` that takes its connections from the user's engine."""

from collections.abc import Mapping
from contextlib import closing, suppress
from datetime import datetime
from typing import Any

from sqlalchemy import event

from stripe_inbox._core.clock import Clock
from stripe_inbox._keys import ReadSecret
from stripe_inbox._keys.postgres import SqlStore
from stripe_inbox._keys.postgres.driver import Driver, Transaction
from stripe_inbox.contrib.sqlalchemy._link import Link, SessionSource, mark_kept
from stripe_inbox.contrib.sqlalchemy._prepared import stop_preparing
from stripe_inbox.contrib.sqlalchemy._transaction import SessionTransaction
from stripe_inbox.errors import ConfigurationError, PostgresUnavailableError


class SQLAlchemy(SqlStore):
    """Keeps keys in your Postgres, so that they commit with the writes of `op.session`.

    Call `add_tables` on your metadata too, so that your migrations make the tables for the keys.

        add_tables(Base.metadata)
        app = App(store=SQLAlchemy(sessionmaker(engine)))

    Args:
        sessions: Your `sessionmaker` or `async_sessionmaker`. It must be bound to one Postgres
            engine, through psycopg, psycopg2 or asyncpg.
    """

    def __init__(self, sessions: Any) -> None:
        if not (isinstance(getattr(sessions, "kw", None), dict) and callable(sessions)):
            # Only its type is named, since it may well be a URL.
            raise ConfigurationError(
                f"SQLAlchemy(...) was given a {type(sessions).__name__}. Give it a sessionmaker "
                "or an async_sessionmaker, as in SQLAlchemy(sessionmaker(engine))."
            )
        self._sessions = sessions
        self._driver: _SessionDriver | None = None
        if self._is_bound:
            self._current()

    def __repr__(self) -> str:
        return "SQLAlchemy(...)"

    def driver(self, read_secret: ReadSecret) -> Driver:
        driver = self._current()
        stop_preparing(driver.source.engine)
        return driver

    def wake(self, read_secret: ReadSecret) -> None:
        """Set up the engine now, since `when=` and `key=` may query before the store is opened."""
        with suppress(ConfigurationError):  # whatever needs this store meets it again
            self.driver(read_secret)

    def driver_module(self) -> str | None:
        if not self._is_bound:
            return None
        engine = self._current().source.engine
        return f"async {engine.driver}" if engine.dialect.is_async else engine.driver

    def close(self) -> None:
        if self._driver:
            self._driver.close()

    @property
    def _is_bound(self) -> bool:
        return bool(self._sessions.kw.get("bind") or self._sessions.kw.get("binds"))

    def _current(self) -> "_SessionDriver":
        """The driver for the sessions' present engine, which `configure(bind=...)` may change."""
        if self._driver is None or self._driver.source.bind is not self._sessions.kw.get("bind"):
            self._driver = _SessionDriver(SessionSource.of(self._sessions))
        return self._driver


class _SessionDriver:
    def __init__(self, source: SessionSource) -> None:
        self.source, self.errors = source, source.errors
        self._parameters: Mapping[str, Any] | None = None
        if not event.contains(source.engine, "checkin", mark_kept):
            event.listen(source.engine, "checkin", mark_kept)

    def parameters(self) -> Mapping[str, Any]:
        """The database's address, read from a connection.

        The URL is not enough, since a `do_connect` hook may supply what it leaves out.
        """
        if self._parameters is None:
            with closing(Link(self.source)) as link:
                self._parameters = link.parameters
        return self._parameters

    def transaction(self, clock: Clock, until: datetime) -> Transaction:
        link = Link(self.source)
        before, self._parameters = self._parameters, link.parameters
        if before not in (None, link.parameters):  # it was the old one that was checked for keys
            link.close()
            raise PostgresUnavailableError("The address of Postgres changed. It will be retried.")
        return SessionTransaction(link, self.source.sessions, clock, until)

    def close(self) -> None:
        if self._parameters is not None:
            self._parameters = None  # the next test may have another database
            self.source.run(self.source.engine.dispose)
