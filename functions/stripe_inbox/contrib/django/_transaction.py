"""The key's transaction, as the outermost `transaction.atomic` block."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from django import db
from django.db import connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from stripe_inbox._core.clock import Clock
from stripe_inbox._keys.postgres.driver import Rows, Transaction
from stripe_inbox._keys.postgres.endings import ending_in
from stripe_inbox.errors import StagingError

_MEMOS: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()  # by the driver's connection
_IDLE, _IN_TRANSACTION = 0, 2  # libpq's numbers, in psycopg and psycopg2 alike


def is_in_a_test(connection: BaseDatabaseWrapper) -> bool:
    """Whether the connection is in the block that a `TestCase` will roll back.

    This is the check that Django's own `atomic(durable=True)` makes.
    """
    blocks = connection.atomic_blocks if connection.in_atomic_block else []
    return bool(blocks) and getattr(blocks[-1], "_from_testcase", False)


class AtomicTransaction(Transaction):
    how_to_migrate = 'Add "stripe_inbox.contrib.django" to INSTALLED_APPS, and run `migrate`'
    handle, savepoint = "Django's connection", "with transaction.atomic():"

    def __init__(self, connection: BaseDatabaseWrapper, clock: Clock, until: datetime) -> None:
        self._django, self._link = connection, connection.connection
        super().__init__(clock, until, self._link, _MEMOS.setdefault(self._link, {}))
        self._is_in_a_test = is_in_a_test(connection)
        self._depth = len(connection.atomic_blocks)  # how many blocks were open before ours
        self._misuse: StagingError | None = None  # remembered, since a handler may swallow it
        self._undo = ExitStack()

    def start(self, *, for_handler: bool) -> None:
        alias = self._django.alias
        if (displaced := connections[alias]) is not self._django:
            connections[alias] = self._django
            self._undo.callback(connections.__setitem__, alias, displaced)
            self._undo.callback(self._django.close)
        transaction.atomic(alias).__enter__()
        super().start(for_handler=for_handler)

    def execute(self, statement: str, values: Sequence[Any]) -> Rows:
        # Use the driver's cursor. Django's would log the values and count in `assertNumQueries`.
        with self._django.wrap_database_errors, self._link.cursor() as cursor:
            cursor.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else []

    def execute_all(self, statements: Sequence[str]) -> None:
        if not self._is_in_a_test:  # where these settings would last for the whole test
            super().execute_all(statements)

    def enter_handler(self) -> None:
        # This goes ahead of the guard on outside writes, whose error would name the wrong remedy
        # for a connection that was reopened.
        self._django.execute_wrappers.insert(0, self._guard)
        self._undo.callback(self._django.execute_wrappers.remove, self._guard)

    def leave_handler(self) -> None:
        if self._misuse:
            raise self._misuse
        if self._django.closed_in_transaction:
            self._refuse("closed Django's connection")
        if self.is_broken:
            return
        if self._django.needs_rollback:
            raise StagingError(
                "The handler called set_rollback(True), or caught a database error, so nothing was "
                f"committed. Put a statement that may fail inside `{self.savepoint}`. To write "
                "nothing, raise Skip."
            ) from getattr(self._django, "rollback_exc", None)
        if len(self._django.atomic_blocks) != self._depth + 1:
            self._refuse("left an atomic block open, or left one that it had not entered")

    def commit(self) -> None:
        if not self._is_in_a_test:
            # Take the `on_commit` hooks, to run them ourselves. Django would raise a hook's error
            # as if the commit had failed, and drop the hooks after it.
            self.callbacks = [hook for _, hook, _ in self._django.run_on_commit]
            self._django.run_on_commit = []
        self._django.atomic_blocks[-1].__exit__(None, None, None)

    def _close(self, *, discard: bool) -> None:
        django = self._django
        while django.in_atomic_block and len(django.atomic_blocks) > self._depth:
            django.needs_rollback = True
            with suppress(db.Error):  # it reconnects at once if the link was lost
                django.atomic_blocks[-1].__exit__(None, None, None)
        with suppress(db.Error), self._undo:
            if discard and not self._is_in_a_test:
                django.close()

    @property
    def server_version(self) -> int:
        return int(self._django.pg_version)  # type: ignore[attr-defined]

    @property
    def is_broken(self) -> bool:
        return bool(self._link.closed)

    @property
    def is_usable(self) -> bool:
        return not self.is_broken and self._link.info.transaction_status == _IN_TRANSACTION

    def connection(self) -> BaseDatabaseWrapper:
        return self._django

    def _guard(self, execute: Callable[..., Any], statement: Any, *rest: Any) -> Any:
        """Run one of the handler's statements, unless it would end or escape the transaction."""
        if isinstance(statement, str) and (ending := ending_in(statement)):
            self._refuse(f"ran {ending}")
        if self._django.connection is not self._link:
            self._refuse("reopened Django's connection")
        if not self.is_broken and self._link.info.transaction_status == _IDLE:
            self._refuse("ended the transaction on the driver's own connection")
        self.keep_to_lease()
        return execute(statement, *rest)

    def _refuse(self, what: str) -> NoReturn:
        self._misuse = StagingError(
            f"The handler {what}, so nothing was committed. Its writes commit with the key when it "
            f"returns. To undo all of them, raise; to undo a part, use `{self.savepoint}`."
        )
        raise self._misuse
