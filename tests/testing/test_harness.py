import os
import subprocess
import sys
from datetime import timedelta

import boto3
import pytest
import stripe
from moto import mock_aws

from stripe_inbox import App, Reject, RetryLater, testing
from stripe_inbox._clients.sqs import Hint
from stripe_inbox._pipeline import dispatch
from stripe_inbox.errors import ConfigurationError
from stripe_inbox.testing._harness import DeliveryRefusedError
from tests.support.stripe_sdk import v1

pytestmark = pytest.mark.moto


def shop(before=lambda event: None, mail=lambda message: None, **options):
    app = App()
    credits = app.table("credits", partition_key="customer")

    @app.operation("grant", on="*invoice.paid", key=lambda e: e.object.get("id", e.id), **options)
    def grant(event, op):
        before(event)
        op.update(
            credits,
            Key={"customer": "cus_1"},
            UpdateExpression="ADD balance :n",
            ExpressionAttributeValues={":n": 500},
        )
        op.send("receipt", {"invoice": event.object.get("id")})

    app.sender("receipt")(mail)
    return app


def raising(*errors):
    left = list(errors)

    def call(_):
        if left:
            raise left.pop(0)

    return call


def paid(invoice="in_1", **fields):
    return testing.event("invoice.paid", testing.invoice(invoice), **fields)


def balance(harness):
    return (harness.item("credits", customer="cus_1") or {}).get("balance")


def test_a_redelivery_and_a_twin_grant_and_send_once(stripe_harness):
    app, event = shop(), paid()
    harness = stripe_harness(app)
    assert harness.deliver(event).operations["grant"].outcome == "committed"
    assert harness.deliver(event).deliveries == 2
    assert harness.deliver(testing.twin(event)).operations["grant"].winner == event["id"]
    assert harness.item(app.tables["credits"], {"customer": "cus_1"})["balance"] == 500
    assert [message.body for message in harness.sent("receipt")] == [{"invoice": "in_1"}]
    assert [row.state for row in harness.rows()] == ["processed"] * 3


def test_harnesses_of_one_app_share_nothing_and_leave_nothing_patched():
    app, environment = shop(), dict(os.environ)
    senders = dict(app.senders)
    first, second = testing.Harness(app), testing.Harness(app)
    first.deliver(paid())
    assert (balance(second), second.sent()) == (None, [])
    first.close()
    second.deliver(paid())
    assert balance(second) == 500
    assert (app.senders, dict(os.environ)) == (senders, environment)
    with pytest.raises(ConfigurationError, match="closed"):
        first.deliver(paid())


def test_a_retry_waits_for_its_time(stripe_harness):
    harness = stripe_harness(shop(raising(RetryLater(600))))
    row = harness.deliver(paid())
    harness.advance(599)
    assert (harness.row(row).state, balance(harness)) == ("retrying", None)
    harness.advance(1)
    assert (harness.row(row.id).state, balance(harness)) == ("processed", 500)


def test_a_failing_sender_is_attempted_with_one_key_and_sent_once(stripe_harness):
    harness = stripe_harness(shop(mail=raising(OSError())))
    harness.deliver(paid())
    assert (len(harness.attempted()), harness.sent()) == (1, [])
    harness.advance(60)
    first, second = harness.attempted("receipt")
    assert (first.key, harness.sent()) == (second.key, [second])


def test_the_deadline_comes_when_it_is_due(stripe_harness):
    harness = stripe_harness(shop(raising(*[RetryLater(86400)] * 9)))
    row = harness.deliver(paid())
    harness.advance(timedelta(days=3, seconds=-1))
    assert harness.row(row).state == "retrying"
    harness.advance(1)
    assert harness.row(row).error.error_class == "DeadlineExceededError"
    assert (harness.row(row).state, balance(harness)) == ("dead", None)


def test_a_rejected_event_stays_dead_and_is_counted_by_later_sweeps(stripe_harness):
    harness = stripe_harness(shop(raising(Reject("no"), RetryLater(1000))))
    rejected, failed = harness.deliver(paid("in_1")), harness.deliver(paid("in_2"))
    harness.advance(3600)
    assert [harness.row(row).state for row in (rejected, failed)] == ["dead", "processed"]
    (swept,) = (line for line in harness.logs if line["message"] == "swept")
    assert (swept["DeadRows"], swept["OpenRows"]) == ([1], [1])


def test_a_crashed_worker_is_recovered(stripe_harness):
    harness, event = stripe_harness(shop(raising(KeyboardInterrupt()))), paid()
    with pytest.raises(KeyboardInterrupt):
        harness.deliver(event)
    assert harness.row(event).state == "processing"
    harness.advance(120)
    assert (harness.row(event).state, balance(harness)) == ("processed", 500)


