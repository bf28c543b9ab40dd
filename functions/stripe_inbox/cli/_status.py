"""`stripe-inbox status`: what needs a person, and what they should run next."""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import datetime
from itertools import starmap

import typer

from stripe_inbox._clients import PATIENT
from stripe_inbox._core.clock import EPOCH, timestamp
from stripe_inbox._core.monitoring import (
    SWEEPS_UNTIL_LEFT_ON,
    SWEEPS_UNTIL_OLD,
    Alarm,
)
from stripe_inbox._inbox.overview import window_start
from stripe_inbox._inbox.row import Kind
from stripe_inbox._inbox.views import Json
from stripe_inbox._oncall.status import (
    MOST_GROUPED,
    Backlog,
    Health,
    held_operations,
    is_sweeper_silent,
    read_health,
)
from stripe_inbox._reconciler.progress import ReconcilerRun, RunState, is_silent
from stripe_inbox._verify.daily import DailyCheck
from stripe_inbox._verify.remedies import remedies
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._daily_check import summary_of, trouble_of
from stripe_inbox.cli._output import (
    Commands,
    age,
    counted,
    paragraph,
    print_fields,
    print_json,
    print_table,
    say,
)
from stripe_inbox.cli._output import status as coloured
from stripe_inbox.cli._target import Target, find_target
from stripe_inbox.cli._verify import not_checked

_EXAMPLES = 3


@dataclass(frozen=True)
class Problem:
    alarm: Alarm  # the one that fires for it
    message: str
    commands: list[str]


def problems_of(
    target: Target, health: Health, dead_letters: int | None, command: Commands
) -> Iterator[Problem]:
    """Yield everything that needs a person, with causes before their symptoms.

    A pause or a silent sweeper makes rows old, for example, so those come first.
    """
    timing, now = target.runtime.settings.timing, health.at
    sweep = timing.sweep_every
    if health.paused_for >= SWEEPS_UNTIL_LEFT_ON * sweep:
        message = f"The inbox has been paused for {age(health.paused_for)}, so no handler runs."
        yield Problem(Alarm.PAUSE_LEFT_ON, message, [command("resume")])
    if is_sweeper_silent(health.last_sweep, target.runtime.reader, timing, now):
        message = f"The sweeper {_silence(health.last_sweep, now)}, so long retries stop."
        yield Problem(Alarm.SILENT_SWEEPER, message, [_tail_log(target, "Sweeper")])
    if dead_letters:
        url = target.deployment.dead_letter_queue_url
        message = (
            f"The dead-letter queue holds {counted(dead_letters, 'message')}: the consumer crashed "
            "or could not record an outcome. No event is lost. Read its log, fix the cause, then "
            "empty the queue."
        )
        commands = [_tail_log(target, "Consumer"), f"aws sqs purge-queue --queue-url {url}"]
        yield Problem(Alarm.DEAD_LETTER_QUEUE, message, commands)
    if unstored := _messages_in(target, target.deployment.unstored_queue_url):
        message = f"EventBridge brought {counted(unstored, 'event')} that could not be stored."
        url = target.deployment.unstored_queue_url
        look = f"aws sqs receive-message --message-attribute-names All --queue-url {url}"
        yield Problem(Alarm.UNSTORED_EVENTS, message, [_tail_log(target, "Bridge"), look])
    for conflict in held_operations(target.runtime.memory, target.manifest, health).values():
        yield Problem(Alarm.HELD_OPERATION, conflict, [])

    for alarm, backlog in ((Alarm.OLD_OPEN_ROWS, health.open), (Alarm.DEAD_ROWS, health.dead)):
        for row_id, why in backlog.unreadable.items():
            yield Problem(alarm, why if row_id in why else f"{row_id}: {why}", [])

    if dead := len(health.dead.entries):
        message = f"Work is undone in {counted(dead, 'dead row')}. Fix the cause, then replay."
        replay = command("replay", "--state", "dead", "--dry-run")
        yield Problem(Alarm.DEAD_ROWS, message, [*_explain(health.dead, command), replay])
    if health.open.oldest_age(now) >= SWEEPS_UNTIL_OLD * sweep:
        message = f"The oldest open row has waited {age(health.open.oldest_age(now))}."
        oldest = command("explain", health.open.entries[0].id)
        commands = [command("resume") if health.pauses.active else oldest]
        yield Problem(Alarm.OLD_OPEN_ROWS, message, commands)
    yield from _of_reconciler(target, health.last_reconciliation, now, command)
    if health.payments:
        yield from _of_payments(target, health.payments, now, command)


def _of_payments(
    target: Target, check: DailyCheck, now: datetime, command: Commands
) -> Iterator[Problem]:
    findings = check.rejudge(target.books)  # so that what was just mended is gone
    if check.need_a_person:
        ids = ", ".join(f"{each.payment.id} ({each.state})" for each in findings[:_EXAMPLES])
        if more := findings and check.need_a_person - len(findings[:_EXAMPLES]):
            ids += f" and {more:,} more, which verify lists"
        message = f"Stripe and this inbox disagree on {counted(check.need_a_person, 'payment')}"
        oldest = min((each.payment.at for each in findings), default=target.books.cut_over)
        mends = (w for each in findings[:_EXAMPLES] for w in remedies(target.books, each))
        commands = [command("verify", "--since", f"{oldest:%FT%T}Z"), *starmap(command, mends)]
        yield Problem(Alarm.UNACCOUNTED_PAYMENTS, f"{message}: {ids or 'see verify'}.", commands)
    if check.is_stalled(now):
        why = check.error or "Each run is out of time."
        message = f"The daily check of payments has not finished for two days. {why}"
        yield Problem(Alarm.STALLED_PAYMENT_CHECK, message, [command("verify")])


