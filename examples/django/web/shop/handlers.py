"""Credits and subscriptions, in the site's own database. This is what Lambda imports."""

import os

import django
from django.db.models import F

from stripe_inbox import App, Operation, billing
from stripe_inbox.contrib.django import Django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
django.setup()

from shop.models import Account  # noqa: E402

CREDITS_BY_PRICE = {"price_top_up": 500, "price_pro": 2000}

store = Django(secret=os.environ.get("DATABASE_SECRET"))
app = App(store=store, owner=lambda event: billing.reference(event, "user_id"))
billing.track_subscriptions(app, store=store)


@billing.grants(app, "credits", worth=billing.by_price(CREDITS_BY_PRICE))
def move_credits(change: billing.Change, op: Operation) -> None:
    Account.objects.get_or_create(user_id=change.owner)  # the commit fails for an unknown user
    Account.objects.filter(user_id=change.owner).update(credits=F("credits") + change.amount)