def test_a_repeated_deduplication_id_is_dropped_as_by_sqs(stripe_harness, monkeypatch):
    monkeypatch.setattr(dispatch, "hint_for", lambda row: Hint(row.id, row.id, row.id))
    monkeypatch.setattr(dispatch, "retry_hint_for", lambda row, now: None)
    harness = stripe_harness(shop(raising(OSError())))
    row = harness.deliver(paid())
    harness.advance(299)
    assert harness.row(row).attempts == 1
    harness.advance(600)
    assert harness.row(row).state == "processed"


def test_the_seed_decides_the_jitter(stripe_harness):
    def first_retry(seed):
        return stripe_harness(shop(raising(OSError())), seed=seed).deliver(paid()).not_before

    assert first_retry(1) == first_retry(1) != first_retry(2)


def test_a_changed_secret_is_read_at_once(stripe_harness):
    seen = []
    app = shop(lambda event: seen.append(app.secret("token")))
    harness = stripe_harness(app, secrets={"token": "old"})
    assert app.secret("token") == "old"  # as an engine asks when a test makes its tables
    harness.deliver(paid("in_1"))
    harness.set_secret("token", "new")
    harness.deliver(paid("in_2"))
    assert seen == ["old", "new"]


def test_a_thin_event_fetches_from_the_fake_after_an_outage(stripe_harness):
    seen = []
    harness = stripe_harness(shop(lambda event: seen.append(event.fetch()["total"])))
    invoice = harness.stripe.add(testing.invoice(total=7), account="acct_1")
    with harness.stripe.outage():
        row = harness.deliver(testing.thin_event("v1.invoice.paid", invoice, account="acct_1"))
    assert row.error.error_class == "StripeUnavailableError"
    harness.advance(60)
    assert seen == [7]


def test_without_an_api_key_stripe_is_not_asked(stripe_harness):
    harness = stripe_harness(shop(lambda event: event.fetch()), api_key=None)
    assert harness.deliver(paid()).error.error_class == "NoApiKeyError"
    assert harness.stripe.requests == []


def test_the_environment_and_the_users_own_clients_lead_nowhere_else(stripe_harness, monkeypatch):
    seen = []
    with testing.FakeStripe() as elsewhere:
        own = stripe.StripeClient("sk_test_own", base_addresses={"api": elsewhere.url})
        pinned = boto3.Session().client("sqs", endpoint_url=elsewhere.url)
        for name in ("AWS_ENDPOINT_URL", "STRIPE_API_BASE", "http_proxy"):
            monkeypatch.setenv(name, elsewhere.url)
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("AWS_PROFILE", "production")

        def call_out(event):
            seen.append(v1(own).invoices.retrieve("in_1").id)
            seen.append(boto3.client("sqs").create_queue(QueueName="own")["QueueUrl"][-4:])
            with pytest.raises(Exception, match="keeps AWS calls on moto"):
                pinned.list_queues()

        harness = stripe_harness(shop(call_out))
        harness.stripe.add(testing.invoice())
        assert harness.deliver(paid()).error is None
        assert (seen, balance(harness), elsewhere.requests) == (["in_1", "/own"], 500, [])


def test_under_the_users_own_mock_a_write_is_made_once():
    with mock_aws(), testing.Harness(shop()) as harness:
        assert harness.deliver(paid()).deliveries == 1
        assert balance(harness) == 500


def test_mistakes_are_named(stripe_harness):
    harness = stripe_harness(shop())
    with pytest.raises(DeliveryRefusedError, match="live event at a test inbox"):
        harness.deliver(paid(livemode=True))
    for mistake, message in [
        (lambda: harness.deliver([paid()]), "Give one event"),
        (lambda: harness.item("credit", customer="cus_1"), r"It had \['credits'\]"),
        (lambda: harness.item("credits", id="cus_1"), "key of 'credits' is customer"),
        (lambda: harness.put("credits", {"customer": 1}), "as strings"),
        (lambda: harness.sent("reciept"), "no sender"),
        (lambda: harness.row("evt_none"), "no row"),
        (lambda: harness.advance(-1), "from 0 up"),
        (lambda: testing.Harness("handlers:app"), "App itself"),
    ]:
        with pytest.raises(ConfigurationError, match=message):
            mistake()


def test_the_plugin_loads_without_moto_and_the_harness_says_what_to_install():
    script = """
import sys
sys.modules["moto"] = None
from stripe_inbox.testing import plugin
print(sorted({"boto3", "stripe", "aws_lambda_powertools"} & set(sys.modules)))
try:
    plugin.testing.Harness
except ValueError as error:
    print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.startswith("[]\n")
    assert "`testing` extra" in output
