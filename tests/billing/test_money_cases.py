"""Each way that money moves leaves the right credits, in any order of arrival and with twins."""

from datetime import UTC, datetime
from itertools import permutations
from random import Random

import pytest

from stripe_inbox import billing, testing
from tests.billing.bench import Bench
from tests.billing.money_cases import BASIC, BEGINNING, CASES, PRO, WORTH
from tests.support.invoicing import Invoicing
from tests.support.payments import ACACIA, BASIL, prorated
from tests.support.recorded import recorded_histories

MOST_ORDERS = 24
each_case = pytest.mark.parametrize(
    ("name", "version"), [(name, v) for name, case in CASES.items() for v in case.versions]
)
each_version = pytest.mark.parametrize("version", [BASIL, ACACIA])


def orders(events, *, intents=False):
    """Each order of the deciding events, or a sample. The other events and the twins follow.

    An event decides if it is the first to report its object in that state.
    """
    deciding = {}
    for event in events:
        found = event["data"]["object"]
        if found["object"] != "subscription" and (intents or found["object"] != "payment_intent"):
            deciding.setdefault((found["id"], found["status"]), event)
    first, random = list(deciding.values()), Random(0)
    rest = [event for event in events if event not in first] + [*map(testing.twin, first)]
    if len(first) <= 4:
        chosen = list(permutations(first))
    else:
        chosen = [first[::-1], *(random.sample(first, len(first)) for _ in range(MOST_ORDERS - 1))]
    yield from ([*order, *random.sample(rest, len(rest))] for order in chosen)
    yield random.sample(first + rest, len(first + rest))


def only_customer(credits):
    return {"cus_1": credits} if credits else {}


@each_case
def test_any_order_leaves_the_right_credits(fake, name, version):
    case = CASES[name]
    events, bench = case.play(fake, version), Bench(fake, **case.grants_options())
    for order in orders(events, intents=case.options.get("intents")):
        bench.forget()
        bench.deliver(*order)
        assert bench.held() == only_customer(case.holds), [event["type"] for event in order]


@each_case
def test_events_that_arrive_before_the_next_step_leave_the_right_credits(fake, name, version):
    case = CASES[name]
    bench = Bench(fake, **case.grants_options())

    def deliver_news(stripe):
        bench.deliver(*stripe.events)
        stripe.events.clear()

    bench.deliver(*case.play(fake, version, before_step=deliver_news))
    assert bench.held() == only_customer(case.holds)


@each_version
@pytest.mark.parametrize("cancellation_is_first", [False, True])
def test_a_cancellation_takes_what_was_granted_though_the_table_has_changed(
    fake, version, cancellation_is_first
):
    plan = Invoicing(fake, version=version).plan(PRO)
    earlier, later = [plan.first, plan.cancel(after=0)][:: -1 if cancellation_is_first else 1]
    bench = Bench(fake, billing.by_price(WORTH))

    bench.deliver(*earlier.events)
    bench.deploy(billing.by_price(WORTH | {PRO: 3000}))
    bench.deliver(*later.events, *map(testing.twin, earlier.events + later.events))

    assert bench.held() == {}
    assert [each.amount for each in bench.changes] == (
        [] if cancellation_is_first else [2000, -2000]
    )


@pytest.mark.parametrize(
    ("days", "amount", "credits"),
    [(15, 2000, 1000), (15, 1900, 950), (15, 1700, 968), (31, 2000, 1000)],
    ids=["a month of 30 days", "within a day", "clearly less", "a whole period"],
)
def test_a_flat_prorations_amount_gives_its_share_unless_it_is_clearly_too_low(
    fake, days, amount, credits
):
    end = int(datetime(2026, 2, 10, tzinfo=UTC).timestamp())
    line = prorated(PRO, amount) | {"period": {"start": end - days * 86400, "end": end}}
    bench = Bench(fake, billing.by_price(WORTH))

    bench.deliver(*Invoicing(fake).invoice(line).events)

    assert bench.held() == {"cus_1": credits}


@each_version
def test_an_invoice_with_250_prorations_takes_few_reads(fake, version):
    stripe = Invoicing(fake, version=version, start=BEGINNING)
    invoice = stripe.invoice(*[prorated(BASIC, 500)] * 250, of=stripe.plan(BASIC).first)
    bench = Bench(fake, billing.by_price(WORTH))

    bench.deliver(*invoice.events)

    assert bench.held() == {"cus_1": 250 * 250}
    assert len(fake.requests) < 10


@pytest.mark.parametrize(
    ("recording", "credits"),
    [
        ("create_subscription_trial_success", 0),
        ("invoice_template_sub_vat", 1499),
        ("invoice_template_sub_vat_discount", 1499),
        ("process_payment_yearly", 12000),
        ("invoice_template_proration", 5000 - 1499),  # its proration names no line
        ("hook_credit_note_created_partial", 1499 - 10),
        ("process_credit_note", 0),
    ],
)
def test_a_recorded_purchase_leaves_the_right_credits(fake, recording, credits):
    [objects] = recorded_histories(f"*/{recording}.json")
    types = {"invoice": "invoice.paid", "credit_note": "credit_note.created"}
    types |= {"refund": "refund.created"}
    events = [
        testing.event(types[each["object"]], each, api_version="2019-12-03")
        for each in map(fake.add, objects)
        if each["object"] in types
    ]
    for plan in (each for each in objects if each["object"] == "plan"):  # Stripe serves it as both
        fake.add(plan | {"object": "price", "unit_amount": plan["amount"]})
    worth = {"test": 1499, "test2": 5000, "test_yearly": 12000, "trial_plan": 1499}
    bench = Bench(fake, billing.by_price(worth))
    for order in orders(events):
        bench.forget()
        bench.deliver(*order)
        assert sum(bench.held().values()) == credits
