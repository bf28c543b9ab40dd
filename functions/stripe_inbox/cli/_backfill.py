"""`stripe-inbox backfill`: run an operation for Stripe's objects, or correct past grants."""

from datetime import timedelta
from typing import Annotated

import typer

from stripe_inbox._core.clock import EPOCH
from stripe_inbox._inbox.search import InvalidQueryError
from stripe_inbox._reconciler.payments.backfill import Backfill, Decision
from stripe_inbox._reconciler.payments.correcting import Correcting, job_for
from stripe_inbox._reconciler.payments.listing import REACH, Span
from stripe_inbox._reconciler.payments.totals import Totals
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._corrections import print_outcome, print_plan, view
from stripe_inbox.cli._output import Commands, counted, note, paragraph, print_json, say
from stripe_inbox.cli._target import Target, find_target
from stripe_inbox.cli._verify import not_checked, print_totals, reading_bar

_WHY_LEFT_OUT = {
    Decision.BEFORE_CUT_OVER: "from before the cut-over, which an earlier system may have handled. "
    "If it did not, or its keys are imported, add --before-cut-over.",
    Decision.CLOSED: "that a person has closed.",
    Decision.ERASED: "whose row was erased.",
    Decision.TOO_LARGE: "too large to store, which `stripe-inbox verify` names.",
    Decision.NEEDS_PERMISSION: "with credit notes that the API key may not read. Give it that "
    "permission, and run this again.",
}


def backfill(
    operation: Annotated[
        str, typer.Option(metavar="NAME", help="A grants, track-subscriptions, or an operation.")
    ],
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="ID", help="Only these objects of Stripe's.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Paid from then: 7d, or a time (UTC).")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Paid before then.")] = None,
    before_cut_over: Annotated[
        bool, typer.Option("--before-cut-over", help="Also what an earlier system may have done.")
    ] = False,
    adopt: Annotated[
        bool,
        typer.Option("--adopt", help="Write ledgers for what an earlier system granted."),
    ] = False,
    regrant: Annotated[
        bool,
        typer.Option("--regrant", help="Value payments again, and apply the difference."),
    ] = False,
    reach_back: options.Reach = REACH.days,
    rate: options.Rate = 20,
    stack: options.Stack = None,
    inbox: options.InboxName = None,
    as_json: options.Json = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
) -> None:
    """Run one operation for Stripe's objects of any age, whether or not their events came.

    Nothing that has committed runs again, so it is safe to interrupt and to repeat.
    """
    if ids and (since is not None or until is not None):
        raise InvalidQueryError("Give ids, or --since and --until, but not both.")
    target = find_target(stack, inbox)
    start, end = options.times(target.books.now(), since, until)
    span = Span(start or EPOCH, end, timedelta(days=reach_back))
    named = list(dict.fromkeys(each.strip() for each in ids or ()))
    job = job_for(
        target.books,
        operation,
        named,
        span,
        before_cut_over=before_cut_over,
        adopt=adopt,
        regrant=regrant,
    )
    command = Commands(target.stack, inbox)

    def run(totals: Totals, *, dry_run: bool) -> None:
        verb, now = "Reading" if dry_run else "Backfilling", target.books.now()
        with reading_bar(verb, start or target.books.cut_over, end or now) as advance:
            job.run(totals, dry_run=dry_run, per_second=rate, progress=advance)

    totals = Totals()
    if dry_run or not yes:
        run(totals, dry_run=True)
        if not dry_run and (planned := totals.count(Decision.RUN)):
            if not as_json:
                print_totals(totals, "To do")
                say()
                if isinstance(job, Correcting):
                    print_plan(job, totals, command)
            what = f"This will {_work(job, planned)} in {target.label}."
            options.confirm(what, yes=False)
            yes = True
        elif not dry_run and isinstance(job, Correcting) and job.tally.dead:
            events = counted(len(job.tally.dead), "dead event")
            options.confirm(f"This will replay {events} in {target.label}.", yes=False)
            yes = True
    is_complete, not_read = False, job.not_read if isinstance(job, Backfill) else {}
    try:
        if yes and not dry_run:
            run(totals := Totals(), dry_run=False)
        is_complete = True
    finally:  # also after Ctrl-C, or an error from AWS or Stripe
        if is_complete or totals.count():
            if as_json:
                outcome = {"totals": totals.view(), "not_checked": not_read}
                outcome |= view(job) if isinstance(job, Correcting) else {}
                print_json({"dry_run": dry_run, "complete": is_complete} | outcome)
            else:
                _print(target, job, totals, command, dry_run, is_complete)
    for why in dict.fromkeys(job.judge.unread_keys.values() if isinstance(job, Backfill) else ()):
        note(f"The keys could not be read, so some of these may be done, and will not run. {why}")
    for line in not_checked(not_read):
        note(line)
    if totals.count(Decision.TOO_LARGE, Decision.NEEDS_PERMISSION):
        raise typer.Exit(1)


def _work(job: Backfill | Correcting, count: int) -> str:
    if isinstance(job, Correcting):
        return f"{job.correction} {counted(count, 'payment')} of {job.operation}"
    return f"run {job.operation} for {counted(count, 'object')}"


def _print(
    target: Target,
    job: Backfill | Correcting,
    totals: Totals,
    command: Commands,
    dry_run: bool,
    is_complete: bool,
) -> None:
    print_totals(totals, "To do" if dry_run else "Outcome")
    say()
    queued = totals.count(Decision.RUN)
    if isinstance(job, Correcting):
        say(f"{'Would' if dry_run else 'Queued to'} {_work(job, queued)}.", "bold")
        (print_plan if dry_run else print_outcome)(job, totals, command)
    else:
        verb = "Would run" if dry_run else "Queued"
        say(f"{verb} {job.operation} for {counted(queued, 'object')}.", "bold")
        for decision, why in _WHY_LEFT_OUT.items():
            if count := totals.count(decision):
                paragraph(f"Left out {counted(count, 'object')} {why}")
    if not is_complete:
        say("It stopped early. Run the same command again to go on.", "bold red")
    elif queued and not dry_run:
        if target.runtime.control.pauses().active:
            say("The inbox is paused, so nothing runs until it is resumed.", "yellow")
        say(f"Consumers do the work. To see how it went: {command('status')}")
