"""Whose a payment or a subscription is."""

from collections.abc import Iterator
from contextlib import suppress

from stripe_inbox._app.event import Event, Owner
from stripe_inbox._clients.stripe import Json
from stripe_inbox._core import facts
from stripe_inbox._core.envelope import integer
from stripe_inbox._payments.objects import session_with
from stripe_inbox.errors import Reject, RetryLater, StripeRequestError

_IN_CHECKOUT = "The Checkout session that may name its owner is still open"
_GIVES_ACCESS = ("active", "trialing")
_CHECKOUT_SECONDS = 24 * 3600  # the longest that a session stays open


def is_session(found: Json) -> bool:
    return found.get("object") == facts.CHECKOUT_PAID.object


def payment_id(purchase: Event) -> str:
    return str(purchase._payment.id or purchase.object_id)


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
    found, stripe = event.object, event._reads
    made = integer(found.get("created")) or 0
    is_new = event._as_of - made < _CHECKOUT_SECONDS and found["status"] in _GIVES_ACCESS
    if event.owner is not None or not (is_new and event.customer and event.api.has_key):
        return event.owner
    with suppress(StripeRequestError):  # a key that may not read sessions finds no owner in one
        session = session_with(stripe, customer=event.customer, status="open") or {}
        may_be_its_own = session.get("mode") == "subscription" and session["created"] <= made
        if session_with(stripe, subscription=found["id"]):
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
        found = event._reads.fetch("invoice", invoice)
        yield event._about(facts.INVOICE_PAID.types[0], found)


def _may_be_in_checkout(event: Event) -> bool:
    """A subscription's first invoice is paid a moment before its session completes."""
    if event.object.get("billing_reason") != "subscription_create" or not event.customer:
        return False
    return bool(session_with(event._reads, customer=event.customer, status="open"))
