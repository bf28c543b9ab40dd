"""How a payment's objects point at each other: session, invoice and payment intent."""

from itertools import islice
from typing import Any

from stripe_inbox._clients.stripe import Json, StripeGateway, segment
from stripe_inbox._core.envelope import dig, id_of
from stripe_inbox._core.facts import subscription_of

_SESSIONS, _INVOICE_PAYMENTS = "/v1/checkout/sessions", "/v1/invoice_payments"


def invoice_paid_by(stripe: StripeGateway, payment_intent: str) -> str | None:
    paid_with = {"type": "payment_intent", "payment_intent": payment_intent}
    links = stripe.list(_INVOICE_PAYMENTS, payment=paid_with)
    return next((id_of(each.get("invoice")) for each in links if _stands(each)), None)


def session_with(stripe: StripeGateway, **link: str) -> Json | None:
    """The Checkout session of a `payment_intent=`, of a `subscription=`, or by any other filter."""
    return _first(stripe, _SESSIONS, **link) or None


def session_of_invoice(stripe: StripeGateway, invoice: Json) -> Json | None:
    """The session that this invoice was made for. A renewal has none."""
    if subscription := subscription_of(invoice):
        is_first = invoice.get("billing_reason") == "subscription_create"
        return session_with(stripe, subscription=subscription) if is_first else None
    if customer := id_of(invoice.get("customer")):  # a session of zero has no payment intent
        for session in islice(stripe.list(_SESSIONS, customer=customer), 100):
            if id_of(session.get("invoice")) == invoice["id"]:
                return session
    payment_intent = payment_intent_of(stripe, invoice)
    return session_with(stripe, payment_intent=payment_intent) if payment_intent else None


def payment_intent_of(stripe: StripeGateway, invoice: Json) -> str | None:
    if "payment_intent" in invoice:  # before 2025-03-31.basil
        return id_of(invoice["payment_intent"])
    paid = _first(stripe, _INVOICE_PAYMENTS, invoice=invoice["id"], status="paid")
    return id_of(dig(paid, "payment", "payment_intent"))


def fetch(stripe: StripeGateway, kind: str, object_id: str, **parameters: Any) -> Json:
    return stripe.get(f"/v1/{kind.replace('.', '/')}s/{segment(object_id)}", **parameters)


def _stands(invoice_payment: Json) -> bool:
    """A payment intent that was taken off an invoice may have paid for something else since."""
    return invoice_payment.get("status") != "canceled"


def _first(stripe: StripeGateway, path: str, **filters: Any) -> Json:
    return next(stripe.list(path, limit=1, **filters), {})
