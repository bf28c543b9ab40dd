import gc

import pytest
import stripe

from stripe_inbox import testing
from stripe_inbox.errors import ConfigurationError


@pytest.fixture(autouse=True)
def requests_are_the_tests_own(stripe_requests):
    yield
    stripe_requests.clear()


@pytest.fixture
def clock():
    return testing.SimulatedClock()


@pytest.fixture
def fake(clock):
    with testing.FakeStripe(clock) as fake:
        yield fake


@pytest.fixture
def api(fake):
    return stripe.StripeClient(fake.api_key, base_addresses={"api": fake.url}).v1


def ids(listing):
    return [each.id for each in listing.auto_paging_iter()]


def test_built_objects_are_at_the_paths_that_the_sdk_asks_for(fake, api):
    for service, built in [
        (api.invoices, testing.invoice()),
        (api.invoice_payments, testing.invoice_payment()),
        (api.checkout.sessions, testing.checkout_session()),
        (api.subscriptions, testing.subscription()),
        (api.charges, testing.charge()),
        (api.refunds, testing.refund()),
        (api.disputes, testing.dispute()),
        (api.events, testing.event("ping")),
        (api.accounts, {"id": "acct_1", "object": "account"}),
    ]:
        fake.add(built)
        assert service.retrieve(built["id"]).object == built["object"]


def test_long_lists_are_cut_in_their_parent_and_paged_at_their_own_path(fake, api):
    lines = [testing.line()] * 25
    invoice = fake.add(testing.invoice(lines=lines))
    session = fake.add(testing.checkout_session(lines=lines))
    fake.add(testing.subscription(items=lines))
    embedded = testing.event("invoice.paid", invoice)["data"]["object"]["lines"]
    assert (len(embedded["data"]), embedded["has_more"]) == (10, True)
    assert "line_items" not in testing.event("any", session)["data"]["object"]
    assert ids(api.invoices.line_items.list("in_1")) == [f"il_in_1_{n}" for n in range(1, 26)]
    assert len(fake.requests) == 3
    assert len(set(ids(api.checkout.sessions.line_items.list("cs_1")))) == 25
    assert len(set(ids(api.subscription_items.list({"subscription": "sub_1"})))) == 25


def test_lists_are_filtered_and_expanded(fake, api):
    fake.add(testing.invoice())
    fake.add(testing.invoice("in_2", subscription=None))
    for n in "12":
        fake.add(testing.invoice_payment(f"inpay_{n}", payment_intent=f"pi_{n}"))
        fake.add(testing.checkout_session(f"cs_{n}", payment_intent=f"pi_{n}"))
    fake.add(testing.subscription(status="canceled"))
    payment = {"type": "payment_intent", "payment_intent": "pi_2"}
    (found,) = api.invoice_payments.list({"payment": payment, "expand": ["data.invoice"]}).data
    assert (found.id, found.invoice.customer) == ("inpay_2", "cus_1")
    assert api.invoice_payments.retrieve("inpay_2").invoice == "in_1"
    assert ids(api.checkout.sessions.list({"payment_intent": "pi_1"})) == ["cs_1"]
    assert ids(api.invoices.list({"subscription": "sub_1"})) == ["in_1"]
    assert ids(api.subscriptions.list()) == []
    assert ids(api.subscriptions.list({"status": "all"})) == ["sub_1"]


def test_events_are_listed_newest_first_for_30_days(fake, api, clock):
    now = int(clock.now().timestamp())
    for name, age in [("b", 20), ("a", 10), ("old", 30 * 86400 + 1), ("c", 30)]:
        fake.add(testing.event(f"invoice.{name}", id=name, created=now - age))
    assert ids(api.events.list({"limit": 1})) == ["a", "b", "c"]
    assert ids(api.events.list({"type": "invoice.*", "created": {"gte": now - 20}})) == ["a", "b"]
    assert ids(api.events.list({"types": ["invoice.c", "invoice.*"]})) == ["c"]
    assert ids(api.events.list({"ending_before": "c", "limit": 1})) == ["b", "a"]


@pytest.mark.parametrize(
    "params",
    [{"limit": 101}, {"limit": "x"}, {"types": ["a"] * 21}, {"typo": 1}, {"starting_after": "x"}],
)
def test_what_stripe_would_refuse_is_refused(api, params):
    with pytest.raises(stripe.InvalidRequestError) as refusal:
        api.events.list(params)
    assert refusal.value.http_status == 400


