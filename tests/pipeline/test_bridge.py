"""The door for EventBridge: every message is stored, set aside or left on its queue."""

import json
from random import Random

import pytest

from stripe_inbox._inbox import payload
from tests.support.eventbridge import Door, wrapped
from tests.support.recorded import recorded_objects
from tests.support.shop import Shop, balances, event


@pytest.fixture
def stepper(in_process):
    return in_process(Shop().app, secret=None)


@pytest.fixture
def door(stepper):
    return Door(stepper.runtime)


def test_stripes_own_envelopes_are_stored_under_the_events_id(in_process):
    stepper = in_process(Shop().app, secret=None, livemode=True)
    envelopes = recorded_objects("stripe-go/eventbridge.*.json")

    assert Door(stepper.runtime).send(*map(json.dumps, envelopes)) == []

    assert stepper.rows().keys() == {"evt_test_123", "evt_test_789"}
    for each in envelopes:
        row = stepper.row(each["detail"]["id"])
        assert json.loads(payload.decompress(row.body)) == each["detail"]
        assert (row.came_by, row.secret, row.deliveries) == ("eventbridge", None, 1)


def test_a_repeat_under_another_outer_id_is_a_duplicate(stepper, door):
    assert door.send(wrapped(event()), wrapped(event())) == []
    stepper.drain()

    assert (stepper.rows()["evt_1"], stepper.row("evt_1").deliveries) == ("processed", 2)
    assert list(stepper.claims().values()) == ["evt_1"]
    assert balances(stepper) == {"cus_1": 500}
    assert stepper.metric("EventsNew") == stepper.metric("EventsDuplicate") == [1]


def test_while_dynamodb_is_down_a_message_stays_on_its_queue(stepper, door):
    stepper.before("PutItem", OSError())

    assert door.send(wrapped(event()), wrapped(event("evt_2"))) == [0]
    assert (list(stepper.rows()), door.unstored()) == (["evt_2"], [])
    assert door.send(wrapped(event())) == []
    assert stepper.rows().keys() == {"evt_1", "evt_2"}


def nested(numbers, depth):
    """Indented, each number takes a line of twice `depth` spaces."""
    return json.loads("[" * depth + ",".join("0" * numbers) + "]" * depth)


def test_the_size_limit_is_a_webhooks_and_counts_the_indented_body(stepper, door):
    def of_size(event_id, size):
        padding = size - len(json.dumps(event(event_id, a=nested(10_000, 90), b=""), indent=2))
        return wrapped(event(event_id, a=nested(10_000, 90), b="x" * padding))

    fits, over = (of_size(f"evt_{n}", payload.MAX_BODY_BYTES + n) for n in (0, 1))
    assert door.send(fits, over) == []

    assert len(payload.decompress(stepper.row("evt_0").body)) == payload.MAX_BODY_BYTES
    assert (list(stepper.rows()), door.unstored()) == (["evt_0"], [("too_large", over)])
    assert (stepper.logs()[-1]["code"], stepper.logs()[-1]["id"]) == ("too_large", "evt_1")


REFUSED = {
    "live": ("wrong_mode", wrapped(event() | {"livemode": True})),
    "thin-live": ("wrong_mode", wrapped({"id": "evt_1", "type": "v1.x", "livemode": True})),
    "large": ("too_large", wrapped(event(note=Random(0).randbytes(330_000).hex()))),
    "40-mb-indented": ("too_large", wrapped(event(note=nested(33_000, 600)))),
    "other-source": ("wrong_source", wrapped(event(), "aws.partner/stripe.com/ed_1234")),
    "unwrapped": ("wrong_source", json.dumps(event())),
    "list": ("wrong_source", "[]"),
    "no-detail": ("not_an_event", wrapped(None)),
    "no-id": ("not_an_event", wrapped({"type": "invoice.paid"})),
    "text": ("not_an_event", "jenny@example.com"),
    "deep": ("not_an_event", "[" * 100_000),
}


@pytest.mark.parametrize(("code", "message"), REFUSED.values(), ids=REFUSED)
def test_what_no_retry_would_store_is_set_aside_whole(stepper, door, code, message):
    assert door.send(message) == []

    assert (stepper.rows(), door.unstored()) == ({}, [(code, message)])
    assert [line["code"] for line in stepper.logs()] == [code]
    assert "jenny" not in "".join(stepper.lines)


def test_what_cannot_be_set_aside_stays_on_its_queue(stepper, door):
    stepper.before("SendMessage", OSError())
    assert door.send(wrapped(event() | {"livemode": True})) == [0]
