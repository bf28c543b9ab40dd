import pytest

from stripe_inbox import NoApiKeyError, Reject, RetryLater, Skip, StripeRequestError, billing
from stripe_inbox._inbox.search import InboxSearch
from tests.support.credits import credits_app, days_ago, operation, plain_app
from tests.support.payments import bought


@pytest.mark.parametrize("named", ["session", "invoice", "intent"])
def test_the_page_shows_the_credits_and_the_webhook_adds_nothing(shop, named):
    purchase = shop.pay.checkout(owner="ann", invoice=True)

    result = shop.fulfil(getattr(purchase, named)["id"])

    assert (result.done, result.state) == (True, "done")
    assert [(each["name"], each["result"]["change"]) for each in result.operations] == [
        ("credits", 500)
    ]
    [row] = shop.rows()
    assert (row.fetched_by, row.operations["credits"].key) == ("fulfil", purchase.id)
    shop.hear_of(purchase)
    assert shop.balances() == {"ann": 500}


@pytest.mark.parametrize("named", ["session", "intent"])
def test_an_app_with_no_operation_for_invoices_needs_no_permission_for_them(business, named):
    app = operation(plain_app(), "ship", billing.checkout_paid())
    shop = business(operation(app, "capture", billing.payment_succeeded()))
    purchase = shop.pay.subscribe()

    assert shop.fulfil(getattr(purchase, named)["id"]).done
    assert [each for each in shop.reads() if each.startswith("/v1/invoice")] == []


def test_after_the_webhook_it_admits_nothing(shop):
    purchase = shop.pay.checkout(owner="ann")
    shop.hear_of(purchase)

    assert shop.fulfil(purchase.id).done
    assert shop.fetched_rows() == []


def test_a_subscription_s_session_covers_its_invoice_and_its_row(business):
    app = credits_app()
    table = billing.track_subscriptions(app)
    shop = business(app)
    purchase = shop.pay.subscribe(owner="ann")
    shop.hear_of(type(purchase)(purchase.events[2:4], 0))  # the invoice's events alone
    began = shop.clock.now()

    result = shop.fulfil(purchase.session["id"])

    assert [(each["name"], each["state"]) for each in result.operations] == [
        ("credits", "done"),
        ("track-subscriptions", "done"),
    ]
    assert shop.clock.now() > began
    assert "active" in [each.get("status") for each in shop.items(table)]
    assert shop.fulfil(purchase.session["id"]).done
    assert (shop.balances(), len(shop.fetched_rows())) == ({"ann": 500}, 1)


def test_a_trial_is_done_once_its_row_is_there(business):
    app = operation(
        plain_app(), "grant", billing.invoice_paid(), when=lambda e: e.object["amount_paid"]
    )
    billing.track_subscriptions(app)
    shop = business(app)

    assert shop.fulfil(shop.pay.subscribe(bought(amount=0)).session["id"]).done


def test_it_runs_no_operation_whose_key_might_be_new(business):
    app = operation(plain_app(), "grant", billing.checkout_paid())
    operation(app, "log", billing.checkout_paid(), credits=1, key=lambda event: event.id)
    shop = business(app)

    assert shop.fulfil(shop.pay.checkout().id).done
    assert shop.balances() == {"cus_1": 500}


def test_for_such_an_operation_it_waits_for_the_webhook(business):
    options = {"key": lambda event: ("v2", event.object_id), "fulfils": True}
    shop = business(operation(plain_app(), "grant", "checkout.session.completed", **options))
    purchase = shop.pay.checkout()

    assert shop.fulfil(purchase.id, timeout=1).state == "pending"
    shop.hear_of(purchase)
    assert shop.fulfil(purchase.id).done


def test_a_link_from_before_the_cut_over_grants_nothing(shop):
    result = shop.fulfil(shop.pay.checkout(at=days_ago(31)).id)

    assert (result.done, result.state, shop.rows()) == (False, "skipped", [])
    assert "before the cut-over" in result.reason


def test_a_bank_debit_is_pending_until_it_has_cleared(shop):
    purchase = shop.pay.checkout(owner="ann", payment_status="unpaid")

    assert (shop.fulfil(purchase.id).state, shop.rows()) == ("pending", [])
    shop.stripe.add(purchase.session | {"payment_status": "paid"})
    assert shop.fulfil(purchase.id).done


@pytest.mark.parametrize("id", ["cs_nothing", "{CHECKOUT_SESSION_ID}", "", "cs_/../../charges"])
def test_an_id_that_someone_made_up_is_missing(shop, id):
    assert (shop.fulfil(id).state, shop.rows()) == ("missing", [])


@pytest.mark.parametrize(("error", "state"), [(RetryLater(60), "pending"), (Reject(), "failed")])
def test_it_is_not_done_until_the_effect_has_committed(business, error, state):
    def worth(event):
        raise error

    shop = business(credits_app(worth=worth))

    result = shop.fulfil(shop.pay.checkout().id, timeout=1)

    assert (result.done, result.state, shop.balances()) == (False, state, {})


