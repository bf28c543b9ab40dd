"""Subscriptions: trials, renewals, prorations, and the time that brings them due."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fractions import Fraction
from typing import Any, Literal, get_args

from stripe_inbox._core.clock import Clock
from stripe_inbox.errors import ConfigurationError
from stripe_inbox.testing import _builders as build
from stripe_inbox.testing._account.arithmetic import DAY, months_after, rounded
from stripe_inbox.testing._account.records import (
    Metadata,
    ObjectOrId,
    require_choice,
    require_number,
)
from stripe_inbox.testing._account.sales import FakeSales, PaidWith, require_terms
from stripe_inbox.testing._stripe_objects import Json

Billed = Literal["now", "with_renewal", "never"]
"""Stripe's `proration_behavior`: `always_invoice`, `create_prorations` and `none`."""

_UPDATED = "customer.subscription.updated"
_RENEWING = ("trialing", "active", "past_due")
_TRIAL_NOTICE = 3 * DAY


@dataclass
class _Cycle:
    """What Stripe knows about a subscription's billing, beyond what the object shows."""

    id: str
    item_id: str
    price: Json
    quantity: int
    start: int
    end: int
    anchor: int
    next_invoice: str
    months: int = 0  # from the anchor to `end`
    notice_at: int | None = None  # when `trial_will_end` is due
    next_payment: PaidWith = "card"
    unbilled: list[Json] = field(default_factory=list)
    paid_by: Json | None = None  # the line that a credit for unused time names

    @property
    def due(self) -> int:
        return self.notice_at or self.end

    def start_period(self, start: int) -> None:
        self.months += 12 if self.price["recurring"]["interval"] == "year" else 1
        self.start, self.end = start, months_after(self.anchor, self.months)


