"""The copy of a payment's ledger that each commit leaves on its inbox row.

Only the consumer and the commands can reach a user's Postgres, so the other Lambdas read these
copies. A copy names no owner. It travels in the result that is kept with the key, which is how it
reaches the row even if the worker dies straight after a Postgres commit.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from stripe_inbox._payments.ledger import Ledger
from stripe_inbox._payments.ledger_format import dump_ledger, load_ledger
from stripe_inbox._payments.shares import LinePart, shares_of

IN_RESULT = "statements"  # the entry of a `grants`'s result that holds them
_MAX_BYTES = 8 * 1024  # for the ledgers of one commit: about fifty invoice lines


@dataclass(frozen=True)
class Statement:
    """Where one payment stood after one commit of one `grants`."""

    payment: str
    at: datetime
    revision: int
    worth: int | None
    """In credits, before anything went back. None if the purchase has not come yet."""
    held: int
    """What the owner should hold."""
    returned: int
    """The money that went back."""
    ledger: Ledger | None
    """Without its owner. None if even the abridged ledger was too large to copy."""
    is_abridged: bool
    """Whether `ledger` has only its refunds, disputes and credit notes: not for `shares_of`."""

    @property
    def lots(self) -> dict[LinePart, int] | None:
        """What each lot holds, with its dates. None if the ledger was too large to copy whole."""
        if self.ledger is None or self.is_abridged:
            return None
        return shares_of(self.payment, self.ledger).lots


def statements_of(ledgers: Mapping[str, Ledger]) -> dict[str, Any]:
    """The stored form, for the ledgers that a commit changed. The largest are abridged to fit."""
    copies = {payment: _without_owner(ledger) for payment, ledger in ledgers.items()}
    stored, room = {}, _MAX_BYTES
    for payment, ledger in sorted(copies.items(), key=lambda pair: len(_text(pair[1]))):
        entry: dict[str, Any] = {"revision": ledger.revision}
        if len(text := _text(ledger)) > room:
            entry["sums"], text = sums_of(payment, ledger), _text(_abridged(ledger))
        if len(text) <= room:
            entry["ledger"], room = json.loads(text), room - len(text)
        stored[payment] = entry
    return stored


def split_result(result: str) -> tuple[str, str | None]:
    """A `grants`'s result as a person should see it, and its statements. Both are JSON."""
    fields = json.loads(result)
    if IN_RESULT not in fields:
        return result, None
    statements = fields.pop(IN_RESULT)
    return _compact(fields), _compact(statements)


def read_statements(text: str | None, at: datetime) -> list[Statement]:
    """Parse the statements on a row, from the `statements` and `at` of an `OperationRecord`."""
    statements = []
    for payment, entry in json.loads(text or "{}").items():
        ledger = load_ledger(entry["ledger"]) if "ledger" in entry else None
        worth, held, returned = entry.get("sums") or sums_of(payment, ledger or Ledger())
        statements.append(
            Statement(
                payment, at, entry["revision"], worth, held, returned, ledger, "sums" in entry
            )
        )
    return statements


def latest(statements: Iterable[Statement]) -> dict[str, Statement]:
    """The last statement of each payment, among those of one `grants`.

    Time counts before the revision, since restoring a database sets its revisions back.
    """
    in_order = sorted(statements, key=lambda each: (each.at, each.revision))
    return {each.payment: each for each in in_order}


def sums_of(payment: str, ledger: Ledger) -> tuple[int | None, int, int]:
    """The payment's worth, what its owner should hold, and the money that went back."""
    shares = shares_of(payment, ledger)
    worth = shares_of(payment, Ledger(ledger.purchase)).held if ledger.purchase else None
    return worth, shares.held, round(shares.returned)


def _without_owner(ledger: Ledger) -> Ledger:
    return replace(ledger, purchase=ledger.purchase and ledger.purchase._replace(owner=None))


def _abridged(ledger: Ledger) -> Ledger:
    notes = {id: note._replace(lines={}, prices={}) for id, note in ledger.credit_notes.items()}
    return Ledger(reversals=ledger.reversals, credit_notes=notes)


def _text(ledger: Ledger) -> str:
    return _compact(dump_ledger(replace(ledger, revision=0)))  # the entry has the revision


def _compact(value: object) -> str:
    return json.dumps(value, default=str, separators=(",", ":"))
