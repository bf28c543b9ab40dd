"""What an event leaves out: the rest of its lines, and the purchase behind a refund."""

from typing import Any

from stripe_inbox._app.event import Event
from stripe_inbox._clients.stripe import segment
from stripe_inbox._core.envelope import dig, id_of, objects_in
from stripe_inbox._core.facts import subscription_of
from stripe_inbox._payments.objects import PaymentObjects
from stripe_inbox.errors import ConfigurationError, StripeRequestError

_LINES = {  # kind -> its collection, and the field that lists its lines
    "invoice": ("invoices", "lines"),
    "credit_note": ("credit_notes", "lines"),
    "checkout.session": ("checkout/sessions", "line_items"),
}


def lines(event: Event) -> list[dict[str, Any]]:
    """Return every line of an invoice, credit note or Checkout session, in the event's API version.

    An event holds only an invoice's first lines, and none of a session's. The rest are read from
    Stripe, which needs an API key.

        prices = [billing.price_of(line) for line in billing.lines(event)]

    Args:
        event: An event about an invoice, a credit note or a Checkout session.
    """
    subject = event._subject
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
    return event._reads.parts(path)


def price_of(line: dict[str, Any]) -> str | None:
    """Return the id of a line's price in any API version, or None if the line has no price.

    Args:
        line: One of `billing.lines(event)`.
    """
    moved = dig(line, "pricing", "price_details", "price")
    return id_of(moved) or id_of(line.get("price")) or id_of(line.get("plan"))


def is_proration(line: dict[str, Any]) -> bool:
    """Whether an invoice's line settles a change of plan in mid-period, in any API version.

    Args:
        line: One of `billing.lines(event)`.
    """
    sources = ("subscription_item_details", "invoice_item_details")
    moved = (dig(line, "parent", source, "proration") for source in sources)
    return bool(line.get("proration") or any(moved))


def payment(event: Event) -> "Payment":
    """Find the purchase behind a refund, a dispute, a charge or a payment intent.

        invoice_id = billing.payment(event).invoice  # None if the payment had no invoice

    Args:
        event: An event about one of those four.
    """
    subject = event._subject
    if subject.get("object") not in ("refund", "dispute", "charge", "payment_intent"):
        raise ConfigurationError(
            "billing.payment reads a refund, a dispute, a charge or a payment intent, and "
            f"{event.type} holds none. Narrow the operation's on=."
        )
    return Payment(event._payment)


class Payment:
    """The ids of the Stripe objects that make up one payment. `billing.payment` returns it.

    `customer`, `payment_intent`, `invoice`, `subscription` and `checkout_session` are each None if
    the payment has no such object. Stripe is asked only for those that you read.
    """

    def __init__(self, objects: PaymentObjects) -> None:
        self._objects = objects

    @property
    def customer(self) -> str | None:
        return self._objects.customer

    @property
    def payment_intent(self) -> str | None:
        return self._objects.intent_id

    @property
    def invoice(self) -> str | None:
        return self._objects.invoice_id

    @property
    def subscription(self) -> str | None:
        return subscription_of(self._objects.invoice or {})

    @property
    def checkout_session(self) -> str | None:
        """The session that took this payment. A subscription's renewals have none."""
        return id_of(self._objects.session)
