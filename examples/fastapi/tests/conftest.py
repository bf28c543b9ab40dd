"""A database of its own for each test, so that no key is left from another."""

import asyncio
import os
import uuid
from hashlib import sha256

import asyncpg
import pytest
from fastapi.testclient import TestClient
from shop import billing, web
from sqlalchemy import make_url


def run(url, statement, *values):
    async def connected():
        connection = await asyncpg.connect(url)
        try:
            await connection.execute(statement, *values)
        finally:
            await connection.close()

    asyncio.run(connected())


@pytest.fixture
def url():
    if not (server := os.environ.get("TEST_DATABASE_URL")):
        pytest.fail("Set TEST_DATABASE_URL to a Postgres in which tests may create databases.")
    name = f"test_{uuid.uuid4().hex}"
    run(server, f"CREATE DATABASE {name}")
    yield make_url(server).set(database=name).render_as_string(hide_password=False)
    run(server, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def inbox(url, stripe_harness):
    return stripe_harness(billing.app, secrets={"database": url})


@pytest.fixture
def browser(url, inbox, monkeypatch):
    """Signed in as the user 7. The user 8 exists too."""
    monkeypatch.setenv("DATABASE_URL", url)
    monkeypatch.setattr(web, "inbox", inbox)
    with TestClient(web.api, cookies={"token": "token-7"}) as browser:
        for user in (7, 8):
            token_hash = sha256(f"token-{user}".encode()).hexdigest()
            run(url, "INSERT INTO users VALUES ($1, $2, 0)", user, token_hash)
        yield browser