def _of_reconciler(
    target: Target, run: ReconcilerRun | None, now: datetime, command: Commands
) -> Iterator[Problem]:
    reconcile = command("reconcile")
    if is_silent(run.at if run else target.runtime.reader.created_at(), now):
        silence = _silence(run.at if run else None, now)
        message = f"The reconciler {silence}, so events that never arrived are not recovered."
        yield Problem(
            Alarm.STALLED_RECONCILER, message, [_tail_log(target, "Reconciler"), reconcile]
        )
    elif run and run.trouble:
        yield Problem(
            Alarm.STALLED_RECONCILER, f"The reconciler is stalled. {run.trouble}", [reconcile]
        )

    if run and run.too_large_ids:
        message = (
            f"Stripe has events that are too large to store: {', '.join(run.too_large_ids)}. Copy "
            "each into a file, cut what the handlers do not read, and send it."
        )
        yield Problem(Alarm.EVENT_TOO_LARGE, message, [command("send", "FILE")])
    if run and run.gap:
        message = (
            f"Stripe no longer lists the events from {run.gap.start:%F %R}Z to "
            f"{run.gap.end:%F %R}Z, and the reconciler never read them. Check that span by hand."
        )
        since = f"{run.gap.start:%FT%R}Z"
        yield Problem(
            Alarm.RECONCILIATION_GAP, message, [command("events", "list", "--since", since)]
        )


def _silence(last: datetime | None, now: datetime) -> str:
    return f"has not run for {age(now - last)}" if last else "has never run"


def _explain(backlog: Backlog, command: Commands) -> list[str]:
    """An `explain` command for the oldest row of each of the largest groups."""
    ids = list(dict.fromkeys(group.oldest.id for group in backlog.groups))
    return [command("explain", row_id) for row_id in ids[:_EXAMPLES]]


def _tail_log(target: Target, function: str) -> str:
    if hint := target.deployment.log_hint:
        return f"# {hint}"
    # CloudFormation names the log group, so it has to be asked.
    logical_id = re.sub(r"[^A-Za-z0-9]", "", target.name) + f"Functions{function}Logs"
    query = f"StackResourceSummaries[?contains(LogicalResourceId,'{logical_id}')]"
    return (
        "aws logs tail --since 4h $(aws cloudformation list-stack-resources "
        f'--stack-name {target.stack} --query "{query}.PhysicalResourceId" --output text)'
    )


def status(
    stack: options.Stack = None, inbox: options.InboxName = None, as_json: options.Json = False
) -> None:
    """Show delivered against completed, and what is stuck.

    The exit status is 1 when something needs a person.
    """
    target = find_target(stack, inbox)
    runtime = target.runtime
    health = read_health(runtime.reader, runtime.control, runtime.clock.now())
    dead_letters = _messages_in(target, target.deployment.dead_letter_queue_url)
    problems = list(problems_of(target, health, dead_letters, Commands(target.stack, inbox)))
    if as_json:
        print_json(_view(target, health, dead_letters, problems))
    else:
        _print_summary(target, health, dead_letters)
        _print_groups(health)
        _print_notes(health)
        _print_problems(problems, health)
    if problems:
        raise typer.Exit(1)


def _messages_in(target: Target, url: str | None) -> int | None:
    if url is None:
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
        "since": timestamp(window_start(health.at)),
        "delivered": health.overview.delivered,
        "completed": health.overview.completed,
        "open": _backlog_view(health.open, health),
        "dead": _backlog_view(health.dead, health),
        "paused": pauses.active,
        "paused_since": timestamp(None if pauses.since == EPOCH else pauses.since),
        "paused_by": pauses.by if pauses.active else None,
        "last_sweep": timestamp(health.last_sweep),
        "last_reconciliation": run and run.view(),
        "payments": health.payments and health.payments.view(),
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
    delivered = counted(health.overview.delivered, "event")
    swept = f"{age(health.at - health.last_sweep)} ago" if health.last_sweep else "never"
    print_fields(
        {
            "Inbox": f"{target.stack}/{target.name}, in {target.mode} mode",
            "Delivered": f"{delivered} since {window_start(health.at):%F %R}Z",
            "Completed": f"{health.overview.completed:,} of those",
            "Open": _backlog(health.open, health),
            "Dead": _backlog(health.dead, health),
            "Dead letters": dead_letters,
            "Paused": f"YES, for {age(health.paused_for)}" if health.pauses.active else "no",
            "Paused by": health.pauses.by if health.pauses.active else None,
            "Last sweep": swept,
            "Reconciler": _reconciler(health),
            "Payments": summary_of(health.payments, health.at),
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


def _print_notes(health: Health) -> None:
    """What the scheduled checks do not cover. No alarm goes off for these."""
    run, check = health.last_reconciliation, health.payments
    unread = check.not_checked if check and not check.off else {}
    for line in [*(run.notes if run else ()), *not_checked(unread)]:
        say()
        say(line, "yellow")


def _print_problems(problems: list[Problem], health: Health) -> None:
    for problem in problems:
        say()
        say(f"Needs a person: {problem.alarm.runbook}", "bold red")
        paragraph(problem.message, "  ")
        for command in problem.commands:
            say(f"    {command}")
    if not problems:
        say()
        if health.pauses.active:
            say("No alarm yet, but no handler runs until the inbox is resumed.", "yellow")
        elif health.payments and trouble_of(health.payments, health.at):
            say("No alarm yet, but payments are not being checked against Stripe.", "yellow")
        else:
            say("Nothing needs a person.", "green")
