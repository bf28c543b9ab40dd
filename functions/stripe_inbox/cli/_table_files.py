"""Tables as SQL clients, spreadsheets and people save them, read a row at a time.

Whatever can be read in two ways is refused, with the option that settles it.
"""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from enum import StrEnum
from io import BufferedReader, TextIOWrapper
from itertools import chain, islice

from stripe_inbox._core.facts import kind_of
from stripe_inbox.cli._output import counted
from stripe_inbox.errors import StripeInboxError

_MOST_TITLE_LINES = 20


class Delimiter(StrEnum):
    COMMA = "comma"
    SEMICOLON = "semicolon"
    TAB = "tab"
    PIPE = "pipe"
    NONE = "none"


_MARKS = {Delimiter.COMMA: ",", Delimiter.SEMICOLON: ";", Delimiter.TAB: "\t", Delimiter.PIPE: "|"}
_BY_MARK = {mark: delimiter for delimiter, mark in _MARKS.items()}
_ANY_MARK = re.compile(r"[,;\t|]")
# A quoted cell with its padding. Other padding is matched too, or each space would scan it again.
_QUOTED = re.compile(r'[^\S\t]*+("(?:[^"]|"")*+")[^\S\t]*+|([^\S\t]++)')
_BLANK = re.compile(r'[\s,;"]*')  # a spreadsheet saves an empty row as its delimiters
_NUMBER_WITH_COMMAS = re.compile(r"\d+,\d+(E[+-]?\d+)?|\d{1,3}(,\d{3})+(\.\d+)?", re.IGNORECASE)
_NOT_TEXT = re.compile("[\x00-\x08\ud800-\udfff]")  # or bytes that did not decode
_LONGEST_ROW = 65_536


class TableError(StripeInboxError):
    """The file cannot be read with certainty."""


def lines_of(stream: BufferedReader, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Each line, with the number that an editor or a spreadsheet gives it."""
    encoding = encoding or json.detect_encoding(stream.peek(4)[:4])
    remedy = "Save a workbook as CSV in UTF-8, or name the encoding, as in --encoding cp1252."
    number = 0
    try:
        with TextIOWrapper(stream, encoding, errors="surrogateescape") as text:
            for number, line in enumerate(iter(lambda: text.readline(_LONGEST_ROW), ""), 1):
                if _NOT_TEXT.search(line):
                    raise TableError(f"Row {number} is not {encoding} text. {remedy}")
                if len(line) == _LONGEST_ROW:
                    raise TableError(f"Row {number} is too long. Give each record its own row.")
                yield number, line.rstrip("\n").removeprefix("\ufeff")
    except LookupError:
        raise TableError(f"There is no encoding {encoding!r}. {remedy}") from None
    except UnicodeError:  # found while reading ahead
        raise TableError(f"Row {number + 1} or later is not {encoding}. {remedy}") from None


def find_delimiter(number: int, line: str) -> Delimiter | None:
    """What separates the first row's columns, or None if nothing does."""
    found = sorted({_BY_MARK[mark] for mark in _ANY_MARK.findall(_QUOTED.sub("", line))})
    if len(found) > 1:
        raise TableError(
            f"Row {number} could be split at a {' or a '.join(found)}. "
            f"Pass --delimiter {' or --delimiter '.join(found)}."
        )
    if found == [Delimiter.PIPE] or _NUMBER_WITH_COMMAS.fullmatch(line.strip()):
        raise TableError(
            f"Row {number}, {shown(line)}, could be one value or several. Pass --delimiter "
            f"{found[0]} for several, or --delimiter none for one."
        )
    return found[0] if found else None


def split(number: int, line: str, delimiter: Delimiter | None) -> list[str]:
    """The cells, without their quotes or the spaces around them."""
    if delimiter is None and (stray := _ANY_MARK.search(line.strip())):
        name = _BY_MARK[stray[0]]
        raise TableError(
            f"Row {number}, {shown(line)}, holds a {name}, but the file starts with one column. "
            f"If the {name} is part of the value, pass --delimiter none. Otherwise remove any "
            "title above the table, or quotes around whole rows."
        )
    mark = _MARKS.get(delimiter or Delimiter.NONE, "\x00")  # which no line holds
    try:
        [cells] = csv.reader([_QUOTED.sub(r"\1\2", line)], delimiter=mark, strict=True)
    except csv.Error:
        raise TableError(
            f"Row {number}, {shown(line)}, has a quote that does not close at the end of its "
            "cell. Fix the quotes, and keep each row on one line."
        ) from None
    return [cell.strip() for cell in cells]


def shown(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:60] + "...")


