"""`stripe-inbox reconcile`: run the reconciler now, to store the events that never arrived."""

import typer
from botocore.exceptions import BotoCoreError, ClientError

from stripe_inbox._clients import PATIENT
from stripe_inbox._core.monitoring import INBOX_DIMENSION, NAMESPACE, Metric
from stripe_inbox._reconciler.progress import ReconcilerRun, RunState
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._output import note, print_fields, print_json, print_table, say, status
from stripe_inbox.cli._target import Target, find_target
from stripe_inbox.lambdas.reconciler import reconciler_of


def reconcile(
    stack: options.Stack = None,
    inbox: options.InboxName = None,
    as_json: options.Json = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
) -> None:
    """Read Stripe's events up to now, and store those that never arrived.

    It also lists the events that Stripe counts as delivered and that are not completed here.
    """
    target = find_target(stack, inbox)
    if target.runtime.settings.livemode and not dry_run:
        options.confirm(f"This runs the handlers of {target.label} on missed events.", yes=yes)
    reconciler = reconciler_of(target.runtime, target.deployment, target.manifest, dry_run=dry_run)
    run = reconciler.reconcile(scheduled=False)
    if run.recovered and not dry_run:
        _count_on_dashboard(target, run.recovered)
    if as_json:
        print_json(run.view() | {"dry_run": dry_run})
    elif run.state is not RunState.OFF:
        _print(target, run, dry_run=dry_run)
    if problems := _problems(run):
        for problem in problems:
            note(problem)
        raise typer.Exit(1)


def _count_on_dashboard(target: Target, recovered: int) -> None:
    """Send the count of recovered events to CloudWatch, for the dashboard.

    A Lambda's log lines become metrics by themselves, but a command's do not.
    """
    runtime = target.runtime
    try:
        runtime.session.client("cloudwatch", config=PATIENT).put_metric_data(
            Namespace=NAMESPACE,
            MetricData=[
                {
                    "MetricName": metric.value,
                    "Dimensions": [{"Name": INBOX_DIMENSION, "Value": runtime.settings.name}],
                    "Value": recovered,
                    "Unit": "Count",
                }
                for metric in (Metric.EVENTS_NEW, Metric.EVENTS_RECOVERED)
            ],
        )
    except (BotoCoreError, ClientError):
        note("The events are stored, but the dashboard misses them: PutMetricData failed.")


def _print(target: Target, run: ReconcilerRun, *, dry_run: bool) -> None:
    print_fields(
        {
            "Read until": None if dry_run else run.read_until,
            "Connected accounts": run.connected_accounts or None,
            "Checked": run.checked,
            "Would recover" if dry_run else "Recovered": run.recovered,
            "Delivered, not completed": run.unfinished,
        }
    )
    rows = target.runtime.reader.summaries([*run.recovered_ids, *run.unfinished_ids])
    if dry_run and run.recovered_ids:
        say()
        print_table(("Never arrived",), ([event_id] for event_id in run.recovered_ids))
    if rows:
        say()
        print_table(
            ("Id", "Type", "Came by", "At Stripe", "Here"),
            (
                (
                    row.id,
                    row.type,
                    row.came_by,
                    row.stripe_delivery,
                    status(row.state),
                )
                for row in rows
            ),
        )
    for line in run.notes:
        note(line)


def _problems(run: ReconcilerRun) -> list[str]:
    problems = []
    if run.state is RunState.OFF:
        problems.append(
            "Error: The reconciler is off, as no API key is stored. Store one with "
            "`stripe-inbox secret --api-key`, or set STRIPE_API_KEY for `stripe-inbox dev`."
        )
    if run.state is RunState.FAILED:
        problems.append(f"Error: {run.error} The next run carries on from where this one stopped.")
    if run.too_large_ids:
        problems.append(
            f"Error: Too large to store: {', '.join(run.too_large_ids)}. Handle these by hand."
        )
    if run.gap:
        problems.append(
            f"Warning: Stripe lists events for 30 days, and those from {run.gap.start:%F %R}Z to "
            f"{run.gap.end:%F %R}Z were never read. Check that span against Stripe's objects."
        )
    return problems
