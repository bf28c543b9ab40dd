"""`op.session`: the user's own session, whose transactions are savepoints in the key's.

Whatever would lose a write, or let one commit without the key, is remembered and fails the
operation, since a handler may swallow the error.
"""

import inspect
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import wraps
from typing import Any, NoReturn

from sqlalchemy import Connection, event
from sqlalchemy.exc import StatementError
from sqlalchemy.orm import Session, SessionTransaction

from stripe_inbox._keys.late_use import refuse_late_use
from stripe_inbox._keys.postgres.endings import ending_in
from stripe_inbox.contrib.sqlalchemy._link import Link
from stripe_inbox.errors import StagingError

RUNS_USER_CODE = True  # so the log filter keeps what libraries log for the code that this calls

# Postgres gives a savepoint an id at its first write, however that was made, and locks the id.
_COUNT_WRITERS = (
    "SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'transactionid'"
)
_DISCARDING = ("rollback", "close", "reset", "invalidate")
_AWAITED = ("execute", "scalar", "scalars", "delete", "merge", "run_sync")
_ANY_USE = ("after_transaction_create", "before_attach", "do_orm_execute", "before_commit")

_LOST = (
    "op.session was rolled back or closed with writes that it had not committed, or after an SQL "
    "error, so nothing was committed. `with op.session:` closes it too. To undo all of it, raise; "
    "to undo a part, use `with op.session.begin_nested():`."
)
_ENDED = (
    "The handler ended the transaction beneath op.session with {}, so nothing was committed. It "
    "commits with the key when the handler returns. op.session.commit() is safe to call."
)
_ELSEWHERE = (
    "op.session chose another connection than the key's, whose writes would commit without the "
    "key. Give the store a sessionmaker with one engine, and no get_bind of its own."
)
_NOT_AWAITED = (
    "op.session.{}() was not awaited, so nothing was committed. With an async_sessionmaker, write "
    "the handler as `async def`, and await each call."
)


class GuardedSession:
    """Makes `op.session`, and watches it for any use that would part a write from the key."""

    def __init__(self, link: Link, sessions: Any, keep_to_lease: Callable[[], None]) -> None:
        self._link, self._keep_to_lease = link, keep_to_lease
        self._misuse: StagingError | None = None
        self._is_watching, self._has_ended = True, False
        self._last_savepoint = self._own_savepoint = ""  # the second is the session's transaction
        self._calls: list[tuple[str, Coroutine[Any, Any, Any]]] = []

        self.session = sessions(
            bind=link.source.as_bind(link.connection),
            join_transaction_mode="create_savepoint",
            twophase=False,
        )
        self._sync: Session = getattr(self.session, "sync_session", self.session)
        # Wrap these methods, because SQLAlchemy has no event before they discard pending writes.
        for name in _DISCARDING:
            setattr(self._sync, name, self._noting_pending(getattr(self._sync, name)))
        for name in _AWAITED if self._sync is not self.session else ():
            setattr(self.session, name, self._noting_call(name, getattr(self.session, name)))
        for name in _ANY_USE:
            event.listen(self._sync, name, self._refuse_if_late)
        event.listen(self._sync, "after_begin", self._on_begin)
        event.listen(self._sync, "after_rollback", self._on_session_rollback)
        event.listen(link.connection, "before_execute", self._refuse_if_late)
        event.listen(link.connection, "before_cursor_execute", self._on_statement)
        event.listen(link.connection, "rollback_savepoint", self._on_savepoint_rollback)
        event.listen(link.connection, "commit", self._on_commit)
        event.listen(link.connection, "rollback", self._on_rollback)

    def require_intact(self) -> None:
        if self._misuse:
            raise self._misuse

    def finish(self) -> None:
        """Write what the handler left pending, or raise if it misused the session."""
        for name, call in self._calls:
            if inspect.getcoroutinestate(call) != inspect.CORO_CLOSED:
                self._note(_NOT_AWAITED.format(name))
        self.require_intact()
        try:
            if self._sync.in_transaction() or self._has_pending():
                self._sync.commit()
        except StatementError as error:
            error.hide_parameters = True
            raise
        self._sync.close()  # still watched, since an `after_commit` hook may have added more
        self.require_intact()
        self.end()

    def end(self) -> None:
        if not self._is_watching:
            return
        self._is_watching = False
        try:
            self._sync.close()
        finally:
            self._has_ended = True
            for _, call in self._calls:
                if inspect.getcoroutinestate(call) == inspect.CORO_CREATED:
                    call.close()

    def _note(self, message: str) -> None:
        if self._is_watching:
            self._misuse = self._misuse or StagingError(message)

    def _refuse(self, message: str) -> NoReturn:
        self._note(message)
        raise StagingError(message)

    def _has_pending(self) -> bool:
        session = self._sync
        return bool(session.new or session.deleted or any(map(session.is_modified, session.dirty)))

    def _noting_pending(self, discard: Callable[[], None]) -> Callable[[], None]:
        @wraps(discard)
        def noted() -> None:
            if self._has_pending():
                self._note(_LOST)
            discard()

        return noted

    def _noting_call(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def noted(*arguments: Any, **options: Any) -> Any:
            self._refuse_if_late()
            self._calls.append((name, call := method(*arguments, **options)))
            return call

        return noted

    def _refuse_if_late(self, *_: Any) -> None:
        if self._has_ended:
            refuse_late_use("An op.session")

    def _on_begin(self, _: Session, transaction: SessionTransaction, chosen: Connection) -> None:
        if chosen is not self._link.connection:
            chosen.invalidate()  # the session has it by now, and would use it for a second try
            self._refuse(_ELSEWHERE)
        if transaction.parent is None:
            self._own_savepoint = self._last_savepoint

    def _on_session_rollback(self, session: Session) -> None:
        if not session.in_nested_transaction() and self._has_pending():
            self._note(_LOST)

    def _on_statement(self, _: Connection, __: Any, statement: str, *___: Any) -> None:
        # Undoing must work in a transaction that is aborted, or past its lease.
        if not self._is_watching or statement.startswith("ROLLBACK TO SAVEPOINT sa_"):
            return
        self.require_intact()
        if ending := ending_in(statement):
            self._refuse(_ENDED.format(ending))
        if statement.startswith("SAVEPOINT "):
            self._last_savepoint = statement.removeprefix("SAVEPOINT ")
        self._keep_to_lease()

    def _on_savepoint_rollback(self, _: Connection, name: str, __: None) -> None:
        """Fail the operation if rolling back the session's own transaction discards a write."""
        if not self._is_watching or name != self._own_savepoint:
            return
        with suppress(*self._link.source.errors):  # aborted, so there is no telling
            before = self._link.execute(_COUNT_WRITERS)
            self._link.execute(f"ROLLBACK TO SAVEPOINT {name}")
            if self._link.execute(_COUNT_WRITERS) == before:
                return
        self._note(_LOST)

    def _on_commit(self, _: Connection) -> None:
        if self._is_watching:
            self._link.roll_back()
            self._refuse(_ENDED.format("its connection's commit()"))

    def _on_rollback(self, _: Connection) -> None:
        self._note(_ENDED.format("its connection's rollback() or close()"))
