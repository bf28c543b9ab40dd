"""Everything that commands print. Text from an event is never markup or a control sequence."""

import json
import os
import shlex
import shutil
import sys
import textwrap
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TextIO

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from stripe_inbox._core.monitoring import INBOX_DIMENSION, OPERATION_DIMENSION, Metric
from stripe_inbox._core.settings import DEFAULT_STACK, STACK_VARIABLE

_COLOURS = {
    **dict.fromkeys(("processed", "committed", "stored", "ok", "done"), "green"),
    **dict.fromkeys(("received", "processing", "retrying", "pending"), "yellow"),
    **dict.fromkeys(("ignored", "duplicate", "skipped"), "dim"),
    **dict.fromkeys(("dead", "failed", "refused", "wrong", "unexplained", "missing"), "bold red"),
}
_UNLIMITED_WIDTH = 10_000


def plain(value: object) -> str:
    """One line of text, with every control or invisible character spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def status(word: str) -> Text:
    """A state or an outcome, in its colour."""
    return Text(plain(word), style=_COLOURS.get(word, ""))


def say(line: str = "", style: str = "") -> None:
    Console().print(Text(plain(line), style=style), soft_wrap=True)


def note(line: str) -> None:
    """A remark on standard error, which keeps standard output fit for a pipe."""
    print(plain(line), file=sys.stderr)


def print_json(document: object) -> None:
    print(json.dumps(document))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()
) -> None:
    columns = (Column(Text(h), justify="right" if h in right else "left") for h in headings)
    table = Table(*columns, box=None, pad_edge=False, header_style="bold")
    for row in rows:
        table.add_row(*map(_cell, row))
    # An id that is folded or cut to fit the window can be neither copied nor found by grep.
    Console(width=_UNLIMITED_WIDTH).print(table)


def print_fields(fields: Mapping[str, object], file: TextIO | None = None) -> None:
    """Names and values side by side. Those that are None are left out."""
    width = max(map(len, fields))
    for name, value in fields.items():
        if value is not None:
            line = Text.assemble((plain(name).ljust(width + 2), "bold"), _cell(value))
            Console(file=file).print(line, soft_wrap=True)


def _cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    if isinstance(value, datetime):
        return Text(f"{value:%Y-%m-%d %H:%M:%S}Z")
    return Text("-" if value is None else plain(value))


_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def age(span: timedelta) -> str:
    """Format a length of time in its two largest units, as in `2h 5m`."""
    seconds, parts = max(0, int(span.total_seconds())), list[str]()
    for unit, size in _UNITS:
        count, seconds = divmod(seconds, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return " ".join(parts[:2]).strip() or "0s"


def paragraph(text: str, lead: str = "", style: str = "") -> None:
    """Print text wrapped to the window, indented under `lead`.

    No word is split, so that ids can be copied.
    """
    lines = textwrap.wrap(
        plain(text),
        max(shutil.get_terminal_size().columns, len(lead) + 1),
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )
    for line in lines:
        say(line, style)


@dataclass(frozen=True)
class Commands:
    """Spells commands so that, pasted into this shell, they reach the same inbox."""

    stack: str
    inbox: str | None

    def __call__(self, *words: str) -> str:
        implied = os.environ.get(STACK_VARIABLE) or DEFAULT_STACK
        stack = ("--stack", self.stack) if self.stack != implied else ()
        inbox = ("--inbox", self.inbox) if self.inbox else ()
        return shlex.join(("stripe-inbox", *words, *stack, *inbox))


_NOT_FOR_PEOPLE = {
    "level",
    "message",
    "timestamp",
    "_aws",
    INBOX_DIMENSION,
    OPERATION_DIMENSION,
    *Metric,
}


def log_as_json(line: str) -> None:
    if not _is_idle_sweep(json.loads(line)):
        write_log(line)


def log_for_people(line: str) -> None:
    entry = json.loads(line)
    if entry["message"] != "swept":
        fields = (f"{name}={value}" for name, value in entry.items() if name not in _NOT_FOR_PEOPLE)
        log_step(entry["message"], " ".join(fields))


def log_step(what: str, detail: str) -> None:
    write_log(plain(f"{time.strftime('%H:%M:%S')} {what:<10} {detail}"))


def log_problems(line: str) -> None:
    if json.loads(line)["level"] != "INFO":
        log_for_people(line)


def _is_idle_sweep(entry: dict[str, Any]) -> bool:
    return entry["message"] == "swept" and entry.get(Metric.ROWS_REDISPATCHED) in (0, [0])


def write_log(line: str) -> None:
    sys.stderr.write(line + "\n")  # in one piece, since many threads log
    sys.stderr.flush()
