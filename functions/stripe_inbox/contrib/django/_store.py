"""The `store=` for a Django project."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections

from stripe_inbox._keys import ReadSecret
from stripe_inbox._keys.postgres import SqlStore, require_secret_name
from stripe_inbox.contrib.django._driver import DjangoDriver, close_if_idle, wake_connections
from stripe_inbox.errors import ConfigurationError, StripeInboxError

RUNS_USER_CODE = True  # so the log filter keeps what libraries log for the code that this calls


class Django(SqlStore):
    """Keeps keys in your Django project's Postgres, so that they commit with the ORM's writes.

    The handler runs inside `transaction.atomic(using)`, and must be a plain `def`. Add
    `"stripe_inbox.contrib.django"` to `INSTALLED_APPS`, and run `migrate`.

        django.setup()
        app = App(store=Django())

    Args:
        using: The database's name in `DATABASES`.
        secret: The `app.secret` name of a DSN or of RDS's JSON. Its host and login then replace
            those in `DATABASES[using]`.
    """

    def __init__(self, using: str = DEFAULT_DB_ALIAS, *, secret: str | None = None) -> None:
        if not isinstance(using, str) or not using or "://" in using:
            raise ConfigurationError('using= takes a name in DATABASES, such as "default".')
        if secret is not None:
            require_secret_name(secret, "Put the login in DATABASES instead")
        self.using, self.secret = using, secret
        # Check the database now, unless the settings have none, as they may during `cdk synth`.
        if settings.configured and "dummy" not in _engine(using):
            DjangoDriver(using).connection()

    def __repr__(self) -> str:
        return f"Django(using={self.using!r})"

    def driver(self, read_secret: ReadSecret) -> DjangoDriver:
        if (secret := self.secret) is None:
            return DjangoDriver(self.using)
        return DjangoDriver(self.using, lambda fresh: read_secret(secret, fresh=fresh))

    def driver_module(self) -> str:
        return "psycopg or psycopg2"

    def adopt(self, what: str, function: Callable[..., Any]) -> Callable[..., Any]:
        refusal = (
            f"{what} is async, and Django runs async queries on another connection, outside the "
            "key's transaction. Use a plain `def`."
        )
        layers = (function, inspect.unwrap(function), type(function).__call__)
        if any(map(inspect.iscoroutinefunction, layers)):
            raise ConfigurationError(refusal)

        @wraps(function)
        def refusing_async(*arguments: Any) -> Any:
            if inspect.isawaitable(result := function(*arguments)):  # a decorator hid it
                getattr(result, "close", lambda: None)()
                raise ConfigurationError(refusal)
            return result

        return refusing_async

    def wake(self, read_secret: ReadSecret) -> None:
        with suppress(StripeInboxError):  # whatever needs this store meets it again, and reports it
            self.driver(read_secret).configure()
        if settings.configured:
            wake_connections()

    def close(self) -> None:
        for each in connections.all(initialized_only=True) if settings.configured else ():
            if each.alias == self.using:
                close_if_idle(each)


def _engine(using: str) -> str:
    return str(connections.settings.get(using, {}).get("ENGINE", ""))
