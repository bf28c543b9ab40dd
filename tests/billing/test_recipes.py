"""The recipes of docs/guides/billing.md, run as they are written there."""

import re
from itertools import permutations
from pathlib import Path

import pytest

from stripe_inbox import testing as t

PAGE = Path(__file__).parents[2] / "docs/guides/billing.md"


@pytest.fixture
def shop(stripe_harness):
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
        exec(block, namespace)
    return stripe_harness(namespace["app"])


def balance(shop, customer):
    return (shop.item("credits", customer=customer) or {}).get("balance", 0)


def deliver(shop, *events):
    rows = [shop.deliver(event) for event in events]
    assert all(row.state.is_finished for row in rows), [row.error for row in rows]


def test_credits_for_all_25_lines_once_and_a_bonus_for_the_first_invoice_only(shop):
    long = shop.stripe.add(t.invoice("in_a", customer="cus_a", lines=[t.line("price_basic")] * 25))
    paid = t.event("invoice.paid", long)
    assert len(paid["data"]["object"]["lines"]["data"]) == 10
    deliver(shop, paid, paid, t.event("invoice.payment_succeeded", long))
    assert balance(shop, "cus_a") == 25 * 500 + 100

    seats = t.invoice("in_b", customer="cus_a", lines=[t.line("price_pro", quantity=2)])
    deliver(shop, t.event("invoice.paid", seats))
    assert balance(shop, "cus_a") == 25 * 500 + 100 + 4000


def test_a_free_invoice_grants_but_leaves_the_bonus_and_prorations_grant_nothing(shop):
    basil = t.line("price_pro", amount=0, parent={"subscription_item_details": {"proration": True}})
    free = t.invoice("in_c", customer="cus_c", lines=[t.line("price_basic", amount=0), basil])
    deliver(shop, t.event("invoice.paid", free))
    assert balance(shop, "cus_c") == 500

    old = [
        {"price": {"id": "price_basic"}, "quantity": 1, "proration": False},
        {"price": {"id": "price_pro"}, "quantity": 1, "proration": True},
    ]
    renewal = t.invoice("in_d", customer="cus_c") | {"lines": {"data": old, "has_more": False}}
    deliver(shop, t.event("invoice.paid", renewal, api_version="2024-06-20"))
    assert balance(shop, "cus_c") == 500 + 500 + 100


def test_a_prorated_first_invoice_grants(shop):
    part = t.line("price_basic", parent={"subscription_item_details": {"proration": True}})
    first = t.invoice("in_p", customer="cus_p", lines=[part], billing_reason="subscription_create")
    deliver(shop, t.event("invoice.paid", first))
    assert balance(shop, "cus_p") == 500 + 100


def test_a_bank_debit_grants_when_it_clears_and_never_when_it_bounces(shop):
    session = t.checkout_session("cs_debit", customer="cus_d", payment_status="unpaid")
    bounced = session | {"id": "cs_bounced"}
    deliver(shop, *(t.event("checkout.session.completed", each) for each in (session, bounced)))
    deliver(shop, t.event("checkout.session.async_payment_failed", bounced))
    assert balance(shop, "cus_d") == 0

    paid = session | {"payment_status": "paid"}
    cleared = t.event("checkout.session.async_payment_succeeded", paid)
    deliver(shop, cleared, t.twin(cleared))
    assert balance(shop, "cus_d") == 1000


# Each step is an event type, an id, a status, an amount and a second.
REFUND_300 = ("refund.created", "re_1", "succeeded", 300, 1)
LOST = ("charge.dispute.closed", "du_1", "lost", 1000, 1)
WON = ("charge.dispute.funds_reinstated", "du_1", "won", 1000, 86400)
SCENARIOS = {
    "two partial refunds, one repeated": (
        500,
        [
            REFUND_300,
            ("charge.refund.updated", "re_1", "succeeded", 300, 2),
            ("refund.created", "re_2", "succeeded", 200, 3),
        ],
    ),
    "pending": (0, [("refund.created", "re_1", "pending", 300, 1)]),
    "never succeeded": (0, [("refund.failed", "re_1", "failed", 300, 2)]),
    "succeeded, then failed": (0, [REFUND_300, ("refund.failed", "re_1", "failed", 300, 2)]),
    "both in one second": (0, [REFUND_300, ("refund.updated", "re_1", "failed", 300, 1)]),
    "lost, whatever the type": (1000, [LOST, (WON[0], "du_1", "lost", 1000, 2)]),
    "won": (0, [WON]),
    "lost, then won": (0, [LOST, WON]),
    "lost again on appeal": (1000, [LOST, WON, (*LOST[:4], 99999)]),
}


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.slow
def test_a_claw_back_ends_right_in_every_order(shop, scenario):
    taken, steps = SCENARIOS[scenario]
    for number, order in enumerate(permutations(steps)):
        tag = str(number)
        links = {"customer": f"cus_{tag}", "payment_intent": f"pi_{tag}"}
        shop.stripe.add(t.charge(f"ch_{tag}", **links))
        shop.stripe.add(t.checkout_session(f"cs_{tag}", **links))
        for type, name, status, amount, second in order:
            build = t.refund if name.startswith("re_") else t.dispute
            subject = build(name + tag, status=status, amount=amount, charge=f"ch_{tag}")
            deliver(shop, t.event(type, subject | {"payment_intent": f"pi_{tag}"}, created=second))
            assert balance(shop, f"cus_{tag}") <= 0, "gave back what was never taken"
        assert balance(shop, f"cus_{tag}") == -taken, order


def test_the_refund_of_another_kind_of_payment_takes_nothing(shop):
    shop.stripe.add(t.charge("ch_e", customer="cus_e", payment_intent="pi_e"))
    row = shop.deliver(t.event("refund.created", t.refund(charge="ch_e", payment_intent="pi_e")))
    assert row.operations["take-back-refund"].outcome == "skipped"
    assert balance(shop, "cus_e") == 0


def test_a_change_of_subscription_is_sent(shop):
    deliver(shop, t.event("customer.subscription.created", t.subscription(customer="cus_f")))
    [message] = shop.sent("subscription-changed")
    assert message.body == shop.item("subscriptions", customer="cus_f", product="prod_1")


def test_the_latest_email_is_copied_and_a_deleted_customer_is_skipped(shop):
    customer = {"id": "cus_g", "object": "customer", "email": "old@example.com"}
    shop.stripe.add(customer | {"email": "new@example.com"})
    deliver(shop, t.event("customer.updated", customer))
    assert shop.item("profiles", customer="cus_g")["email"] == "new@example.com"

    shop.stripe.delete(customer)
    row = shop.deliver(t.event("customer.updated", customer))
    assert (row.operations["copy-email"].outcome, row.attempts, row.error) == ("skipped", 1, None)
