"""Customers buy rendering minutes, by subscription or as a top-up. The quota service is told."""

import os

from stripe_inbox import App, Operation, Postgres, RetryLater, billing, senders

MINUTES_BY_PRICE = {"price_starter": 600, "price_studio": 6000, "price_top_up": 100}

app = App(store=Postgres(secret="database"))
senders.http(app, "quota", url=os.environ["QUOTA_URL"], secret="quota-signing")


@billing.grants(app, "minutes", worth=billing.by_price(MINUTES_BY_PRICE))
def move_minutes(change: billing.Change, op: Operation) -> None:
    """Both writes, the message and the operation's key commit in one transaction."""
    account = op.sql.execute(
        "UPDATE accounts SET minutes_bought = minutes_bought + %s "
        "WHERE stripe_customer = %s RETURNING id",
        [change.amount, change.owner],
    ).fetchone()
    if account is None:
        raise RetryLater(60)  # the payment has overtaken the sign-up
    op.sql.execute(
        "INSERT INTO purchases (account, minutes, paid_with) VALUES (%s, %s, %s)",
        [account[0], change.amount, change.payment],
    )
    # An amount to add, not a total: messages can arrive in any order.
    op.send("quota", {"account": account[0], "minutes": change.amount})
