"""Files of keys as SQL clients and spreadsheets save them: a key to a row, a part to a column.

A misread key protects nothing, and its operation would run a second time. So whatever can be read
in two ways is refused, with the option that settles it.
"""

import csv
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from enum import StrEnum
from io import BufferedReader, TextIOWrapper
from itertools import chain, islice

from stripe_inbox.cli._output import counted
from stripe_inbox.errors import StripeInboxError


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


class KeyFileError(StripeInboxError):
    """The file cannot be read as keys with certainty."""


def lines_of(stream: BufferedReader, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Each line, with the number that an editor or a spreadsheet gives it."""
    encoding = encoding or json.detect_encoding(stream.peek(4)[:4])
    remedy = "Save a workbook as CSV in UTF-8, or name the encoding, as in --encoding cp1252."
    number = 0
    try:
        with TextIOWrapper(stream, encoding, errors="surrogateescape") as text:
            for number, line in enumerate(iter(lambda: text.readline(_LONGEST_ROW), ""), 1):
                if _NOT_TEXT.search(line):
                    raise KeyFileError(f"Row {number} is not {encoding} text. {remedy}")
                if len(line) == _LONGEST_ROW:
                    raise KeyFileError(f"Row {number} is too long. Give each key its own row.")
                yield number, line.rstrip("\n").removeprefix("\ufeff")
    except LookupError:
        raise KeyFileError(f"There is no encoding {encoding!r}. {remedy}") from None
    except UnicodeError:  # found while reading ahead
        raise KeyFileError(f"Row {number + 1} or later is not {encoding}. {remedy}") from None


def find_delimiter(number: int, line: str) -> Delimiter | None:
    """What separates the first row's columns, or None if nothing does."""
    found = sorted({_BY_MARK[mark] for mark in _ANY_MARK.findall(_QUOTED.sub("", line))})
    if len(found) > 1:
        raise KeyFileError(
            f"Row {number} could be split at a {' or a '.join(found)}. "
            f"Pass --delimiter {' or --delimiter '.join(found)}."
        )
    if found == [Delimiter.PIPE] or _NUMBER_WITH_COMMAS.fullmatch(line.strip()):
        raise KeyFileError(
            f"Row {number}, {shown(line)}, could be one value or several. Pass --delimiter "
            f"{found[0]} for several, or --delimiter none for one."
        )
    return found[0] if found else None


def split(number: int, line: str, delimiter: Delimiter | None) -> list[str]:
    """The cells, without their quotes or the spaces around them."""
    if delimiter is None and (stray := _ANY_MARK.search(line.strip())):
        name = _BY_MARK[stray[0]]
        raise KeyFileError(
            f"Row {number}, {shown(line)}, holds a {name}, but the file starts with one column. "
            f"If the {name} is part of the key, pass --delimiter none. Otherwise remove any title "
            "above the table, or quotes around whole rows."
        )
    mark = _MARKS.get(delimiter or Delimiter.NONE, "\x00")  # which no line holds
    try:
        [cells] = csv.reader([_QUOTED.sub(r"\1\2", line)], delimiter=mark, strict=True)
    except csv.Error:
        raise KeyFileError(
            f"Row {number}, {shown(line)}, has a quote that does not close at the end of its "
            "cell. Fix the quotes, and keep each key on one line."
        ) from None
    return [cell.strip() for cell in cells]


def shown(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:60] + "...")


_NOUN = "(key|account|charge|customer|dispute|event|invoice|order|refund|session|subscription|user)"
_SURE_NAME = re.compile(rf"({_NOUN}[_ ]?)?id", re.IGNORECASE)
_NAME_ABOVE_AN_ID = re.compile(rf"(.*[ _.-])?(id|{_NOUN})|(?-i:.*[a-z]I[dD])", re.IGNORECASE)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_ID = re.compile(
    r"(?P<prefix>(?:[a-z]+_)+)[a-z]*[A-Z\d]\w*|(?P<number>\d+)"
    r"|(?P<uuid>(?i:[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}))"
)

