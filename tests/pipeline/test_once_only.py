"""Each test looks at four things apart: the inbox row, the claim, the write and the effects."""

from functools import partial

import pytest
from botocore.exceptions import ClientError, ReadTimeoutError

from tests.support.shop import Shop, balances, event
from tests.support.stepper import Killed, together

NEW = (200, {"received": True, "duplicate": False})
DUPLICATE = (200, {"received": True, "duplicate": True})


def timeout():
    return ReadTimeoutError(endpoint_url="dynamodb")


def assert_granted_once(stepper, shop, by="evt_1"):
    assert stepper.row(by).state == "processed"
    assert stepper.outcomes(by) == {"grant": "committed"}
    assert stepper.claims() == {"grant#in_1": by}
    assert balances(stepper) == {"cus_1": 500}
    assert len(shop.receipts) == 1


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def stepper(in_process, shop):
    return in_process(shop.app)


def test_the_same_event_id_twice_in_a_row(stepper, shop):
    assert stepper.post(event()) == NEW
    stepper.drain()
    assert stepper.post(event()) == DUPLICATE
    stepper.drain()

    assert_granted_once(stepper, shop)
    assert (stepper.row("evt_1").deliveries, stepper.row("evt_1").attempts, len(shop.runs)) == (
        2,
        1,
        1,
    )


def test_the_same_event_id_at_the_same_moment(on_ministack, shop):
    stepper = on_ministack(shop.app)

    answers = together([partial(stepper.post, event())] * 8)
    together([partial(stepper.consume, "evt_1")] * 8)
    stepper.drain()

    assert (answers.count(NEW), answers.count(DUPLICATE)) == (1, 7)
    assert_granted_once(stepper, shop)
    assert (stepper.row("evt_1").attempts, len(shop.runs)) == (1, 1)


def test_twins_at_the_same_moment(on_ministack, shop):
    stepper = on_ministack(shop.app)
    ids = [f"evt_{n}" for n in range(8)]
    for event_id in ids:
        stepper.post(event(event_id))

    together([partial(stepper.consume, event_id) for event_id in ids])
    stepper.wait(minutes=1)

    winner = stepper.claims()["grant#in_1"]
    assert_granted_once(stepper, shop, by=winner)
    assert {stepper.row(each).operations["grant"].winner for each in ids if each != winner} == {
        winner
    }
    assert len(shop.runs) == 1


def test_the_worker_stops_after_the_inbox_insert(stepper, shop):
    stepper.after("PutItem", Killed())
    with pytest.raises(Killed):
        stepper.post(event())
    stepper.lose_stream()  # and Stripe never retries
    stepper.drain()
    assert (stepper.rows(), stepper.claims(), balances(stepper)) == ({"evt_1": "received"}, {}, {})
    assert shop.receipts == []

    stepper.wait(minutes=1)

    assert_granted_once(stepper, shop)


def test_the_effect_succeeds_but_recording_it_fails(stepper, shop):
    stepper.before("TransactWriteItems", timeout())
    stepper.deliver(event())
    assert (stepper.rows(), stepper.claims(), balances(stepper)) == ({"evt_1": "retrying"}, {}, {})
    assert (len(shop.runs), shop.receipts) == (1, [])

    stepper.wait(minutes=1)

    assert_granted_once(stepper, shop)
    assert shop.runs == [shop.runs[0]] * 2  # a direct outside call repeats under one key


def test_the_commit_lands_but_the_worker_hears_a_timeout(stepper, shop):
    stepper.after("TransactWriteItems", timeout())
    stepper.deliver(event())
    stepper.wait(minutes=5)

    assert_granted_once(stepper, shop)
    assert (stepper.row("evt_1").error, len(shop.runs)) == (None, 1)


def test_a_failure_never_overwrites_the_commit_of_an_earlier_operation(in_process, shop):
    shop.app.operation("second", on="*", key=lambda event: event.id)(lambda event, op: None)
    stepper = in_process(shop.app)
    stepper.after("TransactWriteItems", timeout())

    stepper.deliver(event())
    assert stepper.outcomes("evt_1") == {"grant": "committed", "second": "committed"}
    stepper.wait(minutes=1)

    assert stepper.row("evt_1").state == "processed"
    assert (balances(stepper), len(shop.runs), len(shop.receipts)) == ({"cus_1": 500}, 1, 1)


