"""Whether what the tracker has of a subscription is what Stripe has."""

from collections.abc import Sequence

from stripe_inbox._core.envelope import dig
from stripe_inbox._core.manifest import TRACKER
from stripe_inbox._inbox.row import Row
from stripe_inbox._reconciler.payments.payment import Effect, Finding, PaymentState, StripePayment
from stripe_inbox._reconciler.payments.verdict import out_of_date
from stripe_inbox.billing._history import ENDED, History, SubscriptionState


def difference(subscription: StripePayment, stored: str | None) -> str | None:
    """How the tracker's stored state is behind Stripe, if it is."""
    found = subscription.found
    if stored is None:
        return None if found.get("status") in ENDED else "The tracker has never seen it."
    history, present = History.load(stored), SubscriptionState.of(found)
    if max(each.moment.second for each in history.snapshots) > subscription.read_at.timestamp():
        return None  # it has changed again since Stripe was read
    if history.state.status != present.status:
        return f"It is {present.status} at Stripe, and {history.state.status} here."
    if present.status in ENDED or not present.items or dig(found, "items", "has_more"):
        return None
    ours, theirs = ([(i.price, i.quantity) for i in s.items] for s in (history.state, present))
    return None if ours == theirs else "Its prices or quantities are different at Stripe."


def subscription_verdict(
    subscription: StripePayment, stored: str | None, rows: Sequence[Row]
) -> Finding:
    """The verdict on one subscription: whether the tracker's stored state matches Stripe's.

    `rows` are those about the subscription, newest first. Only a `difference` needs them.
    """
    effect = Effect(TRACKER, subscription.id, PaymentState.DONE)
    if reason := difference(subscription, stored):
        effect = Effect(
            TRACKER, subscription.id, effect.state, None, reason, matters_when_free=True
        )
        effect = out_of_date(effect, rows, [TRACKER])
        if stored is None and rows and effect.state is PaymentState.WRONG:
            reason = "The tracker's when= leaves it out."
            effect = Effect(TRACKER, subscription.id, PaymentState.SKIPPED, rows[0].id, reason)
    return Finding(subscription, effect.state, effect.reason, [effect], is_closed=effect.is_closed)
