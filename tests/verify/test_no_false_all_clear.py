"""Faults under which something has run, and the books are wrong all the same."""

import shlex
from datetime import timedelta

import pytest

from stripe_inbox import App, ConfigurationError, billing, testing
from stripe_inbox._core.manifest import Manifest
from stripe_inbox._keys.dynamodb import DynamoKeys
from stripe_inbox.starter import handlers as starter
from tests.reconciler.payments.test_credit_notes_and_intents import billing_of, pro_invoice
from tests.support.credits import credits_app, days_ago, operation, plain_app
from tests.verify.test_daily import check, granting


def findings(shop, **options):
    report = shop.verify(**options)
    assert (report["ok"], report["errors"]) == (not report["payments"], [])
    return {each["id"]: each["state"] for each in report["payments"]}


def run_the_commands(shop):
    for found in shop.verify()["payments"]:
        [command] = found["commands"]
        _, verb, _, name, object_id = shlex.split(command)
        assert verb == "backfill"
        shop.backfill(name, object_id)
    assert findings(shop) == {}


def on_postgres(postgres):
    app = App(store=postgres)
    billing.grants(app, "credits", worth=lambda event: 500)(lambda change, op: None)
    return app


def test_one_commit_does_not_vouch_for_an_operation_that_passed_it_over(business):
    options = {"fulfils": True, "when": lambda event: False}
    shop = business(operation(granting(), "ship", billing.invoice_paid(), **options))
    shop.hear_of(purchase := shop.pay.invoice())

    assert findings(shop) == {purchase.id: "unexplained"}
    assert (shop.fulfil(purchase.id).state, shop.balances()) == ("unexplained", {"cus_1": 500})


def test_a_bare_payment_intent_is_a_finding_until_it_is_taken_or_ignored(shop):
    bare = shop.pay.payment_intent()
    shop.hear_of(bare, shop.pay.invoice(), shop.pay.checkout(), shop.pay.subscribe())
    assert findings(shop) == {bare.id: "unexplained"}
    assert "intents=True" in shop.verify()["payments"][0]["steps"][0]

    ignoring = credits_app()
    ignoring.ignore(billing.payment_succeeded(), "Donations.")
    shop.deploy(ignoring)
    lost = shop.pay.invoice()
    assert findings(shop) == {lost.id: "missing"}
    assert (shop.states()[bare.id], shop.fulfil(bare.id).reason) == ("skipped", "Donations.")

    shop.deploy(credits_app(intents=True, worth=lambda event: 500))
    run_the_commands(shop)
    assert shop.balances() == {"cus_1": 2500}


@pytest.mark.parametrize(
    ("trigger", "reason"),
    [("invoice.paid", "Why."), (billing.refund_succeeded(), "Why."), (billing.invoice_paid(), " ")],
)
def test_ignore_takes_a_kind_of_purchase_and_a_reason(trigger, reason):
    with pytest.raises(ConfigurationError, match=r"app\.ignore"):
        App().ignore(trigger, reason)


def test_the_manifest_keeps_what_verify_needs():
    app = operation(plain_app(), "receipt", billing.invoice_paid("manual"), fulfils=False)
    app.ignore(billing.checkout_paid("payment"), "The shop's.")

    assert Manifest.from_dict(app.manifest().to_dict()) == app.manifest()


@pytest.mark.parametrize("total", [1000, -500])
def test_an_invoice_that_charged_nothing_is_still_owed(business, total):
    shop = business(granting())
    invoice = shop.stripe.add(shop.pay.invoice().invoice | {"amount_paid": 0, "total": total})

    assert findings(shop) == {invoice["id"]: "missing"}


@pytest.mark.parametrize("undone_by", ["failed", "won"])
def test_money_that_came_back_unheard(shop, undone_by):
    pay = shop.pay
    purchase = pay.checkout()
    back = pay.refund(purchase) if undone_by == "failed" else pay.dispute(purchase, status="lost")
    shop.hear_of(purchase, back)
    pay.change(back, undone_by)

    assert (findings(shop), shop.balances()) == ({back.id: "wrong"}, {"cus_1": 0})
    assert [check(shop).need_a_person for _ in range(2)] == [0, 1]  # its event gets an hour
    run_the_commands(shop)
    assert (shop.balances(), check(shop).findings) == ({"cus_1": 500}, {})


