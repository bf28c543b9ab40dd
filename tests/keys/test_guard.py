"""A change that would let an operation repeat its work is held, and a harmless one is not."""

import json
from uuid import uuid4

import psycopg
import pytest

from stripe_inbox import SCHEMA, App, billing, testing
from stripe_inbox._oncall.release import held_rows, release
from stripe_inbox._oncall.repair import Repairer
from stripe_inbox.errors import NotAllowedError
from tests.keys.shop import KEY, Shop, paid
from tests.support.credits import Business, credits_app, operation, outcomes, plain_app

FIELDS_OF_0_2 = {
    "types",
    "names",
    "stores",
    "left",
    "imported",
    "may_outlive",
    "replaces",
    "retired",
}
SESSION, INTENT = "checkout.session.completed", "payment_intent.succeeded"


@pytest.fixture
def shop():
    with Business(plain_app()) as shop:
        yield shop


def granting(on, name="grant", **options):
    return operation(plain_app(), name, on, **options)


def keyed(key, on="invoice.paid", **options):
    return granting(on, key=key, **options)


def object_id(event):
    return event.object["id"]


def invoice_paid(invoice="in_1"):
    return testing.event("invoice.paid", testing.invoice(invoice), id=f"evt_{uuid4().hex}")


def total(shop):
    return sum(shop.balances().values())


def assert_held(row, why, name="grant"):
    assert (row.state, row.error.error_class) == ("retrying", "OperationHeldError")
    assert why in row.error.message
    assert row.error.message.endswith(f"`stripe-inbox release --operation {name}`.")


def release_in(runtime, app, name="grant"):
    repairer = Repairer(runtime.inbox, runtime.dispatcher, runtime.clock, "a test")
    rows = held_rows(runtime.reader, app.manifest(), name)
    return release(runtime.memory, repairer, app.manifest(), name, rows)


def rewrite_memory_as_0_2_does(runtime):
    def without_new_fields(text):
        known = json.loads(text)
        return json.dumps(
            {name: {f: each[f] for f in FIELDS_OF_0_2} for name, each in known.items()}
        )

    runtime.control.revise("operations", without_new_fields)


@pytest.mark.parametrize("is_upgrade", [False, True])
@pytest.mark.parametrize(
    "key",
    [
        lambda event: (event.customer, event.object["id"]),
        lambda event: (event.object["id"], event.created),
        lambda event: f"invoice:{event.object['id']}",
        lambda event: event.id,
    ],
    ids=["a part", "a number", "a prefix", "another field"],
)
def test_a_changed_key_is_held_until_it_is_changed_back(shop, key, is_upgrade):
    shop.deploy(keyed(object_id))
    shop.deliver(invoice_paid())
    if is_upgrade:
        rewrite_memory_as_0_2_does(shop.runtime)
    shop.deploy(keyed(key))
    rows = [shop.deliver(invoice_paid(each)) for each in ("in_1", "in_2")]
    for row in rows:
        assert_held(row, "another key")
    assert total(shop) == 500

    shop.deploy(keyed(object_id))
    shop.advance(300)
    assert [shop.row(row).operations["grant"].outcome for row in rows] == ["duplicate", "committed"]
    assert total(shop) == 1000


def test_a_release_runs_what_waited_and_then_guards_the_new_key(shop):
    shop.deploy(keyed(object_id))
    shop.deliver(invoice_paid())
    shop.deploy(keyed(lambda event: (event.customer, event.object["id"])))
    dead = shop.deliver(invoice_paid("in_2"))
    shop.advance(4 * 86400)
    waiting = shop.deliver(invoice_paid("in_3"))
    assert (shop.row(dead).state, waiting.state) == ("dead", "retrying")

    assert release_in(shop.runtime, shop.app) == 2
    shop.advance(0)
    assert ({row.state for row in shop.rows()}, total(shop)) == ({"processed"}, 1500)

    shop.deploy(keyed(object_id))
    assert_held(shop.deliver(invoice_paid("in_3")), "another key")


