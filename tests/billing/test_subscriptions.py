import json
from itertools import permutations

import pytest

from stripe_inbox import App, billing
from stripe_inbox import testing as t
from tests.support.subscriptions import change, decide, fetched

INCOMPLETE, TRIALING, ACTIVE, PAST_DUE, UNPAID, CANCELED = (
    t.subscription(status=status)
    for status in ("incomplete", "trialing", "active", "past_due", "unpaid", "canceled")
)
PRO = t.subscription(items=[t.line("price_pro", product="prod_pro")])
TRACK = "track-subscriptions"
OTHER = t.subscription("sub_2")
THERE_AND_BACK = [change("updated", 2, ACTIVE, PAST_DUE), change("updated", 2, PAST_DUE, ACTIVE)]


def statuses(rows):
    return {product: row["status"] for product, row in rows.items()}


def never(subscription):
    raise AssertionError("these events can be ordered without Stripe")


ORDERABLE = {
    "update, then the earlier creation": (
        [change("created", 1, INCOMPLETE), change("updated", 2, ACTIVE, INCOMPLETE)],
        {"prod_1": "active"},
    ),
    "creation and update in one second": (
        [change("created", 1, ACTIVE), change("updated", 1, PAST_DUE)],
        {"prod_1": "past_due"},
    ),
    "a creation that is stamped a second late": (
        [change("created", 2, INCOMPLETE), change("updated", 1, ACTIVE, INCOMPLETE)],
        {"prod_1": "active"},
    ),
    "a trial's creation that is stamped a second late": (
        [change("created", 2, TRIALING), change("updated", 1, ACTIVE, TRIALING)],
        {"prod_1": "active"},
    ),
    "an incomplete one that is read by a clock which runs ahead": (
        [fetched(2, INCOMPLETE), change("updated", 1, ACTIVE, INCOMPLETE)],
        {"prod_1": "active"},
    ),
    "a notice and an update in one second": (
        [change("trial_will_end", 1, TRIALING), change("updated", 1, PAST_DUE)],
        {"prod_1": "past_due"},
    ),
    "two updates in one second": (
        [change("updated", 1, PAST_DUE, ACTIVE), change("updated", 1, UNPAID, PAST_DUE)],
        {"prod_1": "unpaid"},
    ),
    "there and back in three seconds": (
        [
            change("updated", 1, ACTIVE, TRIALING),
            change("updated", 2, PAST_DUE, ACTIVE),
            change("updated", 3, ACTIVE, PAST_DUE),
        ],
        {"prod_1": "active"},
    ),
    "a cancelled subscription's late event": (
        [change("deleted", 1, CANCELED), change("updated", 1, ACTIVE), change("paused", 2, ACTIVE)],
        {"prod_1": "canceled"},
    ),
    "two subscriptions to one product": (
        [change("created", 1, ACTIVE), change("created", 2, OTHER), change("deleted", 3, CANCELED)],
        {"prod_1": "active"},
    ),
    "a change of product": (
        [change("created", 1, ACTIVE), change("updated", 2, PRO, ACTIVE)],
        {"prod_1": "canceled", "prod_pro": "active"},
    ),
    "a change of product that another subscription keeps": (
        [change("created", 1, ACTIVE), change("created", 1, OTHER), change("updated", 2, PRO)],
        {"prod_1": "active", "prod_pro": "active"},
    ),
}


@pytest.mark.parametrize("scenario", ORDERABLE)
def test_every_order_ends_in_the_same_right_rows(scenario):
    events, expected = ORDERABLE[scenario]
    rows = decide(events, never)
    assert statuses(rows) == expected
    assert not any(row["guessed"] for row in rows.values())
    for order in permutations(events):
        assert decide([*order, *order], never) == rows


def test_with_no_key_a_round_trip_is_guessed_to_end_where_it_began():
    for order in permutations([change("updated", 1, PAST_DUE), *THERE_AND_BACK]):
        row = decide(order)["prod_1"]
        assert (row["status"], row["guessed"]) == ("past_due", True)


