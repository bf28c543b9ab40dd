"""The state of a previewed payment: a pure function of what it should hold, and of its record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from stripe_inbox._payments.ledger import Owner


class PreviewState(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"
    FAILED = "failed"
    MISSING = "missing"
    WRONG = "wrong"
    UNPAID = "unpaid"

    @property
    def needs_a_person(self) -> bool:
        return self not in (PreviewState.OK, PreviewState.SKIPPED)


@dataclass(frozen=True)
class Previewed:
    """One payment. Money is in the currency's smallest unit, and the other amounts are credits."""

    id: str
    state: PreviewState
    at: int | None = None
    amount: int | None = None
    currency: str | None = None
    prices: Sequence[str] = ()
    owner: Owner | None = field(default=None, repr=False)
    returned: int | None = None
    worth: int | None = None
    """What it brought when it was paid."""
    held: int | None = None
    """What is left of that, after prorations and money that went back."""
    dated: Mapping[tuple[int, int], int] | None = None
    """The part of `held` that expires, by when it starts and ends."""
    recorded: int | None = None
    reason: str | None = field(default=None, repr=False)
    cause: str | None = field(default=None, repr=False)
    """Words shared by all payments with this trouble, which follow "These payments ..."."""
    price_at_fault: str | None = None


@dataclass(frozen=True)
class Recorded:
    """What the records say that a payment holds."""

    credits: int | None
    """None if the inbox has only a key for it."""
    owners: Sequence[str] = field(default=(), repr=False)
    """Those who hold any of it, where the records name them."""
    dated: Mapping[tuple[int, int], int] | None = None
    """As in `Previewed`. None for a file, which has no dates."""


def compared(payment: Previewed, record: Recorded | None) -> Previewed:
    payment = replace(payment, recorded=record.credits if record else None)

    def found(state: PreviewState, cause: str, reason: str) -> Previewed:
        return replace(payment, state=state, cause=cause, reason=reason, price_at_fault=None)

    if record and record.credits is None:
        return found(
            PreviewState.SKIPPED,
            "have a key but no ledger, so there is no amount to compare",
            "An earlier system granted it, or a person closed it. It has no ledger to compare.",
        )
    if payment.state is PreviewState.FAILED:
        return payment
    if record is None:
        if not (payment.worth or payment.held):  # nobody records a grant of nothing
            return payment
        return found(PreviewState.MISSING, "are not in the records", "It is not in the records.")
    if (held := payment.held or 0) != (credits := record.credits or 0):
        return found(
            PreviewState.WRONG,
            f"hold {'more' if credits > held else 'less'} in the records than the rules give",
            f"The records have {credits:,}, and the rules give {held:,}.",
        )
    others = [each for each in record.owners if each != str(payment.owner)]
    if others and payment.owner is not None:
        return found(
            PreviewState.WRONG,
            "have another owner in the records",
            f"The records give it to {', '.join(others)}, and the rules to {payment.owner}.",
        )
    if record.dated is not None and record.dated != (payment.dated or {}):
        return found(
            PreviewState.WRONG,
            "have other dates in the records",
            "The records and the rules give the same credits, but for other periods.",
        )
    return payment


def unpaid(payment: str, record: Recorded) -> Previewed:
    return Previewed(
        payment,
        PreviewState.UNPAID,
        owner=next(iter(record.owners), None),
        recorded=record.credits,
        reason=(
            "This Stripe account has no paid invoice or Checkout session for it. A payment intent "
            "with neither counts only with intents=True."
        ),
        cause="are only in the records",
    )
