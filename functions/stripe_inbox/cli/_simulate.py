"""`stripe-inbox simulate`: one step of a customer's life, in the account of `dev --fake-stripe`."""

import json
import os
import time
from enum import StrEnum
from typing import Annotated, Any

import typer

from stripe_inbox._dev.emulator import is_loopback
from stripe_inbox._dev.runner import DEV_STACK
from stripe_inbox._inbox.row import Row, State
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._output import counted, note, print_json, print_table, say, status
from stripe_inbox.cli._send import deliver, signing_secret_of
from stripe_inbox.cli._simulator import SIMULATE_PATH, price_named
from stripe_inbox.cli._target import Target, find_target
from stripe_inbox.errors import ConfigurationError, StripeInboxError

app = typer.Typer(
    name="simulate",
    help="Buy, subscribe, renew or refund in the account of `dev --fake-stripe`.",
    no_args_is_help=True,
)

_SECONDS_FOR_HANDLERS = 15


class PaidBy(StrEnum):
    CARD = "card"
    DECLINED = "declined"
    DEBIT = "debit"


class BillAt(StrEnum):
    NOW = "now"
    WITH_RENEWAL = "with-renewal"
    NEVER = "never"


class Interval(StrEnum):
    MONTH = "month"
    YEAR = "year"


class DisputeOutcome(StrEnum):
    LOST = "lost"
    WON = "won"


Id = Annotated[str | None, typer.Argument(metavar="[ID]", show_default="the latest")]
Price = Annotated[str, typer.Argument(help="A lookup key or an id. A new one is made.")]
Quantity = Annotated[int, typer.Option(min=1, help="Units, or seats.")]
AmountOption = Annotated[
    int | None,
    typer.Option(min=1, show_default="all", help="In the currency's smallest unit."),
]
OwnerOption = Annotated[str | None, typer.Option(help="The session's `client_reference_id`.")]
Customer = Annotated[
    str | None, typer.Option(metavar="ID", show_default="the owner's, or cus_1", help="Who pays.")
]
Pairs = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="May be repeated.")]
PaymentOption = Annotated[PaidBy, typer.Option(help="A debit waits for `pay` or `fail-debit`.")]
Lose = Annotated[bool, typer.Option("--lose-webhooks", help="List the events, but send none.")]


@app.command()
def buy(
    price: Price = "pack",
    quantity: Quantity = 1,
    amount: Annotated[
        int | None, typer.Option(min=1, help="What the customer chose, as for the price `custom`.")
    ] = None,
    invoice: Annotated[bool, typer.Option("--invoice", help="Make an invoice too.")] = False,
    owner: OwnerOption = None,
    metadata: Pairs = None,
    customer: Customer = None,
    payment: PaymentOption = PaidBy.CARD,
    lose: Lose = False,
    as_json: options.Json = False,
) -> None:
    """Buy a one-time price through Checkout."""
    buyer = {"owner": owner, "metadata": _pairs(metadata), "customer": customer}
    bought = {"price": price, "quantity": quantity, "amount": amount, "invoice": invoice}
    _take("buy", lose, as_json, payment=payment, **buyer, **bought)


@app.command()
def top_up(
    amount: Annotated[int, typer.Argument(min=1)] = 1000,
    metadata: Pairs = None,
    customer: Customer = None,
    payment: PaymentOption = PaidBy.CARD,
    lose: Lose = False,
    as_json: options.Json = False,
) -> None:
    """Charge a saved card, with no session and no invoice."""
    buyer = {"metadata": _pairs(metadata), "customer": customer}
    _take("top_up", lose, as_json, amount=amount, payment=payment, **buyer)


@app.command()
def subscribe(
    price: Price = "basic",
    quantity: Quantity = 1,
    trial_days: Annotated[int, typer.Option(min=0, help="Days before the first charge.")] = 0,
    owner: OwnerOption = None,
    metadata: Pairs = None,
    customer: Customer = None,
    payment: PaymentOption = PaidBy.CARD,
    lose: Lose = False,
    as_json: options.Json = False,
) -> None:
    """Subscribe through Checkout."""
    buyer = {"owner": owner, "metadata": _pairs(metadata), "customer": customer}
    plan = {"price": price, "quantity": quantity, "trial_days": trial_days}
    _take("subscribe", lose, as_json, payment=payment, **buyer, **plan)


