"""The model of the table that your app may read.

The keys have no model, so that neither `flush` nor the admin can delete them.
"""

from django.db import models


class Subscription(models.Model):
    """A row of `billing.track_subscriptions`, which alone writes it. Times are in Unix seconds."""

    pk = models.CompositePrimaryKey("customer", "product")
    customer = models.TextField()
    product = models.TextField()
    subscription = models.TextField()
    status = models.TextField()
    price = models.TextField(null=True)
    quantity = models.BigIntegerField(null=True)
    current_period_end = models.BigIntegerField(null=True)
    owner = models.TextField(null=True)
    account = models.TextField(null=True)
    cancel_at = models.BigIntegerField(null=True)
    trial_end = models.BigIntegerField(null=True)
    pause_collection = models.TextField(null=True)
    guessed = models.BooleanField()
    last_event_id = models.TextField()
    version = models.BigIntegerField()

    class Meta:
        db_table = "stripe_inbox_subscriptions"
        managed = False  # the migration's SQL makes it, and `flush` leaves it with the keys
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.subscription} of {self.product}: {self.status}"
