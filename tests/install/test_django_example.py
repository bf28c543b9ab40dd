"""examples/django, run as its README says."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.support.postgres import shared_server

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "django"


def python(*arguments, **variables):
    command, environment = [sys.executable, "-B", *arguments], os.environ | variables
    done = subprocess.run(command, cwd=EXAMPLE, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_its_own_tests_pass_on_real_postgres():
    server = conninfo_to_dict(shared_server())
    login = {f"PG{name.upper()}": server[name] for name in ("host", "port", "user", "password")}
    output = python("-m", "pytest", "-pno:cacheprovider", **login)
    assert " passed" in output
    assert "skipped" not in output


def test_it_synthesizes_with_no_database_and_bundles_the_site(tmp_path):
    python("app.py", CDK_OUTDIR=str(tmp_path))
    resources = json.loads((tmp_path / "Shop.template.json").read_text())["Resources"].values()
    [consumer] = [each for each in resources if "VpcConfig" in each.get("Properties", {})]
    assert consumer["Properties"]["Environment"]["Variables"]["DATABASE_SECRET"] == "database"

    [site] = tmp_path.glob("asset.*/shop")
    for name in ("shop/settings.py", "django/db", "stripe_inbox/contrib/django/models.py"):
        assert (site.parent / name).exists()
    assert list(site.parent.glob("psycopg_binary/*aarch64*.so"))
