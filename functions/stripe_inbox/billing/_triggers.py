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
    """Trigger once for each Checkout session that is paid, or costs nothing.

    A bank debit counts once it has cleared. A subscription's first payment also has an invoice, so
    beside `invoice_paid` use `mode="payment"`. A one-off session with `invoice_creation` has one
    too.

    Args:
        mode: Only sessions of this mode: `"payment"`, `"subscription"` or `"setup"`. By default the
            first two, since a session that only saves a payment method buys nothing.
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
    """Trigger once for each completed Checkout session whose delayed payment has failed."""
    return _once_per_object(facts.CHECKOUT_FAILED)


def invoice_paid(reasons: str | Iterable[str] | None = None) -> Trigger:
    """Trigger once for each invoice that is paid in full, even out of band or for zero.

    Args:
        reasons: Only invoices with one of these values of `billing_reason`, such as
            `"subscription_cycle"` for renewals. By default, every invoice.
    """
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
    """Trigger once for each invoice whose payment fails, however often Stripe tries again."""
    return _once_per_object(facts.INVOICE_FAILED, lambda event: True)


def payment_succeeded() -> Trigger:
    """Trigger once for each payment intent that succeeds: with manual capture, at the capture."""
    return _once_per_object(facts.PAYMENT_SUCCEEDED)


def refund_succeeded() -> Trigger:
    """Trigger once for each refund, whole or partial, that succeeds. It can still fail later."""
    return _once_per_object(facts.REFUND_SUCCEEDED)


def refund_failed() -> Trigger:
    """Trigger once for each refund that fails or is cancelled, even if it never succeeded."""
    return _once_per_object(facts.REFUND_FAILED)


def dispute_opened() -> Trigger:
    """Trigger once for each dispute or inquiry that is opened. By then it may be closed."""
    return _once_per_object(facts.DISPUTE_OPENED)


def dispute_lost() -> Trigger:
    """Trigger once for each dispute whose status is `lost`. It can still be won later."""
    return _once_per_object(facts.DISPUTE_LOST)


def dispute_won() -> Trigger:
    """Trigger once for each dispute whose status is `won`, whether or not it was lost before."""
    return _once_per_object(facts.DISPUTE_WON)


def credit_note_issued() -> Trigger:
    """Trigger once for each credit note. A refund that it makes is reported as a refund too."""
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
