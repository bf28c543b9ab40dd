"""The examples of docs/guides/billing.md, run as they are written there."""

import re
from pathlib import Path

import pytest

from stripe_inbox import testing as t
from tests.billing import first_recipes
from tests.billing.till import only
from tests.support.payments import Payments, bought, prorated

PAGE = (Path(__file__).parents[2] / "docs/guides/billing.md").read_text()
FIRST, MOVED, BONUS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def app_of(*blocks):
    exec("\n".join(blocks), namespace := {})
    return namespace["app"]


def events_of(*happenings):
    return [event for each in happenings for event in each.events]


def balances(stepper):
    return {item["customer"]: item["balance"] for item in stepper.items("credits")}


@pytest.fixture
def running(in_process, fake):
    def running(app):
        stepper = in_process(app, stripe_api_base=fake.url)
        secret_id = stepper.settings.api_key_secret_id
        stepper.secretsmanager.put_secret_value(SecretId=secret_id, SecretString=fake.api_key)
        return stepper

    return running


def test_the_first_example_gives_the_worths_in_its_table(stripe_harness):
    harness = stripe_harness(app_of(FIRST))
    pay = Payments(harness.stripe)
    purchases = [
        [bought(quantity=3)],
        [prorated("price_basic", -500), prorated("price_pro", 2000)],
        [prorated("price_pro", -2000), prorated("price_basic", 500)],
        [bought(amount=0)],
    ]
    stated = re.findall(r"^\| [^|]* \| (-?\d+) \|$", PAGE, re.MULTILINE)
    for user, lines, worth in zip("abcd", purchases, stated, strict=True):
        harness.deliver(only(pay.invoice(*lines, metadata={"user_id": user}), "invoice.paid"))
        assert (harness.item("credits", user=user) or {"balance": 0})["balance"] == int(worth)


def test_the_first_example_passes_the_test_kits_own_check():
    session = t.checkout_session(lines=[bought()], client_reference_id="ann")
    events = [
        t.event("checkout.session.completed", session),
        t.event("refund.created", t.refund(amount=300)),
    ]
    balance = t.check_exactly_once(
        app_of(FIRST),
        events,
        setup=lambda harness: harness.stripe.add(session),
        snapshot=lambda harness: harness.item("credits", user="ann")["balance"],
    )
    assert balance == 350


def test_an_app_on_the_first_recipes_moves_with_no_second_grant(running, fake):
    stepper, pay = running(first_recipes.app), Payments(fake)
    plan, pack = pay.subscribe(), pay.checkout(invoice=True)
    before = events_of(plan, pack, pay.refund(pack, 300))
    stepper.deliver(*before)
    assert balances(stepper) == {"cus_1": 500 + 100 + 1000 - 300}

    stepper.deploy(app_of(FIRST, MOVED, BONUS))
    stepper.deliver(*map(t.twin, before))
    assert balances(stepper) == {"cus_1": 1300}
    assert set(stepper.rows().values()) == {"processed", "ignored"}

    [of_old] = pay.refund(plan).events
    renewal = pay.invoice(of=plan)
    stepper.deliver(of_old, *events_of(renewal, pay.refund(renewal, 200)))
    assert (stepper.row(of_old["id"]).state, balances(stepper)) == ("dead", {"cus_1": 1700})


def test_the_bonus_is_for_the_first_invoice_that_brought_money(stripe_harness):
    harness = stripe_harness(app_of(FIRST, MOVED, BONUS))
    pay = Payments(harness.stripe)
    for amount, balance in [(0, None), (1000, 600), (1000, 1100)]:
        harness.deliver(only(pay.invoice(bought(amount=amount)), "invoice.paid"))
        assert harness.item("credits", customer="cus_1") == (
            balance and {"customer": "cus_1", "balance": balance}
        )
