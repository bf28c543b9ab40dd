from datetime import timedelta

import pytest

from stripe_inbox import ConfigurationError, Reject, RetryLater, Skip, billing, testing
from stripe_inbox._keys.dynamodb import DynamoKeys
from tests.support.credits import credits_app, days_ago, operation, plain_app
from tests.support.payments import bought


def granting(**options):
    return operation(plain_app(), "grant", billing.invoice_paid(), **{"fulfils": True} | options)


def raising(error):
    def when(event):
        raise error

    return when


def test_a_payment_with_no_event_is_missing_and_one_that_took_effect_is_done(shop):
    heard, unheard = shop.pay.checkout(owner="ann"), shop.pay.checkout(owner="bob")
    [_, row] = shop.hear_of(heard)

    report = shop.verify(all=True)

    assert not report["ok"]
    assert report["payments"] == [
        {
            "id": unheard.id,
            "object": "checkout.session",
            "customer": "cus_1",
            "owner": None,
            "amount": 1000,
            "currency": "usd",
            "at": "2025-12-31T00:00:02.000Z",
            "state": "missing",
            "reason": "No event reached credits, and it has no key.",
            "operations": [{"name": "credits", "state": "missing", "event": None, "result": None}],
            "paid": 1000,
            "returned": None,
            "worth": None,
            "held": None,
            "steps": [],
            "commands": [f"stripe-inbox backfill --operation credits {unheard.id}"],
        },
        report["payments"][1] | {"id": heard.id, "state": "done", "owner": "ann", "commands": []},
    ]
    [done] = report["payments"][1]["operations"]
    assert (done["event"], done["result"]["change"]) == (row.id, 500)
    assert [each["id"] for each in shop.verify()["payments"]] == [unheard.id]


@pytest.mark.parametrize(
    ("when", "state", "reason", "command"),
    [
        (raising(Skip("Another app's.")), "skipped", "Another app's.", None),
        (raising(RetryLater(60)), "pending", "retrying", None),
        (raising(Reject("No.")), "failed", "dead: Reject", "replay"),
        (lambda event: False, "unexplained", "grant did not apply", "backfill"),
    ],
)
def test_each_state(business, when, state, reason, command):
    shop = business(granting(when=when))
    shop.hear_of(shop.pay.invoice())

    report = shop.verify(all=True)

    [found] = report["payments"]
    assert (found["state"], report["ok"]) == (state, command is None)
    assert reason in found["reason"]
    assert [each.split()[1] for each in found["commands"]] == ([command] if command else [])


def test_a_receipt_does_not_vouch_for_an_upgrade_that_the_grant_leaves_out(business):
    renewals = billing.invoice_paid(reasons=["subscription_create", "subscription_cycle"])
    app = operation(plain_app(), "grant", renewals, fulfils=True)
    shop = business(operation(app, "receipt", billing.invoice_paid(), credits=0))
    first = shop.pay.subscribe(session=False)
    upgrade = shop.pay.upgrade(first)
    shop.hear_of(first, upgrade)

    report = shop.verify()

    assert shop.states() == {first.id: "done", upgrade.id: "unexplained"}
    assert report["judged_by"] == {"invoice": ["grant"]}
    assert report["left_out"]["operations"] == ["receipt"]
    assert "refund" in report["left_out"]["objects"]
    assert shop.verify(operation="receipt")["ok"]


def test_nor_does_a_receipt_for_the_invoice_vouch_for_its_session(business):
    app = operation(plain_app(), "ship", billing.checkout_paid(), fulfils=True)
    shop = business(operation(app, "receipt", billing.invoice_paid()))
    purchase = shop.pay.checkout(invoice=True)
    for event in purchase.events[:-1]:
        shop.deliver(event)

    [found] = shop.verify()["payments"]

    assert (found["id"], found["state"]) == (purchase.id, "missing")
    assert found["commands"] == [f"stripe-inbox backfill --operation ship {purchase.session['id']}"]


