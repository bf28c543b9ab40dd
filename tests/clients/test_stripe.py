import json
import logging
import socket
from datetime import UTC, datetime
from decimal import Decimal

import pytest
import stripe as sdk

from stripe_inbox import (
    App,
    Event,
    NoApiKeyError,
    ObjectDeletedError,
    StripeRequestError,
    StripeUnavailableError,
    billing,
)
from stripe_inbox import testing as t
from stripe_inbox._app.event import object_path
from stripe_inbox._clients.stripe import API_VERSION, StripeGateway, sign, signature_matches
from stripe_inbox._core.envelope import Envelope
from stripe_inbox.errors import ConfigurationError
from tests.support.stripe_sdk import v1


@pytest.fixture
def stripe():
    with t.FakeStripe() as fake:
        yield fake


def envelope(document):
    return Envelope.parse(json.dumps(document).encode())


def seen(stripe, document, **options):
    return Event(envelope(document), StripeGateway(lambda: stripe.api_key, stripe.url, **options))


def test_fetch_is_never_cached_and_keeps_the_events_version(stripe):
    event = seen(stripe, t.event("invoice.created", t.invoice(), api_version="2020-08-27"))
    for status in ("open", "paid"):
        stripe.add(t.invoice(status=status))
        assert event.fetch()["status"] == status
    assert type(event.fetch()["lines"]) is dict
    assert stripe.requests[-1].headers["stripe-version"] == "2020-08-27"
    assert not any("x-stripe-client-telemetry" in each.headers for each in stripe.requests)


def test_we_speak_our_own_version_whatever_the_sdk_is_set_to(stripe, monkeypatch):
    monkeypatch.setattr(sdk, "api_version", "2020-08-27")
    event = seen(stripe, t.event("invoice.paid", stripe.add(t.invoice())))
    event.api.get("/v1/invoices/in_1")
    assert stripe.requests[-1].headers["stripe-version"] == API_VERSION


def test_a_post_is_a_form_for_v1_and_json_for_v2(stripe, stripe_requests):
    api = StripeGateway(lambda: stripe.api_key, stripe.url)
    for path in ("/v1/things", "/v2/things"):
        stripe.stub("POST", path, {})
    at = datetime(2026, 1, 1, tzinfo=UTC)
    fields = {"items": [{"on": True, "rate": Decimal("1E-7")}], "note": "a&b=é", "at": at}
    api.post("/v1/things", **fields, unset=None, idempotency_key="once")
    api.post("/v2/things", **fields)
    form, document = stripe.requests
    item = {"on": "true", "rate": "0.0000001"}
    assert form.params == fields | {"items": [item], "at": "1767225600"}
    assert form.headers["idempotency-key"] == "once"
    assert document.params == fields | {"items": [item | {"on": True}], "at": 1767225600}
    stripe_requests.clear()


def test_only_the_right_secret_signs_and_never_a_blank_one():
    body = '{"name": "é"}'.encode()
    assert signature_matches(body, sign(body, "whsec_1"), "whsec_1")
    assert not signature_matches(body, sign(body, "whsec_2"), "whsec_1")
    assert not signature_matches(body, sign(body, "whsec_1", timestamp=1), "whsec_1")
    assert not signature_matches(b"\xff", sign(b"\xff", "whsec_1"), "whsec_1")
    assert not signature_matches(body, sign(body, ""), "")


def test_a_thin_events_url_may_ask_for_more_fields(stripe):
    stripe.stub("GET", "/v2/core/accounts/acct_1", {"id": "acct_1"})
    related = {"url": "/v2/core/accounts/acct_1?include=configuration.merchant"}
    document = t.thin_event("v2.core.account.updated", related_object=related)
    assert seen(stripe, document).fetch() == {"id": "acct_1"}
    assert stripe.requests[-1].params == {"include": "configuration.merchant"}


def test_snapshot_and_thin_events_read_their_own_account(stripe):
    stripe.add(t.invoice(total=1))
    theirs = stripe.add(t.invoice(total=2), "acct_1")
    for build, header in ((t.event, "stripe-account"), (t.thin_event, "stripe-context")):
        event = seen(stripe, build("invoice.paid", theirs, account="acct_1"))
        assert event.fetch()["total"] == v1(event.stripe).invoices.retrieve("in_1").total == 2
        assert stripe.requests[-1].headers[header] == "acct_1"
        assert seen(stripe, build("invoice.paid", theirs)).fetch()["total"] == 1