@pytest.mark.parametrize(
    ("operation", "table"),
    [
        ("PutItem", "inbox"),
        ("UpdateItem", "inbox"),
        ("UpdateItem", "keys"),
        ("TransactWriteItems", ""),
    ],
)
def test_a_resent_call_recognises_its_own_write(on_moto, shop, operation, table):
    stepper = on_moto(shop.app)  # which ignores a transaction's token, and so runs it again
    stepper.lose_reply(operation, table)

    assert stepper.post(event()) == NEW
    stepper.drain()

    assert_granted_once(stepper, shop)
    assert (stepper.row("evt_1").attempts, stepper.row("evt_1").deliveries, len(shop.runs)) == (
        1,
        1,
        1,
    )
    assert stepper.metric("EventsProcessed") == [1]


def test_a_bad_signature(stepper, shop):
    status, body = stepper.post(event(), secret="whsec_forged")
    stepper.wait(minutes=5)

    assert (status, body["error"]) == (400, "invalid_signature")
    assert (stepper.rows(), stepper.claims(), balances(stepper)) == ({}, {}, {})
    assert (shop.runs, shop.receipts) == ([], [])
    assert "evt_1" not in "".join(stepper.lines)


def test_the_queue_runs_the_same_job_again(stepper, shop):
    stepper.deliver(event())

    for row_id in stepper.rows():
        assert stepper.consume(row_id) == {"batchItemFailures": []}

    assert_granted_once(stepper, shop)
    assert (stepper.row("evt_1").attempts, len(shop.runs)) == (1, 1)


def test_another_event_id_with_the_same_object_and_type_is_dropped_as_a_twin(stepper, shop):
    stepper.deliver(event("evt_1"), event("evt_2"))

    assert_granted_once(stepper, shop)
    assert (stepper.row("evt_2").state, stepper.outcomes("evt_2")) == (
        "processed",
        {"grant": "duplicate"},
    )
    assert (stepper.row("evt_2").operations["grant"].winner, len(shop.runs)) == ("evt_1", 1)


def test_another_event_id_with_the_same_object_and_type_is_kept_as_a_real_second_update(in_process):
    updated = "customer.subscription.updated"
    shop = Shop(updated, key=lambda event: (event.object["id"], event.object["period"]))
    stepper = in_process(shop.app)

    stepper.deliver(*(event(f"evt_{n}", updated, id="sub_1", period=n) for n in (1, 2)))

    assert stepper.outcomes("evt_1") == stepper.outcomes("evt_2") == {"grant": "committed"}
    assert stepper.claims() == {"grant#sub_1#1": "evt_1", "grant#sub_1#2": "evt_2"}
    assert balances(stepper) == {"cus_1": 1000}
    assert len(set(shop.receipts)) == len(shop.receipts) == 2


@pytest.mark.parametrize("step", [1, -1])
def test_different_types_for_one_object_in_either_order(in_process, step):
    shop = Shop(on=["invoice.paid", "invoice.payment_succeeded"])
    shop.app.operation("file", on="invoice.finalized", key=lambda event: event.object["id"])(
        lambda event, op: None
    )
    stepper = in_process(shop.app)
    types = ["invoice.finalized", "invoice.paid", "invoice.payment_succeeded"]

    stepper.deliver(*[event(f"evt_{n}", each) for n, each in enumerate(types)][::step])

    assert [stepper.row(f"evt_{n}").state for n in range(3)] == ["processed"] * 3
    assert stepper.claims() == {
        "file#in_1": "evt_0",
        "grant#in_1": "evt_1" if step == 1 else "evt_2",
    }
    assert balances(stepper) == {"cus_1": 500}
    assert len(shop.receipts) == 1


def test_one_paid_checkout_delivered_twice_and_again_as_its_payment_intent(in_process):
    shop = Shop(
        on=["checkout.session.completed", "payment_intent.succeeded"],
        key=lambda event: event.object.get("payment_intent") or event.object["id"],
    )
    stepper = in_process(shop.app)
    checkout = event("evt_1", "checkout.session.completed", id="cs_1", payment_intent="pi_1")

    stepper.deliver(checkout, checkout, event("evt_2", "payment_intent.succeeded", id="pi_1"))

    assert stepper.row("evt_1").state == stepper.row("evt_2").state == "processed"
    assert stepper.claims() == {"grant#pi_1": "evt_1"}
    assert (balances(stepper), len(shop.receipts)) == ({"cus_1": 500}, 1)


