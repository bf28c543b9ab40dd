"""The `stripe_empty_keys` fixture. examples/django uses it beside pytest-django."""

import pytest
from psycopg.conninfo import make_conninfo

from stripe_inbox import App, ConfigurationError, Postgres, billing, testing

pytestmark = pytest.mark.moto

TABLES = ("stripe_inbox_keys", "stripe_inbox_state", "stripe_inbox_subscriptions")


@pytest.fixture
def used(database, stripe_harness):
    """Given a schema's name, makes harnesses on it. Each of its tables has rows."""

    def make(schema):
        database.run(f'ALTER SCHEMA {database.user} RENAME TO "{schema}"')
        database.run(f'SET search_path = "{schema}"')
        database.run(f'GRANT DELETE ON ALL TABLES IN SCHEMA "{schema}" TO {database.user}')
        app = App(store=Postgres(secret="database"))
        billing.track_subscriptions(app, store=app.store)
        billing.grants(app, "credits", worth=lambda event: 500)(
            lambda change, op: op.sql.execute("INSERT INTO grants VALUES ('cus_1', 500)") and None
        )
        secrets = {"database": make_conninfo(database.dsn, options=f'-csearch_path="{schema}"')}
        buy(stripe_harness(app, secrets=secrets))
        assert all(counts(database))
        return stripe_harness(app, secrets=secrets)

    return make


def buy(harness):
    harness.deliver(testing.event("checkout.session.completed", testing.checkout_session()))
    harness.deliver(testing.event("customer.subscription.created", testing.subscription()))


def counts(database, tables=TABLES):
    return [database.run(f"SELECT count(*) FROM {table}")[0][0] for table in tables]


@pytest.mark.parametrize("name", ["test_{}", "{}_test"])
def test_an_earlier_tests_keys_no_longer_hide_the_effect(used, database, stripe_empty_keys, name):
    harness = stripe_empty_keys(used(name.format(database.user)))
    assert (counts(database), counts(database, ["grants"])) == ([0, 0, 0], [1])
    buy(harness)
    assert counts(database, ["grants"]) == [2]


@pytest.mark.parametrize("name", ["{}_latest", "testimonials_{}"])
def test_a_database_that_is_not_named_as_a_tests_is_refused(
    used, database, stripe_empty_keys, name
):
    with pytest.raises(ConfigurationError, match="left alone"):
        stripe_empty_keys(used(name.format(database.user)))
    assert all(counts(database))
