"""Public Stripe events and recorded objects, which are kept outside the repository."""

import json
import os
from pathlib import Path

import pytest


def public_events(pattern):
    return _read("STRIPE_INBOX_EVENTS", pattern)


def recorded_objects(pattern):
    return _read("STRIPE_INBOX_OBJECTS", pattern)


def recorded_histories(pattern):
    """Each is a list of one purchase's plans, paid invoice, charge, credit note and refund."""
    return _read("STRIPE_INBOX_HISTORIES", pattern)


def _read(variable, pattern):
    if not (folder := os.environ.get(variable)):
        pytest.skip(f"{variable} does not name a folder of Stripe's JSON")
    paths = sorted(Path(folder).glob(pattern))
    assert paths, f"no {pattern} in {folder}"
    return [json.loads(path.read_bytes()) for path in paths]
