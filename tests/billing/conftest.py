import pytest

from stripe_inbox.testing import FakeStripe
from tests.billing.till import Till


@pytest.fixture
def fake():
    with FakeStripe() as fake:
        yield fake


@pytest.fixture
def keyless_till(in_process, fake):
    return Till(in_process, fake)


@pytest.fixture
def till(keyless_till):
    """On DynamoDB, for what no store has a say in."""
    keyless_till.store_api_key()
    return keyless_till


@pytest.fixture
def sql_till(in_process, fake, postgres, database):
    till = Till(in_process, fake, postgres, database)
    till.store_api_key()
    return till


@pytest.fixture(params=["dynamodb", "postgres"])
def any_till(request):
    return request.getfixturevalue("till" if request.param == "dynamodb" else "sql_till")
