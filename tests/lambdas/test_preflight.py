"""CloudFormation's question, and its answer over loopback."""

import json
import threading

import pytest
from werkzeug import Request, Response
from werkzeug.serving import make_server

from stripe_inbox._core.settings import parameter_path
from stripe_inbox._inbox.control import Pauses
from stripe_inbox.lambdas import preflight
from tests.keys.shop import Shop, paid


@pytest.fixture
def shop(on_ministack):
    return Shop(on_ministack)


@pytest.fixture
def ask(shop):
    answers = []
    server = make_server(
        "127.0.0.1", 0, Request.application(lambda r: Response(answers.append(json.loads(r.data))))
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def ask(app, kind="Update"):
        request = dict.fromkeys(("StackId", "RequestId", "LogicalResourceId"), "id") | {
            "RequestType": kind,
            "ResponseURL": f"http://127.0.0.1:{server.port}/",
            "ResourceProperties": {"App": json.dumps(app.manifest().to_dict())},
        }
        preflight.build(shop.stepper.runtime)(request, None)
        return answers.pop()

    yield ask
    server.shutdown()


def test_a_careless_rename_fails_the_deploy_and_its_rollback_passes(shop, ask):
    assert ask(shop.release(), "Create")["Status"] == "SUCCESS"
    shop.stepper.deliver(paid())

    refused = ask(shop.release("credit"))
    assert (refused["Status"], 'formerly="grant"' in refused["Reason"]) == ("FAILED", True)
    assert ask(shop.release("credit"), "Delete")["Status"] == "SUCCESS"
    assert ask(shop.release())["Status"] == "SUCCESS"
    assert ask(shop.release("credit", formerly="grant"))["Status"] == "SUCCESS"


def test_an_upgrade_goes_by_the_app_that_it_replaces(shop, ask):
    shop.stepper.runtime.session.client("ssm").put_parameter(
        Name=parameter_path(shop.stepper.settings.name, "app"),
        Value=json.dumps(
            {"operations": {"grant": ["invoice.paid"]}, "senders": [], "postgres": {}}
        ),
        Type="String",
    )
    assert ask(shop.release("credit"), "Create")["Status"] == "FAILED"
    assert ask(shop.release(), "Create")["Status"] == "SUCCESS"


def test_a_paused_inbox_takes_the_app_so_that_keys_can_be_imported(shop, ask):
    shop.stepper.deliver(paid())
    shop.stepper.runtime.control.save_pauses(Pauses(shop.stepper.clock.now(), "a test"))
    assert ask(shop.release("credit"))["Status"] == "SUCCESS"


def test_a_check_that_cannot_be_made_leaves_it_to_the_consumer(shop, ask):
    shop.stepper.before("GetItem", OSError(), "control")
    assert ask(shop.release())["Status"] == "SUCCESS"
    assert "not checked" in [line["message"] for line in shop.stepper.logs()]
