"""What a row holds, and the manual's check of access, on DynamoDB and on Postgres."""

import time
from functools import partial
from pathlib import Path

import psycopg
import pytest
from markdown_it import MarkdownIt

from stripe_inbox import App, billing
from stripe_inbox import testing as t
from tests.support.recorded import public_events, recorded_objects
from tests.support.subscriptions import Tracked, change, fetched, of_user, user_id

ACTIVE = t.subscription()
PAST_DUE = t.subscription(status="past_due")
PAUSED = {"pause_collection": {"behavior": "void", "resumes_at": None}}
PERIOD_END = ACTIVE["items"]["data"][0]["current_period_end"]
TOMORROW, YESTERDAY = int(time.time()) + 86400, int(time.time()) - 86400
GUIDE = Path(__file__).parents[2] / "docs/guides/subscriptions.md"


@pytest.fixture(params=["dynamodb", "postgres"])
def track(request, stripe_harness):
    names = ["postgres", "database"] if request.param == "postgres" else []
    return partial(Tracked, stripe_harness, *map(request.getfixturevalue, names))


def has_access(tracked, user, product="prod_1"):
    """The check as the guide prints it."""
    blocks = [each for each in MarkdownIt().parse(GUIDE.read_text()) if each.type == "fence"]
    if tracked.database:
        [query] = [each.content for each in blocks if "= %(product)s" in each.content]
        with psycopg.connect(tracked.database.dsn) as connection:
            return connection.execute(query, {"user_id": user, "product": product}).fetchone()[0]
    [code], names = [each.content for each in blocks if "def has_access" in each.content], {}
    exec(code, names)
    runtime = tracked.harness.runtime
    dynamodb, tables = runtime.session.resource("dynamodb"), runtime.settings.tables
    both = (dynamodb.Table(tables[name]) for name in ("subscription-owners", "subscriptions"))
    return names["has_access"](*both, user, product)


def test_both_stores_hold_and_send_the_same_row_with_no_owner_function_or_api_key(track):
    tracked, event = track(api_key=None), change("created", 1, ACTIVE)
    tracked.deliver(event, t.twin(change("created", 0, ACTIVE)))
    expected = {
        "customer": "cus_1",
        "product": "prod_1",
        "subscription": "sub_1",
        "status": "active",
        "price": "price_1",
        "quantity": 1,
        "current_period_end": PERIOD_END,
        "owner": "cus_1",
        **dict.fromkeys(["account", "cancel_at", "trial_end", "pause_collection"]),
        "last_event_id": event["id"],
        "version": 1,
    }
    assert tracked.rows() == [expected | {"guessed": False}]
    assert [message.body for message in tracked.harness.sent()] == [expected]
    tables = set() if tracked.database else {"subscriptions", "subscription-states"}
    assert set(tracked.harness.app.tables) == tables
    assert tracked.harness.app.manifest().to_dict()["facts"] == {
        "track-subscriptions": ["subscription"]
    }


@pytest.mark.parametrize(
    ("fields", "name", "value"),
    [
        (PAUSED, "pause_collection", "void"),
        ({"cancel_at": 77}, "cancel_at", 77),
        ({"cancel_at_period_end": True}, "cancel_at", PERIOD_END),
        ({"trial_end": 77}, "trial_end", 77),
    ],
)
def test_a_term_that_is_set_and_later_cleared_is_shown_and_sent(track, fields, name, value):
    tracked, plain = track(), ACTIVE | dict.fromkeys(fields)
    tracked.deliver(change("created", 1, plain), change("updated", 2, plain | fields, plain))
    assert tracked.row("status", name, "version") == ("active", value, 2)
    tracked.deliver(change("updated", 3, plain, plain | fields))
    assert tracked.row(name, "version") == (None, 3)
    assert tracked.told(name) == [None, value, None]


def test_when_leaves_events_out(track):
    tracked = track(when=lambda event: event.account is None)
    connected = change("created", 1, ACTIVE) | {"account": "acct_1"}
    assert (tracked.harness.deliver(connected).state, tracked.rows()) == ("ignored", [])
    tracked.deliver(change("created", 1, ACTIVE))
    assert len(tracked.rows()) == 1


# Owners


