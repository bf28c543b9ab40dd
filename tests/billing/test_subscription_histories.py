"""Generated histories, shuffled and repeated, against a model that reads them in order."""

from random import Random

import pytest

from stripe_inbox import App, billing
from stripe_inbox import testing as t
from tests.support.subscriptions import change, decide

BEST_FIRST = ["active", "trialing", "past_due", "unpaid", "paused", "incomplete"]
PRODUCTS = ["prod_a", "prod_b", "prod_c"]
FIELDS = ("status", "subscription", "price", "quantity", "current_period_end")
FIELDS += ("cancel_at", "pause_collection")


def generate(random):
    """What Stripe would send for one customer, in the order in which it happened."""
    events, current, second = [], {}, 1
    gaps = random.choice([[0], [0, 0, 0, 1, 60]])  # a script's burst, or ordinary traffic
    statuses = BEST_FIRST[: random.choice([2, 5])]  # two make for round trips

    def items():
        products = random.sample(PRODUCTS, random.choice([1, 1, 2]))
        return [t.line(f"price_{p}", product=p, quantity=random.randint(1, 2)) for p in products]

    for _ in range(random.randint(2, 14)):
        second += random.choice(gaps)
        name = random.choice(["sub_1", "sub_1", "sub_1", "sub_2", "sub_3"])
        fresh = t.subscription(name, items=items(), current_period_end=random.choice([100, 200]))
        fresh |= {"cancel_at": None, "pause_collection": None}
        old, roll = current.get(name), random.random()
        if old is None:
            kind, new = "created", fresh | {"status": random.choice(["incomplete", "trialing"])}
        elif old["status"] == "canceled":
            continue
        elif roll < 0.05:
            kind, new = "deleted", old | {"status": "canceled"}
        elif roll < 0.1:
            kind, new = "trial_will_end", old
        elif roll < 0.2:
            kind, new = "updated", old | {"metadata": {"note": str(len(events))}}
        elif roll < 0.35:
            kind, new = "updated", old | {"items": fresh["items"]}
        elif roll < 0.42:
            kind, new = "updated", old | {"cancel_at": random.choice([None, 300, 400])}
        elif roll < 0.5:
            pause = None if old["pause_collection"] else {"behavior": "void"}
            kind, new = "updated", old | {"pause_collection": pause}
        else:
            kind, new = "updated", old | {"status": random.choice(statuses)}
        current[name] = new
        events.append(change(kind, second, new, old if kind == "updated" else None))
        events[-1]["id"] = f"evt_{random.getrandbits(48):x}"  # Stripe's ids say nothing of order
    return events


def latest(events):
    return {event["data"]["object"]["id"]: event["data"]["object"] for event in events}


def model(events):
    """For each product ever held, its best live subscription, or None."""
    objects = [event["data"]["object"] for event in events]
    rows = {item["price"]["product"]: None for each in objects for item in each["items"]["data"]}
    live = [
        (each, item)
        for each in latest(events).values()
        for item in each["items"]["data"]
        if each["status"] != "canceled"
    ]
    for each, item in sorted(live, key=lambda pair: preference(*pair)):
        rows[item["price"]["product"]] = (
            *(each["status"], each["id"], item["price"]["id"], item["quantity"]),
            *(item["current_period_end"], each["cancel_at"], each["pause_collection"] and "void"),
        )
    return rows


def preference(subscription, item):
    place = BEST_FIRST.index(subscription["status"])
    gives_access = place < 3 and not subscription["pause_collection"]
    ends = subscription["cancel_at"] or 999
    return gives_access, -place, ends, item["current_period_end"], subscription["id"]


def comparable(rows):
    return {
        product: None if row["status"] == "canceled" else tuple(row[name] for name in FIELDS)
        for product, row in rows.items()
    }


def with_repeats(random, events):
    again = random.sample(events, len(events) // 3)
    return events + [random.choice([event, t.twin(event)]) for event in again]


def shuffled(random, events):
    return random.sample(events, len(events))


def test_with_a_key_every_history_ends_as_the_model_does():
    for seed in range(300):
        random = Random(seed)
        events = generate(random)
        rows = decide(shuffled(random, with_repeats(random, events)), latest(events).get)
        assert comparable(rows) == model(events), seed


def test_events_that_arrive_while_stripe_still_changes_end_as_the_model_does():
    for seed in range(200):
        random = Random(seed)
        events, at_stripe = generate(random), {}

        def arrivals(random=random, events=events, at_stripe=at_stripe):
            waiting = []
            for event in events:
                at_stripe.update(latest([event]))
                waiting = shuffled(random, [*waiting, event])
                while waiting and random.random() < 0.7:
                    yield waiting.pop()
            yield from waiting

        assert comparable(decide(arrivals(), at_stripe.get)) == model(events), seed


def test_with_no_key_the_order_never_matters_and_every_wrong_row_says_it_is_a_guess():
    wrong_guesses = 0
    for seed in range(200):
        random = Random(seed)
        events = generate(random)
        delivered = with_repeats(random, events)
        rows = decide(shuffled(random, delivered))
        assert decide(shuffled(random, delivered)) == rows, seed
        found, expected = comparable(rows), model(events)
        wrong = [product for product in expected if found[product] != expected[product]]
        assert all(rows[product]["guessed"] for product in wrong), seed
        wrong_guesses += len(wrong)
    assert wrong_guesses, "no history was hard enough to need Stripe"


@pytest.mark.parametrize("seed", range(2))
def test_the_real_pipeline_agrees_with_the_model(stripe_harness, seed):
    random, app = Random(seed), App()
    billing.track_subscriptions(app)
    harness, events = stripe_harness(app), generate(random)
    for subscription in latest(events).values():
        harness.stripe.add(subscription)
    for event in shuffled(random, with_repeats(random, events)):
        assert harness.deliver(event).state == "processed"
    rows = {row["product"]: row for row in harness.items("subscriptions")}
    assert comparable(rows) == model(events)