class FakeSubscriptions(FakeSales):
    def __init__(self, clock: Clock | None) -> None:
        super().__init__(clock)
        self._cycles: dict[str, _Cycle] = {}

    def subscribe(
        self,
        price: Mapping[str, Any] | str,
        *,
        quantity: int = 1,
        trial_days: int = 0,
        owner: str | int | None = None,
        metadata: Metadata = None,
        customer: ObjectOrId = None,
        checkout: bool = True,
        payment: PaidWith = "card",
    ) -> Json:
        """Start a subscription. Returns it.

        Args:
            price: A recurring price, its id or its lookup key.
            quantity: How many seats.
            trial_days: The length of its free trial.
            owner: The Checkout session's `client_reference_id`.
            metadata: The metadata of both the session and the subscription.
            customer: The customer or its id. By default the owner's own, or else `cus_1`.
            checkout: False subscribes through the API, with no session.
            payment: How the first payment is made, as for `buy`.
        """
        price, now = self._plan(price), self._billing_time()
        require_terms(quantity, payment)
        require_number("A trial's days", trial_days, least=0, most=730)
        if owner is not None and not checkout:
            raise ConfigurationError("Only a Checkout session can name an owner. Use metadata.")
        with self._step():
            anchor, ids = now + trial_days * DAY, (self._id("sub"), self._id("si"))
            cycle = _Cycle(*ids, price, quantity, now, anchor, anchor, self._id("in"))
            if trial_days:
                cycle.notice_at, cycle.next_payment = max(now, anchor - _TRIAL_NOTICE), payment
            else:
                cycle.start_period(now)
            cost = 0 if trial_days else price["unit_amount"] * quantity
            is_active = payment == "debit" or not cost
            subscription = build.subscription(
                **self._new("subscription", cycle.id, metadata),
                cancel_at=None,
                canceled_at=None,
                ended_at=None,
                pause_collection=None,
                collection_method="charge_automatically",
                currency=price["currency"],
                customer=self._customer_id(customer, owner),
                latest_invoice=cycle.next_invoice,
                start_date=now,
                status="trialing" if trial_days else "active" if is_active else "incomplete",
                test_clock=None,
                trial_end=anchor if trial_days else None,
                trial_start=now if trial_days else None,
            )
            self._create(subscription | self._terms(cycle), "customer.subscription.created")
            self._cycles[cycle.id] = cycle
            if checkout:
                buyer = subscription["customer"]
                session = self._open_session(price, quantity, cost, buyer, owner, metadata)
                links = {"subscription": cycle.id, "invoice": cycle.next_invoice}
                session = self._update(session, mode="subscription", **links)
            self._charge_for(cycle, self._period_line(cycle, cost))
            if not self._bill(cycle, "subscription_create", payment)["amount_due"]:
                if not trial_days:
                    self._update(subscription, _UPDATED, status="active")
                if checkout:
                    self._complete(session, "paid" if cost else "no_payment_required")
        return self.get(subscription)

    def renew(self, subscription: ObjectOrId = None, *, payment: PaidWith = "card") -> Json:
        """Let time pass to the end of the period or the trial. Returns the new period's invoice.

        Args:
            subscription: The subscription or its id. By default, the latest that is running.
            payment: How the renewal is paid, as for `buy`.
        """
        require_terms(1, payment)
        cycle = self._cycle(subscription)
        if self.get(cycle.id)["cancel_at_period_end"]:
            raise ConfigurationError(
                f"{cycle.id} ends with this period, so it does not renew. Advance the time instead."
            )
        cycle.next_payment = payment
        self._pass_time(datetime.fromtimestamp(cycle.end, UTC))
        return self.get(self.get(cycle.id)["latest_invoice"])

    def change_plan(
        self,
        subscription: ObjectOrId = None,
        price: Mapping[str, Any] | str | None = None,
        *,
        quantity: int | None = None,
        bill: Billed = "now",
        payment: PaidWith = "card",
    ) -> Json:
        """Change the price or the seats. `bill` says when the proration is invoiced.

        A change between monthly and yearly starts a new period, which is always invoiced at once.
        A change during a trial costs nothing. Returns the subscription.

        Args:
            subscription: The subscription or its id. By default, the latest that is running.
            price: The new price, its id or its lookup key.
            quantity: The new number of seats.
            bill: `"now"`, `"with_renewal"`, or `"never"` for no proration.
            payment: How an invoice that is made now is paid, as for `buy`.
        """
        require_choice("bill", bill, get_args(Billed))
        cycle = self._cycle(subscription)
        price = cycle.price if price is None else self._plan(price)
        quantity = cycle.quantity if quantity is None else quantity
        require_terms(quantity, payment)
        if (price["id"], quantity) == (cycle.price["id"], cycle.quantity):
            raise ConfigurationError(
                f"{cycle.id} already has {quantity} of {price['id']}. Change the price or seats."
            )
        if price["currency"] != cycle.price["currency"]:
            raise ConfigurationError(f"Give a price in {cycle.id}'s currency.")
        with self._step():
            current = self.get(cycle.id)
            is_paying = current["status"] != "trialing"
            restarts = is_paying and price["recurring"] != cycle.price["recurring"]
            prorates = is_paying and bill != "never"
            if prorates:
                self._credit_unused_time(cycle)
            cycle.price, cycle.quantity = price, quantity
            if restarts:
                cycle.anchor, cycle.months = self._billing_time(), 0
                cycle.start_period(cycle.anchor)
            if prorates:
                self._charge_for(cycle, self._proration(cycle, 1))
            elif restarts:
                self._charge_for(cycle, self._period_line(cycle, price["unit_amount"] * quantity))
            if restarts or (prorates and bill == "now"):
                invoice = cycle.next_invoice
                self._update(current, _UPDATED, latest_invoice=invoice, **self._terms(cycle))
                self._bill(cycle, "subscription_update", payment)
            else:
                self._update(current, _UPDATED, **self._terms(cycle))
        return self.get(current)

    def cancel(
        self, subscription: ObjectOrId = None, *, prorate: bool = False, at_period_end: bool = False
    ) -> Json:
        """Cancel a subscription. Returns it.

        Args:
            subscription: The subscription or its id. By default, the latest that is running.
            prorate: Whether a last invoice puts the unused time on the customer's balance.
            at_period_end: Whether it runs to the end of its period, instead of ending now.
        """
        if prorate and at_period_end:
            raise ConfigurationError("A period that runs to its end has nothing to prorate.")
        cycle = self._cycle(subscription)
        with self._step():
            current = self._update(self.get(cycle.id), canceled_at=self._billing_time())
            if at_period_end:
                self._update(current, _UPDATED, cancel_at_period_end=True, cancel_at=cycle.end)
            else:
                if not prorate:
                    cycle.unbilled.clear()
                elif current["status"] != "trialing":
                    self._credit_unused_time(cycle)
                self._end(cycle, "subscription_update")
        return self.get(current)

    def advance(self, *, days: int = 0, months: int = 0) -> None:
        """Let days and calendar months pass, with every renewal that falls within them."""
        require_number("days", days, least=0, most=3660)
        require_number("months", months, least=0, most=120)
        end = months_after(self._billing_time(), months) + days * DAY
        self._pass_time(datetime.fromtimestamp(end, UTC))

    def _pass_time(self, end: datetime) -> None:
        while cycle := min(self._renewing(), key=lambda each: each.due, default=None):
            if cycle.due > end.timestamp():
                break
            self._skip_to(datetime.fromtimestamp(cycle.due, UTC))
            with self._step():
                self._fall_due(cycle)
        self._skip_to(end)

    def _fall_due(self, cycle: _Cycle) -> None:
        current = self.get(cycle.id)
        if cycle.notice_at:
            cycle.notice_at = None
            self._emit("customer.subscription.trial_will_end", current)
        elif current["cancel_at_period_end"]:
            self._end(cycle, "subscription_cycle")
        else:
            cycle.start_period(cycle.end)
            cost = cycle.price["unit_amount"] * cycle.quantity
            self._charge_for(cycle, self._period_line(cycle, cost))
            status = "active" if current["status"] == "trialing" else current["status"]
            changes = self._terms(cycle) | {"latest_invoice": cycle.next_invoice, "status": status}
            self._update(current, _UPDATED, **changes)
            payment, cycle.next_payment = cycle.next_payment, "card"
            self._bill(cycle, "subscription_cycle", payment)

    def _end(self, cycle: _Cycle, reason: str) -> None:
        changes = {"status": "canceled", "ended_at": self._billing_time()}
        if cycle.unbilled:
            changes["latest_invoice"] = cycle.next_invoice
        self._update(self.get(cycle.id), "customer.subscription.deleted", **changes)
        if cycle.unbilled:
            self._bill(cycle, reason, "card")

    def _bill(self, cycle: _Cycle, reason: str, payment: PaidWith) -> Json:
        invoice = self._finalize(cycle.next_invoice, cycle.unbilled, self.get(cycle.id), reason)
        cycle.next_invoice, cycle.unbilled = self._id("in"), []
        self._collect(invoice, payment)
        if not invoice["amount_due"] and self.get(cycle.id)["status"] == "past_due":
            self._set_status(invoice, "active")
        return invoice

    def _charge_for(self, cycle: _Cycle, line: Json) -> None:
        cycle.unbilled.append(line)
        cycle.paid_by = {"invoice": cycle.next_invoice, "invoice_line_items": [line["id"]]}

    def _credit_unused_time(self, cycle: _Cycle) -> None:
        line = self._proration(cycle, -1)
        details = line["parent"]["subscription_item_details"]
        details["proration_details"]["credited_items"] = cycle.paid_by
        cycle.unbilled.append(line)

    def _period_line(self, cycle: _Cycle, amount: int) -> Json:
        details = {
            "invoice_item": None,
            "proration": False,
            "proration_details": {"credited_items": None},
            "subscription": cycle.id,
            "subscription_item": cycle.item_id,
        }
        return self._line(cycle.price, cycle.quantity, amount, cycle.start, cycle.end) | {
            "metadata": self.get(cycle.id)["metadata"],
            "parent": {"type": "subscription_item_details", "subscription_item_details": details},
        }

    def _proration(self, cycle: _Cycle, sign: int) -> Json:
        """A line that charges for the rest of the period, or with `sign=-1` credits it."""
        now = min(max(self._billing_time(), cycle.start), cycle.end)
        share = Fraction(cycle.end - now, cycle.end - cycle.start)
        amount = rounded(sign * share * cycle.price["unit_amount"] * cycle.quantity)
        line = self._period_line(cycle, amount)
        line.update(discountable=False, metadata={})
        line["period"]["start"] = now
        line["pricing"]["unit_amount_decimal"] = None
        details = {"proration": True, "invoice_item": self._id("ii")}
        line["parent"]["subscription_item_details"] |= details
        return line

    def _terms(self, cycle: _Cycle) -> Json:
        """The fields of a subscription that show its price, seats and period."""
        item = build.line(id=cycle.item_id, quantity=cycle.quantity, metadata={})
        item |= {"current_period_start": cycle.start, "current_period_end": cycle.end}
        items = build.subscription(cycle.id, items=[item])["items"]
        items["data"][0]["price"] = self.get(cycle.price)
        return {"items": items, "billing_cycle_anchor": cycle.anchor}

    def _plan(self, price: Mapping[str, Any] | str) -> Json:
        price = self._price(price)
        if not price["recurring"]:
            raise ConfigurationError(f"{price['id']} is a one-time price. Buy it.")
        return price

    def _renewing(self) -> list[_Cycle]:
        return [each for each in self._cycles.values() if self.get(each.id)["status"] in _RENEWING]

    def _cycle(self, subscription: ObjectOrId) -> _Cycle:
        wanted = None if subscription is None else self.get(subscription)
        for cycle in reversed(self._renewing()):
            if wanted is None or wanted["id"] == cycle.id:
                return cycle
        if wanted is None:
            raise ConfigurationError("No subscription is running. Subscribe first.")
        raise ConfigurationError(
            f"{wanted['id']} is not a running subscription (its status is {wanted.get('status')}). "
            "Name one that subscribe made, or none for the latest."
        )
