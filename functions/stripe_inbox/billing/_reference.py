"""`reference`: the user's own id for whoever paid, from the nearest Stripe object that has it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from stripe_inbox._app.event import Event
from stripe_inbox._clients.stripe import Json
from stripe_inbox._core.envelope import dig, id_of
from stripe_inbox._core.facts import subscription_of
from stripe_inbox._payments.objects import session_with
from stripe_inbox.billing._open_sessions import StillInCheckout, is_worth_waiting_for, late_session
from stripe_inbox.errors import NoApiKeyError, ObjectDeletedError, StripeRequestError


def reference(event: Event, name: str) -> str | None:
    """Return your own id for whoever paid: `metadata[name]`, or else `client_reference_id`.

    An invoice's may be on its subscription, and a subscription's on the session that made it. The
    last resort is the customer's `metadata[name]`. If none has it, this returns None.

        app = App(owner=lambda event: billing.reference(event, "user_id"))

    Args:
        event: The event whose owner is wanted.
        name: The key in Stripe's metadata under which you keep your id.

    Raises:
        RetryLater: While a Checkout session that may name the owner is still open.
    """
    subject = event._subject
    if nearest := _first_named(_lineage(event, subject), name):
        return nearest
    try:
        if late := _first_named(_late_sessions(event, name), name):
            return late
    except StillInCheckout:
        if is_worth_waiting_for(subject):
            raise
        return None
    if not (of_customer := _named(_customer(event), name)):
        return None
    # Several users can share a customer, so anything that the payment itself says comes first.
    return _first_named(_rest_of_payment(event), name) or of_customer


def _named(found: Any, name: str) -> str | None:
    values = dig(found, "metadata", name), dig(found, "client_reference_id")
    return next((each for each in values if each and isinstance(each, str)), None)


def _first_named(objects: Iterable[Json | None], name: str) -> str | None:
    return next(filter(None, (_named(each, name) for each in objects)), None)


def _lineage(event: Event, found: Json) -> Iterator[Json | None]:
    """The object, then an invoice's subscription, then the session that made the subscription."""
    yield found
    subscription = id_of(found) if found.get("object") == "subscription" else None
    if found.get("object") == "invoice" and (subscription := subscription_of(found)):
        # An invoice has a copy of the metadata, unless that was set after the invoice was made.
        yield dig(found, "parent", "subscription_details") or found.get("subscription_details")
        yield _subscription(event, subscription)
    if subscription:
        yield session_with(event._reads, subscription=subscription)


def _late_sessions(event: Event, name: str) -> Iterator[Json | None]:
    subject = event._subject
    is_subscription = subject.get("object") == "subscription"
    if not is_subscription and subject.get("object") != "invoice":
        return
    subscription = id_of(subject) if is_subscription else subscription_of(subject)
    if subscription and not session_with(event._reads, subscription=subscription):
        yield late_session(event, lambda session: _named(session, name))


def _rest_of_payment(event: Event) -> Iterator[Json | None]:
    subject, payment = event._subject, event._payment
    kind = subject.get("object")
    if kind == "subscription" or (kind == "invoice" and subscription_of(subject)):
        return  # its lineage is all there is
    if subscription := id_of(subject.get("subscription")):
        yield _subscription(event, subscription)
    if not subscription_of(payment.invoice or {}):
        yield payment.session
    if payment.invoice:
        yield from _lineage(event, payment.invoice)
    if payment.invoice is None or payment.session:
        yield payment.intent


def _subscription(event: Event, subscription: str) -> Json | None:
    with suppress(ObjectDeletedError):
        return event._reads.fetch("subscription", subscription)
    return None


def _customer(event: Event) -> Json | None:
    """Fetch the event's customer. None if it has none, or if the app may not read customers.

    A refusal is not raised here, since the app's `owner=` may have another answer. It is kept, and
    fails a payment for which the app then finds no owner.
    """
    if (customer := id_of(event._subject.get("customer"))) is None:
        return None
    try:
        return event._reads.fetch("customer", customer)
    except ObjectDeletedError:
        return None
    except NoApiKeyError as error:
        event._owners.refusal = error
    except StripeRequestError as error:
        # A key that was revoked (401) may have read customers until now, so its payments wait.
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        event._owners.refusal = error
    return None
