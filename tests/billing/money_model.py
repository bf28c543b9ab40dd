"""What one subscription's invoices should hold, worked out from its whole history at once.

This shares nothing with the ledger, which learns of one event at a time. It follows the money:
each invoice passes some to the next by a proration, so the invoices form a chain.
"""

from dataclasses import dataclass, field
from fractions import Fraction
from math import ceil


@dataclass
class Bought:
    worth: Fraction
    amount: int  # as the invoice shows it
    seconds: int  # the length of its period
    money: int  # after discounts and with tax, like every sum that is called money


@dataclass
class Unused:
    """A negative proration."""

    line: Bought
    seconds: int
    money: int

    @property
    def share(self):
        exact = Fraction(self.seconds, self.line.seconds)
        return Fraction(round(exact * self.line.amount), self.line.amount)


@dataclass
class Return:
    """Money that went back and stayed back. A credit note may name a line, and an amount of it."""

    money: int
    is_cash: bool
    line: Bought | None = None
    amount: int = 0


@dataclass
class Invoice:
    total: int
    is_paid: bool = False
    lines: list[Bought] = field(default_factory=list)
    unused: list[Unused] = field(default_factory=list)
    returns: list[Return] = field(default_factory=list)

    def has(self, line):
        return any(each is line for each in self.lines)


@dataclass
class _Left:
    """What an invoice holds after its own returns, and what those could not find in it."""

    credits: Fraction = Fraction(0)
    money: Fraction = Fraction(0)  # that its bought lines still stand for
    standing: Fraction = Fraction(0)  # the share of its negative proration that is not undone
    excess: Fraction = Fraction(0)
    funds: Fraction = Fraction(0)  # all the money that came into it
    returned: int = 0
    moved: Fraction = Fraction(0)  # by a proration, to pay for the next invoice's lines


def holdings(invoices):
    """The credits that each invoice holds. They are given oldest first."""
    left, following = [], None
    for invoice in reversed(invoices):
        left.insert(0, _left_of(invoice, following, left[0].standing if left else 0))
        following = invoice

    held, passed_on = [], 0
    for each in left:
        if 0 < each.funds <= each.returned + passed_on:  # whatever cents the rounding has left
            held.append(0)
            passed_on = each.moved
            continue
        lost = min(passed_on, each.money)
        held.append(ceil(each.credits * (1 - lost / each.money)) if each.money else 0)
        passed_on = min(passed_on - lost + each.excess, each.moved)
    return held


def _left_of(invoice, following, standing):
    if not invoice.is_paid:
        return _Left()
    share = {id(line): Fraction(1) for line in invoice.lines}
    remains = Fraction(invoice.total)
    paid_by_proration = on_balance = moved = 0
    credited = None
    for unused in invoice.unused:
        if invoice.has(unused.line):
            share[id(unused.line)] -= unused.share
        else:
            paid_by_proration += unused.money
    for unused in following.unused if following and following.is_paid else ():
        if invoice.has(unused.line):
            share[id(unused.line)] -= unused.share * standing
            credited = unused.line
            remains -= unused.money * standing
            on_balance = min(unused.money, max(0, -following.total))
            moved = unused.money * standing - on_balance

    other = excess = Fraction(0)
    for each in invoice.returns:
        may_be_unused_time = each.is_cash and (each.line is None or each.line is credited)
        same_money = min(on_balance, each.money) if may_be_unused_time else 0
        on_balance -= same_money
        if each.line is None:
            other += each.money - same_money
            continue
        wanted = Fraction(each.amount, each.line.amount) * (1 - Fraction(same_money, each.money))
        taken = min(wanted, max(0, share[id(each.line)]))
        share[id(each.line)] -= taken
        beyond = (wanted - taken) * each.line.money
        remains -= each.money - same_money - beyond
        excess += beyond

    kept = 1 - min(1, other / remains) if remains > 0 else 1
    return _Left(
        credits=sum(line.worth * max(0, share[id(line)]) for line in invoice.lines) * kept,
        money=max(0, remains + paid_by_proration) * kept,
        standing=kept,
        moved=moved,
        funds=max(0, invoice.total + paid_by_proration * kept),
        returned=sum(each.money for each in invoice.returns),
        excess=excess + other - remains * (1 - kept),
    )