@pytest.mark.parametrize("user", ["u_1", 0])
def test_an_owner_that_is_found_late_is_sent_once_and_never_lost(track, user):
    tracked = track(owner=user_id)
    tracked.deliver(change("created", 1, ACTIVE), change("updated", 3, ACTIVE))
    assert (tracked.row("owner"), has_access(tracked, user)) == ((None,), False)

    tracked.deliver(change("updated", 2, of_user(user)), change("updated", 4, ACTIVE))
    tracked.deliver(change("updated", 5, of_user(str(user))), change("updated", 6, of_user(user)))
    assert tracked.row("owner", "version") == (str(user) if tracked.database else user, 2)
    assert tracked.told("owner") == [None, user]
    assert has_access(tracked, user)
    assert has_access(tracked, str(user))


def test_access_moves_with_the_owner_and_a_late_event_does_not_move_it_back(track):
    tracked = track(owner=user_id)
    for second, user in [(1, "a"), (3, "b"), (2, "a")]:
        tracked.deliver(change("updated", second, of_user(user)))
    assert tracked.told("owner") == ["a", "b"]
    assert (has_access(tracked, "a"), has_access(tracked, "b")) == (False, True)
    if not tracked.database:
        assert tracked.harness.items("subscription-owners") == [{"owner": "b", "customer": "cus_1"}]


@pytest.mark.parametrize("users", ["ab", "ba"])
@pytest.mark.parametrize(("at_stripe", "expected"), [("a", ("a", False)), (None, ("b", True))])
def test_two_owners_in_one_second_are_put_to_stripe(stripe_harness, users, at_stripe, expected):
    tracked = Tracked(stripe_harness, owner=user_id, **({} if at_stripe else {"api_key": None}))
    tracked.harness.stripe.add(of_user(at_stripe))
    tracked.deliver(*(change("updated", 1, of_user(user)) for user in users))
    assert tracked.row("owner", "guessed") == expected


def test_the_owner_comes_from_the_checkout_session(track):
    tracked = track(owner=lambda event: billing.reference(event, "user_id"))
    tracked.harness.stripe.add(t.checkout_session(subscription="sub_1", client_reference_id="7"))
    tracked.deliver(change("created", 1, ACTIVE))
    assert has_access(tracked, 7)


OPEN_SESSION = t.checkout_session(
    mode="subscription", status="open", subscription=None, client_reference_id="7"
)


@pytest.mark.parametrize("customer", ["cus_1", None], ids=["Checkout", "Payment Link"])
def test_a_new_subscription_waits_for_the_session_that_names_its_owner(track, customer):
    tracked = track(owner=lambda event: billing.reference(event, "user_id"))
    harness = tracked.harness
    harness.stripe.add(OPEN_SESSION | {"customer": customer})

    row = harness.deliver(change("created", ACTIVE["created"], ACTIVE))
    assert (row.state, row.error, tracked.rows()) == ("retrying", None, [])

    harness.stripe.add(OPEN_SESSION | {"status": "complete", "subscription": "sub_1"})
    harness.advance(15)
    assert has_access(tracked, 7)


@pytest.mark.parametrize(
    ("sessions", "age"),
    [
        ([OPEN_SESSION | {"mode": "payment"}], 0),
        ([OPEN_SESSION | {"created": ACTIVE["created"] + 1}], 0),
        ([OPEN_SESSION, t.checkout_session("cs_2", subscription="sub_1")], 0),
        ([OPEN_SESSION], 86400),
    ],
    ids=["one-off", "opened later", "another made it", "a day old"],
)
def test_but_not_for_one_that_cannot_be_its_own(stripe_harness, sessions, age):
    tracked = Tracked(stripe_harness, owner=lambda event: billing.reference(event, "user_id"))
    for session in sessions:
        tracked.harness.stripe.add(session)

    tracked.deliver(change("updated", ACTIVE["created"] + age, ACTIVE))

    assert tracked.row("status", "owner") == ("active", None)


@pytest.mark.parametrize(
    ("owner", "error"),
    [
        (lambda event: event.object["metadata"]["user_id"], "KeyError"),
        (lambda event: billing.reference(event, "user_id"), "NoApiKeyError"),
    ],
)
def test_an_owner_that_cannot_be_worked_out_fails_the_event(track, owner, error):
    tracked = track(owner=owner, api_key=None)
    row = tracked.harness.deliver(change("created", 1, ACTIVE))
    assert (row.state, row.error.error_class) == ("retrying", error)
    assert (tracked.rows(), tracked.harness.sent()) == ([], [])


