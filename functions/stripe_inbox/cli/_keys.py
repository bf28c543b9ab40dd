"""`stripe-inbox keys import`, which marks keys as used, and `schema`, which prints our SQL."""

import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Annotated, TypeVar

import typer

from stripe_inbox._clients.interrupt import uninterrupted
from stripe_inbox._keys import Imported, KeyStore
from stripe_inbox._keys.deployed import open_deployed
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._keys.postgres.schema import SCHEMA
from stripe_inbox._oncall.release import held_rows, is_held
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._imported_ids import IdResolver, NumberedKey
from stripe_inbox.cli._key_files import keys_in
from stripe_inbox.cli._output import (
    counted,
    note,
    paragraph,
    print_fields,
    print_json,
    print_table,
    say,
)
from stripe_inbox.cli._repair import progress_bar
from stripe_inbox.cli._table_files import Delimiter, TableError, TableFile, shown
from stripe_inbox.cli._target import Target, find_target
from stripe_inbox.errors import ConfigurationError

_SHOWN = 3  # keys from each end of the file, and of each kind of trouble
_LOGGED_EVERY = 50_000
_TROUBLE = {
    Imported.COMMITTED: (
        "Warning: this inbox had already committed {keys}, such as {examples}. If the old system "
        "did that work too, it was done twice."
    ),
    Imported.HELD: (
        "Error: running handlers hold {keys}, such as {examples}, which were not imported. Pause "
        "the inbox, then run this again."
    ),
}
T = TypeVar("T")

app = typer.Typer(name="keys", help="Operation keys.", no_args_is_help=True)


@dataclass
class KeyFileSummary:
    """What a file turned out to hold."""

    keys: int = 0
    resolved: int = 0  # rows whose id Stripe led to the key
    first: list[NumberedKey] = field(default_factory=list)
    last: deque[NumberedKey] = field(default_factory=lambda: deque(maxlen=_SHOWN))

    @property
    def sample(self) -> list[NumberedKey]:
        return [*self.first, *self.last]

    @property
    def parts(self) -> int:
        return len(self.first[0][1])


@dataclass
class Writing:
    counts: Counter[Imported] = field(default_factory=Counter)
    examples: dict[Imported, list[str]] = field(default_factory=lambda: {k: [] for k in _TROUBLE})


@app.command("import")
def import_keys(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="One key to a row, one part to a column.")
    ],
    operation: Annotated[str, typer.Option(metavar="NAME", help="Whose keys they are.")],
    header: Annotated[
        bool | None, typer.Option("--header/--no-header", help="Whether row 1 names the columns.")
    ] = None,
    delimiter: Annotated[Delimiter | None, typer.Option(help="What separates columns.")] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="If it is not UTF-8 or UTF-16.")
    ] = None,
    trust_values: Annotated[
        bool, typer.Option("--trust-values", help="Accept values such as 5.0 and NULL as keys.")
    ] = False,
    stack: options.Stack = None,
    inbox: options.InboxName = None,
    as_json: options.Json = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
) -> None:
    """Mark keys as used, because an earlier system has done their work.

    The whole file is checked before anything is written, and a second run is harmless. For keys in
    Postgres, `STRIPE_INBOX_POSTGRES_DSN` takes the place of the app's secret.
    """
    target = find_target(stack, inbox)
    # What is written is what was checked, even if the file is a pipe or changes meanwhile.
    with (
        file.open("rb") as stream,
        closing(_store(target, operation)) as store,
        TemporaryFile("w+", encoding="utf-8", newline="\n") as checked,
    ):
        outline = target.manifest.operations[operation]
        place = store.place()  # before the file is read, so that a wrong address is found at once
        source = TableFile(stream, header=header, delimiter=delimiter, encoding=encoding)
        resolver = IdResolver(outline, target.books.pages)
        try:
            keys = resolver.keys(keys_in(source, trust_values=trust_values))
            reading = check(keys, outline.key_name, checked)
        except TableError as error:
            raise TableError(f"Nothing was imported from {file}. {error}") from None
        reading.resolved = resolver.resolved
        if not as_json:
            _show(source, reading, operation, place)
        if reading.parts > 1:
            note(
                f"All {reading.parts} columns make up the key, in this order. With a column too "
                "many, or two swapped, the import protects nothing."
            )
        if not target.runtime.control.pauses().active:
            note(f"Warning: {target.label} is not paused, so an event may use a key first.")
        waiting = held_rows(target.runtime.reader, target.manifest, operation)
        if is_held(target.runtime.memory, target.manifest, operation, waiting):
            note(
                f"Warning: {operation} is held, and this import ends the hold. Any of its earlier "
                "work that the file leaves out can then be done again."
            )
        writing = Writing()
        if not dry_run:
            options.confirm(
                f"{operation} of {target.label} will never run for these "
                f"{counted(reading.keys, 'key')} of {counted(reading.parts, 'part')}.",
                yes=yes,
            )
            writing = _write(checked, reading.keys, store)
            target.runtime.memory.note_import(operation, target.manifest, store)

    if as_json:
        counts = {kind.value: writing.counts[kind] for kind in Imported}
        print_json(_view(source, reading, operation) | counts | {"dry_run": dry_run})
    elif dry_run:
        paragraph(f"Would import {counted(reading.keys, 'key')} into {target.label}.")
    else:
        say(f"Imported {counted(writing.counts[Imported.NEW], 'key')}.", "bold")
        if before := writing.counts[Imported.BEFORE]:
            say(f"{before:,} had been imported before, or came twice in the file.")
    for kind, message in _TROUBLE.items():
        if examples := ", ".join(writing.examples[kind]):
            note(message.format(keys=counted(writing.counts[kind], "key"), examples=examples))
    if writing.counts[Imported.HELD]:
        raise typer.Exit(1)


