"""Seeing what the user's code is about to send through SQLAlchemy, Django, psycopg or boto3.

The hooks do nothing outside a call of the user's code, so a web app in the same process is free.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn

from stripe_inbox._app.outside.imports import when_imported
from stripe_inbox._app.outside.statements import write_in_dynamodb_call, write_in_sql
from stripe_inbox._core.outside import KEY_CONNECTIONS, are_outside_writes_allowed, note_request
from stripe_inbox._keys.late_use import as_part_of_this_call, fail_this_call, is_in_user_code
from stripe_inbox.errors import OutsideWriteError

# Tells the log filter to pass over these frames when it asks whose call a library is logging.
RUNS_INSIDE_LIBRARIES = True

_REMEDIES = {
    "SQLAlchemy": "Set store=SQLAlchemy(sessions), and write through op.session",
    "Django": "Set store=Django(using=...) to that database, and write in the handler's thread",
    "psycopg": "Set store=Postgres(...), and write through op.sql",
    "boto3": "Declare the table with app.table(...), and use op.put, op.update or op.delete",
}


def install() -> None:
    when_imported(
        {
            "aiobotocore.client": _hook_aiobotocore,
            "botocore.client": _hook_botocore,
            "concurrent.futures.thread": _hook_thread_pools,
            "django.db.backends.signals": _hook_django,
            "psycopg": _hook_psycopg,
            "sqlalchemy": _hook_sqlalchemy,
        }
    )


def _is_guarded() -> bool:
    return is_in_user_code() and not are_outside_writes_allowed()


def _check_sql(library: str, connection: object, statement: str) -> None:
    note_request(library)
    if connection not in KEY_CONNECTIONS and (write := write_in_sql(statement)):
        _refuse(library, write)


def _refuse(library: str, write: str) -> NoReturn:
    error = OutsideWriteError(
        f"{write} through {library} was refused: it is outside the key's transaction, so a retry "
        f"would repeat it. {_REMEDIES[library]}. If it is safe to repeat, put it in "
        "`with op.outside():`. Only a handler may write: when=, key=, owner= and worth= may not."
    )
    fail_this_call(error)  # in case the user's code swallows it
    raise error


def _hook_thread_pools(module: Any) -> None:
    """Guard the work that a handler gives to a pool, whose threads do not inherit its context."""
    submit = module.ThreadPoolExecutor.submit

    @wraps(submit)
    def submit_guarded(pool: Any, work: Any, /, *arguments: Any, **options: Any) -> Any:
        work = as_part_of_this_call(work) if _is_guarded() else work
        return submit(pool, work, *arguments, **options)

    module.ThreadPoolExecutor.submit = submit_guarded


def _hook_sqlalchemy(sqlalchemy: Any) -> None:
    """Check each statement of every engine, old or new, sync or async, by a class listener."""

    def before_execute(connection: Any, _cursor: Any, statement: str, *_: Any) -> None:
        if _is_guarded():
            _check_sql("SQLAlchemy", connection.connection.driver_connection, statement)

    sqlalchemy.event.listen(sqlalchemy.engine.Engine, "before_cursor_execute", before_execute)


def _hook_django(signals: Any) -> None:
    """Check each statement of every Django connection. Each thread has one for each alias."""
    from django.conf import settings
    from django.db import connections

    def wrapper(execute: Callable[..., Any], sql: Any, params: Any, many: bool, about: Any) -> Any:
        if _is_guarded():
            native = about["connection"].connection
            text = sql.as_string(native) if hasattr(sql, "as_string") else str(sql)
            _check_sql("Django", native, text)
        return execute(sql, params, many, about)

    def add_wrapper(connection: Any, **_: Any) -> None:
        if wrapper not in connection.execute_wrappers:
            # First, because leaving a `with connection.execute_wrapper(...)` removes the last.
            connection.execute_wrappers.insert(0, wrapper)

    signals.connection_created.connect(add_wrapper, weak=False)
    for each in connections.all(initialized_only=True) if settings.configured else ():
        add_wrapper(each)


def _hook_psycopg(psycopg: Any) -> None:
    """psycopg has no hook, so wrap the step by which every kind of cursor prepares a query."""

    def checking(convert: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(convert)
        def convert_and_check(cursor: Any, *arguments: Any, **options: Any) -> Any:
            converted = convert(cursor, *arguments, **options)
            if _is_guarded():
                _check_sql("psycopg", cursor.connection, converted.query.decode(errors="replace"))
            return converted

        return convert_and_check

    # Before psycopg 3.2 the client cursors have a step of their own. They come first, so that
    # where they inherit it, it is not wrapped twice.
    client_cursors = psycopg.ClientCursor, psycopg.AsyncClientCursor
    for cursor_class in (*client_cursors, psycopg.Cursor, psycopg.AsyncCursor):
        cursor_class._convert_query = checking(cursor_class._convert_query)


def _hook_botocore(module: Any) -> None:
    """Check each call of every boto3 client, by wrapping the step in which it calls its hooks.

    A new hook would miss the clients that exist, because each copies its hooks when it is made.
    """
    emit = module.BaseClient._emit_api_params

    @wraps(emit)
    def emit_and_check(client: Any, api_params: Any, operation_model: Any, context: Any) -> Any:
        parameters = emit(client, api_params, operation_model, context)
        _check_aws_call(operation_model, parameters)
        return parameters

    module.BaseClient._emit_api_params = emit_and_check


def _hook_aiobotocore(module: Any) -> None:
    """Do for aioboto3 what `_hook_botocore` does. In its clients, that step is a coroutine."""
    emit = module.AioBaseClient._emit_api_params

    @wraps(emit)
    async def emit_and_check(
        client: Any, api_params: Any, operation_model: Any, context: Any
    ) -> Any:
        parameters = await emit(client, api_params, operation_model, context)
        _check_aws_call(operation_model, parameters)
        return parameters

    module.AioBaseClient._emit_api_params = emit_and_check


def _check_aws_call(operation_model: Any, parameters: Any) -> None:
    if _is_guarded():
        note_request("boto3")
        is_checked = operation_model.service_model.service_name == "dynamodb"
        if is_checked and (write := write_in_dynamodb_call(operation_model.name, parameters)):
            _refuse("boto3", write)
