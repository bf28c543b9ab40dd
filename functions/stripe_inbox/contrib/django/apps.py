"""The Django app that `INSTALLED_APPS` names. Its migration makes the tables for the keys."""

import django
from django.apps import AppConfig

from stripe_inbox.errors import ConfigurationError

if django.VERSION < (5, 2):  # the first with composite primary keys
    raise ConfigurationError(f"This app needs Django 5.2 or later. Upgrade {django.__version__}.")


class StripeInboxConfig(AppConfig):
    name = "stripe_inbox.contrib.django"
    label = "stripe_inbox"
    verbose_name = "Stripe inbox"
