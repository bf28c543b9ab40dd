"""The fake Stripe lists every fact's objects as Stripe does, and its purchases hang together."""

from math import inf

import pytest

from stripe_inbox._clients.stripe import StripeGateway
from stripe_inbox._clients.stripe_reads import StripeReads
from stripe_inbox._core.facts import FACTS
from stripe_inbox._payments.objects import PaymentObjects
from stripe_inbox.errors import StripeRequestError, StripeUnavailableError
from tests.support.payments import ACACIA, BASIL, Payments


@pytest.fixture
def api(fake):
    return StripeGateway(lambda: fake.api_key, fake.url)


@pytest.mark.parametrize("fact", [f for f in FACTS.values() if f.path], ids=lambda fact: fact.name)
def test_a_facts_objects_are_listed_by_time_newest_first_in_pages(fake, api, fact):
    status = fact.filters.get("status")
    for second in (3, 1, 5, 2, 4):
        fake.add({"id": f"x_{second}", "object": fact.object, "created": second, "status": status})

    def listed(**created):
        found = api.list(fact.path, limit=2, created=created, **fact.filters)
        return [each["created"] for each in found]

    assert (listed(gte=2, lt=5), listed(gt=2, lte=5)) == ([4, 3, 2], [5, 4, 3])
    assert len(fake.requests) == 4
    assert StripeReads(api).fetch(fact.object, "x_3")["created"] == 3


@pytest.mark.parametrize("kind", ["payment_intents", "refunds", "disputes", "credit_notes"])
def test_a_filter_that_stripe_lacks_is_refused(api, kind, stripe_requests):
    with pytest.raises(StripeRequestError, match="unknown parameter: status"):
        api.page(f"/v1/{kind}", None, status="succeeded")
    stripe_requests.clear()


def test_one_path_can_be_limited_or_forbidden(fake, api):
    fake.fail(429, path="/v1/refunds")
    fake.fail(403, path="/v1/disputes", times=inf)
    assert list(api.list("/v1/invoices")) == []
    with pytest.raises(StripeUnavailableError):
        list(api.list("/v1/refunds"))
    assert list(api.list("/v1/refunds")) == []
    with pytest.raises(StripeRequestError, match="permission for Disputes"):
        list(api.list("/v1/disputes"))


@pytest.mark.parametrize("version", [BASIL, ACACIA])
def test_a_purchases_objects_lead_to_each_other(fake, api, version):
    payments = Payments(fake, version=version)
    pack, plan = payments.checkout(invoice=True, customer=None), payments.subscribe()
    upgrade = payments.upgrade(plan)
    for each in (pack, plan, upgrade):
        assert PaymentObjects(StripeReads(api), each.intent).invoice_id == each.id
        assert PaymentObjects(StripeReads(api), each.invoice).intent_id == each.intent["id"]
        session = PaymentObjects(StripeReads(api), each.invoice).session
        assert (session and session["id"]) == (each.session and each.session["id"])
    invoices = api.list("/v1/invoices", subscription=plan.subscription["id"])
    assert [each["amount_paid"] for each in invoices] == [1500, 1000]

    refund = payments.change(payments.refund(pack, 300), "failed")
    dispute = payments.dispute(plan, status="lost")
    assert list(api.list("/v1/refunds", charge=pack.charge["id"])) == [refund.object]
    assert list(api.list("/v1/disputes", payment_intent=plan.intent["id"])) == [dispute.object]
    sessions = api.list("/v1/checkout/sessions", expand=["data.line_items"])
    assert [len(each["line_items"]["data"]) for each in sessions] == [1, 1]
