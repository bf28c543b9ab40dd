import subprocess
import sys

from tests.support.postgres import binaries

# Since Python 3.13, multiprocessing clears the exit functions in each process that it forks.
FORKS_A_WORKER = """
import atexit, gc, os
import psycopg
from tests.support.postgres import shared_server

dsn = shared_server()
if os.fork() == 0:
    atexit._clear()
    gc.collect()
    os._exit(0)
os.wait()
psycopg.connect(dsn).close()
"""


def test_a_forked_worker_leaves_the_shared_server_running(pytestconfig):
    binaries()  # skips without Postgres
    subprocess.run([sys.executable, "-c", FORKS_A_WORKER], cwd=pytestconfig.rootpath, check=True)
