"""Track subscriptions, keep credits in step with payments and refunds, and send receipts."""

import logging

from stripe_inbox import App, Message, Operation, billing

CREDITS_PER_UNIT = 500

log = logging.getLogger(__name__)
log.setLevel(logging.INFO)

app = App()
credits = app.table("credits", partition_key="customer")
subscriptions = billing.track_subscriptions(app)

# Every price is worth the same here. For a price list, use billing.by_price({"price_...": 500}).
WORTH = billing.by_line(lambda line: CREDITS_PER_UNIT)


@billing.grants(app, "grant-credits", worth=WORTH)
def move_credits(change: billing.Change, op: Operation) -> None:
    """Commits once for each purchase, refund or dispute, however many events report it."""
    op.update(
        credits,
        Key={"customer": change.owner},
        UpdateExpression="ADD balance :n",
        ExpressionAttributeValues={":n": change.amount},  # negative when money goes back
    )
    if change.reason == "purchase" and change.amount > 0:
        op.send("receipt", {"payment": change.payment, "credits": change.amount})


@app.sender("receipt")
def send_receipt(message: Message) -> None:
    """Runs after the grant has committed, at least once.

    Call your mail provider here, and give it `message.key` as the idempotency key.
    """
    log.info("Receipt %s for %d credits", message.key, message.body["credits"])
