"""Options that mean the same in every command."""

import sys
from datetime import datetime
from typing import Annotated

import typer

from stripe_inbox._core.settings import DEFAULT_STACK, STACK_VARIABLE
from stripe_inbox._inbox.search import InvalidQueryError, parse_time
from stripe_inbox.cli._output import plain
from stripe_inbox.errors import StripeInboxError

Stack = Annotated[
    str | None,
    typer.Option(
        "--stack",
        envvar=STACK_VARIABLE,
        metavar="NAME",
        show_default=DEFAULT_STACK,
        help="The deployed stack.",
    ),
]
InboxName = Annotated[
    str | None, typer.Option("--inbox", metavar="NAME", help="Which inbox, if the stack has two.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would happen; change nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
Reach = Annotated[
    int,
    typer.Option(
        "--reach-back",
        min=0,
        max=36500,
        metavar="DAYS",
        help="Look this far before --since for invoices that were paid late.",
    ),
]
Rate = Annotated[
    float, typer.Option(min=0.01, metavar="N", help="At most this many rows a second.")
]


def times(
    now: datetime, since: str | None, until: str | None
) -> tuple[datetime | None, datetime | None]:
    start, end = (
        None if text is None else parse_time(text.strip(), now) for text in (since, until)
    )
    if start and end and start >= end:
        raise InvalidQueryError(
            "--since must be earlier than --until, as in --since 3h --until 1h."
        )
    return start, end


def confirm(what: str, *, yes: bool) -> None:
    """Return only with consent. `what` is a sentence that says what is about to happen."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise StripeInboxError(f"{what} Pass --yes to go ahead, or --dry-run to look first.")
    typer.confirm(f"{plain(what)} Go ahead?", abort=True, err=True)
