"""`stripe-inbox preview`: show what the user's rules make of past payments, changing nothing."""

import json
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from random import SystemRandom
from tempfile import TemporaryFile
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from stripe_inbox._app.loading import load_app
from stripe_inbox._clients.api_key import ApiKey
from stripe_inbox._clients.stripe import PAGE_SECONDS, Pages, StripeGateway
from stripe_inbox._core.clock import EPOCH, SystemClock, from_millis, timestamp
from stripe_inbox._core.facts import Json
from stripe_inbox._core.money import in_major_units, money
from stripe_inbox._dev.runner import SECRET_PREFIX
from stripe_inbox._reconciler.payments import Books
from stripe_inbox._reconciler.payments.listing import REACH, Span
from stripe_inbox._verify.preview import preview as run
from stripe_inbox._verify.preview.comparison import Previewed, PreviewState
from stripe_inbox._verify.preview.records import Grant
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._grant_files import grants_in
from stripe_inbox.cli._output import counted, paragraph, print_table, say, status
from stripe_inbox.cli._payment_lists import print_with_payments, read_list, write_csv
from stripe_inbox.cli._secret import api_key_from
from stripe_inbox.cli._table_files import Delimiter, TableError, TableFile
from stripe_inbox.cli._target import find_target
from stripe_inbox.errors import ConfigurationError

_MOST_CAUSES, _MOST_EXAMPLES, _MOST_PRICES = 20, 3, 10
_SUMS = ("amount", "returned", "worth", "held", "recorded")
_COLUMNS = (
    *("id", "owner", "at", "state", "currency", "amount", "returned"),
    *("decimal_amount", "decimal_returned", "prices", "worth", "held", "recorded", "reason"),
)
_SINGULAR = {"have": "has", "are": "is", "hold": "holds", "raise": "raises"}


def preview(
    app: Annotated[
        str, typer.Option(metavar="MODULE:ATTR", help="Your app, found from the current folder.")
    ],
    operation: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which grants, if the app has two.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            show_default="the first payment",
            help="Paid from then: 7d, or a date or time (UTC).",
        ),
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Paid before then.")] = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|inbox",
            help="Compare with a CSV of your own grants, or with the inbox's ledgers.",
        ),
    ] = None,
    csv_file: Annotated[
        Path | None, typer.Option("--csv", metavar="FILE", help="Write every payment to this file.")
    ] = None,
    header: Annotated[
        bool | None,
        typer.Option("--header/--no-header", help="Whether the file's row 1 names the columns."),
    ] = None,
    delimiter: Annotated[
        Delimiter | None, typer.Option(help="What separates the file's columns.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The file's, if not UTF-8 or UTF-16.")
    ] = None,
    reach_back: options.Reach = REACH.days,
    stack: options.Stack = None,
    inbox: options.InboxName = None,
    as_json: options.Json = False,
) -> None:
    """Show what your rules make of the account's history. It only reads, and calls no handler.

    It needs `STRIPE_API_KEY`, which may be live. The exit status is 1 if a payment would be dead,
    or differs from the records.
    """
    pages, summary = _pages(), _Summary()
    start, end = options.times(pages.clock.now(), since, until)
    span = Span(start or EPOCH, end, timedelta(days=reach_back))
    if csv_file:
        if against and csv_file.exists() and csv_file.resolve() == Path(against).resolve():
            raise ConfigurationError(f"--csv would overwrite {against}. Give it another name.")
        csv_file.open("a").close()  # a bad path is refused now, and not after the reading
    with TemporaryFile("w+") as listed:  # there may be too many to hold

        def take(payment: Previewed) -> None:
            summary.add(payment)
            print(json.dumps(_view(payment)), file=listed)

        # What the user's code prints must not end up in the JSON.
        with redirect_stdout(sys.stderr), ExitStack() as opened:
            records: Iterator[Grant] | Books | None = None
            if against == "inbox":
                records = _books(stack, inbox)
            elif against is not None:
                stream = opened.enter_context(Path(against).open("rb"))
                table = TableFile(stream, header=header, delimiter=delimiter, encoding=encoding)
                records = grants_in(table)
            loaded = load_app(app, Path.cwd())
            loaded.bind_secrets(_secret_from_environment)
            for store in loaded.stores():  # as before an event, since `owner=` may read from it
                store.wake(loaded.secret)
            advance = opened.enter_context(_progress_bar())
            try:
                run(
                    loaded,
                    pages,
                    take,
                    span=span,
                    operation=operation,
                    against=records,
                    advance=advance,
                )
            except TableError as error:
                raise TableError(f"{against} cannot be compared. {error}") from None
        if csv_file:
            write_csv(csv_file, _COLUMNS, map(_cells, read_list(listed)))
        if as_json:
            payments = ({k: v for k, v in p.items() if k != "returned"} for p in read_list(listed))
            print_with_payments({"ok": summary.ok, "totals": summary.totals()}, payments)
        else:
            _print(summary, is_compared=against is not None)
    if not summary.ok:
        raise typer.Exit(1)


def _api_key() -> tuple[str, bool]:
    """The key, and whether it is live."""
    if not (given := os.environ.get("STRIPE_API_KEY", "").strip()):
        raise ConfigurationError(
            "A preview reads your payments from Stripe. Set STRIPE_API_KEY; a restricted key that "
            "may only read is enough, and it may be live."
        )
    is_live = bool(ApiKey.parse(given.strip("\"'")).livemode)
    return api_key_from(given, "STRIPE_API_KEY", livemode=is_live), is_live


