"""Credits and subscriptions, in the site's own database. This is what Lambda imports."""

import os

import django

from stripe_inbox import App, Operation, billing
from stripe_inbox.contrib.django import Django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
django.setup()

from shop import credits, prices  # noqa: E402

store = Django(secret=os.environ.get("DATABASE_SECRET"))
app = App(store=store, owner=lambda event: billing.reference(event, "user_id"))
billing.track_subscriptions(app, store=store)


@billing.grants(app, "credits", worth=billing.by_line(prices.worth), intents=True)
def move_credits(change: billing.Change, op: Operation) -> None:
    credits.apply(change.owner, change.lots)