_DOUBTS = {
    r"null|nil|none|nan|n/a|undefined|\\N|[(\[<]null[)\]>]|#[A-Z/0]+[!?]?": (
        "stands for a missing value. Leave such rows out of the export"
    ),
    r"[+-]?\d[\d.,]*E[+-]\d+|[+-]?\d+[.,]\d+E\d+|[1-9]\d{14}0+": (
        "looks like a long number whose last digits a spreadsheet has dropped. Export it again, "
        "as text"
    ),
    r"[+-]?\d+([.,'\u2019\s]\d+)+|\+\d+|[$€£]\s?[\d.,]+|[\d.,]+\s?[$€£%]": (
        "looks like a number or a date that a spreadsheet has formatted, and 5.0 is another key "
        "than 5. Export it again, as text"
    ),
    r"\d\d?([/-])\d\d?\1\d{2,4}|\d{4}/\d\d?/\d\d?"
    rf"|\d\d?[ -]{_MONTH}([ -]\d+)?|{_MONTH}[ -]\d+(, \d+)?": (
        "looks like a date that a spreadsheet has reformatted. Export it again, as text"
    ),
    r"[-+=_ ]+|\(\d+ rows?( affected)?\)|(sub)?totals?:?": (
        "looks like a table's ruling or footer. Export plain CSV, as with `psql --csv`"
    ),
    r"""["'`=\u2018\u201c\u201e(\[{<*].*|.*['`\u2019\u201d\\]|.*".*""": (
        "has quotes, brackets or a formula around it. Export the bare values as CSV"
    ),
    r"(?-i:SET|COPY|BEGIN|COMMIT)|id|(charge|customer|event|invoice|order|session|user)[_ ]?id": (
        "looks like a column's name or a line of psql's own. Remove the row"
    ),
    r".*(\.\.\.|\u2026)": "looks cut short. Export the whole values",
    r".*(\ufffd|[\xc2\xc3][\x80-\xbf]|\xe2\u20ac|\xef\xbb\xbf).*": (
        "looks like text that was read in the wrong encoding. Export it again, as UTF-8"
    ),
    r".*#.*": "holds a #, as keys do when they are shown. Give each part a column of its own",
    r".*\s.*": (
        "holds a space, as a title, a remark or two columns would. Remove the row, or separate "
        "columns with commas"
    ),
}
_CHECKS = [(re.compile(pattern, re.IGNORECASE), doubt) for pattern, doubt in _DOUBTS.items()]


def doubt_about(cell: str) -> str | None:
    """Why this may not be the value that `key=` returns, and the remedy."""
    for pattern, doubt in _CHECKS:
        if pattern.fullmatch(cell):
            return doubt
    if not cell.isprintable():
        return "holds an invisible character. Remove it"
    if not unicodedata.is_normalized("NFKC", cell):
        return "has a full-width letter or a detached accent, which only looks the same. Retype it"
    return None


def is_header(first: Sequence[str], second: Sequence[str] | None) -> bool | None:
    """Whether the first row names the columns. None where only a person can tell."""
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


class KeyFile:
    """Iterate once for each row's number and parts. The attributes then say how it was read."""

    def __init__(
        self,
        stream: BufferedReader,
        *,
        header: bool | None = None,
        delimiter: Delimiter | None = None,
        encoding: str | None = None,
        trust_values: bool = False,
    ) -> None:
        self._lines = lines_of(stream, encoding)
        self._has_header = header
        self._trust_values = trust_values
        self.delimiter = delimiter
        self.header: list[str] | None = None
        self.blank_rows = 0

    def __iter__(self) -> Iterator[tuple[int, tuple[str, ...]]]:
        table = self._table()
        start = list(islice(table, 2))
        if not start:
            raise KeyFileError("It holds no keys. Check the export.")
        first_number, first = start[0]
        has_header = self._has_header
        if has_header is None:
            has_header = is_header(first, start[1][1] if start[1:] else None)
        if has_header is None:
            raise KeyFileError(
                f"Row {first_number}, {shown(', '.join(first))}, could be a header or a key. Pass "
                "--header or --no-header. If it is a title, remove it."
            )
        if has_header:
            self.header = start.pop(0)[1]
            if not start:
                raise KeyFileError("It holds a header and no keys. Check the export.")
        for number, cells in chain(start, table):
            if len(cells) != len(first):
                raise KeyFileError(
                    f"Row {number} has {counted(len(cells), 'column')}, and row {first_number} has "
                    f"{len(first)}. Fix the row, or pass the right --delimiter."
                )
            if cells == self.header:
                raise KeyFileError(
                    f"Row {number} repeats the header. Remove it, or pass --no-header if it is a "
                    "key."
                )
            yield number, tuple(self._parts(number, cells))

    def _table(self) -> Iterator[tuple[int, list[str]]]:
        is_first = True
        for number, line in self._lines:
            if _BLANK.fullmatch(line):
                self.blank_rows += 1
            elif is_first and line[:4].lower() == "sep=" and line[4:] in _BY_MARK:  # Excel's
                self.delimiter = self.delimiter or _BY_MARK[line[4:]]
            else:
                if is_first:
                    self.delimiter = self.delimiter or find_delimiter(number, line)
                    is_first = False
                yield number, split(number, line, self.delimiter)

    def _parts(self, number: int, cells: list[str]) -> Iterator[str]:
        for column, cell in enumerate(cells, 1):
            place = f"Row {number}, column {column}"
            if self.header and not self.header[column - 1]:  # a spreadsheet's margin, or an index
                if cell:
                    raise KeyFileError(
                        f"{place}, has a value but no name in the header. Name the column if it "
                        "is part of the key, and otherwise remove it."
                    )
            elif not cell:
                raise KeyFileError(
                    f"{place}, is empty, and no key has an empty part. Fill it in, or remove the "
                    "row or the column."
                )
            elif not self._trust_values and (doubt := doubt_about(cell)):
                raise KeyFileError(
                    f"{place}: {shown(cell)} {doubt}. If key= returns exactly this, pass "
                    "--trust-values."
                )
            else:
                yield cell
