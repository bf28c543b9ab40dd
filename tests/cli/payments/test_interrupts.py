"""Ctrl-C just as a write lands: the command must count that write."""

import json
import signal

from stripe_inbox._inbox.closed import ClosedPayments
from stripe_inbox._reconciler.payments import fetched


def press_after(monkeypatch, owner, name):
    write = getattr(owner, name)

    def interrupted(*arguments):
        write(*arguments)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(owner, name, interrupted)


def test_backfill(shop, monkeypatch):
    shop.pay.checkout(), shop.pay.checkout()
    press_after(monkeypatch, fetched, "admit_fetched")

    report = json.loads(shop.cli("backfill", "--operation", "credits", "--yes", "--json").stdout)

    assert (report["complete"], [each["payments"] for each in report["totals"]]) == (False, [1])
    assert shop.balances() == {"cus_1": 500}


def test_closing_payments(shop, monkeypatch):
    ids = [shop.pay.checkout().id for _ in range(2)]
    press_after(monkeypatch, ClosedPayments, "close")

    report = json.loads(shop.cli("close", *ids, "--reason", "test", "--yes", "--json").stdout)

    assert report["payments"] == ids[:1]
    assert shop.states() == {ids[0]: "skipped", ids[1]: "missing"}
