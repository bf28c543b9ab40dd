import time
from datetime import UTC, datetime, timedelta

from tests.support.shop import balances, event


def missed(inbox, **fields):
    return inbox.stripe.add(event() | {"created": int(time.time()), "pending_webhooks": 0} | fields)


def test_it_recovers_up_to_now_and_counts_that_on_the_dashboard(install):
    inbox = install()
    missed(inbox)
    assert inbox.json("reconcile", "--dry-run")["recovered_ids"] == ["evt_1"]
    assert inbox.stepper.rows() == {}

    result = inbox.cli("reconcile")
    assert result.exit_code == 0
    row = ["evt_1", "invoice.paid", "reconciler", "delivered", "received"]
    assert result.stdout.splitlines()[-1].split() == row
    inbox.stepper.drain()
    report = inbox.json("reconcile")
    assert (report["checked"], report["recovered"], report["unfinished"]) == (1, 0, 0)
    assert balances(inbox.stepper) == {"cus_1": 500}

    now, hour = datetime.now(UTC), timedelta(hours=1)
    counted = inbox.target.runtime.session.client("cloudwatch").get_metric_statistics(
        Namespace="StripeInbox",
        MetricName="EventsNew",
        Dimensions=[{"Name": "Inbox", "Value": inbox.stepper.settings.name}],
        StartTime=now - hour,
        EndTime=now + hour,
        Period=3600,
        Statistics=["Sum"],
    )
    assert sum(each["Sum"] for each in counted["Datapoints"]) == 1


def test_a_live_inbox_asks_first(install):
    inbox = install(livemode=True)
    inbox.stripe_secrets.save_api_key("rk_live_1")
    missed(inbox, livemode=True)
    assert (inbox.cli("reconcile").exit_code, inbox.stepper.rows()) == (1, {})
    assert inbox.json("reconcile", "--yes")["recovered"] == 1


def test_a_gap_and_a_missing_key_each_need_a_person(install):
    inbox = install(reconcile_since="2020-01-01T00:00:00+00:00")
    result = inbox.cli("reconcile")
    assert (result.exit_code, "from 2020-01-01 00:00Z" in result.stderr) == (1, True)
    inbox.stripe_secrets.save_api_key("unset")
    assert inbox.json("reconcile", exit_code=1)["state"] == "off"
    assert "stripe-inbox secret --api-key" in inbox.cli("reconcile").stderr
