"""GET /events, and the listing that it shares with `events list`."""

import base64
import json
from datetime import timedelta

import pytest

from stripe_inbox import Reject, RetryLater, Skip
from stripe_inbox._clients.dynamodb import present
from stripe_inbox._inbox.row import Row
from stripe_inbox.lambdas import audit
from tests.audit.stock import add_rows, dead_messages
from tests.support import in_process_aws
from tests.support.shop import Shop, event
from tests.support.sizes import sized
from tests.support.stepper import Stepper


def basic(credentials):
    return "Basic " + base64.b64encode(credentials.encode()).decode()


def audited(stepper, password="sesame"):
    stepper.secretsmanager.put_secret_value(
        SecretId=stepper.settings.audit_secret_id, SecretString=password
    )
    handler = audit.build(stepper.runtime)

    def get(row_id=None, authorization=basic("audit:sesame"), **query):  # noqa: B008
        request = present(
            headers=present(authorization=authorization),
            pathParameters=row_id and {"id": row_id},
            queryStringParameters=query or None,
        )
        response = handler(request, stepper.context())
        return response["statusCode"], json.loads(response["body"])

    stepper.get = get
    return stepper


def ids(stepper, **query):
    found, cursor = [], ""
    while cursor is not None:
        status, page = stepper.get(**query, cursor=cursor)
        assert status == 200
        assert page["events"] or (found, page["next"]) == ([], None)
        found, cursor = found + [each["id"] for each in page["events"]], page["next"]
    return found


@pytest.fixture(scope="module")
def stepper():
    """One event in each state, a minute apart."""
    shop = Shop()
    stepper = audited(Stepper(in_process_aws.session(), shop.app))
    happenings = {
        "evt_done": [],
        "evt_dead": [Reject("private")],
        "evt_skip": [Skip("private")],
        "evt_fail": [ValueError("private")],
        "evt_wait": [RetryLater(3600)],
    }
    for number, (event_id, during) in enumerate(happenings.items()):
        shop.during = during
        stepper.deliver(
            event(event_id, id=f"in_{number}", customer=f"cus_{number % 2}", n="private")
        )
        stepper.clock.sleep(60)
    stepper.post(event("evt_new", "charge.failed", id="ch_1", customer=None))
    return stepper


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, "new wait fail skip dead done"),
        ({"limit": "1"}, "new wait fail skip dead done"),
        ({"state": "", "type": ""}, "new wait fail skip dead done"),
        ({"state": "processed"}, "done"),
        ({"state": "dead"}, "dead"),
        ({"state": "ignored"}, "skip"),
        ({"state": "retrying", "limit": "1"}, "wait fail"),
        ({"state": "received"}, "new"),
        ({"state": "open", "limit": "2"}, "new wait fail"),
        ({"state": "open", "until": "1m"}, "fail"),
        ({"state": "open", "customer": "cus_0"}, "wait"),
        ({"since": "4m", "until": "2m", "limit": "1"}, "skip dead"),
        ({"until": "0"}, ""),
        ({"owner": "cus_1"}, "fail dead"),
        ({"state": "processed", "customer": "cus_0", "limit": "1"}, "done"),
        ({"type": "charge.failed"}, "new"),
        ({"type": "invoice.*", "since": "2m"}, "wait fail"),
        ({"customer": "cus_1"}, "fail dead"),
        ({"customer": "cus_1", "state": "retrying"}, "fail"),
        ({"object": "in_2"}, "skip"),
        ({"object": "in_2", "customer": "cus_1"}, ""),
        ({"since": "2999-01-01T00:00:00 01:00"}, ""),
        ({"customer": "cus_1 OR #state = :dead"}, ""),
    ],
)
def test_filters_list_newest_first(stepper, query, expected):
    assert ids(stepper, **query) == [f"evt_{name}" for name in expected.split()]


def test_messages_show_under_their_event_or_by_kind(stepper):
    [message] = stepper.get("evt_done")[1]["messages"]
    assert (message["type"], message["object_id"]) == ("receipt", "evt_done")
    assert (
        ids(stepper, kind="message")
        == ids(stepper, kind="message", type="receipt")
        == [message["id"]]
    )


def test_no_private_text_is_served(stepper):
    listed = {each["id"]: each for each in stepper.get()[1]["events"]}
    assert "private" not in json.dumps([listed, *(stepper.get(each) for each in listed)])
    assert listed["evt_fail"]["error"]["class"] == "ValueError"
    [grant] = listed["evt_done"]["operations"]
    assert (grant["key"], grant["outcome"], grant["result"]) == ("in_0", "committed", None)
    assert listed["evt_wait"]["operations"] == []


@pytest.mark.parametrize(
    "authorization",
    [
        *(None, "", "Basic", "Basic é", basic("audit:"), basic("audit:sesam")),
        *(basic("admin:sesame"), basic("audit:sesame").replace("Basic", "Bearer")),
    ],
)
def test_nothing_is_read_without_the_password(stepper, authorization):
    stepper.calls.clear()
    assert stepper.get(authorization=authorization)[0] == 401
    assert stepper.get("evt_done", authorization)[0] == 401
    assert {name for name, _ in stepper.calls} <= {"GetSecretValue"}


