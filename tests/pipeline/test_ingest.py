import base64
import json
import os
import subprocess
import sys
import time
from random import Random

import pytest
from botocore.exceptions import ReadTimeoutError

from stripe_inbox._clients.stripe import sign
from stripe_inbox._inbox import payload
from tests.support.shop import Shop, balances, event
from tests.support.stepper import SECRET

BODY = json.dumps(event(description="Grüße"), ensure_ascii=False, indent=2).encode()


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def stepper(in_process, shop):
    return in_process(shop.app)


def test_a_base64_body_is_verified_decoded_and_stored_byte_for_byte(stepper):
    status, _ = stepper.post(BODY, body=base64.b64encode(BODY).decode(), isBase64Encoded=True)

    assert status == 200
    assert payload.decompress(stepper.row("evt_1").body) == BODY


@pytest.mark.parametrize("name", ["Stripe-Signature", "stripe-signature"])
def test_the_header_in_either_spelling(stepper, name):
    assert stepper.post(BODY, headers={name: sign(BODY, SECRET)})[0] == 200
    assert stepper.rows() == {"evt_1": "received"}


@pytest.mark.parametrize("pasted", ["{}\n", "  {} ", '"{}"', "'{}'\r\n", '{{"main": " {}\\n"}}'])
def test_a_pasted_secret_is_trimmed(in_process, shop, pasted):
    stepper = in_process(shop.app, secret=pasted.format(SECRET))

    assert stepper.post(BODY)[0] == 200
    assert stepper.rows() == {"evt_1": "received"}


def test_an_api_key_in_place_of_the_signing_secret(in_process, shop):
    stepper = in_process(shop.app, secret="sk_test_hunter2")

    assert stepper.post(BODY, secret="sk_test_hunter2")[0] == 503
    assert "API key is stored where the signing secret belongs" in stepper.lines[0]
    assert "hunter2" not in stepper.lines[0]
    assert stepper.rows() == {}


def test_the_placeholder_signs_nothing_and_the_real_secret_works_at_once(in_process, shop):
    stepper = in_process(shop.app, secret="GeneratedPlaceholder")
    status, body = stepper.post(BODY, secret="GeneratedPlaceholder")
    assert (status, body["error"], stepper.rows()) == (503, "no_signing_secret", {})

    stepper.set_secret(SECRET)

    assert stepper.post(BODY)[0] == 200


def test_the_row_names_the_second_of_two_secrets_as_soon_as_it_is_added(stepper):
    stepper.post(event("evt_0"))
    stepper.set_secret(json.dumps({"account": SECRET, "connect": "whsec_second"}))

    assert stepper.post(BODY, secret="whsec_second")[0] == 200
    assert stepper.row("evt_1").secret == "connect"


def test_forged_requests_do_not_each_cost_a_call_to_secrets_manager(stepper):
    for _ in range(20):
        stepper.post(BODY, secret="whsec_forged")

    assert [name for name, _ in stepper.calls] == ["GetSecretValue"] * 2
    assert stepper.metric("SignaturesRejected") == [1] * 20


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({}, "missing_signature"),
        ({"stripe-signature": "nonsense"}, "invalid_signature"),
        ({"stripe-signature": "t=1,v1=é"}, "invalid_signature"),
        ({"stripe-signature": sign(BODY + b" ", SECRET)}, "invalid_signature"),
        ({"stripe-signature": sign(BODY, SECRET, int(time.time()) - 301)}, "invalid_signature"),
    ],
    ids=["missing", "malformed", "not ascii", "another body", "stale"],
)
def test_an_unverified_request_leaves_no_trace(stepper, headers, code):
    status, body = stepper.post(BODY, headers=headers)

    assert (status, body["error"], stepper.rows()) == (400, code, {})
    assert "evt_1" not in "".join(stepper.lines)
    assert SECRET[-4:] not in json.dumps(body) + "".join(stepper.lines)


def test_a_body_that_is_not_utf8(stepper):
    body = base64.b64encode(b"\xff\xfe").decode()

    assert stepper.post(BODY, body=body, isBase64Encoded=True)[0] == 400


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b"{", b'{"id": 1, "type": "a"}', b'{"id": "a"}', b'{"id": "\\ud800", "type": "a"}',
     pytest.param(b"[" * 100_000, id="deep")],
)  # fmt: skip
def test_signed_but_not_an_event(stepper, body):
    status, answer = stepper.post(body)

    assert (status, answer["error"], stepper.rows()) == (400, "not_an_event", {})


