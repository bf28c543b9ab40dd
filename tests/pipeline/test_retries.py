"""Every stored event ends visibly: backoff, deadlines, the sweeper and pauses."""

from contextlib import suppress
from datetime import timedelta

import pytest
from botocore.exceptions import EndpointConnectionError

from stripe_inbox import App, Reject, RetryLater, Skip
from stripe_inbox._inbox.control import Pauses
from tests.support.shop import Shop, balances, event
from tests.support.stepper import Killed

OUTAGE = EndpointConnectionError(endpoint_url="aws")


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def stepper(in_process, shop):
    return in_process(shop.app)


def assert_nothing_granted(stepper, shop):
    assert (stepper.claims(), balances(stepper), shop.receipts) == ({}, {}, [])


def test_a_failure_is_recorded_acknowledged_and_backed_off(stepper, shop):
    shop.during = [ValueError("no such plan")] * 13
    stepper.post(event())

    for ceiling in (3, 6, 12, 24, 48, 96, 192, 384, 768, 1536, 3072, 3600, 3600):
        assert stepper.consume("evt_1") == {"batchItemFailures": []}
        stepper.consume("evt_1")  # too soon
        wait = (stepper.row("evt_1").not_before - stepper.clock.now()).total_seconds()
        assert ceiling / 2 - 0.001 <= wait <= ceiling
        stepper.clock.sleep(ceiling)

    row = stepper.row("evt_1")
    assert (row.state, row.attempts, row.expires_at) == ("retrying", 13, None)
    assert (row.error.error_class, row.error.message) == ("ValueError", "no such plan")
    assert (row.error.operation, row.error.where.split(":")[0]) == ("grant", "shop.py")
    assert_nothing_granted(stepper, shop)


def test_reject_is_dead_at_once(stepper, shop):
    shop.during = [Reject("unknown price")]

    stepper.deliver(event())
    stepper.wait(hours=1)

    row = stepper.row("evt_1")
    assert (row.state, row.error.message, row.expires_at) == ("dead", "unknown price", None)
    assert (len(shop.runs), stepper.metric("DeadRows")) == (1, [1])
    assert_nothing_granted(stepper, shop)


def test_skip_writes_nothing_and_leaves_the_key_unused(stepper, shop):
    shop.during = [Skip("account closed")]

    stepper.deliver(event("evt_1"))
    assert (stepper.rows(), stepper.outcomes("evt_1")) == (
        {"evt_1": "ignored"},
        {"grant": "skipped"},
    )
    assert_nothing_granted(stepper, shop)
    stepper.deliver(event("evt_2"))

    assert (stepper.claims(), balances(stepper)) == ({"grant#in_1": "evt_2"}, {"cus_1": 500})


def test_a_false_when_leaves_the_key_unused(in_process):
    stepper = in_process(Shop(when=lambda event: event.object["paid"]).app)

    stepper.deliver(event("evt_1", paid=False), event("evt_2", paid=True))

    assert (stepper.row("evt_1").state, stepper.outcomes("evt_1")) == ("ignored", {})
    assert (stepper.claims(), balances(stepper)) == ({"grant#in_1": "evt_2"}, {"cus_1": 500})


def test_retry_later_waits_as_asked_and_counts_no_error(stepper, shop):
    shop.during = [RetryLater(600)]

    stepper.deliver(event())
    stepper.wait(seconds=599)
    assert (stepper.row("evt_1").state, stepper.row("evt_1").error, len(shop.runs)) == (
        "retrying",
        None,
        1,
    )
    stepper.wait(seconds=1)

    assert (stepper.row("evt_1").state, balances(stepper)) == ("processed", {"cus_1": 500})
    assert stepper.metric("AttemptsFailed") == []


@pytest.mark.parametrize(
    ("happening", "error_class"),
    [
        (KeyError("plan"), "KeyError"),
        (RetryLater(10**9), "DeadlineExceededError"),
        (SystemExit(0), "HandlerExitedError"),
        (Killed(), "WorkerLostError"),
    ],
)
def test_whatever_is_open_at_its_deadline_is_dead(stepper, shop, happening, error_class):
    shop.during = [happening] * 100
    with suppress(Killed):
        stepper.deliver(event())
    for _ in range(5):
        with suppress(Killed):
            stepper.wait(hours=14)
        assert stepper.row("evt_1").state.is_open
    runs = len(shop.runs)

    stepper.wait(hours=2)

    assert (stepper.row("evt_1").state, stepper.row("evt_1").error.error_class) == (
        "dead",
        error_class,
    )
    assert (len(shop.runs), balances(stepper), shop.receipts) == (runs, {}, [])


@pytest.mark.parametrize(("days", "state"), [(1, "dead"), (7, "processed")])
def test_retry_for_moves_the_deadline(in_process, days, state):
    shop = Shop(retry_for=timedelta(days=days))
    shop.during = [ConnectionError()]
    stepper = in_process(shop.app)

    stepper.deliver(event())
    stepper.wait(days=min(days, 5))

    assert stepper.row("evt_1").state == state
    assert len(shop.runs) == (2 if state == "processed" else 1)


def test_an_event_whose_failed_operation_left_the_app_is_dead_not_ignored(stepper, shop):
    shop.during = [ConnectionError()]
    stepper.deliver(event())
    stepper.deploy(App())

    stepper.wait(hours=1)
    assert stepper.rows() == {"evt_1": "retrying"}
    stepper.wait(days=3)

    assert stepper.rows() == {"evt_1": "dead"}
    assert stepper.row("evt_1").error.error_class == "HandlerMissingError"


