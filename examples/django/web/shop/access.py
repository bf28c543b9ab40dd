"""Has this user paid for access? A subscription's status alone does not say."""

from datetime import UTC, datetime, timedelta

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
    if not (trial_ends := list(subscribed.values_list("trial_end", flat=True))):
        return False
    ends = [datetime.fromtimestamp(end, UTC) for end in trial_ends if end]
    ends += [lot.expires_at for lot in paid.filter(starts_at__lte=now, expires_at__gt=now - GRACE)]
    return any(now < end or _awaits_renewal(user_id, end, now) for end in ends)


def _awaits_renewal(user_id, end, now) -> bool:
    """The grace is over once the next period was paid, for any plan, even if it was refunded."""
    return now < end + GRACE and not Lot.objects.filter(user_id=user_id, starts_at=end).exists()
