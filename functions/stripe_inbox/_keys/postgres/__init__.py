"""The `store=` that keeps keys in Postgres. psycopg is imported only once the store is opened."""

from abc import abstractmethod
from typing import TYPE_CHECKING

from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._keys import KeyStore, ReadSecret, Store
from stripe_inbox.errors import ConfigurationError

if TYPE_CHECKING:
    from stripe_inbox._keys.postgres.driver import Driver
    from stripe_inbox._keys.postgres.pool import Pool


class SqlStore(Store):
    """The base of the stores that keep keys in Postgres. They differ only in how they reach it."""

    commits_with_row = False
    secret: str | None = None  # the `app.secret` by which a command can reach it too

    @abstractmethod
    def driver(self, read_secret: ReadSecret) -> "Driver": ...

    def driver_module(self) -> str | None:
        """The database driver that the consumer's bundle needs, if known, such as "async asyncpg".

        Where either of two will do, they are joined by " or ".
        """
        return None

    def open(self, inbox: Inbox, read_secret: ReadSecret) -> KeyStore:
        from stripe_inbox._keys.postgres.store import PostgresKeys

        return PostgresKeys(self.driver(read_secret), inbox.dynamo.clock, self.close)


class Postgres(SqlStore):
    """Keeps keys in your Postgres, so that they commit with the statements of `op.sql`.

    It needs the `postgres` extra, and the tables that `SCHEMA` makes. Give one of the two
    arguments.

        app = App(store=Postgres(secret="database"))

    Args:
        dsn: The database's address and login, such as `postgresql://localhost/shop`.
        secret: The `app.secret` name of a DSN or of RDS's JSON. With this, commands such as
            `stripe-inbox verify` can reach the keys too.
    """

    def __init__(self, *, dsn: str | None = None, secret: str | None = None) -> None:
        given = [value for value in (dsn, secret) if value is not None]
        if len(given) != 1 or not isinstance(given[0], str) or not given[0].strip():
            raise ConfigurationError(
                "Postgres needs one of dsn= and secret=, as a string that is not empty, such as "
                'Postgres(secret="database").'
            )
        if secret:
            require_secret_name(secret, "Use dsn=")
        self.secret = secret
        self._dsn = dsn or ""
        self._pool: Pool | None = None

    def __repr__(self) -> str:
        return f"Postgres(secret={self.secret!r})" if self.secret else "Postgres(dsn=...)"

    def driver(self, read_secret: ReadSecret) -> "Driver":
        _require_psycopg()
        from stripe_inbox._keys.postgres.pool import Pool, Psycopg

        def address(fresh: bool) -> str:
            return read_secret(self.secret, fresh=fresh) if self.secret else self._dsn

        self._pool = self._pool or Pool()
        return Psycopg(self._pool, address)

    def driver_module(self) -> str:
        return "psycopg"

    def close(self) -> None:
        if self._pool:
            self._pool.close()


def require_secret_name(secret: object, remedy: str) -> None:
    if not isinstance(secret, str) or not secret.strip():
        raise ConfigurationError('secret= takes the name of a secret, such as "database".')
    if any(mark in secret for mark in ("://", "password=", "host=", "{")):
        raise ConfigurationError(
            f"secret= takes the name of a secret, but this looks like its value. {remedy}."
        )


def _require_psycopg() -> None:
    try:
        import psycopg  # noqa: F401
    except ImportError:
        raise ConfigurationError(
            "store=Postgres(...) needs psycopg. Install this package with its `postgres` extra, "
            "or add psycopg[binary] to your requirements."
        ) from None
