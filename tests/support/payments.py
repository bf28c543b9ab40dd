"""Purchases, refunds and disputes whose objects all point at each other, in a fake Stripe.

    payments = Payments(fake)
    pack = payments.checkout(owner="ann")
    refund = payments.refund(pack, 300)
    events = [*pack.events, *refund.events, *payments.change(refund, "failed").events]

Nothing is delivered, and no event is put in the fake's event list: that is the caller's choice.
For invoices with periods, coupons, tax, a balance and credit notes, see `invoicing`.
"""

from dataclasses import dataclass
from datetime import datetime
from itertools import count

from stripe_inbox import testing as t
from stripe_inbox.testing._clock import START

BASIL, ACACIA = "2025-03-31.basil", "2024-10-28.acacia"
COSTS = {"price_basic": 1000, "price_pro": 4000}
WORTH = {"price_basic": 500, "price_pro": 2000}

_NUMBERS = count(1)


def bought(price="price_basic", quantity=1, **fields):
    return t.line(price, quantity=quantity, **{"amount": COSTS.get(price, 0) * quantity} | fields)


def prorated(price, amount, quantity=1):
    details = {"subscription_item_details": {"proration": True}}
    return t.line(price, amount=amount, quantity=quantity, parent=details)


@dataclass
class Purchase:
    events: list
    amount: int
    session: dict | None = None
    invoice: dict | None = None
    subscription: dict | None = None
    intent: dict | None = None  # None where nothing was charged
    charge: dict | None = None
    lines: list | None = None  # as `invoicing` billed them, in one shape for every API version

    @property
    def id(self):
        return (self.invoice or self.session or self.intent)["id"]


@dataclass
class Reversal:
    events: list
    object: dict
    refund: "Reversal | None" = None  # that paid a credit note out

    @property
    def id(self):
        return self.object["id"]


