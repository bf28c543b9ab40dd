"""Property tests. They are derandomized: a run tries the same examples each time."""

from hypothesis import HealthCheck, settings

from tests.support.sizes import FULL


def seeded(examples):
    scale = 10 if FULL else 1
    return settings(
        max_examples=examples * scale,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
