"""Lists of payments as JSON and as CSV. They may be too long to hold, so they wait in a file."""

import csv
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from stripe_inbox._core.facts import Json
from stripe_inbox.cli._output import plain

# What a spreadsheet would run as a formula, or change by taking it for a number or a date.
_NOT_LEFT_ALONE = re.compile(r"\s*[=+\-@].*|0\d+|\d{12,}|\d+([eE.,/:-]\d+)+", re.DOTALL)


def read_list(listed: IO[str]) -> Iterator[Json]:
    """The payments of a file that has one on each line, as JSON."""
    listed.seek(0)
    return map(json.loads, listed)


def print_with_payments(summary: Json, payments: Iterable[Json]) -> None:
    """Print the summary as JSON, with `payments` as its last field."""
    sys.stdout.write(json.dumps(summary).removesuffix("}") + ', "payments": [')
    for place, payment in enumerate(payments):
        sys.stdout.write((", " if place else "") + json.dumps(payment))
    print("]}")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Json]) -> None:
    """Write the rows so that their text stays text in a spreadsheet."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the BOM
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        for row in rows:
            writer.writerow({name: _as_text(value) for name, value in row.items()})


def _as_text(value: object) -> object:
    if not isinstance(value, str):
        return value
    return "'" + plain(value) if _NOT_LEFT_ALONE.fullmatch(value) else plain(value)