def test_a_blank_password_opens_nothing(in_process):
    stepper = audited(in_process(Shop().app), password=" ")
    assert stepper.get(authorization=basic("audit:"))[0] == 503


@pytest.mark.parametrize(
    "query",
    [
        *({"state": "done"}, {"kind": "x"}, {"limit": "0"}, {"limit": "²"}, {"since": "soon"}),
        *({"since": "9" * 30 + "d"}, {"cursor": "é"}, {"cursor": "AAAA"}, {"costumer": "cus_1"}),
        *({"customer": "c" * 3000}, {"now": "1"}, {"cls": "1"}),
        *({"until": "soon"}, {"since": "1h", "until": "2h"}),
    ],
)
def test_a_bad_query_is_a_400(stepper, query):
    status, body = stepper.get(**query)
    assert (status, body["error"]) == (400, "invalid_query")


@pytest.mark.parametrize("row_id", ["evt_unknown", "e" * 3000])
def test_an_unknown_id_is_a_404(stepper, row_id):
    assert stepper.get(row_id)[0] == 404


def test_it_only_queries_indexes_and_gets_items(stepper):
    stepper.calls.clear()
    for state in ("", "dead", "retrying", "processed"):
        stepper.get(state=state)
    stepper.get("evt_done")
    assert {name for name, _ in stepper.calls} <= {
        "Query",
        "GetItem",
        "BatchGetItem",
        "GetSecretValue",
    }
    assert all("IndexName" in params for name, params in stepper.calls if name == "Query")


def test_expired_rows_are_hidden_before_dynamodb_deletes_them(in_process):
    stepper = audited(in_process(Shop().app))
    stepper.deliver(event("evt_old"))
    stepper.post(event("evt_open"))
    stepper.clock.sleep(timedelta(days=91).total_seconds())
    assert ids(stepper) == ["evt_open"]
    assert stepper.get("evt_old")[0] == 404


def add_finished(stepper, numbers, per_millisecond=1):
    def row(number):
        at = stepper.clock.now() + timedelta(milliseconds=number // per_millisecond)
        return Row(id=f"evt_{number:06}", type="invoice.paid", received_at=at, customer="cus_1")

    add_rows(stepper, map(row, numbers))


def test_a_page_reads_on_to_a_rare_match_for_as_long_as_the_lambda_can(in_process):
    stepper = audited(in_process(Shop().app))
    for number in (0, 1):
        stepper.deliver(event(f"evt_rare_{number}", "charge.failed"))
        stepper.clock.sleep(1)
    add_finished(stepper, range(30))
    rare = ["evt_rare_1", "evt_rare_0"]

    def first_page():
        page = stepper.get(type="charge.*", limit="2")[1]
        return [each["id"] for each in page["events"]], page["next"]

    assert first_page() == (rare, None)
    stepper.before("BatchGetItem", lambda: stepper.clock.sleep(600))
    found, cursor = first_page()
    assert found == []
    assert [each["id"] for each in stepper.get(type="charge.*", cursor=cursor)[1]["events"]] == rare

    stepper.deliver(event("evt_newest", "charge.failed"))
    stepper.before("BatchGetItem", lambda: stepper.clock.sleep(6))
    found, cursor = first_page()  # with something to show, it gives up sooner
    assert (found, cursor is None) == (["evt_newest"], False)


def test_dead_messages_are_not_read_for_a_list_of_dead_events(in_process):
    stepper = audited(in_process(Shop().app))
    with dead_messages(stepper, 5):
        assert ids(stepper, state="dead") == []
    assert "BatchGetItem" not in dict(stepper.calls)


def test_pages_neither_repeat_nor_miss_rows_of_one_millisecond(in_process):
    stepper = audited(in_process(Shop().app))
    add_finished(stepper, range(130), per_millisecond=60)
    expected = [f"evt_{number:06}" for number in reversed(range(130))]
    assert ids(stepper, limit="17") == ids(stepper, customer="cus_1", limit="13") == expected


@sized("rows", 1000, 50_000)
def test_a_first_page_reads_no_more_from_a_large_table(in_process, rows):
    stepper, counts = in_process(Shop().app), []

    def count(parsed, **_):
        counts.append(
            parsed.get("ScannedCount", 0) + sum(map(len, parsed.get("Responses", {}).values()))
        )

    stepper.runtime.dynamo.client.meta.events.register("after-call", count)
    audited(stepper)
    queries = [{"state": "processed"}, {"state": "dead"}, {"type": "invoice.paid"}]
    queries += [{"customer": "cus_1"}, {"state": "open"}]

    def items_read(query):
        counts.clear()
        assert stepper.get(**query)[0] == 200
        return sum(counts)

    add_finished(stepper, range(500))
    small = [items_read(query) for query in queries]
    add_finished(stepper, range(500, rows))
    large = [items_read(query) for query in queries]
    assert all(many <= few * 1.2 for few, many in zip(small, large, strict=True)), (small, large)
    assert 0 < max(large) < 300
