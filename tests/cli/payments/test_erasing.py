"""`erase` finishes the job, and takes nothing that is another owner's."""

import json

import pytest

from stripe_inbox import App, billing
from stripe_inbox import testing as t
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._keys.deployed import DSN_VARIABLE
from stripe_inbox._keys.dynamodb import DynamoKeys
from tests.cli.on_call.looks import refusal
from tests.support.payments import WORTH
from tests.support.subscriptions import change, of_user

ANN = "ann@exämple.com"


def shop_app(store=None):
    """Its `changes` are the calls of the grants' function."""
    app = App(store=store, owner=lambda event: billing.reference(event, "user_id"))
    app.changes = []
    billing.track_subscriptions(app, store=store)

    @billing.grants(app, "credits", worth=billing.by_price(WORTH))
    def move(change, op):
        app.changes.append((change.owner, change.amount))
        op.send("receipt", {"to": change.owner})

    app.sender("receipt")(lambda message: None)
    return app


@pytest.fixture
def shop(seller):
    return seller(shop_app())


@pytest.fixture(params=["dynamodb", "postgres"])
def any_shop(request, seller, monkeypatch):
    if request.param == "dynamodb":
        return seller(shop_app())
    shop = seller(shop_app(request.getfixturevalue("postgres")))
    shop.database = request.getfixturevalue("database")
    monkeypatch.setenv(DSN_VARIABLE, shop.database.dsn)
    return shop


def erase(shop, subject, *flags, exits=0):
    result = shop.cli("erase", subject, "--yes", "--json", *flags)
    assert result.exit_code == exits, result.output
    return json.loads(result.stdout)


def rows(shop):
    return [shop.stepper.row(row_id) for row_id in shop.stepper.rows()]


def with_payloads(shop):
    return {row.id for row in rows(shop) if row.body}


def stored(shop):
    """All that is kept in the clear, in any table."""
    settings = shop.stepper.settings
    tables = [settings.inbox_table, settings.keys_table, *settings.tables.values()]
    found = [shop.stepper.scan(table) for table in tables]
    if database := getattr(shop, "database", None):
        found += [database.run(f"TABLE stripe_inbox_{name}") for name in ("state", "subscriptions")]
    return str([[{**each, "body": None} if "body" in each else each for each in f] for f in found])


def refunded(shop, owner=ANN, **options):
    purchase = shop.pay.checkout(owner=owner, **options)
    refund = shop.pay.refund(purchase)
    shop.hear_of(purchase, refund)
    return purchase, refund


def subscribe(shop, owner, name, status, customer="cus_1"):
    subscription = of_user(owner, name, status=status, customer=customer)
    shop.stepper.deliver(change("updated", shop.pay.now, subscription))


def test_a_repeat_erases_the_receipt_that_was_retrying(seller):
    """With no `grants`, so that no ledger leads the repeat back to the payment."""
    app, is_down = App(owner=lambda event: ANN), True
    app.operation("thank", on=billing.checkout_paid())(lambda event, op: op.send("receipt", {}))

    @app.sender("receipt")
    def send(message):
        if is_down:
            raise ConnectionError

    shop = seller(app)
    shop.stepper.post(shop.pay.checkout(owner=ANN).events[-1])
    for _ in range(2):  # the event, and then its message
        [row] = [row for row in rows(shop) if row.state == "received"]
        shop.stepper.consume(row.id)

    first = erase(shop, ANN, exits=1)
    assert with_payloads(shop) == {first["refused"][0]["id"]} == {row.id}

    is_down = False
    shop.stepper.clock.sleep(3600)
    shop.stepper.consume(row.id)
    assert erase(shop, ANN)["erased"] == [row.id]
    assert {(row.body, row.owner) for row in rows(shop)} == {(None, None)}


@pytest.mark.parametrize(
    ("where", "step", "call"),
    [
        (Inbox, "erase", 2),
        (Inbox, "erase", 4),
        (DynamoKeys, "change_state", 2),
        (DynamoKeys, "change_state", 3),
        (DynamoKeys, "change_state", 4),
        (Inbox, "forget_owner", 2),
    ],
)
def test_a_repeat_finishes_after_an_interruption(shop, monkeypatch, where, step, call):
    refunded(shop)
    subscribe(shop, ANN, "sub_1", "canceled")
    real, calls = getattr(where, step), []

    def interrupted(*arguments, **options):
        calls.append(step)
        if len(calls) == call:
            raise KeyboardInterrupt
        return real(*arguments, **options)

    monkeypatch.setattr(where, step, interrupted)
    assert shop.cli("erase", ANN, "--yes").exit_code == 130

    erase(shop, ANN)
    assert (with_payloads(shop), "ann@" in stored(shop)) == (set(), False)
    assert "nothing about" in refusal(shop.cli("erase", ANN, "--yes"))


def test_a_guests_session_takes_all_that_explain_shows(shop):
    shop.hear_of(shop.pay.checkout(owner="bob", customer=None))
    others = with_payloads(shop)
    purchase = shop.pay.checkout(owner=ANN, customer=None)
    dispute = shop.pay.dispute(purchase, status="lost")
    shop.hear_of(purchase, dispute)
    shown = {each["id"] for each in shop.json("explain", purchase.id)["events"]}

    assert {dispute.events[-1]["id"]} <= shown <= set(erase(shop, purchase.id)["erased"])
    assert (with_payloads(shop), "ann@" in stored(shop)) == (others, False)


