"""The connection behind `op.sql`: one transaction, which ends with the lease and not before."""

from collections.abc import Callable
from typing import Any, NoReturn, Self

import psycopg
from psycopg import sql
from psycopg.rows import tuple_row

from stripe_inbox._keys.late_use import refuse_late_use
from stripe_inbox._keys.postgres.endings import ending_in
from stripe_inbox.errors import StagingError

ENDED_BY_HANDLER = (
    "The handler ended the transaction of op.sql{how}, so nothing was committed. It commits with "
    "the key when the handler returns. To undo all of it, raise; to undo a part, use "
    "`with op.sql.transaction():`."
)


class KeyConnection(psycopg.Connection[Any]):
    """The connection that a handler gets as `op.sql`. Three guards keep its writes with the key.

    The usual ways to end a transaction are refused here, before they reach the server. The table's
    deferred constraint refuses a COMMIT that gets past that. And once the transaction is gone, any
    that psycopg opens in its place is read-only.
    """

    address: str  # what it was opened with
    memo: dict[str, Any]
    keep_to_lease: Callable[[], None]
    misuse: StagingError | None = None  # remembered, since a handler may swallow it
    _has_ended = False

    def __repr__(self) -> str:
        return "<op.sql>"

    def __enter__(self) -> NoReturn:
        self.refuse("`with op.sql:`")

    def commit(self) -> NoReturn:
        self.refuse("commit()")

    def rollback(self) -> NoReturn:
        self.refuse("rollback()")

    def refuse(self, what: str) -> NoReturn:
        self.misuse = StagingError(ENDED_BY_HANDLER.format(how=f" with {what}"))
        raise self.misuse

    def run(self, statement: str, *values: Any) -> psycopg.Cursor[tuple[Any, ...]]:
        """Run a statement of our own, whatever cursor and row factories the handler has set."""
        return psycopg.Cursor(self, row_factory=tuple_row).execute(statement, values or None)

    def prepare(self, keep_to_lease: Callable[[], None]) -> None:
        self.keep_to_lease, self.cursor_factory, self.read_only = keep_to_lease, _KeyCursor, True

    def finish(self) -> None:
        super().commit()

    def abandon(self) -> None:
        super().rollback()

    def successor(self) -> Self:
        """A new object on the same link, so that a handler that kept this one reaches nothing."""
        following = type(self)(self.pgconn)
        following.prepare_threshold = None
        following.address, following.memo = self.address, self.memo
        self._has_ended = True
        return following

    def wait(self, *arguments: Any, **options: Any) -> Any:
        """Refuse late use. Every exchange with the server comes through here, even a cursor's."""
        self._require_running()
        return super().wait(*arguments, **options)

    def close(self) -> None:
        if not self._has_ended:
            super().close()

    def __del__(self, *_: Any) -> None:
        """Leave the link open, since a successor may have it. It closes with its last user."""

    def _require_running(self) -> None:
        if self._has_ended:
            refuse_late_use("An op.sql")


class _KeyCursor(psycopg.Cursor[Any]):
    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        connection = self.connection
        assert isinstance(connection, KeyConnection)
        if isinstance(query, bytes):
            text = query.decode(errors="replace")
        elif isinstance(query, sql.Composable):  # an older psycopg has no `sql.as_string`
            text = query.as_string(connection)
        else:
            text = query if isinstance(query, str) else sql.as_string(query, connection)
        if ending := ending_in(text):
            connection.refuse(ending)
        connection._require_running()
        connection.keep_to_lease()
        return super().execute(query, params, **options)