def by_number(numbers):
    """Stands for a key that holds the date."""
    return lambda event: (event.object["id"], f"2026-{numbers[-1]}")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (keyed(object_id), keyed(lambda event: (event.object_id,))),
        (keyed(object_id), granting(billing.invoice_paid())),
        (granting(billing.invoice_paid()), keyed(object_id, on="invoice.*", when=lambda e: True)),
        (keyed(object_id), keyed(lambda e: e.object["id"] if e.object["id"] == "in_2" else None)),
        (
            keyed(object_id),
            keyed(lambda event: ("new", event.object_id), when=lambda e: e.object_id != "in_1"),
        ),
        (keyed(by_number([11])), keyed(by_number([12]))),
        2 * [keyed(lambda event: uuid4().hex)],
        2 * [keyed(lambda e: e.object_id if e.object_id == "in_1" else (e.object_id, "extra"))],
    ],
    ids=["tuple", "trigger", "pattern", "fails", "left out", "clock", "random", "parts vary"],
)
def test_a_key_that_is_not_known_to_have_changed_is_not_held(shop, before, after):
    shop.deploy(before)
    shop.deliver(invoice_paid())
    shop.deploy(after)
    assert (shop.deliver(invoice_paid("in_2")).state, total(shop)) == ("processed", 1000)


@pytest.mark.parametrize(
    "dates",
    [
        ("2026-W52", "2026-W53"),
        ("2026Q4", "2027Q1"),
        ("2026-12-31T23", "2027-01-01T00"),
        ("Dec 2026", "Jan 2027"),
    ],
)
def test_a_key_that_holds_the_date_is_not_held_when_that_moves_on(shop, dates):
    for number, date in enumerate(dates):
        shop.deploy(keyed(lambda event, date=date: (event.object_id, date)))
        assert shop.deliver(invoice_paid(f"in_{number}")).state == "processed"


def test_a_key_that_reads_a_database_is_not_held_when_the_data_changes(shop, database):
    def by_plan(event):
        with psycopg.connect(database.dsn) as connection:
            return event.object_id, *connection.execute("TABLE plans").fetchone()

    database.run("CREATE TABLE plans AS SELECT 'basic' AS name")
    shop.deploy(keyed(by_plan))
    shop.deliver(invoice_paid())
    database.run("UPDATE plans SET name = 'pro'")
    shop.deploy(keyed(by_plan))
    assert (shop.deliver(invoice_paid("in_2")).state, total(shop)) == ("processed", 1000)


def test_the_first_held_attempt_is_counted_for_the_alarm(on_postgres, database):
    shop, stepper = on_postgres, on_postgres.stepper
    shop.key_errors.append(ValueError())
    stepper.deliver(paid("evt_2", "in_2"))
    assert stepper.metric("AttemptsHeld") == []
    database.run("DELETE FROM stripe_inbox_keys")
    stepper.deliver(paid("evt_twin"))
    assert stepper.metric("AttemptsHeld") == [1]


def test_a_payment_that_0_2_closed_stays_closed_for_a_twin(shop):
    shop.deploy(credits_app())
    shop.hear_of(shop.pay.checkout(owner="bob"))
    closed = shop.pay.checkout(owner="ann", invoice=True)
    shop.runtime.control.write(f"closed#{closed.id}", at=0, ids=[closed.id], by="ann")
    rewrite_memory_as_0_2_does(shop.runtime)
    shop.advance(60)
    shop.deploy(credits_app())
    shop.hear_of(closed, shop.pay.checkout(owner="cy"))
    assert shop.balances() == {"bob": 500, "cy": 500}


def test_a_payment_from_after_the_upgrade_is_not_looked_up_among_the_closed(in_process):
    stepper = Shop(in_process).stepper
    stepper.deliver(paid())
    rewrite_memory_as_0_2_does(stepper.runtime)
    stepper.deploy(stepper.app)
    created = int(stepper.clock.now().timestamp()) + 1
    stepper.calls.clear()
    stepper.deliver(paid("evt_2", "in_2") | {"created": created})
    assert stepper.row("evt_2").state == "processed"
    assert "closed#" not in str(stepper.calls)


def test_a_key_that_reads_stripe_is_not_tried_on_the_earlier_event(shop):
    def by_status(event):
        try:
            return event.object_id, event.fetch()["status"]
        except Exception:
            return event.object_id, "unknown"

    shop.stripe.add(testing.invoice("in_1"))
    shop.stripe.add(testing.invoice("in_2"))
    shop.deploy(keyed(by_status))
    shop.deliver(invoice_paid())
    shop.deploy(keyed(by_status))
    assert (shop.deliver(invoice_paid("in_2")).state, total(shop)) == ("processed", 1000)
    assert [each.path for each in shop.stripe.requests].count("/v1/invoices/in_1") == 1


