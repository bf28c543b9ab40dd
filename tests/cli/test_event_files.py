import json
import time

import pytest

from stripe_inbox import App, billing, testing
from stripe_inbox.cli._event_files import read_events
from stripe_inbox.errors import StripeInboxError
from tests.support.recorded import recorded_objects
from tests.support.shop import event

FIRST, SECOND = event("evt_1", name='Zoë\u00a0Ng \\" \u2028'), event("evt_2")
PRETTY = json.dumps(FIRST, indent=2, ensure_ascii=False)


def bodies(content, event_type=None):
    return read_events([("f.json", content)], event_type)


def read(text, event_type=None):
    return [json.loads(body) for body in bodies(text.encode(), event_type)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_saved_event_is_sent_as_written(encoding):
    assert bodies(f"{PRETTY}\r\n".encode(encoding)) == [f"{PRETTY}\r\n".encode()]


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
        bodies(content)


@pytest.mark.parametrize("outer_quotes", ['"', ""])
def test_escaped_json_is_named_without_a_scan_for_each_quote(outer_quotes):
    escaped = json.dumps(json.dumps(FIRST | {"lines": ["a"] * 300_000}))[1:-1]
    with pytest.raises(StripeInboxError, match="quotes escaped"):
        read(outer_quotes + escaped + outer_quotes)


@pytest.mark.parametrize(
    "log",
    [
        "> Ready! You are using Stripe API Version [2025-03-31]. Your secret is whsec_1\n",
        "2026-01-05 10:00:00   --> invoice.paid [evt_1]\n",
        "\x1b[2m2026-01-05 10:00:00\x1b[0m  <--  [200] POST http://localhost:4242 [evt_1]\n",
    ],
)
def test_the_log_of_stripe_listen_is_named_with_what_to_run(log):
    with pytest.raises(StripeInboxError, match=r"log of `stripe listen`.*--forward-to") as refusal:
        read(log)
    assert "whsec_" not in str(refusal.value)


def test_an_arrow_in_a_broken_event_is_no_log():
    with pytest.raises(StripeInboxError, match="not JSON at line 2"):
        read('{"note": "a --> b",\n')


@pytest.mark.parametrize(("bus", "field"), [("eventbridge", "detail"), ("eventgrid", "data")])
def test_a_recorded_envelope_gives_the_event_inside(bus, field):
    envelopes = recorded_objects(f"stripe-go/{bus}.*.json")
    inside = [each[field] for each in envelopes]
    assert read(json.dumps(envelopes)) == inside
    assert read(json.dumps(envelopes[0]), "invoice.paid") == inside[:1]


@pytest.mark.parametrize(
    ("mark", "field"), [("detail-type", "detail"), ("specversion", "data"), ("eventType", "data")]
)
def test_an_envelope_is_never_taken_for_the_event(mark, field):
    envelope, inside = {"id": "the-bus", mark: "1"}, testing.event("invoice.paid")
    assert read(json.dumps(envelope | {"type": "a", field: inside})) == [inside]


def test_an_envelope_with_no_event_inside_is_refused():
    with pytest.raises(StripeInboxError, match="not a Stripe event"):
        read('{"specversion": "1.0", "id": "the-bus", "type": "a", "data_base64": "e30="}')


@pytest.mark.parametrize("in_one_file", [True, False])
@pytest.mark.parametrize("statuses", [("active", "past_due"), ("unpaid", "active", "unpaid")])
def test_states_of_one_object_keep_their_order(stripe_harness, statuses, in_one_file):
    pastes = [json.dumps(testing.subscription(status=each)).encode() for each in statuses]
    files = [("f.json", each) for each in ([b"\n".join(pastes)] if in_one_file else pastes)]
    sent, again = (read_events(files, "customer.subscription.updated") for _ in range(2))
    app = App()
    table = billing.track_subscriptions(app)
    harness = stripe_harness(app)
    for body in reversed(sent):
        harness.deliver(body)

    assert len(harness.rows()) == len(statuses)
    [row] = harness.items(table)
    assert (row["status"], row.get("guessed")) == (statuses[-1], None)
    assert [json.loads(each)["id"] for each in sent] == [json.loads(each)["id"] for each in again]
    assert json.loads(sent[-1])["created"] <= time.time()


def test_a_state_pasted_twice_running_is_a_redelivery_under_the_id_it_always_had():
    events = read('{"id": "in_1", "object": "invoice"}' * 2, "invoice.paid")
    assert [each["id"] for each in events] == ["evt_bb0d2fcb2975b282808f3bf3"] * 2