def test_the_event_stays_open_until_the_handlers_write_commits(stepper, shop):
    credits = {"TableName": stepper.settings.tables["credits"]}
    stepper.dynamodb.put_item(**credits, Item={"customer": {"S": "cus_1"}})
    refusal = ClientError({"Error": {"Code": "AccessDeniedException"}}, "TransactWriteItems")
    stepper.before("TransactWriteItems", refusal, times=3)

    stepper.deliver(event())
    for _ in range(3):
        assert (stepper.rows(), stepper.claims(), shop.receipts) == ({"evt_1": "retrying"}, {}, [])
        stepper.wait(minutes=5)

    assert_granted_once(stepper, shop)
    assert stepper.deduplication_ids()[:4] == ["evt_1", "evt_1#1", "evt_1#2", "evt_1#3"]


def test_the_worker_times_out_holding_the_key_and_the_retry_carries_the_same_key(stepper, shop):
    shop.during = [Killed()]
    with pytest.raises(Killed):
        stepper.deliver(event())
    stepper.consume("evt_1")  # too soon: the lease is live
    assert (stepper.rows(), stepper.claims()) == ({"evt_1": "processing"}, {"grant#in_1": "held"})
    assert (balances(stepper), len(shop.runs)) == ({}, 1)

    stepper.wait(minutes=1)

    assert_granted_once(stepper, shop)
    assert shop.runs == [shop.runs[0]] * 2


def test_a_twin_that_finds_the_key_held_comes_back_rather_than_finish(stepper, shop):
    shop.during = [Killed()]
    with pytest.raises(Killed):
        stepper.deliver(event("evt_1"))

    stepper.deliver(event("evt_2"))
    assert (stepper.row("evt_2").state, stepper.row("evt_2").error) == ("retrying", None)
    stepper.clock.sleep(40)
    stepper.consume("evt_2")
    stepper.wait(minutes=1)

    assert_granted_once(stepper, shop, by="evt_2")
    assert stepper.outcomes("evt_1") == {"grant": "duplicate"}


@pytest.mark.parametrize("successor", ["evt_1", "evt_2"])
@pytest.mark.parametrize("then_fails", [False, True])
def test_a_stale_worker_wakes_after_its_successor_has_finished(
    stepper, shop, successor, then_fails
):
    def stall():
        stepper.clock.sleep(40)
        stepper.consume(successor)
        assert stepper.row(successor).state == "processed"
        if then_fails:
            raise ConnectionError

    shop.during = [stall]
    stepper.post(event("evt_1"))
    stepper.post(event("evt_2"))
    stepper.consume("evt_1")
    assert stepper.row(successor).state == "processed"
    stepper.wait(minutes=1)

    assert_granted_once(stepper, shop, by=successor)
    assert stepper.row("evt_1").state == stepper.row("evt_2").state == "processed"
    assert len(shop.runs) == 2


def test_a_failing_event_holds_up_nobody_and_runs_again_on_the_same_warm_lambda(stepper, shop):
    shop.during = [ConnectionError()]

    stepper.deliver(event("evt_a"), event("evt_b", id="in_2", customer="cus_2"))
    assert (stepper.row("evt_a").state, stepper.row("evt_b").state) == ("retrying", "processed")
    assert (stepper.claims(), balances(stepper)) == ({"grant#in_2": "evt_b"}, {"cus_2": 500})
    stepper.wait(minutes=1)

    assert (stepper.row("evt_a").state, stepper.row("evt_a").error) == ("processed", None)
    assert stepper.claims() == {"grant#in_1": "evt_a", "grant#in_2": "evt_b"}
    assert (balances(stepper), len(shop.receipts)) == ({"cus_1": 500, "cus_2": 500}, 2)


def test_a_key_outlasts_a_year_and_a_renamed_function(stepper, shop, monkeypatch):
    stepper.deliver(event("evt_1"))
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "another-name")
    renamed = Shop()
    stepper.deploy(renamed.app)
    stepper.wait(days=365)

    stepper.deliver(event("evt_2"))

    assert_granted_once(stepper, shop)
    assert (stepper.outcomes("evt_2"), renamed.runs) == ({"grant": "duplicate"}, [])


def test_an_event_with_one_operation_costs_four_dynamodb_calls(stepper):
    stepper.deliver(event("evt_0", id="in_0"))  # fills the caches
    stepper.calls.clear()

    stepper.post(event())
    stepper.consume("evt_1")

    calls = [name for name, _ in stepper.calls]
    assert calls == ["PutItem", "UpdateItem", "UpdateItem", "TransactWriteItems"]
