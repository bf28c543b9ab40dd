"""A payment's statement: what it says, what it admits to not knowing, and what it costs."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest

from stripe_inbox import Reject, billing
from stripe_inbox._inbox.links import Links
from stripe_inbox._inbox.row import OperationRecord, Outcome, Row
from stripe_inbox._inbox.search import InboxSearch, Query
from stripe_inbox._oncall import statements
from stripe_inbox._oncall.accounts import account_from_copy
from stripe_inbox._oncall.statements import StatementReader
from stripe_inbox._oncall.subjects import Subjects
from stripe_inbox._payments import statement as copies
from stripe_inbox._payments.statement import read_statements
from tests.support.credits import Business, credits_app, plain_app
from tests.support.invoicing import Invoicing
from tests.support.payments import WORTH, bought


@pytest.fixture
def shop():
    with Business() as shop:
        yield shop


def subjects(shop):
    return Subjects(InboxSearch(shop.runtime.reader), Links(shop.runtime.control))


def statement(shop, object_id):
    found = subjects(shop)
    [only] = StatementReader(found).statements_for(found.payment_of(object_id))
    return only


def told(shop, object_id):
    return {
        each.grants: ([(x.what, x.amount, x.credits) for x in each.entries], each.held)
        for each in statement(shop, object_id).accounts
    }


@pytest.mark.parametrize("order", [1, -1])
def test_each_sum_takes_the_same_credits_in_any_order_of_arrival(shop, order):
    pack = shop.pay.checkout(bought("price_pro"), owner="ann")
    refund, failed = shop.pay.refund(pack, 1000), shop.pay.refund(pack, 50)
    lost = shop.pay.dispute(pack, 333, status="lost")
    shop.hear_of(*[pack, refund, failed, lost, shop.pay.change(failed, "failed")][::order])

    entries = [
        ("Bought", 4000, 2000),
        ("Refunded", -1000, -500),
        ("Lost in a dispute", -333, -166),
        ("Refund that did not go through", None, 0),
    ]
    for each in (pack.id, pack.charge["id"], refund.id):
        assert told(shop, each) == {"credits": (entries, 1334)}
    assert shop.balances() == {"ann": 1334}


def test_a_credit_note_and_its_refund_are_one_sum(shop):
    stripe = Invoicing(shop.stripe)
    invoice = stripe.plan("price_basic").first
    shop.hear_of(invoice, stripe.credit_note(invoice, 300, to="refund"))
    entries = [("Bought", 1000, 500), ("Credit note", -300, -150)]
    assert told(shop, invoice.id) == {"credits": (entries, 350)}


def test_a_change_of_plan_shows_on_the_invoice_that_it_credits(shop, monkeypatch):
    plan = Invoicing(shop.stripe).plan("price_basic")
    shop.hear_of(plan.first)
    shop.advance(5)
    shop.hear_of(upgrade := plan.change("price_pro", after=1 / 2))

    entries, held = told(shop, plan.first.id)["credits"]
    assert ([each[2] for each in entries], held) == ([500, -250], 250)
    assert held + told(shop, upgrade.id)["credits"][1] == shop.balances()["cus_1"]
    monkeypatch.setattr(statements, "_MOST_EVENTS", 1)
    assert told(shop, plan.first.id)["credits"][1] is None


def test_each_grants_has_its_own_account_and_a_renamed_one_is_not_counted_twice():
    def selling(name, **options):
        app = plain_app()
        billing.grants(app, name, worth=billing.by_price(WORTH), **options)(lambda *_: None)
        billing.grants(app, "seats", worth=lambda event: 5)(lambda *_: None)
        return app

    with Business(selling("credits")) as shop:
        shop.hear_of(pack := shop.pay.checkout())
        shop.deploy(selling("tokens", formerly=["credits"]))
        shop.hear_of(shop.pay.refund(pack, 400))
        assert {name: held for name, (_, held) in told(shop, pack.id).items()} == {
            "seats": 3,
            "tokens": 300,
        }


def test_dated_lots_say_which_have_expired():
    worth = billing.by_price({"price_basic": billing.Allowance(100, every="month")})
    with Business(credits_app(worth=worth)) as shop:
        stripe = Invoicing(shop.stripe)
        stripe.bill_yearly()
        year = stripe.plan("price_basic").first
        shop.hear_of(year, stripe.refund(year, 750))
        [account] = statement(shop, year.id).accounts
    later = account.lots[1].starts_at + timedelta(days=1)
    assert [(each.credits, each.text(later).partition(", ")[2]) for each in account.lots] == [
        (100, "expired"),
        (100, "in force"),
        (100, "not started"),
    ]


def test_a_dead_refund_is_a_warning_and_an_old_copy_is_no_figure():
    app = plain_app()

    @billing.grants(app, "credits", worth=billing.by_price(WORTH))
    def move(change, op):
        if change.amount < 0:
            raise Reject("hush")

    with Business(app) as shop:
        shop.hear_of(pack := shop.pay.checkout(), shop.pay.refund(pack, 400))
        [warning] = statement(shop, pack.id).warnings
        assert "is dead, so this statement may lack" in warning

        found = subjects(shop)
        control = found.links.control
        brief = replace(control, settings=replace(control.settings, retention_days=-1))
        reader = StatementReader(replace(found, links=Links(brief)))
        [old] = reader.statements_for(found.payment_of(pack.id))
        assert (told(shop, pack.id)["credits"][1], old.accounts[0].held) == (500, None)


def test_rows_of_0_2_0_give_their_changes_and_no_holding(shop):
    def row(name, key, **result):
        now, text = shop.clock.now(), json.dumps({"payment": "in_1"} | result)
        record = OperationRecord(name, Outcome.COMMITTED, now, key, text, change=result["change"])
        return Row(id=f"evt_{key}", type="any", received_at=now, operations={name: record})

    rows = [
        row("credits", "in_1", worth=500, change=500),
        row("credits:reversal", "re_1", change=-9),
    ]
    account = statements._Commits(rows).account("credits", "in_1")
    assert [(x.what, x.credits) for x in account.entries] == [("Bought", 500), ("Refunded", -9)]
    assert account.held_text == "not known"


def test_an_abridged_copy_adds_up_and_says_what_it_lacks(shop, monkeypatch):
    pack = shop.pay.checkout()
    [*_, row] = shop.hear_of(pack, shop.pay.refund(pack, 400))
    record = row.operations["credits:reversal"]
    [whole] = read_statements(record.statements, record.at)
    monkeypatch.setattr(copies, "_MAX_BYTES", len(record.statements) // 2)
    [copy] = read_statements(json.dumps(copies.statements_of({pack.id: whole.ledger})), record.at)

    account = account_from_copy("credits", copy, None)
    assert [each.credits for each in account.entries] == [500, None, -200]
    assert (account.held, "too large" in account.notes[0]) == (300, True)


def test_a_subscription_leads_to_its_invoices_which_stay_apart(shop):
    first = shop.pay.subscribe(session=False)
    renewal, other = shop.pay.invoice(of=first), shop.pay.subscribe()
    shop.hear_of(other)
    for event in (*first.events, *renewal.events):
        if event["type"].startswith("invoice."):
            shop.deliver(event)
    found, subscription = subjects(shop), first.subscription["id"]

    assert found.found_as(subscription) == "subscription"
    rows = found.page(subscription, "subscription", Query()).rows
    assert {each.payment for each in StatementReader(found).statements_for(rows)} == {
        first.id,
        renewal.id,
    }
    assert {row.object_id for row in found.payment_of(renewal.id)} == {renewal.id}
    assert found.everything(subscription) == []


def test_reads_do_not_grow_with_the_inbox(shop):
    shop.hear_of(pack := shop.pay.subscribe(owner="ann"), shop.pay.refund(pack, 400))
    calls = []
    shop.runtime.dynamo.client.meta.events.register(
        "after-call.dynamodb", lambda parsed, **_: calls.append(parsed.get("ScannedCount", 1))
    )

    def reads():
        calls.clear()
        found = subjects(shop)
        for each in ("ann", "cus_1", pack.id, pack.subscription["id"]):
            page = found.page(each, found.found_as(each), Query())
            assert len(StatementReader(found).statements_for(page.rows)) == 1
        return len(calls), sum(calls)

    before = reads()
    shop.hear_of(*(shop.pay.subscribe(customer=f"cus_other{n}") for n in range(3)))
    assert reads() == before
