"""Every stored event ends visibly: backoff, deadlines, the sweeper and pauses."""

from contextlib import suppress
from datetime import timedelta

import pytest
from botocore.exceptions import EndpointConnectionError

from stripe_inbox import App, Reject, RetryLater, Skip
from stripe_inbox._inbox.control import Pauses
from tests.support.rig import Killed
from tests.support.shop import Shop, balances, event

OUTAGE = EndpointConnectionError(endpoint_url="aws")


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def rig(on_moto, shop):
    return on_moto(shop.app)


def assert_nothing_granted(rig, shop):
    assert (rig.claims(), balances(rig), shop.receipts) == ({}, {}, [])


def test_a_failure_is_recorded_acknowledged_and_backed_off(rig, shop):
    shop.during = [ValueError("no such plan")] * 9
    rig.post(event())

    for ceiling in (30, 60, 120, 240, 480, 960, 1920, 3600, 3600):
        assert rig.consume("evt_1") == {"batchItemFailures": []}
        rig.consume("evt_1")  # too soon
        wait = (rig.row("evt_1").not_before - rig.clock.now()).total_seconds()
        assert ceiling / 2 - 0.001 <= wait <= ceiling
        rig.clock.sleep(ceiling)

    row = rig.row("evt_1")
    assert (row.state, row.attempts, row.expires_at) == ("retrying", 9, None)
    assert (row.error.error_class, row.error.message) == ("ValueError", "no such plan")
    assert (row.error.operation, row.error.where.split(":")[0]) == ("grant", "shop.py")
    assert_nothing_granted(rig, shop)


def test_reject_is_dead_at_once(rig, shop):
    shop.during = [Reject("unknown price")]

    rig.deliver(event())
    rig.wait(hours=1)

    row = rig.row("evt_1")
    assert (row.state, row.error.message, row.expires_at) == ("dead", "unknown price", None)
    assert (len(shop.runs), rig.metric("DeadRows")) == (1, [1])
    assert_nothing_granted(rig, shop)


def test_skip_writes_nothing_and_leaves_the_key_unused(rig, shop):
    shop.during = [Skip("account closed")]

    rig.deliver(event("evt_1"))
    assert (rig.rows(), rig.outcomes("evt_1")) == ({"evt_1": "ignored"}, {"grant": "skipped"})
    assert_nothing_granted(rig, shop)
    rig.deliver(event("evt_2"))

    assert (rig.claims(), balances(rig)) == ({"grant#in_1": "evt_2"}, {"cus_1": 500})


def test_a_false_when_leaves_the_key_unused(on_moto):
    rig = on_moto(Shop(when=lambda event: event.object["paid"]).app)

    rig.deliver(event("evt_1", paid=False), event("evt_2", paid=True))

    assert (rig.row("evt_1").state, rig.outcomes("evt_1")) == ("ignored", {})
    assert (rig.claims(), balances(rig)) == ({"grant#in_1": "evt_2"}, {"cus_1": 500})


def test_retry_later_waits_as_asked_and_counts_no_error(rig, shop):
    shop.during = [RetryLater(600)]

    rig.deliver(event())
    rig.wait(seconds=599)
    assert (rig.row("evt_1").state, rig.row("evt_1").error, len(shop.runs)) == ("retrying", None, 1)
    rig.wait(seconds=1)

    assert (rig.row("evt_1").state, balances(rig)) == ("processed", {"cus_1": 500})
    assert rig.metric("AttemptsFailed") == []


@pytest.mark.parametrize(
    ("happening", "error_class"),
    [
        (KeyError("plan"), "KeyError"),
        (RetryLater(10**9), "DeadlineExceededError"),
        (SystemExit(0), "HandlerExitedError"),
        (Killed(), "WorkerLostError"),
    ],
)
def test_whatever_is_open_at_its_deadline_is_dead(rig, shop, happening, error_class):
    shop.during = [happening] * 100
    with suppress(Killed):
        rig.deliver(event())
    for _ in range(5):
        with suppress(Killed):
            rig.wait(hours=14)
        assert rig.row("evt_1").state.is_open
    runs = len(shop.runs)

    rig.wait(hours=2)

    assert (rig.row("evt_1").state, rig.row("evt_1").error.error_class) == ("dead", error_class)
    assert (len(shop.runs), balances(rig), shop.receipts) == (runs, {}, [])


@pytest.mark.parametrize(("days", "state"), [(1, "dead"), (7, "processed")])
def test_retry_for_moves_the_deadline(on_moto, days, state):
    shop = Shop(retry_for=timedelta(days=days))
    shop.during = [ConnectionError()]
    rig = on_moto(shop.app)

    rig.deliver(event())
    rig.wait(days=min(days, 5))

    assert rig.row("evt_1").state == state
    assert len(shop.runs) == (2 if state == "processed" else 1)


def test_an_event_whose_failed_operation_left_the_app_is_dead_not_ignored(rig, shop):
    shop.during = [ConnectionError()]
    rig.deliver(event())
    rig.deploy(App())

    rig.wait(hours=1)
    assert rig.rows() == {"evt_1": "retrying"}
    rig.wait(days=3)

    assert rig.rows() == {"evt_1": "dead"}
    assert rig.row("evt_1").error.error_class == "HandlerMissingError"


