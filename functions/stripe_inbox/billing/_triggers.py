"""Triggers: a fact's event types, with its condition and its key.

Every key is the id of the event's object. That is permanent: a change would run operations again.
"""

from collections.abc import Collection, Iterable

from stripe_inbox._app.event import Event
from stripe_inbox._app.trigger import Condition, Trigger, object_id
from stripe_inbox._core import facts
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


def checkout_paid(mode: str | None = None) -> Trigger:
    """A Checkout session is paid, or costs nothing. A bank debit counts once it has cleared.

    A session that only saves a payment method buys nothing, so it needs `mode="setup"`.
    """
    if mode is not None and mode not in _MODES:
        raise ConfigurationError(f"mode={mode!r} is not one of Checkout's: {', '.join(_MODES)}.")

    def is_paid(event: Event) -> bool:
        found = event.object.get("mode")
        return (found == mode if mode else found != "setup") and facts.CHECKOUT_PAID.holds(
            event.object
        )

    return _once_per_object(facts.CHECKOUT_PAID, is_paid, [mode] if mode else ())


def checkout_failed() -> Trigger:
    """The delayed payment of a completed Checkout session has failed."""
    return _once_per_object(facts.CHECKOUT_FAILED)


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

    return _once_per_object(facts.INVOICE_PAID, is_paid, wanted or ())


def invoice_failed() -> Trigger:
    """Paying an invoice has failed. It fires once, however often Stripe tries again."""
    return _once_per_object(facts.INVOICE_FAILED, lambda event: True)


def payment_succeeded() -> Trigger:
    """A payment intent has its money: with manual capture, at the capture and not before."""
    return _once_per_object(facts.PAYMENT_SUCCEEDED)


def refund_succeeded() -> Trigger:
    """One refund, whole or partial, has gone through. It can still fail afterwards."""
    return _once_per_object(facts.REFUND_SUCCEEDED)


def refund_failed() -> Trigger:
    """A refund has failed or was cancelled, whether or not it had succeeded before."""
    return _once_per_object(facts.REFUND_FAILED)


def dispute_opened() -> Trigger:
    """A dispute or an inquiry has been opened. By now it may be closed."""
    return _once_per_object(facts.DISPUTE_OPENED)


def dispute_lost() -> Trigger:
    """A dispute is lost, by its status and whatever the event's type. It can still be won."""
    return _once_per_object(facts.DISPUTE_LOST)


def dispute_won() -> Trigger:
    """A dispute is won, by its status, whether or not it was lost before."""
    return _once_per_object(facts.DISPUTE_WON)


def credit_note_issued() -> Trigger:
    """A credit note has been issued. Any refund that it makes is reported as a refund too."""
    fact = facts.CREDIT_NOTE_ISSUED  # one that was fetched may be void by now, and was still issued
    return _once_per_object(fact, lambda event: event._was_fetched or fact.holds(event.object))


def _once_per_object(
    fact: facts.Fact, when: Condition | None = None, narrowed_to: Iterable[str] = ()
) -> Trigger:
    condition = when or (lambda event: fact.holds(event.object))
    return Trigger(fact.types, condition, object_id, (fact,), tuple(sorted(narrowed_to)))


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
