"""Stripe Billing as it computes invoices: periods, prorations, coupons, tax and credit notes.

    stripe = Invoicing(fake)
    plan = stripe.plan("price_basic", coupon=50)
    upgrade = plan.change("price_pro", after=1 / 2)
    stripe.credit_note(upgrade, 300, to="refund")
    events = stripe.events

A coupon and a tax rate are percentages. Tax is added to the price.

For an ordinary history, use the fake's own steps, such as `fake.subscribe`. This is for what they
lack: coupons, tax, tiers, invoices that share a payment, and the shapes from before basil.
"""

from collections import Counter
from fractions import Fraction

from stripe_inbox import testing as t
from stripe_inbox.testing._account.arithmetic import months_after, rounded
from tests.support.payments import Payments, Purchase, Reversal, _id

# The first two seats cost 1000 each, and any more 600 each.
TIERS = [{"up_to": 2, "unit_amount": 1000}, {"up_to": None, "unit_amount": 600}]


class Invoicing(Payments):
    def __init__(self, stripe, **options):
        super().__init__(stripe, **options)
        self.balances = Counter()  # what each customer is owed, which pays their next invoice
        self.monthly_price("price_basic", 1000)
        self.monthly_price("price_pro", 4000)
        self.monthly_price("price_seats", None, billing_scheme="tiered", tiers_mode="graduated")

    def monthly_price(self, id, unit_amount, **fields):
        recurring = {"interval": "month", "interval_count": 1, "usage_type": "licensed"}
        fields = {"type": "recurring", "billing_scheme": "per_unit"} | fields
        self.price(id, unit_amount, recurring=recurring, **fields)

    def bill_yearly(self):
        """Turn every monthly price into a yearly one."""
        for id, price in self.prices.items():
            if recurring := price.get("recurring"):
                self.price(**price | {"id": id, "recurring": recurring | {"interval": "year"}})

    def one_time_price(self, id, unit_amount):
        self.price(id, unit_amount, type="one_time", billing_scheme="per_unit", recurring=None)

    def cost(self, price, quantity):
        if (unit_amount := self.prices[price]["unit_amount"]) is not None:
            return unit_amount * quantity
        first, rest = TIERS
        cheaper = max(0, quantity - first["up_to"])
        return (quantity - cheaper) * first["unit_amount"] + cheaper * rest["unit_amount"]

    def plan(self, price, quantity=1, **options):
        return Plan(self, price, quantity, **options)

    def item(self, price, quantity=1):
        """An invoice item, for `bill` or for a plan's `items=`."""
        details = {"invoice_item": _id("ii"), "proration": False}
        return t.line(
            price,
            id=_id("il"),
            quantity=quantity,
            amount=self.cost(price, quantity),
            period={"start": self.now, "end": self.now},
            parent={"type": "invoice_item_details", "invoice_item_details": details},
        )

    def bill(
        self, *lines, plan=None, reason="manual", coupon=0, tax=0, paid=True, at=None, id=None
    ):
        """Finalize an invoice, which uses the customer's balance first, and by default pay it."""
        common = self._common(at, plan.customer if plan else "cus_1")
        lines = [_with_discount_and_tax(each, coupon, tax) for each in lines]
        total = sum(map(charged_for, lines))
        owed = self.balances[common["customer"]]
        self.balances[common["customer"]] = max(0, owed - total)
        due = max(0, total - owed)
        invoice = t.invoice(
            id or _id("in"),
            subscription=plan and plan.subscription["id"],
            lines=lines,
            status="open",
            billing_reason=reason,
            subtotal=sum(each["amount"] for each in lines),
            total=total,
            amount_due=due,
            amount_remaining=due,
            starting_balance=-owed,
            ending_balance=-self.balances[common["customer"]],
            discounts=["di_1"] if coupon else [],
            total_discount_amounts=_summed(lines, "discount_amounts"),
            total_taxes=_summed(lines, "taxes"),
            pre_payment_credit_notes_amount=0,
            post_payment_credit_notes_amount=0,
            status_transitions={"finalized_at": self.now, "paid_at": None},
            **common,
        )
        for line in invoice["lines"]["data"]:
            unit_amount = self.prices[line["pricing"]["price_details"]["price"]]["unit_amount"]
            has_one = line["discountable"] and unit_amount is not None
            line["pricing"]["unit_amount_decimal"] = str(unit_amount) if has_one else None
        purchase = Purchase([], due, subscription=plan and plan.subscription)
        if self._is_old:
            self._as_before_basil(invoice, purchase)
            invoice["total_tax_amounts"] = invoice.pop("total_taxes")
        else:
            invoice["amount_overpaid"] = 0
        purchase.invoice, purchase.lines = self._add(invoice), lines
        return self.pay(purchase, at=self.now) if paid or not due else purchase

    def pay(self, *invoices, at=None):
        """Pay what is due of these open invoices, with one payment intent. Returns the first."""
        first = invoices[0]
        common = self._common(at, first.invoice["customer"])
        money = self._charge(sum(each.invoice["amount_due"] for each in invoices), common, first.id)
        first.events += money.events
        for each in invoices:
            due = each.invoice["amount_due"]
            each.amount, each.intent, each.charge = money.amount, money.intent, money.charge
            paid = {"status": "paid", "amount_paid": due, "amount_remaining": 0}
            paid["status_transitions"] = each.invoice["status_transitions"] | {"paid_at": self.now}
            if money.intent:
                self._link(each, money, due)
                if self._is_old:
                    paid |= {"payment_intent": money.intent["id"], "charge": money.charge["id"]}
            each.invoice = self._add(each.invoice | paid)
            types = ("invoice.paid", "invoice.payment_succeeded")
            each.events += [self._event(type, each.invoice) for type in types]
        return first

    def overpay(self, purchase, *, at=None):
        """Pay a paid invoice again. Returns the second payment, which `refund` takes."""
        invoice = purchase.invoice
        second = self._charge(purchase.amount, self._common(at, invoice["customer"]), purchase.id)
        self._link(purchase, second, second.amount)
        paid = {"amount_paid": invoice["amount_paid"] + second.amount}
        purchase.invoice = self._add(invoice | paid | {"amount_overpaid": second.amount})
        second.events.append(self._event("invoice.overpaid", purchase.invoice))
        return second

    def credit_note(self, purchase, amount=None, *, lines=None, to="balance", at=None):
        """Credit an `amount`, or `lines`: so much of each line, by its place on the invoice.

        On a paid invoice the money goes `to` a `refund`, the `balance` or `out_of_band`. On an
        open one it lowers what is due, and Stripe marks the invoice paid once nothing is.
        """
        self._move_to(at)
        invoice, by_id = purchase.invoice, None
        total = invoice["total"] if amount is None else amount
        if lines:
            parts = [(purchase.lines[place], part) for place, part in lines.items()]
            by_id = {line["id"]: part for line, part in parts}
            total = sum(rounded(Fraction(charged_for(x) * part, x["amount"])) for x, part in parts)
        is_open = invoice["status"] == "open"
        refund = self.refund(purchase, total, at=self.now) if to == "refund" else None
        note = t.credit_note(
            _id("cn"),
            amount=total,
            lines=by_id,
            total=total,
            refund=refund and refund.id,
            invoice=purchase.id,
            type="pre_payment" if is_open else "post_payment",
            **self._common(self.now, invoice["customer"]),
        )
        if to == "out_of_band":
            note |= {"out_of_band_amount": total, "customer_balance_transaction": None}
        elif to == "balance" and not is_open:
            self.balances[invoice["customer"]] += total
        if self._is_old:
            del note["refunds"], note["pre_payment_amount"], note["post_payment_amount"]
            note["refund"] = refund and refund.id
        self._count_note(purchase, note, total)
        events = [self._event("credit_note.created", self._add(note))]
        if is_open and not purchase.invoice["amount_due"]:
            self.pay(purchase, at=self.now)
        return Reversal((refund.events if refund else []) + events, note, refund)

    def void(self, note, purchase, *, at=None):
        """Void a credit note, which Stripe allows only while its invoice is open."""
        assert purchase.invoice["status"] == "open"
        voided = self._add(note.object | {"voided_at": self._move_to(at), "status": "void"})
        self._count_note(purchase, voided, -voided["total"])
        return Reversal([self._event("credit_note.voided", voided)], voided)

    def _count_note(self, purchase, note, amount):
        counter = f"{note['type']}_credit_notes_amount"
        changes = {counter: purchase.invoice[counter] + amount}
        if note["type"] == "pre_payment":
            due = purchase.invoice["amount_due"] - amount
            changes |= {"amount_due": due, "amount_remaining": due}
        purchase.invoice = self._add(purchase.invoice | changes)

    def _link(self, purchase, money, amount):
        link = {"invoice": purchase.id, "payment_intent": money.intent["id"]}
        paid = {"amount_paid": amount, "amount_requested": amount, "currency": self.currency}
        self._add(t.invoice_payment(_id("inpay"), created=self.now, **link, **paid))


