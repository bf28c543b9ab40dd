"""Each commit of a `grants` leaves a copy of the ledgers that it changed on its row."""

import json
from datetime import UTC, datetime
from fractions import Fraction

import pytest

from stripe_inbox._payments.ledger import Ledger, LedgerLine, Purchase, Reversal, Valued
from stripe_inbox._payments.ledger_format import LEDGER_FORMAT, state_name
from stripe_inbox._payments.shares import shares_of
from stripe_inbox._payments.statement import latest, read_statements, statements_of
from tests.support.stepper import Killed

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def test_the_latest_copy_has_the_state_of_each_reversal_and_no_owner(any_till):
    till, pay = any_till, any_till.pay
    pack = pay.checkout(owner="ann", customer=None)
    refund = pay.refund(pack, 300)
    steps = [pack, refund, pay.change(refund, "failed")]
    till.deliver(*steps)

    rows = [till.stepper.row(event["id"]) for step in steps for event in step.events]
    records = [each for row in rows for each in row.operations.values() if each.statements]
    copies = [each for record in records for each in read_statements(record.statements, record.at)]

    assert [(each.revision, each.worth, each.held, each.returned) for each in copies] == [
        *[(1, 500, 500, 0), (2, 500, 350, 300), (3, 500, 500, 0)]
    ]
    last = latest(reversed(copies))[pack.id]
    assert last.ledger.reversals[refund.id].is_undone
    assert shares_of(pack.id, last.ledger).held == 500
    assert not any("ann" in each.statements or "statements" in each.result for each in records)
    assert len(records[0].statements) < 300


def test_a_copy_reaches_the_row_if_the_worker_dies_straight_after_a_postgres_commit(sql_till):
    till, stepper = sql_till, sql_till.stepper
    pack = till.pay.checkout(owner="ann", customer=None)
    till.deliver(pack)
    [event] = till.pay.refund(pack, 300).events
    till.during = [lambda: stepper.before("UpdateItem", Killed(), "inbox")]
    with pytest.raises(Killed):
        till.send(event)
    assert (stepper.row(event["id"]).operations, till.balances()) == ({}, {"ann": 350})

    stepper.wait(minutes=2)

    record = stepper.row(event["id"]).operations["credits:reversal"]
    [copy] = read_statements(record.statements, record.at)
    assert (copy.payment, copy.revision, copy.held, copy.returned) == (pack.id, 2, 350, 300)
    assert ("statements" in record.result, till.balances()) == (False, {"ann": 350})


def test_a_long_invoice_is_abridged_to_its_sums_and_reversals():
    lines = [LedgerLine(f"il_{n:024}", Fraction(2), 100, Fraction(100)) for n in range(250)]
    refund = Reversal(False, 1, False, 5000, "usd")
    ledger = Ledger(Purchase(25000, "usd", "ann", Valued.BY_LINE, lines), {"re_1": refund})

    text = json.dumps(statements_of({"in_1": ledger}))

    [copy] = read_statements(text, NOW)
    assert len(text) < 300
    assert (copy.is_abridged, copy.worth, copy.held, copy.returned) == (True, 500, 400, 5000)
    assert copy.ledger.reversals == {"re_1": refund}


def test_a_search_of_the_ledgers_reads_postgres_a_page_at_a_time(sql_till, monkeypatch):
    monkeypatch.setattr("stripe_inbox._keys.postgres.store._PAGE", 2)
    till, prefix = sql_till, state_name("")
    packs = [till.pay.checkout(owner="ann", customer=None) for _ in range(5)]
    till.deliver(*packs[:4])
    store = till.store.open(till.stepper.runtime.inbox, None)

    found = store.search_states(prefix, prefix, LEDGER_FORMAT)
    first = next(found)
    till.deliver(packs[4])

    assert [name for name, _ in (first, *found)] == [state_name(each.id) for each in packs]
