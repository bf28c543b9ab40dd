"""`stripe-inbox explain`: tell, in order, what happened to a customer, a payment or an event."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Annotated

import typer

from stripe_inbox._clients.stripe_reads import StripeReads
from stripe_inbox._core.clock import timestamp
from stripe_inbox._core.envelope import id_of
from stripe_inbox._inbox import views
from stripe_inbox._inbox.row import Kind, Row, State
from stripe_inbox._inbox.search import MAX_LIMIT, Page, Position, Query
from stripe_inbox._keys.dynamodb import DynamoKeys
from stripe_inbox._oncall.statements import StatementReader
from stripe_inbox._oncall.timeline import Timeline, TimelineReader, state_name
from stripe_inbox._payments.objects import CHARGE, INTENT, PaymentObjects
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._output import Commands, counted, paragraph, print_json, say, status
from stripe_inbox.cli._statement import print_statement, statement_view
from stripe_inbox.cli._target import Target, find_target
from stripe_inbox.errors import StripeInboxError

_TIME_COLUMN = " " * 12
_LONGEST_DETAIL = 2000  # a result can be 64 KB


def explain(
    subject: Annotated[
        str,
        typer.Argument(
            metavar="ID", help="A customer, an owner, an object, an event or a message."
        ),
    ],
    limit: Annotated[int, typer.Option(min=1, max=MAX_LIMIT, help="How many events.")] = 20,
    cursor: Annotated[str | None, typer.Option(help="Go on to older events.")] = None,
    stack: options.Stack = None,
    inbox: options.InboxName = None,
    as_json: options.Json = False,
) -> None:
    """Tell what happened to a customer, an owner, an object or an event.

    Any part of a payment shows the purchase and all that followed, and the payment's statement.
    """
    after = Position.from_cursor(cursor) if cursor else None
    target = find_target(stack, inbox)
    subject = target.search.as_meant(subject)
    found_as, page = _find(target, subject, limit, after)
    reader = TimelineReader(target.search, DynamoKeys(target.runtime.inbox), target.manifest)
    timelines = [reader.timeline_of(row) for row in reversed(page.rows)]
    ledgers = StatementReader(target.subjects)
    statements = ledgers.statements_for(page.rows)[::-1]
    restated = ledgers.in_stripes_order(each.row for each in timelines)
    told = [replace(each, row=row) for each, row in zip(timelines, restated, strict=True)]
    notes = [
        f"{row.id} is dead, but {name} did take effect: {twin or 'an imported key'} has its key."
        for row in page.rows
        for name, twin in target.subjects.twins_of(row).items()
    ]
    if as_json:
        about = {"id": subject, "found_as": found_as, "notes": notes}
        events, accounts = list(map(_view, timelines, told)), list(map(statement_view, statements))
        print_json(about | {"statements": accounts, "events": events, "next": page.cursor})
        return

    command = Commands(target.stack, inbox)
    for timeline in told:
        _print(timeline, command)
        say()
    for statement in statements:
        print_statement(statement, target.runtime.clock.now())
        say()
    if found_as not in tuple(Kind):
        unfinished = sum(
            not row.state.is_finished for s in timelines for row in (s.row, *s.messages)
        )
        outcome = f"{counted(unfinished, 'row')} unfinished" if unfinished else "all finished"
        latest = "shown" if page.cursor or cursor else "in all"
        paragraph(
            f"{subject}: {counted(len(timelines), 'event')} {latest}, {outcome}.", style="bold"
        )
    for each in notes:
        paragraph(each)
    if page.cursor:
        say("For older events:")
        say(f"  {command('explain', subject, '--cursor', page.cursor)}")


def _find(target: Target, subject: str, limit: int, after: Position | None) -> tuple[str, Page]:
    search = target.search
    if row := search.find(subject):
        sender = search.find(row.object_id or "") if row.kind is Kind.MESSAGE else None
        return row.kind.value, Page([sender or row], None)
    for each in chain([subject], other_ids(target, subject)):
        if kind := target.subjects.found_as(each):
            return kind, target.subjects.page(each, kind, Query(limit=limit, after=after))
    raise StripeInboxError(
        f"There is nothing about {subject} in {target.label}. No event for it arrived, or all have "
        "expired."
    )


def other_ids(target: Target, subject: str) -> Iterator[str]:
    """For a charge's or payment intent's id, ask Stripe for the other ids of its payment.

    It may be that no event named the id itself, so that the rows are filed only under the others.
    """
    kind = {"ch_": CHARGE, "py_": CHARGE, "pi_": INTENT}.get(subject[:3])
    if kind is None:
        return
    stripe = StripeReads(target.runtime.stripe)
    with suppress(StripeInboxError):
        found = stripe.fetch(kind, subject) if kind == CHARGE else {"id": subject, "object": kind}
        payment = PaymentObjects(stripe, found)
        yield payment.intent_id or ""
        yield payment.invoice_id or ""
        yield id_of(payment.session) or ""


def _view(stored: Timeline, told: Timeline) -> views.Json:
    entries = [
        {"at": timestamp(entry.at), "what": entry.what, "details": entry.details}
        for entry in told.entries
    ]
    return views.detail_view(stored.row, stored.messages) | {"timeline": entries}


def _print(timeline: Timeline, command: Commands) -> None:
    row, day = timeline.row, None
    paragraph(f"{row.id}  {row.type}  {state_name(row)}", style=f"bold {status(row.state).style}")
    if about := [each for each in dict.fromkeys((row.object_id, row.customer, row.owner)) if each]:
        paragraph(", of ".join(about), "  about ")
    for entry in timeline.entries:
        if entry.at.date() != day:
            day = entry.at.date()
            say(f"  {day} (UTC)", "dim")
        paragraph(entry.what, f"  {entry.at:%H:%M:%S}  ")
        for detail in entry.details:
            if len(detail) > _LONGEST_DETAIL:
                detail = f"{detail[:_LONGEST_DETAIL]}... (--json has the rest)"
            paragraph(detail, _TIME_COLUMN + "  ")
    for each in (row, *timeline.messages):
        _print_outlook(each, command)


def _print_outlook(row: Row, command: Commands) -> None:
    which = f"The message to {row.type}" if row.kind is Kind.MESSAGE else "It"
    if row.state is State.DEAD:
        paragraph(f"{which} is dead. Fix the cause and replay it, or give it up:", "  ", "bold")
        say(f"    {command('replay', row.id)}")
        say(f"    {command('close', row.id, '--reason', 'WHY')}")
    elif row.state is State.RETRYING and row.not_before:
        when = f"{row.not_before:%Y-%m-%d %H:%M:%S}Z"
        paragraph(f"{which} is due for attempt {row.attempts + 1} at {when}.", "  ", "bold")
    elif row.state is State.PROCESSING:
        paragraph(f"{which} is with a worker, on attempt {row.attempts}.", "  ", "bold")
    elif row.state is State.RECEIVED:
        paragraph(f"{which} is waiting for a consumer. If that lasts:", "  ", "bold")
        say(f"    {command('status')}")
