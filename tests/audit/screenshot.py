"""Redraws docs/images/audit.png from a made-up day: `python -m tests.audit.screenshot`."""

import string
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from random import Random

from stripe_inbox import App, Reject, billing
from stripe_inbox._clients.dynamodb import present, to_wire
from stripe_inbox._core.clock import from_millis, to_millis
from stripe_inbox._dev.emulator import emulator_session, ministack
from stripe_inbox._inbox import items
from stripe_inbox._inbox.row import Row
from stripe_inbox._verify.daily import DailyCheck, Pass
from stripe_inbox._verify.kept import DayTotals
from stripe_inbox.cli._secret import StripeSecrets
from stripe_inbox.testing import FakeStripe
from tests.audit.chromium import chromium
from tests.audit.served import CREDENTIALS, served
from tests.support.payments import WORTH, Payments, bought
from tests.support.shop import event
from tests.support.stepper import Stepper

IMAGE = Path(__file__).parents[2] / "docs" / "images" / "audit.png"
PER_HOUR = [
    *(52, 47, 41, 36, 30, 24, 17, 13, 10, 9, 12, 11),
    *(15, 22, 31, 43, 55, 58, 49, 53, 57, 50, 38),
]

app, random, troubles = App(), Random(7), []


def run(event, op):
    if troubles:
        raise troubles.pop()


@billing.grants(app, "credits", worth=billing.by_price(WORTH))
def move_credits(change, op):
    run(change.event, op)
    op.send("receipt", {})


app.operation("release-stock", on="checkout.session.expired", key=lambda event: event.id)(run)
app.sender("receipt")(lambda message: None)


def made_up(prefix, length=14):
    return f"{prefix}_{''.join(random.choices(string.ascii_letters + string.digits, k=length))}"


def happen(stepper, event_type, prefix, trouble=None, **fields):
    troubles[:] = [trouble] if trouble else []
    fields = {"id": made_up(prefix, 20), "customer": made_up("cus")} | fields
    stepper.clock.sleep(random.randrange(20, 200))
    stepper.deliver(made := event(made_up("evt", 24), event_type, **fields))
    return made


def hear(stepper, events, *types, trouble=None):
    for each in events:
        if each["type"] in types:
            troubles[:] = [trouble] if trouble else []
            stepper.clock.sleep(random.randrange(20, 200))
            stepper.deliver(each)


def check_daily(stepper):
    now = stepper.clock.now() - timedelta(hours=3)
    since, until = (to_millis(now - timedelta(hours=hours)) for hours in (72, 1))
    last = Pass(to_millis(now), since, until, {}, paid=2314, done=2309, skipped=5)
    totals = {"invoice|done|usd": [2309, 4_618_000], "invoice|skipped|usd": [5, 10_000]}
    days = DayTotals()
    days.update(
        DayTotals({f"{from_millis(until):%F}": totals}), now - timedelta(days=9), from_millis(until)
    )
    DailyCheck(last=last, days=days).save(stepper.runtime.control)


def fill_hour(stepper, count):
    for _ in range(count):
        at = stepper.clock.now()
        row = Row(id=made_up("evt", 24), type="invoice.paid", received_at=at)
        item = items.new_item(row, at, "made up") | {"state": "processed", "lane": None}
        stepper.dynamodb.put_item(
            TableName=stepper.settings.inbox_table, Item=to_wire(present(**item))
        )
    stepper.lose_stream()


def next_hour(stepper):
    now = stepper.clock.now()
    stepper.clock.sleep(
        (now.replace(minute=0, second=0) + timedelta(hours=1) - now).total_seconds()
    )


@contextmanager
def made_up_day():
    with ministack() as url, FakeStripe() as stripe:
        stepper = Stepper(emulator_session(url), app, stripe_api_base=stripe.url)
        StripeSecrets(stepper.runtime).save_api_key(stripe.api_key)
        pay = Payments(stripe, start=stepper.clock.now() + timedelta(hours=24))
        for hour, count in enumerate(PER_HOUR):
            next_hour(stepper)
            fill_hour(stepper, count)
            if hour == 17:
                happen(stepper, "checkout.session.expired", "cs", Reject("made up"))
        next_hour(stepper)
        fill_hour(stepper, 21)
        happen(stepper, "checkout.session.expired", "cs", Reject("made up"))
        paid = pay.invoice(bought("price_pro"), customer=made_up("cus"))
        hear(stepper, paid.events, "invoice.paid")
        hear(stepper, pay.refund(paid, paid.amount // 4).events, "refund.created")
        hear(stepper, pay.dispute(paid, 400, status="lost").events, "charge.dispute.closed")
        happen(stepper, "checkout.session.expired", "cs", TimeoutError())
        hear(stepper, pay.invoice(customer=made_up("cus")).events, "invoice.paid")
        check_daily(stepper)
        stepper.runtime = replace(
            stepper.runtime, settings=replace(stepper.settings, name="billing")
        )
        with served(stepper) as address:
            yield f"{address}?q={paid.id}"


def draw(browser, address):
    viewport = {"width": 1200, "height": 930}
    page = browser.new_page(
        http_credentials=CREDENTIALS, viewport=viewport, device_scale_factor=1.2
    )
    page.goto(address)
    last = page.locator(".card").last.bounding_box()
    page.set_viewport_size(viewport | {"height": int(last["y"] + last["height"]) + 24})
    page.screenshot(path=IMAGE)


if __name__ == "__main__":
    with made_up_day() as address, chromium() as browser:
        draw(browser, address)