@app.command()
def renew(
    id: Id = None,
    payment: PaymentOption = PaidBy.CARD,
    lose: Lose = False,
    as_json: options.Json = False,
) -> None:
    """Go to the end of a subscription's period or trial, and bill the next."""
    _take("renew", lose, as_json, subscription=id, payment=payment)


@app.command()
def change_plan(
    price: Annotated[str | None, typer.Argument(help="Leave it out to keep the price.")] = None,
    subscription: Annotated[
        str | None, typer.Option(metavar="ID", show_default="the latest")
    ] = None,
    quantity: Annotated[int | None, typer.Option(min=1, help="The new number of seats.")] = None,
    bill: Annotated[BillAt, typer.Option(help="When the proration is invoiced.")] = BillAt.NOW,
    payment: PaymentOption = PaidBy.CARD,
    lose: Lose = False,
    as_json: options.Json = False,
) -> None:
    """Change a subscription's price or seats."""
    if price and price.startswith("sub_"):
        raise ConfigurationError(
            f"Name the new price, as in: change-plan pro --subscription {price}"
        )
    plan = {"price": price, "quantity": quantity, "bill": bill.replace("-", "_")}
    _take("change_plan", lose, as_json, subscription=subscription, payment=payment, **plan)


@app.command()
def cancel(
    id: Id = None,
    prorate: Annotated[bool, typer.Option("--prorate", help="Credit the unused time.")] = False,
    at_period_end: Annotated[bool, typer.Option("--at-period-end", help="Not at once.")] = False,
    lose: Lose = False,
    as_json: options.Json = False,
) -> None:
    """Cancel a subscription."""
    _take("cancel", lose, as_json, subscription=id, prorate=prorate, at_period_end=at_period_end)


@app.command()
def refund(
    id: Id = None, amount: AmountOption = None, lose: Lose = False, as_json: options.Json = False
) -> None:
    """Refund a payment, or the latest one of a subscription or a customer."""
    _take("refund", lose, as_json, purchase=id, amount=amount)


@app.command()
def dispute(
    id: Id = None,
    amount: AmountOption = None,
    outcome: Annotated[DisputeOutcome | None, typer.Option(help="Close it at once.")] = None,
    lose: Lose = False,
    as_json: options.Json = False,
) -> None:
    """Dispute a payment."""
    _take("dispute", lose, as_json, purchase=id, amount=amount, outcome=outcome)


@app.command()
def close_dispute(
    outcome: DisputeOutcome, id: Id = None, lose: Lose = False, as_json: options.Json = False
) -> None:
    """Lose or win a dispute that is open."""
    _take("close_dispute", lose, as_json, dispute=id, outcome=outcome)


@app.command()
def credit_note(
    id: Id = None,
    amount: AmountOption = None,
    refund: Annotated[bool, typer.Option("--refund", help="Pay it back to the card.")] = False,
    lose: Lose = False,
    as_json: options.Json = False,
) -> None:
    """Credit a paid invoice, by default to the customer's balance."""
    _take("credit_note", lose, as_json, invoice=id, amount=amount, refund=refund)


@app.command()
def pay(id: Id = None, lose: Lose = False, as_json: options.Json = False) -> None:
    """Let a bank debit arrive, or pay what was declined."""
    _take("pay", lose, as_json, purchase=id)


@app.command()
def fail_debit(id: Id = None, lose: Lose = False, as_json: options.Json = False) -> None:
    """Let a bank debit fail."""
    _take("fail_debit", lose, as_json, purchase=id)


@app.command()
def advance(
    days: Annotated[int, typer.Option(min=0)] = 0,
    months: Annotated[int, typer.Option(min=0)] = 0,
    lose: Lose = False,
    as_json: options.Json = False,
) -> None:
    """Move the account's billing periods on, with every renewal that falls due."""
    if not days and not months:
        raise ConfigurationError("Say how far, as in --days 15 or --months 1.")
    _take("advance", lose, as_json, days=days, months=months)


