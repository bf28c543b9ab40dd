import json

import pytest
from aws_cdk import aws_sns as sns

from benchmarks import cost
from stripe_inbox._core.monitoring import NAMESPACE, Metric
from stripe_inbox.starter.handlers import app
from tests.infra.stacks import new_stack, synthesize, text

pytestmark = pytest.mark.slow


def graphed(template):
    """Our metrics on the dashboard, as (name, dimension, value, ...)."""
    widgets = json.loads(text(template["Overview"]["DashboardBody"]))["widgets"]
    lines = [line for widget in widgets for line in widget["properties"].get("metrics", [])]
    return {
        tuple(part for part in line[1:] if isinstance(part, str))
        for line in lines
        if line[0] == NAMESPACE
    }


def test_each_alarm_names_its_runbook_section_and_watches_its_metric(starter):
    watched = {slug: alarm["MetricName"] for slug, alarm in starter.alarms().items()}
    assert watched == {
        "dead-rows": "DeadRows",
        "old-open-rows": "OldestOpenAge",
        "dead-letter-queue": "ApproximateNumberOfMessagesVisible",
        "ingest-errors": "5xx",
        "signature-failures": "SignaturesRejected",
        "rejected-requests": "RequestsRejected",
        "event-too-large": "SignedTooLarge",
        "silent-sweeper": "OpenRows",
        "failing-sweeper": "Errors",
        "pause-left-on": "PausedFor",
        "stalled-reconciler": "ReconcilerHealthy",
        "reconciliation-gap": "ReconcilerGap",
    }
    inbox = [{"Name": "Inbox", "Value": starter.settings("Sweeper")["name"]}]
    ours = [each for each in starter.alarms().values() if each["Namespace"] == NAMESPACE]
    assert [each["Dimensions"] for each in ours] == [inbox] * 9


def test_silence_is_an_alarm_and_clears_no_other(starter):
    found = starter.alarms()
    for heartbeat in ("silent-sweeper", "stalled-reconciler"):
        assert found[heartbeat]["TreatMissingData"] == "breaching"
        assert found[heartbeat]["DatapointsToAlarm"] == found[heartbeat]["EvaluationPeriods"] >= 10
    for gauge in ("dead-rows", "old-open-rows", "pause-left-on"):
        assert found[gauge]["TreatMissingData"] == "ignore"


def test_any_part_of_the_sweep_that_keeps_failing_is_an_alarm(starter):
    alarm = starter.alarms()["failing-sweeper"]
    assert "Sweeper" in text(alarm["Dimensions"][0]["Value"])
    assert (alarm["Statistic"], alarm["Threshold"], alarm["DatapointsToAlarm"]) == ("Sum", 1, 2)


def test_cloudwatch_may_publish_to_the_topic(starter):
    statements = starter["AlarmsTopicPolicy"]["PolicyDocument"]["Statement"]
    allowed = [(s["Principal"], s["Action"]) for s in statements if s["Effect"] == "Allow"]
    assert allowed == [({"Service": "cloudwatch.amazonaws.com"}, "sns:Publish")]


def test_every_alarm_goes_to_the_users_topic():
    stack = new_stack()
    template = synthesize(stack, alarm_topic=sns.Topic(stack, "Pager"))
    assert {text(*each["AlarmActions"]) for each in template.alarms().values()} == {"<Pager>"}
    assert len(template.resources("SNS::Topic")) == 1


def test_the_dashboard_shows_the_metrics_that_the_code_emits(starter):
    inbox = ("Inbox", starter.settings("Consumer")["name"])
    by_operation = [metric for metric in Metric if metric.startswith("Operations")]
    emitted = {(metric, *inbox) for metric in Metric} | {
        (metric, *inbox, "Operation", name) for metric in by_operation for name in app.operations
    }
    assert graphed(starter) <= emitted
    assert {line[0] for line in graphed(starter)} == set(Metric)


def test_an_idle_inbox_costs_under_15_dollars_a_month(audited):
    """A bound from the template alone. `make bench` measures the rest."""
    sweeps = cost.MINUTES * len(audited["FunctionsSweeperSchedule"]["Targets"])
    gigabytes = audited["FunctionsSweeper"]["MemorySize"] / 1024
    dollars = (
        cost.METRIC_MONTH * cost.IDLE_METRICS
        + cost.ALARM_MONTH * len(audited.alarms())
        + cost.DASHBOARD_MONTH * len(audited.all("CloudWatch::Dashboard"))
        + cost.SECRET_MONTH * len(audited.all("SecretsManager::Secret"))
        + cost.LAMBDA_GB_SECOND * gigabytes * sweeps  # a second each
    )
    assert dollars < 14  # which leaves a dollar for the sweeps' reads and the queue's polling
