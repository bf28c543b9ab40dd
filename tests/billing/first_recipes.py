"""The credit recipes of the first release's manual, as an app that is to move to `grants`."""

from stripe_inbox import App, Event, Operation, Skip, billing

app = App()
credits = app.table("credits", partition_key="customer")


def add_credits(op: Operation, customer: str | None, amount: int) -> None:
    op.update(
        credits,
        Key={"customer": customer},
        UpdateExpression="ADD balance :n",
        ExpressionAttributeValues={":n": amount},
    )


CREDITS_BY_PRICE = {"price_basic": 500, "price_pro": 2000}


@app.operation(
    "grant-credits",
    on=billing.invoice_paid(reasons=["subscription_create", "subscription_cycle"]),
)
def grant_credits(event: Event, op: Operation) -> dict[str, int]:
    # A renewal also settles last period's plan changes. A first invoice may be all proration.
    is_renewal = event.object["billing_reason"] == "subscription_cycle"
    amount = sum(
        CREDITS_BY_PRICE.get(billing.price_of(line), 0) * (line["quantity"] or 0)
        for line in billing.lines(event)
        if not (is_renewal and billing.is_proration(line))
    )
    if not amount:
        raise Skip("No line of this invoice brings credits.")
    add_credits(op, event.customer, amount)
    return {"credits": amount}


@app.operation("buy-credits", on=billing.checkout_paid(mode="payment"))
def buy_credits(event: Event, op: Operation) -> None:
    add_credits(op, event.customer, event.object["amount_total"])


@app.operation(
    "first-payment-bonus",
    on=billing.invoice_paid(),
    when=lambda event: event.object["amount_paid"] > 0,
    key=lambda event: event.customer,
)
def first_payment_bonus(event: Event, op: Operation) -> None:
    add_credits(op, event.customer, 100)


clawbacks = app.table("clawbacks", partition_key="id")


def settle(event: Event, op: Operation, *, owed: int) -> None:
    payment = billing.payment(event)
    if payment.subscription or not payment.checkout_session:
        raise Skip("Not a one-off purchase.")
    key = {"id": event.object["id"]}
    last = op.get(clawbacks, Key=key) or {"taken": 0, "as_of": 0}
    # Within one second, the reversal is the later event.
    if event.created < last["as_of"] or (event.created == last["as_of"] and owed):
        raise Skip("A later event has settled this.")
    op.put(clawbacks, Item=key | {"taken": owed, "as_of": event.created})
    if owed != last["taken"]:
        add_credits(op, payment.customer, last["taken"] - owed)


@app.operation("take-back-refund", on=billing.refund_succeeded())
def take_back_refund(event: Event, op: Operation) -> None:
    settle(event, op, owed=event.object["amount"])


@app.operation("undo-failed-refund", on=billing.refund_failed())
def undo_failed_refund(event: Event, op: Operation) -> None:
    settle(event, op, owed=0)


@app.operation(
    "settle-dispute",
    on="charge.dispute.*",
    when=lambda event: event.object["status"] in ("lost", "won"),
    key=lambda event: (event.object["id"], event.object["status"], event.created),
)
def settle_dispute(event: Event, op: Operation) -> None:
    settle(event, op, owed=event.object["amount"] if event.object["status"] == "lost" else 0)
