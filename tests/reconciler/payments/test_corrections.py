"""`backfill --adopt` and `--regrant`. The cut-over was ten days ago."""

from itertools import permutations

import pytest

from stripe_inbox import Skip, billing
from stripe_inbox._core.event_types import CORRECTION_TYPES
from stripe_inbox._core.manifest import OperationOutline
from stripe_inbox._inbox.closed import ClosedPayments
from stripe_inbox._inbox.row import CLOSED, HistoryEntry
from stripe_inbox._payments.ledger import Purchase, Valued
from stripe_inbox.billing import _stripe_money
from stripe_inbox.errors import ConfigurationError, NotAllowedError
from tests.support.credits import credits_app, days_ago, operation, outcomes, plain_app
from tests.support.invoicing import Invoicing
from tests.support.payments import WORTH, Payments


@pytest.fixture
def shop(business):
    shop = business(cut_over=days_ago(10))
    shop.pay = Payments(shop.stripe, start=days_ago(20))
    return shop


def import_keys(shop, *ids, closed=False):
    keys = [f"credits#{each}" for each in ids]
    shop.app.store.open(shop.runtime.inbox, None).import_keys(keys, closed=closed)


def adopt(shop, *ids, **options):
    return outcomes(shop.backfill("credits", *ids, adopt=True, **options))


def regrant(shop, *ids, **options):
    return outcomes(shop.backfill("credits", *ids, regrant=True, **options))


def reprice(shop, **table):
    shop.deploy(credits_app(worth=billing.by_price(WORTH | table)))


def dead(shop):
    return [row for row in shop.rows() if row.state == "dead"]


def test_adopting_grants_nothing_and_takes_only_what_nobody_has_settled(shop):
    pay = shop.pay
    pack, unkeyed = pay.checkout(owner="ann"), pay.checkout(owner="bob")
    pay.refund(pack, 100)
    keyed, closed, closed_by_0_2_0 = (pay.refund(pack, 100, at=days_ago(5)) for _ in range(3))
    owed = pay.refund(pack, 200)
    import_keys(shop, pack.id, keyed.id)
    import_keys(shop, closed.id, closed=True)
    entry = HistoryEntry(days_ago(1), CLOSED)
    ClosedPayments(shop.runtime.control).close([closed_by_0_2_0.id], entry)
    shop.hear_of(owed)
    assert f"--adopt {pack.id}" in dead(shop)[0].error.message

    assert adopt(shop, dry_run=True) == {"run": 1, "no_key": 1}
    assert shop.fetched_rows() == []
    assert adopt(shop) == {"run": 1, "no_key": 1}
    assert (shop.balances(), dead(shop)) == ({"ann": -100}, [])

    assert adopt(shop) == {"already_done": 1, "no_key": 1}
    shop.hear_of(pack, keyed, pay.refund(pack, 400))
    assert shop.balances() == {"ann": -300}
    shop.hear_of(pay.change(keyed, "failed"))
    assert (shop.balances(), dead(shop)) == ({"ann": -250}, [])
    assert adopt(shop, unkeyed.id) == {"run": 1}
    shop.backfill("credits", unkeyed.id, before_cut_over=True)
    assert shop.balances() == {"ann": -250}


def test_verify_goes_by_the_ledger_of_a_payment_that_was_adopted_without_a_key(shop):
    adopted, refunded, untouched = (shop.pay.checkout() for _ in range(3))
    adopt(shop, adopted.id)
    shop.hear_of(shop.pay.refund(refunded, 100, at=days_ago(15)))

    report = shop.verify(since=days_ago(30), all=True)

    states = {each["id"]: each["state"] for each in report["payments"]}
    assert [states[each.id] for each in (adopted, refunded, untouched)] == [
        *("done", "missing", "missing"),
    ]


def test_a_dispute_that_was_opened_before_the_cut_over_and_lost_since_is_taken(shop):
    pack = shop.pay.checkout(owner="ann")
    shop.pay.dispute(pack, 100, status="lost")
    opened = shop.pay.dispute(pack, 400)
    shop.hear_of(shop.pay.change(opened, "lost", at=days_ago(2)))

    adopt(shop, pack.id)
    assert (shop.balances(), dead(shop)) == ({"ann": -200}, [])


def test_a_refund_from_before_the_cut_over_that_has_failed_since_is_given_back(shop):
    pack = shop.pay.checkout(owner="ann")
    shop.pay.change(shop.pay.refund(pack, 100), "failed")
    refund = shop.pay.refund(pack, 400)
    shop.hear_of(shop.pay.change(refund, "failed", at=days_ago(2)))

    adopt(shop, pack.id)
    assert (shop.balances(), dead(shop)) == ({"ann": 200}, [])


def test_naming_is_enough_only_for_an_old_payment_or_a_closed_one(shop):
    lost, closed = shop.pay.checkout(at=days_ago(3)), shop.pay.checkout()
    import_keys(shop, closed.id, closed=True)

    assert adopt(shop) == {"no_key": 1, "closed": 1}
    assert adopt(shop, lost.id, closed.id) == {"no_key": 1, "run": 1}
    shop.hear_of(lost, closed, shop.pay.refund(closed, 200))
    assert shop.balances() == {"cus_1": 500 - 100}


