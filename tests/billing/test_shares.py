"""The rules for money as tables, against ledgers that are stored and read between each step."""

from fractions import Fraction
from itertools import permutations

import pytest

from stripe_inbox._payments.ledger import CreditNote, LedgerLine, Purchase, Reversal, Valued
from stripe_inbox._payments.ledger_format import StoredLedgers
from stripe_inbox._payments.linked_ledgers import LinkedLedgers
from stripe_inbox._payments.shares import shares_of

START, END = 1000, 1100


def line(id, worth, amount, start=START, cost=None, credits=(None,)):
    cost = Fraction(amount if cost is None else cost)
    more = {"credited_payment": credits[0], "credited_lines": credits[1:]}
    return LedgerLine(id, Fraction(worth), amount, cost, start, END, **more)


def unused(of, amount, start=1050, worth=0):
    return line(f"unused_{of[1]}", worth, amount, start, credits=of)


def paid(payment, *lines, owner="ann"):
    price = int(sum(each.cost for each in lines))
    purchase = Purchase(price, "usd", owner, Valued.BY_LINE, lines)
    return lambda ledgers: setattr(ledgers[payment], "purchase", purchase)


def paid_in_0_2_0(payment, worth, price):
    purchase = Purchase.whole(worth, price, "usd", "ann", Valued.BY_0_2_0)
    return lambda ledgers: setattr(ledgers[payment], "purchase", purchase)


def refunded(payment, amount, id="re_1", failed=False):
    return lambda ledgers: ledgers[payment].note(id, Reversal(failed, 1, failed, amount, "usd"))


def shared_refund(amount, id="re_1", **invoices):
    state = Reversal(False, 1, False, amount, "usd", 0, invoices)
    return lambda ledgers: [ledgers[each].note(id, state) for each in invoices]


def noted(payment, total, refund=None, **lines):
    refunds = {refund: total} if refund else {}
    state = CreditNote(False, total, "usd", 0, lines, not lines, refunds)
    return lambda ledgers: ledgers[payment].note("cn_1", state)


def run(steps):
    """Each owner's sum of the differences, and each payment's shares at the end."""
    texts, balances = {}, {}
    for step in steps:
        stored = {}

        def load(payment, stored=stored, texts=texts):
            stored[payment] = StoredLedgers.load(texts.get(payment))
            return stored[payment].ledger_of(["credits"])

        step(ledgers := LinkedLedgers(load))
        for each in ledgers.settle():
            balances[each.owner] = balances.get(each.owner, 0) + each.amount
        texts |= {payment: each.dump() for payment, each in stored.items()}
    ledgers = {id: StoredLedgers.load(text).ledger_of(["credits"]) for id, text in texts.items()}
    return balances, {id: shares_of(id, ledger) for id, ledger in ledgers.items()}


PRO, BASIC = paid("A", line("a", 2000, 4000)), paid("A", line("a", 500, 1000))
CANCEL = paid("B", unused(("A", "a"), -2000))
DOWNGRADE = paid("B", unused(("A", "a"), -2000), line("b", 250, 500, 1050))
UPGRADE = paid("B", unused(("A", "a"), -500), line("b", 1000, 2000, 1050))
CANCEL_UPGRADE = paid("C", unused(("B", "b"), -1000, 1075))
CANCEL_BY_RULE_4 = paid("B", unused(("A", "a"), -2000, worth=-1000))
WITH_FEE = paid("A", line("a", 2000, 4000), line("fee", 0, 4000))
TWO_INVOICES = [PRO, paid("B", line("b", 500, 1000))]

HISTORIES = {
    "part of what is left": ([PRO, CANCEL, refunded("A", 3000)], {"A": 500, "B": 0}),
    "own lines go first": ([PRO, DOWNGRADE, refunded("A", 3500)], {"A": 0, "B": 250}),
    "then what the money moved to": ([PRO, DOWNGRADE, refunded("A", 3750)], {"A": 0, "B": 125}),
    "an upgrade is half undone": ([BASIC, UPGRADE, refunded("B", 750)], {"A": 375, "B": 500}),
    "both sides of an upgrade": (
        [BASIC, UPGRADE, refunded("B", 750), refunded("A", 1000, "re_2")],
        {"A": 0, "B": 375},
    ),
    "a chain, refunded in the middle": (
        [BASIC, UPGRADE, CANCEL_UPGRADE, refunded("B", 1500)],
        {"A": 500, "B": 0, "C": 0},
    ),
    "a failed refund funds the upgrade again": (
        [BASIC, UPGRADE, refunded("A", 1000), refunded("A", 1000, failed=True)],
        {"A": 250, "B": 1000},
    ),
    "a credit note pays out the balance": (
        [PRO, CANCEL, noted("A", 2000, "re_1", a=2000), refunded("A", 2000)],
        {"A": 1000, "B": 0},
    ),
    "a credit note adds to the balance": (
        [PRO, CANCEL, noted("A", 1000, a=1000)],
        {"A": 500, "B": 0},
    ),
    "a refunded fee is not the unused time": (
        [WITH_FEE, CANCEL, noted("A", 4000, "re_1", fee=4000), refunded("A", 2000, "re_2")],
        {"A": 1000, "B": 0},
    ),
    "a proration that gives back more than was paid": (
        [paid("A", line("a", 2000, 4000, cost=2000)), CANCEL, refunded("A", 2000)],
        {"A": 0, "B": 0},
    ),
    "a proration of its own invoice": (
        [paid("A", line("a", 2000, 4000), unused(("A", "a"), -2000)), refunded("A", 1000)],
        {"A": 500},
    ),
    "the balance of an old ledger": (
        [paid_in_0_2_0("A", 2000, 4000), CANCEL_BY_RULE_4, refunded("A", 2000)],
        {"A": 2000, "B": -1000},
    ),
    "all of an old ledger": (
        [paid_in_0_2_0("A", 2000, 4000), CANCEL_BY_RULE_4, refunded("A", 4000)],
        {"A": 1000, "B": -1000},
    ),
    "lines that come after all": ([PRO, CANCEL_BY_RULE_4], {"A": 1000, "B": 0}),
    "one intent for two invoices": (
        [*TWO_INVOICES, shared_refund(2500, A=4000, B=1000)],
        {"A": 1000, "B": 250},
    ),
    "a credit note says whose that refund is": (
        [*TWO_INVOICES, shared_refund(1000, A=4000, B=1000), noted("B", 1000, "re_1", b=1000)],
        {"A": 2000, "B": 0},
    ),
    "so the next refund is the other's": (
        [
            *TWO_INVOICES,
            shared_refund(1000, A=4000, B=1000),
            noted("B", 1000, "re_1", b=1000),
            shared_refund(4000, "re_2", A=4000, B=1000),
        ],
        {"A": 0, "B": 0},
    ),
}


@pytest.mark.parametrize(("steps", "held"), HISTORIES.values(), ids=HISTORIES)
def test_every_order_ends_with_these_amounts(steps, held):
    for order in permutations(steps):
        balances, shares = run([*order, order[0]])
        assert {payment: each.held for payment, each in shares.items()} == held
        assert balances.get("ann", 0) == sum(held.values())


def test_each_owner_of_two_linked_payments_gets_their_own_difference():
    upgrade = paid("B", unused(("A", "a"), -500), line("b", 1000, 2000, 1050), owner="bob")
    assert run([BASIC, upgrade])[0] == {"ann": 250, "bob": 1000}
