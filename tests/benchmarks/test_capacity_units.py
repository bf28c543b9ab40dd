"""The benchmark's bill rests on these rules."""

from benchmarks.capacity_units import index_units, read_units, size, write_units
from stripe_inbox._core.tables import BY_STATE, Table

TABLE = Table("inbox", "id", indexes=(BY_STATE,))
OPEN = {"id": {"S": "evt_1"}, "lane": {"S": "open#1"}, "due": {"N": "1"}}


def test_names_count_and_binary_counts_as_its_bytes():
    assert size({"id": {"S": "é"}, "body": {"B": "AAAA"}, "n": {"N": "123400"}}) == 4 + 7 + 4


def test_a_write_is_billed_by_the_started_kb_of_the_larger_version():
    full, over = {"a": {"S": "x" * 1023}}, {"a": {"S": "x" * 1024}}
    assert [write_units({}, full), write_units(full, over), write_units(over, full)] == [1, 2, 2]


def test_an_index_is_billed_only_for_what_changes_in_it():
    assert index_units(TABLE, {}, OPEN) == 1
    assert index_units(TABLE, OPEN, OPEN | {"state": {"S": "processing"}}) == 0
    assert index_units(TABLE, OPEN, OPEN | {"replayed_at": {"N": "2"}}) == 1
    assert index_units(TABLE, OPEN, OPEN | {"due": {"N": "2"}}) == 2
    assert index_units(TABLE, OPEN, {"id": OPEN["id"]}) == 1


def test_a_read_is_billed_by_the_started_4_kb_even_if_it_finds_nothing():
    half = {"a": {"S": "x" * 2048}}
    assert [read_units(items, True) for items in ([], [half], [half, half])] == [1, 1, 2]
    assert read_units([half], False) == 0.5