class Payments:
    """`at=` is a datetime or Unix seconds. Without it, each step is a second after the last."""

    def __init__(self, stripe, *, start=None, version=BASIL, account=None, currency="usd"):
        self.stripe, self.version, self.account, self.currency = stripe, version, account, currency
        self.now = _seconds(start or START.timestamp() - 86400)
        self.prices = {}
        self.events = []  # every one so far, oldest first
        self.before_step = lambda: None  # lets a test deliver events while Stripe's state is theirs
        for price, cost in COSTS.items():
            self.price(price, cost)

    def price(self, id, unit_amount, **fields):
        price = {"id": id, "object": "price", "product": "prod_1", "currency": self.currency}
        self.prices[id] = self._add(price | {"unit_amount": unit_amount} | fields)

    def checkout(
        self, *lines, owner=None, customer="cus_1", invoice=False, extra=0, at=None, **fields
    ):
        """A one-off session. `extra` is tax, or if negative a discount. `fields` are its own."""
        lines, common = lines or [bought()], self._common(at, customer)
        purchase = self._charge(_total(lines, extra), common, _id("in") if invoice else None)
        if invoice:
            self._invoice(purchase, lines, common, None, "manual")
        return self._session(purchase, lines, common, owner, "payment", fields)

    def subscribe(
        self, *lines, owner=None, customer="cus_1", metadata=None, session=True, extra=0, at=None
    ):
        """A subscription and its first invoice. `owner` is on the session alone."""
        lines, common = lines or [bought()], self._common(at, customer)
        fields = common | {"metadata": metadata or {}, "current_period_end": self.now + 30 * 86400}
        subscription = self._add(t.subscription(_id("sub"), items=lines, **fields))
        purchase = self._charge(_total(lines, extra), common, _id("in"))
        purchase.events.append(self._event("customer.subscription.created", subscription))
        self._invoice(purchase, lines, common, subscription, "subscription_create")
        if session:
            self._session(purchase, lines, common, owner, "subscription", {})
        return purchase

    def invoice(
        self, *lines, of=None, reason=None, customer="cus_1", extra=0, at=None, made=None, **fields
    ):
        """A renewal `of` an earlier purchase, or an invoice by itself. `made` is its `created`."""
        subscription = of and of.subscription
        lines = lines or [bought()]
        common = self._common(at, subscription["customer"] if subscription else customer)
        purchase = self._charge(_total(lines, extra), common, _id("in"))
        reason = reason or ("subscription_cycle" if subscription else "manual")
        fields |= {"created": _seconds(made)} if made else {}
        return self._invoice(purchase, lines, common | fields, subscription, reason)

    def upgrade(self, of, unused=("price_basic", -500), remaining=("price_pro", 2000), at=None):
        lines = prorated(*unused), prorated(*remaining)
        return self.invoice(*lines, of=of, reason="subscription_update", at=at)

    def payment_intent(self, amount=1000, *, customer="cus_1", at=None):
        """A payment with neither a session nor an invoice."""
        return self._charge(amount, self._common(at, customer), None)

    def hold(self, *lines, owner=None, customer="cus_1", at=None):
        """A one-off session with manual capture. It completes as `unpaid`."""
        lines, common = lines or [bought()], self._common(at, customer)
        purchase = Purchase([], _total(lines, 0))
        self._add_intent(purchase, common, None)
        uncaptured = {"captured": False, "amount_captured": 0}
        held = {"status": "requires_capture", "capture_method": "manual", "amount_received": 0}
        purchase.charge = self._add(purchase.charge | uncaptured)
        purchase.intent = self._add(purchase.intent | held | {"amount_capturable": purchase.amount})
        return self._session(
            purchase, lines, common, owner, "payment", {"payment_status": "unpaid"}
        )

    def capture(self, hold, amount=None, *, at=None):
        """Take part or all of a hold. Before basil, Stripe makes a Refund of what it releases."""
        self._move_to(at)
        amount = hold.amount if amount is None else amount
        released = hold.amount - amount if self._is_old else 0
        captured = {"captured": True, "amount_captured": amount, "amount_refunded": released}
        received = {"status": "succeeded", "amount_received": amount, "amount_capturable": 0}
        hold.charge = self._add(hold.charge | captured)
        hold.intent = self._add(hold.intent | received)
        hold.events.append(self._event("payment_intent.succeeded", hold.intent))
        if released:
            hold.events += self.refund(hold, released, at=self.now).events
        return hold

    def refund(self, purchase, amount=None, *, status="succeeded", at=None, **fields):
        refund = t.refund(_id("re"), status=status, **self._against(purchase, amount, at) | fields)
        return Reversal([self._event("refund.created", self._add(refund))], refund)

    def dispute(self, purchase, amount=None, *, status="needs_response", at=None, **fields):
        """It is opened, and with another `status` closed a second later."""
        dispute = self._add(t.dispute(_id("du"), **self._against(purchase, amount, at) | fields))
        opened = Reversal([self._event("charge.dispute.created", dispute)], dispute)
        if status == dispute["status"]:
            return opened
        closed = self.change(opened, status)
        return Reversal(opened.events + closed.events, closed.object)

    def prevented_dispute(self, purchase, amount=None, *, withdrawn, at=None):
        """A dispute that never became a chargeback. Only its transactions say if money moved."""
        fields = self._against(purchase, amount, at) | {"status": "prevented"}
        taken = {"id": _id("txn"), "object": "balance_transaction", "currency": self.currency}
        taken |= {"amount": -fields["amount"], "fee": 0, "net": -fields["amount"]}
        moved = [taken | {"type": "adjustment", "reporting_category": "dispute"}] * withdrawn
        dispute = self._add(t.dispute(_id("du"), balance_transactions=moved, **fields))
        types = ["created", *["funds_withdrawn"] * withdrawn, "closed"]
        return Reversal([self._event(f"charge.dispute.{each}", dispute) for each in types], dispute)

    def change(self, reversal, status, *, at=None):
        """A refund's or a dispute's next state, with the events of this change alone."""
        self._move_to(at)
        changed = self._add(reversal.object | {"status": status})
        if changed["object"] == "refund":
            types = ["refund.updated", "charge.refund.updated"]
            types += ["refund.failed"] * (status == "failed")
        else:
            is_closed = status in ("won", "lost", "warning_closed")
            types = ["charge.dispute.closed" if is_closed else "charge.dispute.updated"]
            types += ["charge.dispute.funds_reinstated"] * (status == "won")
        return Reversal([self._event(each, changed) for each in types], changed)

    def _charge(self, amount, common, invoice_id):
        purchase = Purchase([], amount, invoice=invoice_id and {"id": invoice_id})
        if amount:
            self._add_intent(purchase, common, invoice_id)
            purchase.events.append(self._event("payment_intent.succeeded", purchase.intent))
        return purchase

    def _add_intent(self, purchase, common, invoice_id):
        intent_id, charge_id, amount = _id("pi"), _id("ch"), purchase.amount
        fields = common | {"amount": amount} | ({"invoice": invoice_id} if self._is_old else {})
        captured = {"captured": True, "amount_captured": amount}
        purchase.charge = self._add(
            t.charge(charge_id, payment_intent=intent_id, **captured, **fields)
        )
        purchase.intent = self._add(
            {"id": intent_id, "object": "payment_intent", "status": "succeeded", "metadata": {}}
            | {"amount_received": amount, "latest_charge": charge_id, **fields}
        )

    def _invoice(self, purchase, lines, fields, subscription, reason):
        invoice = t.invoice(
            purchase.id,
            subscription=subscription and subscription["id"],
            lines=lines,
            billing_reason=reason,
            status_transitions={"paid_at": self.now},
            attempt_count=int(bool(purchase.amount)),
            **dict.fromkeys(("total", "amount_due", "amount_paid"), purchase.amount) | fields,
        )
        if subscription:
            invoice["parent"]["subscription_details"]["metadata"] = subscription["metadata"]
        if purchase.intent:
            link = {"invoice": purchase.id, "payment_intent": purchase.intent["id"]}
            paid = {"amount_paid": purchase.amount, "created": self.now, "currency": self.currency}
            self._add(t.invoice_payment(_id("inpay"), **link, **paid))
        if self._is_old:
            self._as_before_basil(invoice, purchase)
        purchase.invoice, purchase.subscription = self._add(invoice), subscription
        types = ("invoice.paid", "invoice.payment_succeeded")
        purchase.events += [self._event(each, invoice) for each in types]
        return purchase

    def _as_before_basil(self, invoice, purchase):
        details = (invoice.pop("parent") or {}).get("subscription_details") or {}
        invoice["subscription"] = details.get("subscription")
        invoice["subscription_details"] = {"metadata": details.get("metadata")}
        invoice["payment_intent"] = purchase.intent and purchase.intent["id"]
        invoice["charge"] = purchase.charge and purchase.charge["id"]
        for line in invoice["lines"]["data"]:
            price = line.pop("pricing")["price_details"]["price"]
            line["price"] = self.prices.get(price, {"id": price})
            parent = line.pop("parent", None) or {}
            details = parent.get(parent.get("type", "subscription_item_details"), {})
            line |= {"proration": False} | details
            if "taxes" in line:
                taxes = line.pop("taxes")
                line["tax_amounts"] = [{"amount": x["amount"], "inclusive": False} for x in taxes]

    def _session(self, purchase, lines, common, owner, mode, fields):
        is_one_off = mode == "payment"
        own = {
            "mode": mode,
            "client_reference_id": owner,
            "amount_total": purchase.amount,
            "payment_status": "paid" if purchase.amount else "no_payment_required",
            "payment_intent": purchase.intent["id"] if purchase.intent and is_one_off else None,
            "invoice": purchase.invoice and purchase.invoice["id"],
            "invoice_creation": {"enabled": bool(purchase.invoice)} if is_one_off else None,
            "subscription": purchase.subscription and purchase.subscription["id"],
        }
        session = t.checkout_session(_id("cs"), lines=lines, **common | own | fields)
        purchase.session = self._add(session)
        purchase.events.append(self._event("checkout.session.completed", session))
        return purchase

    def _against(self, purchase, amount, at):
        return {
            "created": self._move_to(at),
            "currency": self.currency,
            "amount": purchase.amount if amount is None else amount,
            "charge": purchase.charge["id"],
            "payment_intent": purchase.intent["id"],
        }

    def _common(self, at, customer):
        return {"created": self._move_to(at), "customer": customer, "currency": self.currency}

    def _move_to(self, at):
        self.before_step()
        self.now = self.now + 1 if at is None else _seconds(at)
        return self.now

    def _event(self, type, subject):
        account = {"account": self.account} if self.account else {}
        event = t.event(type, subject, created=self.now, api_version=self.version, **account)
        self.events.append(event)
        return event

    def _add(self, subject):
        return self.stripe.add(subject, self.account)

    @property
    def _is_old(self):
        return self.version < BASIL


def _id(prefix):
    return f"{prefix}_p{next(_NUMBERS):06}"


def _seconds(at):
    return int(at.timestamp() if isinstance(at, datetime) else at)


def _total(lines, extra):
    return max(0, sum(each["amount"] for each in lines) + extra)
