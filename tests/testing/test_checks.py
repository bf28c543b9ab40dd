from contextlib import closing
from itertools import count

import pytest

from stripe_inbox import App, Postgres, Reject, testing
from stripe_inbox.errors import ConfigurationError
from stripe_inbox.testing._checks import _other_orders
from tests.support.postgres import Database

pytestmark = pytest.mark.moto

EVENTS = [testing.event("invoice.paid", testing.invoice(f"in_{n}"), id=f"evt_{n}") for n in (1, 2)]


def counter(key=lambda event: event.object["id"], also=lambda event, op: None):
    app = App()
    totals = app.table("totals", partition_key="customer")
    app.sender("note")(lambda message: None)

    @app.operation("count", on="invoice.paid", key=key)
    def add(event, op):
        also(event, op)
        op.update(
            totals,
            Key={"customer": event.customer},
            UpdateExpression="ADD n :one SET last_event_id = :id",
            ExpressionAttributeValues={":one": 1, ":id": event.id},
        )

    return app


@pytest.mark.slow
def test_a_sound_handler_passes_and_its_state_is_returned():
    app = counter(also=lambda event, op: op.send("note", event.object["id"]))
    assert testing.check_exactly_once(app, EVENTS, ignore=["last_event_id"]) == {
        "tables": {"totals": {"cus_1": {"customer": "cus_1", "n": 2}}},
        "sent": {"note": ["in_1", "in_2"]},
    }


def test_a_key_on_the_event_id_is_caught_by_a_twin():
    with pytest.raises(AssertionError) as failure:
        testing.check_exactly_once(counter(lambda e: e.id), EVENTS[:1], ignore=["last_event_id"])
    assert str(failure.value).startswith(
        "Under a twin event: state['tables']['totals']['cus_1']['n'] is Decimal('2'), but "
        "delivered once and in order it is Decimal('1')."
    )


def test_last_write_wins_is_caught_by_another_order():
    with pytest.raises(AssertionError, match=r"(?s)another order.*last_event_id.*1\. evt_2"):
        testing.check_exactly_once(counter(), EVENTS, twins=False)


@pytest.mark.slow
def test_a_snapshot_sees_what_is_outside_dynamodb_and_setup_resets_it():
    outside = []
    state = testing.check_exactly_once(
        counter(also=lambda event, op: outside.append(event.object["id"])),
        EVENTS[:1],
        setup=lambda harness: outside.clear(),
        snapshot=lambda harness: outside,
    )
    assert state == ["in_1"]
    runs = count()
    with pytest.raises(AssertionError, match="redelivery: state is 1"):
        testing.check_exactly_once(counter(), EVENTS[:1], snapshot=lambda harness: next(runs))


def test_doing_nothing_every_time_is_no_pass():
    def reject(event, op):
        raise Reject("unknown price")

    with pytest.raises(AssertionError, match=r"evt_1 is dead.*Reject: unknown price"):
        testing.check_exactly_once(counter(also=reject), EVENTS[:1])
    with pytest.raises(AssertionError, match="No operation took effect"):
        testing.check_exactly_once(counter(), [testing.event("invoice.created")])


@pytest.mark.parametrize("events", [[], EVENTS[0], EVENTS * 4])
def test_unusable_lists_are_refused(events):
    with pytest.raises(ConfigurationError):
        testing.check_exactly_once(counter(), events)


@pytest.mark.parametrize(("length", "sample", "total"), [(4, None, 23), (3, 99, 5), (9, 20, 20)])
def test_orders_are_distinct_and_never_the_one_given(length, sample, total):
    orders = _other_orders(length, sample)
    assert len(set(orders)) == len(orders) == total
    assert tuple(range(length)) not in orders


def test_a_postgres_app_is_checked_through_its_own_snapshot():
    app = App(store=Postgres(secret="database"))

    @app.operation("grant", on="invoice.paid", key=lambda event: event.object["id"])
    def grant(event, op):
        op.sql.execute("INSERT INTO grants VALUES (%s)", [event.object["id"]])

    with pytest.raises(ConfigurationError, match="cannot see"):
        testing.check_exactly_once(app, EVENTS)
    with closing(Database()) as db:
        db.run("CREATE TABLE grants (invoice text)")
        state = testing.check_exactly_once(
            app,
            EVENTS[:1],
            secrets={"database": db.dsn},
            setup=lambda harness: db.run("TRUNCATE grants, stripe_inbox_keys"),
            snapshot=lambda harness: db.run("SELECT * FROM grants"),
        )
    assert state == [("in_1",)]
