import zlib
from hashlib import sha256
from random import Random

import pytest

from stripe_inbox._inbox import payload

BODY = b'{\n  "id": "evt_1",\n  "object": "event",\n  "pending_webhooks": 1\n}'


def test_the_dictionary_never_changes():
    """Every stored body needs it. A better one must be added beside it, not in its place."""
    assert sha256(payload.DICTIONARY).hexdigest() == (
        "bb84e66cc8d691027788d6ae720f54ffc4b0cb4a5d2f3196af6f2a944efdc9d4"
    )


@pytest.mark.parametrize("body", [b"", BODY, Random(0).randbytes(100_000)], ids=len)
def test_a_body_comes_back_byte_for_byte(body):
    assert payload.decompress(payload.compress(body)) == body


def test_field_names_cost_less_than_in_plain_zlib():
    assert len(payload.compress(BODY)) < len(zlib.compress(BODY)) / 2


def test_plain_zlib_opens():
    assert payload.decompress(zlib.compress(BODY)) == BODY


def test_a_body_cut_short_is_an_error_and_not_a_shorter_body():
    with pytest.raises(zlib.error, match="cut short"):
        payload.decompress(payload.compress(BODY)[:-1])
