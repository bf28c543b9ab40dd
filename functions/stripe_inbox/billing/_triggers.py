"""Business facts, each with the event types that report it, its condition and its key.

Every key is the id of the event's object. That is permanent: a change would run operations again.
"""

from collections.abc import Collection, Iterable

from stripe_inbox._app.event import Event
from stripe_inbox._app.trigger import Condition, Trigger, object_id
from stripe_inbox.errors import ConfigurationError

_MODES = ("payment", "subscription", "setup")
_REASONS = (
    "automatic_pending_invoice_item_invoice",
    "manual",
    "quote_accept",
    "subscription",
    "subscription_create",
    "subscription_cycle",
    "subscription_threshold",
    "subscription_update",
    "upcoming",
)
_REFUND_TYPES = ("refund.created", "refund.updated", "charge.refund.updated")
_DISPUTE_TYPES = tuple(
    f"charge.dispute.{change}"
    for change in ("created", "updated", "closed", "funds_withdrawn", "funds_reinstated")
)


def checkout_paid(mode: str | None = None) -> Trigger:
    """A Checkout session is paid, or costs nothing. A bank debit counts once it has cleared.

    A session that only saves a payment method buys nothing, so it needs `mode="setup"`.
    """
    if mode is not None and mode not in _MODES:
        raise ConfigurationError(f"mode={mode!r} is not one of Checkout's: {', '.join(_MODES)}.")

    def is_paid(event: Event) -> bool:
        found = event.object.get("mode")
        wanted = found == mode if mode else found != "setup"
        return wanted and event.object.get("payment_status") in ("paid", "no_payment_required")

    types = ("checkout.session.completed", "checkout.session.async_payment_succeeded")
    return _once_per_object(types, is_paid)


def checkout_failed() -> Trigger:
    """The delayed payment of a completed Checkout session has failed."""
    return _once_per_object(("checkout.session.async_payment_failed",))


def invoice_paid(reasons: str | Iterable[str] | None = None) -> Trigger:
    """An invoice is paid in full: also out of band, and also when its amount is zero."""
    wanted = None if reasons is None else _billing_reasons(reasons)

    def is_paid(event: Event) -> bool:
        invoice = event.object
        if wanted and invoice.get("billing_reason") not in wanted:
            return False
        if status := invoice.get("status"):
            return bool(status == "paid")
        return event.type == "invoice.paid" or invoice.get("paid") is True  # before 2018-11-08

    return _once_per_object(("invoice.paid", "invoice.payment_succeeded"), is_paid)


def refund_succeeded() -> Trigger:
    """One refund, whole or partial, has gone through. It can still fail afterwards."""
    return _once_per_object(_REFUND_TYPES, _status_in("succeeded"))


def refund_failed() -> Trigger:
    """A refund has failed or was cancelled, whether or not it had succeeded before."""
    return _once_per_object((*_REFUND_TYPES, "refund.failed"), _status_in("failed", "canceled"))


def dispute_opened() -> Trigger:
    """A dispute or an inquiry has been opened. By now it may be closed."""
    return _once_per_object(("charge.dispute.created",))


def dispute_lost() -> Trigger:
    """A dispute is lost, by its status and whatever the event's type. It can still be won."""
    return _once_per_object(_DISPUTE_TYPES, _status_in("lost"))


def _once_per_object(types: tuple[str, ...], when: Condition = lambda event: True) -> Trigger:
    return Trigger(types, when, key=object_id)


def _status_in(*statuses: str) -> Condition:
    return lambda event: event.object.get("status") in statuses


def _billing_reasons(reasons: str | Iterable[str]) -> Collection[str]:
    wanted = (reasons,) if isinstance(reasons, str) else tuple(reasons)
    if not wanted:
        raise ConfigurationError("reasons= is empty and would match no invoice. Leave it out.")
    for reason in wanted:
        if reason not in _REASONS:  # a typo would ignore every payment without a word
            raise ConfigurationError(
                f"{reason!r} is not a billing_reason. Use {', '.join(_REASONS)}; or test for a "
                "newer one with when=."
            )
    return wanted
