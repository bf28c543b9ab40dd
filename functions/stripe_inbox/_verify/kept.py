"""What the daily check stores: its open findings, and totals by day. Both are bounded.

Neither holds an owner or any free text of the user's, since the audit page shows them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta

from stripe_inbox._core.clock import from_millis, to_millis
from stripe_inbox._core.envelope import dig
from stripe_inbox._core.facts import FACTS, SUBSCRIPTION, Json, subscription_of
from stripe_inbox._reconciler.payments import Books
from stripe_inbox._reconciler.payments.payment import Finding, PaymentState, StripePayment
from stripe_inbox._reconciler.payments.totals import Total
from stripe_inbox._verify.remedies import remedies, steps
from stripe_inbox.billing._history import SubscriptionState

DAYS_KEPT = 100
BRIEF = ("fact", "id", "aliases", "amount", "currency", "at", "state")  # what version 0.2.0 reads


def as_kept(books: Books, finding: Finding) -> Json:
    """A finding with its cause and remedy, and enough of its object to judge it again."""
    payment = finding.payment
    return {
        "fact": payment.fact.name,
        "id": payment.id,
        "aliases": payment.aliases,
        "amount": payment.amount,
        "currency": payment.currency,
        "at": to_millis(payment.at),
        "state": finding.state.value,
        "reason": finding.reason,
        "steps": steps(books, finding),
        "commands": remedies(books, finding),  # the arguments of each
        "customer": payment.customer,
        "found": _what_is_judged(payment),
        "read_at": to_millis(payment.read_at),
        "is_unpaid": payment.is_unpaid,
        "pays_out_a_note": payment.pays_out_a_note,
    }


def kept_payment(kept: Json) -> StripePayment:
    return StripePayment(
        FACTS[kept["fact"]],
        kept["id"],
        kept["aliases"],
        kept.get("customer"),
        kept["amount"],
        kept["currency"],
        from_millis(kept["at"]),
        kept.get("found", {}),
        from_millis(kept.get("read_at") or kept["at"]),
        kept.get("is_unpaid", False),
        kept.get("pays_out_a_note", False),
    )


def _what_is_judged(payment: StripePayment) -> Json:
    found = payment.found
    kept = {name: found.get(name) for name in ("status", "mode", "billing_reason", "total")}
    kept["subscription"] = subscription_of(found)
    if payment.fact is SUBSCRIPTION and not dig(found, "items", "has_more"):
        items = [
            {"price": {"id": each.price, "product": each.product}, "quantity": each.quantity}
            for each in SubscriptionState.of(found).items
        ]
        kept["items"] = {"data": items}
    return {name: value for name, value in kept.items() if value is not None}


@dataclass
class DayTotals:
    """The count and the amount for each UTC day, by kind of object, state and currency.

    A day that is absent was not checked. One that is empty had no payments.
    """

    by_day: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    spans: dict[str, list[int]] = field(default_factory=dict)  # by day: from when to when
    left_out: dict[str, list[str]] = field(default_factory=dict)  # by day: the facts not read

    def add(self, payment: StripePayment, state: str, count: int = 1) -> None:
        if payment.is_unpaid:  # the totals are Stripe's, and Stripe has no such payment
            return
        day, group = self.by_day.setdefault(_day(payment), {}), _group(payment, state)
        payments, amount = day.pop(group, (0, 0))
        if payments + count:
            day[group] = [payments + count, amount + count * payment.amount]

    def move(self, payment: StripePayment, before: str, after: str) -> None:
        """Count a payment under its new state, if it was counted under the old one."""
        if _group(payment, before) in self.by_day.get(_day(payment), ()):
            self.add(payment, before, -1)
            self.add(payment, after)

    def update(
        self, newer: "DayTotals", since: datetime, until: datetime, left_out: Sequence[str] = ()
    ) -> None:
        """Take every day of this span from a newer reading, and forget the oldest days."""
        days = (until.date() - timedelta(days=back) for back in range(DAYS_KEPT))
        for day in (each for each in days if each >= since.date()):
            name, (start, end) = day.isoformat(), span_of(day)
            self.by_day[name] = newer.by_day.get(name, {})
            self.spans[name] = [to_millis(max(start, since)), to_millis(min(end, until))]
            self.left_out[name] = list(left_out)
        self.by_day = dict(sorted(self.by_day.items())[-DAYS_KEPT:])
        self.spans = {day: each for day, each in self.spans.items() if day in self.by_day}
        self.left_out = {day: each for day, each in self.left_out.items() if day in self.by_day}

    def update_kind(self, newer: "DayTotals", kind: str, since: datetime) -> None:
        """Take one kind of object from a newer reading, which went further back for that kind.

        A dispute counts on the day that it was opened, and is lost weeks after that day was read.
        """
        for day, groups in self.by_day.items():
            if self.read_on(date.fromisoformat(day))[0] >= since:
                found = newer.by_day.get(day, {})
                self.by_day[day] = {
                    **{name: each for name, each in groups.items() if _kind(name) != kind},
                    **{name: each for name, each in found.items() if _kind(name) == kind},
                }

    def read_on(self, day: date) -> tuple[datetime, datetime]:
        """The part of a day that was read. The first and the latest day are seldom whole."""
        start, end = self.spans.get(day.isoformat()) or map(to_millis, span_of(day))
        return from_millis(start), from_millis(end)

    def on(self, day: date) -> list[Total]:
        groups = sorted(self.by_day.get(day.isoformat(), {}).items())
        parts = ((*group.split("|"), *figures) for group, figures in groups)
        return [Total._make(each) for each in parts]


def _day(payment: StripePayment) -> str:
    return payment.at.date().isoformat()


def _group(payment: StripePayment, state: str) -> str:
    return f"{payment.fact.object}|{state}|{payment.currency or ''}"


def _kind(group: str) -> str:
    return group.partition("|")[0]


def span_of(day: date) -> tuple[datetime, datetime]:
    midnight = datetime.combine(day, time(), UTC)
    return midnight, midnight + timedelta(days=1)


def counted_as(finding: Finding) -> PaymentState:
    """The state that a finding is totalled under. A free payment that needs nobody is `skipped`."""
    is_open = finding.needs_a_person or finding.state is PaymentState.PENDING
    return finding.state if is_open or finding.state.is_settled else PaymentState.SKIPPED
