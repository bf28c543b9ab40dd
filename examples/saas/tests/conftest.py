"""A schema of its own in a real Postgres, and the real quota service on loopback."""

import json
import os
import subprocess
import uuid
from importlib import import_module, reload
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from stripe_inbox import SCHEMA  # what `stripe-inbox schema` prints

ROOT = Path(__file__).parents[1]


class Quota:
    secret = "whsec_" + "OnlyForTests" * 4

    def __init__(self, ledger):
        self._ledger, self._port = ledger, "0"

    def start(self):
        settings = {"SIGNING_SECRET": self.secret, "LEDGER": str(self._ledger), "PORT": self._port}
        self._process = subprocess.Popen(
            ["node", ROOT / "quota" / "server.mjs"],
            env=os.environ | settings | {"HOST": "127.0.0.1"},
            stdout=subprocess.PIPE,
            text=True,
        )
        self.url = self._process.stdout.readline().strip()
        self._port = self.url.removesuffix("/grants").rpartition(":")[2]

    def stop(self):
        with self._process:
            self._process.kill()

    def grants(self):
        lines = self._ledger.read_text().splitlines() if self._ledger.exists() else []
        return [(grant["account"], grant["minutes"]) for grant in map(json.loads, lines)]


@pytest.fixture
def quota(tmp_path):
    service = Quota(tmp_path / "grants.jsonl")
    service.start()
    yield service
    service.stop()


@pytest.fixture
def dsn():
    if not (server := os.environ.get("TEST_DATABASE_URL")):
        pytest.fail("Set TEST_DATABASE_URL to a Postgres in which tests may create schemas.")
    schema = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE SCHEMA {schema}")
        yield make_conninfo(server, options=f"-c search_path={schema}")
        admin.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture
def db(dsn):
    with psycopg.connect(dsn, autocommit=True) as connection:
        connection.execute(SCHEMA)
        connection.execute((ROOT / "schema.sql").read_text())
        connection.execute("INSERT INTO accounts (stripe_customer) VALUES ('cus_1')")
        yield connection


@pytest.fixture
def inbox(db, dsn, quota, stripe_harness, monkeypatch):
    monkeypatch.setenv("QUOTA_URL", quota.url)
    app = reload(import_module("handlers")).app  # it reads that variable when it is imported
    return stripe_harness(app, secrets={"database": dsn, "quota-signing": quota.secret})