@app.command()
def price(
    name: Annotated[str, typer.Argument(help="A lookup key, or an id that starts with `price_`.")],
    amount: Annotated[
        int | None, typer.Argument(min=0, show_default="the customer chooses")
    ] = None,
    interval: Annotated[Interval | None, typer.Option(show_default="one time")] = None,
    currency: str = "usd",
    metadata: Pairs = None,
    product: Annotated[str | None, typer.Option(metavar="ID", help="A new one is made.")] = None,
    product_metadata: Pairs = None,
    as_json: options.Json = False,
) -> None:
    """Make a price. A lookup key that is in use moves to it."""
    cost = {"amount": amount, "interval": interval, "currency": currency}
    about = {"metadata": _pairs(metadata), "product_metadata": _pairs(product_metadata)}
    _take("price", False, as_json, product=product, **price_named(name), **cost, **about)


@app.command()
def customer(
    id: Annotated[str | None, typer.Argument(metavar="[ID]", show_default="a new one")] = None,
    metadata: Pairs = None,
    as_json: options.Json = False,
) -> None:
    """Make a customer, or set its metadata."""
    _take("customer", False, as_json, id=id, metadata=_pairs(metadata))


def _pairs(given: list[str] | None) -> dict[str, str]:
    parts = [each.partition("=") for each in given or []]
    if not all(name and equals for name, equals, _ in parts):
        raise ConfigurationError("Write metadata as NAME=VALUE, as in --metadata user_id=42.")
    return {name: value for name, _, value in parts}


def _take(step: str, lose: bool, as_json: bool, /, **arguments: Any) -> None:
    target = _dev_inbox()
    url = target.deployment.webhook_url.removesuffix("/webhook") + SIMULATE_PATH
    body = json.dumps({"step": step, "arguments": arguments, "lose_webhooks": lose}).encode()
    reply = deliver(url, body, signing_secret_of(target))
    if reply.status == 404:
        raise ConfigurationError("This `dev` has no fake Stripe. Start it with --fake-stripe.")
    if reply.status != 200:
        raise StripeInboxError(reply.body.get("message", "See the log of `stripe-inbox dev`."))
    rows = {} if lose else _once_handled(target, [each["id"] for each in reply.body["events"]])
    for event in reply.body["events"]:
        event["state"] = rows[event["id"]].state.value if event["id"] in rows else "lost"
    if as_json:
        print_json(reply.body)
    else:
        _print(reply.body, lose=lose)


def _dev_inbox() -> Target:
    """Find the inbox of `dev`, and refuse unless AWS_ENDPOINT_URL is on this machine.

    Without `dev`'s variables, the look-up would go to the user's real AWS account.
    """
    if not is_loopback(os.environ.get("AWS_ENDPOINT_URL", "")):
        raise ConfigurationError(
            "Start `stripe-inbox dev --fake-stripe`, and paste here the `export` line it prints."
        )
    return find_target(DEV_STACK)


def _once_handled(target: Target, ids: list[str]) -> dict[str, Row]:
    """Wait for each event's first attempt, so that the next command sees its effect."""
    deadline = time.monotonic() + _SECONDS_FOR_HANDLERS
    while True:
        rows = target.runtime.reader.summaries(ids)
        is_busy = any(row.state.is_open and row.state is not State.RETRYING for row in rows)
        if not is_busy or time.monotonic() > deadline:
            return {row.id: row for row in rows}
        time.sleep(0.1)


def _print(answer: dict[str, Any], *, lose: bool) -> None:
    if made := answer["new_price"]:
        every = f" a {made['recurring']['interval']}" if made["recurring"] else ""
        cost = made["unit_amount"] or "what the customer chooses"
        note(f"Made {made['id']}, at {cost}{every}. `stripe-inbox simulate price` makes others.")
    if subject := answer["object"]:
        facts = [subject["id"], subject.get("status")]
        facts += [f"of {subject['customer']}"] if subject.get("customer") else []
        say(" ".join(filter(None, facts)))
    if answer["billing_date"] > time.strftime("%Y-%m-%d", time.gmtime()):
        say(f"For billing, it is now {answer['billing_date']}.")
    events = answer["events"]
    if lose:
        say(f"{counted(len(events), 'event')} lost. Try `stripe-inbox verify`, then `reconcile`.")
        return
    if not events:
        return
    if taken := [each for each in events if each["state"] != State.IGNORED]:
        print_table(
            ("Event", "Type", "Object", "State"),
            ((each["id"], each["type"], each["object"], status(each["state"])) for each in taken),
        )
    say(f"{counted(len(events), 'event')} sent, of which your app takes {len(taken)}.")
