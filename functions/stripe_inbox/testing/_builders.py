"""Stripe objects and events for tests, in the shapes used from 2025-03-31.basil on.

An object builder takes any field as a keyword. Ids default to `in_1`, `cus_1` and so on, so that
objects built apart belong together.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any

from stripe_inbox.testing._clock import START
from stripe_inbox.testing._stripe_objects import Json, as_shown, collection_of

_API_VERSION = "2025-03-31.basil"
_CREATED = int((START - timedelta(days=1)).timestamp())
_PERIOD_END = int((START + timedelta(days=30)).timestamp())
_NUMBERS = count(1)


def event(
    type: str,
    object: Mapping[str, Any] | None = None,
    *,
    previous: Mapping[str, Any] | None = None,
    **fields: Any,
) -> Json:
    """Build an event with an id of its own, created after every event built before it.

        harness.deliver(testing.event("invoice.paid", testing.invoice()))

    Args:
        type: The event's type.
        object: The Stripe object that it is about.
        previous: Its `previous_attributes`.
        **fields: Any other field of the event, such as `id` or `created`.
    """
    number = next(_NUMBERS)
    data = {"object": as_shown(object or {})}
    if previous is not None:
        data["previous_attributes"] = dict(previous)
    return {
        "id": f"evt_test{number:06}",
        "object": "event",
        "type": type,
        "api_version": _API_VERSION,
        "created": _CREATED + number,
        "livemode": False,
        "pending_webhooks": 1,
        "request": {"id": None, "idempotency_key": None},
        "data": deepcopy(data),
    } | fields


def thin_event(
    type: str, object: Mapping[str, Any] | None = None, *, account: str | None = None, **fields: Any
) -> Json:
    """Build a thin event, which only points at its object.

    Args:
        type: The event's type.
        object: What it points at. Add that to the fake Stripe, so that it can be fetched.
        account: The connected account that it comes from.
        **fields: Any other field of the event.
    """
    number = next(_NUMBERS)
    related = object and {
        "id": object["id"],
        "type": object["object"],
        "url": f"{collection_of(object['object'])}/{object['id']}",
    }
    return {
        "id": f"evt_test{number:06}",
        "object": "v2.core.event",
        "type": type,
        "created": f"{datetime.fromtimestamp(_CREATED + number, UTC):%Y-%m-%dT%H:%M:%S}.000Z",
        "livemode": False,
        "context": account,
        "related_object": related,
    } | fields


def twin(original: Mapping[str, Any]) -> Json:
    """Copy an event under a new id, as when Stripe reports one fact twice."""
    return deepcopy(dict(original)) | {"id": f"{original['id']}_twin{next(_NUMBERS)}"}


def line(
    price: str = "price_1",
    *,
    product: str = "prod_1",
    quantity: int = 1,
    amount: int = 1000,
    **fields: Any,
) -> Json:
    """Build a line, for `lines=` of an invoice or a session, or `items=` of a subscription.

    Args:
        price: Its price's id.
        product: Its product's id.
        quantity: How many units.
        amount: What the whole line costs, not one unit, in the currency's smallest unit.
        **fields: Any other field of the line.
    """
    return {"price": price, "product": product, "quantity": quantity, "amount": amount} | fields


def invoice(
    id: str = "in_1",
    *,
    subscription: str | None = "sub_1",
    lines: Sequence[Json] | None = None,
    **fields: Any,
) -> Json:
    """Build a paid renewal invoice.

    Args:
        id: Its id.
        subscription: Its subscription's id, or None for a one-off invoice.
        lines: What was bought, each from `line()`. By default, one line of 1000.
        **fields: Any other field of the invoice.
    """
    lines = [line()] if lines is None else lines
    total = sum(each["amount"] for each in lines)
    is_paid = fields.get("status", "paid") == "paid"
    data = [
        {
            "id": f"il_{id}_{place}",
            "object": "line_item",
            "amount": each["amount"],
            "currency": fields.get("currency", "usd"),
            "pricing": {
                "type": "price_details",
                "price_details": {"price": each["price"], "product": each["product"]},
            },
            **_own_fields(each),
        }
        for place, each in enumerate(lines, 1)
    ]
    parent = {
        "type": "subscription_details",
        "subscription_details": {"subscription": subscription},
    }
    return _object("invoice", id) | {
        "customer": "cus_1",
        "customer_email": "customer@example.com",
        "status": "paid",
        "billing_reason": "subscription_cycle" if subscription else "manual",
        "parent": parent if subscription else None,
        "total": total,
        "amount_due": total,
        "amount_paid": total if is_paid else 0,
        "lines": _list(data, f"/v1/invoices/{id}/lines"),
        **fields,
    }


def invoice_payment(id: str = "inpay_1", *, payment_intent: str = "pi_1", **fields: Any) -> Json:
    """Build the object that links a payment intent, and so its refunds, to an invoice.

    Args:
        id: Its id.
        payment_intent: The payment intent's id.
        **fields: Any other field, such as `invoice`, which is `in_1` by default.
    """
    payment = {"type": "payment_intent", "payment_intent": payment_intent}
    defaults = {"invoice": "in_1", "payment": payment, "status": "paid", "amount_paid": 1000}
    return _object("invoice_payment", id) | defaults | fields


def checkout_session(
    id: str = "cs_1", *, lines: Sequence[Json] | None = None, **fields: Any
) -> Json:
    """Build the completed, paid Checkout session of a one-off purchase.

    Args:
        id: Its id.
        lines: What was bought, each from `line()`. By default, one line of 1000.
        **fields: Any other field of the session, such as `client_reference_id`.
    """
    lines = [line()] if lines is None else lines
    is_one_off = fields.get("mode", "payment") == "payment"
    is_subscription = fields.get("mode") == "subscription"
    data = [
        {
            "id": f"li_{id}_{place}",
            "object": "item",
            "amount_total": each["amount"],
            "currency": fields.get("currency", "usd"),
            "price": _price(each),
            **_own_fields(each),
        }
        for place, each in enumerate(lines, 1)
    ]
    return _object("checkout.session", id) | {
        "customer": "cus_1",
        "client_reference_id": None,
        "mode": "payment",
        "status": "complete",
        "payment_status": "paid",
        "payment_intent": "pi_1" if is_one_off else None,
        "subscription": "sub_1" if is_subscription else None,
        "invoice": "in_1" if is_subscription else None,
        "amount_total": sum(each["amount"] for each in lines),
        "line_items": _list(data, f"/v1/checkout/sessions/{id}/line_items"),
        **fields,
    }


def subscription(
    id: str = "sub_1",
    *,
    items: Sequence[Json] | None = None,
    current_period_end: int = _PERIOD_END,
    **fields: Any,
) -> Json:
    """Build an active subscription.

    Args:
        id: Its id.
        items: What it holds, each from `line()`. By default, one item.
        current_period_end: When each item's period ends, in Unix seconds.
        **fields: Any other field of the subscription, such as `status`.
    """
    data = [
        {
            "id": f"si_{id}_{place}",
            "object": "subscription_item",
            "subscription": id,
            "price": _price(each),
            "current_period_end": current_period_end,
            **_own_fields(each),
        }
        for place, each in enumerate([line()] if items is None else items, 1)
    ]
    return _object("subscription", id) | {
        "customer": "cus_1",
        "status": "active",
        "cancel_at_period_end": False,
        "items": _list(data, f"/v1/subscription_items?subscription={id}"),
        **fields,
    }


def charge(id: str = "ch_1", **fields: Any) -> Json:
    """Build a charge of 1000 cents that succeeded. Any keyword sets the field of that name."""
    defaults = {"customer": "cus_1", "payment_intent": "pi_1", "amount": 1000, "amount_refunded": 0}
    return _object("charge", id) | defaults | {"status": "succeeded", "paid": True} | fields


def refund(id: str = "re_1", **fields: Any) -> Json:
    """Build a refund of 1000 that succeeded. Any keyword sets the field of that name."""
    defaults = {"charge": "ch_1", "payment_intent": "pi_1", "amount": 1000, "status": "succeeded"}
    return _object("refund", id) | defaults | fields


def dispute(id: str = "du_1", **fields: Any) -> Json:
    """Build a newly opened dispute of 1000. Any keyword sets the field of that name.

    Like Stripe's, it names no customer.
    """
    defaults = {"charge": "ch_1", "payment_intent": "pi_1", "amount": 1000, "reason": "fraudulent"}
    return _object("dispute", id) | defaults | {"status": "needs_response"} | fields


def credit_note(
    id: str = "cn_1",
    *,
    amount: int = 1000,
    lines: Mapping[str, int] | None = None,
    refund: str | None = None,
    **fields: Any,
) -> Json:
    """Build a credit note that was issued for a paid invoice.

    Args:
        id: Its id.
        amount: What its one custom line credits, if `lines` is not given.
        lines: What it credits of each invoice line, by the line's id, before discounts and tax.
        refund: The id of the refund that paid it out. Without one, the money went to the customer's
            balance.
        **fields: Any other field of the credit note.
    """
    credited: Sequence[tuple[str | None, int]] = list(lines.items()) if lines else [(None, amount)]
    data = [
        {
            "id": f"cnli_{id}_{place}",
            "object": "credit_note_line_item",
            "amount": part,
            "discount_amount": 0,
            "type": "invoice_line_item" if line_id else "custom_line_item",
            **({"invoice_line_item": line_id} if line_id else {}),
        }
        for place, (line_id, part) in enumerate(credited, 1)
    ]
    subtotal = sum(part for _, part in credited)
    total = fields.get("total", subtotal)
    is_before_payment = fields.get("type") == "pre_payment"
    return _object("credit_note", id) | {
        "customer": "cus_1",
        "invoice": "in_1",
        "status": "issued",
        "type": "post_payment",
        "amount": total,
        "subtotal": subtotal,
        "total": total,
        "pre_payment_amount": total if is_before_payment else 0,
        "post_payment_amount": 0 if is_before_payment else total,
        "refunds": [{"refund": refund, "amount_refunded": total}] if refund else [],
        "customer_balance_transaction": None if refund or is_before_payment else f"cbtxn_{id}",
        "out_of_band_amount": None,
        "voided_at": None,
        "lines": _list(data, f"/v1/credit_notes/{id}/lines"),
        **fields,
    }


def _object(kind: str, object_id: str) -> Json:
    return {"id": object_id, "object": kind, "created": _CREATED, "currency": "usd", "metadata": {}}


def _list(data: list[Json], url: str) -> Json:
    return {"object": "list", "data": data, "has_more": False, "url": url}


def _price(bought: Json) -> Json:
    return {"id": bought["price"], "object": "price", "product": bought["product"]}


def _own_fields(bought: Json) -> Json:
    return {name: v for name, v in bought.items() if name not in ("price", "product", "amount")}
