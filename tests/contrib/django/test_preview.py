"""`preview` runs an `owner=` that reads the site's own models."""

import json

import pytest
from typer.testing import CliRunner

from stripe_inbox import App, billing, cli
from stripe_inbox._dev.runner import SECRET_PREFIX
from stripe_inbox.contrib.django import Django
from stripe_inbox.testing import FakeStripe
from tests.support.django import Grant
from tests.support.payments import WORTH, Payments


@pytest.mark.parametrize("secret", [None, "database"])
def test_owners_come_from_the_models(database, django_settings, monkeypatch, secret):
    database.run("INSERT INTO grants VALUES ('cus_1', 7)")
    if secret:
        django_settings["PASSWORD"] = django_settings["USER"] = "only the secret is right"

    def owner(event):
        return Grant.objects.get(pk=event.customer).credits

    app = App(store=Django(secret=secret), owner=owner)
    billing.grants(app, "credits", worth=billing.by_price(WORTH))(lambda change, op: None)
    monkeypatch.setattr("stripe_inbox.cli._preview.load_app", lambda *_: app)

    with FakeStripe() as stripe:
        Payments(stripe).invoice()
        environment = {"STRIPE_API_KEY": stripe.api_key, "STRIPE_API_BASE": stripe.url}
        environment[f"{SECRET_PREFIX}DATABASE"] = database.dsn
        command = ["preview", "--app", "site:app", "--json"]
        result = CliRunner().invoke(cli.app, command, env=environment, catch_exceptions=False)

    [payment] = json.loads(result.stdout)["payments"]
    assert (payment["state"], payment["reason"], payment["owner"]) == ("ok", None, 7)