def test_the_daily_check_finds_that_on_postgres_from_the_rows(business, postgres):
    shop = business(on_postgres(postgres))
    refunds = [shop.pay.refund(shop.pay.checkout()) for _ in range(2)]
    for event in shop.pay.events:
        shop.deliver(event)
    shop.hear_of(shop.pay.change(refunds[0], "failed"))
    shop.pay.change(refunds[1], "failed")
    check(shop)

    found = check(shop)

    assert found.view()["findings"] == [{"id": refunds[1].id, "state": "wrong"}]
    assert found.not_checked.keys() == {"stored_key"}


def test_a_credit_note_that_was_unheard(shop):
    pay = billing_of(shop)
    shop.hear_of(purchase := pro_invoice(pay))
    note = pay.credit_note(purchase, 1000)

    assert findings(shop) == {note.id: "missing"}
    run_the_commands(shop)
    assert shop.balances() == {"cus_1": 1500}


@pytest.mark.parametrize("fulfils", [True, None])
def test_one_payment_that_committed_twice(business, fulfils):
    shop = business(granting(key=lambda event: event.id, fulfils=fulfils))
    purchase = shop.pay.invoice()
    for event_type in ("invoice.paid", "invoice.payment_succeeded"):
        shop.deliver(testing.event(event_type, purchase.invoice))

    [found] = shop.verify()["payments"]

    assert (found["state"], found["commands"], shop.balances()) == ("wrong", [], {"cus_1": 1000})
    assert "by hand" in found["steps"][0]


def test_credits_for_an_invoice_that_stripe_does_not_have(shop):
    shop.hear_of(forged := shop.pay.invoice(), shop.pay.invoice())
    shop.stripe.delete(forged.invoice)

    [found] = shop.verify()["payments"]

    assert (found["id"], found["state"], found["commands"]) == (forged.id, "unpaid", [])
    shop.advance(timedelta(days=1))
    assert [check(shop).need_a_person for _ in range(2)] == [1, 1]


def test_a_connected_account_s_invoice_is_not_unpaid(business):
    shop = business(granting())
    shop.deliver(testing.event("invoice.paid", testing.invoice(), account="acct_theirs"))

    assert (findings(shop), len(shop.balances())) == ({}, 1)


@pytest.mark.parametrize("store", [None, "postgres"])
def test_a_cancelled_subscription_whose_row_is_still_active(business, request, store):
    app = App()
    billing.track_subscriptions(app, store=store and request.getfixturevalue(store))
    shop = business(app)
    stale, right = (shop.stripe.add(testing.subscription(f"sub_{n}")) for n in (1, 2))
    for each in (stale, right):
        shop.deliver(testing.event("customer.subscription.created", each))
    assert findings(shop) == {}
    shop.advance(5)
    shop.stripe.add(stale | {"status": "canceled"})

    assert findings(shop) == {"sub_1": "wrong"}
    check(shop)
    daily = check(shop)
    assert (daily.need_a_person, "subscription" in daily.not_checked) == (not store, bool(store))
    run_the_commands(shop)
    assert check(shop).findings == {}


@pytest.mark.parametrize("first_by", ["webhook", "backfill"])
def test_postgres_restored_to_yesterday(business, postgres, database, first_by):
    shop = business(on_postgres(postgres))
    shop.hear_of(kept := shop.pay.invoice())
    lost = shop.pay.invoice()
    shop.hear_of(lost) if first_by == "webhook" else shop.backfill("credits", lost.id)
    for _ in range(2):  # and again, after it was mended
        forget(database, lost.id)

        [found] = shop.verify()["payments"]
        assert (found["id"], found["state"], found["commands"]) == (lost.id, "wrong", [])
        assert found["steps"][0].endswith(f"backfill --operation credits {lost.id}")
        assert "keys import" in found["steps"][1]
        shop.advance(5)
        shop.backfill("credits", lost.id)
        assert shop.states() == {kept.id: "done", lost.id: "done"}


