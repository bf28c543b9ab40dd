"""Whatever reaches ingest gets an answer, and only what is signed and answered 200 is stored."""

import hmac
import json
import time
from base64 import b64encode

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from stripe_inbox import App
from stripe_inbox._inbox.payload import MAX_BODY_BYTES, decompress
from tests.support import in_process_aws
from tests.support.properties import seeded
from tests.support.stepper import SECRET, Stepper

any_text = st.text(st.characters(exclude_categories=()), max_size=20)
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | any_text,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(any_text, inner, max_size=2),
    max_leaves=3,
)
identifiers = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=255)
loose = identifiers | any_json
objects = st.fixed_dictionaries(
    {},
    optional={
        "id": loose,
        "object": st.just("customer") | any_json,
        "type": st.just("customer") | any_json,
        "customer": loose | st.fixed_dictionaries({"id": loose}),
    },
)
OPTIONAL = {
    "created": any_json,
    "account": loose,
    "context": loose,
    "api_version": any_json,
    "related_object": objects | any_json,
    "data": st.fixed_dictionaries({"object": objects | any_json}) | any_json,
}
events = st.fixed_dictionaries({"id": identifiers, "type": identifiers}, optional=OPTIONAL)
near_events = st.fixed_dictionaries({"id": loose, "type": loose, "livemode": any_json})
bodies = st.binary() | (any_json | near_events).map(lambda each: json.dumps(each).encode())
signatures = any_text | st.lists(
    st.builds(
        "{}={}".format,
        st.sampled_from(["t", "v1", "v0", ""]),
        any_text | st.integers() | st.sampled_from(["0" * 64, "9" * 5000, "1e400", "nan", "="]),
    )
    | st.sampled_from(["t", "v1", ""]),
    max_size=4,
).map(",".join)


@pytest.fixture(scope="module")
def stepper():
    return Stepper(in_process_aws.session(), App())


def signature_of(body):
    now = int(time.time())
    digest = hmac.new(SECRET.encode(), b"%d.%b" % (now, body), "sha256").hexdigest()
    return f"t={now},v1={digest}"


def signed(body):
    headers = {"stripe-signature": signature_of(body)}
    return {"body": b64encode(body).decode(), "isBase64Encoded": True, "headers": headers}


def receive(stepper, request):
    """The status, and the ids that ingest tried to write, which it then forgets."""
    stepper.calls.clear()
    reply = stepper.ingest(request, stepper.context())
    assert isinstance(json.loads(reply["body"]), dict)
    stored = [
        stepper.row(each["Item"]["id"]["S"]) for name, each in stepper.calls[:] if name == "PutItem"
    ]
    for row in stored:
        stepper.dynamodb.delete_item(
            TableName=stepper.settings.inbox_table, Key={"id": {"S": row.id}}
        )
    return reply["statusCode"], [decompress(row.body) for row in stored]


@seeded(150)
@given(
    body=st.none() | any_text | st.just('{"id": "evt_1", "type": "invoice.paid"}'),
    is_base64=st.booleans(),
    signature=st.none() | signatures,
    headers=st.none() | st.dictionaries(any_text, any_text, max_size=2),
)
def test_an_unsigned_request_is_refused_and_never_stored(
    stepper, body, is_base64, signature, headers
):
    if signature is not None:
        headers = (headers or {}) | {"Stripe-Signature": signature}
    request = {"body": body, "isBase64Encoded": is_base64, "headers": headers}
    assert receive(stepper, request) == (400, [])


@seeded(100)
@given(bodies)
@example(b"[" * 100_000)
@example(b'{"id": "evt_1", "type": "a", "created": %b}' % (b"9" * 5000))
@example(b'\xef\xbb\xbf{"id": "evt_1", "type": "a"}')
@example('{"id": "evt_1", "type": "a"}'.encode("utf-16"))
@example(b" " * (MAX_BODY_BYTES + 1))
def test_any_signed_bytes_are_stored_exactly_or_refused_for_good(stepper, body):
    # Never 503, which from a healthy table would be an exception in disguise.
    assert receive(stepper, signed(body)) in [(200, [body]), (400, []), (413, [])]


@seeded(60)
@given(events)
def test_an_id_and_a_type_are_enough_whatever_else_the_event_holds(stepper, event):
    body = json.dumps(event).encode()
    assert receive(stepper, signed(body)) == (200, [body])


@seeded(100)
@given(st.integers(0, 38), st.binary(min_size=1, max_size=3))
def test_any_change_to_a_signed_body_is_refused(stepper, place, inserted):
    body = b'{"id": "evt_1", "type": "invoice.paid"}'
    changed = signed(body[:place] + inserted + body[place:])
    assert receive(stepper, changed | {"headers": signed(body)["headers"]}) == (400, [])
