"""CloudFormation's question, and its answer over loopback."""

import json
import threading

import pytest
from werkzeug import Request, Response
from werkzeug.serving import make_server

from stripe_inbox._inbox.control import Pauses
from stripe_inbox.lambdas import preflight
from tests.keys.shop import Shop, paid


@pytest.fixture
def shop(in_process):
    return Shop(in_process)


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
    shop.record(shop.release(), before_the_memory=True)
    assert ask(shop.release("credit"), "Create")["Status"] == "FAILED"
    assert ask(shop.release(), "Create")["Status"] == "SUCCESS"


def test_so_it_does_when_the_old_release_has_changed_since_a_refusal(shop):
    def release(name):
        app = shop.release()
        app.operation(name, on="charge.succeeded", key=shop.key)(shop.grant)
        return app

    shop.record(shop.release(), before_the_memory=True)
    assert shop.refusal(shop.release("credit"))
    shop.record(release("bonus"), before_the_memory=True)
    assert 'formerly="bonus"' in shop.refusal(release("reward"))
    assert shop.refusal(release("bonus")) is None


def test_an_import_before_the_upgrade_neither_hides_a_rename_nor_makes_one_up(shop):
    shop.deploy("removed-last-year", on="charge.failed")
    shop.import_keys("removed-last-year", "ch_1")
    shop.deploy("grant", "bonus")
    shop.record(shop.stepper.app, before_the_memory=True)
    shop.forget()
    shop.import_keys("grant", "in_9")

    assert 'formerly="bonus"' in shop.refusal(shop.release("grant", "reward"))
    assert shop.refusal(shop.stepper.app) is None
    shop.stepper.deliver(paid())
    assert shop.stepper.outcomes("evt_1") == {"grant": "committed", "bonus": "committed"}


@pytest.mark.parametrize("retired", [False, True])
def test_a_deploy_that_never_ran_does_not_vouch_for_a_rename(shop, retired):
    shop.stepper.deliver(paid())
    failed = (
        shop.release("credit", retired=["grant"]) if retired else shop.release("grant", "credit")
    )
    assert shop.refusal(failed) is None
    shop.record(failed)
    assert shop.refusal(shop.release()) is None  # another resource fails, and it is rolled back
    shop.record(shop.release())

    assert 'formerly="grant"' in shop.refusal(shop.release("credit"))
    shop.deploy("credit")
    shop.stepper.deliver(paid("evt_twin"))
    assert (shop.stepper.row("evt_twin").state, shop.balance()) == ("retrying", 500)


@pytest.mark.parametrize("formerly", ["grnt", "grant"], ids=["refused", "failed later"])
def test_a_rollback_is_never_refused_even_to_an_app_that_is_held(shop, formerly):
    shop.stepper.deliver(paid())
    held, fix = shop.release("credit"), shop.release("credit", formerly=formerly)
    shop.record(held)  # deployed during a pause
    assert bool(shop.refusal(fix)) == (formerly == "grnt")
    if formerly == "grant":
        shop.record(fix)
    assert shop.refusal(held) is None


def test_a_paused_inbox_takes_the_app_so_that_keys_can_be_imported(shop, ask):
    shop.stepper.deliver(paid())
    shop.stepper.runtime.control.save_pauses(Pauses(shop.stepper.clock.now(), "a test"))
    assert ask(shop.release("credit"))["Status"] == "SUCCESS"


def test_a_check_that_cannot_be_made_leaves_it_to_the_consumer(shop, ask):
    shop.stepper.before("GetItem", OSError(), "control")
    assert ask(shop.release())["Status"] == "SUCCESS"
    assert "not checked" in [line["message"] for line in shop.stepper.logs()]
