"""Keys in the transaction of your own SQLAlchemy session, on Postgres."""

from stripe_inbox._core.extras import require_extra

require_extra("sqlalchemy", "sqlalchemy")

from stripe_inbox.contrib.sqlalchemy._store import SQLAlchemy  # noqa: E402
from stripe_inbox.contrib.sqlalchemy._tables import Tables, add_tables  # noqa: E402

__all__ = ["SQLAlchemy", "Tables", "add_tables"]