class Plan:
    """A subscription to one price. `after=` is a share of the current period."""

    def __init__(
        self, stripe, price, quantity, *, coupon=0, tax=0, customer="cus_1", items=(), paid=True
    ):
        self.stripe, self.customer, self.coupon, self.tax = stripe, customer, coupon, tax
        self.price, self.quantity = price, quantity
        self.anchor, self.months = stripe._move_to(None), 0
        self.length = 12 if stripe.prices[price]["recurring"]["interval"] == "year" else 1
        self.subscription = stripe._add(
            t.subscription(
                _id("sub"),
                items=[t.line(price, quantity=quantity)],
                current_period_end=self.end,
                billing_cycle_anchor=self.anchor,
                created=self.anchor,
                customer=customer,
            )
        )
        self._next_invoice, self._pending = _id("in"), []
        self._add_line(self.start)
        self._pending += items
        self.first = self._bill("subscription_create", self.start, paid)

    @property
    def start(self):
        return months_after(self.anchor, self.months)

    @property
    def end(self):
        return months_after(self.anchor, self.months + self.length)

    def renew(self, *, paid=True):
        """The next period's invoice, with any prorations that have waited for it."""
        self.months += self.length
        self._add_line(self.start)
        return self._bill("subscription_cycle", self.start, paid)

    def change(self, price, quantity=1, *, after, invoice=True, paid=True):
        """Prorate a change. With `invoice=False`, its two lines wait for the next invoice."""
        at = self._credit_unused_time(after)
        self.price, self.quantity = price, quantity
        self._add_line(at, is_proration=True)
        return self._bill("subscription_update", at, paid) if invoice else None

    def cancel(self, *, after):
        return self._bill("subscription_update", self._credit_unused_time(after), True)

    def _credit_unused_time(self, after):
        at = self.start + int((self.end - self.start) * after)
        credit = self._line(at, True, credited_items=self._paid_by)
        self._pending.append(credit | {"amount": -credit["amount"]})
        return at

    def _add_line(self, start, is_proration=False):
        self._pending.append(line := self._line(start, is_proration))
        self._paid_by = {"invoice": self._next_invoice, "invoice_line_items": [line["id"]]}

    def _line(self, start, is_proration, credited_items=None):
        amount = self.stripe.cost(self.price, self.quantity)
        if is_proration:  # whose amount is after the discount, unlike that of any other line
            share = Fraction(self.end - start, self.end - self.start)
            amount = rounded(amount * share * Fraction(100 - self.coupon, 100))
        details = {
            "subscription": self.subscription["id"],
            "subscription_item": self.subscription["items"]["data"][0]["id"],
            "proration": is_proration,
            "proration_details": {"credited_items": credited_items},
        }
        return t.line(
            self.price,
            id=_id("il"),
            quantity=self.quantity,
            amount=amount,
            discountable=not is_proration,
            period={"start": start, "end": self.end},
            parent={"type": "subscription_item_details", "subscription_item_details": details},
        )

    def _bill(self, reason, at, paid):
        lines, id = self._pending, self._next_invoice
        self._pending, self._next_invoice = [], _id("in")
        terms = {"coupon": self.coupon, "tax": self.tax, "at": max(at, self.stripe.now)}
        return self.stripe.bill(*lines, plan=self, reason=reason, paid=paid, id=id, **terms)


def charged_for(line):
    """What one of a purchase's `lines` adds to its total, after discounts and with tax."""
    discount, tax = (sum(x["amount"] for x in line[name]) for name in ("discount_amounts", "taxes"))
    return line["amount"] - discount + tax


def _with_discount_and_tax(line, coupon, tax):
    line = {"discountable": True, "discounts": []} | line
    discount = rounded(Fraction(line["amount"] * coupon, 100)) if line["discountable"] else 0
    taxable = line["amount"] - discount
    added = {"amount": rounded(Fraction(taxable * tax, 100)), "taxable_amount": taxable}
    return line | {
        "discount_amounts": [{"amount": discount, "discount": "di_1"}] if coupon else [],
        "taxes": [added | {"tax_behavior": "exclusive"}] if tax else [],
    }


def _summed(lines, name):
    parts = [part for line in lines for part in line[name]]
    numbers = [key for key in ("amount", "taxable_amount") if parts and key in parts[0]]
    return [parts[0] | {key: sum(part[key] for part in parts) for key in numbers}] if parts else []
