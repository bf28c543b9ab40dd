"""A seeded history of one subscription, played both in the fake Stripe and in the model."""

from datetime import UTC, datetime
from fractions import Fraction
from random import Random

from tests.billing import money_model as model
from tests.support.invoicing import Invoicing, charged_for
from tests.support.payments import ACACIA, BASIL

# No two are worth the same for a cent, so credits that are taken from the wrong line show.
WORTH = {"price_basic": 500, "price_pro": 3000, "price_odd": 777, "price_seats": 400}
WORTH |= {"price_pack": 900, "price_fee": 0}
PLANS = ("price_basic", "price_pro", "price_odd", "price_seats")


class History:
    """With `everything_back`, each invoice is paid by card and in the end returned in full."""

    def __init__(self, fake, seed, *, everything_back=False):
        self.random = random = Random(seed)
        self.everything_back = everything_back
        start = datetime(2026, random.choice([1, 3, 5]), random.choice([1, 28, 30, 31]), tzinfo=UTC)
        self.stripe = Invoicing(fake, version=random.choice([BASIL, ACACIA]), start=start)
        self.stripe.monthly_price("price_odd", 1499)
        self.stripe.one_time_price("price_pack", 1000)
        self.stripe.one_time_price("price_fee", 2500)
        self.invoices = []  # each is Stripe's purchase, and the model's invoice
        self.story = []  # for a failure's message
        self._lines = {}

    def play(self):
        random, stripe = self.random, self.stripe
        if not self.everything_back:
            stripe.balances["cus_1"] = random.choice([0, 0, 0, 700])
        terms = {"coupon": random.choice([0, 0, 25, 50]), "tax": random.choice([0, 0, 21])}
        items = [stripe.item(x) for x in ("price_pack", "price_fee") if random.random() < 0.2]
        self.story.append(terms)
        self.plan = stripe.plan(*self._pick_plan(), items=items, paid=False, **terms)
        self._billed(self.plan.first)
        self._after = 0
        for _ in range(random.randint(1, 6)):
            random.choice([self._change, self._change, self._renew, self._give_back])()
        if random.random() < 0.4:
            self._billed(self.plan.cancel(after=self._later()))
        for _ in range(random.randint(0, 3)):
            self._give_back()
        if self.everything_back:
            for purchase, invoice in self.invoices:
                self._return_cash(purchase, invoice, self._refundable(purchase, invoice))
        return stripe.events

    def expected(self):
        return model.holdings([invoice for _, invoice in self.invoices])

    def _pick_plan(self):
        return self.random.choice(PLANS), self.random.choice([1, 1, 2, 3])

    def _later(self):
        self._after += (1 - self._after) * self.random.choice([0, 0.5, self.random.random() / 2])
        return self._after

    def _change(self):
        at_once = self.random.random() < 0.7
        plan = self._pick_plan()
        if purchase := self.plan.change(*plan, after=self._later(), invoice=at_once, paid=False):
            self._billed(purchase)

    def _renew(self):
        self._after = 0
        self._billed(self.plan.renew(paid=False))

    def _billed(self, purchase):
        invoice = model.Invoice(purchase.invoice["total"])
        self.invoices.append((purchase, invoice))
        for line in purchase.lines:
            self._add_line(invoice, line)
        shown = [(line["price"], line["quantity"], line["amount"]) for line in purchase.lines]
        self.story.append((len(self.invoices) - 1, "billed", invoice.total, shown))
        if self.everything_back:
            self.stripe.balances.clear()  # what the balance has bought would be kept
        elif purchase.invoice["status"] == "open":
            if self.random.random() < 0.1:
                self.story.append("which is never paid")
                return
            if self.random.random() < 0.15:
                self._note_before_payment(purchase, invoice)
        if purchase.invoice["status"] == "open":
            self.stripe.pay(purchase)
        invoice.is_paid = True

    def _add_line(self, invoice, line):
        seconds = line["period"]["end"] - line["period"]["start"]
        details = line["parent"][line["parent"]["type"]]
        if line["amount"] < 0:
            [credited] = details["proration_details"]["credited_items"]["invoice_line_items"]
            invoice.unused.append(model.Unused(self._lines[credited], seconds, -charged_for(line)))
            return
        share = Fraction(1)
        if details["proration"] and (self.plan.coupon or line["price"] == "price_seats"):
            share = Fraction(seconds, self._period_ending(line["period"]["end"]))
        elif details["proration"]:
            share = Fraction(line["amount"], self.stripe.cost(line["price"], line["quantity"]))
        worth = WORTH[line["price"]] * line["quantity"] * share
        self._lines[line["id"]] = model.Bought(worth, line["amount"], seconds, charged_for(line))
        invoice.lines.append(self._lines[line["id"]])

    def _period_ending(self, end):
        """Each period has a whole line, on the invoice that began it."""
        periods = [line["period"] for purchase, _ in self.invoices for line in purchase.lines]
        return end - min(each["start"] for each in periods if each["end"] == end)

    def _note_before_payment(self, purchase, invoice):
        due = purchase.invoice["amount_due"]
        money = self._part_of(due)
        note = self.stripe.credit_note(purchase, money)
        if money < due and self.random.random() < 0.5:
            self.stripe.void(note, purchase)
        else:
            self._returned(invoice, model.Return(money, is_cash=False))

    def _give_back(self):
        purchase, invoice = self.random.choice(self.invoices)
        if not invoice.is_paid or (most := self._refundable(purchase, invoice)) <= 0:
            return
        stripe, money = self.stripe, self._part_of(most)
        match self.random.choice(["cash", "cash", "undone", "note", "note by line"]):
            case "cash":
                self._return_cash(purchase, invoice, money)
            case "undone":
                self.random.choice([
                    lambda: stripe.change(stripe.refund(purchase, money), "failed"),
                    lambda: stripe.change(stripe.dispute(purchase, money, status="lost"), "won"),
                    lambda: stripe.prevented_dispute(purchase, money, withdrawn=False),
                    lambda: stripe.change(
                        stripe.credit_note(purchase, money, to="refund").refund, "failed"
                    ),
                ])()  # fmt: skip
            case "note" if not self.everything_back:
                stripe.credit_note(purchase, money, to="balance")
                self._returned(invoice, model.Return(money, is_cash=False))
            case "note by line":
                self._note_by_line(purchase, invoice, most)

    def _note_by_line(self, purchase, invoice, most):
        place, line = self.random.choice(list(enumerate(purchase.lines)))
        bought = self._lines.get(line["id"])
        if bought is None or any(each.line is bought for each in invoice.returns):
            return
        amount = self._part_of(line["amount"])
        if 1 <= Fraction(charged_for(line) * amount, line["amount"]) <= most:
            to = "refund" if self.everything_back else self.random.choice(["refund", "balance"])
            money = self.stripe.credit_note(purchase, lines={place: amount}, to=to).object["total"]
            self._returned(invoice, model.Return(money, to == "refund", bought, amount))

    def _return_cash(self, purchase, invoice, money):
        if money <= 0:
            return
        stripe = self.stripe
        self.random.choice([
            lambda: stripe.refund(purchase, money),
            lambda: stripe.change(stripe.refund(purchase, money, status="pending"), "succeeded"),
            lambda: stripe.dispute(purchase, money, status="lost"),
            lambda: stripe.prevented_dispute(purchase, money, withdrawn=True),
            lambda: stripe.credit_note(purchase, money, to="refund"),
        ])()  # fmt: skip
        self._returned(invoice, model.Return(money, is_cash=True))

    def _returned(self, invoice, what):
        invoice.returns.append(what)
        place = next(n for n, (_, each) in enumerate(self.invoices) if each is invoice)
        self.story.append((place, what))

    def _refundable(self, purchase, invoice):
        cash = sum(each.money for each in invoice.returns if each.is_cash)
        returned = sum(each.money for each in invoice.returns)
        return min(purchase.invoice["amount_paid"] - cash, invoice.total - returned)

    def _part_of(self, most):
        return self.random.choice([most, max(1, most // 2), self.random.randint(1, most)])
