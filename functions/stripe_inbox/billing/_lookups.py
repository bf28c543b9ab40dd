"""What an event leaves out: the rest of its lines, and the purchase behind a refund."""

from functools import cached_property
from typing import Any

from stripe_inbox._app.event import Event, segment
from stripe_inbox._core.envelope import dig, id_of, objects_in
from stripe_inbox.errors import ConfigurationError, StripeRequestError

_LINES = {  # kind -> its collection, and the field that lists its lines
    "invoice": ("invoices", "lines"),
    "credit_note": ("credit_notes", "lines"),
    "checkout.session": ("checkout/sessions", "line_items"),
}


def lines(event: Event) -> list[dict[str, Any]]:
    """Every line of an invoice, credit note or Checkout session, in the event's API version."""
    subject = event.object or event.fetch()
    if subject.get("object") not in _LINES:
        raise ConfigurationError(
            f"billing.lines reads an invoice, a credit note or a Checkout session, and {event.type}"
            " holds none. Narrow the operation's on=."
        )
    collection, field = _LINES[subject["object"]]
    if isinstance(embedded := subject.get(field), dict) and not embedded.get("has_more"):
        return objects_in(embedded)
    subject_id = id_of(subject)
    if subject_id is None or event.type == "invoice.upcoming":
        raise StripeRequestError(
            f"This {event.type} event lacks some lines, and Stripe has no stored object to list "
            "them from. Preview the invoice with event.stripe."
        )
    path = f"/v1/{collection}/{segment(subject_id)}/{field}"
    return list(event.api.at_version(event.api_version).list(path))


def price_of(line: dict[str, Any]) -> str | None:
    """The id of a line's price, which moved in 2025-03-31.basil."""
    moved = dig(line, "pricing", "price_details", "price")
    return id_of(moved) or id_of(line.get("price")) or id_of(line.get("plan"))


def is_proration(line: dict[str, Any]) -> bool:
    """Whether an invoice's line settles a change in mid-period. This moved in basil too."""
    sources = ("subscription_item_details", "invoice_item_details")
    moved = (dig(line, "parent", source, "proration") for source in sources)
    return bool(line.get("proration") or any(moved))


def payment(event: Event) -> "Payment":
    """The purchase behind a refund, a dispute, a charge or a payment intent."""
    subject = event.object or event.fetch()
    if subject.get("object") not in ("refund", "dispute", "charge", "payment_intent"):
        raise ConfigurationError(
            "billing.payment reads a refund, a dispute, a charge or a payment intent, and "
            f"{event.type} holds none. Narrow the operation's on=."
        )
    return Payment(event, subject)


class Payment:
    """Ids, each None where there is no such thing. Stripe is asked only for those you read."""

    def __init__(self, event: Event, subject: dict[str, Any]) -> None:
        self._api = event.api
        self._version = event.api_version
        self._subject = subject

    @cached_property
    def customer(self) -> str | None:
        return id_of(self._subject.get("customer")) or id_of(self._paid.get("customer"))

    @cached_property
    def payment_intent(self) -> str | None:
        if self._subject["object"] == "payment_intent":
            return id_of(self._subject)
        return id_of(self._subject.get("payment_intent")) or id_of(self._paid.get("payment_intent"))

    @cached_property
    def invoice(self) -> str | None:
        if "invoice" in self._paid:  # before 2025-03-31.basil
            return id_of(self._paid["invoice"])
        if self.payment_intent is None:
            return None
        paid_with = {"type": "payment_intent", "payment_intent": self.payment_intent}
        return id_of(self._first("/v1/invoice_payments", payment=paid_with).get("invoice"))

    @cached_property
    def subscription(self) -> str | None:
        moved = dig(self._invoice, "parent", "subscription_details", "subscription")
        return id_of(moved) or id_of(self._invoice.get("subscription"))

    @cached_property
    def checkout_session(self) -> str | None:
        """The session that took this payment. A subscription's renewals have none."""
        path = "/v1/checkout/sessions"
        if self.payment_intent and (found := self._first(path, payment_intent=self.payment_intent)):
            return id_of(found)
        if self._invoice.get("billing_reason") == "subscription_create" and self.subscription:
            return id_of(self._first(path, subscription=self.subscription))
        return None

    @cached_property
    def _paid(self) -> dict[str, Any]:
        """The charge, or else the payment intent."""
        if self._subject["object"] in ("charge", "payment_intent"):
            return self._subject
        for kind in ("charge", "payment_intent"):
            if found := id_of(self._subject.get(kind)):
                return self._api.at_version(self._version).get(f"/v1/{kind}s/{segment(found)}")
        return {}

    @cached_property
    def _invoice(self) -> dict[str, Any]:
        return self._api.get(f"/v1/invoices/{segment(self.invoice)}") if self.invoice else {}

    def _first(self, path: str, **filters: Any) -> dict[str, Any]:
        return next(self._api.list(path, limit=1, **filters), {})
