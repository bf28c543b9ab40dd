"""A real, throw-away PgBouncer on loopback, in transaction mode."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from tests.support.postgres import free_port

# A busy pooler gives a client's next transaction another server connection now and then.
# Resetting the server connection after every transaction has the same effect, each time.
SETTINGS = """
[databases]
{dbname} = host={host} port={port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {own_port}
unix_socket_dir =
auth_type = md5
auth_file = users
pool_mode = transaction
server_reset_query = DISCARD ALL
server_reset_query_always = 1
log_connections = 0
log_disconnections = 0
"""


def binary():
    if found := shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin"):
        return found
    reason = "PgBouncer is not installed, so the Postgres stores go untested behind a pooler"
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason)
    return pytest.skip(reason)


@contextmanager
def pgbouncer(dsn):
    """Start a pooler in front of that database, and yield the DSN that goes through it."""
    login, port = conninfo_to_dict(dsn), free_port()
    as_nobody = ["--user", "nobody"] if os.geteuid() == 0 else []  # it refuses to run as root
    command = [binary(), *as_nobody, "settings.ini"]
    with tempfile.TemporaryDirectory(prefix="pgbouncer-") as folder:
        Path(folder).chmod(0o755)
        Path(folder, "settings.ini").write_text(SETTINGS.format(**login, own_port=port))
        Path(folder, "users").write_text('"{user}" "{password}"\n'.format(**login))
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
            try:
                log = ""
                while "process up" not in log:
                    line = process.stderr.readline()
                    assert line, log
                    log += line
                yield make_conninfo(dsn, port=port)
            finally:
                process.kill()