def test_with_no_fulfils_the_operations_keyed_on_the_id_count(business):
    app = operation(plain_app(), "grant", billing.invoice_paid())
    shop = business(operation(app, "log", "invoice.paid", key=lambda event: event.id))
    purchase = shop.pay.invoice()
    shop.hear_of(purchase)

    assert shop.verify()["judged_by"] == {"invoice": ["grant"]}
    assert shop.states() == {purchase.id: "done"}


def test_an_operation_with_a_key_of_its_own_is_judged_by_its_rows(business):
    options = {"key": lambda event: ("v2", event.object_id), "fulfils": True}
    shop = business(operation(plain_app(), "grant", "invoice.paid", **options))
    heard, unheard = shop.pay.invoice(), shop.pay.invoice()
    shop.hear_of(heard)

    assert shop.states() == {heard.id: "done", unheard.id: "missing"}
    assert shop.verify()["payments"][0]["commands"] == ["stripe-inbox reconcile"]


def test_one_commit_does_not_hide_that_another_operation_is_dead(business):
    app = operation(
        granting(), "ship", billing.invoice_paid(), fulfils=True, when=raising(Reject())
    )
    shop = business(app)
    purchase = shop.pay.invoice()
    shop.hear_of(purchase)

    assert shop.states() == {purchase.id: "failed"}


def test_one_payment_counts_once_whichever_objects_stand_for_it(business):
    app = operation(credits_app(), "capture", billing.payment_succeeded(), 0, fulfils=True)
    shop = business(app)
    pay = shop.pay
    purchases = [
        *(pay.checkout(), pay.checkout(invoice=True), pay.subscribe()),
        *(pay.invoice(), pay.payment_intent()),
    ]

    report = shop.verify()

    assert sorted(each["id"] for each in report["payments"]) == sorted(p.id for p in purchases)
    assert sum(each["amount"] for each in report["totals"]) == 5000


def test_a_session_s_effect_counts_for_its_invoice_even_if_the_session_is_older(business):
    renewals = billing.invoice_paid(reasons="subscription_cycle")
    app = operation(plain_app(), "renew", renewals, fulfils=True)
    shop = business(operation(app, "start", billing.checkout_paid(), fulfils=True))
    purchase = shop.pay.subscribe(at=days_ago(2))
    shop.stripe.add(purchase.session | {"created": int(days_ago(6).timestamp())})
    shop.hear_of(purchase)

    assert shop.states(since=days_ago(3)) == {purchase.id: "done"}
    assert shop.states(since=days_ago(9), until=days_ago(3)) == {}


def test_a_session_whose_invoice_is_not_listed_is_not_lost(shop):
    purchase = shop.pay.checkout(invoice=True)
    shop.stripe.add(purchase.invoice | {"status": "open"})

    assert shop.states() == {purchase.session["id"]: "missing"}


def test_an_invoice_is_taken_by_when_it_was_paid(shop):
    late = shop.pay.invoice(made=days_ago(40), at=days_ago(0.1))
    shop.pay.invoice(at=days_ago(2))

    assert shop.states(since=days_ago(1)) == {late.id: "missing"}
    assert late.id not in shop.states(since=days_ago(50), until=days_ago(1))


@pytest.mark.parametrize(("cut_over", "expected"), [(10, [5]), (60, [5, 20])])
def test_it_starts_at_the_cut_over_or_thirty_days_ago(business, cut_over, expected):
    shop = business(cut_over=days_ago(cut_over))
    paid = {days: shop.pay.invoice(at=days_ago(days)).id for days in (5, 20, 45)}

    assert set(shop.states()) == {paid[days] for days in expected}


def test_an_older_dispute_may_have_been_lost_today(business):
    shop = business(cut_over=days_ago(80))
    purchase = shop.pay.checkout(at=days_ago(70))
    unheard = shop.pay.dispute(purchase, status="lost", at=days_ago(60))
    shop.hear_of(purchase, shop.pay.dispute(purchase, status="lost", at=days_ago(50)))

    assert shop.states() == {unheard.id: "missing"}


