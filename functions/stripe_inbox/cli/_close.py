"""`stripe-inbox close`"""

from contextlib import nullcontext
from typing import Annotated

import typer

from stripe_inbox._clients.interrupt import uninterrupted
from stripe_inbox._core.facts import kind_of
from stripe_inbox._core.money import money
from stripe_inbox._inbox.row import CLOSED, HistoryEntry, Row
from stripe_inbox._oncall.closing import payment_given_up, plan_closing
from stripe_inbox._oncall.repair import LONGEST_REASON, Repairer, require_closable
from stripe_inbox._reconciler.payments.closed import ClosedPayments
from stripe_inbox._reconciler.payments.payment import StripePayment
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._output import counted, plain, say
from stripe_inbox.cli._repair import Job, caller, described, rows_named
from stripe_inbox.cli._target import find_target
from stripe_inbox.errors import StripeInboxError

_UNDONE = "What is unfinished stays undone."


def close(
    ids: Annotated[
        list[str], typer.Argument(metavar="ID", help="Dead events or messages, or payments.")
    ],
    reason: Annotated[str, typer.Option(help="Why. It is kept, with who you are.")],
    stack: options.Stack = None,
    inbox: options.InboxName = None,
    as_json: options.Json = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
) -> None:
    """Give up on dead rows or payments on purpose, so that the alarm clears.

    A closed row is `ignored`. Its unfinished operations do not run, and their keys stay unused. A
    closed payment is `skipped` for ever, and neither backfill nor `fulfil` runs it.
    """
    reason = plain(reason.strip())
    if not 0 < len(reason) <= LONGEST_REASON:
        raise StripeInboxError(
            f"--reason takes 1 to {LONGEST_REASON} characters. Say why the work is not needed."
        )
    target, job = find_target(stack, inbox), Job("close", "closed", dry_run)
    named = list(dict.fromkeys(each.strip() for each in ids))
    of_payments = [each for each in named if kind_of(each) not in (None, "subscription")]
    closings = [plan_closing(target.books, each) for each in of_payments]
    rows = rows_named(target, (each for each in named if each not in of_payments))
    rows += [row for closing in closings for row in closing.dead_rows]
    job.plan({row.id: row for row in rows}.values(), require_closable)
    payments = [closing.payment for closing in closings]
    if payments and not dry_run:
        what = counted(len(payments), "payment") + (f" and {described(rows)}" if rows else "")
        options.confirm(f"This will close {what} in {target.label}, for ever. {_UNDONE}", yes=yes)
    else:
        job.confirm(target, _UNDONE, yes=yes)

    def close_payment(payment: StripePayment, by: str) -> None:
        entry = HistoryEntry(target.books.now(), CLOSED, reason, by)
        ClosedPayments(target.runtime.control).close(payment.ids.values(), entry)

    def close_row(repairer: Repairer, row: Row) -> Row:
        closed = repairer.close(row, reason)
        if payment := payment_given_up(target.books, closed):
            close_payment(payment, repairer.by)
        return closed

    closed: list[str] = []
    report = job.reporting(as_json=as_json, payments=closed) if rows or as_json else nullcontext()
    with report:
        for payment in payments:
            with uninterrupted():
                if not dry_run:
                    close_payment(payment, caller(target))
                closed.append(payment.id)
                if not as_json:
                    verb = "Would close" if dry_run else "Closed"
                    say(
                        f"{verb} {payment.id}, of {money(payment.amount, payment.currency)}.",
                        "bold",
                    )
        if rows:
            job.run(target, close_row)
    job.exit()
