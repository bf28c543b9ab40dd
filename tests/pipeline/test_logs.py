import json
import logging
import os
import re
import subprocess
import sys
import traceback

import pytest
from botocore.exceptions import ClientError

from stripe_inbox import Reject, Skip
from stripe_inbox._core.clock import from_millis, timestamp
from stripe_inbox._runtime import InvocationFailedError, Runtime, entry_point
from tests.support.shop import Shop, event

EMAIL = "ann@example.com"


def test_an_email_address_in_the_payload_the_key_and_the_error_reaches_no_log(
    on_moto, capfd, caplog
):
    caplog.set_level(logging.INFO)
    shop = Shop(key=lambda event: (event.object["id"], event.object["email"]))
    shop.during = [ValueError(EMAIL), Reject(EMAIL), Skip(EMAIL)]
    stepper = on_moto(shop.app)
    echo = ClientError({"Error": {"Code": "ValidationException", "Message": EMAIL}}, "PutItem")

    stepper.deliver(*(event(f"evt_{n}", id=f"in_{n}", email=EMAIL) for n in range(4)))
    assert stepper.row("evt_0").error.message == EMAIL
    stepper.post(event(email=EMAIL), secret="whsec_forged")
    stepper.post({"email": EMAIL})
    stepper.before("PutItem", echo, times=3)
    stepper.post(event("evt_9", email=EMAIL))
    stepper.before("UpdateItem", echo)
    stepper.consume("evt_0")
    stepper.wait(minutes=1)

    logged = "".join([*stepper.lines, *capfd.readouterr(), caplog.text])
    assert "ValueError" in logged
    assert "ValidationException" in logged
    assert "example.com" not in logged


def test_what_lambda_prints_of_an_uncaught_error_holds_no_message(monkeypatch):
    def failing(event, context):
        raise ValueError(event)

    monkeypatch.setattr(Runtime, "from_environment", lambda: None)
    with pytest.raises(InvocationFailedError, match=r"ValueError at test_logs\.py:") as caught:
        entry_point(lambda runtime: failing)(EMAIL, None)

    assert EMAIL not in "".join(traceback.format_exception(caught.value))


def test_new_events_are_matched_by_finished_ones_whatever_the_duplicates(on_moto, monkeypatch):
    monkeypatch.setenv("POWERTOOLS_SERVICE_NAME", "theirs")
    stepper = on_moto(Shop().app)

    stepper.deliver(event("evt_1"), event("evt_1"), event("evt_2"), event("evt_3", "ping"))

    counts = {"EventsNew": 3, "EventsProcessed": 2, "EventsIgnored": 1, "EventsDuplicate": 1}
    counts |= {"OperationsCommitted": 1, "OperationsDuplicate": 1}
    counts |= {"MessagesStaged": 1, "MessagesSent": 1}
    assert {name: sum(stepper.metric(name)) for name in counts} == counts
    published = {
        (metric["Name"], *names)
        for line in stepper.logs()
        for directive in line["_aws"]["CloudWatchMetrics"]
        for metric in directive["Metrics"]
        for names in directive["Dimensions"]
    }
    assert published == {
        *((name, "Inbox") for name in (*counts, "TimeToAcknowledge", "TimeToComplete")),
        ("OperationsCommitted", "Inbox", "Operation"),
        ("OperationsDuplicate", "Inbox", "Operation"),
    }


@pytest.mark.parametrize(
    ("during", "lines"),
    [
        ([], [("processed", "grant", "committed")]),
        ([Skip("no")], [("ignored", "grant", "skipped")]),
        ([Reject("no")], [("failed", "grant", None), ("dead", None, None)]),
    ],
)
def test_the_consumer_logs_one_line_for_an_event_unless_it_fails(on_moto, during, lines):
    shop = Shop()
    shop.during = list(during)
    stepper = on_moto(shop.app)

    stepper.deliver(event("evt_1"))

    _, *logged = (line for line in stepper.logs() if line.get("id") == "evt_1")
    assert [(e["message"], e.get("Operation"), e.get("outcome")) for e in logged] == lines


def test_each_of_several_operations_is_counted_under_its_own_name(on_moto):
    shop = Shop()
    shop.app.operation("second", on="invoice.paid", key=lambda e: e.id)(lambda event, op: None)
    stepper = on_moto(shop.app)

    stepper.deliver(event("evt_1"))

    counted = [line["Operation"] for line in stepper.logs() if "OperationsCommitted" in line]
    assert counted == ["grant", "second"]


_LOGGING = """
from stripe_inbox._clients.log import Telemetry
from stripe_inbox._core.monitoring import Metric
telemetry = Telemetry("Shop/Inbox")
telemetry.info("committed", {Metric.OPERATIONS_COMMITTED: 1}, operation="grant")
telemetry.warning("dead")
telemetry.error("not stored", OSError())
"""


def test_no_variable_of_powertools_changes_a_line():
    theirs = {
        "POWERTOOLS_DEV": "1",
        "POWERTOOLS_DEBUG": "1",
        "POWERTOOLS_LOG_LEVEL": "CRITICAL",
        "POWERTOOLS_METRICS_DISABLED": "1",
        "POWERTOOLS_METRICS_FUNCTION_NAME": "theirs",
        "POWERTOOLS_METRICS_NAMESPACE": "Theirs",
        "POWERTOOLS_SERVICE_NAME": "theirs",
        "TZ": "Asia/Tokyo",
    }
    printed = subprocess.check_output(
        [sys.executable, "-c", _LOGGING], env=os.environ | theirs, text=True
    )

    lines = [json.loads(line) for line in printed.splitlines() if "[DEBUG]" not in line]
    assert [line["level"] for line in lines] == ["INFO", "WARNING", "ERROR"]
    counted = lines[0]
    assert counted["_aws"]["CloudWatchMetrics"] == [
        {
            "Namespace": "StripeInbox",
            "Dimensions": [["Inbox"], ["Inbox", "Operation"]],
            "Metrics": [{"Name": "OperationsCommitted", "Unit": "Count"}],
        }
    ]
    assert counted["OperationsCommitted"] == [1]
    assert counted["timestamp"] == timestamp(from_millis(counted["_aws"]["Timestamp"]))
    assert all(re.fullmatch(r"[\d-]{10}T[\d:]{8}\.\d{3}Z", line["timestamp"]) for line in lines)
