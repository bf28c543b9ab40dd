"""`stripe-inbox close`: give up on dead rows or payments on purpose, or undo that."""

from contextlib import nullcontext
from typing import Annotated

import typer

from stripe_inbox._clients.interrupt import uninterrupted
from stripe_inbox._core.facts import kind_of
from stripe_inbox._core.money import money
from stripe_inbox._inbox.row import CLOSED, HistoryEntry, Row
from stripe_inbox._oncall.closing import (
    Closing,
    closing_of,
    plan_closing,
    plan_undoing,
    was_stopped,
)
from stripe_inbox._oncall.repair import (
    LONGEST_REASON,
    Repairer,
    require_closable,
    require_replayable,
)
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._output import counted, note, plain, say
from stripe_inbox.cli._repair import Job, caller, described, rows_named
from stripe_inbox.cli._target import Target, find_target
from stripe_inbox.errors import NotAllowedError, StripeInboxError

_UNDONE = "What is unfinished stays undone."
_RUNS = "What was given up will run, so first take back anything that was done by hand."


def close(
    ids: Annotated[
        list[str], typer.Argument(metavar="ID", help="Dead events or messages, or payments.")
    ],
    reason: Annotated[str, typer.Option(help="Why. It is kept, with who you are.")] = "",
    undo: Annotated[
        bool, typer.Option("--undo", help="Reopen what was closed, and replay its events.")
    ] = False,
    stack: options.Stack = None,
    inbox: options.InboxName = None,
    as_json: options.Json = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
) -> None:
    """Give up on dead rows or payments on purpose, so that the alarm clears.

    A closed row is `ignored`. What it left undone for a payment is run by no later event, replay,
    backfill or `fulfil`, until `--undo`. For keys in Postgres, `STRIPE_INBOX_POSTGRES_DSN` takes
    the place of the app's secret.
    """
    reason = plain(reason.strip())
    if not undo and not 0 < len(reason) <= LONGEST_REASON:
        raise StripeInboxError(
            f"--reason takes 1 to {LONGEST_REASON} characters. Say why the work is not needed."
        )
    target = find_target(stack, inbox)
    job = Job("reopen", "reopened", dry_run) if undo else Job("close", "closed", dry_run)
    named = list(dict.fromkeys(each.strip() for each in ids))
    of_payments = [each for each in named if kind_of(each) not in (None, "subscription")]
    plan = plan_undoing if undo else plan_closing
    closings = [plan(target.books, each) for each in of_payments]
    rows = rows_named(target, (each for each in named if each not in of_payments))
    rows += [row for closing in closings for row in closing.rows]
    job.plan({row.id: row for row in rows}.values(), _require_stopped if undo else require_closable)
    consequence = _RUNS if undo else _UNDONE
    if closings and not dry_run:
        what = counted(len(closings), "payment") + (f" and {described(rows)}" if rows else "")
        options.confirm(f"This will {job.verb} {what} in {target.label}. {consequence}", yes=yes)
    else:
        job.confirm(target, consequence, yes=yes)

    with_a_payment = {row.id for closing in closings for row in closing.rows}

    def decide(closing: Closing, by: str) -> None:
        if undo:
            closing.undo(target.books)
        else:
            _apply(target, closing, reason, by)

    def change_row(repairer: Repairer, row: Row) -> Row:
        # The keys go first: if they are out of reach, the row stays as it was, and so its alarm.
        if row.id not in with_a_payment:
            decide(closing_of(target.books, row), repairer.by)
        return repairer.replay(row) if undo else repairer.close(row, reason)

    done: list[str] = []
    verb = f"Would {job.verb}" if dry_run else job.past.capitalize()
    with job.reporting(as_json=as_json, payments=done) if rows or as_json else nullcontext():
        for closing, payment in ((each, each.payment) for each in closings if each.payment):
            with uninterrupted():
                if not dry_run:
                    decide(closing, caller(target))
                done.append(payment.id)
                if not as_json:
                    amount = money(payment.amount, payment.currency)
                    say(f"{verb} {payment.id}, of {amount}.", "bold")
        job.run(target, change_row)
    job.exit()


def _apply(target: Target, closing: Closing, reason: str, by: str) -> None:
    for key_id in closing.apply(target.books, HistoryEntry(target.books.now(), CLOSED, reason, by)):
        note(f"Warning: an event has committed {key_id}. If you did that by hand too, undo yours.")


def _require_stopped(row: Row) -> None:
    if not was_stopped(row):
        raise NotAllowedError("It is not closed, so there is nothing to undo.")
    require_replayable(row)
