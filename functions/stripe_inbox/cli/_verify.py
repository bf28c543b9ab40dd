"""`stripe-inbox verify`: check that each payment, refund and dispute at Stripe took effect."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from stripe_inbox._core.facts import Json
from stripe_inbox._core.money import in_major_units, money
from stripe_inbox._reconciler.payments.listing import REACH
from stripe_inbox._reconciler.payments.payment import Finding, StripePayment
from stripe_inbox._reconciler.payments.totals import Totals
from stripe_inbox._verify.verify import Report, figure_names, view_of
from stripe_inbox._verify.verify import verify as run
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._output import (
    Commands,
    counted,
    note,
    paragraph,
    print_fields,
    print_table,
    say,
    status,
)
from stripe_inbox.cli._payment_lists import print_with_payments, read_list, write_csv
from stripe_inbox.cli._target import Target, find_target

_MOST_PRINTED = 200
_MONEY = ("paid", "returned")  # the other figures are credits
_COLUMNS = (
    *("id", "object", "customer", "owner", "amount", "currency", "at", "state", "reason"),
    *("operations", "decimal_amount", "commands", "steps"),
)


def verify(
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            show_default="the cut-over or 30 days ago, whichever is later",
            help="Paid from then: 7d, or a date or time (UTC).",
        ),
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Paid before then.")] = None,
    operation: Annotated[
        str | None, typer.Option(metavar="NAME", help="Judge by this operation alone.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="List every payment, not only those that need a person.")
    ] = False,
    csv_file: Annotated[
        Path | None, typer.Option("--csv", metavar="FILE", help="Also write the list to this file.")
    ] = None,
    reach_back: options.Reach = REACH.days,
    stack: options.Stack = None,
    inbox: options.InboxName = None,
    as_json: options.Json = False,
) -> None:
    """Check that everything paid, refunded or lost at Stripe took effect.

    The exit status is 1 if a payment needs a person, or if Stripe could not be read to the end.
    """
    target = find_target(stack, inbox)
    books, command = target.books, Commands(target.stack, inbox)
    start, end = options.times(books.now(), since, until)
    if csv_file:
        csv_file.open("a").close()  # a bad path is refused now, and not after the reading
    with TemporaryFile("w+") as listed:  # there may be too many to hold
        with reading_bar("Verifying", start or books.cut_over, end or books.now()) as advance:

            def take(finding: Finding) -> None:
                advance(finding.payment)
                if everything or finding.needs_a_person:
                    print(json.dumps(view_of(books, finding, command)), file=listed)

            reach = timedelta(days=reach_back)
            report = run(books, take, since=start, until=end, reach=reach, operation=operation)
        if csv_file:
            columns = [*_COLUMNS, *figure_names(books.app)]
            write_csv(csv_file, columns, map(_cells, read_list(listed)))
        if as_json:
            print_with_payments(report.view(books.app), read_list(listed))
        else:
            _print(target, report, read_list(listed), command)
    errors = (f"Error: {error}" for error in report.errors)
    for line in [*report.notes, *not_checked(report.not_checked), *errors]:
        note(line)
    if not report.ok:
        raise typer.Exit(1)


@contextmanager
def reading_bar(
    verb: str, since: datetime, until: datetime
) -> Iterator[Callable[[StripePayment], None]]:
    """Show a progress bar, and yield the function that advances it by one payment.

    Stripe does not say how long a list is. It comes newest first, so progress is measured by time.
    """
    console, whole = Console(stderr=True), max((until - since).total_seconds(), 1)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task, seen = bar.add_task(verb, total=whole), 0

        def advance(payment: StripePayment) -> None:
            nonlocal seen
            seen += 1
            done = min((until - payment.at).total_seconds(), whole * 0.99)
            bar.update(task, completed=done, description=f"{verb} {payment.fact.object}s: {seen:,}")

        yield advance


def not_checked(reasons: Mapping[str, str]) -> list[str]:
    """A line for each kind of object that the API key may not list."""
    return [f"Not checked: {kind.replace('_', ' ')}s. {why}" for kind, why in reasons.items()]


def print_totals(totals: Totals, heading: str) -> None:
    rows = [
        (
            each.object,
            status(each.state.replace("_", " ")),
            f"{each.payments:,}",
            money(each.amount, each.currency),
        )
        for each in totals
    ]
    if rows:
        say()
        print_table(("Object", heading, "Count", "Amount"), rows, right=("Count", "Amount"))


def _cells(payment: Json) -> Json:
    known = (name for name in _MONEY if payment[name] is not None)
    return payment | {
        **{name: in_major_units(payment[name], payment["currency"]) for name in known},
        "operations": "; ".join(map(_operation, payment["operations"])),
        "decimal_amount": in_major_units(payment["amount"], payment["currency"]),
        "commands": "; ".join(payment["commands"]),
        "steps": " ".join(payment["steps"]),
    }


def _operation(effect: Json) -> str:
    result = "" if effect["result"] is None else f" {json.dumps(effect['result'])}"
    return f"{effect['name']}: {effect['state']}{result}"


def _print(target: Target, report: Report, payments: Iterator[Json], command: Commands) -> None:
    view, span = report.view(target.manifest), report.span
    judged = (f"{kind}s by {', '.join(names)}" for kind, names in view["judged_by"].items())
    until = f"{span.until:%F %T}Z" if span.until else "now"
    print_fields(
        {
            "Inbox": f"{target.stack}/{target.name}, in {target.mode} mode",
            "Paid": f"from {span.since:%F %T}Z to {until}",
            "Judged": "; ".join(judged),
            "Objects left out": ", ".join(view["left_out"]["objects"]) or None,
            "Operations left out": ", ".join(view["left_out"]["operations"]) or None,
        }
    )
    for each in islice(payments, _MOST_PRINTED):
        _print_payment(each)
    if more := sum(1 for _ in payments):
        say()
        say(f"And {more:,} more, which --csv and --json list.")
    print_totals(report.totals, "State")
    _print_sums(report, figure_names(target.manifest))
    say()
    total = counted(report.totals.count(), "payment")
    if report.errors:
        say("Stripe could not be read to the end, so this is not the whole.", "bold red")
    if report.need_a_person:
        say(f"Of {total}, a person is needed for {report.need_a_person:,}.", "bold red")
        say(f"If one needs no effect, say why: {command('close', 'ID', '--reason', 'WHY')}")
    elif report.ok and report.not_checked:
        say(f"Of {total}, none needs a person, but not every kind could be checked.", "yellow")
    elif report.ok:
        say(f"Of {total}, none needs a person.", "green")


def _print_sums(report: Report, names: list[str]) -> None:
    """The totals of the CSV's columns, over every purchase."""

    def cell(currency: str, name: str) -> str:
        if name not in report.sums[currency]:
            return "-"
        figure = report.sums[currency][name]
        return money(figure, currency) if name in _MONEY else f"{figure:,}"

    if report.sums:
        headings = [name.capitalize() for name in names]
        say()
        rows = [[cell(currency, name) for name in names] for currency in sorted(report.sums)]
        print_table(headings, rows, right=headings)


def _print_payment(each: Json) -> None:
    say()
    whose = each["owner"] or each["customer"] or ""
    amount, at = money(each["amount"], each["currency"]), each["at"][:19].replace("T", " ")
    heading = f"{each['state']}  {each['id']}  {amount}  {at}Z  {whose}".rstrip()
    say(heading, "bold red" if each["commands"] or each["steps"] else "bold")
    if each["reason"]:
        paragraph(each["reason"], "  ")
    for step in each["steps"]:
        say(f"  {step}")  # not wrapped, since it may end in a command
    for line in each["commands"]:
        say(f"    {line}")
