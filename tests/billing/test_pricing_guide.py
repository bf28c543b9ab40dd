"""The examples of docs/guides/pricing.md, run as they are written there."""

import re
from datetime import UTC, datetime
from pathlib import Path

from tests.billing.test_by_line import held
from tests.support.invoicing import Invoicing
from tests.support.payments import bought

PAGE = (Path(__file__).parents[2] / "docs/guides/pricing.md").read_text()
TABLE, FUNCTION = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_the_balance_follows_the_months_and_a_pack_outlives_them(stripe_harness):
    exec(TABLE, page := {})
    harness = stripe_harness(page["app"])
    stripe = Invoicing(harness.stripe, start=datetime(2025, 1, 10, tzinfo=UTC))
    stripe.monthly_price("price_pro", 4000, lookup_key="pro_yearly")
    stripe.bill_yearly()
    stripe.checkout(bought("price_1Qpack", amount=1000))
    stripe.refund(stripe.plan("price_pro").first, 2000)
    for event in stripe.events:
        harness.deliver(event)

    moments = [datetime(2025, month, 15, tzinfo=UTC).timestamp() for month in range(1, 13)]
    balances = [page["balance"](harness.items("lots"), now) for now in moments]
    assert balances == [1500] * 6 + [500] * 6


def test_the_function_values_plans_and_top_ups_and_passes_merchandise_over(fake):
    exec(TABLE + FUNCTION, page := {})
    stripe = Invoicing(fake)
    stripe.monthly_price("price_pro", 4000, metadata={"credits": "100"})
    stripe.bill_yearly()
    stripe.one_time_price("price_any", None)

    assert held(fake, page["WORTH"], stripe.plan("price_pro", 2).first) == 2400
    assert held(fake, page["WORTH"], stripe.checkout(bought("price_any", amount=1230))) == 123
    assert held(fake, page["WORTH"], stripe.payment_intent(500), intents=True) == 50
    mug = stripe.checkout(bought("price_any", amount=900), metadata={"app": "merch"})
    assert held(fake, page["WORTH"], mug) == 0
