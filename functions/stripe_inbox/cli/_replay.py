"""`stripe-inbox replay`: run stored events or messages again, by id or by filter."""

from typing import Annotated

import typer

from stripe_inbox._core.clock import SystemClock
from stripe_inbox._inbox.row import Kind, Row
from stripe_inbox._inbox.search import STATES, InvalidQueryError, Query
from stripe_inbox._oncall.repair import Repairer, require_replayable
from stripe_inbox._oncall.selection import Filters, is_sent
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._output import Commands, counted, paragraph, say
from stripe_inbox.cli._repair import Job, rows_named
from stripe_inbox.cli._target import Target, find_target

_SENT = "Already sent. To send again, add --resend."
_CLOSED = "Closed on purpose, perhaps after doing the work by hand. See `close --undo`."


def replay(
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="ID", help="Events or messages.")
    ] = None,
    state: Annotated[str | None, typer.Option(help=f"One of {', '.join(STATES)}.")] = None,
    event_type: Annotated[
        str | None, typer.Option("--type", help="An event type, a pattern, or a sender.")
    ] = None,
    operation: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Rows that this operation or sender has yet to do."),
    ] = None,
    customer: Annotated[str | None, typer.Option(metavar="ID", help="One customer's.")] = None,
    owner: Annotated[str | None, typer.Option(metavar="ID", help="One user's events.")] = None,
    object_id: Annotated[
        str | None, typer.Option("--object", metavar="ID", help="Those about one object.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Received from then: 2h, or a time (UTC).")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Received before then.")] = None,
    kind: Annotated[Kind | None, typer.Option(show_default="both", help="Only one kind.")] = None,
    resend: Annotated[
        bool, typer.Option("--resend", help="Let filters take messages that were already sent.")
    ] = False,
    rate: options.Rate = 20,
    stack: options.Stack = None,
    inbox: options.InboxName = None,
    as_json: options.Json = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
) -> None:
    """Run events or messages again, by id or by filter.

    An operation that has committed never runs again. All the others do, with the code that is
    deployed now, and with a new deadline.
    """
    filters = _filters(
        kind,
        state=state,
        type=event_type,
        operation=operation,
        customer=customer,
        owner=owner,
        object=object_id,
        since=since,
        until=until,
    )
    if ids and (filters or kind):
        raise InvalidQueryError("Give ids or filters, not both.")
    if not ids and not filters:
        raise InvalidQueryError("Say what to replay: an id, or a filter such as --state dead.")

    target, job = find_target(stack, inbox), Job("replay", "replayed", dry_run)
    rows = (
        _matching(target, filters, job, resend=resend) if filters else rows_named(target, ids or [])
    )
    job.plan(rows, require_replayable)
    warnings = _warnings(job.planned, paused=target.runtime.control.pauses().active)
    job.confirm(target, " ".join(["No committed operation runs again.", *warnings]), yes=yes)
    with job.reporting(as_json=as_json, warnings=warnings):
        job.run(target, Repairer.replay, rate)
    if not as_json:
        for warning in warnings:
            say()
            paragraph(warning, style="yellow")
        if job.changed:
            watch = ("explain", job.changed[0].id) if len(job.changed) == 1 else ("status",)
            say()
            say("Consumers do the work. To see how it went:")
            say(f"  {Commands(target.stack, inbox)(*watch)}")
    job.exit()


def _filters(kind: Kind | None, **texts: str | None) -> Filters | None:
    given = {name: text for name, text in texts.items() if text is not None}
    if not given:
        return None
    for name, text in given.items():
        if not text.strip():  # likely an unset shell variable, and no filter would mean every row
            raise InvalidQueryError(f"--{name} is empty. Give it a value, or leave it out.")
    operation = given.pop("operation", "").strip() or None
    query = Query.parse(SystemClock().now(), **given)
    return Filters(query, (kind,) if kind else tuple(Kind), operation)


def _matching(target: Target, filters: Filters, job: Job, *, resend: bool) -> list[Row]:
    rows = filters.select(target.search, target.manifest)
    names = [*target.manifest.operations, *target.manifest.senders]
    if not rows and filters.operation not in (None, *names):
        raise InvalidQueryError(
            f"The app has no {filters.operation}, and no row waits for it. "
            f"It has: {', '.join(names) or 'no handlers'}."
        )
    for row in rows:
        if row.is_closed:
            job.left_out[row.id] = _CLOSED
        elif is_sent(row) and not resend:
            job.left_out[row.id] = _SENT
    return [row for row in rows if row.id not in job.left_out]


def _warnings(rows: list[Row], *, paused: bool) -> list[str]:
    warnings = []
    if sent := sum(map(is_sent, rows)):
        warnings.append(
            f"This repeats {counted(sent, 'message')} already sent. Only a receiver that still "
            "remembers the idempotency key will drop the copy."
        )
    if closed := sum(row.is_closed for row in rows):
        warnings.append(
            f"This reopens {counted(closed, 'row')} closed on purpose. A payment stays closed "
            "until `close --undo`. Other work that was done by hand instead is done twice."
        )
    if rows and paused:
        warnings.append("The inbox is paused, so nothing runs until it is resumed.")
    return warnings
