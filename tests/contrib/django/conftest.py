import pytest

from stripe_inbox.contrib.django import Django
from tests.support.django import DjangoShop, pointed_at


@pytest.fixture
def django_settings(database):
    """`DATABASES["default"]`, for this test's database."""
    with pointed_at(database.dsn) as settings:
        yield settings


@pytest.fixture
def shop(in_process, database, django_settings):
    return DjangoShop(in_process, Django(), database)