@pytest.mark.parametrize(
    ("key", "build", "fields", "account", "context"),
    [
        ("sk_org_test_1@acct_us", t.event, {}, None, "acct_us"),
        ("sk_org_test_1@acct_us", t.event, {"context": "acct_us"}, None, "acct_us"),
        ("sk_org_test_1@acct_us", t.thin_event, {"context": "acct_us"}, None, "acct_us"),
        ("sk_org_test_1@acct_us", t.thin_event, {"context": "acct_2"}, "acct_2", "acct_2"),
        ("sk_org_test_1@acct_us", t.thin_event, {"context": "acct_us/a"}, "a", "acct_us/a"),
        ("sk_org_test_1@acct_us", t.event, {"account": "a"}, "a", "acct_us/a"),
        ("sk_org_test_1", t.thin_event, {"context": "acct_us"}, None, "acct_us"),
        ("sk_org_test_1", t.event, {"account": "a", "context": "acct_us/a"}, "a", "acct_us/a"),
        ("rk_test_1", t.event, {"context": "acct_us"}, None, "acct_us"),
        ("rk_test_1", t.thin_event, {"context": "a"}, "a", "a"),
        ("rk_test_1@acct_us", t.thin_event, {"context": "acct_us"}, None, None),
        ("rk_test_1@acct_us", t.thin_event, {"context": "acct_us/a"}, "a", "a"),
    ],
)
def test_whose_an_event_is_and_the_context_that_goes_back(
    stripe, key, build, fields, account, context
):
    stripe.stub("GET", "/v1/invoices/in_1", t.invoice())
    document = build("invoice.paid", t.invoice()) | fields
    event = Event(envelope(document), StripeGateway(lambda: key, stripe.url))
    event.fetch()
    [sent] = (each.headers for each in stripe.requests)
    assert (event.account, sent.get("stripe-context")) == (account, context)
    assert (sent["authorization"], sent.get("stripe-account")) == (
        f"Bearer {key.split('@')[0]}",
        None,
    )


def test_an_organizations_key_needs_an_account_and_the_right_mode(stripe):
    with pytest.raises(StripeRequestError, match="@acct_123"):
        StripeGateway(lambda: "sk_org_test_1", stripe.url).get("/v1/account")
    with pytest.raises(StripeRequestError, match="for test mode"):
        StripeGateway(lambda: "sk_org_test_1@acct_1", stripe.url, True).get("/v1/account")
    assert stripe.requests == []


def test_a_v2_list_is_read_to_its_end_and_only_at_its_own_address(stripe):
    added = [stripe.add(t.thin_event("v1.invoice.paid"))["id"] for _ in range(25)]
    stripe.add(t.thin_event("v1.invoice.created"))
    api = seen(stripe, t.event("invoice.paid", t.invoice())).api
    listed = api.list("/v2/core/events", types=["v1.invoice.paid"])
    assert [each["id"] for each in listed] == added[::-1]

    stripe.stub("GET", "/v2/core/events", {"data": [{}], "next_page_url": "/v1/customers?page=2"})
    listed = api.list("/v2/core/events")
    assert (next(listed), next(listed), stripe.requests[-1].path) == ({}, {}, "/v2/core/events")


@pytest.mark.parametrize(
    ("kind", "fields", "path"),
    [
        ("checkout.session", {}, "checkout/sessions/x"),
        ("coupon", {"id": "50% off/a?b"}, "coupons/50%25%20off%2Fa%3Fb"),
        ("card", {"customer": "cus_1"}, "customers/cus_1/sources/x"),
        ("bank_account", {"account": "acct_1"}, "accounts/acct_1/external_accounts/x"),
        ("balance", {"id": None}, "balance"),
    ],
)
def test_an_objects_path(kind, fields, path):
    document = t.event("any", {"object": kind, "id": "x"} | fields)
    assert object_path(envelope(document)) == f"/v1/{path}"


@pytest.mark.parametrize(
    "url",
    [
        "{own}/v1/invoices/in_1",
        "/v1/invoices/../account",
        "/v1/invoices?limit=1",
        "/v1/a\n",
        "/v2/core/..?include=identity",
        "/v2/core/accounts/a?include=identity&limit=1",
    ],
)
def test_a_thin_events_url_must_be_a_plain_path(stripe, url):
    document = t.thin_event("v1.invoice.paid", related_object={"url": url.format(own=stripe.url)})
    with pytest.raises(StripeRequestError, match="not a path"):
        seen(stripe, document).fetch()
    assert stripe.requests == []


