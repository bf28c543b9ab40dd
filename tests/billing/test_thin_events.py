"""Triggers, `grants` and the tracker, on events that only point at their object."""

from itertools import permutations

import pytest

from stripe_inbox import billing, testing
from tests.support.credits import Business, credits_app, operation, plain_app


@pytest.fixture
def business():
    made = []
    yield lambda app=None, **options: made.append(Business(app, **options)) or made[-1]
    for each in made:
        each.close()


def thin(snapshot, **fields):
    return testing.thin_event(f"v1.{snapshot['type']}", snapshot["data"]["object"], **fields)


def test_a_trigger_sees_the_twin_around_the_object_and_has_the_twin_s_key(business):
    app, seen = plain_app(), []
    app.operation("grant", on=billing.invoice_paid())(lambda event, op: seen.append(event))
    shop = business(app)
    purchase = shop.pay.invoice()
    snapshot = purchase.events[1]

    row = shop.deliver(notification := thin(snapshot))

    [event] = seen
    assert (event.id, event.type, event.customer) == (notification["id"], "invoice.paid", "cus_1")
    assert (event.object["amount_paid"], event.object_id) == (1000, purchase.id)
    assert (row.type, row.operations["grant"].key) == ("v1.invoice.paid", purchase.id)
    assert shop.deliver(snapshot).operations["grant"].winner == row.id
    assert (len(seen), shop.states()) == (1, {purchase.id: "done"})


def test_the_object_is_fetched_once_for_each_attempt(business):
    app = plain_app()
    for name in ("first", "second"):
        operation(app, name, billing.invoice_paid(), when=lambda event: event.object.pop("total"))
    shop = business(app)
    purchase = shop.pay.invoice()
    shop.stripe.fail(500)

    row = shop.deliver(thin(purchase.events[1]))
    assert (row.state, len(shop.reads())) == ("retrying", 1)
    assert shop.states() == {purchase.id: "pending"}
    shop.stripe.requests.clear()
    shop.clock.sleep(60)  # so that both are due at the next attempt
    shop.advance(0)

    assert (shop.balances(), shop.reads()) == ({"cus_1": 1000}, [f"/v1/invoices/{purchase.id}"])


def test_an_operation_that_names_the_thin_type_sees_it_as_it_came(business):
    app, seen = plain_app(), []
    operation(app, "grant", billing.invoice_paid())
    app.operation("log", on="v1.invoice.paid", key=lambda e: e.id)(lambda e, op: seen.append(e))
    operation(app, "snapshots", "invoice.paid", credits=1, key=lambda event: event.id)
    shop = business(app)

    shop.deliver(thin(shop.pay.invoice().events[1]))

    assert [(event.type, event.object) for event in seen] == [("v1.invoice.paid", {})]
    assert shop.balances() == {"cus_1": 500}


def test_what_such_an_operation_was_told_of_the_owner_does_not_mislead_a_grant(business):
    app = plain_app()
    app.owner = lambda event: event.object.get("client_reference_id")
    app.operation("log", on="v1.*", key=lambda e: e.id)(lambda event, op: event.owner)
    app.operation("grant", on=billing.checkout_paid())(lambda event, op: event.owner)
    shop = business(app)

    row = shop.deliver(thin(shop.pay.checkout(owner="ann").events[-1]))

    assert (row.operations["grant"].result, row.owner) == ('"ann"', "ann")


@pytest.mark.parametrize(
    ("trigger", "type", "kind", "now", "fires"),
    [
        (billing.invoice_failed, "invoice.payment_failed", "invoice", "paid", True),
        (billing.invoice_paid, "invoice.payment_succeeded", "invoice", "open", False),
        (billing.refund_succeeded, "refund.created", "refund", "succeeded", True),
        (billing.refund_succeeded, "refund.succeeded", "refund", "succeeded", True),
        (billing.refund_succeeded, "refund.succeeded", "refund", "failed", False),
        (billing.refund_failed, "refund.canceled", "refund", "canceled", True),
        (billing.dispute_opened, "charge.dispute.created", "dispute", "won", True),
        (billing.dispute_lost, "charge.dispute.closed", "dispute", "won", False),
        *(
            (trigger, "charge.dispute.created", "dispute", now, trigger is billing.dispute_opened)
            for trigger in (billing.dispute_opened, billing.dispute_lost, billing.dispute_won)
            for now in ("prevented", "appeal_under_review")
        ),
        (billing.credit_note_issued, "credit_note.created", "credit_note", "void", True),
    ],
)
def test_a_condition_meets_the_object_as_it_is_now(business, trigger, type, kind, now, fires):
    app = plain_app()
    app.operation("act", on=trigger())(lambda event, op: None)
    shop = business(app)
    found = shop.stripe.add({"id": "x_1", "object": kind, "status": now})

    row = shop.deliver(testing.thin_event(f"v1.{type}", found))

    assert row.state == ("processed" if fires else "ignored")