_NOUN = (
    "(key|account|charge|customer|dispute|event|intent|invoice|note|order|payment|refund|session"
    "|subscription|user)"
)
_SURE_NAME = re.compile(rf"({_NOUN}[_ ]?)?id|payment[_ ]intent", re.IGNORECASE)
_NAME_ABOVE_AN_ID = re.compile(rf"(.*[ _.-])?(id|{_NOUN})|(?-i:.*[a-z]I[dD])", re.IGNORECASE)
_ID = re.compile(
    r"(?P<prefix>(?:[a-z]+_)+)[a-z]*[A-Z\d]\w*|(?P<number>\d+)"
    r"|(?P<uuid>(?i:[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}))"
)


def is_header(first: Sequence[str], second: Sequence[str] | None) -> bool | None:
    """Whether the first row names the columns. None where only a person can tell."""
    if any(_is_prefixed_id(cell) and kind_of(cell) for cell in first):
        return False
    columns = list(zip(first, second or first, strict=False))
    if any(_kind_of_id(top) and _kind_of_id(top) == _kind_of_id(below) for top, below in columns):
        return False
    is_named = any(
        _SURE_NAME.fullmatch(top) or (_NAME_ABOVE_AN_ID.fullmatch(top) and _kind_of_id(below))
        for top, below in columns
        if top.partition("_")[0] != below.partition("_")[0]
    )
    return True if is_named and not any(map(str.isdigit, "".join(first))) else None


def _kind_of_id(cell: str) -> str | None:
    match = _ID.fullmatch(cell)
    return match and (match["prefix"] or f"<{match.lastgroup}>")


def count_titles(lines: Sequence[str], has_header: bool | None) -> int:
    """How many of a file's first lines stand above its table.

    Only a table of ids such as Stripe's shows where it starts. In any other, a title could be a
    row, so nothing is left out.
    """
    rows = [[cell.strip().strip('"') for cell in _ANY_MARK.split(line)] for line in lines]
    with_ids = (place for place, row in enumerate(rows) if any(map(_is_prefixed_id, row)))
    if not (first := next(with_ids, 0)):
        return 0
    if all(row[0].startswith("# ") for row in rows[:first]) and not has_header:
        return first
    if has_header is None:
        has_header = is_header(rows[first - 1], rows[first])
    return first - 1 if has_header else 0


def _is_prefixed_id(cell: str) -> bool:
    return bool((match := _ID.fullmatch(cell)) and match["prefix"])


class TableFile:
    """Iterate once for each row's number and cells. The attributes then say how it was read."""

    def __init__(
        self,
        stream: BufferedReader,
        *,
        header: bool | None = None,
        delimiter: Delimiter | None = None,
        encoding: str | None = None,
    ) -> None:
        self._lines = lines_of(stream, encoding)
        self._has_header = header
        self.delimiter = delimiter
        self.header: list[str] | None = None
        self.titles: dict[int, str] = {}  # the lines above the table, by number
        self.blank_rows = 0

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        table = self._table()
        start = list(islice(table, 2))
        if not start:
            return
        first_number, first = start[0]
        has_header = self._has_header
        if has_header is None:
            has_header = is_header(first, start[1][1] if start[1:] else None)
        if has_header is None:
            raise TableError(
                f"Row {first_number}, {shown(', '.join(first))}, could be a header or data. Pass "
                "--header or --no-header. If it is a title, remove it."
            )
        if has_header:
            self.header = start.pop(0)[1]
        for number, cells in chain(start, table):
            if len(cells) != len(first):
                raise TableError(
                    f"Row {number} has {counted(len(cells), 'column')}, and row {first_number} has "
                    f"{len(first)}. Fix the row, or pass the right --delimiter."
                )
            if cells == self.header:
                raise TableError(
                    f"Row {number} repeats the header. Remove it, or pass --no-header if it is "
                    "data."
                )
            yield number, cells

    def _table(self) -> Iterator[tuple[int, list[str]]]:
        lines = self._filled_lines()
        top = list(islice(lines, _MOST_TITLE_LINES + 2))
        if top and top[0][1][:4].lower() == "sep=" and top[0][1][4:] in _BY_MARK:  # Excel's
            named = _BY_MARK[top.pop(0)[1][4:]]
            self.delimiter = self.delimiter or named
        titles = count_titles([line for _, line in top], self._has_header)
        self.titles, top = dict(top[:titles]), top[titles:]
        if top:
            self.delimiter = self.delimiter or find_delimiter(*top[0])
        for number, line in chain(top, lines):
            yield number, split(number, line, self.delimiter)

    def _filled_lines(self) -> Iterator[tuple[int, str]]:
        for number, line in self._lines:
            if _BLANK.fullmatch(line):
                self.blank_rows += 1
            else:
                yield number, line
