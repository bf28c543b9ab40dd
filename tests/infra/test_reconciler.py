from datetime import date, datetime, timedelta, timezone

import pytest

from stripe_inbox.errors import ConfigurationError
from tests.infra.stacks import add_inbox, short, synthesize, text
from tests.infra.test_permissions import LOGS, READ_SECRET, table

pytestmark = pytest.mark.slow


def test_it_runs_hourly_and_not_before_the_parameters_exist(starter):
    [rule] = [
        each
        for name, each in starter.resources("Events::Rule").items()
        if short(name) == "FunctionsReconcilerSchedule"
    ]
    assert rule["Properties"]["ScheduleExpression"] == "rate(1 hour)"
    assert text(rule["Properties"]["Targets"][0]["Arn"]) == "<FunctionsReconciler>"
    assert set(map(short, rule["DependsOn"])) == {"AppParameter", "DeploymentParameter"}


def test_its_role(starter):
    arn = "arn:<AWS::Partition>:ssm:<AWS::Region>:<AWS::AccountId>:parameter"
    assert starter.grants("Reconciler") == {
        "<FunctionsReconcilerLogs>": LOGS,
        "<TablesInbox>": table("DescribeTable", "BatchGetItem", "PutItem", "UpdateItem"),
        "<TablesInbox>/index/by-lane": table("Query"),
        "<TablesInbox>/index/by-object": table("Query"),
        "<TablesInbox>/index/by-time": table("Query"),
        "<TablesInbox>/index/by-type": table("Query"),
        "<TablesAppsubscriptionstates>": table("BatchGetItem"),
        "<TablesKeys>": table("BatchGetItem"),
        "<TablesControl>": table("GetItem", "BatchGetItem", "PutItem"),
        "<SecretsApiKey>": READ_SECRET,
        **{arn + name: {"ssm:GetParameter"} for name in starter.parameters()},
    }


def test_three_silent_or_failed_hours_are_an_alarm(starter):
    stalled = starter.alarms()["stalled-reconciler"]
    assert (stalled["Period"], stalled["EvaluationPeriods"]) == (300, 36)
    assert (stalled["ComparisonOperator"], stalled["Threshold"]) == ("LessThanThreshold", 1)
    assert (stalled["Statistic"], stalled["TreatMissingData"]) == ("Maximum", "breaching")


def test_the_cut_over_reaches_the_reconciler_and_the_commands_in_utc(starter):
    template = synthesize(
        reconcile_since=datetime(2026, 3, 1, 10, tzinfo=timezone(timedelta(hours=1)))
    )
    recorded = template.parameters()["/stripe-inbox/StripeInbox/Inbox/deployment"]["settings"]
    for settings in (template.settings("Reconciler"), recorded):
        assert settings["reconcile_since"] == "2026-03-01T09:00:00+00:00"
    assert "reconcile_since" not in starter.settings("Reconciler")


@pytest.mark.parametrize("given", ["2026-03-01", "yesterday", date(2026, 3, 1), 1772355600])
def test_a_cut_over_without_a_zone_is_refused(given):
    with pytest.raises(ConfigurationError, match=r"reconcile_since is .*with its zone"):
        add_inbox(reconcile_since=given)