def check(keys: Iterable[NumberedKey], operation: str, checked: IO[str]) -> KeyFileSummary:
    """Read the whole file, and leave each key's id on a line of `checked`."""
    reading = KeyFileSummary()
    for row in _with_progress(keys, "Checked"):
        checked.write(OperationKey.of(operation, row[1]).id + "\n")
        reading.keys += 1
        (reading.first if reading.keys <= _SHOWN else reading.last).append(row)
    return reading


def _store(target: Target, operation: str) -> KeyStore:
    runtime, manifest = target.runtime, target.manifest
    if operation not in manifest.operations:
        raise ConfigurationError(
            f"There is no operation {operation!r} in {target.label}. It has: "
            f"{', '.join(sorted(manifest.operations)) or 'none'}. Deploy a new one before "
            "importing its keys."
        )
    if (group := manifest.operations[operation].public_name) != operation:
        raise ConfigurationError(
            f"{operation} is a part of {group}, whose keys cover its refunds and disputes too. "
            f"Pass --operation {group}."
        )
    return open_deployed(manifest.operations[operation], runtime.inbox, runtime.secrets)


def _write(checked: IO[str], total: int, store: KeyStore) -> Writing:
    checked.seek(0)
    writing = Writing()
    key_ids = (line.removesuffix("\n") for line in _with_progress(checked, "Importing", total))
    sent = 0
    try:
        while batch := list(islice(key_ids, store.import_batch_size)):
            distinct = list(dict.fromkeys(batch))
            with uninterrupted():
                sent += len(batch)
                for key_id, kind in zip(distinct, store.import_keys(distinct), strict=True):
                    writing.counts[kind] += 1
                    if kind in _TROUBLE and writing.counts[kind] <= _SHOWN:
                        writing.examples[kind].append(key_id)
                writing.counts[Imported.BEFORE] += len(batch) - len(distinct)
    except BaseException:
        done = writing.counts.total()
        # An error or a second Ctrl-C leaves a batch unanswered, and any part of it may have landed.
        unsure = f", and up to {sent - done:,} more may have been imported" if sent > done else ""
        note(
            f"Stopped after {done:,} of {counted(total, 'key')}{unsure}. Run this again before you "
            "resume the inbox."
        )
        raise
    return writing


def _with_progress(rows: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Pass the rows through, showing a progress bar on a terminal, or else a line now and then."""
    with progress_bar() as bar:
        task = bar.add_task(label, total=total)
        for done, row in enumerate(rows, 1):
            yield row
            if done % 500 == 0:
                bar.update(task, completed=done)
            if bar.disable and done % _LOGGED_EVERY == 0:
                note(f"{label} {done:,}" + (f" of {total:,}" if total else ""))


def _show(source: TableFile, reading: KeyFileSummary, operation: str, place: str) -> None:
    print_fields(
        {
            "Keys": f"{reading.keys:,}, each of {counted(reading.parts, 'part')}",
            "Header": ", ".join(filter(None, source.header)) if source.header else "none",
            **{f"Left out row {number}": shown(line) for number, line in source.titles.items()},
            "Resolved": f"{counted(reading.resolved, 'id')}, by asking Stripe"
            if reading.resolved
            else None,
            "Delimiter": source.delimiter,
            "Blank rows": source.blank_rows or None,
            "Into": place,
        }
    )
    say()
    print_table(
        ("Row", f"key= of {operation} must return exactly"),
        ((row, repr(parts if parts[1:] else parts[0])) for row, parts in reading.sample),
    )
    say()


def _view(source: TableFile, reading: KeyFileSummary, operation: str) -> dict[str, object]:
    return {
        "operation": operation,
        "keys": reading.keys,
        "parts": reading.parts,
        "header": source.header,
        "delimiter": source.delimiter or Delimiter.NONE,
        "left_out": [{"row": number, "text": line} for number, line in source.titles.items()],
        "resolved": reading.resolved,
        "blank_rows": source.blank_rows,
        "sample": [OperationKey.of(operation, parts).text for _, parts in reading.sample],
    }


def schema(as_json: options.Json = False) -> None:
    """Print the SQL that a Postgres store needs, for your own migrations. Needs no stack."""
    if as_json:
        print_json({"sql": SCHEMA})
    else:
        sys.stdout.write(SCHEMA)  # never wrapped: a broken comment would become SQL
