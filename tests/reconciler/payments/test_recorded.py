"""`verify` and backfill over what Stripe's test mode really returned."""

from collections import Counter
from datetime import UTC, datetime

import pytest

from stripe_inbox import billing
from stripe_inbox._core.envelope import id_of
from tests.support.credits import credits_app, plain_app
from tests.support.recorded import recorded_objects

LONG_AGO = datetime(2024, 1, 1, tzinfo=UTC)


@pytest.fixture
def account(business):
    def account(app):
        shop = business(app, cut_over=LONG_AGO)
        # Of an object that was recorded twice, the state in which it was paid.
        recorded = recorded_objects("pay-rails/*.json")
        recorded.sort(key=lambda each: each["status"] in ("paid", "succeeded"))
        return shop, {each["id"]: shop.stripe.add(each) for each in recorded}.values()

    return account


def having(objects, kind, status):
    return {o["id"]: o for o in objects if (o["object"], o["status"]) == (kind, status)}


def test_each_payment_is_listed_once_and_backfill_runs_each_object_once(account):
    app, ran = plain_app(), Counter()
    triggers = ("invoice_paid", "checkout_paid", "payment_succeeded", "refund_succeeded")
    for name in (*triggers, "credit_note_issued"):
        trigger = getattr(billing, name)()
        app.operation(name, on=trigger)(lambda event, op: ran.update([event.object_id]))
    shop, objects = account(app)
    moved = having(objects, "invoice", "paid") | having(objects, "payment_intent", "succeeded")
    moved |= having(objects, "refund", "succeeded") | having(objects, "credit_note", "issued")
    links = having(objects, "invoice_payment", "paid").values()
    behind = {id_of(e["payment"]["payment_intent"]) for e in links if id_of(e["invoice"]) in moved}
    assert behind & moved.keys()

    assert shop.states(since=LONG_AGO) == dict.fromkeys(moved.keys() - behind, "missing")
    for name in [*app.operations] * 2:
        shop.backfill(name)

    assert ran == dict.fromkeys(moved, 1)
    # The payment intents of some invoices were not recorded, so nothing could run for those.
    paid_by = {
        id: id_of(each.get("payment_intent")) for id, each in moved.items() if id[:3] == "in_"
    }
    paid_by |= {id_of(e["invoice"]): id_of(e["payment"]["payment_intent"]) for e in links}
    owed = {id: "missing" for id in moved if paid_by.get(id) and paid_by[id] not in moved}
    assert shop.states(since=LONG_AGO) == dict.fromkeys(moved.keys() - behind, "done") | owed


def test_a_grants_ends_with_what_each_customer_paid_and_did_not_get_back(account):
    shop, objects = account(credits_app(worth=lambda event: event.object["amount_paid"]))
    paid = Counter()
    for invoice in having(objects, "invoice", "paid").values():
        paid[id_of(invoice["customer"])] += invoice["amount_paid"]
    [note] = having(objects, "credit_note", "issued").values()  # 500 of an invoice of 2,500
    paid[id_of(note["customer"])] -= note["total"]

    shop.backfill("credits")

    assert shop.balances() == +paid
    links = having(objects, "invoice_payment", "paid").values()
    bare = having(objects, "payment_intent", "succeeded").keys() - {
        id_of(each["payment"]["payment_intent"]) for each in links
    }
    assert {each["id"] for each in shop.verify(since=LONG_AGO)["payments"]} == bare
