"""Programs are written against these. Taking a name away needs a step in the changelog."""

from importlib import import_module

import pytest

PUBLIC = {
    "stripe_inbox": """
        Client Fulfilment Run
        App ConditionFailedError ConfigurationError DynamoDB Event Message NoApiKeyError
        ObjectDeletedError Operation Outcome Postgres Reject RetryLater Row SCHEMA Skip StagingError
        State StripeInboxError StripeRequestError StripeUnavailableError Table billing
    """,
    "stripe_inbox.billing": """
        Payment checkout_failed checkout_paid dispute_lost dispute_opened invoice_paid is_proration
        lines payment price_of refund_failed refund_succeeded track_subscriptions
        Change by_price credit_note_issued dispute_won grants invoice_failed payment_succeeded
        reference Allowance Line Lot by_line
    """,
    "stripe_inbox.contrib.sqlalchemy": "SQLAlchemy Tables add_tables",
    "stripe_inbox.contrib.django": "Django",
    "stripe_inbox.senders": "DeliveryError eventbridge http",
    "stripe_inbox.testing": """
        FakeStripe Harness SimulatedClock charge check_exactly_once checkout_session dispute event
        credit_note invoice invoice_payment line refund subscription thin_event twin
    """,
}


@pytest.mark.parametrize("name", PUBLIC)
def test_these_are_the_public_names(name):
    module = import_module(name)
    assert sorted(module.__all__) == sorted(PUBLIC[name].split())
    assert all(getattr(module, each) for each in module.__all__)
