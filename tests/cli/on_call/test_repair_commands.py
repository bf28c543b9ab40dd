"""`replay`, `close`, `erase`, `pause` and `resume`"""

import json
import signal
from datetime import timedelta

import pytest
from botocore.exceptions import EndpointConnectionError

from stripe_inbox import Reject
from stripe_inbox._core.settings import parameter_path
from stripe_inbox._oncall.repair import Repairer
from tests.cli.on_call.looks import message_ids, refusal, stored
from tests.support.shop import Shop, balances, event


def kill(stepper, *events):
    stepper.shop.during = [Reject("no plan for ann@example.com") for _ in events]
    stepper.deliver(*events)


def invoices(count):
    return [event(f"evt_{n}", id=f"in_{n}") for n in range(1, count + 1)]


def test_replay_repairs_a_dead_event_once_and_records_the_caller(stepper, run):
    kill(stepper, event())

    for _ in range(2):
        assert run("replay", "evt_1", "evt_1", "--yes")["replayed"] == ["evt_1"]
        stepper.drain()

    caller = stepper.runtime.session.client("sts").get_caller_identity()["Arn"]
    assert [each.by for each in stepper.row("evt_1").history] == [None, caller, caller]
    assert (stepper.row("evt_1").state, stepper.claims()) == ("processed", {"grant#in_1": "evt_1"})
    assert (balances(stepper), len(stepper.shop.receipts)) == ({"cus_1": 500}, 1)


@pytest.mark.parametrize(
    "command",
    [("replay", "evt_1"), ("close", "evt_1", "--reason", "x"), ("erase", "evt_2"), ("pause",)],
    ids=lambda command: command[0],
)
def test_nothing_changes_on_a_dry_run_or_without_consent(stepper, cli, command):
    kill(stepper, event())
    stepper.deliver(event("evt_2", id="in_2"))
    before = stored(stepper)

    assert "Pass --yes" in refusal(cli(*command))
    assert cli(*command, "--dry-run", "--yes").stdout.startswith("Would ")
    assert stored(stepper) == before


def test_replay_refuses_what_could_mean_more_than_was_meant(stepper, cli):
    kill(stepper, event())
    before = stored(stepper)
    for arguments, remedy in {
        (): "Say what to replay",
        ("--kind", "event"): "Say what to replay",
        ("--state", "dead", "--customer", " "): "--customer is empty",
        ("evt_1", "--state", "dead"): "not both",
        ("evt_1", "evt_typo"): "no event evt_typo",
        ("--state", "daed"): "one of open, received",
        ("--since", "1h", "--until", "2h"): "earlier than until",
        ("--operation", "grnat"): "It has: grant, receipt",
    }.items():
        assert remedy in refusal(cli("replay", *arguments, "--yes"))
    assert stored(stepper) == before


def test_filters_select_oldest_first_at_the_rate_asked_for(stepper, run):
    for each in [*invoices(3), event("evt_4", id="in_4", customer="cus_2")]:
        kill(stepper, each)
        stepper.clock.sleep(3600)

    def selected(*filters):
        return run("replay", *filters, "--dry-run")["replayed"]

    assert selected("--since", "3h", "--until", "1h") == ["evt_2", "evt_3"]
    assert selected("--customer", "cus_2") == selected("--object", "in_4") == ["evt_4"]
    assert selected("--state", "dead", "--type", "charge.*") == []

    started = stepper.clock.now()
    done = run("replay", "--state", "dead", "--rate", "0.5", "--yes")
    assert done["replayed"] == ["evt_1", "evt_2", "evt_3", "evt_4"]
    assert stepper.clock.now() - started == timedelta(seconds=6)
    stepper.drain()
    assert balances(stepper) == {"cus_1": 1500, "cus_2": 500}


def test_replay_by_operation_reaches_events_from_before_its_handler(stepper, run, stack):
    stepper.deliver(event(), event("evt_2", "charge.succeeded", id="ch_1"), event("evt_3", "x.y"))
    newer = Shop(on=["invoice.paid", "charge.*"])
    stepper.deploy(newer.app)
    stepper.runtime.session.client("ssm").put_parameter(
        Name=parameter_path(stack, "Inbox", "app"),
        Value=json.dumps(newer.app.manifest().to_dict()),
        Type="String",
        Overwrite=True,
    )

    assert run("replay", "--operation", "grant", "--yes")["replayed"] == ["evt_2"]
    stepper.drain()

    assert stepper.claims() == {"grant#in_1": "evt_1", "grant#ch_1": "evt_2"}
    assert (balances(stepper), len(newer.receipts)) == ({"cus_1": 1000}, 1)


def test_a_filter_resends_a_sent_message_only_when_told_to(stepper, run):
    stepper.deliver(event())
    [message] = message_ids(stepper)

    done = run("replay", "--customer", "cus_1", "--yes")
    stepper.drain()
    assert (done["replayed"], stepper.shop.receipts) == (["evt_1"], [message])
    assert done["left_out"][0]["id"] == message

    done = run("replay", "--operation", "receipt", "--resend", "--yes")
    stepper.drain()
    assert stepper.shop.receipts == [message, message]
    assert "1 message already sent" in done["warnings"][0]


def test_replaying_the_dead_covers_messages(stepper, run):
    def refuse(message):
        raise Reject("bounced")

    broken = Shop()
    broken.app.senders.clear()
    broken.app.sender("receipt")(refuse)
    stepper.deploy(broken.app)
    stepper.deliver(event())
    stepper.deploy(stepper.shop.app)

    assert run("replay", "--state", "dead", "--yes")["replayed"] == message_ids(stepper)
    stepper.drain()
    assert (stepper.shop.receipts, balances(stepper)) == (message_ids(stepper), {"cus_1": 500})


