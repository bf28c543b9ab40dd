"""From any of a payment's objects to all the others.

    refund, dispute -> charge -> payment intent -> Checkout session <-> invoice <- credit note

Stripe's links between them run in different directions, and moved in 2025-03-31.basil. This is
the only code that follows them. It asks Stripe only for what is read, and only when it is read.
"""

from contextlib import suppress
from functools import cached_property

from stripe_inbox._clients.stripe import Json
from stripe_inbox._clients.stripe_reads import StripeReads
from stripe_inbox._core.envelope import dig, id_of, integer
from stripe_inbox._core.facts import subscription_of
from stripe_inbox.errors import ObjectDeletedError, RetryLater

SESSION, INVOICE, INTENT, CHARGE = "checkout.session", "invoice", "payment_intent", "charge"

_SESSIONS, _INVOICE_PAYMENTS = "/v1/checkout/sessions", "/v1/invoice_payments"


def session_with(stripe: StripeReads, **link: str) -> Json | None:
    """The newest Checkout session of a `payment_intent=`, a `subscription=` or another filter."""
    return next(iter(stripe.search(_SESSIONS, most=1, **link)), None)


class PaymentObjects:
    """The objects of the payment that `found` belongs to. Each is None where there is none."""

    def __init__(self, stripe: StripeReads, found: Json) -> None:
        self._stripe = stripe
        self._found = found
        self._kind = found.get("object")

    @cached_property
    def id(self) -> str | None:
        """What the payment goes by: its invoice's id, or its session's if it has no invoice."""
        if session := self._found if self._kind == SESSION else self.one_off_session:
            return self._invoice_made_for(session) or str(session["id"])
        return self.invoice_id

    @cached_property
    def session(self) -> Json | None:
        """The Checkout session that took the payment. A subscription's renewals have none."""
        if self._kind == SESSION:
            return self._found
        if self.one_off_session or not self.invoice:
            return self.one_off_session
        if subscription := subscription_of(self.invoice):
            is_first = self.invoice.get("billing_reason") == "subscription_create"
            return session_with(self._stripe, subscription=subscription) if is_first else None
        return None if self._is_money else self._one_off_session_of(self.invoice)

    @cached_property
    def one_off_session(self) -> Json | None:
        """The one-off session that took this money. None if the walk does not start from money."""
        if self._is_money and self.intent_id:
            return session_with(self._stripe, payment_intent=self.intent_id)
        return None

    @cached_property
    def invoice_id(self) -> str | None:
        if self._kind == INVOICE:
            return id_of(self._found)
        if "invoice" in self._found or not self._is_money:  # money names it only before basil
            return id_of(self._found.get("invoice"))
        if self.invoices_paid:
            return next(iter(self.invoices_paid))
        with suppress(ObjectDeletedError):  # before basil, the charge names it
            return id_of(dig(self._paid, "invoice"))
        return None

    @cached_property
    def invoice(self) -> Json | None:
        return self._object(INVOICE, self.invoice_id)

    @cached_property
    def invoices_paid(self) -> dict[str, int]:
        """Each invoice that the payment intent paid, with how much of it. There may be several."""
        if self.intent_id is None:
            return {}
        paid_with = {"type": INTENT, INTENT: self.intent_id}
        amounts = {}
        for link in self._stripe.search(
            _INVOICE_PAYMENTS, payment=paid_with, expand=["data.invoice"]
        ):
            # A payment intent that was taken off an invoice may have paid for something else since.
            if link.get("status") != "canceled" and (invoice := id_of(link.get("invoice"))):
                amounts[invoice] = integer(link.get("amount_paid")) or 0
                if isinstance(link["invoice"], dict):
                    self._stripe.remember(link["invoice"])
        return amounts

    @cached_property
    def intent_id(self) -> str | None:
        return next(iter(self.intent_ids), None)

    @cached_property
    def intent_ids(self) -> list[str]:
        """Every payment intent that paid for it. Only an invoice can have more than one."""
        if self._kind == INTENT:
            return [self._found["id"]]
        if named := id_of(self._found.get(INTENT)):
            return [named]
        if self._is_money:
            found = [id_of(dig(self.charge, INTENT))]
        elif self.invoice_id is None:
            found = []
        elif INTENT in (self.invoice or {}):  # before basil
            found = [id_of(dig(self.invoice, INTENT))]
        else:
            links = self._stripe.search(_INVOICE_PAYMENTS, invoice=self.invoice_id, status="paid")
            found = [id_of(dig(each, "payment", INTENT)) for each in links]
        return list(filter(None, found))

    @cached_property
    def intent(self) -> Json | None:
        return self._object(INTENT, self.intent_id)

    @cached_property
    def charge(self) -> Json | None:
        """The charge that a refund or a dispute is of."""
        if self._kind == CHARGE:
            return self._found
        charge_id = id_of(self._found.get(CHARGE))
        return self._stripe.fetch(CHARGE, charge_id) if charge_id else None

    @cached_property
    def customer(self) -> str | None:
        """Who paid. A dispute names nobody, and neither does a refund in most API versions."""
        return id_of(self._found.get("customer")) or id_of(dig(self._paid, "customer"))

    @property
    def _is_money(self) -> bool:
        """Whether the walk starts from money that moved, and not from what it bought."""
        return self._kind in (INTENT, CHARGE, "refund", "dispute")

    @property
    def _paid(self) -> Json | None:
        if not self._is_money:
            return None
        return self._found if self._kind == INTENT else self.charge or self.intent

    def _one_off_session_of(self, invoice: Json) -> Json | None:
        if customer := id_of(invoice.get("customer")):  # a session of zero has no payment intent
            for session in self._stripe.search(_SESSIONS, customer=customer):
                if id_of(session.get("invoice")) == invoice["id"]:
                    return session
        intent = self.intent_id
        return session_with(self._stripe, payment_intent=intent) if intent else None

    def _invoice_made_for(self, session: Json) -> str | None:
        """The id of the session's invoice, if any. Raises `RetryLater` if one is still to come.

        Stripe makes a one-off session's invoice a moment after the session completes.
        """
        if dig(session, "invoice_creation", "enabled") and not session.get("invoice"):
            session = self._stripe.fetch(SESSION, session["id"])
            if not session.get("invoice"):
                raise RetryLater(10, "Stripe has yet to make the session's invoice")
        return id_of(session.get("invoice"))

    def _object(self, kind: str, object_id: str | None) -> Json | None:
        if self._kind == kind:
            return self._found
        with suppress(ObjectDeletedError):
            return self._stripe.fetch(kind, object_id) if object_id else None
        return None
