"""Has this user paid for access? A subscription's status alone does not say."""

from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from shop.models import Lot
from stripe_inbox.contrib.django.models import Subscription

GRACE = timedelta(days=7)  # for a renewal to be paid: a bank debit takes days


def has_paid(user_id, products) -> bool:
    """Whether the user may use a feature. `products` are all those that include it."""
    now = timezone.now()
    paid = Lot.objects.filter(user_id=user_id, product__in=products, granted__gt=0)
    if paid.filter(expires_at=None).exists():  # a lifetime deal
        return True
    subscribed = Subscription.objects.filter(
        Q(cancel_at=None) | Q(cancel_at__gt=now.timestamp()),
        owner=str(user_id),
        product__in=products,
        account=None,
        status__in=["active", "trialing", "past_due"],
        pause_collection=None,
    )
    if paid.filter(starts_at__lte=now, expires_at__gt=now - GRACE).exists():
        return subscribed.exists()
    return subscribed.filter(trial_end__gt=(now - GRACE).timestamp()).exists()
