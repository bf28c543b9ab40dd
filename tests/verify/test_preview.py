"""A preview gives the consumer's amounts, from few reads and no writes."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pprint import pformat
from random import Random

import pytest
import stripe

from stripe_inbox import App, billing
from stripe_inbox._clients.stripe import Pages, StripeGateway
from stripe_inbox._clients.stripe_read_only import READS_A_SECOND
from stripe_inbox._reconciler.payments.listing import Span
from stripe_inbox._verify.preview import preview
from stripe_inbox._verify.preview.records import Grant
from stripe_inbox.errors import ConfigurationError, StripeInboxError
from stripe_inbox.testing import FakeStripe
from tests.billing import random_histories
from tests.billing.bench import Bench, DirectGateway
from tests.billing.test_money_histories import SEEDS
from tests.billing.till import by_reference
from tests.support.payments import ACACIA, BASIL, WORTH, Payments, bought
from tests.support.stripe_sdk import v1

START = datetime(2026, 1, 1, tzinfo=UTC)


@dataclass
class SleepCounter:
    slept: float = 0

    def now(self):
        return datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=self.slept)

    def sleep(self, seconds):
        self.slept += seconds


@pytest.fixture
def fake():
    with FakeStripe() as fake:
        yield fake


@pytest.fixture
def pay(fake):
    return Payments(fake, start=START)


def app_with(worth=WORTH, owner=None, **options):
    def move(change, op):
        pytest.fail("A preview calls no handler.")

    app, worth = App(owner=owner), worth if callable(worth) else billing.by_price(worth)
    billing.grants(app, "credits", worth=worth, **options)(move)
    return app


def previewed(fake, app=None, *, clock=None, span=None, **options):
    """By id. With a `clock`, the requests go through the SDK and HTTP."""
    gateway = DirectGateway(lambda: fake.api_key, fake=fake)
    if clock:
        gateway = StripeGateway(lambda: fake.api_key, fake.url)
    pages, found = Pages(gateway, clock or SleepCounter(), Random(0)), []
    preview(app or app_with(), pages, found.append, span=span or Span(), **options)
    assert len({each.id for each in found}) == len(found)
    return {each.id: each for each in found}


@pytest.mark.parametrize("seed", SEEDS)
def test_it_equals_the_consumer_on_random_histories_and_in_any_span(fake, seed):
    history = random_histories.History(fake, seed)
    bench, app = (
        Bench(fake, billing.by_price(random_histories.WORTH)),
        app_with(random_histories.WORTH),
    )
    bench.deliver(*history.play())

    whole = previewed(fake, app)

    paid = zip(history.invoices, history.expected(), strict=True)
    expected = {purchase.id: held for (purchase, invoice), held in paid if invoice.is_paid}
    assert {id: each.held for id, each in whole.items()} == expected, pformat(history.story)
    assert sum(each.held for each in whole.values()) == sum(bench.held().values())
    assert {each.state for each in whole.values()} <= {"ok"}
    for second in {each.at for each in whole.values()}:
        at = datetime.fromtimestamp(second, UTC)
        span = Span(at, at + timedelta(seconds=1), reach=timedelta(hours=12))
        then = {id: each for id, each in whole.items() if each.at == second}
        assert previewed(fake, app, span=span) == then, pformat(history.story)


@pytest.mark.parametrize("version", [BASIL, ACACIA])
def test_each_kind_of_purchase_equals_the_consumer(fake, version):
    def worth(event):
        return (
            event.object.get("amount_total") or event.object.get("total") or event.object["amount"]
        )

    pay = Payments(fake, start=START, version=version)
    hold = pay.hold(bought(), customer="cus_hold")
    purchases = [
        pay.checkout(bought(), customer="cus_session"),
        pay.checkout(bought(), customer="cus_both", invoice=True),
        pay.subscribe(bought(), customer="cus_subscriber"),
        pay.invoice(bought(), customer="cus_invoice"),
        pay.payment_intent(customer="cus_intent"),
    ]
    happenings = [
        hold,
        pay.capture(hold, 600),
        *purchases,
        *(pay.refund(p, 250) for p in purchases),
    ]
    bench = Bench(fake, worth, intents=True)
    bench.deliver(*(event for each in happenings for event in getattr(each, "events", [each])))

    found = previewed(fake, app_with(worth, intents=True)).values()

    assert {each.owner: each.held for each in found} == bench.held()
    assert [(each.state, each.amount - each.returned) for each in found] == [
        ("ok", each.held) for each in found
    ]
    assert len(found) == 6


def test_reads_do_not_grow_with_payments(fake, pay):
    for number in range(50):
        owner = {"owner": f"user_{number}", "customer": f"cus_{number}"}
        pay.refund(pay.checkout(bought(), **owner), 100)
        pay.refund(pay.subscribe(bought(), **owner), 100)

    found = previewed(fake, app_with(owner=by_reference)).values()

    assert Counter((each.state, each.held) for each in found) == {("ok", 450): 100}
    assert len(fake.requests) <= 8, Counter(each.path for each in fake.requests)


def test_worth_sees_no_more_than_an_event_holds(fake, pay):
    pay.checkout(bought())
    [found] = previewed(fake, app_with(lambda event: len(event.object["line_items"]))).values()
    assert (found.state, found.prices) == ("failed", ["price_basic"])
    assert found.reason.startswith("KeyError at test_preview.py")


@pytest.mark.parametrize(
    "write",
    [
        lambda event, url: event.api.post("/v1/refunds", charge="ch_1"),
        lambda event, url: v1(event.stripe).customers.delete("cus_1"),
        lambda event, url: v1(event.stripe).refunds.create_async({"charge": "ch_1"}),
        lambda event, url: v1(
            stripe.StripeClient("sk_test_own", base_addresses={"api": url})
        ).refunds.create({"charge": "ch_1"}),
    ],
)
def test_a_write_never_reaches_stripe(fake, pay, write):
    pay.checkout(bought())
    app = app_with(lambda event: write(event, fake.url))

    [found] = previewed(fake, app, clock=SleepCounter()).values()

    assert {each.method for each in fake.requests} == {"GET"}
    assert found.state == "failed"
    assert "a preview only reads" in found.reason
    fake.stub("POST", "/v1/refunds", {"id": "re_1"})  # afterwards the process may write again
    assert StripeGateway(lambda: fake.api_key, fake.url).post("/v1/refunds") == {"id": "re_1"}


def test_it_keeps_to_its_rate_and_a_429_loses_nothing(fake, pay):
    def worth(event):
        return v1(event.stripe).prices.retrieve("price_basic").unit_amount

    for _ in range(25):
        pay.checkout(bought())
    calm, limited = SleepCounter(), SleepCounter()
    expected = previewed(fake, app_with(worth), clock=calm)
    assert calm.slept >= len(fake.requests) / READS_A_SECOND - 1

    fake.fail(429, times=7, path="/v1/checkout/sessions", retry_after=45)
    fake.fail(429, times=3, path="/v1/prices", after=4)
    assert previewed(fake, app_with(worth), clock=limited) == expected
    assert [each.held for each in expected.values()] == [1000] * 25
    assert limited.slept > 7 * 45


@pytest.mark.parametrize(("status", "path"), [(503, "/v1/prices"), (403, "/v1/refunds")])
def test_what_cannot_be_read_ends_it_with_no_verdict(fake, pay, status, path):
    pay.upgrade(pay.subscribe(bought()))
    fake.fail(status, times=100, path=path)
    with pytest.raises(StripeInboxError, match=path):
        previewed(fake, clock=SleepCounter())


def test_a_refund_that_would_be_dead_fails_its_payment(fake, pay):
    purchase = pay.checkout(bought())
    pay.refund(purchase, 100, currency="eur")
    found = previewed(fake)[purchase.id]
    assert found.state == "failed"
    assert "another currency" in found.reason


def test_any_id_of_a_payment_counts_and_rows_add_up(fake, pay):
    purchase = pay.subscribe(bought())
    refund = pay.refund(purchase, 500)
    ids = (purchase.id, purchase.session["id"], purchase.intent["id"], purchase.charge["id"])
    grants = [*(Grant(each, 125, "cus_1") for each in ids), Grant(refund.id, -250)]

    [found] = previewed(fake, against=grants).values()

    assert (found.state, found.worth, found.held, found.recorded) == ("ok", 500, 250, 250)


def test_each_difference_from_the_records_has_its_state(fake, pay):
    older = pay.checkout(bought())
    later = START + timedelta(days=200)
    right, twice, theirs, absent = (pay.checkout(bought(), at=later) for _ in range(4))
    unpriced = pay.checkout(bought("price_basic") | {"price": "price_new"})
    grants = [Grant(each.id, 500) for each in (older, right, twice, twice, unpriced)]
    grants += [Grant(theirs.id, 500, "cus_2"), Grant("in_1Unknown", 7)]

    found = previewed(fake, against=grants, span=Span(later))

    assert {id: (each.state, each.recorded) for id, each in found.items()} == {
        right.id: ("ok", 500),
        twice.id: ("wrong", 1000),
        theirs.id: ("wrong", 500),
        absent.id: ("missing", None),
        unpriced.id: ("failed", 500),
        "in_1Unknown": ("unpaid", 7),
    }


def test_an_app_with_two_grants_must_say_which(fake, pay):
    app, purchase = app_with(), pay.checkout(bought())
    billing.grants(app, "seats", worth=lambda event: 3)(lambda change, op: None)
    with pytest.raises(ConfigurationError, match="--operation credits or seats"):
        previewed(fake, app)
    assert previewed(fake, app, operation="seats")[purchase.id].held == 3


def test_customers_and_charges_are_listed_when_they_are_needed(fake, pay):
    grants = []
    for number in range(120):
        metadata = {"user_id": f"user_{number}"}
        fake.add({"id": f"cus_{number}", "object": "customer", "metadata": metadata})
        charge = pay.checkout(bought(), customer=f"cus_{number}").charge
        grants.append(Grant(charge["id"], 500, f"user_{number}"))

    found = previewed(fake, app_with(owner=by_reference), against=grants).values()

    assert Counter(each.state for each in found) == {"ok": 120}
    assert len(fake.requests) <= 16, Counter(each.path for each in fake.requests)


def test_a_key_that_may_not_read_customers_is_refused_once(fake, pay):
    for number in range(3):
        pay.checkout(bought(), customer=f"cus_{number}")
    fake.fail(403, times=100, path="/v1/customers")

    found = previewed(fake, app_with(owner=by_reference), clock=SleepCounter()).values()

    assert [(each.state, "Customers" in each.reason) for each in found] == [("failed", True)] * 3
    assert sum("customers" in each.path for each in fake.requests) == 1


def test_a_span_does_not_list_older_payments(fake, pay):
    for _ in range(101):
        pay.invoice(bought())
    recent = pay.invoice(bought(), at=START + timedelta(days=200))

    assert list(previewed(fake, span=Span(START + timedelta(days=199)))) == [recent.id]
    assert max(Counter(each.path for each in fake.requests).values()) == 1