def test_a_subscriptions_unowned_invoice_goes_and_another_owners_stays(shop):
    def draft(subscription):
        invoice = t.invoice(f"in_{subscription}", customer="cus_1", status="draft")
        invoice |= {"parent": {"subscription_details": {"subscription": subscription}}}
        event = t.event("invoice.created", invoice)
        shop.stepper.deliver(event)
        assert shop.stepper.row(event["id"]).owner is None

    subscribe(shop, "bob", "sub_bob", "canceled")
    draft("sub_bob")
    refunded(shop, "bob")
    others = with_payloads(shop)
    subscribe(shop, ANN, "sub_ann", "canceled")
    draft("sub_ann")
    refunded(shop)
    before = stored(shop).count("bob")

    erase(shop, ANN)
    assert (with_payloads(shop), "ann@" in stored(shop)) == (others, False)
    assert stored(shop).count("bob") == before


@pytest.mark.parametrize("other", ["x" * 255, "x" * 255 + "bob"], ids=["exactly", "longer"])
@pytest.mark.parametrize("swapped", [False, True])
def test_an_owner_with_the_same_first_255_characters_keeps_their_rows(shop, other, swapped):
    owner = "x" * 255 + "ann"
    owner, other = (other, owner) if swapped else (owner, other)
    shop.hear_of(shop.pay.checkout(owner=other))
    others = with_payloads(shop)
    shop.hear_of(shop.pay.checkout(owner=owner))
    for row in rows(shop):
        if row.owner:  # as release 0.2.0 filed it
            shop.stepper.runtime.inbox.file(row.id, None, row.owner[:255], (), is_complete=False)

    erase(shop, owner)
    assert with_payloads(shop) == others


@pytest.mark.parametrize("subject", [ANN, "cus_1"])
def test_the_owner_leaves_what_has_ended_and_stays_in_the_rest(any_shop, subject):
    shop = any_shop
    refunded(shop, ANN + ".au", customer="cus_2")
    ended, _ = refunded(shop)
    holding = shop.pay.checkout(owner=ANN)
    shop.hear_of(holding)
    subscribe(shop, ANN, "sub_over", "canceled")
    subscribe(shop, ANN, "sub_live", "active")
    before = stored(shop)

    planned = erase(shop, subject, "--dry-run")["owner"]
    assert stored(shop) == before
    assert planned == erase(shop, subject)["owner"]
    assert planned["removed_from"] == [ended.id, "sub_over"]
    assert list(planned["kept_in"]) == [holding.id, "sub_live"]
    assert "still holds 500 credits" in " ".join(shop.cli("erase", subject, "-y").stdout.split())

    shop.hear_of(shop.pay.refund(holding))
    subscribe(shop, ANN, "sub_live", "canceled")
    assert shop.stepper.app.changes[-1] == (ANN, -500)
    assert erase(shop, subject)["owner"]["removed_from"] == [holding.id, "sub_live"]
    assert stored(shop).count("ann@") == stored(shop).count("mple.com.au") > 0


def test_a_ledger_is_found_after_its_rows_have_expired(any_shop):
    purchase, _ = refunded(any_shop, owner="7")
    stepper = any_shop.stepper
    for row_id in stepper.rows():
        stepper.dynamodb.delete_item(
            TableName=stepper.settings.inbox_table, Key={"id": {"S": row_id}}
        )
    assert "Pass --yes" in refusal(any_shop.cli("erase", "7"))
    assert erase(any_shop, "7")["owner"]["removed_from"] == [purchase.id]


def test_a_database_that_cannot_be_reached_is_named_and_a_repeat_finishes(
    seller, postgres, database, monkeypatch
):
    shop = seller(shop_app(postgres))
    purchase, _ = refunded(shop)
    monkeypatch.delenv(DSN_VARIABLE, raising=False)
    assert DSN_VARIABLE in erase(shop, ANN, exits=1)["owner"]["unreached"]["credits"]
    assert with_payloads(shop) == set()
    monkeypatch.setenv(DSN_VARIABLE, database.dsn)
    assert erase(shop, ANN)["owner"]["removed_from"] == [purchase.id]


@pytest.mark.parametrize("undone", ["failed", "won"])
def test_money_that_comes_back_to_an_erased_owner_is_dead(any_shop, undone):
    shop = any_shop
    purchase = shop.pay.checkout(owner=ANN)
    back = (
        shop.pay.dispute(purchase, status="lost") if undone == "won" else shop.pay.refund(purchase)
    )
    shop.hear_of(purchase, back)
    erase(shop, ANN)

    shop.stepper.deliver(*map(t.twin, [*purchase.events, *back.events]))
    assert all(row.state.is_finished for row in rows(shop))

    keys = set(shop.stepper.claims())
    shop.hear_of(shop.pay.change(back, undone))
    dead = [row for row in rows(shop) if row.state == "dead"]
    assert dead
    assert all(f"erased: +500 for {purchase.id}" in row.error.message for row in dead)
    assert shop.stepper.app.changes == [(ANN, 500), (ANN, -500)]
    assert set(shop.stepper.claims()) == keys
