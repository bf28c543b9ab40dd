"""Which store each operation has, as a deploy records it and as a command opens it."""

import os
from collections.abc import Mapping

from stripe_inbox._clients.secrets import Secrets
from stripe_inbox._core.extras import require_extra
from stripe_inbox._core.manifest import OperationOutline
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._keys import KeyStore, Store
from stripe_inbox._keys.dynamodb import DynamoKeys
from stripe_inbox._keys.postgres import Postgres, SqlStore
from stripe_inbox._keys.postgres.address import with_host
from stripe_inbox.errors import ConfigurationError

DSN_VARIABLE = "STRIPE_INBOX_POSTGRES_DSN"


def driver_modules(stores: Mapping[str, Store]) -> dict[str, str | None]:
    """The driver that each operation on Postgres imports when it runs."""
    return {n: store.driver_module() for n, store in stores.items() if isinstance(store, SqlStore)}


def open_deployed(operation: OperationOutline, inbox: Inbox, secrets: Secrets) -> KeyStore:
    """Open the store that holds an operation's keys, from its outline and without the
    app's code.
    """
    if not operation.in_postgres:
        return DynamoKeys(inbox)
    require_extra("postgres", "psycopg")
    if dsn := os.environ.get(DSN_VARIABLE):
        return Postgres(dsn=dsn).open(inbox, secrets.get)
    if secret_id := inbox.settings.secrets.get(operation.database_secret or ""):

        def read_secret(name: str, /, *, fresh: bool = False) -> str:
            return with_host(secrets.get(name, fresh=fresh), inbox.settings.database_host or {})

        return Postgres(secret=secret_id).open(inbox, read_secret)
    raise ConfigurationError(
        f"{operation.name} keeps its keys in Postgres, and the stack records no secret for that "
        f"database. Put its DSN in the environment variable {DSN_VARIABLE}."
    )
