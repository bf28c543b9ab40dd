"""The same app again, with those operations in Django's transaction."""

from collections import defaultdict
from unittest.mock import patch

import psycopg
from django.db import connection, connections, transaction
from greenlet import getcurrent

from stripe_inbox.contrib.django import Django
from tests.proof.postgres import Link, PostgresBusiness
from tests.support.django import pointed_at


class _ByWorker:
    """Django keeps connections by thread, and all the workers share one."""

    def __init__(self):
        vars(self)["kept"] = defaultdict(dict)

    def __getattr__(self, alias):
        try:
            return self.kept[getcurrent()][alias]
        except KeyError:
            raise AttributeError(alias) from None

    def __setattr__(self, alias, value):
        self.kept[getcurrent()][alias] = value


class DjangoBusiness(PostgresBusiness):
    name = "Django"

    def connect(self, world):
        world.cleanup.enter_context(pointed_at(self.database.dsn))
        world.cleanup.enter_context(patch.object(connections, "_connections", _ByWorker()))
        Link(world, on_commit=self._read_stored)
        world.cleanup.enter_context(patch.object(psycopg, "connect", psycopg.Connection.connect))
        return Django()

    def insert(self, op, table, *values):
        with transaction.atomic(savepoint=table == "credits"), connection.cursor() as cursor:
            cursor.execute(f"INSERT INTO {table} VALUES (%s, %s)", values)
