"""Credits that would move for a payment whose owner was erased."""

from datetime import timedelta
from fractions import Fraction

import pytest

from stripe_inbox import App, Reject, billing, testing
from stripe_inbox._keys.dynamodb import DynamoKeys
from stripe_inbox._oncall.stored_owners import LedgerOwners, Mention, _mention_of
from stripe_inbox._payments.ledger import Ledger, LedgerLine, Purchase, Reversal, Valued
from stripe_inbox._payments.linked_ledgers import LinkedLedgers
from stripe_inbox.billing._book import _require_no_erased_owner
from tests.billing.money_cases import BASIC, BEGINNING, PRO, WORTH
from tests.support.invoicing import Invoicing


class Shop:
    def __init__(self, harness):
        self.harness, self.heard = harness, 0
        self.stripe = Invoicing(harness.stripe, start=BEGINNING)

    def hear(self):
        """Deliver the new events, and return the error messages of the dead ones."""
        events, self.heard = self.stripe.events[self.heard :], len(self.stripe.events)
        rows = [self.harness.deliver(event) for event in events]
        return [row.error.message for row in rows if row.state == "dead"]

    def erase(self, payment):
        assert self.hear() == []
        owners = LedgerOwners(DynamoKeys(self.harness.runtime.inbox), None, {payment})
        assert owners.erase() == [Mention(payment)]
        self.changes.clear()


@pytest.fixture
def shop():
    app, changes = App(), []
    grants = billing.grants(app, "credits", worth=billing.by_price(WORTH))
    grants(lambda change, op: changes.append(change.amount))
    with testing.Harness(app, start=BEGINNING + timedelta(days=20)) as harness:
        shop = Shop(harness)
        shop.changes = changes
        yield shop


def test_a_voided_credit_note_is_dead(shop):
    """Stripe voids one only while its invoice is open, so that event has to come late."""
    invoice, events = shop.stripe.plan(PRO, paid=False).first, shop.stripe.events
    shop.stripe.void(shop.stripe.credit_note(invoice, 1000), invoice)
    [late] = [each for each in events if each["type"] == "credit_note.voided"]
    events.remove(late)
    shop.stripe.pay(invoice)
    shop.stripe.refund(invoice, 3000)
    shop.erase(invoice.id)
    events.append(late)
    [error] = shop.hear()
    assert (f"erased: +500 for {invoice.id}" in error, shop.changes) == (True, [])


def test_a_refund_that_gives_credits_back_to_a_linked_ledger_is_dead(shop):
    plan = shop.stripe.plan(BASIC)
    upgrade = plan.change(PRO, after=0)
    shop.erase(plan.first.id)
    shop.stripe.refund(upgrade)
    errors = shop.hear()
    assert (bool(errors), shop.changes) == (True, [])
    for error in errors:
        assert f"+500 for {plan.first.id}. It also moves -2,000 for {upgrade.id}" in error


def test_a_linked_payment_that_gives_the_erased_one_nothing_goes_on(shop):
    plan = shop.stripe.plan(BASIC)
    shop.stripe.refund(plan.first)
    shop.erase(plan.first.id)
    plan.change(PRO, after=0)
    assert (shop.hear(), shop.changes) == ([], [1500])  # the refunded 1000 paid a quarter of Pro


def lots_that_cancel_out():
    """Last month's unused time, whose payment was never seen, beside this month's allowance."""
    lines = [
        LedgerLine("il_1", Fraction(-500), -1000, Fraction(-1000), 1, 2, is_dated=True),
        LedgerLine("il_2", Fraction(500), 4000, Fraction(4000), 2, 3, is_dated=True),
    ]
    return Ledger(Purchase(3000, "usd", "ann", Valued.BY_LINE, lines))


def test_an_owner_is_kept_for_lots_that_cancel_out():
    mention = _mention_of("in_1", lots_that_cancel_out())
    assert mention.kept_because == "Its ledger still holds lots, which add up to 0 credits."


def test_lots_that_come_back_and_cancel_out_are_dead():
    ledger = lots_that_cancel_out()
    ledger.note("re_1", Reversal(False, 1, False, 3000, "usd"))
    assert _mention_of("in_1", ledger) == Mention("in_1")
    ledger.erase_owner()
    ledgers = LinkedLedgers(lambda payment: ledger)
    ledgers["in_1"].note("re_1", Reversal(True, 2, True, 3000, "usd"))
    with pytest.raises(Reject, match=r"erased: -500 and \+500 for in_1"):
        _require_no_erased_owner(ledgers, ledgers.settle())
