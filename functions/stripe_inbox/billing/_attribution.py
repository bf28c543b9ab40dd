"""Finding the owner of a payment or a subscription: the user's own id for whoever paid."""

from collections.abc import Iterator
from contextlib import suppress

from stripe_inbox._app.event import Event, Owner
from stripe_inbox._clients.stripe import Json
from stripe_inbox._core import facts
from stripe_inbox.billing._open_sessions import is_worth_waiting_for, late_session
from stripe_inbox.errors import ObjectDeletedError, Reject, StripeRequestError


def is_session(found: Json) -> bool:
    return found.get("object") == facts.CHECKOUT_PAID.object


def payment_id(purchase: Event) -> str:
    return str(purchase._payment.id or purchase.object_id)


def as_purchase(event: Event, session: Json | None) -> Event:
    """Return an event about the invoice's one-off Checkout session, or else the event itself.

    A purchase is then valued alike whether the session's event or the invoice's comes first.
    """
    if session is None or is_session(event.object) or facts.subscription_of(event.object):
        return event
    return event._about(facts.CHECKOUT_PAID.types[0], session)


def owner_of(event: Event, session: Json | None) -> Owner:
    """Whose the purchase is. `session` is None if it has none, or if nobody has looked for it."""
    for source in _sources(event, session):
        if (owner := source.owner) is not None:
            return owner
    raise event._owners.refusal or Reject(
        "Nobody is known to own this payment. Create sessions with client_reference_id or a "
        "customer, and see App(owner=). Then replay this event, or grant by hand and close it."
    )


def owner_of_subscription(event: Event) -> Owner | None:
    """Return the subscription's owner, waiting for its Checkout session if that is still open.

    Stripe makes a subscription before its session completes, and the next event that could name the
    owner may be a month away.
    """
    if event.owner is not None or not (is_worth_waiting_for(event.object) and event.api.has_key):
        return event.owner
    with suppress(StripeRequestError):  # a key that may not read sessions finds no owner in one
        if late_session(event):
            return event._about(event.type, event.object).owner  # it may have completed just now
    return None


def _sources(event: Event, session: Json | None) -> Iterator[Event]:
    """The purchase's session and invoice, in an order that does not depend on which one arrived.

    A subscription's invoice comes first, as it does at each renewal. Otherwise the session does.
    """
    if is_session(event.object):
        can_ask = event._owners.function is not None and event.api.has_key
        if event.object.get("subscription") and can_ask:
            with suppress(ObjectDeletedError):
                yield from _invoice_of(event)
        yield event
        yield from _invoice_of(event)
        return
    yield as_purchase(event, session)
    yield event
    if session is None and event.object.get("billing_reason") == "subscription_create":
        session = event._payment.session or late_session(event)
    if session:
        yield event._about(facts.CHECKOUT_PAID.types[0], session)


def _invoice_of(session: Event) -> Iterator[Event]:
    if (invoice := payment_id(session)) != session.object_id:
        found = session._reads.fetch("invoice", invoice)
        yield session._about(facts.INVOICE_PAID.types[0], found)
