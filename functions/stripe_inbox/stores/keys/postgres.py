"""The former path of `stripe_inbox.Postgres` and `stripe_inbox.SCHEMA`."""

from stripe_inbox._keys.postgres import Postgres
from stripe_inbox._keys.postgres.schema import GUARD, SCHEMA, TABLE
from stripe_inbox.errors import PostgresUnavailableError

__all__ = ["GUARD", "SCHEMA", "TABLE", "Postgres", "PostgresUnavailableError"]
