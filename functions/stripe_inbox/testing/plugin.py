"""The pytest plugin. pytest loads it on every run, so it imports nothing heavy until used."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

from stripe_inbox import testing

if TYPE_CHECKING:
    from stripe_inbox._app.app import App


@pytest.fixture
def stripe_harness() -> "Iterator[Callable[..., testing.Harness]]":
    """`stripe_harness(app)` gives a `Harness` that is closed when the test ends."""
    with ExitStack() as harnesses:

        def make(app: "App", **options: Any) -> "testing.Harness":
            return harnesses.enter_context(testing.Harness(app, **options))

        yield make


@pytest.fixture
def stripe_empty_keys() -> "Callable[[testing.Harness], testing.Harness]":
    """`stripe_empty_keys(harness)` empties our tables in each SQL store of its app, and returns it.

    A key left by an earlier test would make an event `processed` with no effect. It refuses a
    database that is not named as a test's.
    """
    return testing.Harness._empty_keys
