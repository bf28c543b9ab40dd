from collections import Counter

import pytest

from stripe_inbox import testing
from stripe_inbox.starter.handlers import CREDITS_PER_INVOICE
from tests.dev.dev_process import dev_process
from tests.support.recorded import recorded_objects


@pytest.mark.slow
def test_each_recorded_invoice_that_brought_money_grants_once(tmp_path):
    invoices = recorded_objects("pay-rails/*.invoice.json")
    paid = [each for each in invoices if each["amount_paid"] > 0]
    assert [each["billing_reason"] for each in paid].count("subscription_update") == 2

    with dev_process(tmp_path) as dev:
        for invoice in invoices:
            assert dev.post(testing.event("invoice.paid", invoice)).is_stored
        dev.settle()

        grants = Counter(each["customer"] for each in paid)
        assert dev.balances() == {who: n * CREDITS_PER_INVOICE for who, n in grants.items()}
        keys = {item["id"] for item in dev.scan("stripe-inbox-dev-keys")}
        assert keys == {f"grant-credits#{each['id']}" for each in paid}
        states = Counter(event["state"] for event in dev.events())
        assert states == {"processed": len(paid), "ignored": len(invoices) - len(paid)}
        assert len(dev.events(kind="message", state="processed")) == len(paid)
