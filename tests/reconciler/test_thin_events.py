"""The list of thin events, and never both twins for an operation that is keyed on the event."""

from dataclasses import replace

import pytest

from stripe_inbox import App, billing, testing
from tests.reconciler.conftest import URL

TWINS = ["v1.invoice.paid", "v1.invoice.payment_succeeded"]


@pytest.fixture
def shop(scene):
    """Its one operation has a trigger, and runs once for each event id."""
    shop = scene()
    shop.app, shop.runs = App(), []
    handle(shop, "mail", billing.invoice_paid())
    return shop


def handle(shop, name, on):
    shop.app.operation(name, on=on, key=lambda event: event.id)(
        lambda event, op: shop.runs.append((name, event.id))
    )
    shop.stepper.deploy(shop.app)
    shop.record("app", shop.app.manifest())


def destination(shop, **fields):
    made = {"id": "ed_1", "object": "v2.core.event_destination", "event_payload": "thin"}
    shop.stripe.add(made | {"enabled_events": TWINS, "webhook_endpoint": {"url": URL}} | fields)


def endpoint(shop, **fields):
    made = {"id": "we_1", "object": "webhook_endpoint", "url": URL}
    shop.stripe.add(made | {"enabled_events": ["invoice.paid"]} | fields)


def paid(shop, name="1", minutes_ago=30, account=None):
    """The snapshot, and its thin twin as it is delivered."""
    at = shop.ago(minutes=minutes_ago)
    invoice = shop.stripe.add(testing.invoice(f"in_{name}"), account)
    snapshot = testing.event(
        "invoice.paid", invoice, id=f"evt_s{name}", created=int(at.timestamp())
    )
    thin = testing.thin_event(TWINS[0], invoice, id=f"evt_t{name}", created=at.isoformat())
    shop.stripe.add(thin | {"snapshot_event": snapshot["id"], "changes": {"a": 1}}, account)
    return shop.stripe.add(snapshot, account), thin


def under_dev(shop):
    shop.record("deployment", replace(shop.deployment, forwarder="stripe listen"))


def ran(shop):
    assert shop.scheduled().state == "complete"
    shop.stepper.drain()
    return sorted(shop.runs)


@pytest.mark.parametrize(
    ("snapshots", "thin", "recovered"),
    [
        (None, "enabled", "evt_t1"),
        (None, "disabled", "evt_t1"),
        ("disabled", "enabled", "evt_t1"),
        ("enabled", None, "evt_s1"),
        ("enabled", "disabled", "evt_s1"),
        ("enabled", "enabled", "evt_s1"),
        (None, None, "evt_s1"),
    ],
)
def test_only_the_kind_that_is_subscribed_to_is_recovered(shop, snapshots, thin, recovered):
    if snapshots:
        endpoint(shop, status=snapshots)
    if thin:
        destination(shop, status=thin)
    paid(shop)

    assert ran(shop) == [("mail", recovered)]
    assert shop.events() == {recovered}


def test_a_thin_only_inbox_does_not_read_the_snapshots(shop):
    destination(shop)
    shop.stepper.post(paid(shop)[1])
    assert (ran(shop), shop.event_requests()) == ([("mail", "evt_t1")], [])


@pytest.mark.parametrize("delivered", [0, 1])
def test_under_dev_both_lists_are_read_and_a_stored_event_s_twin_is_left(shop, delivered):
    under_dev(shop)
    shop.stepper.post(event := paid(shop)[delivered])
    shop.stripe.delete(paid(shop, "2")[0])

    assert ran(shop) == [("mail", event["id"]), ("mail", "evt_t2")]


def test_nor_is_it_recovered_when_the_key_cannot_see_the_destination(shop):
    destination(shop)
    shop.stripe.fail(403, path="/v2/core/event_destinations")
    shop.stepper.post(paid(shop)[1])

    assert ran(shop) == [("mail", "evt_t1")]
    assert "read event destinations" in shop.store.last_run().notes[0]


def test_an_operation_that_takes_only_the_other_kind_still_gets_it(shop):
    handle(shop, "log", "invoice.paid")
    destination(shop)
    paid(shop)
    assert ran(shop) == [("log", "evt_s1"), ("mail", "evt_t1")]


def test_what_was_paid_before_the_destination_was_made_is_not_lost(shop):
    destination(shop, created=shop.ago(minutes=20).isoformat())
    shop.stripe.delete(paid(shop)[1])
    paid(shop, "2", minutes_ago=10)
    assert ran(shop) == [("mail", "evt_s1"), ("mail", "evt_t2")]


def test_a_new_list_starts_where_the_old_one_stands(shop):
    assert ran(shop) == []
    shop.later(hours=1)
    destination(shop, updated=shop.ago(minutes=1).isoformat())
    paid(shop, "old", minutes_ago=100)
    paid(shop, "new", minutes_ago=50)

    assert ran(shop) == [("mail", "evt_tnew")]
    assert shop.store.checkpoint(None, thin=True).read_until == shop.store.last_run().read_until


@pytest.mark.parametrize("token_expires", [False, True])
def test_a_run_carries_on_from_the_last_page(shop, monkeypatch, token_expires):
    monkeypatch.setattr("stripe_inbox._reconciler.events._THIN_PAGE", 2)
    destination(shop)
    for number in range(5):
        paid(shop, number, minutes_ago=30 + number)

    assert (shop.scheduled(requests=1).state, len(shop.events())) == ("behind", 2)
    shop.stripe.fail(400, path="/v2/core/events", times=token_expires)
    run = shop.scheduled()

    assert (run.state, run.checked) == ("complete", 5 if token_expires else 3)
    assert shop.events() == {f"evt_t{number}" for number in range(5)}


def test_a_connected_account_s_events_are_read_in_the_kind_that_is_sent(shop):
    handle(shop, "log", "invoice.paid")
    destination(shop, events_from=["@accounts"])
    shop.stripe.add({"id": "acct_1", "object": "account"})
    paid(shop, account="acct_1")
    assert ran(shop) == [("mail", "evt_t1")]


def test_an_eventbridge_destination_counts_only_for_the_inbox_that_has_its_source(shop):
    source = "aws.partner/stripe.com/ed_1"
    arn = f"arn:aws:events:us-east-1::event-source/{source}"
    destination(shop, webhook_endpoint=None, amazon_eventbridge={"aws_event_source_arn": arn})
    paid(shop)
    assert ran(shop) == [("mail", "evt_s1")]

    shop.record("deployment", replace(shop.deployment, event_source=source))
    shop.later(hours=1)
    paid(shop, "2")
    assert ran(shop) == [("mail", "evt_s1"), ("mail", "evt_t2")]
