"""What psycopg, SQLAlchemy and Django each supply, so that the store's SQL is written once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any, ClassVar, Protocol

from stripe_inbox._core.clock import Clock
from stripe_inbox._core.outside import KEY_CONNECTIONS
from stripe_inbox._keys import NO_SESSION
from stripe_inbox._keys.postgres.schema import GUARD, TABLE, TABLES
from stripe_inbox.errors import (
    ConfigurationError,
    LeaseLostError,
    PostgresUnavailableError,
    StagingError,
)

Rows = Sequence[Sequence[Any]]

# How long to wait for another worker's lock. Most events about the same fact finish within that, so
# the one that waited needs no retry.
WAIT_BRIEFLY = "SET LOCAL lock_timeout = '200ms'"
_REARM_AFTER = timedelta(seconds=1)
_HAS_TRANSACTION_TIMEOUT = 170000
# A server that a failover has demoted refuses this, and so the link is replaced.
_READ_WRITE = "SET LOCAL transaction_read_only = off"
# Our own reads must see what committed while they waited, whatever the server's default.
_READ_COMMITTED = "SET LOCAL transaction_isolation = 'read committed'"
_FIND_SCHEMA = """
    SELECT nspname::text FROM pg_constraint JOIN pg_namespace n ON n.oid = connamespace
    WHERE conrelid = to_regclass(%s) AND conname = %s AND condeferred