def test_only_money_that_moved_is_a_payment(shop):
    purchase = shop.pay.checkout()
    debit = shop.pay.checkout(payment_status="unpaid")
    shop.stripe.add(debit.intent | {"status": "processing"})
    shop.pay.checkout(mode="setup", payment_status="no_payment_required", amount_total=None)
    shop.pay.refund(purchase, status="pending")
    shop.pay.dispute(purchase, status="won")
    refund, lost = shop.pay.refund(purchase, 300), shop.pay.dispute(purchase, status="lost")

    assert shop.states().keys() == {purchase.id, refund.id, lost.id}


@pytest.mark.parametrize(("app", "is_ok"), [(granting, True), (credits_app, False)])
def test_a_total_of_zero_needs_a_person_only_for_a_grants(business, app, is_ok):
    shop = business(app())
    trial = shop.pay.subscribe(bought(amount=0))

    assert shop.states() == {trial.id: "missing"}
    assert shop.verify()["ok"] is is_ok


def test_totals_never_add_across_currencies(shop):
    shop.pay.invoice(), shop.pay.invoice()
    shop.pay.currency = "jpy"
    shop.pay.invoice()

    about = {"object": "invoice", "state": "missing"}
    assert shop.verify()["totals"] == [
        about | {"currency": "jpy", "payments": 1, "amount": 1000},
        about | {"currency": "usd", "payments": 2, "amount": 2000},
    ]


@pytest.mark.parametrize("key", ["credits#{invoice}", "old#{invoice}", "old#{session}"])
def test_an_imported_key_is_done_under_any_name_and_id(business, key):
    shop = business(credits_app(formerly="old"))
    purchase = shop.pay.checkout(invoice=True)
    key = key.format(invoice=purchase.id, session=purchase.session["id"])
    DynamoKeys(shop.runtime.inbox).import_keys([key])

    [found] = shop.verify(all=True)["payments"]

    assert (found["state"], found["reason"]) == ("done", "Its key was imported.")


def test_what_is_old_says_why_it_may_be_missing(business):
    shop = business(cut_over=days_ago(200))
    shop.pay.invoice(at=days_ago(300)), shop.pay.invoice(at=days_ago(100))

    expired, earlier = shop.verify(since=days_ago(365))["payments"]

    assert "a Skip may have expired" in expired["reason"]
    assert "before the cut-over" in earlier["reason"]
    assert earlier["commands"][0].endswith("--before-cut-over")


def test_a_session_that_another_app_made_shows_why_nothing_was_granted(business):
    def worth(event):
        raise Skip("Not one of our products.")

    shop = business(credits_app(worth=worth))
    shop.hear_of(shop.pay.checkout())

    [found] = shop.verify(all=True)["payments"]
    assert (found["state"], found["reason"]) == ("skipped", "Not one of our products.")
    assert shop.balances() == {}


def test_keys_in_postgres_are_read(business, postgres):
    app = plain_app()
    app.operation("grant", on=billing.invoice_paid(), store=postgres)(lambda event, op: None)
    shop = business(app)
    imported, unheard = shop.pay.invoice(), shop.pay.invoice()
    postgres.open(shop.runtime.inbox, app.secret).import_keys([f"grant#{imported.id}"])

    assert shop.states() == {imported.id: "done", unheard.id: "missing"}


def test_a_rate_limit_slows_it_and_loses_nothing(business, small_pages):
    shop = business(granting())
    paid, began = {shop.pay.invoice().id for _ in range(5)}, shop.clock.now()
    shop.stripe.fail(429, times=3, after=1, path="/v1/invoices")

    assert shop.states().keys() == paid
    assert shop.clock.now() - began > timedelta(seconds=1)
    assert shop.reads().count("/v1/invoices") == 6