def test_a_dispute_is_ordered_by_when_it_was_read(business):
    shop = business()
    purchase = shop.pay.checkout(owner="ann")
    dispute = shop.pay.dispute(purchase, status="lost")
    opened, lost = dispute.events
    shop.pay.change(dispute, "won")

    for event in (thin(purchase.events[-1]), thin(opened, created=opened["created"]), lost):
        shop.deliver(event)

    assert shop.balances() == {"ann": 500}


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_so_is_a_subscription(business, order):
    app = credits_app()
    table = billing.track_subscriptions(app)
    shop = business(app)
    purchase = shop.pay.subscribe(owner="ann")
    created, active = purchase.events[1], purchase.subscription
    stale = testing.event(
        "customer.subscription.updated", active | {"status": "past_due"}, created=shop.pay.now + 9
    )
    events = [thin(created, created=created["created"]), created, stale]

    for place in order:
        shop.deliver(events[place])

    assert [(row["status"], row["owner"]) for row in shop.items(table)] == [("active", "ann")]


def test_a_connected_account_s_object_is_fetched_in_its_context(business):
    shop = business(credits_app(connected=True))
    shop.pay.account = "acct_1"
    shop.pay.price("price_basic", 1000)

    shop.deliver(thin(shop.pay.checkout(owner="ann").events[-1], account="acct_1"))

    assert shop.balances() == {"ann": 500}
    assert {each.headers.get("stripe-context") for each in shop.stripe.requests} == {"acct_1"}


@pytest.mark.parametrize("is_thin", [False, True])
def test_an_organizations_event_of_our_own_account_is_granted(business, is_thin):
    shop = business(api_key="sk_org_test_1@acct_fake")
    purchase = shop.pay.checkout(owner="ann")
    event = purchase.events[-1]

    shop.deliver((thin(event) if is_thin else event) | {"context": "acct_fake"})

    assert (shop.balances(), shop.states()) == ({"ann": 500}, {purchase.id: "done"})
    assert {each.headers.get("stripe-context") for each in shop.stripe.requests} == {"acct_fake"}


def test_an_appeal_gives_nothing_back_and_a_prevented_dispute_takes_nothing(business):
    shop = business()
    anns, bobs = shop.pay.checkout(owner="ann"), shop.pay.checkout(owner="bob")
    appealed = shop.pay.dispute(anns, status="lost")
    shop.pay.change(appealed, "appeal_under_review")

    shop.hear_of(anns, bobs, appealed, shop.pay.dispute(bobs, status="prevented"))

    assert shop.balances() == {"ann": 0, "bob": 500}


def test_only_an_operation_that_names_the_ping_sees_it(business):
    app, ping = plain_app(), "v2.core.event_destination.ping"
    for name, on in {"all": "*", "v2": "v2.*", "named": ping}.items():
        app.operation(name, on=on, key=lambda event: event.id)(lambda event, op: None)

    assert list(business(app).deliver(testing.thin_event(ping)).operations) == ["named"]


def test_messages_of_a_commit_whose_key_has_since_changed_are_not_stranded(business, postgres):
    app = plain_app()
    app.sender("notice")(lambda message: None)
    options = {"key": lambda event: (event.object_id, event.object["status"]), "store": postgres}
    app.operation("note", on=billing.dispute_opened(), **options)(
        lambda e, op: op.send("notice", 1)
    )
    shop = business(app)
    dispute = shop.pay.dispute(shop.pay.checkout())
    deaths = [KeyboardInterrupt]

    def die_before_the_hand_over(params, **_):
        if params["Item"]["id"]["S"].startswith("msg_") and deaths:
            raise deaths.pop()

    events = shop.runtime.dynamo.client.meta.events
    events.register("provide-client-params.dynamodb.PutItem", die_before_the_hand_over)
    with pytest.raises(KeyboardInterrupt):
        shop.deliver(thin(dispute.events[0]))
    shop.pay.change(dispute, "lost")
    shop.advance(300)

    [event, _] = shop.rows()
    assert event.operations["note"].key == f"{dispute.id}#needs_response"
    assert len(shop.sent()) == 1
