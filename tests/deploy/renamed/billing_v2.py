"""The starter app after a refactoring: its module and functions have new names."""

import os
from pathlib import Path

from stripe_inbox import App, billing

inbox = App()
balances = inbox.table("credits", partition_key="customer")
billing.track_subscriptions(inbox)


@inbox.operation(os.environ["OPERATION"], on=billing.invoice_paid())
def top_up(event, op):
    op.update(
        balances,
        Key={"customer": event.customer},
        UpdateExpression="ADD balance :n",
        ExpressionAttributeValues={":n": 70},  # so that a balance shows which code has run
    )
    op.send("receipt", {"invoice": event.object["id"]})


@inbox.sender("receipt")
def mail(message):
    with Path(os.environ["MAILBOX"]).open("a") as mailbox:  # MiniStack's Lambdas share our disk
        print(message.key, message.body["invoice"], file=mailbox)
