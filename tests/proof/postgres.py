"""The same app with three of its operations in a real Postgres, and faults on its connections."""

import os
import re
from datetime import timedelta
from functools import cache, partialmethod
from unittest.mock import patch

import psycopg
from psycopg import sql
from psycopg.pq import ConnStatus, TransactionStatus

from stripe_inbox import Postgres
from tests.proof.business import Business
from tests.proof.faults import Call
from tests.proof.workers import current_worker
from tests.support.postgres import Database, new_database

_IN_POSTGRES = ("grant#", "ship#", "resize#")
IDLE_TIMEOUT = re.compile(r"idle_in_transaction_session_timeout = (\d+)")

_connect = psycopg.Connection.connect.__func__
_execute = psycopg.Cursor.execute
_commit, _rollback = psycopg.Connection.commit, psycopg.Connection.rollback


@cache
def _database(process_id):
    # Advisory locks span a database, and the proof's processes all use the same keys.
    database = Database(new_database())
    # Append-only: one process runs every worker, so a wait for a row lock would never end.
    database.run("CREATE TABLE ledger (key text, run text)")
    database.run("CREATE TABLE credits (customer text, amount int)")
    return database


class PostgresBusiness(Business):
    """Another SQL store joins by overriding `connect` and `insert`."""

    name = "Postgres"

    def __init__(self, world):
        self.database = _database(os.getpid())
        self.database.run("DELETE FROM ledger; DELETE FROM credits; DELETE FROM stripe_inbox_keys")
        self._stored = [], set()
        self.store = self.connect(world)
        super().__init__(world)

    def connect(self, world):
        """The store, with faults between it and the server. `Link` serves any user of psycopg."""
        Link(world, on_commit=self._read_stored)
        return Postgres(dsn=self.database.dsn)

    def insert(self, op, table, *values):
        op.sql.execute(f"INSERT INTO {table} VALUES (%s, %s)", values)

    def sign(self, op, key, run):
        if key.startswith(_IN_POSTGRES):
            self.insert(op, "ledger", key, run)
        else:
            super().sign(op, key, run)

    def credit(self, op, customer, amount):
        self.insert(op, "credits", customer, amount)

    def _read_stored(self):
        entries = self.database.run("SELECT key, array_agg(run) FROM ledger GROUP BY key")
        self._stored = entries, set(self.database.keys())

    def entries(self):
        return super().entries() | dict(self._stored[0])

    def committed_keys(self):
        return super().committed_keys() | self._stored[1]

    def totals(self):
        self._read_stored()
        sums = self.database.run("SELECT customer, sum(amount) FROM credits GROUP BY customer")
        return super().totals() | {("balances", customer): total for customer, total in sums}


class Link:
    """Between psycopg and the server. A call that gets no reply leaves its connection broken."""

    def __init__(self, world, on_commit):
        self._world, self._on_commit = world, on_commit
        self._last_used = {}  # libpq's connection -> (by whom, when)
        self._idle_timeouts = {}
        self._is_landing = False
        link = self

        def connect(cls, *arguments, **options):
            return link._call("connect", None, lambda: _connect(cls, *arguments, **options))

        def execute(cursor, query, *arguments, **options):
            text = query if isinstance(query, str) else sql.as_string(query)
            return link._call(
                text, cursor.connection, lambda: _execute(cursor, query, *arguments, **options)
            )

        def end(connection, text, how):
            if connection.pgconn.transaction_status == TransactionStatus.IDLE:
                return None  # psycopg sends nothing
            return link._call(text, connection, lambda: how(connection))

        for owner, name, replacement in (
            (psycopg.Connection, "connect", classmethod(connect)),
            (psycopg.Cursor, "execute", execute),
            (psycopg.Connection, "commit", partialmethod(end, "COMMIT", _commit)),
            (psycopg.Connection, "rollback", partialmethod(end, "ROLLBACK", _rollback)),
        ):
            world.cleanup.enter_context(patch.object(owner, name, replacement))
        world.cleanup.callback(lambda: [_drop(each) for each in self._last_used])

    def _call(self, text, connection, perform):
        worker = current_worker()
        if worker is None or self._is_landing or (connection and connection.closed):
            return perform()  # the checks' own reading, or nothing that reaches the server

        def land(_):
            nonlocal connection
            self._end_abandoned_sessions()
            self._is_landing = True
            try:
                result = perform()
                if text == "COMMIT":
                    self._on_commit()
            finally:
                self._is_landing = False
            connection = connection or result
            link = connection.pgconn  # which outlives the object that each run is given
            self._last_used[link] = worker, self._world.clock.true_time
            if timeout := IDLE_TIMEOUT.search(text):
                self._idle_timeouts[link] = timedelta(milliseconds=int(timeout[1]))
            elif text in ("COMMIT", "ROLLBACK"):
                self._idle_timeouts.pop(link, None)
            return result

        try:
            return self._world.attempt(Call(worker.role, f"Postgres {summary(text)}"), land)
        except TimeoutError:
            if connection:
                _drop(connection.pgconn)
            raise psycopg.OperationalError("the connection was lost") from None

    def _end_abandoned_sessions(self):
        """What the server does, on the simulated clock: a timeout that was not set never fires."""
        for link, (worker, at) in self._last_used.items():
            timeout = self._idle_timeouts.get(link, timedelta.max)
            if worker.killed or self._world.clock.true_time - at > timeout:
                _drop(link)


def _drop(link):
    if link.status == ConnStatus.OK:
        link.exec_(b"ROLLBACK")  # the server would, a moment later; a seed cannot wait for that
        link.finish()


def summary(text):
    return " ".join(re.sub(r'"\w+"\.', "", text).split()[:3])
