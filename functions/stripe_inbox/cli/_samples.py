"""Small test-mode events, for `send` and the demo."""

import secrets
import time
from typing import Any

from stripe_inbox.testing import _builders as build
from stripe_inbox.testing._stripe_objects import as_shown

Document = dict[str, Any]

SAMPLE_CUSTOMER = "cus_sample"
SAMPLE_PRODUCT = "prod_sample"
_MONTH = 30 * 24 * 3600
_AMOUNT = 2000
SAMPLES = {  # each type, and the status of its object
    "invoice.paid": "paid",
    "invoice.payment_failed": "open",
    "checkout.session.completed": "complete",
    "customer.subscription.created": "active",
    "customer.subscription.updated": "active",
    "customer.subscription.deleted": "canceled",
    "refund.created": "succeeded",
}


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def event_around(event_type: str, data: Document) -> Document:
    return {
        "id": new_id("evt"),
        "object": "event",
        "type": event_type,
        "created": int(time.time()),
        "livemode": data["object"].get("livemode") is True,
        "data": data,
    }


def sample(event_type: str, customer: str = SAMPLE_CUSTOMER) -> Document:
    """A new event about a new object."""
    now, status = int(time.time()), SAMPLES[event_type]
    lines = [build.line("price_sample", product=SAMPLE_PRODUCT, amount=_AMOUNT)]
    payment: Document = {"payment_intent": new_id("pi")}
    match event_type.partition(".")[0]:
        case "invoice":
            made = build.invoice(
                new_id("in"), subscription="sub_sample", lines=lines, status=status
            )
        case "checkout":
            made = build.checkout_session(new_id("cs_test"), lines=lines, **payment)
        case "customer":
            made = build.subscription(new_id("sub"), items=lines, current_period_end=now + _MONTH)
        case _:
            made = build.refund(new_id("re"), charge=new_id("ch"), amount=_AMOUNT, **payment)
    made |= {"status": status, "customer": customer, "created": now, "livemode": False}
    return event_around(event_type, {"object": as_shown(made)})
