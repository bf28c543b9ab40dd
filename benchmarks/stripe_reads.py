"""How many requests to Stripe each kind of fact costs the README's app, over all of its events.

    python -m benchmarks.stripe_reads

These are counts, not timings, so they come from the test kit's pipeline and its fake Stripe.
"""

from collections.abc import Callable
from typing import Any

from stripe_inbox import App, Operation, billing, testing
from tests.support.payments import BASIL, WORTH, Payments, prorated

Events = list[dict[str, Any]]
# What has happened before, and then the events of the fact that is counted.
History = tuple[Events, Events]

AT_MOST = {
    "renewal_naming_its_owner": 0,
    "renewal_with_owner_on_session": 2,
    "refund": 6,
    "dispute": 6,
    "invoice_with_250_prorations": 9,
}


def readme_app() -> App:
    app = App(owner=lambda event: billing.reference(event, "user_id"))
    credits = app.table("credits", partition_key="user")

    @billing.grants(app, "credits", worth=billing.by_price(WORTH))
    def move_credits(change: billing.Change, op: Operation) -> None:
        op.update(
            credits,
            Key={"user": change.owner},
            UpdateExpression="ADD balance :n",
            ExpressionAttributeValues={":n": change.amount},
        )

    return app


def renewal_naming_its_owner(payments: Payments) -> History:
    first = payments.subscribe(metadata={"user_id": "u_1"})
    return first.events, payments.invoice(of=first).events


def renewal_with_owner_on_session(payments: Payments) -> History:
    first = payments.subscribe(owner="u_1")
    return first.events, payments.invoice(of=first).events


def refund(payments: Payments) -> History:
    first = payments.subscribe(owner="u_1")
    renewal = payments.invoice(of=first)
    made = payments.refund(renewal, status="pending")
    events = made.events + payments.change(made, "succeeded").events
    charge = payments.stripe.add(renewal.charge | {"amount_refunded": renewal.amount})
    events.append(testing.event("charge.refunded", charge, api_version=payments.version))
    return first.events + renewal.events, events


def dispute(payments: Payments) -> History:
    first = payments.subscribe(owner="u_1")
    renewal = payments.invoice(of=first)
    lost = payments.dispute(renewal, status="lost")
    withdrawn = lost.events[0] | {"id": "evt_withdrawn", "type": "charge.dispute.funds_withdrawn"}
    return first.events + renewal.events, [lost.events[0], withdrawn, *lost.events[1:]]


def invoice_with_250_prorations(payments: Payments) -> History:
    first = payments.subscribe(owner="u_1")
    lines = [prorated("price_pro", 40) for _ in range(250)]
    return first.events, payments.invoice(*lines, of=first, reason="subscription_update").events


FACTS: dict[str, Callable[[Payments], History]] = {
    history.__name__: history
    for history in (
        renewal_naming_its_owner,
        renewal_with_owner_on_session,
        refund,
        dispute,
        invoice_with_250_prorations,
    )
}


def requests_for(fact: str, version: str = BASIL) -> list[str]:
    """The path of each request that the fact's events cause."""
    with testing.Harness(readme_app()) as harness:
        before, events = FACTS[fact](Payments(harness.stripe, version=version))
        for event in before:
            harness.deliver(event)
        held = harness.items("credits")
        harness.stripe.requests.clear()
        rows = [harness.deliver(event) for event in events]
        is_finished = all(row.state in ("processed", "ignored") for row in rows)
        if not is_finished or harness.items("credits") == held:
            raise RuntimeError(f"{fact} did not take effect, so its count would mean nothing.")
        return [request.path for request in harness.stripe.requests]


def counts() -> dict[str, int]:
    return {fact: len(requests_for(fact)) for fact in FACTS}


def main() -> None:
    for fact, count in counts().items():
        most = AT_MOST[fact]
        print(f"{fact:32} {count:4}   target {most:<3} {'met' if count <= most else 'MISSED'}")


if __name__ == "__main__":
    main()
