"""Small test-mode events, for `send` and the demo."""

import secrets
import time
from collections.abc import Callable
from typing import Any

Document = dict[str, Any]

SAMPLE_CUSTOMER = "cus_sample"
SAMPLE_PRODUCT = "prod_sample"
_MONTH = 30 * 24 * 3600
_AMOUNT = 2000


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
    fields = SAMPLES[event_type]() | {"customer": customer, "livemode": False, "metadata": {}}
    return event_around(event_type, {"object": fields})


def _list(*items: Document) -> Document:
    return {"object": "list", "data": list(items), "has_more": False}


def _invoice(status: str) -> Document:
    line = {
        "id": new_id("il"),
        "object": "line_item",
        "amount": _AMOUNT,
        "quantity": 1,
        "pricing": {"price_details": {"price": "price_sample", "product": SAMPLE_PRODUCT}},
    }
    return {
        "id": new_id("in"),
        "object": "invoice",
        "status": status,
        "billing_reason": "subscription_cycle",
        "amount_due": _AMOUNT,
        "amount_paid": _AMOUNT if status == "paid" else 0,
        "currency": "usd",
        "parent": {"subscription_details": {"subscription": "sub_sample"}},
        "lines": _list(line),
    }


def _checkout_session() -> Document:
    return {
        "id": new_id("cs_test"),
        "object": "checkout.session",
        "mode": "payment",
        "status": "complete",
        "payment_status": "paid",
        "payment_intent": new_id("pi"),
        "amount_total": _AMOUNT,
        "currency": "usd",
    }


def _subscription(status: str) -> Document:
    item = {
        "id": new_id("si"),
        "object": "subscription_item",
        "quantity": 1,
        "current_period_end": int(time.time()) + _MONTH,
        "price": {"id": "price_sample", "object": "price", "product": SAMPLE_PRODUCT},
    }
    return {"id": new_id("sub"), "object": "subscription", "status": status, "items": _list(item)}


def _refund() -> Document:
    return {
        "id": new_id("re"),
        "object": "refund",
        "status": "succeeded",
        "charge": new_id("ch"),
        "payment_intent": new_id("pi"),
        "amount": _AMOUNT,
        "currency": "usd",
    }


SAMPLES: dict[str, Callable[[], Document]] = {
    "invoice.paid": lambda: _invoice("paid"),
    "invoice.payment_failed": lambda: _invoice("open"),
    "checkout.session.completed": _checkout_session,
    "customer.subscription.created": lambda: _subscription("active"),
    "customer.subscription.updated": lambda: _subscription("active"),
    "customer.subscription.deleted": lambda: _subscription("canceled"),
    "refund.created": _refund,
}
