from math import inf

import pytest

from tests.support.shop import Shop
from tests.support.stepper import Killed

pytestmark = pytest.mark.usefixtures("small_pages")


def test_a_window_longer_than_a_lambda_is_finished_by_later_runs(scene):
    s = scene(on=["invoice.paid", "charge.*"])
    kinds = ["invoice.paid"] * 5 + ["charge.failed"] * 3
    ids = {s.happened(f"evt_{n}", kind)["id"] for n, kind in enumerate(kinds)}  # in one second
    began = s.stepper.runtime.reader.created_at().replace(microsecond=0)
    for found in (2, 3, 5, 7):
        run = s.scheduled(requests=1)
        assert (run.state, run.read_until, len(s.events())) == ("behind", began, found)
        s.later(hours=1)
    s.happened("evt_meanwhile")
    run = s.scheduled()
    assert (run.state, run.read_until) == ("complete", s.ago(minutes=5))
    assert s.events() == ids | {"evt_meanwhile"}
    assert s.stepper.metric("ReconcilerHealthy") == [0, 0, 0, 0, 1]


def test_a_place_that_has_left_stripes_list_is_not_asked_for(scene):
    s = scene()
    old = [s.happened(f"evt_{n}") for n in range(3)]
    s.scheduled(requests=1)
    s.later(days=31)
    for each in old:
        s.stripe.delete(each)
    s.happened("evt_new")
    run = s.scheduled()
    assert (run.state, run.recovered_ids, run.gap.end) == ("complete", ["evt_new"], s.ago(days=30))


def test_rate_limits_are_waited_out(scene):
    s = scene()
    ids = {s.happened(f"evt_{n}")["id"] for n in range(5)}
    s.stripe.fail(429, times=3, path="/v1/events", after=1)
    before = s.ago()
    assert (s.scheduled().state, s.events()) == ("complete", ids)
    assert 1.75 <= (s.ago() - before).total_seconds() <= 3.5


def test_an_outage_between_pages_loses_no_older_event(scene):
    s = scene()
    ids = {s.happened(f"evt_{n}", minutes_ago=30 + n)["id"] for n in range(5)}
    s.stripe.fail(500, times=6, path="/v1/events", after=1)
    run = s.scheduled()
    assert (run.state, run.error_class) == ("failed", "StripeUnavailableError")
    s.later(hours=1)
    assert (s.scheduled().recovered, s.events()) == (3, ids)


@pytest.mark.parametrize("fault", [Killed(), OSError("private")])
def test_a_page_that_was_not_stored_is_read_again(scene, fault):
    s = scene()
    ids = {s.happened(f"evt_{n}")["id"] for n in range(3)}
    s.stepper.before("PutItem", fault, table="inbox")
    with pytest.raises(type(fault)):
        s.scheduled()
    assert s.stepper.metric("ReconcilerHealthy") == [0]
    s.later(hours=1)
    s.scheduled()
    assert s.events() == ids


def test_connected_accounts_are_read_as_themselves(scene):
    s = scene()
    s.connect("acct_1", "acct_2", "acct_3")
    for account in (None, "acct_1", "acct_3"):
        s.happened(f"evt_{account}", account=account)
    seen = {}
    s.shop.app.operation("look", on="invoice.paid", key=lambda event: event.id)(
        lambda event, op: seen.update({event.id: event.account})
    )
    assert s.scheduled().connected_accounts == 3
    s.stepper.drain()
    assert seen == {"evt_None": None, "evt_acct_1": "acct_1", "evt_acct_3": "acct_3"}


def test_without_a_connect_endpoint_their_events_are_not_ours(scene):
    s = scene()
    s.connect("acct_1", endpoint=False)
    elsewhere = {"url": "https://other.example/", "application": "ca_1"}
    s.stripe.add({"id": "we_2", "object": "webhook_endpoint", **elsewhere})
    s.happened("evt_theirs", account="acct_1")
    assert (s.by_hand().state, s.events()) == ("complete", set())


