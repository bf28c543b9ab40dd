from contextlib import ExitStack

import pytest

from tests.support.credits import Business


@pytest.fixture
def business():
    """Builds a `Business`: by default one that sells credits through `billing.grants`."""
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(Business(*args, **options))


@pytest.fixture
def shop(business):
    return business()