def test_the_consumer_decides_where_the_command_cannot_read_the_keys(shop, monkeypatch):
    monkeypatch.setattr(shop, "_books", lambda: shop.runtime.books(shop.app.manifest()))
    monkeypatch.setattr("stripe_inbox._keys.deployed.open_deployed", lambda *_: None)
    lost = shop.pay.checkout(at=days_ago(3))

    assert adopt(shop, lost.id) == regrant(shop, lost.id) == {"run": 1}
    assert [row.state for row in shop.fetched_rows()] == ["ignored", "ignored"]
    shop.hear_of(lost)
    assert shop.balances() == {"cus_1": 500}


def test_the_refund_of_an_old_purchase_is_dead_unless_a_backfill_brings_both(shop):
    pack, older = (
        shop.pay.checkout(owner="ann", at=days_ago(15)),
        shop.pay.checkout(at=days_ago(19)),
    )
    for each in (pack, older):
        shop.pay.refund(each, 200, at=days_ago(2))

    shop.backfill("credits", since=days_ago(16), before_cut_over=True)
    [row] = dead(shop)
    assert f"--adopt {older.id}" in row.error.message
    assert shop.balances() == {"ann": 400}
    shop.backfill("credits", older.id, before_cut_over=True)
    assert (shop.balances(), dead(shop)) == ({"ann": 400, "cus_1": 400}, [])


def test_the_refund_of_an_old_sale_that_is_not_ours_needs_nobody(shop):
    def not_ours(event):
        raise Skip("Another app's.")

    shop.deploy(credits_app(worth=not_ours))
    shop.hear_of(shop.pay.refund(shop.pay.checkout(), at=days_ago(2)))
    assert dead(shop) == []


@pytest.mark.parametrize("granted_earlier", [(0, 1), (0,), (1,)])
@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_linked_invoices_end_alike_in_any_order(shop, granted_earlier, order):
    """The plans differ in credits for each cent, so that no two errors cancel out."""
    reprice(shop, price_pro=6000)
    bill = Invoicing(shop.stripe, start=days_ago(9))
    plan = bill.plan("price_basic")
    invoices = [plan.first, plan.change("price_pro", after=0.5)]
    refund = bill.refund(plan.first, 1000)
    earlier = sum([500, 3000 - 250][each] for each in granted_earlier)
    import_keys(shop, *(invoices[each].id for each in granted_earlier))

    for step in order:
        if step in granted_earlier:
            adopt(shop, invoices[step].id)
        else:
            shop.hear_of([*invoices, refund][step])
    # Nothing is left of Basic, and its money had paid for a quarter of Pro.
    assert (earlier + sum(shop.balances().values()), dead(shop)) == (2250, [])


def test_a_regrant_applies_the_difference_each_time_and_refunds_follow(shop):
    pack = shop.pay.checkout(owner="ann", at=days_ago(3))
    shop.hear_of(pack, shop.pay.refund(pack, 200))
    shop.pay.checkout()  # its webhook was lost

    for worth in (1000, 1000, 200, 1000):
        reprice(shop, price_basic=worth)
        assert regrant(shop, since=days_ago(5)) == {"run": 1, "no_ledger": 1}
        assert shop.balances() == {"ann": worth * 0.8}
    shop.hear_of(shop.pay.refund(pack, 800))
    assert shop.balances() == {"ann": 0}


def test_a_new_owner_gets_what_the_old_one_loses(shop):
    pack, changes = shop.pay.checkout(owner="ann", at=days_ago(3)), []
    shop.hear_of(pack)
    app = plain_app()
    billing.grants(app, "credits", worth=lambda event: 700)(
        lambda change, op: changes.append(change)
    )
    shop.deploy(app)

    regrant(shop, pack.id)
    assert [(each.owner, each.amount, each.reason, each.event.type) for each in changes] == [
        ("ann", -500, "correction", "checkout.session.completed"),
        ("cus_1", 700, "correction", "checkout.session.completed"),
    ]


def test_a_regrant_gives_an_old_ledger_its_lines_and_linked_ledgers_follow(shop, monkeypatch):
    bill = Invoicing(shop.stripe, start=days_ago(9))
    plan = bill.plan("price_basic")
    with monkeypatch.context() as patch:
        whole = Purchase.whole(500, 1000, "usd", None, Valued.BY_0_2_0)
        patch.setattr(_stripe_money, "purchase_of", lambda *_: whole)
        shop.hear_of(plan.first)
    shop.hear_of(plan.change("price_pro", after=0.5))
    assert shop.balances() == {"cus_1": 250 + 1000}

    reprice(shop, price_basic=800)
    regrant(shop, plan.first.id)
    assert shop.balances() == {"cus_1": 400 + 1000}


def test_only_the_grants_that_is_named_sees_a_correction(shop):
    pack = shop.pay.checkout()
    adopt(shop, pack.id)

    [row] = shop.fetched_rows()
    # Version 0.2.0 goes by the type and by `only`, so no operation of its own would take this.
    assert (row.type, row.only) == ("stripe_inbox.adopt", ("credits:revision",))
    assert row.type not in shop.app.manifest().types
    assert not any(map(OperationOutline(name="log", types=("*",)).takes, CORRECTION_TYPES))


def test_what_is_refused(shop, business):
    with pytest.raises(NotAllowedError, match="needs ids or --since"):
        regrant(shop)
    with pytest.raises(NotAllowedError, match="only one of"):
        adopt(shop, before_cut_over=True)
    with pytest.raises(ConfigurationError, match="is for a grants"):
        adopt(business(operation(plain_app(), "credits", billing.invoice_paid())))