@pytest.mark.parametrize(
    "tied",
    [
        [change("updated", 1, TRIALING), change("paused", 1, ACTIVE | {"status": "paused"})],
        [
            t.event("customer.subscription.updated", state, previous={"quantity": 2}, created=1)
            for state in (ACTIVE, PAST_DUE)
        ]
        + [change("updated", 1, UNPAID, PAST_DUE), change("updated", 1, PAST_DUE, ACTIVE)],
    ],
    ids=["a pause", "a former quantity without its items"],
)
def test_a_tie_that_cannot_be_ordered_is_never_shown_as_certain(tied):
    for order in permutations(tied):
        assert decide(order)["prod_1"]["guessed"]


@pytest.mark.parametrize(
    "metered",
    [{"quantity": None}, {"plan": {"usage_type": "metered"}}],
    ids=["no quantity", "an old version"],
)
def test_seats_come_before_a_metered_item_of_the_same_product(metered):
    both = t.subscription(items=[t.line("price_use", **metered), t.line("price_seat", quantity=5)])
    found = decide([change("created", 1, both)])["prod_1"]
    assert (found["price"], found["quantity"]) == ("price_seat", 5)


def test_a_repeated_step_is_not_taken_for_a_twin():
    answers = iter([PAST_DUE, ACTIVE])
    rows = decide([*THERE_AND_BACK, t.twin(THERE_AND_BACK[0])], lambda _: next(answers))
    assert statuses(rows) == {"prod_1": "active"}


def test_an_event_older_than_a_fetched_state_does_not_take_the_row_back():
    rows = decide([*THERE_AND_BACK, change("updated", 3, UNPAID, PAST_DUE)], lambda _: CANCELED)
    assert statuses(rows) == {"prod_1": "canceled"}


@pytest.fixture
def app():
    app = App()
    billing.track_subscriptions(app, send="changed")
    app.sender("changed")(lambda message: None)
    return app


def row(harness, product="prod_1"):
    return harness.item("subscriptions", customer="cus_1", product=product)


def test_missing_items_cancel_nothing_and_a_cancellation_needs_no_stripe(stripe_harness, app):
    harness = stripe_harness(app)
    harness.deliver(change("created", 1, ACTIVE))
    bare = {name: ACTIVE[name] for name in ("id", "object", "customer", "status")}
    assert harness.deliver(change("updated", 2, bare)).state == "ignored"
    assert row(harness)["status"] == "active"

    harness.deliver(change("deleted", 3, CANCELED | {"items": {"data": [], "has_more": True}}))
    assert (row(harness)["status"], harness.stripe.requests) == ("canceled", [])


def test_a_row_through_its_life(stripe_harness, app):
    harness = stripe_harness(app)
    harness.put("subscriptions", {"customer": "cus_1", "product": "prod_1", "note": "mine"})
    late = change("updated", 2, PAST_DUE, ACTIVE)
    deleted = change("deleted", 4, CANCELED)
    noted = change("updated", 3, PAST_DUE | {"metadata": {"a": "b"}}, PAST_DUE)
    for event in (change("created", 1, ACTIVE), late, noted):
        assert harness.deliver(event).state == "processed"
        assert row(harness)["last_event_id"] == event["id"]
    for event in (deleted, t.twin(late), t.event("invoice.paid", t.invoice())):
        assert harness.deliver(event).state.is_finished

    assert row(harness) == {
        "customer": "cus_1",
        "product": "prod_1",
        "status": "canceled",
        "subscription": "sub_1",
        "price": "price_1",
        "quantity": 1,
        "current_period_end": ACTIVE["items"]["data"][0]["current_period_end"],
        "owner": "cus_1",
        **dict.fromkeys(["account", "cancel_at", "trial_end", "pause_collection"]),
        "last_event_id": deleted["id"],
        "version": 3,
        "note": "mine",
    }
    told = [(message.body["version"], message.body["status"]) for message in harness.sent()]
    assert told == [(1, "active"), (2, "past_due"), (3, "canceled")]
    assert harness.stripe.requests == []


