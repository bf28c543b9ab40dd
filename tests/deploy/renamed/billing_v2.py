"""The starter app after a refactoring: its module and functions have new names."""

import os
from pathlib import Path

from stripe_inbox import App, billing

inbox = App()
balances = inbox.table("credits", partition_key="customer")
billing.track_subscriptions(inbox)


# Another worth, so that a balance shows which code has run.
@billing.grants(inbox, os.environ["OPERATION"], worth=billing.by_line(lambda line: 70))
def top_up(change, op):
    op.update(
        balances,
        Key={"customer": change.owner},
        UpdateExpression="ADD balance :n",
        ExpressionAttributeValues={":n": change.amount},
    )
    op.send("receipt", {"payment": change.payment})


@inbox.sender("receipt")
def mail(message):
    with Path(os.environ["MAILBOX"]).open("a") as mailbox:  # MiniStack's Lambdas share our disk
        print(message.key, message.body["payment"], file=mailbox)
