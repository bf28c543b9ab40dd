"""The Postgres app through SQLAlchemy, on each driver. A fault ends the session on the server."""

from datetime import timedelta
from unittest.mock import patch

from sqlalchemy import text

from stripe_inbox._keys.postgres.driver import cannot_connect
from stripe_inbox.contrib.sqlalchemy._link import Link
from stripe_inbox.contrib.sqlalchemy._transaction import SessionTransaction
from tests.proof.faults import Call
from tests.proof.postgres import IDLE_TIMEOUT, PostgresBusiness, summary
from tests.proof.workers import current_worker
from tests.support.alchemy import NAMES, store_on, within


class AlchemyBusiness(PostgresBusiness):
    def connect(self, world):
        store = world.cleanup.enter_context(store_on(self.database, self.driver, max_overflow=-1))
        self.wire = Wire(world, self.database, on_commit=self._read_stored)
        return store

    def insert(self, op, table, first, second):
        def write(session):
            session.execute(text(f"INSERT INTO {table} VALUES (:a, :b)"), {"a": first, "b": second})
            session.commit()

        link = op._claim._held()._link
        self.wire.call(f"INSERT INTO {table}", link, lambda: within(op.session, write))


def _business(driver):
    members = {"name": f"SQLAlchemy with {driver}", "driver": driver, "__module__": __name__}
    globals()[driver] = type(driver, (AlchemyBusiness,), members)  # where pickle looks for it
    return globals()[driver]


ALCHEMY_BUSINESSES = [*map(_business, NAMES)]


class Wire:
    """Workers can yield only outside the event loop, so this stands just above the driver."""

    def __init__(self, world, database, on_commit):
        self._world, self._database, self._on_commit = world, database, on_commit
        self._pids = {}  # link -> the server's process
        self._last_used, self._idle_timeouts = {}, {}  # by that process
        self._is_landing = False
        wire, connect, close = self, Link.__init__, Link.close

        def connected(link, source):
            def perform():
                connect(link, source)
                native = link.native
                is_asyncpg = source.driver == "asyncpg"
                wire._pids[link] = (
                    native.get_server_pid() if is_asyncpg else native.info.backend_pid
                )

            wire.call("connect", link, perform)

        def intercept(owner, name, describe, link_of=lambda link: link):
            real = getattr(owner, name)

            def replacement(subject, *arguments, **options):
                perform = lambda: real(subject, *arguments, **options)  # noqa: E731
                return wire.call(describe(*arguments), link_of(subject), perform)

            world.cleanup.enter_context(patch.object(owner, name, replacement))

        self._execute, self._close = Link.execute, close
        world.cleanup.enter_context(patch.object(Link, "__init__", connected))
        intercept(Link, "execute", lambda statement, *_: statement)
        intercept(Link, "execute_all", "; ".join)
        intercept(Link, "commit", lambda: "COMMIT")
        intercept(Link, "close", lambda: "ROLLBACK")
        intercept(SessionTransaction, "leave_handler", lambda: "flush", lambda each: each._link)
        world.cleanup.callback(lambda: [close(link) for link in self._pids])

    def call(self, statement, link, perform):
        worker = current_worker()
        if worker is None or self._is_landing:
            return perform()

        def land(_):
            self._end_abandoned_sessions()
            self._is_landing = True
            try:
                result = perform()
                if statement == "COMMIT":
                    self._on_commit()
            finally:
                self._is_landing = False
            pid = self._pids[link]
            self._last_used[pid] = worker, self._world.clock.true_time
            if timeout := IDLE_TIMEOUT.search(statement):
                self._idle_timeouts[pid] = timedelta(milliseconds=int(timeout[1]))
            elif statement in ("COMMIT", "ROLLBACK"):
                self._idle_timeouts.pop(pid, None)
            return result

        name = f"Postgres {summary(statement)}"
        try:
            return self._world.attempt(Call(worker.role, name), land)
        except TimeoutError as timeout:
            if link in self._pids:
                self._drop(self._pids[link])
            if statement not in ("connect", "ROLLBACK"):
                self._execute(link, "SELECT 1")  # raises what this driver raises
                raise AssertionError("a dropped link answered") from None
            if link in self._pids:
                self._close(link, discard=True)
            if statement == "connect":
                raise cannot_connect(timeout) from None
        return None

    def _end_abandoned_sessions(self):
        for pid, (worker, at) in [*self._last_used.items()]:
            timeout = self._idle_timeouts.get(pid, timedelta.max)
            if worker.killed or self._world.clock.true_time - at > timeout:
                self._drop(pid)

    def _drop(self, pid):
        self._last_used.pop(pid, None)
        while pid in self._database.sessions():  # the server's own wait sleeps for 100 ms
            self._database.run("SELECT pg_terminate_backend(%s)", pid)
