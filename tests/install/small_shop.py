"""A Django project in one file, for test_beside_pins.py. libpq's variables name its database."""

import asyncio
import os
from importlib.util import find_spec

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connection, models

from stripe_inbox import App, billing, testing
from stripe_inbox.contrib.django import Django
from stripe_inbox.errors import ConfigurationError

settings.configure(
    INSTALLED_APPS=["stripe_inbox.contrib.django"],
    DATABASES={
        "default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}
    },
)
django.setup()


class Credit(models.Model):
    customer = models.TextField()
    amount = models.IntegerField()

    class Meta:
        app_label = "shop"


app = App(store=Django())


@billing.grants(app, "credits", worth=billing.by_price({"price_1": 5}))
def move_credits(change, op):
    Credit.objects.create(customer=change.owner, amount=change.amount)


def grant_once():
    with testing.Harness(app) as harness:
        # An event holds ten lines, so the rest are read from Stripe, through the installed SDK.
        invoice = harness.stripe.add(testing.invoice(lines=[testing.line() for _ in range(12)]))
        rows = [harness.deliver(testing.event("invoice.paid", invoice)) for _ in range(2)]
    assert [row.state for row in rows] == ["processed", "processed"], rows
    assert list(Credit.objects.values_list("customer", "amount")) == [("cus_1", 60)]


def hold_back_aioboto3():
    import aioboto3

    other, read_errors = App(), []

    @other.operation("write", on="invoice.paid", key=lambda event: event.id)
    async def write(event, op):
        session = aioboto3.Session()
        async with session.client("dynamodb", endpoint_url=harness.stripe.url) as client:
            try:
                await asyncio.wait_for(client.list_tables(), 10)
            except ConfigurationError as error:
                read_errors.append(str(error))
            await client.put_item(TableName="credits", Item={"id": {"S": "cus_1"}})

    with testing.Harness(other) as harness:
        row = harness.deliver(testing.event("invoice.paid", testing.invoice()))
    assert row.error.error_class == "OutsideWriteError", row.error
    assert "does not serve aioboto3" in read_errors[0]


if __name__ == "__main__":
    call_command("migrate")
    with connection.schema_editor() as editor:
        editor.create_model(Credit)
    grant_once()
    if find_spec("aioboto3"):
        hold_back_aioboto3()
