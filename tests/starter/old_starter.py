"""The starter of release 0.2.0, which gave 500 credits for each invoice."""

import logging

from stripe_inbox import App, Event, Message, Operation, billing

CREDITS_PER_INVOICE = 500

log = logging.getLogger(__name__)
log.setLevel(logging.INFO)

app = App()
credits = app.table("credits", partition_key="customer")
subscriptions = billing.track_subscriptions(app)


def brought_money(event: Event) -> bool:
    """Stripe also calls an invoice of zero paid, such as a trial's first."""
    invoice = event.object
    paid_elsewhere = invoice.get("paid_out_of_band") or invoice.get("amount_paid_off_stripe")
    return invoice.get("amount_paid") != 0 or bool(paid_elsewhere)


@app.operation("grant-credits", on=billing.invoice_paid(), when=brought_money, fulfils=True)
def grant_credits(event: Event, op: Operation) -> dict[str, int]:
    """Commits once for each invoice, however many events report it."""
    op.update(
        credits,
        Key={"customer": event.customer},
        UpdateExpression="ADD balance :n",
        ExpressionAttributeValues={":n": CREDITS_PER_INVOICE},
    )
    op.send("receipt", {"invoice": event.object["id"], "credits": CREDITS_PER_INVOICE})
    return {"credits": CREDITS_PER_INVOICE}


@app.sender("receipt")
def send_receipt(message: Message) -> None:
    """Runs after the grant has committed, at least once.

    Call your mail provider here, and give it `message.key` as the idempotency key.
    """
    log.info("Receipt %s for invoice %r", message.key, message.body["invoice"])
