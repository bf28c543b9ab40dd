"""What `close`, `erase` and `replay` share: plan, ask and report."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from stripe_inbox._clients import PATIENT
from stripe_inbox._clients.interrupt import uninterrupted
from stripe_inbox._inbox.row import Kind, Row
from stripe_inbox._oncall.repair import Repairer
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._output import counted, paragraph, print_json, say
from stripe_inbox.cli._target import Target
from stripe_inbox.errors import NotAllowedError

_MOST_LISTED = 20  # of the rows that went as asked; those that did not are all named


def caller(target: Target) -> str:
    """Who is at the keyboard, as AWS knows them."""
    return str(target.runtime.session.client("sts", config=PATIENT).get_caller_identity()["Arn"])


def repairer_of(target: Target) -> Repairer:
    runtime = target.runtime
    return Repairer(runtime.inbox, runtime.dispatcher, runtime.clock, caller(target))


def rows_named(target: Target, ids: Iterable[str]) -> list[Row]:
    """Look up every named row before any is changed, so that a mistyped id changes nothing."""
    return [target.row(row_id) for row_id in dict.fromkeys(each.strip() for each in ids)]


def described(rows: Iterable[Row]) -> str:
    counts = Counter(row.kind for row in rows)
    return " and ".join(counted(counts[kind], kind) for kind in Kind if counts[kind]) or "nothing"


@contextmanager
def progress_bar() -> Iterator[Progress]:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        yield bar


@dataclass
class Job:
    """One command's change to some rows: which it plans to change, and what became of each."""

    verb: str  # "replay"
    past: str  # "replayed"
    dry_run: bool
    planned: list[Row] = field(default_factory=list)
    changed: list[Row] = field(default_factory=list)  # as they were before
    refused: dict[str, str] = field(default_factory=dict)  # id -> why it could not be changed
    left_out: dict[str, str] = field(default_factory=dict)  # id -> why it should not be

    def plan(self, rows: Iterable[Row], require: Callable[[Row], None]) -> None:
        for row in rows:
            try:
                require(row)
                self.planned.append(row)
            except NotAllowedError as error:
                self.refused[row.id] = str(error)

    def confirm(self, target: Target, consequence: str, *, yes: bool) -> None:
        if self.planned and not self.dry_run:
            what = f"This will {self.verb} {described(self.planned)} in {target.label}."
            options.confirm(f"{what} {consequence}", yes=yes)

    def run(
        self,
        target: Target,
        change: Callable[[Repairer, Row], Row],
        per_second: float | None = None,
    ) -> None:
        if self.dry_run or not self.planned:
            return
        repairer, clock = repairer_of(target), target.runtime.clock
        with progress_bar() as bar:
            for row in bar.track(self.planned, description=self.verb.capitalize()):
                started = clock.now()
                with uninterrupted():
                    try:
                        change(repairer, row)
                        self.changed.append(row)
                    except NotAllowedError as error:
                        self.refused[row.id] = str(error)
                if per_second and row is not self.planned[-1]:
                    clock.sleep(max(0, 1 / per_second - (clock.now() - started).total_seconds()))

    @contextmanager
    def reporting(self, *, as_json: bool, **extra: object) -> Iterator[None]:
        """When the block ends, print what became of every row, even after Ctrl-C or an error."""
        try:
            yield
        finally:
            if as_json:
                print_json(self._view() | extra)
            else:
                self._print()

    def exit(self) -> None:
        if self.refused:
            raise typer.Exit(1)

    @property
    def _done(self) -> list[Row]:
        return self.planned if self.dry_run else self.changed

    @property
    def _not_reached(self) -> list[str]:
        reached = {row.id for row in self._done} | self.refused.keys()
        return [row.id for row in self.planned if row.id not in reached]

    def _view(self) -> dict[str, object]:
        return {
            "dry_run": self.dry_run,
            self.past: [row.id for row in self._done],
            "refused": [{"id": id, "reason": why} for id, why in self.refused.items()],
            "left_out": [{"id": id, "reason": why} for id, why in self.left_out.items()],
            "not_reached": self._not_reached,
        }

    def _print(self) -> None:
        verb = f"Would {self.verb}" if self.dry_run else self.past.capitalize()
        say(f"{verb} {described(self._done)}{':' if self._done else '.'}", "bold")
        _list([f"{row.id}  {row.type}  (was {row.state})" for row in self._done])
        for why, ids in _by_reason(self.left_out).items():
            say()
            paragraph(f"Left out {counted(len(ids), 'row')}. {why}")
            _list(ids)
        for why, ids in _by_reason(self.refused).items():
            say()
            paragraph(f"Cannot {self.verb} {counted(len(ids), 'row')}. {why}", style="bold red")
            for row_id in ids:
                say(f"  {row_id}")
        if not_reached := self._not_reached:
            say()
            say(f"Stopped early, with {counted(len(not_reached), 'row')} to go:", "bold red")
            _list(not_reached)


def _by_reason(reasons: Mapping[str, str]) -> dict[str, list[str]]:
    ids = defaultdict(list)
    for row_id, why in reasons.items():
        ids[why].append(row_id)
    return ids


def _list(lines: list[str]) -> None:
    for line in lines[:_MOST_LISTED]:
        say(f"  {line}")
    if len(lines) > _MOST_LISTED:
        say(f"  and {len(lines) - _MOST_LISTED:,} more, which --json lists")
