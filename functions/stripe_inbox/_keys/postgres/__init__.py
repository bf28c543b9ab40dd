"""The `store=` that keeps keys in Postgres. psycopg is imported only once a key is claimed."""

from typing import TYPE_CHECKING, Protocol

from stripe_inbox.errors import ConfigurationError, StripeInboxError

if TYPE_CHECKING:
    from stripe_inbox._inbox.row import Lease
    from stripe_inbox._inbox.writer import Inbox
    from stripe_inbox._keys.encoding import OperationKey
    from stripe_inbox._keys.postgres.pool import Pool
    from stripe_inbox._keys.postgres.store import PostgresClaim

TABLE = "stripe_inbox_keys"
GUARD = "stripe_inbox_commits_op_sql_itself"

SCHEMA = f"""\
-- One row for each operation key that has committed. Deleting a row lets it run again.
CREATE TABLE IF NOT EXISTS {TABLE} (
    id           text COLLATE "C" PRIMARY KEY,  -- operation#key
    format       smallint NOT NULL,
    event_id     text,                          -- NULL for an imported key
    committed_at timestamptz,
    result       text,                          -- what the handler returned, as JSON
    outbox       json,                          -- messages not yet copied to the inbox
    -- While a handler runs, this points at no row, so the server refuses an early COMMIT.
    unfinished   text COLLATE "C",
    CONSTRAINT {GUARD}
        FOREIGN KEY (unfinished) REFERENCES {TABLE} (id) DEFERRABLE INITIALLY DEFERRED
);
"""


class PostgresUnavailableError(StripeInboxError):
    """The database could not be reached. The message holds no part of the DSN."""


class ReadSecret(Protocol):
    def __call__(self, name: str, /, *, fresh: bool = False) -> str: ...


class Postgres:
    """Keeps an operation's keys in your database, where `op.sql` is the key's transaction.

    Give `secret`, the `app.secret` name of a DSN or of RDS's JSON, or else the `dsn` itself.
    """

    def __init__(self, *, dsn: str | None = None, secret: str | None = None) -> None:
        given = [value for value in (dsn, secret) if value is not None]
        if len(given) != 1 or not isinstance(given[0], str) or not given[0].strip():
            raise ConfigurationError(
                "Postgres needs one of dsn= and secret=, as a string that is not empty, such as "
                'Postgres(secret="database").'
            )
        if secret and any(mark in secret for mark in ("://", "password=", "host=", "{")):
            raise ConfigurationError(
                "secret= takes the name of a secret, but this looks like its value. Use dsn=."
            )
        self.secret = secret
        self._dsn = dsn or ""
        self._pool: Pool | None = None

    def __repr__(self) -> str:
        return f"Postgres(secret={self.secret!r})" if self.secret else "Postgres(dsn=...)"

    def claim(
        self, inbox: "Inbox", key: "OperationKey", lease: "Lease", read_secret: ReadSecret
    ) -> "PostgresClaim":
        """For the pipeline: one run's hold on a key."""
        _require_psycopg()
        from stripe_inbox._keys.postgres.pool import Pool
        from stripe_inbox._keys.postgres.store import PostgresClaim

        def address(fresh: bool) -> str:
            return read_secret(self.secret, fresh=fresh) if self.secret else self._dsn

        self._pool = self._pool or Pool()
        return PostgresClaim(self._pool, address, inbox, key, lease)

    def close(self) -> None:
        """Close the connections that are kept between events. A later event opens a new one."""
        if self._pool:
            self._pool.close()


def _require_psycopg() -> None:
    try:
        import psycopg  # noqa: F401
    except ImportError:
        raise ConfigurationError(
            "store=Postgres(...) needs psycopg. Install this package with its `postgres` extra, "
            "or add psycopg[binary] to your requirements."
        ) from None
