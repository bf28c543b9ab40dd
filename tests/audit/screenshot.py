"""Redraws docs/images/audit.png from a made-up day: `python -m tests.audit.screenshot`."""

import string
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from random import Random

from stripe_inbox import App, Reject
from stripe_inbox._clients.dynamodb import present, to_wire
from stripe_inbox._dev.emulator import emulator_session, ministack
from stripe_inbox._inbox import items
from stripe_inbox._inbox.row import Row
from tests.audit.chromium import chromium
from tests.audit.served import CREDENTIALS, served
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


@app.operation("grant-credits", on="invoice.*", key=lambda event: event.object["id"])
def grant_credits(event, op):
    run(event, op)
    op.send("receipt", {})


app.operation("fulfil-order", on="checkout.*", key=lambda event: event.object["id"])(run)
app.operation("revoke-credits", on="refund.*", key=lambda event: event.object["id"])(run)
app.sender("receipt")(lambda message: None)


def made_up(prefix, length=14):
    return f"{prefix}_{''.join(random.choices(string.ascii_letters + string.digits, k=length))}"


def happen(stepper, event_type, prefix, trouble=None, **fields):
    troubles[:] = [trouble] if trouble else []
    fields = {"id": made_up(prefix, 20), "customer": made_up("cus")} | fields
    stepper.clock.sleep(random.randrange(20, 200))
    stepper.deliver(made := event(made_up("evt", 24), event_type, **fields))
    return made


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
    with ministack() as url:
        stepper = Stepper(emulator_session(url), app)
        for hour, count in enumerate(PER_HOUR):
            next_hour(stepper)
            fill_hour(stepper, count)
            if hour == 17:
                happen(stepper, "refund.created", "re", Reject("made up"), customer=None)
        next_hour(stepper)
        fill_hour(stepper, 21)
        happen(stepper, "refund.created", "re", Reject("made up"), customer=None)
        happen(stepper, "payment_method.attached", "pm")
        paid = happen(stepper, "invoice.paid", "in")
        stepper.deliver(paid)
        happen(stepper, "invoice.payment_succeeded", "in", **paid["data"]["object"])
        happen(stepper, "checkout.session.completed", "cs", TimeoutError())
        happen(stepper, "invoice.paid", "in")
        stepper.runtime = replace(
            stepper.runtime, settings=replace(stepper.settings, name="billing")
        )
        with served(stepper) as address:
            yield address


if __name__ == "__main__":
    with made_up_day() as address, chromium() as browser:
        viewport = {"width": 1200, "height": 930}
        page = browser.new_page(
            http_credentials=CREDENTIALS, viewport=viewport, device_scale_factor=1.2
        )
        page.goto(address)
        last = page.locator("tbody tr").nth(5).bounding_box()
        page.set_viewport_size(viewport | {"height": int(last["y"] + last["height"])})
        page.screenshot(path=IMAGE)
