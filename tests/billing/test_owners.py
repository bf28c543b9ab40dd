import json
from datetime import timedelta
from math import inf
from uuid import UUID

import pytest

from stripe_inbox import Event, billing
from stripe_inbox import testing as t
from stripe_inbox._app.event import Owners
from stripe_inbox._clients.stripe import StripeGateway
from stripe_inbox._core.envelope import Envelope
from stripe_inbox._inbox.links import Links
from stripe_inbox._inbox.search import InboxSearch, Query
from stripe_inbox._oncall.subjects import Subjects
from stripe_inbox.errors import ConfigurationError, RetryLater, StripeRequestError
from tests.billing.till import by_reference, only
from tests.support.payments import ACACIA, BASIL, Payments


@pytest.fixture
def seen(fake):
    def seen(event, owner=None, **attempt):
        gateway = StripeGateway(lambda: fake.api_key, fake.url)
        return Event(Envelope.parse(json.dumps(event).encode()), gateway, Owners(owner, **attempt))

    return seen


@pytest.mark.parametrize("version", [BASIL, ACACIA])
def test_the_nearest_reference_counts(fake, seen, version):
    def references(*subjects):
        return [billing.reference(seen(t.event("any", each)), "user_id") for each in subjects]

    pay = Payments(fake, version=version)
    copied = pay.subscribe(owner="session", **naming("copy")).invoice
    both = t.checkout_session(client_reference_id="reference", **naming("own"))
    assert references(both, copied | naming("own"), copied) == ["own", "own", "copy"]
    assert fake.requests == []

    plan = pay.subscribe(owner="session")
    family = plan.subscription, plan.invoice, pay.invoice(of=plan).invoice
    assert references(*family) == ["session"] * 3
    fake.add(plan.session | {"client_reference_id": None} | naming("session's metadata"))
    assert references(*family) == ["session's metadata"] * 3
    fake.add(plan.subscription | naming("set later"))
    assert references(plan.invoice) == ["set later"]

    bare = pay.subscribe(session=False).invoice, pay.invoice().invoice, pay.checkout().session
    assert references(*bare) == [None] * 3


def test_a_thin_event_has_its_objects_id_and_reference(fake, seen):
    session = Payments(fake).checkout(owner="ann").session
    event = seen(t.thin_event("v1.checkout.session.completed", session))
    assert (event.object_id, billing.reference(event, "user_id")) == (session["id"], "ann")


@pytest.mark.parametrize(
    ("answer", "owner"),
    [("ann", "ann"), (0, 0), ("", None), (None, None), (UUID(int=1), str(UUID(int=1)))],
)
def test_the_owner_is_the_functions_answer_which_is_asked_for_once(seen, answer, owner):
    asked = []
    event = seen(t.event("invoice.paid", t.invoice()), lambda each: asked.append(each) or answer)
    assert (event.owner, event.owner, asked) == (owner, owner, [event])


def test_with_no_function_the_owner_is_the_customer(seen):
    assert seen(t.event("invoice.paid", t.invoice())).owner == "cus_1"


@pytest.mark.parametrize("answer", [True, 1.5, {"id": "ann"}])
def test_an_answer_that_is_no_id_is_refused(seen, answer):
    with pytest.raises(ConfigurationError, match="Return the user's id"):
        _ = seen(t.event("invoice.paid", t.invoice()), lambda event: answer).owner


PAID, COMPLETED = "invoice.paid", "checkout.session.completed"
ODD_OWNERS = ["山田\u3000太郎", "ann\u3000", "😀" * 500]


def naming(user):
    return {"metadata": {"user_id": user}}


def subjects_of(till):
    runtime = till.stepper.runtime
    return Subjects(InboxSearch(runtime.reader), Links(runtime.control))


def customer_of(user):
    return {"id": "cus_1", "object": "customer"} | naming(user)


@pytest.mark.parametrize("version", [BASIL, ACACIA])
def test_the_customer_is_the_last_resort_for_every_object_of_a_payment(fake, seen, version):
    pay = Payments(fake, version=version)
    fake.add(customer_of("customer's"))

    def owners(purchase):
        return {seen(event, by_reference).owner for event in purchase.events}

    for nameless in pay.subscribe(session=False), pay.checkout(), pay.payment_intent():
        assert owners(nameless) == {"customer's"}
    for named in (
        pay.subscribe(owner="ann"),
        pay.subscribe(**naming("ann")),
        pay.checkout(owner="ann"),
        pay.checkout(owner="ann", invoice=True),
    ):
        assert owners(named) == {"ann"}
    pack = pay.checkout()
    fake.add(pack.intent | naming("ann"))
    assert seen(only(pack, COMPLETED), by_reference).owner == "ann"