@pytest.mark.parametrize("is_upgrade", [False, True])
def test_a_trigger_on_another_object_is_held_and_nothing_offers_to_grant_again(shop, is_upgrade):
    shop.deploy(granting(billing.checkout_paid()))
    shop.hear_of(granted := shop.pay.checkout())
    shop.advance(60)
    shop.pay.checkout(at=shop.clock.now())  # no event came, so nothing says who handled it
    shop.advance(3600)
    shop.deploy(granting(billing.payment_succeeded()))
    if is_upgrade:
        rewrite_memory_as_0_2_does(shop.runtime)
        shop.runtime.memory.catch_up(shop.app.manifest(), None, is_kept=True)

    report = shop.verify()
    assert [each["commands"] for each in report["payments"]] == [[]]
    assert "is held" in report["notes"][0]
    assert shop.states()[granted.id] == "done"
    with pytest.raises(NotAllowedError, match="another kind of object"):
        shop.backfill("grant")
    [row] = (row for row in shop.hear_of(shop.pay.checkout()) if row.type == INTENT)
    assert_held(row, "another kind of object")
    assert total(shop) == 500

    shop.advance(3600)
    release_in(shop.runtime, shop.app)
    shop.advance(0)
    assert (shop.row(row).state, total(shop)) == ("processed", 1000)
    assert [each["commands"] for each in shop.verify()["payments"]] == [[]]
    assert "run" not in outcomes(shop.backfill("grant"))
    assert total(shop) == 1000


def intent_id(event):
    return event.object.get("payment_intent") or event.object["id"]


@pytest.mark.parametrize(
    ("before", "after", "is_held"),
    [
        (keyed(object_id, SESSION), keyed(object_id, INTENT), True),
        (keyed(intent_id, SESSION), granting(billing.payment_succeeded()), False),
        (granting(billing.payment_succeeded()), keyed(intent_id, SESSION), False),
        (keyed(object_id, SESSION), granting(billing.checkout_paid(mode="payment")), False),
        (keyed(object_id, [SESSION, "invoice.paid"]), keyed(object_id, "invoice.paid"), False),
    ],
)
def test_another_kind_of_event_is_held_only_if_its_keys_differ(shop, before, after, is_held):
    shop.deploy(before)
    shop.hear_of(shop.pay.checkout())
    shop.deploy(after)
    rows = shop.hear_of(shop.pay.checkout(invoice=True))
    assert any(row.error for row in rows) is is_held
    assert total(shop) == (500 if is_held else 1000)


@pytest.mark.parametrize("old_name", ["grant", "credits"])
def test_a_rollback_past_a_grants_is_held_until_it_is_back(shop, old_name):
    old = granting(billing.checkout_paid(), old_name, fulfils=True)
    shop.deploy(old)
    shop.hear_of(shop.pay.checkout())
    shop.deploy(credits_app(formerly=old_name))
    shop.hear_of(plan := shop.pay.subscribe())
    granted = total(shop)

    shop.deploy(old)
    shop.fulfil(plan.session["id"], timeout=0)
    [row] = (row for row in shop.hear_of(shop.pay.checkout()) if row.type == SESSION)
    assert_held(row, "has replaced it", old_name)
    assert total(shop) == granted

    shop.deploy(credits_app(formerly=old_name))
    shop.advance(300)
    assert (shop.row(row).state, total(shop)) == ("processed", granted + 500)


@pytest.mark.parametrize("has_committed", [False, True])
def test_a_rollback_runs_if_the_grants_never_committed_or_on_release(shop, has_committed):
    old = granting(billing.checkout_paid())
    shop.deploy(old)
    shop.hear_of(shop.pay.checkout())
    shop.deploy(credits_app(formerly="grant"))
    shop.runtime.memory.refresh(shop.app.manifest())
    if has_committed:
        shop.hear_of(shop.pay.checkout())
    shop.deploy(old)
    shop.hear_of(shop.pay.checkout())
    if has_committed:
        assert release_in(shop.runtime, old) == 1
        shop.advance(0)
    assert total(shop) == (1500 if has_committed else 1000)


def test_a_grants_may_gain_and_lose_kinds_of_payment(shop):
    shop.deploy(credits_app(credit_notes=False))
    shop.hear_of(shop.pay.checkout())
    rewrite_memory_as_0_2_does(shop.runtime)
    for intents in (True, False):
        shop.deploy(credits_app(intents=intents))
        assert not any(row.error for row in shop.hear_of(shop.pay.checkout()))
    assert total(shop) == 1500


@pytest.fixture
def on_postgres(in_process, postgres, database):
    shop = Shop(in_process, postgres, database)
    shop.stepper.deliver(paid())
    return shop