@pytest.mark.parametrize(("first", "end"), [(Reject("no"), "dead"), (OSError(), "processed")])
def test_a_failing_operation_neither_holds_back_nor_repeats_another(on_moto, shop, first, end):
    runs = []

    @shop.app.operation("flaky", on="invoice.*", key=lambda event: event.id)
    def flaky(event, op):
        runs.append(event.id)
        if len(runs) < 3:
            raise ConnectionError

    shop.during = [first]
    rig = on_moto(shop.app)
    rig.deliver(event())
    rig.wait(minutes=1)
    rig.wait(minutes=1)

    assert (rig.row("evt_1").state, rig.outcomes("evt_1")["flaky"]) == (end, "committed")
    assert (len(runs), len(shop.runs)) == (3, 1 if end == "dead" else 2)
    assert balances(rig) == ({} if end == "dead" else {"cus_1": 500})


def test_an_operation_that_kills_its_worker_starves_no_other(on_moto, shop):
    shop.app.operation("second", on="*", key=lambda event: event.id)(lambda event, op: None)
    shop.during = [Killed()] * 2
    rig = on_moto(shop.app)

    with pytest.raises(Killed):
        rig.deliver(event())
    with pytest.raises(Killed):
        rig.wait(minutes=1)

    assert rig.outcomes("evt_1") == {"second": "committed"}


def test_each_unanswered_dispatch_doubles_the_wait_until_the_row_is_buried(rig):
    rig.post(event())
    swept = []
    for minute in range(1, 16):
        rig.clock.sleep(60)
        rig.sweep()  # and no consumer runs
        swept += [minute] * int(rig.metric("RowsRedispatched")[-1])
    assert swept == [1, 3, 7, 15]
    assert (rig.metric("OpenRows")[-1], rig.metric("OldestOpenAge")[-1]) == (1, 900)

    rig.clock.sleep(timedelta(days=3).total_seconds())
    rig.sweep()

    assert rig.rows() == {"evt_1": "dead"}
    assert (rig.metric("OpenRows")[-1], rig.metric("DeadRows")[-1]) == (0, 1)


def test_a_row_that_is_always_claimed_but_never_settled_is_buried_too(rig, shop):
    shop.during = [ConnectionError()] * 2
    rig.post(event())
    rig.lose_stream()

    def fail_the_next_write():
        rig.before("UpdateItem", OUTAGE, "inbox")

    for _ in range(5):
        rig.clock.sleep(15 * 3600)
        rig.sweep()
        rig.after("UpdateItem", fail_the_next_write, "inbox")
        rig.consume("evt_1")

    assert (rig.rows(), balances(rig)) == ({"evt_1": "dead"}, {})


def test_a_redispatch_does_not_delay_the_message_in_the_backlog(rig):
    rig.post(event())
    rig.clock.sleep(60)
    rig.sweep()

    rig.consume("evt_1")

    assert rig.row("evt_1").state == "processed"


def test_the_sweeper_leaves_a_live_lease_alone(rig, shop):
    def sweep_meanwhile():
        rig.clock.sleep(20)
        rig.sweep()

    shop.during = [sweep_meanwhile]
    rig.post(event())
    rig.clock.sleep(50)
    rig.consume("evt_1")

    assert (rig.row("evt_1").state, rig.deduplication_ids()) == ("processed", [])


def test_the_sweeper_cannot_bury_a_row_that_finished_since_it_looked(on_moto):
    rig = on_moto(Shop(retry_for=timedelta(days=7)).app)
    rig.post(event())
    for seconds in (60, 4 * 86_400):
        rig.clock.sleep(seconds)
        if seconds > 60:
            rig.after("BatchGetItem", lambda: rig.consume("evt_1"))
        rig.sweep()

    assert (rig.row("evt_1").state, balances(rig)) == ("processed", {"cus_1": 500})


def test_a_pause_stops_the_work_and_the_deadline(rig, shop):
    began = rig.clock.now()
    rig.runtime.control.save_pauses(Pauses(began))
    rig.deliver(event())
    rig.wait(days=5)
    assert (rig.rows(), rig.deduplication_ids()) == ({"evt_1": "received"}, ["evt_1"])
    assert rig.metric("OldestOpenAge") == [0]
    assert_nothing_granted(rig, shop)

    rig.runtime.control.save_pauses(Pauses(past=((began, rig.clock.now()),)))
    rig.wait(seconds=10)

    assert (rig.row("evt_1").state, balances(rig)) == ("processed", {"cus_1": 500})


def test_only_a_failure_to_record_goes_back_to_the_queue(rig):
    rig.post(event())
    rig.before("UpdateItem", OUTAGE)

    assert rig.consume("evt_1") == {"batchItemFailures": [{"itemIdentifier": "m1"}]}
    assert rig.rows() == {"evt_1": "received"}


def test_the_relay_reports_what_it_could_not_queue(rig):
    rig.post(event())
    rig.before("SendMessageBatch", OUTAGE)

    assert rig.relay() == {"batchItemFailures": [{"itemIdentifier": "0"}]}


def test_the_group_is_the_customer_else_the_object_else_the_row(rig):
    rig.post(event("evt_1"))
    rig.post(event("evt_2", customer=None))
    rig.post(event("evt_3", customer=None, id=None))

    rig.relay()

    groups = {e["MessageDeduplicationId"]: e["MessageGroupId"] for e in rig.calls[-1][1]["Entries"]}
    assert groups == {"evt_1": "cus_1", "evt_2": "in_1", "evt_3": "evt_3"}


def test_a_finished_row_expires_after_the_retention(rig):
    rig.deliver(event())

    assert rig.row("evt_1").expires_at == rig.clock.now() + timedelta(days=90)
