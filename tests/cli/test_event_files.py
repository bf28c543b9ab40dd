import json

import pytest

from stripe_inbox.cli._event_files import read_events
from stripe_inbox.errors import StripeInboxError
from tests.support.shop import event

FIRST, SECOND = event("evt_1", name='Zoë\u00a0Ng \\" \u2028'), event("evt_2")
PRETTY = json.dumps(FIRST, indent=2, ensure_ascii=False)


def read(text, event_type=None):
    return [json.loads(body) for body in read_events(text.encode(), "f.json", event_type)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_saved_event_is_sent_as_written(encoding):
    assert read_events(f"{PRETTY}\r\n".encode(encoding), "f.json") == [f"{PRETTY}\r\n".encode()]


@pytest.mark.parametrize(
    "text",
    [
        f"{json.dumps(FIRST)}\r\n\r\n{json.dumps(SECOND)}\n",
        f"{PRETTY}\ufeff{json.dumps(SECOND)}",
        json.dumps([FIRST, SECOND]),
        json.dumps({"object": "list", "data": [SECOND, FIRST], "has_more": False}),
    ],
    ids=["lines", "files joined", "array", "page of the event list"],
)
def test_several_events_come_oldest_first(text):
    assert read(text) == [FIRST, SECOND]


def test_no_break_spaces_are_indentation_outside_strings_only():
    assert read(PRETTY.replace("\n  ", "\n\u00a0\u00a0")) == [FIRST]


@pytest.mark.parametrize("pasted", [FIRST["data"], FIRST["data"]["object"]])
def test_the_dashboards_event_data_needs_only_a_type(pasted):
    with pytest.raises(StripeInboxError, match="--type"):
        read(json.dumps(pasted))
    [once], [again] = (read(json.dumps(pasted), "invoice.paid") for _ in range(2))
    assert (once["type"], once["data"], once["id"]) == ("invoice.paid", FIRST["data"], again["id"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" \n", "holds no events"),
        (b'{"object": "list", "data": []}', "holds no events"),
        (b'{"id": "evt_1", "type": "a"}\n{"id": 2}', "Item 2 of f.json"),
        (b'{"id": "evt_1", "type": "a"}\nnope', "line 2, column 1"),
        (b'{"name": "Zo\xeb"}', "Save it as UTF-8"),
        (b"[" * 200_000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_a_bad_file_names_the_cause(content, cause):
    with pytest.raises(StripeInboxError, match=cause):
        read_events(content, "f.json")
