"""`setup` and `doctor` for thin events and EventBridge, and the API key that `doctor` tries."""

import json

import pytest
from botocore.exceptions import ClientError

from stripe_inbox import billing, testing
from stripe_inbox._clients.stripe import API_VERSION, StripeGateway
from stripe_inbox.cli._secret import StripeSecrets
from stripe_inbox.errors import StripeUnavailableError
from tests.support.credits import credits_app, operation, plain_app
from tests.support.stepper import this_second

TWINS = ["v1.invoice.paid", "v1.invoice.payment_succeeded"]
SOURCE = "aws.partner/stripe.com/ed_1"


@pytest.fixture
def inbox(install, monkeypatch):
    """While doctor waits, Stripe delivers its pings and the consumer works."""
    inbox = install(secret=None)
    inbox.runs(operation(plain_app(), "grant", billing.invoice_paid()))
    inbox.signed_with = "whsec_fake1"

    class Working(testing.SimulatedClock):
        def sleep(self, seconds):
            super().sleep(max(seconds, 10))
            for ping in inbox.target.runtime.stripe.list("/v2/core/events"):
                inbox.stepper.post(ping, secret=inbox.signed_with)
            inbox.stepper.drain()

    monkeypatch.setattr("stripe_inbox.cli._target.SystemClock", lambda: Working(this_second()))
    return inbox


def findings(inbox, level):
    """Of the checks that ask Stripe."""
    found = {}
    for each in json.loads(inbox.cli("doctor", "--json").stdout)["findings"]:
        is_stripes = each["check"] in ("secret", "mode", "permissions", "endpoint", "types", "ping")
        if is_stripes and each["level"] == level:
            found[each["check"]] = (
                f"{found.get(each['check'], '')}{each['message']} {each['remedy']}"
            )
    return found


def test_a_thin_destination_is_made_once_and_is_all_that_triggers_need(inbox):
    assert inbox.json("setup", "--thin", "--dry-run")["types"] == TWINS
    result = inbox.cli("setup", "--thin", "--yes")
    assert (result.exit_code, "whsec_" in result.output) == (0, False)
    assert inbox.json("setup", "--thin")["action"] == "none"

    [made] = inbox.destinations()
    assert (made["event_payload"], made["enabled_events"]) == ("thin", TWINS)
    assert (made["webhook_endpoint"]["url"], len(inbox.changes_at_stripe())) == (inbox.url, 1)
    assert inbox.stripe_secrets.signing_secrets() == {"thin": "whsec_fake1"}
    assert "arrived, and is ignored" in findings(inbox, "ok")["ping"]
    assert (set(inbox.stepper.rows().values()), inbox.stepper.claims()) == ({"ignored"}, {})
    assert inbox.json("doctor")["ok"]


def test_its_faults_are_found_and_setup_repairs_them(inbox):
    inbox.json("setup", "--thin", "--yes")
    [made] = inbox.destinations()
    inbox.stripe.add(made | {"status": "disabled", "enabled_events": TWINS[1:]})
    found = findings(inbox, "failed")
    assert "is disabled. Run `stripe-inbox setup --thin`" in found["endpoint"]
    assert "lacks v1.invoice.paid" in found["types"]

    assert inbox.json("setup", "--thin", "--yes")["added"] == TWINS[:1]
    assert findings(inbox, "failed") == {}
    inbox.signed_with = "whsec_other"
    assert "secret --name thin" in findings(inbox, "failed")["ping"]
    inbox.stripe.fail(403, path="/v2/core/event_destinations/")
    assert "STRIPE_API_KEY" in findings(inbox, "skipped")["ping"]


def test_a_snapshot_type_needs_an_endpoint_and_then_twins_are_warned_of(inbox):
    app = operation(plain_app(), "log", "plan.created", key=lambda event: event.id)
    inbox.runs(operation(app, "mail", billing.invoice_paid(), key=lambda event: event.id))
    assert "plan.created" in inbox.json("setup", "--thin", "--yes")["warnings"][0]
    assert "No endpoint sends plan.created" in findings(inbox, "failed")["types"]
    assert "twins both reach mail" in inbox.json("setup", "--yes")["warnings"][0]


def test_each_of_four_endpoints_has_its_own_secret(inbox):
    for flags in 2 * ([], ["--thin"], ["--connect"], ["--thin", "--connect"]):
        inbox.json("setup", "--yes", *flags)
    secrets = inbox.stripe_secrets.signing_secrets()
    assert list(secrets) == ["default", "thin", "connect", "thin-connect"]
    assert [each["events_from"] for each in inbox.destinations()] == [["@accounts"], ["@self"]]

    inbox.stripe_secrets.save_signing_secrets({"default": secrets["default"]})
    assert "secret --name thin`" in inbox.cli("setup", "--thin").stderr


@pytest.mark.parametrize("flags", [[], ["--thin"]])
@pytest.mark.parametrize("lost", ["answer", "secret", "write"])
def test_no_endpoint_is_left_whose_secret_was_lost(inbox, monkeypatch, flags, lost):
    post = StripeGateway.post

    def losing(*arguments, **parameters):
        created = post(*arguments, **parameters)
        if lost == "answer":
            raise StripeUnavailableError("Stripe did not answer.")
        return created | ({"secret": None, "webhook_endpoint": {}} if lost == "secret" else {})

    def denied(*_):
        raise ClientError({"Error": {"Code": "AccessDeniedException"}}, "PutSecretValue")

    monkeypatch.setattr(StripeGateway, "post", losing)
    if lost == "write":
        monkeypatch.setattr(StripeSecrets, "save_signing_secrets", denied)
    result = inbox.cli("setup", "--yes", *flags)
    assert (result.exit_code, "deleted again" in result.stderr) == (1, True)
    assert inbox.endpoints() + inbox.destinations() == []


