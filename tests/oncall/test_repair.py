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
def rig(on_moto, shop):
    return on_moto(shop.app)


@pytest.fixture
def repairer(rig):
    return Repairer(rig.runtime.inbox, rig.runtime.dispatcher, rig.clock, "on-call")


def switch_of(rig):
    runtime = rig.runtime
    return PauseSwitch(
        runtime.inbox, runtime.reader, runtime.control, runtime.dispatcher, rig.clock
    )


@pytest.mark.parametrize("first", [Reject("no"), Skip("no"), ConnectionError()])
def test_replay_runs_what_did_not_commit_with_a_new_deadline(rig, shop, repairer, first):
    shop.during = [first]
    rig.deliver(event())
    rig.wait(days=4)

    reopened = repairer.replay(rig.row("evt_1"))
    rig.drain()

    assert (reopened.expires_at, reopened.history[-1].by) == (None, "on-call")
    assert (rig.row("evt_1").state, rig.claims()) == ("processed", {"grant#in_1": "evt_1"})
    assert (balances(rig), len(shop.receipts)) == ({"cus_1": 500}, 1)


def test_replay_repeats_no_commit_even_under_a_changed_key_but_runs_a_new_operation(
    rig, shop, repairer
):
    rig.deliver(event())
    changed = Shop(key=lambda event: event.id)
    changed.app.operation("new", on="*", key=lambda event: event.id)(lambda event, op: None)
    rig.deploy(changed.app)

    repairer.replay(rig.row("evt_1"))
    rig.drain()

    assert rig.outcomes("evt_1") == {"grant": "committed", "new": "committed"}
    assert rig.claims() == {"grant#in_1": "evt_1", "new#evt_1": "evt_1"}
    assert (balances(rig), changed.runs, changed.receipts) == ({"cus_1": 500}, [], [])


def test_replay_does_not_forget_an_operation_that_left_the_app(rig, shop, repairer):
    shop.during = [Reject("no")]
    rig.deliver(event())
    rig.deploy(App())

    repairer.replay(rig.row("evt_1"))
    rig.drain()

    assert rig.row("evt_1").error.error_class == "HandlerMissingError"


def test_a_closed_row_clears_the_gauge_and_keeps_the_reason(rig, shop, repairer):
    shop.during = [Reject("no")]
    rig.deliver(event())

    closed = repairer.close(rig.row("evt_1"), "refunded by hand")
    rig.sweep()

    assert (closed.state, closed.history[-1].detail) == ("ignored", "refunded by hand")
    assert (rig.metric("DeadRows"), rig.claims(), balances(rig)) == ([0], {}, {})
    with pytest.raises(NotAllowedError, match="only a dead row"):
        repairer.close(closed, "again")


def test_erase_leaves_no_free_text_and_grants_nothing_again(rig, shop, repairer):
    shop.during = [Reject("ann@example.com"), Skip("ann@example.com")]
    rig.deliver(event("evt_1"), event("evt_2"), event("evt_3"))
    with pytest.raises(NotAllowedError, match="still needs its payload"):
        repairer.erase(rig.row("evt_1"))
    repairer.close(rig.row("evt_1"), "asked by ann@example.com")

    for row_id in rig.rows():
        repairer.erase(rig.row(row_id))
    rig.deliver(event("evt_3"))

    stored = rig.scan(rig.settings.inbox_table)
    assert ("example.com" in str(stored), any("body" in item for item in stored)) == (False, False)
    assert (rig.claims(), balances(rig)) == ({"grant#in_1": "evt_3"}, {"cus_1": 500})


@pytest.mark.parametrize(("first", "second"), [("erase", "replay"), ("replay", "erase")])
def test_a_replay_and_an_erasure_that_cross_leave_no_open_row_without_a_body(
    rig, repairer, first, second
):
    rig.deliver(event())
    copy = rig.row("evt_1")
    getattr(repairer, first)(copy)

    with pytest.raises(NotAllowedError, match="changed in the meantime"):
        getattr(repairer, second)(copy)

    assert rig.row("evt_1").state.is_open == (rig.row("evt_1").body is not None)


@pytest.mark.parametrize("start_paused", [False, True])
def test_resume_outwaits_the_consumers_cache_and_queues_what_waited(on_moto, shop, start_paused):
    rig = on_moto(shop.app, start_paused=start_paused)
    switch = switch_of(rig)
    assert switch.pause("on-call") is not start_paused
    rig.deliver(event("evt_1"))
    rig.wait(days=5)
    rig.deliver(event("evt_2", id="in_2"))
    assert (set(rig.rows().values()), rig.metric("PausedFor")) == ({"received"}, [5 * 86_400])

    assert switch.resume("on-call")
    assert sum(switch.release_waiting()) == 2
    rig.drain()

    assert (set(rig.rows().values()), balances(rig)) == ({"processed"}, {"cus_1": 1000})


def test_the_tally_counts_each_event_once_and_forgets_after_a_day(rig):
    arrivals = ArrivalCounts(rig.runtime.control, rig.runtime.reader)
    for number, seconds in enumerate([0, 30, 65, 3600, 0, 5 * 3600], 1):
        rig.deliver(event(f"evt_{number}"), event(f"evt_{number}"))
        rig.wait(seconds=seconds)
        assert arrivals.by_hour(rig.clock.now()).total() == number

    rig.wait(days=1)

    assert (arrivals.by_hour(rig.clock.now()).total(), arrivals.last_sweep()) == (
        0,
        rig.clock.now(),
    )
