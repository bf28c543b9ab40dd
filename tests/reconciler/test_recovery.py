import json
import secrets
from datetime import UTC, datetime, timedelta

import pytest

from stripe_inbox import Reject
from stripe_inbox._clients.stripe import known_event_types
from stripe_inbox._core.manifest import Manifest
from stripe_inbox._inbox import payload
from stripe_inbox._inbox.views import row_view
from tests.support.shop import balances

DAY = 24 * 60


def test_a_missed_event_takes_effect_once_though_stripe_delivers_it_later(scene):
    s = scene()
    missed = s.happened("evt_missed", pending_webhooks=1)
    run = s.scheduled()
    assert (run.state, run.checked, run.recovered_ids) == ("complete", 1, ["evt_missed"])
    row = s.stepper.row("evt_missed")
    assert (row.received_at, json.loads(payload.decompress(row.body))) == (s.ago(), missed)
    view = row_view(row)
    assert (view["recovered"], view["deliveries"], view["stripe_delivery"]) == (True, 0, "pending")
    assert s.stepper.metric("EventsNew") == s.stepper.metric("EventsRecovered") == [1]

    s.stepper.drain()
    assert s.stepper.post(missed) == (200, {"received": True, "duplicate": True})
    assert s.by_hand().recovered == 0
    s.stepper.drain()
    assert (s.stepper.row("evt_missed").state, s.stepper.row("evt_missed").deliveries) == (
        "processed",
        1,
    )
    assert s.stepper.claims() == {"grant#in_evt_missed": "evt_missed"}
    assert (balances(s.stepper), len(s.shop.receipts)) == ({"cus_1": 500}, 1)


def test_a_delivery_that_wins_the_race_is_not_overwritten(scene):
    s = scene()
    racing = s.happened("evt_1")
    s.stepper.after("BatchGetItem", lambda: s.stepper.post(racing))
    assert s.scheduled().recovered == 0
    assert (s.stepper.row("evt_1").recovered, s.stepper.metric("EventsNew")) == (False, [1])


def test_the_schedule_leaves_the_last_minutes_to_stripe_and_a_person_does_not(scene):
    s = scene()
    s.happened("evt_now", minutes_ago=0)
    assert s.scheduled().read_until == s.ago(minutes=5)
    assert s.events() == set()
    assert s.by_hand().read_until == s.ago()
    assert s.events() == {"evt_now"}


def test_windows_overlap_but_do_not_start_over(scene):
    s = scene()
    s.happened("evt_seen")
    s.scheduled()
    s.happened("evt_listed_late", minutes_ago=12)
    s.later(hours=1)
    run = s.scheduled()
    assert (run.checked, run.recovered_ids) == (1, ["evt_listed_late"])


def test_nothing_from_before_the_first_deploy(scene):
    s = scene()
    s.happened("evt_old_system", minutes_ago=61)
    s.happened("evt_ours", minutes_ago=59)
    s.by_hand()
    s.by_hand()
    assert s.events() == {"evt_ours"}


def test_the_cut_over_can_lie_ahead(scene):
    s = scene(reconcile_since=(datetime.now(UTC) + timedelta(hours=2)).isoformat())
    s.happened("evt_old_system")
    assert (s.scheduled().state, s.stripe.requests) == ("complete", [])
    s.later(hours=2)
    s.happened("evt_just_before", minutes_ago=62)
    s.happened("evt_ours", minutes_ago=58)
    assert s.scheduled().recovered_ids == ["evt_ours"]


def test_moving_the_cut_over_back_reads_the_earlier_span(scene):
    s = scene()
    s.happened("evt_yesterday", minutes_ago=DAY)
    assert s.scheduled().recovered == 0
    object.__setattr__(s.stepper.settings, "reconcile_since", s.ago(days=2).isoformat())
    assert s.scheduled().recovered_ids == ["evt_yesterday"]


def test_nothing_whose_row_may_have_expired_and_the_gap_is_reported_for_a_day(scene, long_ago):
    s = scene(reconcile_since=long_ago, retention_days=31)
    s.happened("evt_expired", minutes_ago=31 * DAY)
    s.happened("evt_listed", minutes_ago=29 * DAY)
    gap = s.scheduled().gap
    assert (gap.start.isoformat(), gap.end) == (long_ago, s.ago(days=30))
    assert s.events() == {"evt_listed"}
    for hours in (1, 23):
        s.later(hours=hours)
        s.scheduled()
    assert s.stepper.metric("ReconcilerGap") == [1, 1, 0]