def _pages() -> Pages:
    (key, _), api_base = _api_key(), os.environ.get("STRIPE_API_BASE") or None
    gateway = StripeGateway(lambda: key, api_base, timeout=PAGE_SECONDS)
    return Pages(gateway, SystemClock(), SystemRandom())


def _books(stack: str | None, inbox: str | None) -> Books:
    target = find_target(stack, inbox)
    api_key_from(_api_key()[0], "STRIPE_API_KEY", livemode=target.deployment.settings.livemode)
    return target.books


def _secret_from_environment(name: str, /, *, fresh: bool = False) -> str:
    variable = SECRET_PREFIX + name.upper().replace("-", "_")
    if value := os.environ.get(SECRET_PREFIX + name) or os.environ.get(variable):
        return value
    raise ConfigurationError(f"A preview reads no secret from AWS. Set {variable}.")


@contextmanager
def _progress_bar() -> Iterator[Callable[[str, float], None]]:
    console = Console(stderr=True)
    columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Reading Stripe", total=1)
        yield lambda stage, share: bar.update(task, completed=share * 0.99, description=stage)


@dataclass
class _Cause:
    payments: int = 0
    examples: list[Previewed] = field(default_factory=list)
    prices: Counter[str] = field(default_factory=Counter)


class _Summary:
    """Totals by currency and state, and the exceptions by cause. It keeps only a few payments."""

    def __init__(self) -> None:
        self.states = Counter[PreviewState]()
        self.causes = defaultdict[tuple[PreviewState, str], _Cause](_Cause)
        self._sums = defaultdict[tuple[str, str], Counter[str]](Counter)

    @property
    def ok(self) -> bool:
        return not any(state.needs_a_person for state in self.states)

    def add(self, payment: Previewed) -> None:
        self.states[payment.state] += 1
        sums = {name: getattr(payment, name) or 0 for name in _SUMS}
        self._sums[payment.currency or "", payment.state.value].update(sums, payments=1)
        if payment.cause:
            cause = self.causes[payment.state, payment.cause]
            cause.payments += 1
            cause.prices.update(filter(None, [payment.price_at_fault]))
            if len(cause.examples) < _MOST_EXAMPLES:
                cause.examples.append(payment)

    def totals(self) -> list[Json]:
        return [
            {"currency": currency or None, "state": state, "payments": sums["payments"]}
            | {name: sums[name] for name in _SUMS}
            for (currency, state), sums in sorted(self._sums.items())
        ]


def _view(payment: Previewed) -> Json:
    return {
        "id": payment.id,
        "owner": payment.owner,
        "amount": payment.amount,
        "returned": payment.returned,
        "currency": payment.currency,
        "at": None if payment.at is None else timestamp(from_millis(payment.at * 1000)),
        "prices": payment.prices,
        "worth": payment.worth,
        "held": payment.held,
        "recorded": payment.recorded,
        "reason": payment.reason,
        "state": payment.state.value,
    }


def _cells(payment: Json) -> Json:
    decimals = {
        f"decimal_{name}": in_major_units(payment[name], payment["currency"])
        for name in ("amount", "returned")
        if payment[name] is not None
    }
    owner = None if payment["owner"] is None else str(payment["owner"])
    return payment | decimals | {"owner": owner, "prices": " ".join(payment["prices"])}


def _print(summary: _Summary, *, is_compared: bool) -> None:
    if not summary.states:
        say("Stripe has no payment here. Check --since, --until and the key's account and mode.")
        return
    credits = ("worth", "held", "recorded") if is_compared else ("worth", "held")
    numbers = ("Payments", "Paid", "Returned", *map(str.title, credits))
    rows = [
        (
            status(each["state"]),
            f"{each['payments']:,}",
            *(money(each[name], each["currency"]) for name in ("amount", "returned")),
            *(f"{each[name]:,}" for name in credits),
        )
        for each in summary.totals()
    ]
    print_table(("State", *numbers), rows, right=numbers)
    worst_first = sorted(
        summary.causes.items(), key=lambda each: (not each[0][0].needs_a_person, -each[1].payments)
    )
    for (state, words), cause in worst_first[:_MOST_CAUSES]:
        _print_cause(state, words, cause)
    say()
    if more := len(worst_first[_MOST_CAUSES:]):
        say(f"And {counted(more, 'more cause')}.")
    total = counted(summary.states.total(), "payment")
    if summary.ok:
        agreed = ", and none differs from the records" if is_compared else ""
        say(f"Of {total}, none would be dead{agreed}.", "green")
    else:
        count = sum(n for state, n in summary.states.items() if state.needs_a_person)
        say(f"Of {total}, a person is needed for {count:,}. --csv FILE lists them all.", "bold red")


def _print_cause(state: PreviewState, words: str, cause: _Cause) -> None:
    verb, _, rest = words.partition(" ")
    verb = _SINGULAR.get(verb, verb) if cause.payments == 1 else verb
    heading = f"{counted(cause.payments, 'payment')} {verb} {rest}"
    if cause.prices:
        named = [f"{price} ({n:,})" for price, n in cause.prices.most_common(_MOST_PRICES)]
        more = len(cause.prices) - len(named)
        heading += ": " + ", ".join(named) + (f" and {more:,} more" if more else "")
    say()
    paragraph(heading, style="bold red" if state.needs_a_person else "bold")
    for each in cause.examples:
        is_news = each.reason and each.reason not in words and state is not PreviewState.MISSING
        paragraph(f"{each.id}  {each.reason}" if is_news and not cause.prices else each.id, "  ")
    if cause.payments > len(cause.examples):
        say(f"  and {cause.payments - len(cause.examples):,} more")
    if cause.prices:
        say("  Add each price to by_price's table, with 0 if it brings nothing.")
