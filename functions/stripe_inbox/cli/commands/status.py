"""`stripe-inbox status`"""

from dataclasses import asdict

import typer

from stripe_inbox.cli import options
from stripe_inbox.cli.output import print_fields, print_json, print_table, say
from stripe_inbox.cli.output import status as coloured
from stripe_inbox.cli.problems import Problem, problems_of
from stripe_inbox.cli.prose import Commands, age, counted, paragraph
from stripe_inbox.cli.target import Target, find_target
from stripe_inbox.pipeline.health import MOST_GROUPED, Backlog, Health, read_health
from stripe_inbox.stores.aws import PATIENT
from stripe_inbox.values.clock import EPOCH
from stripe_inbox.values.reconciliation import RunState
from stripe_inbox.values.row import Kind
from stripe_inbox.values.views import Json, timestamp


def status(
    stack: options.Stack = None, inbox: options.InboxName = None, as_json: options.Json = False
) -> None:
    """Show delivered against completed, and what is stuck.

    The exit status is 1 when something needs a person.
    """
    target = find_target(stack, inbox)
    runtime = target.runtime
    health = read_health(runtime.reader, runtime.control, runtime.clock.now())
    dead_letters = _dead_letters(target)
    problems = list(problems_of(target, health, dead_letters, Commands(target.stack, inbox)))
    if as_json:
        print_json(_view(target, health, dead_letters, problems))
    else:
        _print_summary(target, health, dead_letters)
        _print_groups(health)
        _print_problems(problems, health)
    if problems:
        raise typer.Exit(1)


def _dead_letters(target: Target) -> int | None:
    if (url := target.deployment.dead_letter_queue_url) is None:
        return None
    sqs = target.runtime.session.client("sqs", config=PATIENT)
    reply = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["ApproximateNumberOfMessages"])
    return int(reply["Attributes"]["ApproximateNumberOfMessages"])


def _view(
    target: Target, health: Health, dead_letters: int | None, problems: list[Problem]
) -> Json:
    pauses, run = health.pauses, health.last_reconciliation
    return {
        "ok": not problems,
        "stack": target.stack,
        "inbox": target.name,
        "mode": target.mode,
        "since": timestamp(health.since),
        "delivered": health.delivered,
        "completed": health.completed,
        "open": _backlog_view(health.open, health),
        "dead": _backlog_view(health.dead, health),
        "paused": pauses.active,
        "paused_since": timestamp(None if pauses.since == EPOCH else pauses.since),
        "paused_by": pauses.by if pauses.active else None,
        "last_sweep": timestamp(health.last_sweep),
        "last_reconciliation": run and run.view(),
        "dead_letters": dead_letters,
        "problems": list(map(asdict, problems)),
    }


def _backlog_view(backlog: Backlog, health: Health) -> Json:
    return {
        "events": backlog.count(Kind.EVENT),
        "messages": backlog.count(Kind.MESSAGE),
        "oldest_age_seconds": round(backlog.oldest_age(health.at).total_seconds()),
        "groups": [
            {
                "operation": group.operation,
                "error_class": group.error_class,
                "rows": group.rows,
                "oldest_id": group.oldest.id,
            }
            for group in backlog.groups
        ],
    }


def _print_summary(target: Target, health: Health, dead_letters: int | None) -> None:
    swept = f"{age(health.at - health.last_sweep)} ago" if health.last_sweep else "never"
    print_fields(
        {
            "Inbox": f"{target.stack}/{target.name}, in {target.mode} mode",
            "Delivered": f"{counted(health.delivered, 'event')} since {health.since:%F %R}Z",
            "Completed": f"{health.completed:,} of those",
            "Open": _backlog(health.open, health),
            "Dead": _backlog(health.dead, health),
            "Dead letters": dead_letters,
            "Paused": f"YES, for {age(health.paused_for)}" if health.pauses.active else "no",
            "Paused by": health.pauses.by if health.pauses.active else None,
            "Last sweep": swept,
            "Reconciler": _reconciler(health),
        }
    )


def _backlog(backlog: Backlog, health: Health) -> str:
    if not backlog.entries:
        return "none"
    counts = (counted(count, kind) for kind in Kind if (count := backlog.count(kind)))
    return f"{' and '.join(counts)}, the oldest {age(backlog.oldest_age(health.at))} old"


def _reconciler(health: Health) -> str:
    if (run := health.last_reconciliation) is None:
        return "has not run yet"
    when = f"{age(health.at - run.at)} ago"
    if run.state is RunState.OFF:
        return f"OFF: it found no Stripe API key {when}"
    return f"{run.state} {when}: {run.checked:,} checked, {run.recovered:,} recovered"


def _print_groups(health: Health) -> None:
    backlogs = {"dead": health.dead, "open": health.open}
    rows = [
        (
            coloured(state),
            group.rows,
            group.operation or "(not run yet)",
            group.error_class,
            age(health.at - group.oldest.opened_at),
        )
        for state, backlog in backlogs.items()
        for group in backlog.groups
    ]
    if rows:
        say()
        print_table(("State", "Rows", "Operation", "Error", "Oldest"), rows)
    for state, backlog in backlogs.items():
        if len(backlog.entries) > MOST_GROUPED:
            say(f"Only the oldest {MOST_GROUPED:,} {state} rows are grouped.")


def _print_problems(problems: list[Problem], health: Health) -> None:
    for problem in problems:
        say()
        say(f"Needs a person: docs/operating/runbook.md#{problem.alarm}", "bold red")
        paragraph(problem.message, "  ")
        for command in problem.commands:
            say(f"    {command}")
    if not problems:
        say()
        if health.pauses.active:
            say("No alarm yet, but no handler runs until the inbox is resumed.", "yellow")
        else:
            say("Nothing needs a person.", "green")