def test_any_text_or_integer_is_an_owner(track):
    tracked, users = track(owner=user_id), ["山田\u3000太郎", "😀" * 500, 2**128 - 1]
    for n, user in enumerate(users):
        tracked.deliver(change("created", 1, of_user(user, f"sub_{n}", customer=f"cus_{n}")))
    assert [has_access(tracked, user) for user in users] == [True] * 3


def test_a_key_that_may_not_read_customers_still_tracks_a_subscription_with_no_owner(track):
    tracked = track(owner=lambda event: billing.reference(event, "user_id"))
    tracked.harness.stripe.add({"id": "cus_1", "object": "customer", "metadata": {"user_id": "a"}})
    tracked.harness.stripe.fail(403, path="/v1/customers")
    row = tracked.harness.deliver(change("created", 1, ACTIVE))
    assert "Customers" in row.operations["track-subscriptions"].result
    assert tracked.row("status", "owner") == ("active", None)
    tracked.deliver(fetched(2, ACTIVE))
    assert has_access(tracked, "a")


@pytest.mark.parametrize("users", ["ab", "ba"])
def test_a_second_owner_of_a_customers_product_is_dead_and_takes_nothing(track, users):
    tracked = track(owner=user_id)
    first, second = (tracked.harness.stripe.add(of_user(user, f"sub_{user}")) for user in users)
    tracked.deliver(change("created", 1, first))
    row = tracked.harness.deliver(change("created", 2, second))
    assert (row.state, "customer of its own" in row.error.message) == ("dead", True)
    assert [has_access(tracked, user) for user in users] == [True, False]


@pytest.mark.parametrize("since", [{"status": "canceled"}, {"metadata": {"user_id": "b"}}])
def test_but_not_if_stripe_says_that_the_first_has_ended_or_moved(track, since):
    tracked = track(owner=user_id)
    old, new = of_user("a", "sub_a"), tracked.harness.stripe.add(of_user("b", "sub_b"))
    tracked.harness.stripe.add(old | since)
    tracked.deliver(change("created", 1, old), change("created", 3, new))
    tracked.deliver(change("updated", 2, old | since))
    assert [has_access(tracked, user) for user in "ab"] == [False, True]


def test_the_rows_and_their_owners_are_the_same_in_any_order():
    app = App(owner=user_id)
    billing.track_subscriptions(app)
    events = [change("updated", n, of_user(user)) for n, user in enumerate(["a", "b", None])]
    t.check_exactly_once(app, events, ignore=["version", "last_event_id", "subscription-states"])


# State that backfill or `fulfil` read from Stripe


def test_fetched_state_seeds_the_table_and_is_ordered_by_when_it_was_read(track):
    tracked = track()
    tracked.deliver(fetched(10, PAST_DUE), change("updated", 9, ACTIVE | PAUSED))
    assert tracked.row("status", "pause_collection", "version") == ("past_due", None, 1)
    tracked.deliver(change("updated", 12, ACTIVE, PAST_DUE), fetched(11, PAST_DUE))
    assert tracked.row("status", "version") == ("active", 2)
    tracked.deliver(fetched(13, PAST_DUE))
    assert tracked.told("status") == ["past_due", "active", "past_due"]
    assert tracked.harness.stripe.requests == []


def test_to_fetch_the_same_again_changes_no_row_but_outdates_the_events_between(track):
    tracked = track(owner=user_id)
    last, first = (
        of_user("a", name, status="canceled", customer="cus_2", ended_at=ended_at)
        for name, ended_at in [("sub_last", 6), ("sub_first", 5)]
    )
    listed = [of_user("a"), last, first]
    tracked.deliver(*(fetched(10 + n, each) for n, each in enumerate(listed)))
    rows = tracked.rows()
    assert [row["subscription"] for row in rows] == tracked.told("subscription")
    assert tracked.told("subscription") == ["sub_1", "sub_last"]

    tracked.deliver(*(fetched(20 + n, each) for n, each in enumerate(listed)))
    assert tracked.rows() == rows
    tracked.deliver(change("updated", 15, PAST_DUE))
    assert tracked.told("version") == [1, 1]


def test_fetched_state_brings_an_owner_that_the_events_lacked(track):
    tracked = track(owner=user_id)
    tracked.deliver(change("created", 1, ACTIVE), fetched(2, of_user("a")))
    assert has_access(tracked, "a")