def test_a_table_that_was_made_again_is_held_until_it_is_released(on_postgres, database):
    shop, stepper = on_postgres, on_postgres.stepper
    database.run("DROP TABLE stripe_inbox_keys")
    database.run(SCHEMA)
    database.run(f"GRANT ALL ON stripe_inbox_keys TO {database.user}")
    stepper.deliver(paid("evt_2", "in_2"))
    assert_held(stepper.row("evt_2"), "are gone")
    assert (shop.keys(), shop.balance()) == ({}, 500)

    release_in(stepper.runtime, stepper.app)
    stepper.drain()
    assert (shop.keys(), shop.balance()) == ({"grant#in_2": "evt_2"}, 1000)

    database.run("DELETE FROM stripe_inbox_keys")
    stepper.deliver(paid("evt_twin", "in_2"))
    assert_held(stepper.row("evt_twin"), "are gone")


def test_closing_one_payment_does_not_end_the_hold(on_postgres, postgres, database):
    shop, stepper = on_postgres, on_postgres.stepper
    database.run("DELETE FROM stripe_inbox_keys")
    postgres.open(stepper.runtime.inbox, None).import_keys(["grant#in_9"], closed=True)
    stepper.deliver(paid("evt_twin"))
    assert_held(stepper.row("evt_twin"), "are gone")
    assert shop.balance() == 500


def test_a_closed_key_alone_is_no_sign_of_earlier_keys(in_process, postgres, database):
    shop = Shop(in_process, postgres, database)
    postgres.open(shop.stepper.runtime.inbox, None).import_keys([KEY], closed=True)
    shop.stepper.deliver(paid(), paid("evt_2", "in_2"))
    assert (shop.stepper.row("evt_2").state, shop.balance()) == ("processed", 500)


def test_a_restore_to_an_earlier_day_is_not_held(on_postgres, database):
    shop, stepper = on_postgres, on_postgres.stepper
    stepper.clock.sleep(2 * 86400)
    stepper.deploy(stepper.app)
    stepper.deliver(paid("evt_2", "in_2"))
    database.run("DELETE FROM stripe_inbox_keys WHERE id <> %s", KEY)
    stepper.deploy(stepper.app)
    stepper.deliver(paid("evt_3", "in_3"))
    assert shop.keys() == {KEY: "evt_1", "grant#in_3": "evt_3"}


def test_a_refund_is_held_while_its_purchases_keys_are_gone(postgres, database):
    app = App(store=postgres)
    changes = []
    billing.grants(app, "credits", worth=lambda event: 500)(lambda change, op: changes.append(1))
    with Business(app) as shop:
        shop.hear_of(pack := shop.pay.checkout())
        database.run("DELETE FROM stripe_inbox_keys; DELETE FROM stripe_inbox_state")
        [row, *_] = (row for row in shop.hear_of(shop.pay.refund(pack)) if row.error)
    assert_held(row, "are gone", "credits")
    assert (changes, database.keys()) == ([1], {})


@pytest.mark.parametrize("change", ["name", "store"])
def test_a_release_also_ends_the_hold_on_a_rename_or_a_move(in_process, postgres, database, change):
    shop = Shop(in_process)
    shop.stepper.deliver(paid())
    name = "credit" if change == "name" else "grant"
    shop.database = database if change == "store" else None
    shop.deploy(name, store=postgres if change == "store" else None)
    shop.stepper.deliver(paid("evt_2", "in_2"))
    assert_held(shop.stepper.row("evt_2"), "is held", name)

    release_in(shop.stepper.runtime, shop.stepper.app, name)
    shop.stepper.drain()
    assert shop.stepper.outcomes("evt_2") == {name: "committed"}

    shop.deploy("grant")
    shop.stepper.deliver(paid("evt_twin", "in_2"))
    assert_held(shop.stepper.row("evt_twin"), "is held")


def test_a_warm_consumer_asks_aws_nothing_for_the_guard(in_process):
    stepper = Shop(in_process).stepper
    stepper.deliver(paid())
    stepper.calls.clear()
    stepper.deliver(paid("evt_2", "in_2"), paid("evt_twin"))
    assert "Scan" not in [name for name, request in stepper.calls]
    assert not [request for _, request in stepper.calls if "'operations'}" in str(request)]


def test_the_harness_creates_a_deployed_apps_new_tables(shop):
    app = granting(billing.invoice_paid())
    notes = app.table("notes", partition_key="id")
    shop.put("credits", {"user": "ann", "balance": 1})
    shop.deploy(app)
    shop.put(notes, {"id": "a"})
    assert (shop.items(notes), shop.balances()) == ([{"id": "a"}], {"ann": 1})
