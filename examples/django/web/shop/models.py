from django.conf import settings
from django.db import models


class Lot(models.Model):
    """Credits from one line of one payment, for one period. Change them through `shop.credits`."""

    id = models.TextField(primary_key=True)  # `billing.Lot.id`
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT)
    product = models.TextField(null=True)  # None for an automatic top-up
    starts_at = models.DateTimeField(null=True)  # both are None for credits that never expire
    expires_at = models.DateTimeField(null=True)
    granted = models.BigIntegerField(default=0)  # what was bought, less what was taken back
    spent = models.PositiveBigIntegerField(default=0)

    @property
    def debt(self) -> int:
        """Credits that were spent, and then taken back."""
        return max(self.spent - max(self.granted, 0), 0)


def usable_at(moment):
    """The condition for a lot that has started and has not expired."""
    has_started = models.Q(starts_at=None) | models.Q(starts_at__lte=moment)
    return has_started & (models.Q(expires_at=None) | models.Q(expires_at__gt=moment))
