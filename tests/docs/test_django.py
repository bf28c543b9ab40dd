"""The Django guide, followed from an empty folder. Each of its blocks names its file."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.dev.dev_process import COMMAND, dev_process
from tests.docs.test_examples import python_blocks
from tests.support.postgres import shared_server

GUIDE = Path(__file__).parents[2] / "docs" / "guides" / "django.md"


@pytest.mark.slow
def test_the_guide_reaches_a_granted_credit_under_dev(tmp_path):
    server = conninfo_to_dict(shared_server())
    login = {f"PG{name.upper()}": server[name] for name in ("host", "port", "user", "password")}

    def run(*command, **variables):
        options = {"cwd": tmp_path, "env": os.environ | login | variables}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr

    run(*COMMAND, "init")
    run(sys.executable, "-m", "django", "startproject", "mysite", ".")
    run(sys.executable, "manage.py", "startapp", "shop")
    for block in map(str.lstrip, python_blocks(GUIDE)):
        how, name = re.match(r"# (Add to|Replace) (\S+\.py)", block).groups()
        with (tmp_path / name).open("w" if how == "Replace" else "a") as file:
            file.write(block)
    with psycopg.connect(shared_server(), autocommit=True) as admin:
        admin.execute("CREATE DATABASE mysite")
    run(sys.executable, "manage.py", "makemigrations", "shop")
    run(sys.executable, "manage.py", "migrate")
    run(sys.executable, "-m", "pytest", "--ds", "mysite.settings")

    with dev_process(tmp_path, "--app", "handlers:app", **login) as dev:
        run(*COMMAND, "send", "invoice.paid", "--times", "3", **dev.about["env"])
        dev.settle()
    with psycopg.connect(shared_server(), dbname="mysite") as site:
        assert site.execute("SELECT * FROM shop_account").fetchall() == [("cus_sample", 500)]
