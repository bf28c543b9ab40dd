from collections import Counter

import pytest

from stripe_inbox import testing
from stripe_inbox.starter.handlers import CREDITS_PER_UNIT
from tests.dev.dev_process import dev_process
from tests.support.recorded import recorded_objects


@pytest.mark.slow
def test_each_plain_recorded_invoice_grants_by_the_unit_with_no_api_key(tmp_path):
    invoices = [
        each
        for each in recorded_objects("pay-rails/*.invoice.json")
        if all(line["amount"] > 0 for line in each["lines"]["data"])  # no trial or plan change
    ]
    paid = [each for each in invoices if each["status"] == "paid"]
    balances = Counter()
    for invoice in paid:
        for line in invoice["lines"]["data"]:
            balances[invoice["customer"]] += line["quantity"] * CREDITS_PER_UNIT
    assert max(balances.values()) == 10 * CREDITS_PER_UNIT

    with dev_process(tmp_path) as dev:
        for invoice in invoices:
            assert dev.post(testing.event("invoice.paid", invoice)).is_stored
        dev.settle()

        assert dev.balances() == balances
        keys = {item["id"] for item in dev.scan("stripe-inbox-dev-keys") if "committed_at" in item}
        assert keys == {f"grant-credits#{each['id']}" for each in paid}
        states = Counter(event["state"] for event in dev.events())
        assert states == {"processed": len(paid), "ignored": len(invoices) - len(paid)}
        with_lines = [each for each in paid if each["lines"]["data"]]
        assert len(dev.events(kind="message", state="processed")) == len(with_lines)