@pytest.mark.parametrize(
    ("stack_is_live", "fields"),
    [(False, {"livemode": True}), (True, {}), (False, {"livemode": True, "account": "acct_1"})],
)
def test_the_wrong_mode(in_process, shop, stack_is_live, fields):
    stepper = in_process(shop.app, livemode=stack_is_live)

    status, body = stepper.post(event() | fields)

    assert (status, body["error"], stepper.rows()) == (400, "wrong_mode", {})


def test_an_id_and_a_type_are_enough_even_at_a_live_stack(in_process, shop):
    stepper = in_process(shop.app, livemode=True)

    stepper.deliver({"id": "évt 1", "type": "ping"})

    assert stepper.rows() == {"évt 1": "ignored"}
    assert stepper.deduplication_ids()[0].isalnum()


def test_a_connected_accounts_test_event_at_a_live_stack_is_ignored(in_process, shop):
    stepper = in_process(shop.app, livemode=True)

    stepper.deliver(event() | {"account": "acct_1"})

    assert (stepper.rows(), stepper.claims(), balances(stepper)) == ({"evt_1": "ignored"}, {}, {})
    assert shop.runs == []


def test_a_thin_event(in_process):
    shop = Shop(on="v1.customer.*", key=lambda event: (event.id, event.created))
    stepper = in_process(shop.app)

    stepper.deliver(
        {
            "id": "evt_thin",
            "object": "v2.core.event",
            "type": "v1.customer.updated",
            "created": "2023-11-14T22:13:20.123Z",
            "related_object": {"id": "cus_1", "type": "customer", "url": "/v1/customers/cus_1"},
        }
    )

    assert (stepper.row("evt_thin").state, stepper.row("evt_thin").object_id) == (
        "processed",
        "cus_1",
    )
    assert stepper.claims() == {"grant#evt_thin#1700000000": "evt_thin"}
    assert balances(stepper) == {"cus_1": 500}


def test_a_detached_card_is_still_found_under_its_customer(stepper):
    detached = event("evt_1", "payment_method.detached", id="pm_1", customer=None)
    detached["data"]["previous_attributes"] = {"customer": "cus_1"}

    stepper.post(detached)

    assert stepper.row("evt_1").customer == "cus_1"


def test_an_upcoming_invoice_has_no_id(in_process):
    shop = Shop(on="invoice.upcoming", key=lambda event: event.id)
    stepper = in_process(shop.app)

    stepper.deliver(event("evt_1", "invoice.upcoming", id=None))

    assert (stepper.row("evt_1").state, stepper.row("evt_1").object_id) == ("processed", None)
    assert balances(stepper) == {"cus_1": 500}


@pytest.mark.parametrize(
    "padding", ["x" * 2_100_000, Random(0).randbytes(320_000).hex()], ids=["raw", "compressed"]
)
def test_too_large_raises_the_alarm_only_if_signed(stepper, padding):
    stepper.post(event(padding=padding), secret="whsec_forged")
    assert stepper.metric("SignedTooLarge") == []

    assert stepper.post(event(padding=padding))[0] == 413
    assert (stepper.metric("SignedTooLarge"), stepper.rows()) == ([1], {})


def test_a_hanging_table_gets_a_503_before_five_simulated_seconds(stepper):
    def hang():
        stepper.clock.sleep(2)
        raise ReadTimeoutError(endpoint_url="dynamodb")

    started = stepper.clock.now()
    stepper.before("PutItem", hang, times=5)

    assert stepper.post(BODY)[0] == 503
    assert (stepper.clock.now() - started).total_seconds() < 5
    assert (stepper.rows(), stepper.metric("IngestUnavailable")) == ({}, [1])


def test_a_duplicate_is_acknowledged_even_if_it_cannot_be_counted(stepper):
    stepper.post(BODY)
    stepper.before("UpdateItem", ReadTimeoutError(endpoint_url="dynamodb"))

    assert stepper.post(BODY) == (200, {"received": True, "duplicate": True})
    assert stepper.row("evt_1").deliveries == 1


def test_ingest_imports_nothing_that_handlers_need():
    code = "import sys, stripe_inbox.lambdas.ingest; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], env=os.environ, text=True)

    assert "stripe_inbox._pipeline.ingest" in loaded
    parts = ("_app", "_keys", "_reconciler", "_verify", "billing", "contrib", "_pipeline.filing")
    assert [part for part in parts if f"stripe_inbox.{part}" in loaded] == []
