"""The tables that `stripe-inbox schema` prints, in SQLAlchemy's terms."""

from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.schema import SchemaItem, conv

from stripe_inbox._keys.postgres.schema import GUARD, STATE_TABLE, SUBSCRIPTIONS_TABLE, TABLE
from stripe_inbox.errors import ConfigurationError


class Tables(NamedTuple):
    keys: sa.Table
    state: sa.Table
    subscriptions: sa.Table
    """The rows of `billing.track_subscriptions`. Query it, or make it a model's `__table__`."""


def add_tables(metadata: sa.MetaData) -> Tables:
    """Add our tables, so that `create_all` and Alembic make them and never drop them."""
    if not isinstance(metadata, sa.MetaData):
        raise ConfigurationError("add_tables takes a MetaData, as in add_tables(Base.metadata).")

    def table(name: str, *parts: SchemaItem) -> sa.Table:
        return sa.Table(name, metadata, *parts, keep_existing=True)

    def required(name: str, kind: Any) -> sa.Column[Any]:
        return sa.Column(name, kind, nullable=False)

    key_id = sa.Column("id", sa.Text(collation="C"), primary_key=True)
    # `conv` keeps a name out of reach of the user's naming convention.
    guard = sa.ForeignKey(key_id, name=conv(GUARD), deferrable=True, initially="DEFERRED")
    return Tables(
        table(
            TABLE,
            key_id,
            required("format", sa.SmallInteger),
            sa.Column("event_id", sa.Text),
            sa.Column("committed_at", sa.DateTime(timezone=True)),
            sa.Column("result", sa.Text),
            sa.Column("outbox", sa.JSON),
            sa.Column("unfinished", sa.Text(collation="C"), guard),
        ),
        table(
            STATE_TABLE,
            sa.Column("id", sa.Text(collation="C"), primary_key=True),
            required("format", sa.SmallInteger),
            sa.Column("state", sa.Text),
        ),
        table(
            SUBSCRIPTIONS_TABLE,
            sa.Column("customer", sa.Text, primary_key=True),
            sa.Column("product", sa.Text, primary_key=True),
            required("subscription", sa.Text),
            required("status", sa.Text),
            sa.Column("price", sa.Text),
            sa.Column("quantity", sa.BigInteger),
            sa.Column("current_period_end", sa.BigInteger),
            sa.Column("owner", sa.Text),
            sa.Column("account", sa.Text),
            sa.Column("cancel_at", sa.BigInteger),
            sa.Column("trial_end", sa.BigInteger),
            sa.Column("pause_collection", sa.Text),
            required("guessed", sa.Boolean),
            required("last_event_id", sa.Text),
            required("version", sa.BigInteger),
            sa.Index(conv(f"{SUBSCRIPTIONS_TABLE}_owner"), "owner"),
        ),
    )
