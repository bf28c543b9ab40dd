"""From any of a payment's ids, or its customer's or its owner's, to all that happened to it."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest
from botocore.exceptions import ClientError

from stripe_inbox import billing, testing
from stripe_inbox._inbox.links import Links
from stripe_inbox._inbox.row import Kind
from stripe_inbox._inbox.search import InboxSearch, Query
from stripe_inbox._oncall.repair import Repairer
from stripe_inbox._oncall.subjects import Subjects
from tests.support.credits import Business, credits_app, operation, plain_app
from tests.support.payments import WORTH


@pytest.fixture
def business():
    made = []
    yield lambda app=None, **options: made.append(Business(app, **options)) or made[-1]
    for each in made:
        each.close()


def subjects(shop):
    return Subjects(InboxSearch(shop.runtime.reader), Links(shop.runtime.control))


def story(shop, subject):
    found = subjects(shop)
    return [row.id for row in reversed(found.page(subject, found.kind_of(subject), Query()).rows)]


def hear(shop, *events):
    for event in events:
        shop.advance(1)
        shop.deliver(event)
    return [event["id"] for event in events]


def thin(snapshot):
    return testing.thin_event(f"v1.{snapshot['type']}", snapshot["data"]["object"])


def only(purchase, *types):
    return [event for event in purchase.events if event["type"] in types]


@pytest.mark.parametrize("as_sent", [lambda event: event, thin], ids=["snapshot", "thin"])
def test_any_id_leads_to_the_purchase_and_all_that_followed(business, as_sent):
    shop = business()
    purchase = shop.pay.subscribe(owner="ann")
    refund, dispute = shop.pay.refund(purchase, 300), shop.pay.dispute(purchase, 200, status="lost")
    events = only(purchase, "invoice.paid", "checkout.session.completed")
    heard = hear(shop, *map(as_sent, [*events, *refund.events, *dispute.events]))
    shop.hear_of(shop.pay.checkout(owner="bob", customer="cus_2"))

    parts = (purchase.session, purchase.invoice, purchase.intent, purchase.charge, refund.object)
    for subject in ("ann", "cus_1", *(each["id"] for each in parts)):
        assert story(shop, subject) == heard, subject
    rows = [shop.row(each) for each in heard]
    assert {(row.customer, row.owner) for row in rows} == {("cus_1", "ann")}
    changes = [record.change for row in rows for record in row.operations.values()]
    assert sum(filter(None, changes)) == shop.balances()["ann"] == 250
    assert "ann" not in json.dumps(shop.logs)


def test_filing_a_purchase_looks_up_no_charge(business):
    shop = business()
    [paid] = only(shop.pay.subscribe(metadata={"user_id": "ann"}), "invoice.paid")
    shop.deliver(paid)

    assert shop.row(paid["id"]).owner == "ann"
    assert not {"/v1/payment_intents", "/v1/charges", "/v1/invoice_payments"} & {
        "/".join(path.split("/")[:3]) for path in shop.reads()
    }


def test_a_twin_copies_its_winners_filing_and_asks_stripe_nothing(business):
    shop = business()
    renewal = shop.pay.invoice(of=shop.pay.subscribe(owner="ann"))
    for event in (*only(renewal, "invoice.paid"), *shop.pay.refund(renewal).events):
        winner = shop.row(shop.deliver(event))
        shop.stripe.requests.clear()
        twin = shop.row(shop.deliver(testing.twin(event)))

        assert (twin.owner, twin.customer, twin.related) == ("ann", "cus_1", winner.related)
        assert shop.reads() == []


def test_another_payment_that_won_the_key_lends_no_owner(business):
    app = operation(plain_app(), "bonus", billing.invoice_paid(), key=lambda event: event.customer)
    app.owner = lambda event: event.object["metadata"]["user"]
    shop = business(app)
    invoices = [testing.invoice(f"in_{user}", metadata={"user": user}) for user in "ab"]
    heard = hear(shop, *(testing.event("invoice.paid", each) for each in invoices))

    assert [shop.row(each).owner for each in heard] == ["a", "b"]


@pytest.mark.parametrize("as_sent", [lambda event: event, thin], ids=["snapshot", "thin"])
def test_no_attempt_reads_the_same_object_twice(business, as_sent):
    app = credits_app()
    billing.grants(app, "seats", worth=billing.by_price(WORTH))(lambda change, op: None)
    app.operation("lines", on=billing.checkout_paid())(lambda event, op: len(billing.lines(event)))
    app.operation("whose", on=billing.dispute_lost())(
        lambda event, op: billing.payment(event).checkout_session
    )
    shop = business(app)
    plan, pack = shop.pay.subscribe(owner="ann"), shop.pay.checkout(owner="ann", invoice=True)
    lost = shop.pay.dispute(plan, 200, status="lost")
    for each in (plan, pack, shop.pay.upgrade(plan), shop.pay.refund(pack, 500), lost):
        for event in reversed(each.events):
            shop.stripe.requests.clear()
            assert shop.deliver(as_sent(event)).state.is_finished
            asked = [json.dumps([each.path, each.params]) for each in shop.stripe.requests]
            assert len(asked) == len(set(asked)), (event["type"], asked)
    assert shop.balances() == {"ann": 400 + 250 + 750}


def test_a_refund_that_no_operation_takes_is_filed_too(business):
    app = plain_app()
    app.owner = lambda event: billing.reference(event, "user_id")
    shop = business(app)

    [heard] = hear(shop, *shop.pay.refund(shop.pay.checkout(owner="ann")).events)

    assert (shop.row(heard).customer, shop.row(heard).owner) == ("cus_1", "ann")


def test_with_no_api_key_the_events_themselves_make_the_story(business):
    shop = business(plain_app(), api_key=None)
    purchase = shop.pay.checkout()
    heard = hear(shop, purchase.events[-1], *shop.pay.refund(purchase).events)

    assert story(shop, "cus_1") == story(shop, purchase.charge["id"]) == heard


def test_a_refund_that_is_not_filed_is_on_one_page_only(business):
    shop = business(plain_app(), api_key=None)
    purchase = shop.pay.checkout()
    refund, later = shop.pay.refund(purchase), shop.pay.checkout()
    heard = hear(shop, purchase.events[-1], *refund.events, later.events[-1])

    pages = [subjects(shop).page("cus_1", "customer", Query(limit=1))]
    while after := pages[-1].next:
        pages.append(subjects(shop).page("cus_1", "customer", Query(limit=1, after=after)))

    assert [[row.id for row in page.rows] for page in pages] == [[each] for each in heard[::-1]]
    hurried = subjects(shop).page("cus_1", "customer", Query(type="refund.*"), timedelta(-1))
    rest = subjects(shop).page("cus_1", "customer", Query(type="refund.*", after=hurried.next))
    assert (hurried.rows, [row.id for row in rest.rows]) == ([], [heard[1]])


def test_an_owner_covers_the_events_of_its_objects_that_have_none(business):
    app = plain_app()
    app.owner = lambda event: "ann" if event.type == "invoice.paid" else None
    shop, invoice = business(app), testing.invoice()
    heard = hear(shop, *(testing.event(f"invoice.{each}", invoice) for each in ("sent", "paid")))

    assert {row.id for row in subjects(shop).everything("ann")} == set(heard)


@pytest.mark.parametrize("code", ["ValidationException", "AccessDeniedException"])
def test_only_a_missing_index_passes_for_an_unknown_owner(business, code):
    def refuse(params, **_):
        if params["IndexName"] == "by-owner":
            raise ClientError({"Error": {"Code": code}}, "Query")

    shop = business()
    shop.runtime.dynamo.client.meta.events.register("provide-client-params.dynamodb.Query", refuse)

    if code == "ValidationException":
        assert subjects(shop).kind_of("ann") is None
    else:
        with pytest.raises(ClientError):
            subjects(shop).kind_of("ann")


def test_a_failed_look_up_fails_no_handler_and_a_replay_files_the_event(business):
    app = plain_app()
    app.operation("note", on=billing.refund_succeeded())(lambda event, op: None)
    shop = business(app)
    refund = shop.pay.refund(shop.pay.invoice())

    with shop.stripe.outage():
        row = shop.deliver(refund.events[0])

    assert (row.state, row.attempts, row.customer) == ("processed", 1, None)
    assert [line["message"] for line in shop.logs[-2:]] == ["processed", "not filed"]
    Repairer(shop.runtime.inbox, shop.runtime.dispatcher, shop.clock, "ann").replay(row)
    shop.advance(0)
    assert shop.row(row).customer == "cus_1"


def test_the_queue_goes_on_before_anything_is_looked_up(in_process):
    app, steps = plain_app(), []
    app.owner = lambda event: steps.append("look-up")
    stepper = in_process(app)
    stepper.post(testing.event("invoice.paid", testing.invoice(), id="evt_1"))
    queue = stepper.runtime.dispatcher.queue.client
    queue.meta.events.register("before-call.sqs.DeleteMessage", lambda **_: steps.append("delete"))

    record = {"messageId": "1", "receiptHandle": "handle", "body": '{"id": "evt_1"}'}
    answer = stepper.consumer({"Records": [record]}, stepper.context())

    assert (steps, answer) == (["delete", "look-up"], {"batchItemFailures": []})


def test_an_app_with_no_owner_asks_and_writes_nothing_more_for_an_invoice(business):
    shop = business(operation(plain_app(), "grant", billing.invoice_paid()))
    shop.hear_of(shop.pay.invoice())  # the first also writes the memory of operations
    calls, event = [], shop.pay.invoice().events[1]
    events = shop.runtime.dynamo.client.meta.events
    events.register("before-call", lambda model, **_: calls.append(model.name))

    row = shop.deliver(event)

    assert calls.count("UpdateItem") == 2  # the claims of the row and of the key
    assert (row.owner, shop.reads()) == (None, [])
    assert row in [
        shop.row(each) for each in InboxSearch(shop.runtime.reader).rows(Query(owner="cus_1"))
    ]


def test_an_owner_too_long_for_the_index_does_not_fail_the_commit(business):
    app = plain_app()
    app.owner = lambda event: "é" * 2000
    app.operation("grant", on=billing.invoice_paid())(lambda event, op: len(event.owner))
    shop = business(app)

    row = shop.deliver(shop.pay.invoice().events[1])

    assert (row.state, row.owner[:256], len(row.owner)) == ("processed", "é" * 255 + "#", 320)


def test_erasing_an_owner_takes_it_from_every_row_for_good(business):
    shop = business()
    purchase = shop.pay.checkout(owner="ann", customer=None)
    heard = hear(shop, purchase.events[-1], *shop.pay.refund(purchase).events)
    [other] = hear(shop, shop.pay.checkout(owner="bob").events[-1])
    repairer = Repairer(shop.runtime.inbox, shop.runtime.dispatcher, shop.clock, "support")

    erased = [repairer.erase(row).id for row in subjects(shop).everything("ann")]
    shop.runtime.inbox.file(heard[0], None, "ann", [], is_complete=True)  # a slow worker

    assert sorted(erased) == sorted(heard)
    assert {row.id: row.owner for row in shop.rows()} == {**dict.fromkeys(heard), other: "bob"}
    assert subjects(shop).kind_of("ann") is None


def test_what_a_grants_took_back_is_found_although_the_look_up_for_filing_failed(business):
    app = credits_app()
    app.owner = None
    shop = business(app)
    purchase = shop.pay.invoice()
    [paid] = hear(shop, *only(purchase, "invoice.paid"))
    shop.runtime.dynamo.client.meta.events.register(
        "before-call.dynamodb.Query", lambda **_: 1 / 0, unique_id="fault"
    )

    [refunded] = hear(shop, shop.pay.refund(purchase, 300).events[0])

    shop.runtime.dynamo.client.meta.events.unregister(
        "before-call.dynamodb.Query", unique_id="fault"
    )
    assert (shop.logs[-1]["message"], shop.balances()) == ("not filed", {"cus_1": 350})
    assert story(shop, "cus_1") == story(shop, purchase.id) == [paid, refunded]


def test_after_a_look_up_that_hung_the_consumer_makes_none_for_a_while(business):
    app, asked = operation(plain_app(), "grant", billing.invoice_paid()), []

    def hang(event):
        asked.append(event.id)
        shop.clock.sleep(3)
        raise TimeoutError

    app.owner = hang
    shop = business(app)
    events = [testing.event("invoice.paid", testing.invoice(f"in_{n}")) for n in range(3)]

    hear(shop, *events[:2])
    shop.advance(30)
    hear(shop, events[2])

    assert (asked, shop.balances()) == ([events[0]["id"], events[2]["id"]], {"cus_1": 1500})
    assert [line["message"] for line in shop.logs].count("not filed") == 3


def test_an_owner_s_messages_are_those_of_their_events(business):
    app = plain_app()
    app.owner = lambda event: event.object["metadata"]["user"]
    app.operation("notify", on=billing.invoice_paid())(lambda event, op: op.send("mail", {}))
    app.sender("mail")(lambda message: None)
    shop = business(app)
    invoices = [testing.invoice(f"in_{n}", metadata={"user": u}) for n, u in enumerate("aba")]
    heard = hear(shop, *(testing.event("invoice.paid", each) for each in invoices))
    search, query = InboxSearch(shop.runtime.reader), Query(kind=Kind.MESSAGE, owner="a", limit=1)

    first = search.page(query)
    second = search.page(replace(query, after=first.next))

    assert [row.object_id for row in first.rows + second.rows] == [heard[2], heard[0]]
    assert second.next is None
    assert subjects(shop).page("a", "owner", Query(kind=Kind.MESSAGE)).rows == [*search.rows(query)]


def test_a_dead_thin_event_whose_object_was_never_fetched_still_finds_its_twin(business):
    app = operation(plain_app(), "grant", billing.invoice_paid(), retry_for=timedelta(minutes=1))
    shop = business(app)
    [paid] = only(shop.pay.invoice(), "invoice.paid")
    with shop.stripe.outage():
        dead = shop.deliver(thin(paid))
        shop.advance(180)

    hear(shop, paid)

    assert subjects(shop).twins_of(shop.row(dead)) == {"grant": paid["id"]}
