from contextlib import closing

import pytest

from stripe_inbox import Postgres
from tests.support.postgres import Database


@pytest.fixture
def database():
    with closing(Database()) as database:
        database.run("CREATE TABLE grants (customer text, credits int)")
        yield database


@pytest.fixture
def postgres(database):
    with closing(Postgres(dsn=database.dsn)) as store:
        yield store
