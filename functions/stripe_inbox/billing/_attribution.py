"""Which payment an event is about, and whose that is.

A payment goes by its invoice's id. Only a Checkout session with no invoice goes by its own.
"""

from collections.abc import Iterator
from contextlib import suppress

from stripe_inbox._app.event import Event, Owner
from stripe_inbox._clients import purchases
from stripe_inbox._clients.stripe import Json
from stripe_inbox._core import facts
from stripe_inbox._core.envelope import dig, id_of, integer
from stripe_inbox.billing._lookups import payment
from stripe_inbox.errors import ObjectDeletedError, Reject, RetryLater, Skip, StripeRequestError

_BASIL = "2025-03-31"
_IN_CHECKOUT = "The Checkout session that may name its owner is still open"
_GIVES_ACCESS = ("active", "trialing")
_CHECKOUT_SECONDS = 24 * 3600  # the longest that a session stays open


def is_session(found: Json) -> bool:
    return found.get("object") == facts.CHECKOUT_PAID.object


def payment_id(purchase: Event) -> str:
    found = purchase.object
    return _invoice_or_session(purchase, found) if is_session(found) else str(found["id"])


def payment_behind(reversal: Event) -> tuple[str, str | None]:
    """The payment that a refund or a dispute is of, and its Checkout session."""
    api, links = reversal.api, payment(reversal)
    intent = links.payment_intent
    if intent and (session := purchases.session_with(api, payment_intent=intent)):
        return _invoice_or_session(reversal, session), session["id"]
    invoice = purchases.invoice_paid_by(api, intent) if intent else None
    if invoice is None and not (intent and (reversal.api_version or "") >= _BASIL):
        invoice = links.invoice  # the charge names it
    if invoice is None:
        raise Skip("This payment had neither an invoice nor a Checkout session.")
    with suppress(ObjectDeletedError):
        found = purchases.fetch(api, "invoice", invoice)
        if facts.subscription_of(found):  # its first invoice may have been granted by its session
            return invoice, id_of(purchases.session_of_invoice(api, found))
    return invoice, None


def as_purchase(event: Event, session: Json | None) -> Event:
    """A one-off session speaks for its invoice, so that it does not matter which comes first."""
    if session is None or is_session(event.object) or facts.subscription_of(event.object):
        return event
    return event._about(facts.CHECKOUT_PAID.types[0], session)


def owner_of(event: Event, session: Json | None) -> Owner:
    for source in _sources(event, session):
        if (owner := source.owner) is not None:
            return owner
    if session is None and _may_be_in_checkout(event):
        raise RetryLater(30, _IN_CHECKOUT)
    raise Reject(
        "Nobody is known to own this payment. Create sessions with client_reference_id or a "
        "customer, and see App(owner=). Then replay this event, or grant by hand and close it."
    )


def owner_of_subscription(event: Event) -> Owner | None:
    """A subscription is made before its session completes, and may have no event for a month."""
    found, api = event.object, event.api
    made = integer(found.get("created")) or 0
    is_new = event._as_of - made < _CHECKOUT_SECONDS and found["status"] in _GIVES_ACCESS
    if event.owner is not None or not (is_new and event.customer and api.has_key):
        return event.owner
    with suppress(StripeRequestError):  # a key that may not read sessions finds no owner in one
        session = purchases.session_with(api, customer=event.customer, status="open") or {}
        may_be_its_own = session.get("mode") == "subscription" and session["created"] <= made
        if purchases.session_with(api, subscription=found["id"]):
            return event._about(event.type, found).owner  # it may have completed just now
        if may_be_its_own:
            raise RetryLater(10, _IN_CHECKOUT)
    return None


def _sources(event: Event, session: Json | None) -> Iterator[Event]:
    """The purchase, and then the other one of its session and its invoice."""
    yield (purchase := as_purchase(event, session))
    if purchase is not event:
        yield event
    elif session and not is_session(event.object):
        yield event._about(facts.CHECKOUT_PAID.types[0], session)
    elif (invoice := payment_id(event)) != event.object_id:
        found = purchases.fetch(event.api.at_version(event.api_version), "invoice", invoice)
        yield event._about(facts.INVOICE_PAID.types[0], found)


def _may_be_in_checkout(event: Event) -> bool:
    """A subscription's first invoice is paid a moment before its session completes."""
    if event.object.get("billing_reason") != "subscription_create" or not event.customer:
        return False
    return bool(purchases.session_with(event.api, customer=event.customer, status="open"))


def _invoice_or_session(event: Event, session: Json) -> str:
    if dig(session, "invoice_creation", "enabled") and not session.get("invoice"):
        session = purchases.fetch(event.api, "checkout.session", session["id"])
        if not session.get("invoice"):
            raise RetryLater(10, "Stripe has yet to make the session's invoice")
    return id_of(session.get("invoice")) or str(session["id"])
