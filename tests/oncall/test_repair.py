"""Replay, close, erase, pause and the tally."""

import pytest

from stripe_inbox import App, Reject, Skip
from stripe_inbox._inbox.overview import ArrivalCounts
from stripe_inbox._oncall.pause import PauseSwitch
from stripe_inbox._oncall.repair import Repairer
from stripe_inbox.errors import NotAllowedError
from tests.support.shop import Shop, balances, event


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def stepper(in_process, shop):
    return in_process(shop.app)


@pytest.fixture
def repairer(stepper):
    return Repairer(stepper.runtime.inbox, stepper.runtime.dispatcher, stepper.clock, "on-call")


def switch_of(stepper):
    runtime = stepper.runtime
    return PauseSwitch(
        runtime.inbox, runtime.reader, runtime.control, runtime.dispatcher, stepper.clock
    )


@pytest.mark.parametrize("first", [Reject("no"), Skip("no"), ConnectionError()])
def test_replay_runs_what_did_not_commit_with_a_new_deadline(stepper, shop, repairer, first):
    shop.during = [first]
    stepper.deliver(event())
    stepper.wait(days=4)

    reopened = repairer.replay(stepper.row("evt_1"))
    stepper.drain()

    assert (reopened.expires_at, reopened.history[-1].by) == (None, "on-call")
    assert (stepper.row("evt_1").state, stepper.claims()) == ("processed", {"grant#in_1": "evt_1"})
    assert (balances(stepper), len(shop.receipts)) == ({"cus_1": 500}, 1)


def test_replay_repeats_no_commit_even_under_a_changed_key_but_runs_a_new_operation(
    stepper, shop, repairer
):
    stepper.deliver(event())
    changed = Shop(key=lambda event: event.id)
    changed.app.operation("new", on="*", key=lambda event: event.id)(lambda event, op: None)
    stepper.deploy(changed.app)

    repairer.replay(stepper.row("evt_1"))
    stepper.drain()

    assert stepper.outcomes("evt_1") == {"grant": "committed", "new": "committed"}
    assert stepper.claims() == {"grant#in_1": "evt_1", "new#evt_1": "evt_1"}
    assert (balances(stepper), changed.runs, changed.receipts) == ({"cus_1": 500}, [], [])


def test_replay_does_not_forget_an_operation_that_left_the_app(stepper, shop, repairer):
    shop.during = [Reject("no")]
    stepper.deliver(event())
    stepper.deploy(App())

    repairer.replay(stepper.row("evt_1"))
    stepper.drain()

    assert stepper.row("evt_1").error.error_class == "HandlerMissingError"


def test_a_closed_row_clears_the_gauge_and_keeps_the_reason(stepper, shop, repairer):
    shop.during = [Reject("no")]
    stepper.deliver(event())

    closed = repairer.close(stepper.row("evt_1"), "refunded by hand")
    stepper.sweep()

    assert (closed.state, closed.history[-1].detail) == ("ignored", "refunded by hand")
    assert (stepper.metric("DeadRows"), stepper.claims(), balances(stepper)) == ([0], {}, {})
    with pytest.raises(NotAllowedError, match="only a dead row"):
        repairer.close(closed, "again")


def test_erase_leaves_no_free_text_and_grants_nothing_again(stepper, shop, repairer):
    shop.during = [Reject("ann@example.com"), Skip("ann@example.com")]
    stepper.deliver(event("evt_1"), event("evt_2"), event("evt_3"))
    with pytest.raises(NotAllowedError, match="still needs its payload"):
        repairer.erase(stepper.row("evt_1"))
    repairer.close(stepper.row("evt_1"), "asked by ann@example.com")

    for row_id in stepper.rows():
        repairer.erase(stepper.row(row_id))
    stepper.deliver(event("evt_3"))

    stored = stepper.scan(stepper.settings.inbox_table)
    assert ("example.com" in str(stored), any("body" in item for item in stored)) == (False, False)
    assert (stepper.claims(), balances(stepper)) == ({"grant#in_1": "evt_3"}, {"cus_1": 500})


@pytest.mark.parametrize(("first", "second"), [("erase", "replay"), ("replay", "erase")])
def test_a_replay_and_an_erasure_that_cross_leave_no_open_row_without_a_body(
    stepper, repairer, first, second
):
    stepper.deliver(event())
    copy = stepper.row("evt_1")
    getattr(repairer, first)(copy)

    with pytest.raises(NotAllowedError, match="changed in the meantime"):
        getattr(repairer, second)(copy)

    assert stepper.row("evt_1").state.is_open == (stepper.row("evt_1").body is not None)


@pytest.mark.parametrize("start_paused", [False, True])
def test_resume_outwaits_the_consumers_cache_and_queues_what_waited(in_process, shop, start_paused):
    stepper = in_process(shop.app, start_paused=start_paused)
    switch = switch_of(stepper)
    assert switch.pause("on-call") is not start_paused
    stepper.deliver(event("evt_1"))
    stepper.wait(days=5)
    stepper.deliver(event("evt_2", id="in_2"))
    assert (set(stepper.rows().values()), stepper.metric("PausedFor")) == (
        {"received"},
        [5 * 86_400],
    )

    assert switch.resume("on-call")
    assert sum(switch.release_waiting()) == 2
    stepper.drain()

    assert (set(stepper.rows().values()), balances(stepper)) == ({"processed"}, {"cus_1": 1000})


def test_the_tally_counts_each_event_once_and_forgets_after_a_day(stepper):
    arrivals = ArrivalCounts(stepper.runtime.control, stepper.runtime.reader)
    for number, seconds in enumerate([0, 30, 65, 3600, 0, 5 * 3600], 1):
        stepper.deliver(event(f"evt_{number}"), event(f"evt_{number}"))
        stepper.wait(seconds=seconds)
        assert arrivals.by_hour(stepper.clock.now()).total() == number

    stepper.wait(days=1)

    assert (arrivals.by_hour(stepper.clock.now()).total(), arrivals.last_sweep()) == (
        0,
        stepper.clock.now(),
    )
