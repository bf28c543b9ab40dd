"""Files of keys: a key to a row, and a part to a column.

A misread key protects nothing, and its operation would run a second time. So a value that looks
damaged is refused.
"""

import re
import unicodedata
from collections.abc import Iterator

from stripe_inbox.cli._table_files import TableError, TableFile, shown

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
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


def keys_in(
    table: TableFile, *, trust_values: bool = False
) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Each row's number, and the parts of its key."""
    number = None
    for number, cells in table:
        yield number, tuple(_parts(number, cells, table.header, trust_values))
    if number is None:
        held = "a header and no keys" if table.header else "no keys"
        raise TableError(f"It holds {held}. Check the export.")


def _parts(
    number: int, cells: list[str], header: list[str] | None, trust_values: bool
) -> Iterator[str]:
    for column, cell in enumerate(cells, 1):
        place = f"Row {number}, column {column}"
        if header and not header[column - 1]:  # a spreadsheet's margin, or an index
            if cell:
                raise TableError(
                    f"{place}, has a value but no name in the header. Name the column if it "
                    "is part of the key, and otherwise remove it."
                )
        elif not cell:
            raise TableError(
                f"{place}, is empty, and no key has an empty part. Fill it in, or remove the "
                "row or the column."
            )
        elif not trust_values and (doubt := doubt_about(cell)):
            raise TableError(
                f"{place}: {shown(cell)} {doubt}. If key= returns exactly this, pass "
                "--trust-values."
            )
        else:
            yield cell
