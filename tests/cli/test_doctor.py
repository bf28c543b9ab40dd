import pytest

from stripe_inbox._inbox.control import Pauses
from stripe_inbox.testing import SimulatedClock
from tests.support.shop import Shop, balances
from tests.support.stepper import this_second


@pytest.fixture
def inbox(install, monkeypatch):
    """Set up for Stripe, with a consumer that handles every type and works while doctor waits."""
    inbox = install(secret=None)
    inbox.json("setup", "--yes")
    inbox.shop, inbox.consuming = Shop(on="*", key=lambda event: event.id), True
    inbox.stepper.deploy(inbox.shop.app)

    class Working(SimulatedClock):
        def sleep(self, seconds):
            super().sleep(max(seconds, 5))
            if inbox.consuming:
                inbox.stepper.drain()

    monkeypatch.setattr("stripe_inbox.cli._target.SystemClock", lambda: Working(this_second()))
    return inbox


def failures(inbox):
    report = inbox.json("doctor", exit_code=1)
    failed = [each for each in report["findings"] if each["level"] == "failed"]
    assert not report["ok"]
    assert all(each["remedy"] for each in failed)
    return {each["check"]: f"{each['message']} {each['remedy']}" for each in failed}


def levels(report):
    return {each["check"]: each["level"] for each in report["findings"]}


def test_a_healthy_inbox_passes_and_the_round_trip_runs_no_handler(inbox):
    assert levels(inbox.json("doctor")) == {
        **dict.fromkeys(("alarms", "sweeper", "reconciler"), "skipped"),
        **dict.fromkeys(("secret", "mode", "permissions", "endpoint", "types", "round-trip"), "ok"),
    }
    assert list(inbox.stepper.rows().values()) == ["ignored"]
    assert (inbox.shop.runs, inbox.stepper.claims(), balances(inbox.stepper)) == ([], {}, {})
    output = inbox.cli("doctor").output
    assert "stored, queued and consumed" in output
    assert "whsec_fake" not in output
    assert inbox.stripe.api_key not in output


def test_the_endpoints_faults_are_found_and_setup_repairs_them(inbox):
    [endpoint] = inbox.endpoints()
    inbox.stripe.add(endpoint | {"status": "disabled"})
    inbox.handles("invoice.paid", "refund.created")
    found = failures(inbox)
    assert set(found) == {"endpoint", "types"}
    assert "is disabled" in found["endpoint"]
    assert "lacks refund.created" in found["types"]
    inbox.json("setup", "--yes")
    assert inbox.json("doctor")["ok"]
    inbox.stripe.add(endpoint | {"url": "https://old.example/webhook"})
    assert f"no endpoint for {inbox.url}" in failures(inbox)["endpoint"]


def test_keys_in_the_wrong_place_are_named_and_not_shown(inbox):
    inbox.stepper.set_secret("sk_test_hush")
    inbox.stripe_secrets.save_api_key("sk_live_hush")
    found = failures(inbox)
    assert set(found) == {"secret", "mode"}
    assert "An API key is stored as a signing secret" in found["secret"]
    assert "is for live mode" in found["mode"]
    assert "hush" not in inbox.cli("doctor").output


def test_without_an_api_key_it_warns_and_checks_the_rest(inbox):
    inbox.stripe_secrets.save_api_key("unset")
    found = levels(inbox.json("doctor"))
    assert (found["reconciler"], found["endpoint"]) == ("warning", "skipped")
    assert found["round-trip"] == "ok"


def test_alarms_need_a_subscriber(inbox):
    sns = inbox.target.runtime.session.client("sns")
    topic = sns.create_topic(Name=inbox.stack)["TopicArn"]
    inbox.redeploy(alarm_topic_arn=topic)
    assert f"--topic-arn {topic}" in failures(inbox)["alarms"]
    queue = inbox.stepper.sqs.create_queue(QueueName=inbox.stack)["QueueUrl"]
    arn = inbox.stepper.sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["QueueArn"])
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=arn["Attributes"]["QueueArn"])
    assert levels(inbox.json("doctor"))["alarms"] == "ok"


def test_a_check_that_cannot_run_stops_no_other(inbox):
    inbox.stripe.fail(403, path="/v1/webhook_endpoints", times=2)
    inbox.redeploy(webhook_url=inbox.url + "/gone")
    found = failures(inbox)
    assert "give it permission" in found["endpoint"]
    assert "answered a signed event with 404" in found["round-trip"]


def test_a_stopped_consumer_fails_and_a_pause_only_warns(inbox):
    inbox.consuming = False
    assert "not consumed" in failures(inbox)["round-trip"]
    control = inbox.stepper.runtime.control
    control.save_pauses(Pauses(inbox.stepper.clock.now()))
    assert levels(inbox.json("doctor"))["round-trip"] == "warning"


def test_a_failed_reconciliation_is_a_finding(inbox):
    inbox.stripe.fail(400, path="/v1/events")
    inbox.json("reconcile", exit_code=1)
    assert "Its last run failed: Stripe refused" in failures(inbox)["reconciler"]
