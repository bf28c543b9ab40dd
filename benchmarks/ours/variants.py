"""Other kinds of work, to price them and to time a retry."""

from crediting import grant_credits

from stripe_inbox import App, Event, Operation, billing

ignoring, by_object, sending, granting, failing_once = apps = [App() for _ in range(5)]
for each in apps:
    credits = each.table("credits", partition_key="customer")

ignoring.operation("grant-credits", on="payout.paid", key=lambda event: event.id)(grant_credits)
by_object.operation("grant-credits", on="*", key=lambda event: event.object["id"])(grant_credits)


@sending.operation("grant-credits", on="*", key=lambda event: event.id)
def grant_and_send(event: Event, op: Operation) -> dict[str, int]:
    op.send("receipt", {"object": event.object["id"], "credits": 1})
    return grant_credits(event, op)


sending.sender("receipt")(lambda message: None)


@billing.grants(granting, "credits", worth=lambda event: 1)
def move(change: billing.Change, op: Operation) -> None:
    grant_credits(change.event, op)


_failed: set[str] = set()


@failing_once.operation("grant-credits", on="*", key=lambda event: event.id)
def fail_once(event: Event, op: Operation) -> dict[str, int]:
    if event.id not in _failed:
        _failed.add(event.id)
        raise ConnectionError
    return grant_credits(event, op)