def test_a_tie_waits_out_an_outage_and_takes_stripes_answer(stripe_harness, app):
    harness = stripe_harness(app)
    harness.stripe.add(PAST_DUE)
    with harness.stripe.outage():
        states = [harness.deliver(event).state for event in THERE_AND_BACK]
    assert (states, row(harness)["status"]) == (["processed", "retrying"], "active")
    harness.advance(120)
    assert harness.row(THERE_AND_BACK[1]).state == "processed"
    assert row(harness)["status"] == "past_due"
    assert "guessed" not in row(harness)


def test_a_guess_is_marked_until_a_later_event_settles_it(stripe_harness, app):
    harness = stripe_harness(app, api_key=None)
    last = [harness.deliver(event) for event in THERE_AND_BACK][-1]
    assert "guessed" in last.operations["track-subscriptions"].result
    assert (row(harness)["status"], row(harness)["guessed"]) == ("active", True)
    harness.deliver(change("updated", 3, ACTIVE))
    assert "guessed" not in row(harness)


def test_items_beyond_the_events_first_page_are_listed(stripe_harness, app):
    harness = stripe_harness(app)
    old, new = (
        t.subscription(items=[t.line(product=f"{name}_{n}") for n in range(2)]) for name in "ab"
    )
    harness.stripe.add(new)
    cut = new | {"items": {"data": new["items"]["data"][:1], "has_more": True}}
    for event in (change("created", 1, old), change("updated", 2, cut)):
        assert harness.deliver(event).state == "processed"
    found = [each["status"] for each in harness.items("subscriptions")]
    assert found == ["canceled"] * 2 + ["active"] * 2


def test_a_subscription_from_2014_has_its_plan_for_a_product(stripe_harness, app):
    harness = stripe_harness(app)
    old = {"id": "su_1", "customer": "cus_1", "status": "active", "plan": {"id": "gold"}}
    harness.deliver(change("created", 1, old | {"quantity": 2, "current_period_end": 9}))
    found = row(harness, "gold")
    assert (found["price"], found["quantity"], found["current_period_end"]) == ("gold", 2, 9)


@pytest.mark.parametrize(
    "subject", [{}, {"id": "sub_1"}, ACTIVE | {"customer": None}, ACTIVE | {"items": [7]}]
)
def test_a_malformed_subscription_finishes_and_writes_no_row(stripe_harness, app, subject):
    harness = stripe_harness(app)
    assert harness.deliver(change("updated", 1, subject)).state.is_finished
    assert harness.items("subscriptions") == []


@pytest.mark.parametrize(
    ("rival", "status"),
    [(change("deleted", 3, CANCELED), "canceled"), (change("created", 3, OTHER), "active")],
)
def test_a_worker_that_is_overtaken_before_its_commit_decides_again(in_process, app, rival, status):
    stepper, slow = in_process(app), change("updated", 2, PAST_DUE, ACTIVE)
    stepper.post(slow)
    stepper.post(rival)
    stepper.before("TransactWriteItems", lambda: stepper.consume(rival["id"]) and None)
    stepper.consume(slow["id"])

    assert stepper.outcomes(slow["id"]) == stepper.outcomes(rival["id"]) == {TRACK: "committed"}
    [found] = stepper.items("subscriptions")
    assert (found["status"], found["version"], found["last_event_id"]) == (status, 1, rival["id"])
    assert len(stepper.rows()) == 3  # the two events, and one message


@pytest.mark.slow
def test_a_subscription_that_has_had_130_products_is_handled_like_a_new_one(in_process):
    app, told = App(), []
    billing.track_subscriptions(app, send="changed")
    app.sender("changed")(told.append)
    stepper = in_process(app)
    for number in range(130):
        event = change("updated", number, t.subscription(items=[t.line(product=f"prod_{number}")]))
        stepper.post(event)
        stepper.consume(event["id"])
        assert stepper.row(event["id"]).state == "processed"

    statuses = {row["product"]: row["status"] for row in stepper.items("subscriptions")}
    assert statuses == {f"prod_{n}": "canceled" for n in range(129)} | {"prod_129": "active"}
    sizes = [len(each["TransactItems"]) for _, each in stepper.calls if "TransactItems" in each]
    assert max(sizes) == sizes[20]
    [holdings] = [
        each for each in stepper.items("subscription-states") if each["id"] == "#holdings"
    ]
    assert len(json.loads(holdings["state"])) == 101