def test_an_old_link_runs_nothing_for_a_payment_whose_key_is_gone(business):
    shop = business(granting())
    shop.hear_of(purchase := shop.pay.invoice(), shop.pay.invoice())
    key = {"id": {"S": f"grant#{purchase.id}"}}
    shop.runtime.dynamo.client.delete_item(TableName=shop.runtime.settings.keys_table, Key=key)

    assert (shop.fulfil(purchase.id).state, shop.balances()) == ("wrong", {"cus_1": 1000})


def forget(database, payment):
    database.run("DELETE FROM stripe_inbox_keys WHERE id LIKE %s", f"%{payment}")
    database.run("DELETE FROM stripe_inbox_state WHERE id LIKE %s", f"%{payment}")


def test_an_old_invoice_that_was_paid_yesterday_and_passed_over(business):
    shop = business(granting(when=lambda event: False))
    shop.hear_of(late := shop.pay.invoice(made=days_ago(125), at=days_ago(1)))

    assert findings(shop) == {late.id: "unexplained"}


def test_a_sandbox_s_report_says_what_a_test_clock_hides(business):
    for livemode in (False, True):
        notes = business(livemode=livemode).verify()["notes"]
        assert any("test clock" in each for each in notes) is not livemode


def test_an_operation_is_owed_only_what_was_paid_since_it_was_first_deployed(business):
    def with_shipping(name, **options):
        return operation(granting(), name, billing.invoice_paid(), fulfils=True, **options)

    shop = business(granting())
    shop.hear_of(earlier := shop.pay.invoice())
    shop.deploy(with_shipping("ship"))
    later = shop.pay.invoice(at=shop.clock.now() + timedelta(minutes=1))
    shop.advance(3600)
    shop.deploy(with_shipping("send", formerly="ship"))

    [found] = shop.verify()["payments"]

    assert [each["state"] for each in found["operations"]] == ["missing", "missing"]
    assert findings(shop, operation="send").keys() == {earlier.id, later.id}


def test_replacing_an_operation_does_not_excuse_what_the_old_one_missed(business):
    shop = business(granting())
    shop.hear_of(handled := shop.pay.invoice())
    lost = shop.pay.invoice()
    successor = operation(plain_app(), "credit", billing.invoice_paid(), fulfils=True)
    successor.retire("grant")
    shop.deploy(successor)

    assert shop.states() == {handled.id: "skipped", lost.id: "missing"}


def test_the_starter_accounts_for_an_invoice_that_was_paid_from_the_balance(business):
    shop = business(starter.app)
    invoice = shop.stripe.add(testing.invoice(amount_paid=0, total=1000))
    shop.deliver(testing.event("invoice.paid", invoice))

    assert shop.states() == {invoice["id"]: "done"}


def test_an_adopted_purchase_has_figures_too(shop):
    purchase = shop.pay.invoice()
    DynamoKeys(shop.runtime.inbox).import_keys([f"credits#{purchase.id}"])
    shop.backfill("credits", adopt=True)

    [found] = shop.verify(all=True)["payments"]

    assert (found["state"], found["held"], shop.balances()) == ("done", 500, {})


def test_each_purchase_has_its_ledger_s_figures_and_they_add_up_by_currency(shop):
    purchase = shop.pay.checkout()
    shop.hear_of(purchase, shop.pay.refund(purchase, 250), shop.pay.invoice())
    shop.pay.currency = "jpy"
    shop.pay.invoice()

    report = shop.verify(all=True)

    [found] = (each for each in report["payments"] if each["id"] == purchase.id)
    assert [found[name] for name in ("paid", "returned", "worth", "held")] == [1000, 250, 500, 375]
    assert report["sums"] == [
        {"currency": "jpy", "paid": 1000},
        {"currency": "usd", "paid": 2000, "returned": 250, "worth": 1000, "held": 875},
    ]


