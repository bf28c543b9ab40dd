"""Customers buy rendering minutes, by subscription or as a top-up. The quota service is told."""

import os
from fractions import Fraction

from stripe_inbox import App, Event, Operation, Postgres, Reject, RetryLater, billing, senders

MINUTES_BY_PRICE = {"price_starter": 600, "price_studio": 6000, "price_top_up": 100}

app = App(store=Postgres(secret="database"))
senders.http(app, "quota", url=os.environ["QUOTA_URL"], secret="quota-signing")


def brought_money(event: Event) -> bool:
    """Stripe also calls an invoice of zero paid, such as a trial's first."""
    return bool(event.object["amount_paid"] or event.object.get("amount_paid_off_stripe"))


@app.operation("grant-plan-minutes", on=billing.invoice_paid(), when=brought_money)
def grant_plan_minutes(event: Event, op: Operation) -> dict[str, int]:
    return grant(event, op)


# A session that has an invoice is left out, since the invoice grants the minutes.
@app.operation(
    "grant-top-up",
    on=billing.checkout_paid(mode="payment"),
    when=lambda event: not event.object.get("invoice"),
)
def grant_top_up(event: Event, op: Operation) -> dict[str, int]:
    return grant(event, op)


def grant(event: Event, op: Operation) -> dict[str, int]:
    """Both writes, the message and the operation's key commit in one transaction."""
    if event.customer is None:
        raise Reject("The payment has no customer. Pass customer= when you create the session.")
    minutes = minutes_in(event)
    account = op.sql.execute(
        "UPDATE accounts SET minutes_bought = minutes_bought + %s "
        "WHERE stripe_customer = %s RETURNING id",
        [minutes, event.customer],
    ).fetchone()
    if account is None:
        raise RetryLater(60)  # the payment has overtaken the sign-up
    op.sql.execute(
        "INSERT INTO purchases (account, minutes, paid_with) VALUES (%s, %s, %s)",
        [account[0], minutes, event.object["id"]],
    )
    # An amount to add, not a total: messages can arrive in any order.
    op.send("quota", {"account": account[0], "minutes": minutes})
    return {"minutes": minutes}


def minutes_in(event: Event) -> int:
    minutes = Fraction()
    for line in billing.lines(event):
        price = billing.price_of(line)
        if price not in MINUTES_BY_PRICE:
            raise Reject(f"Add {price} to MINUTES_BY_PRICE, then replay this event.")
        minutes += MINUTES_BY_PRICE[price] * units_in(event, line, price)
    return round(minutes)


def units_in(event: Event, line: dict, price: str) -> Fraction:
    """A change of plan bills a share of the new price, and gives back a share of the old."""
    if not billing.is_proration(line):
        return Fraction(line["quantity"])
    unit_amount = event.api.get(f"/v1/prices/{price}")["unit_amount"]
    return Fraction(line["amount"], unit_amount) if unit_amount else Fraction()
