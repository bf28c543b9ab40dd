"""Django's connection for this thread: configured, checked, and kept between events."""

import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django import db
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.connection import ConnectionDoesNotExist

from stripe_inbox._core.clock import Clock
from stripe_inbox._keys.postgres.address import TIMEOUTS, parameters_in
from stripe_inbox._keys.postgres.driver import cannot_connect
from stripe_inbox.contrib.django._transaction import AtomicTransaction, is_in_a_test
from stripe_inbox.errors import ConfigurationError, PostgresUnavailableError

_SETTINGS = {"host": "HOST", "port": "PORT", "user": "USER", "password": "PASSWORD"}
_THIS_THREAD = threading.local()


@dataclass(frozen=True)
class DjangoDriver:
    """Opens the key's transaction on the Django connection that `using` names."""

    using: str
    address: Callable[[bool], str] | None = None  # the secret; given True, past any cache
    errors = (db.Error,)

    def connection(self) -> BaseDatabaseWrapper:
        """This thread's Django connection, which must be to Postgres. It may not be open yet."""
        try:
            found = connections[self.using]
        except ConnectionDoesNotExist:
            raise ConfigurationError(
                f"DATABASES has no {self.using!r}. Give using= one of {sorted(connections)}."
            ) from None
        except ImproperlyConfigured as error:
            raise ConfigurationError(
                f"Django is not ready, so call django.setup() in the app's module. {error}"
            ) from None
        if found.vendor != "postgresql":
            raise ConfigurationError(
                f"DATABASES[{self.using!r}] has the engine {found.settings_dict['ENGINE']}, and "
                "keys can be kept only in Postgres. Use django.db.backends.postgresql."
            )
        return found

    def configure(self, *, fresh: bool = False) -> bool:
        """Put the secret and our timeouts in the settings. True if that changed the address."""
        connection = self.connection()
        current = connection.settings_dict  # which every thread's connection shares
        given = _parameters(connection, self.address(fresh)) if self.address else {}
        login = {_SETTINGS[name]: given.pop(name) for name in _SETTINGS if name in given}
        has_changed = any(current[name] != value for name, value in login.items())
        current.update(login, OPTIONS=TIMEOUTS | current["OPTIONS"] | given)
        if has_changed and not connection.in_atomic_block:
            close_if_idle(connection)
            connection.close_pool()  # type: ignore[attr-defined]
        return has_changed

    def parameters(self) -> dict[str, Any]:
        self.configure()
        return self.connection().get_connection_params()

    def transaction(self, clock: Clock, until: datetime) -> AtomicTransaction:
        self.configure()
        try:
            connection = self._opened()
        except PostgresUnavailableError:
            if not self.configure(fresh=True):  # the password may have been rotated
                raise
            connection = self._opened()
        return AtomicTransaction(connection, clock, until)

    def _opened(self) -> BaseDatabaseWrapper:
        """An open connection on which our commit will be a real one."""
        connection = self.connection()
        if not (_commits_by_itself(connection) or is_in_a_test(connection)):
            # In someone else's transaction, ours would be a savepoint that they could still undo.
            connection = connection.copy()
            connection.settings_dict["AUTOCOMMIT"] = True
        try:
            connection.close_if_health_check_failed()
            connection.ensure_connection()
        except db.Error as error:
            failure = cannot_connect(error)
        else:
            return connection
        raise failure


def wake_connections() -> None:
    """Close this thread's connections that have died, so that Django opens new ones.

    Django checks its connections between requests, and a consumer has no requests.
    """
    kept = connections.all(initialized_only=True)
    for each in kept:
        if each.connection is not None and not each.in_atomic_block and not each.is_usable():
            close_if_idle(each)
    # `dev` gives each event a thread, whose connections would wait for the garbage collector.
    if not hasattr(_THIS_THREAD, "mark"):
        _THIS_THREAD.mark = threading.Event()  # any object that goes when the thread does
        weakref.finalize(_THIS_THREAD.mark, _close_all, kept).atexit = False


def close_if_idle(connection: BaseDatabaseWrapper) -> None:
    if not connection.in_atomic_block:
        with suppress(db.Error):
            connection.close()


def _close_all(kept: Sequence[BaseDatabaseWrapper]) -> None:
    for each in kept:
        close_if_idle(each)


def _commits_by_itself(connection: BaseDatabaseWrapper) -> bool:
    if connection.in_atomic_block or not connection.settings_dict["AUTOCOMMIT"]:
        return False
    return connection.connection is None or connection.autocommit


def _parameters(connection: Any, address: str) -> dict[str, Any]:
    """The connection parameters in a secret, which must name the database that Django has."""
    driver = connection.Database  # psycopg or psycopg2
    is_psycopg2 = driver.__name__ == "psycopg2"
    parse = driver.extensions.parse_dsn if is_psycopg2 else driver.conninfo.conninfo_to_dict
    given = parameters_in(address, parse, driver.Error)
    # The name is checked and never replaced, because a test runner empties and then drops the
    # database of that name.
    if given.pop("dbname", given.get("user")) != (name := connection.settings_dict["NAME"]):
        raise ConfigurationError(
            f"The secret is not for the database {name!r} of DATABASES[{connection.alias!r}]. Give "
            "the secret that dbname. In tests, leave out secret=."
        )
    return given