@pytest.mark.parametrize(("first", "end"), [(Reject("no"), "dead"), (OSError(), "processed")])
def test_a_failing_operation_neither_holds_back_nor_repeats_another(in_process, shop, first, end):
    runs = []

    @shop.app.operation("flaky", on="invoice.*", key=lambda event: event.id)
    def flaky(event, op):
        runs.append(event.id)
        if len(runs) < 3:
            raise ConnectionError

    shop.during = [first]
    stepper = in_process(shop.app)
    stepper.deliver(event())
    stepper.wait(minutes=1)
    stepper.wait(minutes=1)

    assert (stepper.row("evt_1").state, stepper.outcomes("evt_1")["flaky"]) == (end, "committed")
    assert (len(runs), len(shop.runs)) == (3, 1 if end == "dead" else 2)
    assert balances(stepper) == ({} if end == "dead" else {"cus_1": 500})


def test_an_operation_that_kills_its_worker_starves_no_other(in_process, shop):
    shop.app.operation("second", on="*", key=lambda event: event.id)(lambda event, op: None)
    shop.during = [Killed()] * 2
    stepper = in_process(shop.app)

    with pytest.raises(Killed):
        stepper.deliver(event())
    with pytest.raises(Killed):
        stepper.wait(minutes=1)

    assert stepper.outcomes("evt_1") == {"second": "committed"}


def test_each_unanswered_dispatch_doubles_the_wait_until_the_row_is_buried(stepper):
    stepper.post(event())
    swept = []
    for minute in range(1, 16):
        stepper.clock.sleep(60)
        stepper.sweep()  # and no consumer runs
        swept += [minute] * int(stepper.metric("RowsRedispatched")[-1])
    assert swept == [1, 3, 7, 15]
    assert (stepper.metric("OpenRows")[-1], stepper.metric("OldestOpenAge")[-1]) == (1, 900)

    stepper.clock.sleep(timedelta(days=3).total_seconds())
    stepper.sweep()

    assert stepper.rows() == {"evt_1": "dead"}
    assert (stepper.metric("OpenRows")[-1], stepper.metric("DeadRows")[-1]) == (0, 1)


def test_a_row_that_is_always_claimed_but_never_settled_is_buried_too(stepper, shop):
    shop.during = [ConnectionError()] * 2
    stepper.post(event())
    stepper.lose_stream()

    def fail_the_next_write():
        stepper.before("UpdateItem", OUTAGE, "inbox")

    for _ in range(5):
        stepper.clock.sleep(15 * 3600)
        stepper.sweep()
        stepper.after("UpdateItem", fail_the_next_write, "inbox")
        stepper.consume("evt_1")

    assert (stepper.rows(), balances(stepper)) == ({"evt_1": "dead"}, {})


def test_a_redispatch_does_not_delay_the_message_in_the_backlog(stepper):
    stepper.post(event())
    stepper.clock.sleep(60)
    stepper.sweep()

    stepper.consume("evt_1")

    assert stepper.row("evt_1").state == "processed"


def test_the_sweeper_leaves_a_live_lease_alone(stepper, shop):
    def sweep_meanwhile():
        stepper.clock.sleep(20)
        stepper.sweep()

    shop.during = [sweep_meanwhile]
    stepper.post(event())
    stepper.clock.sleep(50)
    stepper.consume("evt_1")

    assert (stepper.row("evt_1").state, stepper.deduplication_ids()) == ("processed", [])


def test_the_sweeper_cannot_bury_a_row_that_finished_since_it_looked(in_process):
    stepper = in_process(Shop(retry_for=timedelta(days=7)).app)
    stepper.post(event())
    for seconds in (60, 4 * 86_400):
        stepper.clock.sleep(seconds)
        if seconds > 60:
            stepper.after("BatchGetItem", lambda: stepper.consume("evt_1"))
        stepper.sweep()

    assert (stepper.row("evt_1").state, balances(stepper)) == ("processed", {"cus_1": 500})


def test_a_pause_stops_the_work_and_the_deadline(stepper, shop):
    began = stepper.clock.now()
    stepper.runtime.control.save_pauses(Pauses(began))
    stepper.deliver(event())
    stepper.wait(days=5)
    assert (stepper.rows(), stepper.deduplication_ids()) == ({"evt_1": "received"}, ["evt_1"])
    assert stepper.metric("OldestOpenAge") == [0]
    assert_nothing_granted(stepper, shop)

    stepper.runtime.control.save_pauses(Pauses(past=((began, stepper.clock.now()),)))
    stepper.wait(seconds=10)

    assert (stepper.row("evt_1").state, balances(stepper)) == ("processed", {"cus_1": 500})


def test_only_a_failure_to_record_goes_back_to_the_queue(stepper):
    stepper.post(event())
    stepper.before("UpdateItem", OUTAGE)

    assert stepper.consume("evt_1") == {"batchItemFailures": [{"itemIdentifier": "m1"}]}
    assert stepper.rows() == {"evt_1": "received"}


def test_the_relay_reports_what_it_could_not_queue(stepper):
    stepper.post(event())
    stepper.before("SendMessageBatch", OUTAGE)

    assert stepper.relay() == {"batchItemFailures": [{"itemIdentifier": "0"}]}


def test_the_group_is_the_customer_else_the_object_else_the_row(stepper):
    stepper.post(event("evt_1"))
    stepper.post(event("evt_2", customer=None))
    stepper.post(event("evt_3", customer=None, id=None))

    stepper.relay()

    groups = {
        e["MessageDeduplicationId"]: e["MessageGroupId"] for e in stepper.calls[-1][1]["Entries"]
    }
    assert groups == {"evt_1": "cus_1", "evt_2": "in_1", "evt_3": "evt_3"}


def test_a_finished_row_expires_after_the_retention(stepper):
    stepper.deliver(event())

    assert stepper.row("evt_1").expires_at == stepper.clock.now() + timedelta(days=90)
