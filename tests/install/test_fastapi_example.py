"""examples/fastapi, run as its README says."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.postgres import shared_server

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "fastapi"


def python(*arguments, **variables):
    command, environment = [sys.executable, "-B", *arguments], os.environ | variables
    done = subprocess.run(command, cwd=EXAMPLE, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_its_own_tests_pass_on_real_postgres():
    output = python("-m", "pytest", "-pno:cacheprovider", TEST_DATABASE_URL=shared_server())
    assert " passed" in output
    assert "skipped" not in output


def test_it_synthesizes_with_its_package_and_its_driver_alone(tmp_path):
    python("app.py", CDK_OUTDIR=str(tmp_path))

    [package] = tmp_path.glob("asset.*/shop")
    assert (package / "billing.py").exists()
    for wheel in ("asyncpg/protocol", "greenlet"):
        assert list(package.parent.glob(f"{wheel}/*aarch64*.so"))
    assert not list(package.parent.glob("psycopg*"))