@pytest.mark.parametrize(
    "ask",
    [
        lambda api: api.invoices.retrieve("in_1", {"limit": 1}),
        lambda api: api.invoices.retrieve("in_1", {"expand": "customer"}),
        lambda api: api.invoices.retrieve("in_1", {"expand": ["status"]}),
        lambda api: api.invoices.retrieve("in_1", {"expand": ["payment_intent"]}),
        lambda api: api.invoices.list({"expand": ["customer"]}),
        lambda api: api.invoices.list({"expand": ["data.lines.data.pricing.price_details"]}),
        lambda api: api.invoices.list({"status": "all"}),
        lambda api: api.invoices.list({"starting_after": "in_1", "ending_before": "in_1"}),
        lambda api: api.invoices.line_items.list("in_1", {"customer": "cus_1"}),
        lambda api: api.invoices.list({}, {"headers": {"Idempotency-Key": "k" * 256}}),
    ],
)
def test_a_wrong_parameter_or_expansion_is_refused(fake, api, ask):
    fake.add(testing.invoice())
    with pytest.raises(stripe.InvalidRequestError) as refusal:
        ask(api)
    assert refusal.value.http_status == 400


def test_some_fields_come_only_when_expanded(fake, api):
    fake.add(fake.price("pack", 500) | {"currency_options": {"eur": {"unit_amount": 450}}})
    session = fake.buy("pack", invoice=True)
    charge = fake.refund()["charge"]
    for service, id, name in [
        (api.prices, "price_pack", "currency_options"),
        (api.checkout.sessions, session["id"], "line_items"),
        (api.invoices, session["invoice"], "payments"),
        (api.charges, charge, "refunds"),
    ]:
        assert name not in service.retrieve(id)
        shown = service.retrieve(id, {"expand": [name]}).to_dict()[name]
        assert len(shown.get("data", shown)) == 1
    (listed,) = api.prices.list({"lookup_keys": ["pack"], "expand": ["data.product"]}).data
    assert listed.product.name == "pack"


def test_what_is_on_a_test_clock_is_listed_only_for_its_customer(fake, api):
    fake.add(testing.invoice(test_clock="clock_1"))
    fake.add(testing.subscription(test_clock="clock_1"))
    for service in (api.invoices, api.subscriptions):
        assert ids(service.list()) == []
        assert len(ids(service.list({"customer": "cus_1"}))) == 1


@pytest.mark.parametrize("option", ["stripe_account", "stripe_context"])
def test_accounts_are_kept_apart(fake, api, option):
    fake.add(testing.invoice(), account="acct_1")
    assert api.invoices.retrieve("in_1", options={option: "acct_1"}).id == "in_1"
    assert fake.requests[-1].account == "acct_1"
    with pytest.raises(stripe.InvalidRequestError):
        api.invoices.retrieve("in_1")


def test_deleted_objects(fake, api):
    fake.delete(fake.add({"id": "cus_1", "object": "customer"}))
    fake.delete(fake.add(testing.invoice()))
    assert api.customers.retrieve("cus_1").deleted is True
    assert ids(api.customers.list()) == []
    with pytest.raises(stripe.InvalidRequestError) as refusal:
        api.invoices.retrieve("in_1")
    assert (refusal.value.http_status, refusal.value.code) == (404, "resource_missing")


def test_a_fault_waits_for_its_turn_and_then_passes(fake, api):
    fake.fail(429, path="/v1/events", after=1, retry_after=3)
    api.invoices.list()
    api.events.list()
    with pytest.raises(stripe.RateLimitError) as refusal:
        api.events.list()
    assert refusal.value.headers["Retry-After"] == "3"
    with fake.outage(), pytest.raises(stripe.APIError):
        api.invoices.list()
    assert ids(api.events.list()) == []


def test_an_endpoint_shows_its_secret_once(api):
    made = api.webhook_endpoints.create({"url": "https://example.com", "enabled_events": ["a"]})
    api.webhook_endpoints.update(made.id, {"enabled_events": ["a", "b"], "disabled": True})
    (listed,) = api.webhook_endpoints.list().data
    assert made.secret.startswith("whsec_")
    assert (listed.enabled_events, listed.status) == (["a", "b"], "disabled")
    assert "secret" not in listed


def test_other_writes_need_a_stub_and_are_recorded(fake, api):
    with pytest.raises(stripe.InvalidRequestError, match="stub"):
        api.refunds.create({"charge": "ch_1"})
    fake.stub("POST", "/v1/refunds", testing.refund())
    assert api.refunds.create({"charge": "ch_1"}, {"idempotency_key": "k"}).id == "re_1"
    request = fake.requests[-1]
    assert (request.params, request.idempotency_key) == ({"charge": "ch_1"}, "k")


def test_an_object_needs_its_kind(fake):
    with pytest.raises(ConfigurationError, match='"object"'):
        fake.add({"id": "in_1"})


def test_a_fake_that_nobody_closes_stops_serving():
    thread = testing.FakeStripe()._thread
    gc.collect()
    thread.join(5)
    assert not thread.is_alive()
