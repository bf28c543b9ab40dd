"""The package in a web app that already pins the Stripe SDK or boto3, and will not move them."""

import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.support.postgres import shared_server
from tests.support.repository import ROOT, snapshot

pytestmark = pytest.mark.skipif(
    not os.environ.get("STRIPE_INBOX_TEST_INSTALL"),
    reason="it downloads packages: run `make test-install`",
)

UV = Path(sys.executable).with_name("uv")
LEFT_TO_THE_APP = re.compile(r"^(stripe|boto3|botocore|s3transfer)==.*\n", re.M)


def run(*command, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYT")}
    done = subprocess.run(
        command, env=inherited | variables, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, f"{command}:\n{done.stdout}\n{done.stderr}"
    return done.stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("beside")


@pytest.fixture(scope="module")
def sources(home):
    repository = snapshot(home / "repository")
    run(UV, "build", "--wheel", "--python", sys.executable, "-o", home, repository)
    [wheel] = home.glob("*.whl")
    return {"wheel": wheel.as_uri(), "git": f"git+{repository.as_uri()}"}


@pytest.fixture
def empty_database():
    """libpq's variables for it."""
    name, server = f"shop_{uuid.uuid4().hex[:8]}", conninfo_to_dict(shared_server())
    with psycopg.connect(shared_server(), autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
    login = {f"PG{each.upper()}": server[each] for each in ("host", "port", "user", "password")}
    return login | {"PGDATABASE": name}


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("pin", ["stripe==9.12.0", "dj-stripe==2.11.0", "aioboto3==15.5.0"])
def test_a_django_project_migrates_and_grants(home, sources, empty_database, pin, source):
    venv, constraints = home / "venv", home / "constraints.txt"
    constraints.write_text(LEFT_TO_THE_APP.sub("", (ROOT / "constraints.txt").read_text()))
    ours = f"stripe-inbox[django,postgres,testing] @ {sources[source]}"
    run(UV, "venv", "--clear", "--python", sys.executable, venv)
    run(UV, "pip", "install", "--python", venv, "-c", constraints, pin, ours)

    # Each new environment has the same path, so that the bytecode of one serves the next.
    variables = empty_database | {"PYTHONPYCACHEPREFIX": str(home / "bytecode")}
    output = run(venv / "bin/python", Path(__file__).with_name("small_shop.py"), **variables)
    assert "Applying stripe_inbox.0001_initial... OK" in output
    assert run(venv / "bin/stripe-inbox", "--version", **variables).startswith("stripe-inbox ")
