"""Reaching the database: settings, secrets, drops and threads."""

import json
import subprocess
import sys
from functools import partial
from textwrap import dedent

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from stripe_inbox import App, ConfigurationError, Postgres, billing, testing
from stripe_inbox.contrib.django import Django
from stripe_inbox.contrib.django.models import Subscription
from stripe_inbox_cdk.bundling.imports import check_postgres_driver
from tests.dev.dev_process import eventually
from tests.keys.shop import paid
from tests.support.django import DRIVER_VARIABLE, DjangoShop, Grant
from tests.support.postgres import PASSWORD, free_port
from tests.support.stepper import together


def test_one_connection_serves_every_event_and_a_drop_costs_no_attempt(shop, database):
    shop.key = lambda event: (Grant.objects.count(), event.object["id"])[1]  # before any claim
    shop.deploy(store=Django())
    shop.stepper.deliver(paid())
    kept = database.sessions()
    shop.stepper.deliver(paid("evt_2", "in_2"))
    assert (database.sessions(), list(kept.values())) == (kept, ["idle"])

    database.drop_connections()
    shop.stepper.deliver(paid("evt_3", "in_3"))
    assert (shop.stepper.row("evt_3").state, shop.balance()) == ("processed", 1500)


def test_a_drop_inside_the_handler_is_retried(shop, database):
    shop.then = [lambda op: database.drop_connections()]
    shop.stepper.deliver(paid())
    assert shop.stepper.rows() == {"evt_1": "retrying"}
    shop.assert_untouched()

    shop.stepper.wait(minutes=2)
    shop.assert_granted_once()


def test_each_thread_has_a_connection_that_ends_with_it(shop, database):
    used = []
    shop.then = [lambda op: used.append((op.sql, op.sql.connection))] * 2
    for number in "12":
        shop.stepper.post(paid(f"evt_{number}", f"in_{number}"))
    together([partial(shop.stepper.consume, f"evt_{number}") for number in "12"])

    assert (shop.balance(), used[0][0] is used[1][0]) == (1000, False)
    assert all(link.closed for _, link in used)
    eventually(lambda: not database.sessions(), 10)


def test_its_identity_is_that_of_the_same_database_by_dsn(shop, postgres):
    inbox = shop.stepper.runtime.inbox
    assert Django().open(inbox, None).identity() == postgres.open(inbox, None).identity()


def test_an_app_moves_from_plain_postgres_and_grants_nothing_again(shop, postgres):
    shop.credit = lambda op: op.sql.cursor().execute("INSERT INTO grants VALUES ('cus_1', 500)")
    shop.deploy(store=postgres)
    shop.stepper.deliver(paid())
    shop.deploy(store=Django())
    shop.stepper.deliver(paid("evt_twin"), paid("evt_2", "in_2"))
    assert (set(shop.stepper.rows().values()), shop.balance()) == ({"processed"}, 1000)


def test_grants_subscriptions_and_verify(stripe_harness, django_settings, database):
    app = App(store=Django(), owner=lambda event: 7)
    billing.track_subscriptions(app, store=app.store)

    @billing.grants(app, "credits", worth=lambda event: 500)
    def move(change, op):
        Grant.objects.create(customer=change.owner, credits=change.amount)

    harness, session = stripe_harness(app), testing.checkout_session()
    for each in (session, testing.charge(), testing.subscription()):
        harness.stripe.add(each)
    assert not harness.verify()["ok"]
    harness.deliver(testing.event("checkout.session.completed", session))
    harness.deliver(testing.event("refund.created", testing.refund(amount=400)))
    harness.deliver(testing.event("customer.subscription.created", testing.subscription()))

    assert database.run("SELECT * FROM grants ORDER BY 2") == [("7", -200), ("7", 500)]
    assert str(Subscription.objects.get(owner="7")) == "sub_1 of prod_1: active"
    assert harness.verify()["ok"]


def secret_for(database, **changes):
    given = conninfo_to_dict(database.dsn)
    return json.dumps(given | {"username": given["user"], "port": int(given["port"])} | changes)


