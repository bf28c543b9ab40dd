"""How much a test does in `make test`, in `.ci/run` and in `make test-large`."""

import os

import pytest

FULL = os.environ.get("STRIPE_INBOX_TEST_FULL") == "1"


def sized(name, small, large):
    """Runs a test at one size among the slow tests, and at the other in `make test-large`."""
    sizes = [
        pytest.param(small, marks=pytest.mark.slow),
        pytest.param(large, marks=pytest.mark.large),
    ]
    return pytest.mark.parametrize(name, sizes)