"""
_SCHEMA = "stripe_inbox.schema"
# A driver's messages quote the DSN, so they are only searched, and never passed on.
_CAUSES = {
    "connection info": "its address cannot be read. Give a postgresql:// URL, with no +driver",
    "connection option": "its address cannot be read. Give a postgresql:// URL, with no +driver",
    "password": "it refused the user or the password. Check them",
    "authentication failed": "it refused the user or the password. Check them",
    "pg_hba.conf": "it does not admit this client. Check pg_hba.conf and sslmode",
    "does not exist": "the database or the user does not exist. Check their names",
    "no such database": "the pooler does not know the database. Check its name",
    "max_client_conn": "the pooler is full. Lower max_concurrency, or raise max_client_conn",
    "too many": "it has no connection to spare. Lower max_concurrency, or add a pooler",
    "slots": "it has no connection to spare. Lower max_concurrency, or add a pooler",
    "certificate": "its certificate was not accepted. Check sslmode and sslrootcert",
    "timeout": "it did not answer in time. Check the VPC and the security groups",
}


class Transaction(ABC):
    """One transaction, which the server ends at `until`.

    Every setting is made with `SET LOCAL`, so none leaks to other clients of a pooler. It is also
    the one form that RDS Proxy exempts from pinning: `set_config` pins even when it is local.
    """

    # How this driver's users make our tables, undo a part of their work, and name their handle.
    how_to_migrate: ClassVar[str] = "Run the SQL that `stripe-inbox schema` prints"
    savepoint: ClassVar[str]
    handle: ClassVar[str]
    callbacks: Sequence[Callable[[], object]] = ()  # `Claim.callbacks`, set by `commit`

    def __init__(self, clock: Clock, until: datetime, native: Any, memo: dict[str, Any]) -> None:
        """`native` is the driver's own connection, on which the handler may write until `close`.

        `memo` lasts as long as the link to the server does, and is empty for a new one.
        """
        self._native = native
        KEY_CONNECTIONS.add(native)
        self._clock, self._until, self._memo = clock, until, memo
        self._armed_at = clock.now()

    @abstractmethod
    def execute(self, statement: str, values: Sequence[Any]) -> Rows:
        """Run a statement with `%s` for each value. Its error must not quote the values."""

    def execute_all(self, statements: Sequence[str]) -> None:
        self.execute("; ".join(statements), ())

    @abstractmethod
    def commit(self) -> None: ...

    def close(self, *, discard: bool = False) -> None:
        """Roll back what is uncommitted, and keep the link if it is sound. Never raises."""
        KEY_CONNECTIONS.discard(self._native)  # first, since a pool may lend it to anyone next
        self._close(discard=discard)

    @abstractmethod
    def _close(self, *, discard: bool) -> None: ...

    @property
    @abstractmethod
    def server_version(self) -> int:
        """As libpq gives it, such as 170002."""

    @property
    @abstractmethod
    def is_broken(self) -> bool:
        """Whether the link to the server was found to be lost."""

    @property
    @abstractmethod
    def is_usable(self) -> bool:
        """Whether it is open, and no failed statement has aborted it."""

    @abstractmethod
    def connection(self) -> Any:
        """What `op.sql` is."""

    def session(self) -> Any:
        """What `op.session` is."""
        raise StagingError(NO_SESSION)

    def enter_handler(self) -> None:  # noqa: B027
        """The key is held, and the handler is about to run."""

    @abstractmethod
    def leave_handler(self) -> None:
        """The handler has returned. Write what it left pending, and raise if any write is lost."""

    @property
    def was_kept(self) -> bool:
        """Whether the link has lain idle, and so may have dropped unseen."""
        return _SCHEMA in self._memo

    def start(self, *, for_handler: bool) -> None:
        """Send the first statements, after which nothing waits long for a lock."""
        self._arm(_READ_WRITE, *(() if for_handler else (_READ_COMMITTED,)), WAIT_BRIEFLY)
        if _SCHEMA not in self._memo:
            if not (found := self.execute(_FIND_SCHEMA, (TABLE, GUARD))):
                raise ConfigurationError(
                    f"The table {TABLE} is not on this user's search path, or lacks its "
                    f"constraint. {self.how_to_migrate}."
                )
            self._memo[_SCHEMA] = found[0][0]

    @property
    def tables(self) -> dict[str, str]:
        """Our tables' names with their schema, since a handler may change the search path."""
        schema = self._memo[_SCHEMA].replace('"', '""')
        return {name: f'"{schema}"."{table}"' for name, table in TABLES.items()}

    def run(self, statement: str, *values: Any) -> Rows:
        """Run a statement of our own, in which `{keys}` and the like stand for our tables."""
        tables = {name: table.replace("%", "%%") for name, table in self.tables.items()}
        return self.execute(statement.format(**tables), values)

    def keep_to_lease(self) -> None:
        """Shorten the server's timeouts to what is left of the lease, or raise if it has ended.

        Call it before each of the handler's statements. Before Postgres 17 there is no timeout for
        a whole transaction, and the others start again with each statement.
        """
        self._time_left()
        if self._clock.now() - self._armed_at >= _REARM_AFTER and self.is_usable:
            self._arm()

    def finish(self) -> None:
        """Commit durably, even on a server that has `synchronous_commit` off."""
        # Only `off` can lose a commit that was acknowledged. A stricter setting is left alone.
        [(durability,)] = self.run("SELECT current_setting('synchronous_commit')")
        if durability == "off":
            self.run("SET LOCAL synchronous_commit = on")
        self.commit()

    def _arm(self, *first: str) -> None:
        """Send the `first` statements, and set the server's timeouts to end with the lease."""
        millis = max(1, self._time_left() // timedelta(milliseconds=1))  # zero would mean never
        timeouts = {"statement_timeout": millis, "idle_in_transaction_session_timeout": millis}
        if self.server_version >= _HAS_TRANSACTION_TIMEOUT:
            timeouts["transaction_timeout"] = millis + 1  # unless longer, it turns the others off
        self._armed_at = self._clock.now()
        self.execute_all([*first, *(f"SET LOCAL {name} = {n}" for name, n in timeouts.items())])

    def _time_left(self) -> timedelta:
        left = self._until - self._clock.now()
        if left <= timedelta():
            raise LeaseLostError("The lease ran out, and the transaction with it.")
        return left


class Driver(Protocol):
    """How one library reaches Postgres."""

    @property
    def errors(self) -> tuple[type[Exception], ...]:
        """What its transactions raise when the server refuses, or the link fails."""

    def parameters(self) -> Mapping[str, Any]:
        """The database's address, by libpq's names: host, port, dbname, user and options."""

    def transaction(self, clock: Clock, until: datetime) -> Transaction:
        """Make a transaction on a kept link or a new one, or raise `cannot_connect(...)`."""


def begin(driver: Driver, clock: Clock, until: datetime, *, for_handler: bool) -> Transaction:
    """A transaction that has started. The caller closes it."""
    while True:
        transaction = driver.transaction(clock, until)
        was_kept = transaction.was_kept
        try:
            transaction.start(for_handler=for_handler)
        except BaseException as error:
            transaction.close(discard=True)
            # A kept link may have dropped, or been demoted by a failover, since its last use.
            if not (was_kept and isinstance(error, driver.errors)):
                raise
        else:
            return transaction


def database_at(parameters: Mapping[str, Any]) -> str:
    """A name for the database, which gives nothing of its address away."""
    given = {name: value for name, value in parameters.items() if value}
    address = {"port": 5432, "dbname": given.get("user")} | given
    named = [str(address.get(name)) for name in ("host", "port", "dbname", "user", "options")]
    return sha256("\0".join(named).encode()).hexdigest()[:16]


def cannot_connect(error: BaseException) -> PostgresUnavailableError:
    """An error that says why connecting failed, without the driver's text, which quotes the DSN.

    Raise it outside the `except`, so that it does not carry the original as its context.
    """
    causes = (cause for sign, cause in _CAUSES.items() if sign in str(error))
    cause = next(causes, "it is down or out of reach. Check the host and the port")
    return PostgresUnavailableError(f"Cannot connect to Postgres: {cause}.")


def sqlstate(error: BaseException | None) -> str | None:
    """Postgres's code for an error, from any driver's exception or from one that wraps it."""
    while error:
        if code := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
            return str(code)
        error = error.__cause__
    return None
