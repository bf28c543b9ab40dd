"""The former path of `stripe_inbox.Postgres` and `stripe_inbox.SCHEMA`."""

from stripe_inbox._keys.postgres import GUARD, SCHEMA, TABLE, Postgres, PostgresUnavailableError

__all__ = ["GUARD", "SCHEMA", "TABLE", "Postgres", "PostgresUnavailableError"]