@pytest.fixture
def by_secret(in_process, database, django_settings):
    django_settings.update(PORT=free_port(), USER="nobody", PASSWORD="")
    return lambda secret: DjangoShop(
        in_process, Django(secret="database"), database, secrets={"database": secret}
    )


@pytest.mark.parametrize("form", ["json", "dsn"])
def test_the_secret_gives_the_login_and_is_read_again_once_rotated(by_secret, database, form):
    def secret(password):
        as_dsn = make_conninfo(database.dsn, password=password)
        return as_dsn if form == "dsn" else secret_for(database, password=password)

    shop = by_secret(secret(PASSWORD))
    shop.stepper.deliver(paid())
    shop.assert_granted_once()
    assert shop.stepper.app.manifest().postgres == {"grant": "database"}  # for the commands
    inbox, read = shop.stepper.runtime.inbox, shop.stepper.app.secret
    stores = (Django(secret="database"), Postgres(secret="database"))
    assert len({store.open(inbox, read).identity() for store in stores}) == 1

    database.run(f"ALTER USER {database.user} PASSWORD 'rotated'")
    database.drop_connections()
    secret_id = shop.stepper.settings.secrets["database"]
    shop.stepper.secretsmanager.put_secret_value(SecretId=secret_id, SecretString=secret("rotated"))
    shop.stepper.deliver(paid("evt_2", "in_2"))
    assert (shop.stepper.row("evt_2").state, shop.balance()) == ("processed", 1000)


@pytest.mark.parametrize(
    ("change", "words"),
    [({"password": "hunter2"}, "refused the user"), ({"dbname": "other"}, "not for the database")],
)
def test_a_wrong_secret_is_explained_and_not_quoted(by_secret, database, change, words):
    shop = by_secret(secret_for(database, **change))
    shop.stepper.deliver(paid())
    message = shop.stepper.row("evt_1").error.message
    assert words in message
    assert not any(each in message for each in ("hunter2", database.user, "127.0.0.1"))
    shop.assert_untouched()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"using": "lite"}, "only in Postgres"),
        ({"using": "other"}, "DATABASES has no 'other'"),
        ({"using": "postgresql://a:b@c/d"}, "takes a name"),
        ({"secret": "postgresql://a:b@c/d"}, "looks like its value"),
        ({"secret": ""}, "takes the name"),
    ],
)
def test_what_cannot_work_is_refused_at_import(options, words):
    with pytest.raises(ConfigurationError, match=words):
        Django(**options)


def test_either_driver_will_do_in_the_bundle():
    needed = {"grant": Django().driver_module()}
    check_postgres_driver(needed, {"psycopg2"})
    check_postgres_driver(needed, {"psycopg", "psycopg_binary"})
    with pytest.raises(ConfigurationError, match="or psycopg2-binary"):
        check_postgres_driver(needed, {"psycopg"})


def test_a_store_made_before_setup_is_checked_when_it_is_used():
    script = """
        import sys, django, pytest
        import stripe_inbox.contrib.django
        assert "boto3" not in sys.modules
        from django.conf import settings
        from stripe_inbox import ConfigurationError
        from stripe_inbox.contrib.django import Django

        store = Django()
        store.wake(None), store.close()
        with pytest.raises(ConfigurationError, match="django.setup"):
            store.driver(None).parameters()
        settings.configure(INSTALLED_APPS=["stripe_inbox.contrib.django"])
        django.setup()
        Django()  # as in a synth whose settings have no database
        with pytest.raises(ConfigurationError, match="only in Postgres"):
            store.driver(None).parameters()
    """
    subprocess.run([sys.executable, "-c", dedent(script)], check=True)


@pytest.mark.slow
def test_the_same_on_psycopg2(monkeypatch, request):
    monkeypatch.setenv(DRIVER_VARIABLE, "psycopg2")
    files = ["tests/contrib/django", "tests/keys/test_contract.py"]
    # What the driver can change: its SQL, its errors, its link, and its reading of a DSN.
    chosen = "django and (racing or alike or imported or held or lost_write or drop or login "
    chosen += "or verify or migrate_makes)"
    command = [sys.executable, "-m", "pytest", "-q", "-pno:cacheprovider", "-k", chosen, *files]
    done = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
