"""Django, set up once in this process, and pointed at each test's database."""

import os
import sys
from contextlib import contextmanager
from copy import deepcopy
from unittest.mock import patch

import django
from django.conf import settings
from django.db import connections, models
from psycopg.conninfo import conninfo_to_dict

from tests.keys.shop import Shop

DRIVER_VARIABLE = "STRIPE_INBOX_TEST_DJANGO_DRIVER"
DRIVER = os.environ.get(DRIVER_VARIABLE, "psycopg")

settings.configure(
    INSTALLED_APPS=["stripe_inbox.contrib.django"],
    DATABASES={
        "default": {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres"},
        "lite": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"},
    },
    LOGGING_CONFIG=None,
)
if DRIVER == "psycopg2":  # Django takes it only where psycopg cannot be imported
    psycopg, sys.modules["psycopg"] = sys.modules["psycopg"], None
    connections["default"]
    sys.modules["psycopg"] = psycopg
django.setup()
assert connections["default"].Database.__name__ == DRIVER


class Grant(models.Model):
    customer = models.TextField(primary_key=True)
    credits = models.IntegerField()

    class Meta:
        app_label, db_table, managed = "tests", "grants", False


@contextmanager
def pointed_at(dsn):
    given, current = conninfo_to_dict(dsn), connections.settings["default"]
    login = {name.upper(): given[name] for name in ("host", "port", "user", "password")}
    login["NAME"] = given["dbname"]
    with patch.dict(current, deepcopy(current) | login):
        try:
            yield current
        finally:
            connections.close_all()


class DjangoShop(Shop):
    def credit(self, op):
        Grant.objects.create(customer="cus_1", credits=500)