@pytest.mark.parametrize(
    "document",
    [
        t.event("invoice.upcoming", {"object": "invoice"}),
        t.event("invoice.paid", t.invoice("..")),
        t.event("invoice.paid", t.invoice(), account="acct 1"),
        t.thin_event("v2.core.event_destination.ping"),
    ],
)
def test_an_event_with_nothing_safe_to_fetch_makes_no_request(stripe, document):
    with pytest.raises(StripeRequestError):
        seen(stripe, document).fetch()
    assert stripe.requests == []


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (429, StripeUnavailableError),
        (500, StripeUnavailableError),
        (401, StripeRequestError),
        (403, StripeRequestError),
        (400, StripeRequestError),
        (404, StripeRequestError),  # an unknown path, which says nothing of the object
    ],
)
def test_each_failure_has_its_error_and_the_sdk_logs_none_of_it(stripe, caplog, status, error):
    caplog.set_level(logging.DEBUG)
    stripe.fail(status)
    with pytest.raises(error):
        seen(stripe, t.event("invoice.paid", t.invoice())).fetch()
    assert len(stripe.requests) == 1
    assert "injected" not in caplog.text


def test_a_server_that_never_answers_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(StripeUnavailableError, match="in time"):
            StripeGateway(lambda: "sk_test_1", url, timeout=0.01).get("/v1/account")


def test_no_key_a_key_of_the_other_mode_and_a_deleted_object_are_told_apart(stripe):
    document = t.event("invoice.paid", t.invoice())
    with pytest.raises(NoApiKeyError):
        Event(envelope(document)).fetch()
    with pytest.raises(StripeRequestError, match="test mode"):
        seen(stripe, document, livemode=True).fetch()
    with pytest.raises(ObjectDeletedError):
        seen(stripe, document).fetch()


def test_the_pipeline_retries_a_missing_key_and_a_429_but_not_a_deletion(stripe_harness):
    app = App()
    app.operation("read", on="invoice.*", key=lambda e: e.id)(lambda e, op: e.fetch()["total"])
    harness = stripe_harness(app, api_key=None)
    row = harness.deliver(t.event("invoice.paid", harness.stripe.add(t.invoice())))
    assert (row.state, row.error.error_class) == ("retrying", "NoApiKeyError")

    harness.runtime.session.client("secretsmanager").put_secret_value(
        SecretId=harness.runtime.settings.api_key_secret_id, SecretString=' "rk_test_1"\n'
    )
    harness.stripe.fail(429)
    harness.advance(600)
    row = harness.row(row)
    assert (row.state, row.attempts, row.operations["read"].result) == ("processed", 3, "1000")

    row = harness.deliver(t.event("invoice.paid", t.invoice("in_gone")))
    assert (row.state, row.error.error_class) == ("dead", "ObjectDeletedError")


@pytest.mark.parametrize(("count", "requests"), [(10, 0), (25, 1), (250, 3)])
def test_lines_are_paged_in_only_when_the_event_lacks_some(stripe, count, requests):
    prices = [f"price_{n}" for n in range(count)]
    invoice = stripe.add(t.invoice(lines=[t.line(price) for price in prices]))
    lines = billing.lines(seen(stripe, t.event("invoice.paid", invoice)))
    assert [billing.price_of(line) for line in lines] == prices
    assert len(stripe.requests) == requests


@pytest.mark.parametrize("build", [t.event, t.thin_event])
def test_a_checkout_sessions_lines(stripe, build):
    session = stripe.add(t.checkout_session())
    [line] = billing.lines(seen(stripe, build("checkout.session.completed", session)))
    assert billing.price_of(line) == "price_1"


@pytest.mark.parametrize("look_up", [billing.lines, billing.payment])
def test_a_look_up_on_the_wrong_kind_of_event_says_so(stripe, look_up):
    with pytest.raises(ConfigurationError, match="holds none"):
        look_up(seen(stripe, t.event("customer.subscription.created", t.subscription())))


@pytest.mark.parametrize("basil", [True, False])
@pytest.mark.parametrize(
    ("reason", "session"), [("subscription_create", "cs_1"), ("subscription_cycle", None)]
)
def test_the_subscription_payment_behind_a_dispute(stripe, basil, reason, session):
    invoice = t.invoice(billing_reason=reason)
    stripe.add(t.checkout_session(mode="subscription"))
    if basil:
        objects = [t.charge(), t.invoice_payment(), invoice]
    else:
        objects = [t.charge(invoice="in_1"), invoice | {"parent": None, "subscription": "sub_1"}]
    for each in objects:
        stripe.add(each)
    paid = billing.payment(seen(stripe, t.event("charge.dispute.created", t.dispute())))
    assert (paid.customer, len(stripe.requests)) == ("cus_1", 1)
    assert (paid.invoice, paid.subscription, paid.checkout_session) == ("in_1", "sub_1", session)


def test_the_one_off_payment_behind_a_refund_that_has_no_charge(stripe):
    stripe.add({"object": "payment_intent", "id": "pi_1", "customer": "cus_1"})
    stripe.add(t.checkout_session())
    paid = billing.payment(seen(stripe, t.event("refund.created", t.refund(charge=None))))
    assert (paid.customer, paid.invoice, paid.checkout_session) == ("cus_1", None, "cs_1")
