"""Which operations one payment is judged by."""

from collections.abc import Sequence
from typing import NamedTuple

from stripe_inbox._core.facts import (
    CHECKOUT_PAID,
    FACTS,
    INVOICE_PAID,
    PAYMENT_SUCCEEDED,
    Fact,
    subscription_of,
)
from stripe_inbox._core.manifest import Manifest, OperationOutline
from stripe_inbox._reconciler.payments.payment import StripePayment
from stripe_inbox._reconciler.payments.scope import Scope


class Duty(NamedTuple):
    """An operation that a payment is judged by."""

    operation: OperationOutline
    object_id: str  # the first of the payment's objects that the operation is for


def duties_of(payment: StripePayment, scope: Scope) -> list[Duty]:
    """The operations that this payment is judged by. If some have `fulfils=True`, only those.

    One whose trigger's own arguments leave the payment out is excused if another takes it.
    """
    facts = (fact for fact in scope if fact is payment.fact or fact.object in payment.aliases)
    by_name: dict[str, Duty] = {}
    for fact in sorted(facts, key=lambda fact: fact is not payment.fact):
        for operation in scope[fact]:
            by_name.setdefault(operation.name, Duty(operation, payment.ids[fact.object]))
    duties = (
        [each for each in by_name.values() if each.operation.fulfils]
        or [each for each in by_name.values() if each.operation.keyed_on_id]
        or list(by_name.values())
    )
    return [each for each in duties if takes(each.operation, payment)] or duties


def why_ignored(payment: StripePayment, duties: Sequence[Duty], app: Manifest) -> str | None:
    """The reason given to `app.ignore`, if that covers the payment and no operation takes it."""
    if any(takes(each.operation, payment) for each in duties):
        return None
    for ignored in app.ignored:
        fact = FACTS[ignored.fact]
        # Nearly every payment has a payment intent, so that kind covers only the bare ones.
        is_alias = fact.object in payment.aliases and fact is not PAYMENT_SUCCEEDED
        if (fact is payment.fact or is_alias) and _is_among(ignored.narrowed_to, fact, payment):
            return ignored.reason
    return None


def takes(operation: OperationOutline, payment: StripePayment) -> bool:
    """False if the arguments of the operation's trigger leave the payment out."""
    return not operation.narrowed_to or _is_among(
        operation.narrowed_to, FACTS[operation.facts[0]], payment
    )


def _is_among(narrowed_to: Sequence[str], fact: Fact, payment: StripePayment) -> bool:
    """Whether a trigger's `mode=` or `reasons=` take the payment. If that is unknown, they do."""
    found = payment.found
    if fact is payment.fact:
        own = found.get("mode" if fact is CHECKOUT_PAID else "billing_reason")
    elif payment.fact is INVOICE_PAID and found:  # the mode of its session
        own = "subscription" if subscription_of(found) else "payment"
    else:
        own = None
    return not narrowed_to or own is None or own in narrowed_to
