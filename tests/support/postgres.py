"""A real, throw-away Postgres on loopback."""

import atexit
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from stripe_inbox import SCHEMA
from stripe_inbox._core.outside import allowing_outside_writes

PASSWORD = "only-for-tests"

# Held here, and not by `atexit` alone: since Python 3.13 a forked worker clears the exit
# functions, and would stop the server as it freed them.
_running = ExitStack()


def binaries():
    """The folder that holds the server: the one on PATH, or else Debian's newest."""
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    for initdb in on_path + sorted(debian, key=lambda path: -float(path.parts[-3])):
        if initdb.with_name("postgres").exists():
            return initdb.parent
    reason = "Postgres is not installed, so the Postgres store goes untested (no initdb was found)"
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason)
    return pytest.skip(reason)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def postgres():
    """Start a server, and yield its superuser's DSN."""
    tools, port = binaries(), free_port()
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        Path(folder, "password").write_text(PASSWORD)
        owner = {}
        if os.geteuid() == 0:  # the server refuses to run as root
            nobody = pwd.getpwnam("nobody")
            owner = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, Path(folder, "password")):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)

        def run(tool, *arguments):
            command = [tools / tool, "-D", "data", *arguments]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **owner)
            log = Path(folder, "log")
            assert done.returncode == 0, done.stderr + (log.read_text() if log.exists() else "")

        run("initdb", "-Upostgres", "-Amd5", "--pwfile=password", "-EUTF8", "--no-locale", "-N")
        options = f"-h 127.0.0.1 -p {port} -k '' -c fsync=off"
        run("pg_ctl", "start", "-w", "-l", "log", "-o", options)
        try:
            yield f"postgresql://postgres:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@cache
def shared_server():
    """One server for the whole run, started by the first test that asks."""
    dsn = _running.enter_context(postgres())
    atexit.register(_running.close)  # last, so that it runs before tempfile removes the folder
    return dsn


def new_database():
    """The superuser's DSN for an empty database on the shared server."""
    name = f"database_{uuid.uuid4().hex[:8]}"
    with psycopg.connect(shared_server(), autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
    return make_conninfo(shared_server(), dbname=name)


class Database:
    """A new user with a schema of its own, which is much quicker to make than a database."""

    def __init__(self, server=None):
        server = server or shared_server()
        self.user = f"user_{uuid.uuid4().hex[:8]}"
        self.dsn = make_conninfo(server, user=self.user)
        self._admin = psycopg.connect(server, autocommit=True)
        self.run(f"CREATE USER {self.user} PASSWORD '{PASSWORD}'")
        self.run(f"CREATE SCHEMA {self.user}; SET search_path = {self.user}")
        self.run(f"GRANT USAGE ON SCHEMA {self.user} TO {self.user}")
        # Without IN SCHEMA, processes that share the server race for one row of the catalog.
        self.run(
            f"ALTER DEFAULT PRIVILEGES IN SCHEMA {self.user} "
            f"GRANT SELECT, INSERT, UPDATE ON TABLES TO {self.user}"
        )
        self.run(SCHEMA)

    def run(self, query, *values):
        with allowing_outside_writes():  # it stands for another client, even during a handler
            cursor = self._admin.execute(query, values or None)
        return cursor.fetchall() if cursor.description else None

    def keys(self):
        return dict(self.run("SELECT id, event_id FROM stripe_inbox_keys"))

    def sessions(self):
        """The state of each of the user's connections, by process id."""
        return dict(
            self.run("SELECT pid, state FROM pg_stat_activity WHERE usename = %s", self.user)
        )

    def drop_connections(self):
        for pid in self.sessions():
            self.run("SELECT pg_terminate_backend(%s, 5000)", pid)

    def close(self):
        self._admin.close()
