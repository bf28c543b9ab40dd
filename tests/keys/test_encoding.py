"""Two different keys never share an id: the second customer would never get their grant."""

from hashlib import sha256
from itertools import product
from urllib.parse import unquote

from hypothesis import given
from hypothesis import strategies as st

from stripe_inbox._keys.encoding import OperationKey
from tests.support.properties import seeded

# Pieces that an encoding could confuse, such as a separator and its own escape.
TRICKY = ["#", "%", "%23", "%25", "23", "1", "\x00", "%00", "\ud800", "%ED%A0%80", "é", "e\u0301"]
tricky = st.lists(st.sampled_from(TRICKY), min_size=1, max_size=4).map("".join)
any_text = st.text(st.characters(exclude_categories=()), min_size=1)
long_text = st.builds(lambda size, end: "x" * size + end, st.integers(500, 3000), tricky)
keys = st.lists(tricky | any_text | long_text | st.integers(), min_size=1, max_size=4).map(tuple)
names = st.sampled_from(["grant", "grant.1", "grant:1", "Grant", "1", "g" * 100])


def meaning(parts):
    return tuple(map(str, parts))


def ids_of(key):
    senders = ("a", "a1", "a:1")
    messages = (key.message_id(sender, number) for sender in senders for number in (0, 1, 11))
    return [key.id, key.idempotency_key, *messages]


def test_no_two_short_keys_of_tricky_pieces_collide():
    parts = {"".join(each) for size in (1, 2) for each in product(TRICKY, repeat=size)}
    every = [each for size in (1, 2) for each in product(parts, repeat=size)]
    assert len({OperationKey.of("grant", each).id for each in every}) == len(every)


@seeded(100)
@given(st.lists(st.tuples(names, keys), min_size=2, max_size=6))
def test_different_keys_share_no_id(pairs):
    different = {(name, meaning(parts)): OperationKey.of(name, parts) for name, parts in pairs}
    ids = [each for key in different.values() for each in ids_of(key)]
    assert len(set(ids)) == len(ids)


@seeded(200)
@given(names, keys)
def test_an_id_decodes_to_its_key_or_is_a_hash_that_no_key_can_spell(name, parts):
    operation, *encoded = OperationKey.of(name, parts).id.split("#")
    assert operation == name
    if encoded[0]:
        assert tuple(unquote(each, errors="surrogatepass") for each in encoded) == meaning(parts)
    else:
        spellings = (encoded[1], f"#{encoded[1]}")
        assert OperationKey.of(name, parts) not in [OperationKey.of(name, s) for s in spellings]
        assert OperationKey.of(name, parts) != OperationKey.of(name, (*parts, "more"))


def test_a_long_key_is_hashed_whole():
    assert OperationKey.of("grant", "x" * 513).text == "#" + sha256(b"x" * 513).hexdigest()


@seeded(100)
@given(names, keys)
def test_a_key_has_one_id_however_it_is_spelled_and_every_store_takes_it(name, parts):
    key = OperationKey.of(name, parts)
    assert key == OperationKey.of(name, meaning(parts))
    assert OperationKey.of(name, parts[0]) == OperationKey.of(name, parts[:1])
    assert len(key.id.encode()) <= 2048  # DynamoDB's limit
    assert "\x00" not in key.id  # which Postgres refuses
    assert all(each.isascii() and len(each) <= 128 for each in ids_of(key)[1:])