def test_an_outage_at_stripe_is_pending_and_a_missing_key_is_loud(business):
    shop = business()
    shop.stripe.fail(500)

    assert shop.fulfil(shop.pay.checkout().id).state == "pending"
    with pytest.raises(NoApiKeyError):
        business(api_key=None).fulfil("cs_1")


def test_nor_does_one_that_stripe_will_not_look_up_fail_the_page(shop):
    shop.stripe.fail(400)
    assert shop.fulfil("cs_" + "a" * 200).state == "missing"

    shop.stripe.fail(403)
    with pytest.raises(StripeRequestError, match="Checkout Sessions"):
        shop.fulfil("cs_1")


@pytest.mark.parametrize("first_by", ["webhook", "fulfil"])
def test_an_old_link_does_not_grant_again_what_a_retired_operation_did(business, first_by):
    shop = business(operation(plain_app(), "grant", billing.checkout_paid()))
    old = shop.pay.checkout()
    shop.hear_of(old) if first_by == "webhook" else shop.fulfil(old.id)
    successor = operation(plain_app(), "credit", billing.checkout_paid())
    successor.retire("grant")
    shop.deploy(successor)

    result = shop.fulfil(old.id)

    assert (result.state, shop.balances()) == ("skipped", {"cus_1": 500})
    assert result.reason == "It is from before credit was deployed."
    [asked] = shop.verify(operation="credit")["payments"]
    assert asked["reason"].startswith("grant handled it, and is gone.")
    assert shop.fulfil(shop.pay.checkout(at=shop.clock.now()).id).done


def test_past_the_retention_nothing_shows_that_so_it_is_left_to_backfill(business):
    shop = business(cut_over=days_ago(200))

    result = shop.fulfil(shop.pay.checkout(at=days_ago(91)).id)

    assert (result.state, shop.rows()) == ("missing", [])
    assert "past the retention" in result.reason


def test_a_session_is_pending_while_its_invoice_is_open(shop):
    purchase = shop.pay.checkout(invoice=True)
    shop.stripe.add(purchase.invoice | {"status": "open"})

    assert (shop.fulfil(purchase.session["id"]).state, shop.rows()) == ("pending", [])


def test_it_does_not_wait_for_the_index_to_show_its_own_row(business, monkeypatch):
    monkeypatch.setattr(InboxSearch, "ids_about", lambda *_: iter(()))
    shop = business()

    assert shop.fulfil(shop.pay.checkout(bought("price_new", amount=1)).id).state == "failed"


def test_a_subscription_s_row_does_not_vouch_for_money_that_bought_nothing(business):
    app = operation(plain_app(), "grant", billing.invoice_paid(), when=lambda event: False)
    billing.track_subscriptions(app)
    shop = business(app)

    assert shop.fulfil(shop.pay.subscribe().session["id"]).state == "unexplained"


def sold_out(app, name="ship", on=None, **options):
    """It skips the first order that it sees, and would take any later one."""
    runs = []

    @app.operation(name, on=on or billing.checkout_paid(), **options)
    def ship(event, op):
        runs.append(event.id)
        if len(runs) == 1:
            raise Skip("sold out")

    return runs


@pytest.mark.parametrize("first_by", ["webhook", "fulfil", "fulfil, with the index late"])
def test_an_old_link_does_not_run_what_a_handler_skipped(business, monkeypatch, first_by):
    runs = sold_out(app := plain_app())
    shop = business(app)
    purchase = shop.pay.checkout()
    if "late" in first_by:
        monkeypatch.setattr(InboxSearch, "ids_about", lambda *_: iter(()))
    shop.hear_of(purchase) if first_by == "webhook" else shop.fulfil(purchase.id)

    result = shop.fulfil(purchase.id)

    assert (result.state, result.reason, len(runs)) == ("skipped", "sold out", 1)


def test_one_operation_s_skip_does_not_stop_another(business):
    runs = sold_out(app := plain_app())
    shop = business(app)
    shop.hear_of(purchase := shop.pay.checkout())
    shop.deploy(operation(app, "grant", billing.checkout_paid()))

    shop.fulfil(purchase.id)

    assert (shop.balances(), len(runs)) == ({"cus_1": 500}, 1)


def test_a_session_that_was_skipped_while_unpaid_is_fulfilled_once_paid(business):
    sold_out(app := plain_app(), on="checkout.session.completed", key=lambda e: e.object_id)
    shop = business(app)
    shop.hear_of(purchase := shop.pay.checkout(payment_status="unpaid"))
    shop.deploy(operation(plain_app(), "ship", billing.checkout_paid()))
    shop.stripe.add(purchase.session | {"payment_status": "paid"})

    assert (shop.fulfil(purchase.id).done, shop.balances()) == (True, {"cus_1": 500})
