import logging
import traceback

import pytest
from botocore.exceptions import ClientError

from stripe_inbox import Reject, Skip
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
    dimensions = {
        tuple(names)
        for line in stepper.logs()
        for names in line["_aws"]["CloudWatchMetrics"][0]["Dimensions"]
    }
    assert dimensions == {("Inbox",), ("Inbox", "Operation")}