@pytest.mark.parametrize("flags", [[], ["--thin"]])
def test_an_eventbridge_destination_is_made_once_for_this_account_and_region(inbox, flags):
    output = inbox.cli("setup", "--eventbridge", "--yes", *flags).stdout
    assert (f'event_source="{SOURCE}"' in output, "7 days" in output) == (True, True)
    again = inbox.json("setup", "--eventbridge", *flags)
    assert (again["action"], again["event_source"]) == ("none", SOURCE)

    [request] = inbox.changes_at_stripe()
    account = inbox.target.runtime.session.client("sts").get_caller_identity()["Account"]
    aws = {"aws_account_id": account, "aws_region": "us-east-1"}
    assert request.params["amazon_eventbridge"] == aws
    shape = (request.params["event_payload"], request.params.get("snapshot_api_version"))
    assert shape == (("thin", None) if flags else ("snapshot", API_VERSION))
    assert inbox.stripe_secrets.signing_secrets() == {}


def test_doctor_follows_an_event_source_and_asks_for_no_secret(inbox, monkeypatch):
    monkeypatch.setattr("stripe_inbox.cli._doctor.InboxChecks.round_trip", lambda _: [])

    def source_is(status):
        made = inbox.destinations()[-1]
        made["amazon_eventbridge"]["aws_event_source_status"] = status
        inbox.stripe.add(made)

    inbox.redeploy(event_source=SOURCE)
    assert f"no destination for {SOURCE}" in findings(inbox, "failed")["endpoint"]
    inbox.json("setup", "--eventbridge", "--yes")
    assert "it is pending" in findings(inbox, "failed")["endpoint"]
    source_is("active")
    found = findings(inbox, "failed")
    assert (list(found), "check the bus" in found["ping"]) == (["ping"], True)  # there is none here
    source_is("deleted")
    assert inbox.json("setup", "--eventbridge", "--yes")["event_source"] != SOURCE


def test_each_permission_is_listed_and_tried(inbox):
    app = credits_app()
    billing.track_subscriptions(app)
    inbox._record("app", app.manifest())
    inbox.json("setup", "--yes")
    listing = (
        "Charges and Refunds, Checkout Sessions, Credit Notes, Customers, Disputes, "
        "Event Destinations, Events, Invoices, PaymentIntents, Prices, Products, Subscriptions, "
        "Webhook Endpoints."
    )
    assert listing in findings(inbox, "ok")["permissions"]

    for path in ("/v1/subscriptions", "/v1/invoice_payments"):
        inbox.stripe.fail(403, path=path)
    lacking = findings(inbox, "failed")["permissions"]
    assert "read Subscriptions, for billing.reference, the subscription tracker" in lacking
    assert "read Invoices, for grants" in lacking
    inbox.stripe_secrets.save_api_key("unset")
    assert listing in findings(inbox, "skipped")["permissions"]


def test_what_only_a_command_needs_is_a_warning(inbox):
    inbox.json("setup", "--yes")
    inbox.stripe.fail(403, path="/v1/invoices")
    assert "read Invoices, for the daily check" in findings(inbox, "failed")["permissions"]

    receipts = operation(plain_app(), "receipt", billing.invoice_paid(), fulfils=False)
    inbox._record("app", receipts.manifest())
    inbox.stripe.fail(403, path="/v1/invoices")
    assert "read Invoices, for backfill" in findings(inbox, "warning")["permissions"]


def test_another_accounts_key_is_named_and_recovers_nothing(inbox):
    now = int(inbox.stepper.clock.now().timestamp())
    ours = testing.event("plan.created", {}, id="evt_1OursAbCdEfGhIjKl", created=now)
    inbox.stepper.set_secret("whsec_1")
    inbox.stepper.post(ours, secret="whsec_1")
    theirs = inbox.stripe.add(testing.event("invoice.paid", testing.invoice(), created=now))

    assert "another account's, or another sandbox's" in findings(inbox, "failed")["endpoint"]
    assert ours["id"] in inbox.json("reconcile", exit_code=1)["error"]["message"]
    assert theirs["id"] not in inbox.stepper.rows()
    inbox.stripe.add(ours)  # the right key, and an endpoint behind a proxy
    assert inbox.json("reconcile")["recovered_ids"] == [theirs["id"]]


def test_an_organizations_key_is_stored_with_its_account(inbox):
    def store(key):
        return inbox.cli("secret", "--api-key", stdin=key)

    assert "is a live key" in store("sk_org_live_1@acct_fake").stderr
    assert "account's id after its @" in store("sk_org_test_1@fake").stderr
    assert "@acct_123" in store("sk_org_test_1").stderr
    assert "@acct_123" in findings(inbox, "failed")["mode"]

    store("sk_org_test_1@acct_fake")
    for command in (["setup", "--thin", "--yes"], ["reconcile"], ["verify"]):
        inbox.json(*command)
    assert {each.headers.get("stripe-context") for each in inbox.stripe.requests} == {"acct_fake"}


def test_explain_finds_a_thin_event_by_its_object(inbox):
    inbox.json("setup", "--thin", "--yes")
    event = testing.thin_event("v1.invoice.paid", testing.invoice("in_9"))
    inbox.stepper.post(event, secret="whsec_fake1")
    assert event["id"] in inbox.cli("explain", "in_9").stdout