def test_a_list_that_the_key_may_not_read_is_named_and_the_run_is_not_ok(shop):
    purchase = shop.pay.invoice()
    shop.hear_of(purchase)
    shop.stripe.fail(403, times=99, path="/v1/disputes")

    report = shop.verify(all=True)

    assert not report["ok"]
    assert "permission for Disputes" in report["errors"][0]
    assert [each["state"] for each in report["payments"]] == ["done"]


def test_an_outage_is_never_ok(shop):
    shop.stripe.fail(500, times=99)

    report = shop.verify()

    assert (report["ok"], len(report["errors"])) == (False, 1)


def test_more_payments_that_took_effect_cost_no_more_reads(shop):
    calls, counts = [], []
    events = shop.runtime.dynamo.client.meta.events
    events.register("before-call", lambda model, **_: calls.append(model.name))
    for more in (1, 5):
        shop.hear_of(*(shop.pay.invoice() for _ in range(more)))
        calls.clear(), shop.stripe.requests.clear()
        assert shop.verify()["ok"]
        counts.append((len(calls), len(shop.reads())))

    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to verify by"),
        ({"operation": "lgo"}, "It has: log"),
        ({"until": days_ago(40)}, "earlier --since"),
    ],
)
def test_with_nothing_to_go_by_it_refuses(business, options, message):
    shop = business(operation(plain_app(), "log", "customer.created", key=lambda event: event.id))

    with pytest.raises(ConfigurationError, match=message):
        shop.verify(**options)


@pytest.mark.parametrize(("heard_as", "state"), [("unpaid", "unexplained"), ("paid", "skipped")])
def test_a_skip_of_an_unpaid_session_is_no_reason_once_it_is_paid(business, heard_as, state):
    app = plain_app()

    @app.operation("ship", on="checkout.session.completed", key=lambda e: e.object_id, fulfils=True)
    def ship(event, op):
        raise Skip("not yet")

    shop = business(app)
    debit = shop.pay.checkout(payment_status=heard_as)
    shop.hear_of(debit)
    shop.stripe.add(debit.session | {"payment_status": "paid"})

    assert shop.states() == {debit.id: state}


def test_nor_does_an_invoice_s_key_hide_that_its_session_is_dead(business):
    app = operation(plain_app(), "grant", billing.invoice_paid(), fulfils=True)

    @app.operation("ship", on=billing.checkout_paid(), fulfils=True)
    def ship(event, op):
        raise Reject("no address")

    shop = business(app)
    purchase = shop.pay.checkout(invoice=True)
    shop.hear_of(purchase)

    assert shop.states() == {purchase.id: "failed"}


def test_a_key_that_another_payment_has_used_does_not_vouch_for_this_one(business):
    shop = business(granting(key=lambda event: event.customer))
    first, second = shop.pay.invoice(), shop.pay.invoice()
    shop.hear_of(first), shop.hear_of(second)

    assert shop.balances() == {"cus_1": 500}
    assert shop.states() == {first.id: "done", second.id: "unexplained"}
    assert f"{first.id} had used its key" in shop.verify()["payments"][0]["reason"]


def test_our_own_sale_that_was_taken_for_a_connected_account_s_needs_a_person(shop):
    invoice = shop.pay.invoice().invoice
    shop.stripe.add(invoice, account="acct_own")
    row = shop.deliver(testing.thin_event("v1.invoice.paid", invoice, account="acct_own"))

    [payment] = shop.verify()["payments"]

    assert (row.state, payment["state"], shop.balances()) == ("ignored", "unexplained", {})
    assert "@acct_123" in payment["reason"]
    shop.backfill("credits")
    assert (shop.balances(), shop.verify()["ok"]) == ({"cus_1": 500}, True)


def test_an_empty_list_is_not_ok_when_the_api_key_is_another_account_s(shop):
    assert shop.verify()["ok"]
    shop.deliver(testing.event("invoice.paid", testing.invoice(), id="evt_1ElsewhereAtStripe"))

    report = shop.verify()

    assert (report["ok"], "another account's" in report["errors"][0]) == (False, True)
