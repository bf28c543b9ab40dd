"""What was granted before a `grants` is not granted again, and its refund is not guessed at."""

import pytest

from stripe_inbox import billing
from tests.billing.till import only

COMPLETED, PAID = "checkout.session.completed", "invoice.paid"
BY_INVOICE, BY_SESSION = {"on": billing.invoice_paid()}, {"on": billing.checkout_paid()}


def needs_a_person(till, happening):
    row = till.send(happening.events[-1])
    return row.state == "dead" and "--adopt" in row.error.message


@pytest.mark.parametrize("keyed_on", ["invoice", "session"])
@pytest.mark.parametrize("name", ["grant", "credits"])
def test_a_committed_key_of_either_object_means_already_granted(any_till, name, keyed_on):
    till, pay = any_till, any_till.pay
    till.open_plain(grant=BY_INVOICE if keyed_on == "invoice" else BY_SESSION)
    old = [pay.checkout(owner="ann", invoice=True), pay.subscribe(owner="ann")]
    till.deliver(*(only(each, PAID if keyed_on == "invoice" else COMPLETED) for each in old))

    till.open(name, formerly="grant")
    assert needs_a_person(till, pay.refund(old[0]))
    assert needs_a_person(till, pay.refund(old[1]))
    till.again(only(old[0], COMPLETED), *(only(each, PAID) for each in old))
    till.deliver(only(pay.invoice(of=old[1]), PAID))
    assert till.balances() == {"old": 14, "ann": 500}


@pytest.mark.parametrize("name", ["credits", "legacy"])
def test_an_imported_key_of_either_object_means_already_granted(any_till, name):
    till, pay = any_till, any_till.pay
    till.open(formerly=["other", "legacy"] if name == "legacy" else ())
    pack, plan = pay.checkout(owner="ann", invoice=True), pay.subscribe(owner="ann")
    till.import_keys(f"{name}#{pack.invoice['id']}", f"{name}#{plan.session['id']}")
    till.deliver(only(pack, COMPLETED), only(plan, PAID))
    assert needs_a_person(till, pay.dispute(pack, status="lost"))
    assert needs_a_person(till, pay.refund(plan))
    assert till.changes == []


def test_with_no_api_key_an_invoice_waits_until_its_sessions_key_can_be_found(keyless_till):
    till = keyless_till
    till.open_plain(grant=BY_SESSION)
    till.deliver(only(plan := till.pay.subscribe(), COMPLETED))
    till.open(owner=None, formerly="grant")
    assert (till.send(only(plan, PAID)).state, till.changes) == ("retrying", [])


def test_what_is_undone_of_an_earlier_payment_needs_a_person_and_never_grants(till):
    pack = till.pay.checkout(owner="ann")
    till.import_keys(f"credits#{pack.id}")
    assert needs_a_person(till, till.pay.dispute(pack, status="won"))
    assert needs_a_person(till, till.pay.change(till.pay.refund(pack), "failed"))
    assert till.changes == []


def test_a_refund_that_an_earlier_operation_took_back_is_not_taken_again(till):
    till.open_plain(back={"on": billing.refund_succeeded()})
    pack = till.pay.checkout(owner="ann")
    till.deliver(refund := till.pay.refund(pack, 300))  # ahead of its purchase

    till.open(formerly="back")
    till.deliver(pack)
    till.again(refund)
    row = till.send(till.pay.change(refund, "failed").events[-1])
    assert (row.state, "Give back by hand" in row.error.message) == ("dead", True)
    assert till.balances() == {"old": 7, "ann": 500}


def test_a_refund_from_before_the_import_is_not_forgotten(till):
    pack = till.pay.checkout(owner="ann", invoice=True)
    till.deliver(till.pay.refund(pack))
    till.import_keys(f"credits#{pack.session['id']}")
    assert needs_a_person(till, pack)


def test_a_renamed_grants_carries_its_books_on(any_till):
    till, pay = any_till, any_till.pay
    granted, late = pay.checkout(owner="ann"), pay.checkout(owner="bob")
    before = [granted, pay.refund(granted, 200), pay.refund(late, 200)]
    till.deliver(*before)

    till.open("points", formerly="credits")
    till.again(*before)
    till.deliver(late, pay.refund(granted, 400))
    assert till.balances() == {"ann": 200, "bob": 400}


def test_a_purchase_whose_key_was_deleted_is_not_granted_again(sql_till, database):
    sql_till.deliver(pack := sql_till.pay.checkout(owner="ann"))
    database.run("UPDATE stripe_inbox_keys SET id = 'credits#another'")  # empty, it would be held
    sql_till.again(pack)
    assert sql_till.balances() == {"ann": 500}


@pytest.mark.parametrize("forgetful", [(), "grant-v2"])
def test_it_is_held_with_its_refunds_until_it_names_where_the_keys_are(till, forgetful):
    till.open_plain(grant=BY_SESSION)
    till.deliver(pack := till.pay.checkout(owner="ann"))
    till.open_plain(**{"grant-v2": BY_SESSION | {"formerly": "grant"}})
    till.deliver(till.pay.checkout(owner="bob"))

    till.open(formerly=forgetful)
    repeat = only(pack, COMPLETED) | {"id": "evt_repeat"}
    rows = [till.send(event) for event in (repeat, *till.pay.refund(pack).events)]
    assert all(row.state == "retrying" and '"grant"' in row.error.message for row in rows)

    till.open(formerly="grant")
    till.stepper.wait(minutes=5)
    assert [till.stepper.row(row.id).state for row in rows] == ["processed", "dead"]
    assert till.balances() == {"old": 14}


def test_it_is_held_where_the_earlier_keys_are_in_another_store(till, postgres):
    till.open_plain(grant=BY_SESSION)
    till.deliver(pack := till.pay.checkout(owner="ann"))
    till.open(formerly="grant", store=postgres)
    row = till.send(only(pack, COMPLETED) | {"id": "evt_repeat"})
    assert ("another database" in row.error.message, till.changes) == (True, [])


def test_a_rollback_takes_over_the_refunds_that_a_careless_rename_held(till):
    till.deliver(pack := till.pay.checkout(owner="ann"))
    till.open("points")
    rows = [till.send(event) for event in till.pay.refund(pack).events]
    assert {row.state for row in rows} == {"retrying"}

    till.open()
    till.stepper.wait(minutes=5)
    assert {till.stepper.row(row.id).state for row in rows} == {"processed"}
    assert till.balances() == {"ann": 0}