def test_state_that_is_read_in_the_second_of_a_change_is_read_again(stripe_harness):
    tracked = Tracked(stripe_harness)
    tracked.harness.stripe.add(PAST_DUE)
    tracked.deliver(change("updated", 5, PAST_DUE, ACTIVE), fetched(5, ACTIVE))
    assert tracked.told("status") == ["past_due"]


# Access

ONE = {
    "active": ({}, True),
    "on trial": ({"status": "trialing", "trial_end": TOMORROW}, True),
    "past its trial": ({"trial_end": YESTERDAY}, True),
    "renewing now": ({"current_period_end": YESTERDAY}, True),
    "past due": ({"status": "past_due"}, True),
    "ends tomorrow": ({"cancel_at": TOMORROW}, True),
    "ended before its event came": ({"cancel_at": YESTERDAY}, False),
    "collection paused": (PAUSED, False),
    **{
        status: ({"status": status}, False)
        for status in ("incomplete", "incomplete_expired", "unpaid", "paused", "canceled")
    },
}


def test_the_guides_check_on_one_subscription(track):
    tracked = track(owner=user_id)
    for n, (user, (fields, _)) in enumerate(ONE.items()):
        tracked.deliver(
            change("updated", 1, of_user(user, f"sub_{n}", customer=f"cus_{n}", **fields))
        )
    assert {user: has_access(tracked, user) for user in ONE} == {
        user: expected for user, (_, expected) in ONE.items()
    }
    assert not has_access(tracked, "active", "prod_other")
    assert not has_access(tracked, "nobody")


def test_the_guides_check_on_several_customers_products_and_accounts(track):
    tracked, other_product = track(owner=user_id), [t.line(product="prod_2")]
    tracked.deliver(
        change("deleted", 1, of_user("a", "sub_1", status="canceled")),
        change("created", 1, of_user("a", "sub_2", customer="cus_2")),
        change("created", 1, of_user("b", "sub_3", customer="cus_2", items=other_product)),
        change("created", 1, of_user("c", "sub_4", customer="cus_3")) | {"account": "acct_1"},
    )
    assert [has_access(tracked, user) for user in "abc"] == [True, False, False]
    assert [has_access(tracked, user, "prod_2") for user in "abc"] == [False, True, False]
    assert tracked.told("account") == [None, None, None, "acct_1"]


def test_a_second_subscription_never_hides_one_that_gives_access(track):
    tracked = track(owner=user_id)
    rivals = {
        "paused": ({"status": "past_due"}, PAUSED),
        "ending": ({}, {"cancel_at": YESTERDAY}),
        "ownerless": ({}, {"metadata": {}}),
    }
    for user, (own, rival) in rivals.items():
        paid = of_user(user, f"sub_{user}", customer=f"cus_{user}", **own)
        longer = of_user(user, f"sub_{user}_2", customer=f"cus_{user}", current_period_end=2**32)
        tracked.deliver(change("created", 1, paid), change("created", 2, longer | rival))
    assert [user for user in rivals if not has_access(tracked, user)] == []


def test_the_guides_check_on_recorded_subscriptions(track):
    """Each is moved to today, with a customer of its own."""
    tracked, seen = track(owner=user_id), []
    for n, recorded in enumerate(recorded_objects("pay-rails/*.subscription.json")):
        moved = {"id": f"sub_{n}", "customer": f"cus_{n}", "metadata": {"user_id": n}}
        if recorded["cancel_at"]:
            moved["cancel_at"] = recorded["cancel_at"] - recorded["created"] + int(time.time())
        tracked.deliver(fetched(1, recorded | moved))
        row = tracked.harness.sent()[-1].body
        assert row["trial_end"] == recorded["trial_end"]
        access = has_access(tracked, n, recorded["items"]["data"][0]["price"]["product"])
        seen.append((row["status"], row["pause_collection"], bool(row["cancel_at"]), access))

    assert set(seen) == {
        ("active", None, False, True),
        ("active", None, True, True),
        ("active", "void", False, False),
        ("trialing", None, False, True),
        ("incomplete", None, False, False),
        ("canceled", None, False, False),
    }


def test_a_recorded_cancellation_is_shown_and_then_withdrawn(stripe_harness):
    tracked = Tracked(stripe_harness)
    for second, name in enumerate(["cancel_at_period_end", "renew_plan"]):
        [event] = public_events(f"*/webhook_subscription_updated_{name}.json")
        tracked.deliver(event | {"id": f"evt_{second}", "created": second})
    assert tracked.told("cancel_at") == [1673686617, None]