def test_an_old_invoice_that_was_paid_yesterday_and_unheard(shop):
    late, heard = (shop.pay.invoice(made=days_ago(125), at=days_ago(1)) for _ in range(2))
    shop.hear_of(heard)

    report = shop.verify(all=True)

    assert sorted((each["id"], each["state"]) for each in report["payments"]) == [
        *[(late.id, "missing"), (heard.id, "done")]
    ]
    assert "made before 2025-09-03" in report["notes"][0]
    assert check(shop).findings.keys() == {late.id}
    run_the_commands(shop)


@pytest.mark.parametrize("first_by", ["webhook", "backfill"])
@pytest.mark.parametrize("undone_by", ["failed", "won"])
def test_a_restore_to_before_money_came_back(shop, undone_by, first_by):
    pay = shop.pay
    purchase = pay.checkout()
    back = pay.refund(purchase) if undone_by == "failed" else pay.dispute(purchase, status="lost")
    shop.hear_of(purchase, back)
    backup, undone = shop.back_up(), pay.change(back, undone_by)
    shop.advance(5)
    shop.hear_of(undone) if first_by == "webhook" else shop.backfill("credits", back.id)
    for _ in range(3):  # and again, after it was mended
        shop.restore(backup)

        # A bare command would give the credits back twice, had they outlived the keys.
        [found] = shop.verify()["payments"]
        assert (found["id"], found["state"], found["commands"]) == (back.id, "wrong", [])
        assert found["steps"][0].endswith(f"backfill --operation credits {back.id}")
        shop.advance(5)
        shop.backfill("credits", back.id)
        assert (findings(shop), shop.balances()) == ({}, {"cus_1": 500})


def test_a_restore_of_postgres_to_before_a_refund_that_failed(business, postgres, database):
    shop = business(on_postgres(postgres))
    earlier = shop.pay.refund(kept := shop.pay.checkout())
    shop.hear_of(kept, earlier, shop.pay.change(earlier, "failed"))  # with no key left, it is held
    refund = shop.pay.refund(purchase := shop.pay.checkout())
    for step in (purchase, refund, shop.pay.change(refund, "failed")):
        shop.advance(5)
        shop.hear_of(step)
    for each in (purchase.id, refund.id, f"{refund.id}#%"):
        forget(database, each)
    assert findings(shop) == {purchase.id: "wrong", refund.id: "wrong"}

    shop.advance(5)
    shop.backfill("credits", purchase.id, refund.id)

    assert findings(shop) == {}


def test_no_command_is_given_that_would_do_nothing(business):
    shop = business(granting(key=lambda event: event.customer), cut_over=days_ago(60))
    shop.hear_of(shop.pay.invoice(), passed_over := shop.pay.invoice())
    forgotten_by_stripe = shop.pay.invoice(at=days_ago(31))

    found = shop.verify(since=days_ago(60))["payments"]

    assert {each["id"]: each["commands"] for each in found} == {
        passed_over.id: [],
        forgotten_by_stripe.id: [],
    }
    shop.import_keys(*(f"grant#{each['id']}" for each in found if "by hand" in each["steps"][0]))
    assert findings(shop, since=days_ago(60)) == {}


def test_releasing_an_operation_whose_keys_are_all_gone_hides_nothing(shop):
    empty = shop.back_up()
    shop.hear_of(purchase := shop.pay.invoice())
    shop.restore(empty)
    shop.advance(5)
    shop.runtime.memory.release("credits", shop.app.manifest())

    assert findings(shop) == {purchase.id: "wrong"}


def test_a_credit_note_whose_refund_failed_unheard(shop):
    pay = billing_of(shop)
    shop.hear_of(purchase := pro_invoice(pay))
    note = pay.credit_note(purchase, 1000, to="refund")
    shop.deliver(note.events[-1])
    pay.change(note.refund, "failed")
    pay.change(pay.refund(purchase, 500), "failed")  # which never took anything

    assert (findings(shop), shop.balances()) == ({note.refund.id: "wrong"}, {"cus_1": 1500})
    assert [check(shop).need_a_person for _ in range(2)] == [0, 1]
    run_the_commands(shop)
    assert (shop.balances(), check(shop).findings) == ({"cus_1": 2000}, {})