def test_only_handled_types_are_read_however_many(scene):
    exact = sorted(each for each in known_event_types() if each.startswith(("cu", "iss")))[:25]
    s = scene(on=[*exact, "invoice.*", "invoice.paid", "charge.*.created", "v1.plan.created"])
    wanted = [exact[0], exact[-1], "invoice.paid", "invoice.brand_new", "charge.dispute.created"]
    for kind in (*wanted, "charge.succeeded", "payout.paid"):
        s.happened(f"evt_{kind}", kind)
    run = s.scheduled()
    assert (s.events(), run.checked) == ({f"evt_{kind}" for kind in wanted}, 5)
    asked = [each.params.get("type") or len(each.params["types"]) for each in s.event_requests()]
    assert asked == ["charge.*", "invoice.*", 20, 5]
    assert run.notes == ["No destination sends v1.plan.created. Run `stripe-inbox setup --thin`."]


def test_a_warm_lambda_follows_the_recorded_app(scene):
    s = scene()
    s.scheduled()
    s.record("app", Manifest.from_dict({"operations": {"all": ["*"]}}))
    s.later(hours=1)
    s.happened("evt_1", "payout.paid")
    assert s.scheduled().recovered_ids == ["evt_1"]


def test_healthy_events_cost_no_write(scene):
    s = scene()
    s.stepper.deliver(s.happened("evt_1"), s.happened("evt_2"))
    s.stepper.calls.clear()
    run = s.scheduled()
    assert (run.checked, run.unfinished, s.inbox_writes()) == (2, 0, [])


def test_stripes_status_is_kept_beside_ours_and_follows_it(scene):
    s = scene()
    s.stepper.deliver(s.happened("evt_1", minutes_ago=6, pending_webhooks=1))
    s.scheduled()
    assert s.stepper.row("evt_1").stripe_delivery == "pending"
    s.happened("evt_1", minutes_ago=6)
    s.scheduled()
    assert s.stepper.row("evt_1").stripe_delivery == "delivered"


def test_delivered_but_dead_is_reported_until_it_is_repaired(scene):
    s = scene()
    s.shop.during += [Reject(), Reject()]
    s.stepper.deliver(s.happened("evt_dead"), s.happened("evt_pending", pending_webhooks=1))
    assert s.scheduled().unfinished_ids == ["evt_dead"]
    s.later(hours=5)
    run = s.scheduled()
    assert (run.checked, run.unfinished_ids) == (0, ["evt_dead"])
    assert s.stepper.metric("DeliveredUnfinished") == [1, 1]


def test_an_event_too_large_to_store_holds_up_no_other(scene):
    s = scene()
    s.happened("evt_huge", padding=secrets.token_hex(400_000))
    s.happened("evt_small", minutes_ago=40)
    run = s.scheduled()
    assert (run.too_large_ids, s.events()) == (["evt_huge"], {"evt_small"})
    assert s.stepper.metric("SignedTooLarge") == [1]


def test_a_dry_run_writes_nothing(scene):
    s = scene()
    s.happened("evt_missed")
    s.stepper.post(s.happened("evt_open"))
    s.stepper.calls.clear()
    run = s.by_hand(dry_run=True)
    assert (run.recovered_ids, run.unfinished_ids) == (["evt_missed"], ["evt_open"])
    assert not {"PutItem", "UpdateItem"} & {name for name, _ in s.stepper.calls}


def test_without_a_key_it_is_off_and_healthy_and_later_misses_nothing(scene):
    s = scene(key=None)
    s.happened("evt_1")
    assert (s.scheduled().state, s.stripe.requests) == ("off", [])
    s.store_key("rk_test_1")
    s.later(days=3)
    assert s.scheduled().recovered_ids == ["evt_1"]
    assert (s.stepper.metric("ReconcilerOn"), s.stepper.metric("ReconcilerHealthy")) == (
        [0, 1],
        [1, 1],
    )


@pytest.mark.parametrize("key", ["sk_live_hush", "sk_hush"])
def test_a_key_of_the_other_mode_stores_nothing(scene, key):
    s = scene(key=key)
    s.happened("evt_live", livemode=True)
    run = s.scheduled()
    assert (run.state, run.read_until, s.events()) == ("failed", None, set())
    assert "Store a test key" in run.error
    assert s.stepper.metric("ReconcilerHealthy") == [0]
    assert not [line for line in s.stepper.lines if "hush" in line or "Store a" in line]
