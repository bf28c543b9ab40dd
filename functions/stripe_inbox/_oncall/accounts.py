"""One payment's account under one `grants`, in the words that the page and `explain` both show.

It is made from the copies of the ledger on the rows, and holds no owner and no handler's text.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from stripe_inbox._core.facts import kind_of
from stripe_inbox._core.money import money
from stripe_inbox._inbox.row import OperationRecord
from stripe_inbox._payments.ledger import Ledger, LedgerLine, Purchase
from stripe_inbox._payments.movements import MovedBy, Movement, movements_of
from stripe_inbox._payments.statement import Statement

NOT_KNOWN = "not known"

_STANDING = {"refund": "Refunded", "dispute": "Lost in a dispute", "credit_note": "Credit note"}
_UNDONE = {
    "refund": "Refund that did not go through",
    "dispute": "Dispute that was not lost",
    "credit_note": "Credit note that was voided",
}
_MOVED_BY = {
    MovedBy.RELEASED_HOLD: "Part of the hold was not captured",
    MovedBy.UNUSED_TIME: "Unused time, given back on a later invoice",
    MovedBy.LOST_FUNDING: "An earlier invoice that paid for part of this was refunded",
}


@dataclass(frozen=True)
class AccountEntry:
    what: str
    id: str | None = None
    at: datetime | None = None
    amount: int | None = None  # money, in the smallest unit; negative if it went back
    currency: str | None = None
    credits: int | None = None  # None if it is not known
    details: tuple[str, ...] = ()

    @property
    def money_text(self) -> str:
        return money(self.amount, self.currency) if self.amount and self.currency else ""

    @property
    def credits_text(self) -> str:
        return NOT_KNOWN if self.credits is None else f"{self.credits:+,}" if self.credits else "0"


@dataclass(frozen=True)
class HeldLot:
    credits: int
    starts_at: datetime | None
    expires_at: datetime | None

    def text(self, now: datetime) -> str:
        if not (self.starts_at and self.expires_at):
            return "Never expires"
        tense = "expired" if self.expires_at <= now else "in force"
        tense = "not started" if now < self.starts_at else tense
        return f"{self.starts_at:%b %d %Y} to {self.expires_at:%b %d %Y}, {tense}"


@dataclass(frozen=True)
class Account:
    grants: str
    entries: tuple[AccountEntry, ...]
    held: int | None  # None if it is not known
    lots: tuple[HeldLot, ...] = ()  # empty unless some of them have dates
    notes: tuple[str, ...] = ()

    @property
    def held_text(self) -> str:
        return NOT_KNOWN if self.held is None else f"{self.held:,}"

    def in_doubt(self, why: str) -> "Account":
        """This account with its holding unknown, as the ledger may have changed since its copy."""
        note = f"{why} When it was last seen, it held {self.held_text}."
        return replace(self, held=None, lots=(), notes=(*self.notes, note))


def account_from_copy(grants: str, copy: Statement, granted_at: datetime | None) -> Account:
    ledger = copy.ledger or Ledger()
    # A ledger does not say when it was paid, which for a backfill is long before the grant.
    granted = (f"Granted on {granted_at:%b %d %Y}",) if granted_at else ()
    if copy.worth is None:
        note = "Its purchase has not taken effect. What went back is taken off when it does."
        return Account(grants, (*_unvalued(ledger), *_undone(ledger)), copy.held, notes=(note,))
    if ledger.purchase is None:
        entries = [AccountEntry("Bought", copy.payment, credits=copy.worth, details=granted)]
        entries += _unvalued(ledger)
        if taken := copy.held - copy.worth:
            entries.append(AccountEntry("All changes since, together", credits=taken))
        note = (
            "Its ledger is too large to copy whole, so its price, its lines, its dates and what "
            "each sum took are not known here."
        )
        return Account(grants, (*entries, *_undone(ledger)), copy.held, notes=(note,))
    purchase, *others = movements_of(copy.payment, ledger)
    price, currency = ledger.purchase.price, ledger.purchase.currency
    lines = tuple(_line_text(each, ledger.purchase) for each in ledger.purchase.lines if each.id)
    bought = AccountEntry(
        "Bought", copy.payment, None, price, currency, purchase.credits, lines + granted
    )
    moved = (_entry(each, ledger, currency) for each in others)
    return Account(grants, (bought, *moved, *_undone(ledger)), copy.held, _lots(copy))


def account_from_changes(grants: str, records: Sequence[OperationRecord]) -> Account:
    """An account from each commit's change, for a payment whose last commit left no ledger copy.

    The commits of release 0.2.0 left none.
    """
    entries = []
    for record in records:
        subject = (record.key or "").partition("#")[0]
        what = _STANDING.get(kind_of(subject) or "", "Bought")
        if record.name.endswith(":revision"):
            what = "Revised"
        elif json.loads(record.result or "{}").get("worth", record.change) != record.change:
            what = "Bought, less what had already gone back"
        entries.append(AccountEntry(what, subject or None, record.at, credits=record.change))
    note = (
        "Release 0.2.0 handled this payment, and kept only each event's change. The events that "
        f"have not expired add up to {sum(each.change or 0 for each in records):+,}."
    )
    return Account(grants, tuple(entries), None, notes=(note,))


def _entry(movement: Movement, ledger: Ledger, currency: str | None) -> AccountEntry:
    what, details = _MOVED_BY.get(movement.by) or _word(_STANDING, movement.id), []
    reversal, note = ledger.reversals.get(movement.id), ledger.credit_notes.get(movement.id)
    whole = reversal.amount if reversal else note.total if note else movement.returned
    if whole != movement.returned:
        details.append(f"It was for {money(whole, currency)}. Only what is shown counts here.")
    if note:
        details += [f"Paid out by {refund}" for refund in note.refunds]
    at, amount = _time(movement.at), -movement.returned
    return AccountEntry(what, movement.id, at, amount, currency, movement.credits, tuple(details))


def _unvalued(ledger: Ledger) -> Iterator[AccountEntry]:
    """What went back, where the ledger cannot say how many credits each sum takes."""
    notes = {id: each for id, each in ledger.credit_notes.items() if not each.is_void}
    noted = {refund for each in notes.values() for refund in each.refunds}
    for id, each in ledger.standing.items():
        if id not in noted:
            amount = notes[id].total if id in notes else ledger.reversals[id].amount
            yield AccountEntry(
                _word(_STANDING, id), id, _time(each.created), -amount, each.currency
            )


def _undone(ledger: Ledger) -> Iterator[AccountEntry]:
    sums = {id: (x.created, x.amount, x.currency) for id, x in ledger.reversals.items()}
    sums |= {id: (x.created, x.total, x.currency) for id, x in ledger.credit_notes.items()}
    for id in sorted(sums.keys() - ledger.standing.keys()):
        created, amount, currency = sums[id]
        details = (f"It was for {money(amount, currency)}, and takes nothing.",)
        yield AccountEntry(_word(_UNDONE, id), id, _time(created), credits=0, details=details)


def _word(words: dict[str, str], object_id: str) -> str:
    return words.get(kind_of(object_id) or "", words["refund"])


def _line_text(line: LedgerLine, purchase: Purchase) -> str:
    text = f"{float(line.quantity):,.10g} \N{MULTIPLICATION SIGN} {line.price or 'an item'}"
    if line.credited_payment:
        text = f"Unused time of {line.credited_payment}"
    if line.start and line.end and line.start < line.end:
        text += f", {_time(line.start):%b %d %Y} to {_time(line.end):%b %d %Y}"
    if len(purchase.lines) > 1:
        text += f", {money(round(line.cost), purchase.currency)}"
    return text


def _lots(copy: Statement) -> tuple[HeldLot, ...]:
    by_dates: dict[tuple[int, int], int] = {}
    for part, credits in (copy.lots or {}).items():
        dates = (part.start or 0, part.end or 0)
        by_dates[dates] = by_dates.get(dates, 0) + credits
    if not any(end for _, end in by_dates):
        return ()
    return tuple(
        HeldLot(n, _time(start), _time(end)) for (start, end), n in sorted(by_dates.items())
    )


def _time(seconds: int) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None
