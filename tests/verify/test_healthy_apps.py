"""An app that follows the manual, and hears of everything, gets no finding."""

from datetime import timedelta

import pytest

from stripe_inbox import App, billing
from stripe_inbox.starter import handlers as starter
from tests.support.payments import WORTH, bought
from tests.verify.test_daily import check


def two_grants(store=None):
    app = App(store=store, owner=lambda event: billing.reference(event, "user") or event.customer)
    billing.track_subscriptions(app)
    for name, worth, intents in ("credits", billing.by_price(WORTH), False), ("points", _ten, True):
        billing.grants(app, name, worth=worth, intents=intents)(lambda change, op: None)
    return app


def _ten(event):
    return 10


@pytest.mark.parametrize("kind", ["starter", "two grants", "postgres"])
def test_neither_verify_nor_the_daily_check_cries_wolf(business, request, kind):
    store = request.getfixturevalue("postgres") if kind == "postgres" else None
    shop = business(starter.app if kind == "starter" else two_grants(store))
    pay = shop.pay

    def happen(step):
        shop.advance(1)
        shop.hear_of(step)
        return step

    trial = happen(pay.subscribe(bought(amount=0)))
    happen(pay.change(happen(pay.refund(happen(pay.invoice(of=trial)), 300)), "failed"))
    dispute = happen(pay.dispute(happen(pay.checkout(invoice=True)), status="lost"))
    happen(pay.change(dispute, "won"))
    if kind != "starter":
        happen(pay.change(happen(pay.refund(happen(pay.payment_intent()))), "failed"))
        happen(pay.capture(happen(pay.hold()), 600))

    report = shop.verify()
    assert (report["ok"], report["payments"]) == (True, [])
    shop.advance(timedelta(hours=2))
    assert check(shop).findings == {}
