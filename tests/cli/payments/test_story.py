"""From an owner, or from any part of a payment, to what happened to it."""

import json

from stripe_inbox import billing
from tests.audit.served import BROWSER, audit_of
from tests.cli.on_call.looks import refusal
from tests.support.credits import operation, plain_app


def hear(shop, *events):
    for event in events:
        shop.stepper.clock.sleep(1)
        shop.stepper.deliver(event)
    return [event["id"] for event in events]


def ids(listing):
    return [each["id"] for each in listing["events"]]


def test_an_owner_leads_to_the_refund_and_can_be_erased(shop):
    purchase = shop.pay.checkout(owner="ann-7")
    heard = hear(shop, purchase.events[-1], *shop.pay.refund(purchase, 300).events)
    [other] = hear(shop, shop.pay.checkout(owner="bob-8", customer="cus_2").events[-1])

    told = shop.cli("explain", "ann-7").stdout
    assert all(
        each in told for each in ("credits: +500", "credits: -150", "Held now, credits: 350")
    )
    assert "Refunded, -3.00 USD; credits: -150" in told
    [statement] = shop.json("explain", purchase.charge["id"])["statements"]
    [account] = statement["accounts"]
    assert ([each["credits"] for each in account["entries"]], account["held"]) == ([500, -150], 350)
    for subject in ("ann-7", purchase.charge["id"], purchase.intent["id"]):
        assert ids(shop.json("explain", subject)) == heard, subject
    assert ids(shop.json("events", "list", "--owner", "ann-7")) == heard[::-1]
    headers = BROWSER | {"accept": "*/*"}
    request = {"headers": headers, "queryStringParameters": {"owner": "ann-7"}}
    body = audit_of(shop.stepper)(request)["body"]
    assert (ids(json.loads(body)), "ann-7" in body) == (heard[::-1], False)

    shop.json("erase", "ann-7", "--yes")

    rows = map(shop.stepper.row, shop.stepper.rows())
    assert {row.id: (row.owner, row.is_erased) for row in rows} == {
        **dict.fromkeys(heard, (None, True)),
        other: ("bob-8", False),
    }
    assert "nothing about ann-7" in refusal(shop.cli("explain", "ann-7"))
    assert "ann-7" not in str(shop.stepper.lines)


def test_a_subscription_is_told_with_its_invoices_and_their_statements(shop):
    first = shop.pay.subscribe(owner="ann-7")
    renewal = shop.pay.invoice(of=first)
    hear(shop, *first.events, *renewal.events, *shop.pay.subscribe(owner="bob-8").events)

    told = shop.json("explain", first.subscription["id"])
    assert told["found_as"] == "subscription"
    assert [each["payment"] for each in told["statements"]] == [first.id, renewal.id]


def test_stripe_is_asked_about_a_charge_that_no_event_named(seller):
    shop = seller(operation(plain_app(), "grant", billing.invoice_paid()))
    purchase = shop.pay.invoice()
    heard = hear(shop, *(each for each in purchase.events if each["type"] == "invoice.paid"))
    assert shop.target.subjects.kind_of(purchase.intent["id"]) is None

    for subject in (purchase.charge["id"], purchase.intent["id"]):
        assert ids(shop.json("explain", subject)) == heard
    assert "nothing about ch_unknown" in refusal(shop.cli("explain", "ch_unknown"))
