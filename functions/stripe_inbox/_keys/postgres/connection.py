"""The connection behind `op.sql`: one transaction, which ends with the lease and not before."""

import re
from datetime import datetime, timedelta
from typing import Any, NoReturn, Self

import psycopg
from psycopg import sql
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from stripe_inbox._core.clock import Clock
from stripe_inbox._keys.late_use import refuse_late_use
from stripe_inbox.errors import LeaseLostError, StagingError

_REARM_AFTER = timedelta(seconds=1)
# Long enough for most twins to finish, so that they need no retry.
WAIT_BRIEFLY = "SET LOCAL lock_timeout = '200ms'"
_HAS_TRANSACTION_TIMEOUT = 170000

# Only `off` can lose a commit that was acknowledged. A stricter setting is left alone.
_BE_DURABLE = (
    "SELECT set_config('synchronous_commit', 'on', true) "
    "WHERE current_setting('synchronous_commit') = 'off'"
)

_TOKEN = re.compile(
    r"""
    (?P<text> --[^\r\n]* | E'(?:\\.|''|[^'\\])*+'? | '[^']*+'? | "[^"]*+"?
            | (?P<tag>\$(?:[^\W\d]\w*+)?\$) .*? (?:(?P=tag)|\Z) )
    | (?P<comment> /\* ) | \w[\w$]*+ | .
    """,
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_MAY_END = re.compile(r"commit|end|abort|rollback", re.IGNORECASE)
_ENDS_TRANSACTION = re.compile(
    r"(?:^|;)\s*+(commit|end|abort|rollback(?!\s+(?:work\s+|transaction\s+)?to\b))\b", re.IGNORECASE
)

ENDED_BY_HANDLER = (
    "The handler ended the transaction of op.sql{how}, so nothing was committed. It commits with "
    "the key when the handler returns. To undo all of it, raise; to undo a part, use "
    "`with op.sql.transaction():`."
)


class KeyConnection(psycopg.Connection[Any]):
    """Three guards keep a key and its writes together.

    The usual ways to end a transaction are refused here, before they reach the server. The table's
    deferred constraint refuses a COMMIT that gets past that. And once the transaction is gone, any
    that psycopg opens in its place is read-only.

    Every setting is local to the transaction, so none leaks to other clients of a pooler.
    """

    address: str  # what it was opened with
    tables: dict[str, sql.Identifier]  # with their schema: a handler may change the search path
    misuse: StagingError | None = None  # remembered, since a handler may swallow it
    _has_ended = False
    _clock: Clock
    _until: datetime
    _armed_at: datetime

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
        """A statement of our own, whatever factories the handler has set."""
        query = sql.SQL(statement).format(**self.tables) if "{" in statement else statement
        return psycopg.Cursor(self, row_factory=tuple_row).execute(query, values or None)

    def begin(self, clock: Clock, until: datetime, *, for_handler: bool) -> None:
        """Open a transaction that the server ends at `until`, and that waits on no lock."""
        self._clock, self._until, self.misuse = clock, until, None
        self.row_factory, self.cursor_factory = tuple_row, _Cursor
        self.autocommit, self.read_only = False, True
        # Our own reads must see what committed while they waited, whatever the server's default.
        self.isolation_level = None if for_handler else psycopg.IsolationLevel.READ_COMMITTED
        self._arm("SET TRANSACTION READ WRITE", WAIT_BRIEFLY)

    def finish(self) -> None:
        self.run(_BE_DURABLE)
        super().commit()

    def abandon(self) -> None:
        super().rollback()

    def successor(self) -> Self:
        """The same link under a new object, so that whoever kept this one reaches nothing."""
        following = type(self)(self.pgconn)
        following.prepare_threshold = None
        following.address, following.tables = self.address, self.tables
        self._has_ended = True
        return following

    def wait(self, *arguments: Any, **options: Any) -> Any:
        """Every exchange with the server comes through here, a kept cursor's too."""
        self._require_running()
        return super().wait(*arguments, **options)

    def close(self) -> None:
        if not self._has_ended:
            super().close()

    def __del__(self, *_: Any) -> None:
        """An ended connection's link lives on in its successor, and libpq closes the last."""

    def _require_running(self) -> None:
        if self._has_ended:
            refuse_late_use("An op.sql")

    def keep_to_lease(self) -> None:
        """Before Postgres 17 the timeouts restart with each statement, so they are wound down."""
        self._require_running()
        self._time_left()
        is_stale = self._clock.now() - self._armed_at >= _REARM_AFTER
        if is_stale and self.info.transaction_status is TransactionStatus.INTRANS:
            self._arm()

    def _arm(self, *first: str) -> None:
        millis = max(1, self._time_left() // timedelta(milliseconds=1))  # zero would mean never
        timeouts = {"statement_timeout": millis, "idle_in_transaction_session_timeout": millis}
        if self.info.server_version >= _HAS_TRANSACTION_TIMEOUT:
            timeouts["transaction_timeout"] = millis + 1  # unless longer, it turns the others off
        self.run("; ".join([*first, *(f"SET LOCAL {name} = {n}" for name, n in timeouts.items())]))
        self._armed_at = self._clock.now()

    def _time_left(self) -> timedelta:
        left = self._until - self._clock.now()
        if left <= timedelta():
            raise LeaseLostError("The lease ran out, and the transaction with it.")
        return left


class _Cursor(psycopg.Cursor[Any]):
    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        connection = self.connection
        assert isinstance(connection, KeyConnection)
        if isinstance(query, bytes):
            text = query.decode(errors="replace")
        else:
            text = query if isinstance(query, str) else sql.as_string(query, connection)
        if _MAY_END.search(text) and (ending := _ENDS_TRANSACTION.search(_code_in(text))):
            connection.refuse(ending[1].upper())
        connection.keep_to_lease()
        return super().execute(query, params, **options)


def _code_in(text: str) -> str:
    """The SQL without its strings, quoted names and comments, which Postgres lets nest."""
    code, place = [], 0
    while token := _TOKEN.match(text, place):
        place, depth = token.end(), int(bool(token["comment"]))
        while depth and (mark := _COMMENT_MARK.search(text, place)):
            place, depth = mark.end(), depth + (1 if mark[0] == "/*" else -1)
        if depth:
            break
        code.append(" " if token["text"] or token["comment"] else token[0])
    return "".join(code)
