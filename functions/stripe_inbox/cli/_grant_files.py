"""Files of the user's own grants: in each row a payment's id, its credits, and perhaps an owner."""

import re
from collections.abc import Iterator, Sequence

from stripe_inbox._verify.preview.records import Grant, kind_in_payment
from stripe_inbox.cli._table_files import Delimiter, TableError, TableFile, shown

_CREDITS = re.compile(r"credits?([ _-]granted)?", re.IGNORECASE)
_OWNER = re.compile(r"(owner|user)([ _-]?id)?", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(
    r"(?P<sign>[+\u2212(-]?)"
    r"(?P<digits>[1-9]\d{0,2}(?P<mark>[,.'\u2019\s])\d{3}(?:(?P=mark)\d{3}){0,3}|\d{1,15})"
    r"(?P<decimals>(?!(?P=mark))[.,]0+)?\)?",
)
_THOUSANDS_OR_DECIMALS = re.compile(r"\D?[1-9]\d{0,2}([.,])000\)?")


def grants_in(table: TableFile) -> Iterator[Grant]:
    """Each row's grant. Columns may be in any order, and those with other names are left alone."""
    columns, doubt = None, None
    has_bare_numbers = has_three_decimals = False
    for number, cells in table:
        credits_at, owner_at = columns = columns or _columns(number, cells, table.header)
        others = (cell for place, cell in enumerate(cells) if place not in columns)
        if (object_id := next(filter(kind_in_payment, others), None)) is None:
            raise _no_id(number, cells)
        if (amount := _WHOLE_NUMBER.fullmatch(cell := cells[credits_at])) is None:
            raise TableError(
                f"Row {number} has {shown(cell)} for its credits, which is not a whole number. "
                "Write them as in 1500 or -200, with no exponent: that may have lost digits."
            )
        either = _THOUSANDS_OR_DECIMALS.fullmatch(cell)
        if either and (either[1], table.delimiter) != (",", Delimiter.COMMA):
            doubt = doubt or (number, cell)
        elif len(amount["decimals"] or "") == len(".000"):
            has_three_decimals = True
        else:
            has_bare_numbers = True
        credits = int(re.sub(r"\D", "", amount["digits"]))
        is_negative = amount["sign"] not in ("", "+")
        owner = None if owner_at is None else cells[owner_at] or None
        yield Grant(object_id, -credits if is_negative else credits, owner)
    if columns is None:
        raise TableError("It holds no grants. Check the export.")
    # Credits are whole, so 1.500 is 1500. Only the other rows can tell what 1.000 is.
    if doubt and (has_three_decimals or not has_bare_numbers):
        raise TableError(
            f"Row {doubt[0]} has {shown(doubt[1])} for its credits, which could have a thousands "
            "separator or three decimals. Export them with neither."
        )


def _columns(number: int, cells: list[str], header: Sequence[str] | None) -> tuple[int, int | None]:
    """Where the credits and the owner are: by the header, or else by the first row."""
    if not any(map(kind_in_payment, cells)):
        raise _no_id(number, cells)
    names = header or [""] * len(cells)
    credits, owners = (
        [place for place, name in enumerate(names) if wanted.fullmatch(name)]
        for wanted in (_CREDITS, _OWNER)
    )
    rest = [
        place
        for place, cell in enumerate(cells)
        if cell and not kind_in_payment(cell) and place not in owners
    ]
    credits = credits or [place for place in rest if _WHOLE_NUMBER.fullmatch(cells[place])]
    if len(credits) != 1:
        which = " or ".join(shown(names[each] or cells[each]) for each in credits)
        trouble = f"The credits could be {which}" if which else "No column holds whole numbers"
        raise TableError(f"{trouble}, in row {number}. In a header, name their column credits.")
    if not header and len(rest) > 1:
        raise TableError(
            f"Row {number} has more than an id and credits, and there is no header. Add one that "
            "names the columns payment, credits and, if there is one, owner."
        )
    if owners[1:]:
        which = " or ".join(shown(names[each]) for each in owners)
        raise TableError(f"The owner could be {which}. Rename or remove one of those columns.")
    return credits[0], next(iter(owners), None)


def _no_id(number: int, cells: list[str]) -> TableError:
    return TableError(
        f"Row {number}, {shown(', '.join(cells))}, has no id of an invoice, a Checkout session, a "
        "payment intent or a charge. Remove totals, and grants that no payment made."
    )
