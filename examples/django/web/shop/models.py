from django.conf import settings
from django.db import models


class Account(models.Model):
    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.PROTECT, primary_key=True)
    credits = models.BigIntegerField(default=0)  # below zero after a refund of what was spent