@pytest.mark.parametrize(("where", "reads"), [(naming("ann"), 0), ({"owner": "ann"}, 2)])
def test_a_renewals_owner_costs_few_reads(fake, seen, where, reads):
    pay = Payments(fake)
    renewal = pay.invoice(of=pay.subscribe(**where))
    assert (seen(only(renewal, PAID), by_reference).owner, len(fake.requests)) == ("ann", reads)


@pytest.mark.parametrize("first", [PAID, COMPLETED])
def test_an_order_on_the_session_never_gets_a_subscribers_payment(till, first):
    plan = till.pay.subscribe(owner="order_1", **naming("ann"))
    till.deliver(only(plan, first))
    till.again(plan)
    assert till.balances() == {"ann": 500}


@pytest.mark.parametrize("kind", [PAID, "customer.subscription.created"])
def test_an_open_session_comes_before_the_customer(fake, seen, kind):
    fake.add(customer_of("customer's"))
    plan = Payments(fake).subscribe(owner="ann")
    still_open = plan.session | {"status": "open", "subscription": None, "invoice": None}

    def owner(minutes, **session):
        fake.add(still_open | session)
        try:
            return seen(only(plan, kind), by_reference, waited=timedelta(minutes=minutes)).owner
        except RetryLater:
            return "waits"

    assert [owner(0, customer=None), owner(6, customer=None)] == ["waits", "customer's"]
    assert [owner(6), owner(0, customer="cus_2")] == ["waits", "customer's"]
    assert owner(0, client_reference_id=None) == "customer's"


@pytest.mark.parametrize("owner", [by_reference, lambda event: by_reference(event).strip()])
def test_a_payment_that_needs_the_customer_waits_for_the_permission(till, owner):
    till.open(owner=owner)
    till.stripe.add(customer_of("ann"))
    till.stripe.fail(403, path="/v1/customers")
    row = till.send(only(till.pay.checkout(), COMPLETED))
    assert (row.state, till.balances()) == ("retrying", {})
    assert "permission for Customers" in row.error.message
    till.stepper.wait(minutes=5)
    assert till.balances() == {"ann": 500}


def test_a_fallback_applies_without_the_permission_but_not_with_a_revoked_key(fake, seen):
    def owner():
        event = t.event(COMPLETED, t.checkout_session())
        return seen(event, lambda each: by_reference(each) or each.customer).owner

    fake.fail(401)
    with pytest.raises(StripeRequestError):
        owner()
    fake.fail(403, times=inf)
    assert owner() == "cus_1"


def test_any_text_is_an_owner_who_is_credited_and_found_apart_from_the_others(till):
    users = [*ODD_OWNERS, "ann", "😀" * 499 + "!"]
    rows = {
        user: till.send(only(till.pay.checkout(owner="order", **naming(user)), COMPLETED))
        for user in users
    }
    assert till.balances() == dict.fromkeys(users, 500)
    subjects, now = subjects_of(till), till.stepper.runtime.clock.now()
    for user, row in rows.items():
        found = subjects.search.rows(Query.parse(now, owner=user))
        assert [(each.id, each.owner) for each in found] == [(row.id, user)]
        assert [each.id for each in subjects.everything(user)] == [row.id]
    assert subjects.search.as_meant(" ann ") == "ann"


def test_a_row_that_was_filed_under_the_start_of_a_long_owner_is_found(till):
    row = till.send(only(till.pay.checkout(owner="a" * 255), COMPLETED))
    subjects = subjects_of(till)
    assert [each.id for each in subjects.search.rows(Query(owner="a" * 500))] == [row.id]
    assert subjects.everything("a" * 500) == []  # its event names another owner, so it stays


@pytest.mark.parametrize(("completes", "owner"), [(True, "ann"), (False, "customer's")])
def test_a_first_invoice_waits_a_few_minutes_for_a_payment_links_session(till, completes, owner):
    till.stripe.add(customer_of("customer's"))
    plan = till.pay.subscribe(owner="ann")
    unlinked = dict.fromkeys(("customer", "subscription", "invoice"))
    till.stripe.add(plan.session | unlinked | {"status": "open"})
    row = till.send(only(plan, PAID))
    assert (row.state, row.error, till.balances()) == ("retrying", None, {})
    if completes:
        till.stripe.add(plan.session)
    till.stepper.wait(minutes=6)
    assert till.balances() == {owner: 500}