def test_a_closed_row_is_replayed_by_its_id_but_never_by_a_filter(stepper, run, cli):
    kill(stepper, event())
    assert "--reason takes" in refusal(cli("close", "evt_1", "--reason", " ", "--yes"))
    assert run("close", "evt_1", "--reason", "granted by hand", "--yes")["closed"] == ["evt_1"]
    assert (stepper.row("evt_1").state, stepper.claims()) == ("ignored", {})
    again = run("close", "evt_1", "--reason", "again", "--yes", exits=1)
    assert "only a dead row" in again["refused"][0]["reason"]

    assert run("replay", "--state", "ignored", "--yes")["replayed"] == []
    stepper.drain()
    assert balances(stepper) == {}

    assert "closed on purpose" in run("replay", "evt_1", "--yes")["warnings"][0]
    stepper.drain()
    assert balances(stepper) == {"cus_1": 500}


def test_replay_names_what_it_could_not_replay_and_does_the_rest(stepper, run, cli):
    first, second, third = invoices(3)
    stepper.deliver(first)
    run("erase", "evt_1", "--yes")
    kill(stepper, second)
    stepper.post(third)
    stepper.runtime.inbox.claim(
        "evt_3", stepper.clock.now(), stepper.clock.now() + timedelta(minutes=1)
    )

    result = cli("replay", "evt_1", "evt_2", "evt_3", "--yes")

    assert result.exit_code == 1
    assert "nothing to run.\n  evt_1\n" in result.stdout
    assert "Wait for it to end.\n  evt_3\n" in result.stdout
    assert [stepper.rows()[f"evt_{n}"] for n in (1, 2, 3)] == [
        "processed",
        "received",
        "processing",
    ]


def test_a_replay_that_is_cut_short_says_how_far_it_got(stepper, run, monkeypatch):
    kill(stepper, *invoices(3))
    replay = Repairer.replay

    def fail_on_the_second(repairer, row):
        if row.id == "evt_2":
            raise EndpointConnectionError(endpoint_url="http://127.0.0.1:1")
        return replay(repairer, row)

    monkeypatch.setattr(Repairer, "replay", fail_on_the_second)
    done = run("replay", "--state", "dead", "--yes", exits=1)
    assert (done["replayed"], done["not_reached"]) == (["evt_1"], ["evt_2", "evt_3"])


def test_ctrl_c_just_after_a_write_still_counts_that_row(stepper, run, monkeypatch):
    kill(stepper, *invoices(3))
    replay = Repairer.replay

    def replay_then_ctrl_c(repairer, row):
        replay(repairer, row)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Repairer, "replay", replay_then_ctrl_c)
    done = run("replay", "--state", "dead", "--yes", exits=130)
    assert (done["replayed"], done["not_reached"]) == (["evt_1"], ["evt_2", "evt_3"])
    assert [stepper.rows()[f"evt_{n}"] for n in (1, 2, 3)] == ["received", "dead", "dead"]


def with_payloads(stepper):
    return {item["id"] for item in stepper.scan(stepper.settings.inbox_table) if "body" in item}


def test_erasing_a_customer_covers_messages_names_the_dead_and_grants_nothing_again(
    stepper, run, cli
):
    stepper.deliver(event("evt_other", id="in_other", customer="cus_2"))
    others = with_payloads(stepper)
    stepper.deliver(event())
    kill(stepper, event("evt_2", id="in_2"))

    first = run("erase", "cus_1", "--yes", exits=1)
    assert (len(first["erased"]), [each["id"] for each in first["refused"]]) == (2, ["evt_2"])
    assert with_payloads(stepper) == others | {"evt_2"}

    run("close", "evt_2", "--reason", "ann@example.com left", "--yes")
    second = cli("erase", "cus_1", "--yes")
    assert (second.exit_code, with_payloads(stepper)) == (0, others)
    assert "ann@example.com" not in repr(stored(stepper))
    for beyond in ("not filed", "Backups", "24 hours", "keys, results", "Your own tables"):
        assert beyond in second.stdout

    stepper.deliver(event(), event("evt_twin"))
    assert (balances(stepper), len(stepper.shop.receipts)) == ({"cus_1": 500, "cus_2": 500}, 2)


@pytest.mark.parametrize("subject", ["evt_1", "in_1"])
def test_erasing_an_event_or_an_object_covers_its_messages_only(stepper, run, cli, subject):
    stepper.deliver(event("evt_2", id="in_2"))
    others = with_payloads(stepper)
    stepper.deliver(event())

    assert len(run("erase", subject, "--yes")["erased"]) == 2
    assert with_payloads(stepper) == others
    assert "nothing about" in refusal(cli("erase", "", "--yes"))


def test_a_pause_holds_work_back_and_resume_releases_it(stepper, run, cli):
    assert run("resume", "--yes")["changed"] is False
    assert [run("pause", "--yes")["changed"] for _ in range(2)] == [True, False]
    stepper.deliver(*invoices(2))
    before = stored(stepper)
    assert "Pass --yes" in refusal(cli("resume"))
    assert run("resume", "--dry-run")["open"] == 2
    assert (stored(stepper), balances(stepper)) == (before, {})

    assert run("resume", "--yes")["queued"] == 2
    stepper.drain()

    assert (balances(stepper), len(stepper.shop.receipts)) == ({"cus_1": 1000}, 2)
