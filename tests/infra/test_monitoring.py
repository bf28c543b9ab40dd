import json
import re

import pytest
from aws_cdk import aws_sns as sns

from benchmarks import cost
from stripe_inbox._clients.log import Telemetry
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
        "held-operation": "AttemptsHeld",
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
        "unaccounted-payments": "PaymentsUnaccounted",
        "stalled-payment-check": "PaymentCheckStalled",
    }
    inbox = [{"Name": "Inbox", "Value": starter.settings("Sweeper")["name"]}]
    ours = [each for each in starter.alarms().values() if each["Namespace"] == NAMESPACE]
    assert [each["Dimensions"] for each in ours] == [inbox] * 12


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
        cost.METRIC_MONTH * 13  # the gauges of the sweeper and the reconciler
        + cost.ALARM_MONTH * len(audited.alarms())
        + cost.DASHBOARD_MONTH * len(audited.all("CloudWatch::Dashboard"))
        + cost.SECRET_MONTH * len(audited.all("SecretsManager::Secret"))
        + cost.LAMBDA_GB_SECOND * gigabytes * sweeps  # a second each
    )
    assert dollars < 14  # which leaves a dollar for the sweeps' reads and the queue's polling


def test_a_heartbeat_waits_out_the_first_deploy_and_no_other_alarm_waits(starter):
    alarms = starter.alarms()
    waits = {
        slug: a["WarmUpConfiguration"] for slug, a in alarms.items() if "WarmUpConfiguration" in a
    }
    assert waits == {
        "silent-sweeper": {"WarmUpPeriodDurationInMinutes": 60},
        "stalled-reconciler": {"WarmUpPeriodDurationInMinutes": 180},
    }
    assert waits.keys() == {
        slug for slug, a in alarms.items() if a["TreatMissingData"] == "breaching"
    }


def test_each_alarm_says_when_it_clears_and_is_recorded_for_doctor(starter):
    assert all(each["OKActions"] == each["AlarmActions"] for each in starter.alarms().values())
    recorded = starter.parameters()["/stripe-inbox/StripeInbox/Inbox/deployment"]["alarms"]
    assert recorded.keys() == starter.alarms().keys()
    for slug, name in recorded.items():
        assert starter[name.strip("<>")] == starter.alarms()[slug]


def test_recent_failures_has_crashes_and_timeouts_in_both_of_lambdas_formats(starter):
    """Lambda's lines are written here after its documentation."""
    widgets = json.loads(text(starter["Overview"]["DashboardBody"]))["widgets"]
    [query] = [each["properties"]["query"] for each in widgets if each["type"] == "log"]
    [pattern] = re.findall(r"filter @message like /(.*)/\n", query)
    report = "REPORT RequestId: 1\tDuration: 3.00 ms\tMemory Size: 512 MB"
    failures = [
        "[ERROR] InvocationFailedError: KeyError at handlers.py:3",
        f"{report}\tStatus: timeout",
        f"{report}\tStatus: error\tError Type: Runtime.OutOfMemory",
        "2026-01-01T00:00:00.000Z 1 Task timed out after 30.03 seconds",
        "RequestId: 1 Error: Runtime exited with error: signal: killed",
        '{"log_level": "ERROR", "errorType": "InvocationFailedError"}',
        '{"type":"platform.report","record":{"status":"timeout"}}',
        '{"type":"platform.report","record":{"status":"error","errorType":"Runtime.ExitError"}}',
    ]
    others = [report, '{"type":"platform.report","record":{"status":"success"}}']
    Telemetry("inbox", failures.append).warning("dead")
    Telemetry("inbox", failures.append).error("not stored", OSError())
    Telemetry("inbox", others.append).info("processed")
    assert [line for line in failures + others if re.search(pattern, line)] == failures