def test_a_new_account_is_read_from_when_it_connected(scene):
    s = scene()
    s.later(days=60)
    s.scheduled()
    s.later(days=2)
    s.connect()
    s.stripe.add({"id": "acct_1", "object": "account", "created": int(s.ago(hours=1).timestamp())})
    s.happened("evt_before", account="acct_1", minutes_ago=65)
    s.happened("evt_after", account="acct_1")
    run = s.scheduled()
    assert (run.recovered_ids, run.gap) == (["evt_after"], None)


def test_a_connect_endpoint_brings_no_earlier_event_and_replacing_it_loses_none(scene):
    s = scene()
    s.stripe.add({"id": "acct_1", "object": "account"})
    endpoint = {"id": "we_1", "object": "webhook_endpoint", "application": "ca_1"}
    endpoint["url"] = s.deployment.webhook_url
    s.stripe.add(endpoint | {"created": int(s.ago(minutes=30).timestamp())})
    s.happened("evt_before", account="acct_1", minutes_ago=31)
    s.happened("evt_after", account="acct_1", minutes_ago=29)
    assert s.scheduled().recovered_ids == ["evt_after"]
    s.later(hours=1)
    s.happened("evt_between", account="acct_1")
    s.stripe.add(endpoint | {"created": int(s.ago().timestamp())})
    assert s.scheduled().recovered_ids == ["evt_between"]


def test_many_accounts_take_turns(scene):
    s = scene()
    accounts = [f"acct_{n}" for n in range(12)]
    s.connect(*accounts)
    for account in accounts:
        s.happened(f"evt_{account}", account=account)
    assert [s.scheduled().recovered for _ in range(3)] == [5, 5, 2]
    assert [s.scheduled().connected_accounts, s.by_hand().connected_accounts] == [5, 12]


def test_an_account_cut_short_keeps_its_turn(scene):
    s = scene()
    s.connect("acct_1")
    ids = {s.happened(f"evt_{n}", account="acct_1")["id"] for n in range(3)}
    assert (s.scheduled(requests=3).state, len(s.events())) == ("behind", 2)
    assert (s.scheduled().state, s.events()) == ("complete", ids)


def test_the_turns_go_on_when_an_account_leaves(scene):
    s = scene()
    s.connect(*(f"acct_{n}" for n in range(6)))
    s.happened("evt_last", account="acct_0")
    s.scheduled()
    s.stripe.delete({"id": s.store.lap().after, "object": "account"})
    assert [s.scheduled().state for _ in range(2)] == ["complete"] * 2
    assert s.events() == {"evt_last"}


def test_a_refusing_account_holds_up_no_other(scene):
    s = scene()
    s.connect("acct_1", "acct_2")
    s.happened("evt_1", account="acct_1")
    s.stripe.fail(403, path="/v1/events", after=1)
    run = s.scheduled()
    assert (run.state, s.events()) == ("failed", {"evt_1"})
    assert run.error.startswith("For acct_2: Stripe refused the API key")


@pytest.mark.parametrize("path", ["/v1/accounts", "/v1/webhook_endpoints"])
def test_a_key_that_may_read_only_events_still_covers_its_own_account(scene, path):
    s = scene()
    s.connect("acct_1")
    s.happened("evt_own")
    s.stripe.fail(403, path=path, times=inf)
    run = s.scheduled()
    assert (run.state, s.events()) == ("complete", {"evt_own"})
    assert run.notes[0].startswith("Connected accounts are not reconciled")


def test_a_type_that_an_upgrade_adds_is_read_only_from_the_checkpoint_on(scene):
    shop = scene()
    shop.happened("evt_old", "credit_note.created", minutes_ago=50)
    shop.scheduled()
    shop.record("app", Shop(["invoice.paid", "credit_note.created"]).app.manifest())
    shop.later(hours=1)
    shop.happened("evt_new", "credit_note.created")

    assert shop.scheduled().recovered_ids == ["evt_new"]
