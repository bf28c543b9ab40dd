from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone
from shop import prices, views
from shop.handlers import app

START = datetime(2026, 4, 1, tzinfo=UTC)  # so that 15 days are half of the first month
PRICES = [  # a lookup key, its amount in cents, its interval and its product
    ("basic", 1000, "month", prices.BASIC),
    ("pro", 4000, "month", prices.PRO),
    ("basic_yearly", 12_000, "year", prices.BASIC),
    ("seat", 1500, "month", prices.TEAM),
    ("pack", 1000, None, prices.PACK),
    ("any_amount", None, None, prices.ANY_AMOUNT),
    ("lifetime", 30_000, None, prices.LIFETIME),
]


@pytest.fixture
def ada(db, django_user_model, client):
    """The id of the user who is signed in."""
    user = django_user_model.objects.create_user("ada")
    client.force_login(user)
    return user.pk


@pytest.fixture
def cut_over():
    """When the inbox took over from an earlier webhook."""
    return START - timedelta(days=30)


@pytest.fixture
def inbox(db, stripe_harness, stripe_empty_keys, monkeypatch, cut_over):
    """The handlers, on a clock that the site shares. Every test must end with `verify` ok."""
    harness = stripe_empty_keys(stripe_harness(app, start=START, cut_over=cut_over))
    monkeypatch.setattr(views, "inbox", harness)
    monkeypatch.setattr(timezone, "now", harness.clock.now)
    yield harness
    harness.advance(7200)
    assert {row.state for row in harness.rows()} <= {"processed", "ignored"}
    report = harness.verify(since=max(START, cut_over))
    assert report["ok"], report["payments"]


@pytest.fixture
def stripe(inbox):
    """The stand-in account, with the shop's prices. Each step delivers its webhooks."""
    for key, amount, interval, product in PRICES:
        inbox.stripe.price(key, amount, interval=interval, product=product)
    return inbox.stripe
