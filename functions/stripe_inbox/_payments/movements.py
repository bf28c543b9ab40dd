"""A ledger told step by step: the purchase, then each thing that changed what it holds.

A step is the difference that it makes to `shares_of`, in Stripe's order and not that of arrival.
So the steps add up to what is held, whatever the rules are.
"""

from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, auto
from fractions import Fraction
from typing import NamedTuple

from stripe_inbox._payments.ledger import CreditNote, Ledger, Purchase, Reversal
from stripe_inbox._payments.shares import Shares, shares_of


class MovedBy(Enum):
    PURCHASE = auto()
    RELEASED_HOLD = auto()
    UNUSED_TIME = auto()  # a later invoice gave it back
    MONEY_BACK = auto()  # a refund, a dispute or a credit note
    LOST_FUNDING = auto()  # an earlier invoice, whose money had paid for a share, was refunded


class Movement(NamedTuple):
    by: MovedBy
    id: str  # of the object, or of the other invoice
    at: int  # in Unix seconds; 0 if the ledger does not say
    returned: int  # the money that went back
    credits: int


def movements_of(payment: str, ledger: Ledger) -> list[Movement]:
    """The steps that add up to what the payment holds. Empty until it has its purchase."""
    if ledger.purchase is None:
        return []
    movements, before = [], Shares()
    for by, object_id, at, so_far in _growing(payment, ledger, ledger.purchase):
        after = shares_of(payment, so_far)
        returned = round(after.returned) - round(before.returned)
        movements.append(Movement(by, object_id, at, returned, after.held - before.held))
        before = after
    return movements


def _growing(
    payment: str, ledger: Ledger, purchase: Purchase
) -> Iterator[tuple[MovedBy, str, int, Ledger]]:
    """Each step, with the ledger up to and including it. The last is the whole ledger."""
    so_far = replace(
        ledger,
        purchase=purchase._replace(uncaptured=0),
        reversals={id: each for id, each in ledger.reversals.items() if each.is_undone},
        credit_notes={},
        cross_entries={
            other: entry._replace(unused_time=(), unfunded=Fraction())
            for other, entry in ledger.cross_entries.items()
        },
    )
    yield MovedBy.PURCHASE, payment, 0, so_far
    if purchase.uncaptured:
        so_far.purchase = purchase
        yield MovedBy.RELEASED_HOLD, payment, 0, so_far

    standing = ledger.standing
    steps = [(each.created, id) for id, each in standing.items()]
    steps += [
        (min(each.start or 0 for each in entry.unused_time), other)
        for other, entry in ledger.cross_entries.items()
        if entry.unused_time
    ]
    # A credit note and its refund are one sum, so the refund waits for the note.
    noted = {id for x in standing.values() if isinstance(x, CreditNote) for id in x.refunds}
    for at, id in sorted(steps):
        match standing.get(id):
            case CreditNote() as note:
                so_far.credit_notes[id] = note
                yield MovedBy.MONEY_BACK, id, at, so_far
            case Reversal() as reversal if id not in noted:
                so_far.reversals[id] = reversal
                yield MovedBy.MONEY_BACK, id, at, so_far
            case None:
                so_far.cross_entries[id] = ledger.cross_entries[id]._replace(unfunded=Fraction())
                yield MovedBy.UNUSED_TIME, id, at, so_far
    for id in sorted(noted & standing.keys()):
        before = shares_of(payment, so_far)
        so_far.reversals[id] = ledger.reversals[id]
        if shares_of(payment, so_far) != before:  # it is for more than its credit notes
            yield MovedBy.MONEY_BACK, id, ledger.reversals[id].created, so_far
    for other, entry in sorted(ledger.cross_entries.items()):
        if entry.unfunded:
            so_far.cross_entries[other] = entry
            yield MovedBy.LOST_FUNDING, other, 0, so_far
