"""Stripe webhooks that take effect exactly once.

Make one `App`, and register handlers on it. A handler's writes commit in one transaction with a
business key, such as the invoice's id, so they happen once however often Stripe reports the fact.
For credits, start with `billing.grants`. For tests, use `stripe_inbox.testing`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from stripe_inbox.errors import (
    ConditionFailedError,
    ConfigurationError,
    NoApiKeyError,
    ObjectDeletedError,
    Reject,
    RetryLater,
    Skip,
    StagingError,
    StripeInboxError,
    StripeRequestError,
    StripeUnavailableError,
)

if TYPE_CHECKING:
    from stripe_inbox import billing
    from stripe_inbox._app.app import App
    from stripe_inbox._app.around import Run
    from stripe_inbox._app.event import Event
    from stripe_inbox._app.operation import Message, Operation
    from stripe_inbox._client import Client, Fulfilment
    from stripe_inbox._core.tables import Table
    from stripe_inbox._inbox.row import Outcome, Row, State
    from stripe_inbox._keys.dynamodb import DynamoDB
    from stripe_inbox._keys.postgres import Postgres
    from stripe_inbox._keys.postgres.schema import SCHEMA

__all__ = [
    "SCHEMA",
    "App",
    "Client",
    "ConditionFailedError",
    "ConfigurationError",
    "DynamoDB",
    "Event",
    "Fulfilment",
    "Message",
    "NoApiKeyError",
    "ObjectDeletedError",
    "Operation",
    "Outcome",
    "Postgres",
    "Reject",
    "RetryLater",
    "Row",
    "Run",
    "Skip",
    "StagingError",
    "State",
    "StripeInboxError",
    "StripeRequestError",
    "StripeUnavailableError",
    "Table",
    "billing",
]

# The module of each name that is imported on first use. The ingest Lambda needs none of them, so
# its cold start does not pay for them.
_HOMES = {
    "App": "_app.app",
    "Client": "_client",
    "DynamoDB": "_keys.dynamodb",
    "Event": "_app.event",
    "Fulfilment": "_client",
    "Message": "_app.operation",
    "Operation": "_app.operation",
    "Outcome": "_inbox.row",
    "Postgres": "_keys.postgres",
    "Row": "_inbox.row",
    "Run": "_app.around",
    "SCHEMA": "_keys.postgres.schema",
    "State": "_inbox.row",
    "Table": "_core.tables",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "billing":
            return import_module(f"{__name__}.billing")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
