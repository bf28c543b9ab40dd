"""`stripe-inbox events list` and `events show`: search the inbox's rows, or look at one."""

import json
import sys
from typing import Annotated

import typer

from stripe_inbox._core.clock import SystemClock
from stripe_inbox._inbox import payload, views
from stripe_inbox._inbox.row import Kind, OperationRecord, Outcome, Row, State
from stripe_inbox._inbox.search import DEFAULT_LIMIT, MAX_LIMIT, STATES, Query
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._output import note, plain, print_fields, print_json, print_table, say, status
from stripe_inbox.cli._target import find_target
from stripe_inbox.errors import StripeInboxError

app = typer.Typer(name="events", help="List events, or look at one.", no_args_is_help=True)


@app.command("list")
def list_events(
    state: Annotated[str | None, typer.Option(help=f"One of {', '.join(STATES)}.")] = None,
    event_type: Annotated[
        str | None, typer.Option("--type", help="An event type, or a pattern such as `invoice.*`.")
    ] = None,
    object_id: Annotated[
        str | None, typer.Option("--object", metavar="ID", help="The object that it is about.")
    ] = None,
    customer: Annotated[str | None, typer.Option(metavar="ID", help="Its customer.")] = None,
    owner: Annotated[
        str | None, typer.Option(metavar="ID", help="Your own id for the user.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="An age such as 2h, or a date or time (UTC).")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Received before then.")] = None,
    kind: Annotated[str, typer.Option(help="`message` lists the outbox instead.")] = "event",
    limit: Annotated[int, typer.Option(help=f"At most {MAX_LIMIT}.")] = DEFAULT_LIMIT,
    cursor: Annotated[str | None, typer.Option(help="Go on from an earlier page.")] = None,
    stack: options.Stack = None,
    inbox: options.InboxName = None,
    as_json: options.Json = False,
) -> None:
    """List events, newest first."""
    query = Query.parse(
        SystemClock().now(),
        state=state,
        type=event_type,
        object=object_id,
        customer=customer,
        owner=owner,
        since=since,
        until=until,
        kind=kind,
        limit=str(limit),
        cursor=cursor,
    )
    page = find_target(stack, inbox).search.page(query)
    if as_json:
        print_json(views.page_view(page.rows, page.cursor))
        return
    if page.rows:
        _print_rows(page.rows, query.kind)
    else:
        note(f"No {'older ' if cursor else ''}{query.kind}s match.")
    if page.cursor:
        note(f"For older rows, add --cursor {page.cursor}")


@app.command()
def show(
    row_id: Annotated[str, typer.Argument(metavar="ID", help="An event's or a message's id.")],
    with_payload: Annotated[
        bool, typer.Option("--payload", help="Print the stored body. With --json, include it.")
    ] = False,
    stack: options.Stack = None,
    inbox: options.InboxName = None,
    as_json: options.Json = False,
) -> None:
    """Show one event: its state, operations, errors and messages."""
    target = find_target(stack, inbox)
    row = target.row(row_id)
    body = payload.decompress(row.body) if with_payload and row.body else None
    if as_json:
        view = views.detail_view(row, target.search.messages_of(row.id))
        print_json(view | {"payload": body and json.loads(body)} if with_payload else view)
    elif not with_payload:
        _print_detail(row, target.search.messages_of(row.id))
    elif body is None:
        raise StripeInboxError(f"The payload of {row.id} was erased. Leave out --payload.")
    elif sys.stdout.isatty():
        for line in body.decode(errors="replace").replace("\r\n", "\n").split("\n"):
            print(plain(line.expandtabs(2)))
    else:
        sys.stdout.buffer.write(body)  # byte for byte


def _print_rows(rows: list[Row], kind: Kind) -> None:
    what, about = ("Type", "Customer") if kind is Kind.EVENT else ("Sender", "Event")
    print_table(
        ("Received", "Id", what, about, "State", "Error"),
        (
            (
                row.received_at,
                row.id,
                row.type,
                row.customer if kind is Kind.EVENT else row.object_id,
                status(row.state),
                row.error and row.error.error_class,
            )
            for row in rows
        ),
    )


def _print_detail(row: Row, messages: list[Row]) -> None:
    is_event = row.kind is Kind.EVENT
    print_fields(
        {
            "Id": row.id,
            "Type" if is_event else "Sender": row.type,
            "Object" if is_event else "Event": row.object_id,
            "Customer": row.customer,
            "Owner": row.owner,
            "State": status(row.state),
            "Received": row.received_at,
            "Came by": row.came_by,
            "Signed with": row.secret,
            "Deliveries": row.deliveries if is_event else None,
            "Attempts": row.attempts,
            "Next attempt": row.not_before if row.state is State.RETRYING else None,
            "Finished": row.finished_at,
            "Error": row.error and row.error.summary,
        }
    )
    for frame in (row.error and row.error.stack) or ():
        say(f"  {frame}")
    if records := [each for each in row.operations.values() if each.outcome is not Outcome.WAITING]:
        say()
        print_table(
            ("Operation", "Key", "Outcome", "Detail"),
            ((each.name, each.key, status(each.outcome), _detail(each)) for each in records),
        )
    if row.history:
        say()
        print_table(
            ("When", "What", "Detail", "By"),
            ((each.at, status(each.what), each.detail, each.by) for each in row.history),
        )
    if messages:
        say()
        _print_rows(messages, Kind.MESSAGE)


def _detail(record: OperationRecord) -> str | None:
    if record.error:
        return record.error.error_class
    if record.winner:
        return f"committed by {record.winner}"
    return record.reason or record.result
