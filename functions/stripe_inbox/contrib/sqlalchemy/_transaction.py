"""The key's transaction, on a connection of the user's engine."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NoReturn

from stripe_inbox._app.user_code import call
from stripe_inbox._core.clock import Clock
from stripe_inbox._keys.postgres.driver import Rows, Transaction
from stripe_inbox.contrib.sqlalchemy._link import Link
from stripe_inbox.contrib.sqlalchemy._session import GuardedSession
from stripe_inbox.errors import StagingError


class SessionTransaction(Transaction):
    how_to_migrate = "Call add_tables(metadata), then make and run an Alembic migration"
    handle, savepoint = "op.session", "with op.session.begin_nested():"

    def __init__(self, link: Link, sessions: Any, clock: Clock, until: datetime) -> None:
        super().__init__(clock, until, link.native, link.memo)
        self._link, self._sessions = link, sessions
        self._guarded: GuardedSession | None = None

    @property
    def was_kept(self) -> bool:
        return self._link.was_kept

    def execute(self, statement: str, values: Sequence[Any]) -> Rows:
        if self._guarded:
            self._guarded.require_intact()
        return self._link.execute(statement, values)

    def execute_all(self, statements: Sequence[str]) -> None:
        self._link.execute_all(statements)

    def commit(self) -> None:
        self._link.commit()

    def _close(self, *, discard: bool) -> None:
        if self._guarded:
            with suppress(Exception):
                self._link.source.run(self._guarded.end)
        self._link.close(discard=discard)

    @property
    def server_version(self) -> int:
        return self._link.server_version

    @property
    def is_broken(self) -> bool:
        return self._link.is_broken

    @property
    def is_usable(self) -> bool:
        """Whether the connection is open.

        asyncpg cannot say if the transaction is aborted. If it is, the next statement fails.
        """
        return not self.is_broken

    def connection(self) -> NoReturn:
        raise StagingError(
            "op.sql is for store=Postgres(...). With store=SQLAlchemy(...), use op.session, as in "
            "op.session.execute(text(...))."
        )

    def session(self) -> Any:
        if self._guarded is None:
            self._guarded = GuardedSession(self._link, self._sessions, self.keep_to_lease)
        return self._guarded.session

    def leave_handler(self) -> None:
        if self._guarded and not self.is_broken:
            # The last flush runs the user's listeners, which are held to the handler's rules.
            call(self._link.source.run, self._guarded.finish)
