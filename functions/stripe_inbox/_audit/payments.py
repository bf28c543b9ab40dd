"""The page of payments. All of it comes from the one item that the daily check stores."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from math import ceil
from typing import Any, NamedTuple, Self

from stripe_inbox._audit.period import COLUMNS, Period, PeriodTotals
from stripe_inbox._core.clock import from_millis
from stripe_inbox._core.facts import FACTS, REVERSALS, Json
from stripe_inbox._inbox.control import Control
from stripe_inbox._inbox.search import InvalidQueryError
from stripe_inbox._reconciler.payments.payment import PaymentState
from stripe_inbox._verify.daily import NO_API_KEY, NO_OPERATION, DailyCheck

PAGE_SIZE = 25
_STATES = [state for state in PaymentState if not state.is_settled]
_PRESETS = {"Today": 1, "7 days": 7, "30 days": 30, "90 days": 90}

# By fact: what Stripe has, if there is one of them and if there are several.
_NOUNS = {
    "invoice_paid": ("a paid invoice", "invoices"),
    "checkout_paid": ("a paid Checkout session", "Checkout sessions"),
    "payment_succeeded": ("a succeeded payment intent", "payment intents"),
    "refund_succeeded": ("a refund", "refunds"),
    "refund_failed": ("a failed refund", "failed refunds"),
    "dispute_lost": ("a lost dispute", "lost disputes"),
    "dispute_won": ("a won dispute", "won disputes"),
    "dispute_prevented": ("a prevented dispute", "prevented disputes"),
    "dispute_repaid": ("a repaid dispute", "repaid disputes"),
    "credit_note_issued": ("a credit note", "credit notes"),
    "credit_note_voided": ("a void credit note", "void credit notes"),
    "subscription": ("a subscription", "subscriptions"),
}
# What else the check can leave out. Its own reasons may quote an error, so they are not shown.
_OTHER_OMISSIONS = {
    "stored_key": "whether a restore has lost an operation's keys",
    "unlisted_payment": "payments that are in none of Stripe's lists",
}


class RemedyStep(NamedTuple):
    """One part of a remedy: something to do or decide, a command to run, or both."""

    text: str | None
    command: str | None


@dataclass(frozen=True)
class OpenFinding:
    """A payment that needs a person or is pending, as the page shows it."""

    id: str
    state: str
    at: datetime
    amount: int
    currency: str | None
    customer: str | None
    at_stripe: str | None  # what Stripe has; None if it has no such payment
    reason: str | None
    remedy: list[RemedyStep]

    @classmethod
    def of(cls, kept: Json, command: Callable[..., str]) -> Self:
        remedy = [_step(text, command) for text in kept.get("steps", ())]
        remedy += [RemedyStep(None, command(*words)) for words in kept.get("commands", ())]
        at = from_millis(kept["at"])
        if not remedy and kept["state"] != PaymentState.PENDING:  # as version 0.2.0 stored it
            remedy = [RemedyStep(None, command("verify", "--since", f"{at:%F}"))]
        return cls(
            kept["id"],
            kept["state"],
            at,
            kept["amount"],
            kept["currency"] if kept["fact"] != "subscription" else None,
            kept.get("customer"),
            None if kept.get("is_unpaid") else _NOUNS[kept["fact"]][0],
            kept.get("reason"),
            remedy,
        )


def _step(text: str, command: Callable[..., str]) -> RemedyStep:
    """Split a stored step into its text and its closing command, addressed to this inbox."""
    lead, found, words = text.partition(": stripe-inbox ")
    return RemedyStep(f"{lead}:", command(*shlex.split(words))) if found else RemedyStep(text, None)


@dataclass(frozen=True)
class PaymentsPage:
    check: DailyCheck
    now: datetime
    command: Callable[..., str]  # spells a command for this inbox
    is_local: bool = False  # under `dev`, where a command runs the check

    @classmethod
    def read(cls, control: Control, now: datetime, command: Callable[..., str]) -> Self:
        return cls(DailyCheck.read(control) or DailyCheck(), now, command, control.settings.local)

    def values(self, parameters: Mapping[str, str]) -> dict[str, Any]:
        """What the template needs. The period narrows the totals, and never hides an exception."""
        today = self.now.date()
        period = Period.parse(parameters, today)
        state = parameters.get("state", "").strip().lower() or None
        if state and state not in _STATES:
            raise InvalidQueryError(f"state must be one of {', '.join(_STATES)}.")
        matching = [each for each in self._kept if state in (None, each["state"])]
        pages = max(ceil(len(matching) / PAGE_SIZE), 1)
        # The list shrinks as payments are mended, so a link may outlive its page.
        page = min(_page_number(parameters), pages)
        start = (page - 1) * PAGE_SIZE
        counts = Counter(each["state"] for each in self._kept)
        return {
            "payments": self,
            "totals": PeriodTotals.of(self.check, period, self.now),
            "presets": {name: Period.ending(today, days) for name, days in _PRESETS.items()},
            "state": state,
            "counts": {each: counts[each] for each in _STATES if counts[each] or each == state},
            "findings": self._shown(matching[start : start + PAGE_SIZE]),
            "start": start,
            "matching": len(matching),
            "page": page,
            "pages": pages,
        }

    def about(self, *ids: str) -> list[OpenFinding]:
        """The findings on the payments, or of the customers, that have one of these ids."""

        def is_named(kept: Json) -> bool:
            names = {kept["id"], kept.get("customer"), *kept["aliases"].values()}
            return not names.isdisjoint(filter(None, ids))

        return self._shown(list(filter(is_named, self._kept)))

    @property
    def columns(self) -> Mapping[str, str]:
        return COLUMNS

    @property
    def usual_totals(self) -> PeriodTotals:
        return PeriodTotals.of(self.check, Period.ending(self.now.date()), self.now)

    @property
    def why_off(self) -> str | None:
        is_ours = self.check.off in (None, NO_API_KEY, NO_OPERATION)
        return self.check.off if is_ours else "Stripe refuses the API key."

    def counts_all_returns(self, totals: PeriodTotals) -> bool:
        return not any(fact.name in totals.left_out for fact in REVERSALS)

    def omissions(self, totals: PeriodTotals) -> list[str]:
        """What the check did not read, in the last pass or on some day of the period."""
        unread = self.check.not_checked
        facts = {*totals.left_out, *(name for name in FACTS if FACTS[name].object in unread)}
        return [
            *(nouns[1] for name, nouns in _NOUNS.items() if name in facts),
            *(words for name, words in _OTHER_OMISSIONS.items() if name in unread),
        ]

    @property
    def _kept(self) -> list[Json]:
        """The stored findings, newest first, with those that need a person before the pending."""
        return sorted(
            self.check.findings.values(),
            key=lambda each: (each["state"] == PaymentState.PENDING, -each["at"], each["id"]),
        )

    def _shown(self, kept: list[Json]) -> list[OpenFinding]:
        return [OpenFinding.of(each, self.command) for each in kept]


def _page_number(parameters: Mapping[str, str]) -> int:
    text = parameters.get("page", "").strip() or "1"
    if not re.fullmatch(r"[1-9][0-9]{0,5}", text):
        raise InvalidQueryError("page must be a number from 1.")
    return int(text)
