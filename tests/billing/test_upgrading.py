"""What an app and its ledgers from version 0.2.0 meet: credit notes, and the ledger by line."""

import json

import pytest

from stripe_inbox import App, billing
from stripe_inbox.errors import ConfigurationError
from tests.support.invoicing import Invoicing


def stored_ledger(till, payment):
    """Its format number and its text."""
    if till.database:
        query = "SELECT format, state FROM stripe_inbox_state WHERE id = %s"
        return till.database.run(query, f"payment#{payment}")[0]
    item = till.stepper.dynamodb.get_item(**_address(till, payment))["Item"]
    return int(item["v"]["N"]), item["state"]["S"]


def store_as_0_2_0(till, payment, ledger):
    text = json.dumps({"credits": ledger})
    if till.database:
        query = "UPDATE stripe_inbox_state SET format = 1, state = %s WHERE id = %s"
        till.database.run(query, text, f"payment#{payment}")
    else:
        changes = {"v": {"Value": {"N": "1"}}, "state": {"Value": {"S": text}}}
        till.stepper.dynamodb.update_item(**_address(till, payment), AttributeUpdates=changes)


def _address(till, payment):
    key = {"id": {"S": f"#state#payment#{payment}"}}
    return {"TableName": till.stepper.settings.keys_table, "Key": key}


def pro_invoice(till):
    pay = Invoicing(till.stripe)
    return pay, pay.bill(pay.item("price_pro"))


def test_a_ledger_of_0_2_0_takes_new_refunds_and_credit_notes(any_till):
    till, (pay, invoice) = any_till, pro_invoice(any_till)
    till.open(owner=None)
    earlier = pay.credit_note(invoice, 1000, to="refund")  # 0.2.0 heard only of its refund
    till.deliver(invoice, earlier.refund)
    reversal = [False, earlier.object["created"], False, 1000, "usd"]
    ledger = {"purchase": [2000, 4000, "usd", "cus_1"], "reversals": {earlier.refund.id: reversal}}
    store_as_0_2_0(till, invoice.id, ledger)

    till.deliver(earlier.events[-1])  # as the reconciler or a backfill may bring it
    assert till.balances() == {"cus_1": 1500}
    till.deliver(pay.refund(invoice, 400), pay.credit_note(invoice, 600))
    assert till.balances() == {"cus_1": 1000}
    assert stored_ledger(till, invoice.id)[0] == 2  # which 0.2.0 waits on


def test_a_new_ledger_has_a_format_that_0_2_0_waits_on(any_till):
    any_till.open(owner=None)
    any_till.deliver(invoice := pro_invoice(any_till)[1])

    assert stored_ledger(any_till, invoice.id)[0] == 2


def add_grants(app, **options):
    billing.grants(app, "credits", worth=lambda event: 1, **options)(lambda change, op: None)


def add_own(app, on="credit_note.created"):
    app.operation("own", on=on, key=lambda event: event.id)(lambda event, op: None)


@pytest.mark.parametrize(
    "on", ["credit_note.voided", "credit_note.*", "*", "v1.credit_note.created"]
)
@pytest.mark.parametrize("grants_first", [True, False])
def test_an_app_with_its_own_operation_on_credit_notes_must_choose(on, grants_first):
    first, second = (add_grants, lambda app: add_own(app, on))[:: 1 if grants_first else -1]
    first(app := App())

    with pytest.raises(ConfigurationError, match=r"'own' takes credit notes.*credit_notes=False"):
        second(app)


@pytest.mark.parametrize(("choice", "left"), [(True, 1500), (False, 2000)])
def test_the_choice_says_whether_a_credit_note_takes_credits(till, choice, left):
    add_own(app := till.new_app(owner=None))
    till.open(app=app, credit_notes=choice)
    pay, invoice = pro_invoice(till)

    till.deliver(invoice, note := pay.credit_note(invoice, 1000))

    assert till.balances() == {"cus_1": left}
    assert till.stepper.outcomes(note.events[0]["id"])["own"] == "committed"
