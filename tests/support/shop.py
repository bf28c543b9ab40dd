"""A small app whose every effect can be counted, and events for it."""

from stripe_inbox import App


def event(event_id="evt_1", event_type="invoice.paid", **fields):
    invoice = {"id": "in_1", "object": "invoice", "customer": "cus_1"} | fields
    return {
        "id": event_id,
        "object": "event",
        "type": event_type,
        "created": 1_700_000_000,
        "livemode": False,
        "data": {"object": invoice},
    }


class Shop:
    """Grants 500 credits per key, and sends one receipt for each grant."""

    def __init__(self, on="invoice.paid", key=lambda event: event.object["id"], **options):
        self.app = App()
        self.credits = self.app.table("credits", partition_key="customer")
        self.runs = []  # the idempotency key that each run of the handler saw
        self.receipts = []  # the key of each message that left
        self.during = []  # what happens inside the next runs: an exception, or a call
        self.app.operation("grant", on=on, key=key, **options)(self.grant)
        self.app.sender("receipt")(lambda message: self.receipts.append(message.key))

    def grant(self, event, op):
        self.runs.append(op.idempotency_key)
        op.update(
            self.credits,
            Key={"customer": event.customer},
            UpdateExpression="ADD balance :n",
            ExpressionAttributeValues={":n": 500},
        )
        op.send("receipt", {"object": event.object.get("id")})
        if self.during:
            happening = self.during.pop(0)
            if isinstance(happening, BaseException):
                raise happening
            happening()
        return {"credits": 500}


def balances(stepper):
    return {item["customer"]: item["balance"] for item in stepper.items("credits")}
