import pytest
from botocore.exceptions import ClientError

from stripe_inbox._clients.stripe import API_VERSION
from stripe_inbox._core.event_types import enabled_events
from stripe_inbox.cli._secret import StripeSecrets
from tests.support.shop import event
from tests.support.stepper import SECRET


def test_it_creates_an_endpoint_whose_deliveries_verify_and_then_changes_nothing(install):
    inbox = install(secret=None)
    result = inbox.cli("setup", "--yes")
    assert result.exit_code == 0
    assert "whsec_" not in result.output
    [endpoint] = inbox.endpoints()
    assert (endpoint["url"], endpoint["enabled_events"]) == (inbox.url, ["invoice.paid"])
    assert (endpoint["api_version"], endpoint["application"]) == (API_VERSION, None)
    assert inbox.stepper.post(event(), secret="whsec_fake1")[0] == 200

    assert inbox.json("setup")["action"] == "none"
    assert len(inbox.changes_at_stripe()) == 1
    assert inbox.stripe_secrets.signing_secrets() == {"default": "whsec_fake1"}


def test_nothing_changes_in_a_dry_run_or_without_consent(install):
    inbox = install()
    assert inbox.json("setup", "--dry-run")["action"] == "create"
    refused = inbox.cli("setup")
    assert (refused.exit_code, "--yes" in refused.stderr) == (1, True)
    assert (inbox.changes_at_stripe(), inbox.stripe_secrets.signing_secrets()) == (
        [],
        {"default": SECRET},
    )


def test_it_updates_its_own_endpoint_and_no_other(install):
    inbox = install()
    made = {"object": "webhook_endpoint", "enabled_events": ["invoice.paid", "plan.created"]}
    ours = inbox.stripe.add(made | {"id": "we_a", "url": inbox.url, "status": "disabled"})
    other = inbox.stripe.add(made | {"id": "we_b", "url": inbox.url + "s", "status": "disabled"})
    inbox.handles("invoice.paid", "refund.*", "v1.billing.meter.no_meter_found", "refnd.*")
    report = inbox.json("setup", "--yes")
    refunds = ["refund.created", "refund.failed", "refund.updated"]
    assert (report["added"], report["removed"]) == (refunds, ["plan.created"])
    assert ["no_meter_found" in report["warnings"][0], "refnd.*" in report["warnings"][1]] == [1, 1]
    changed = ours | {"status": "enabled", "enabled_events": ["invoice.paid", *refunds]}
    assert inbox.endpoints() == [other, changed]


def test_connect_is_a_second_endpoint_with_a_secret_of_its_own(install):
    inbox = install()
    for arguments in ([], ["--connect"], ["--connect"], []):
        inbox.json("setup", "--yes", *arguments)
    assert [bool(each["application"]) for each in inbox.endpoints()] == [True, False]
    assert inbox.stripe_secrets.signing_secrets() == {
        "default": "whsec_fake1",
        "default.previous": SECRET,
        "connect": "whsec_fake2",
    }


def test_an_endpoint_whose_secret_cannot_be_stored_is_taken_back(install, monkeypatch):
    inbox = install()

    def denied(*_):
        raise ClientError({"Error": {"Code": "AccessDeniedException"}}, "PutSecretValue")

    monkeypatch.setattr(StripeSecrets, "save_signing_secrets", denied)
    result = inbox.cli("setup", "--yes")
    assert (result.exit_code, inbox.endpoints()) == (1, [])
    assert "AWS denied PutSecretValue" in result.stderr


def test_a_key_in_the_environment_is_used_and_not_stored(install, monkeypatch):
    inbox = install()
    monkeypatch.setenv("STRIPE_API_KEY", "rk_test_admin")
    inbox.json("setup", "--yes")
    assert inbox.changes_at_stripe()[0].headers["authorization"] == "Bearer rk_test_admin"
    assert inbox.target.runtime.stripe.api_key() == inbox.stripe.api_key


def test_each_mistake_names_its_remedy(install):
    inbox = install(secret=None)

    def error(*arguments):
        result = inbox.cli("setup", "--yes", *arguments)
        assert result.exit_code == 1
        return result.stderr

    inbox.stripe.add(
        {"id": "we_a", "object": "webhook_endpoint", "url": inbox.url}
        | {"enabled_events": ["invoice.paid"], "api_version": "2024-06-20"}
    )
    assert "stripe-inbox secret --name default" in error()
    assert "takes a version such as" in error("--api-version", "latest")
    advice = error("--api-version", "2025-03-31.basil")
    assert ("Stripe cannot change that. Keep it on" in advice, "elete" in advice) == (True, False)
    assert "have no API version" in error("--thin", "--api-version", "2025-03-31.basil")
    assert "run this without --thin" in error("--thin")
    inbox.stripe_secrets.save_api_key("sk_live_1")
    assert "Store a test key" in error()
    inbox.handles("v2.core.account.closed")
    assert "event destination of their own" in error()
    inbox.stripe_secrets.save_api_key("unset")
    assert "Set STRIPE_API_KEY" in error()
    assert inbox.changes_at_stripe() == []


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["*"], ["*"]),
        (["*", "a.x", "b.*"], ["*", "a.x", "b.x"]),
        (["issuing_*"], []),
        (["issuing_authorization.request"], ["issuing_authorization.request"]),
        (["*.x", "c.newer_than_the_sdk"], ["a.x", "b.x", "c.newer_than_the_sdk"]),
        (["a.*", "v1.a.x"], ["a.x", "a.y"]),
    ],
)
def test_patterns_are_spelled_out(patterns, expected):
    known = {"*", "a.x", "a.y", "b.x", "issuing_authorization.request"}
    assert enabled_events(patterns, known) == expected
