"""What `backfill --adopt` and `--regrant` ask of the consumer, through a fetched row.

The row has an event type of its own. Version 0.2.0 has no operation for that type, so after a
rollback it ignores a row that is still waiting, where it would grant for an ordinary backfill's.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple, Self

from stripe_inbox._core.event_types import ADOPT_TYPE, REGRANT_TYPE

# Words in the error of each event that is dead until its payment is adopted, by which `--adopt`
# finds those events. Version 0.2.0 wrote them too.
AWAITS_ADOPTION = "kept its books"
# A field in the event of a reversal that `backfill --before-cut-over` brings. It says from when,
# and until when, that run brings purchases too. Such a reversal waits for its purchase, and needs
# no adoption.
BRINGS_PURCHASES = "brings_purchases"


class Correction(StrEnum):
    ADOPT = "adopt"
    REGRANT = "regrant"

    @property
    def event_type(self) -> str:
        return ADOPT_TYPE if self is Correction.ADOPT else REGRANT_TYPE


class CorrectionOrder(NamedTuple):
    """What the row's event holds besides the purchase."""

    token: str
    """New each time, and part of the key, so that one payment can be corrected again and again."""
    read_at: int
    is_named: bool
    """Whether a person gave the payment's id, and so says that an earlier system granted it."""
    turned: Sequence[str] = ()
    """The reversals whose dead events show that they were lost or undone since the cut-over."""

    def as_fields(self) -> dict[str, Any]:
        return {"correction": self._asdict()}

    @classmethod
    def in_event(cls, document: Mapping[str, Any]) -> Self:
        return cls(*(document["correction"][name] for name in cls._fields))


def may_adopt(*, has_key: bool, is_closed: bool, is_named: bool, is_before_cut_over: bool) -> bool:
    """Whether an earlier system is known to have granted a payment whose ledger has no purchase.

    A payment that was closed may have been granted by hand or never. Only a person knows which.
    """
    return has_key or (is_named and (is_before_cut_over or is_closed))
