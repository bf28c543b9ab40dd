"""Stripe's rate limit is the inbox's real ceiling, so each fact may ask it only so much."""

import pytest

from benchmarks.stripe_reads import AT_MOST, requests_for
from tests.support.payments import ACACIA, BASIL


@pytest.mark.parametrize("version", [BASIL, ACACIA])
@pytest.mark.parametrize("fact", AT_MOST)
def test_all_the_events_of_a_fact_ask_stripe_little(fact, version):
    paths = requests_for(fact, version)
    assert len(paths) <= AT_MOST[fact], paths
