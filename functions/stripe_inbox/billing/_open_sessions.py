"""Finding the Checkout session behind a new subscription, which may not have completed yet.

Stripe makes a subscription and pays its first invoice a moment before their session completes.
Until then the session does not name the subscription, and a Payment Link's has no customer either.
"""

from collections.abc import Callable
from datetime import timedelta

from stripe_inbox._app.event import Event
from stripe_inbox._clients.stripe import Json
from stripe_inbox._core.envelope import id_of, integer
from stripe_inbox._core.facts import subscription_of
from stripe_inbox._payments.objects import session_with
from stripe_inbox.errors import RetryLater

_SESSIONS, _PAGE = "/v1/checkout/sessions", 100
_LONGEST_OPEN_SECONDS = 24 * 3600
# A busy shop always has open sessions with no customer, so those hold an event up only briefly.
_WAIT_FOR_ANONYMOUS = timedelta(minutes=5)


class StillInCheckout(RetryLater):
    def __init__(self) -> None:
        super().__init__(10, "The Checkout session that may name its owner is still open")


def late_session(event: Event, may_name_owner: Callable[[Json], object] = bool) -> Json | None:
    """The session of a new subscription or its first invoice, if it has completed by now.

    Raises `StillInCheckout` while an open session that passes `may_name_owner` could be its own.
    """
    found, stripe = event._subject, event._reads
    if found.get("object") == "subscription":
        subscription = id_of(found)
    else:
        is_first = found.get("billing_reason") == "subscription_create"
        subscription = subscription_of(found) if is_first else None
    made, customer = integer(found.get("created")) or 0, id_of(found.get("customer"))
    if not (subscription and customer) or event._as_of - made >= _LONGEST_OPEN_SECONDS:
        return None

    def could_be_its_own(**filters: str) -> bool:
        sessions = stripe.search(
            _SESSIONS, most=_PAGE, status="open", created={"lte": made}, **filters
        )
        is_hidden = not filters and len(sessions) == _PAGE  # it may be on the next page
        return is_hidden or any(
            each.get("mode") == "subscription"
            and id_of(each.get("customer")) in (None, customer)
            and may_name_owner(each)
            for each in sessions
        )

    is_early = event._owners.waited < _WAIT_FOR_ANONYMOUS
    must_wait = could_be_its_own() if is_early else could_be_its_own(customer=customer)
    # Asked last, so that a session that completes between the two requests is seen by one of them.
    session = session_with(stripe, subscription=subscription, status="complete")
    if session is None and must_wait:
        raise StillInCheckout
    return session


def is_worth_waiting_for(found: Json) -> bool:
    """Whether to wait for a Checkout session that may name this object's owner.

    A subscription that gives no access loses nothing without an owner, and may never be paid.
    """
    return found.get("object") != "subscription" or found.get("status") in ("active", "trialing")
