"""Turning off prepared statements on the user's engine, so that it works behind a pooler.

A prepared statement lives on one server connection, and a pooler in transaction mode may give the
next transaction another. A client cannot tell whether it is behind one, so none is ever reused.
"""

from contextvars import ContextVar
from typing import Any
from uuid import uuid4

from sqlalchemy import Engine, event

_STATEMENT_NAME = ContextVar("statement_name", default="")  # "" is Postgres's unnamed statement


def stop_preparing(engine: Engine) -> None:
    """Turn off prepared statements on the whole engine.

    The key's connection is not enough, since a handler may also read through a session of its own.
    """
    for name, listener in _LISTENERS.get(engine.driver, {}).items():  # psycopg2 never prepares
        if not event.contains(engine, name, listener):
            event.listen(engine, name, listener)


def _on_psycopg_checkout(_: Any, record: Any, __: Any) -> None:
    record.driver_connection.prepare_threshold = None


def _on_asyncpg_connect(_: Any, __: Any, ___: Any, parameters: dict[str, Any]) -> None:
    """Turn off both caches before connecting.

    A checkout would be too late: SQLAlchemy prepares its own queries as it first connects.
    """
    parameters.update(
        statement_cache_size=0,  # asyncpg's cache
        prepared_statement_cache_size=0,  # SQLAlchemy's cache
        prepared_statement_name_func=_take_name,
    )


def _on_asyncpg_statement(_: Any, cursor: Any, *__: Any) -> None:
    """Give a streamed query a name of its own, which it needs only within its transaction.

    Before 0.32, asyncpg's look-up of a new type replaces the unnamed statement, and a stream would
    then run that look-up's last query in place of the user's.
    """
    if cursor.server_side:
        _STATEMENT_NAME.set(f"stream_{uuid4().hex}")


def _take_name() -> str:
    name = _STATEMENT_NAME.get()
    _STATEMENT_NAME.set("")
    return name


_LISTENERS: dict[str, dict[str, Any]] = {
    "psycopg": {"checkout": _on_psycopg_checkout},
    "asyncpg": {"do_connect": _on_asyncpg_connect, "before_cursor_execute": _on_asyncpg_statement},
}
