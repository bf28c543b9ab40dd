import json
import shlex
from datetime import timedelta

import pytest

from stripe_inbox import Reject, RetryLater
from stripe_inbox._core.settings import parameter_path
from stripe_inbox._reconciler.progress import Gap, ReconcilerRun, Reconciliations, RunState
from tests.support.shop import balances, event


def problems(run):
    return {each["alarm"]: each["commands"] for each in run("status", exits=1)["problems"]}


def words(command):
    return shlex.split(command)[1:]


def reconciled(stepper, **fields):
    run = ReconcilerRun(**{"at": stepper.clock.now(), "scheduled": True} | fields)
    Reconciliations(stepper.runtime.control).save_run(run)


def test_delivered_against_completed_counts_the_windows_events_once_each(stepper, run, cli):
    stepper.shop.during = [Reject("no")]
    stepper.deliver(event("evt_old", id="in_old"))
    stepper.wait(hours=25)
    stepper.deliver(event(), event(), event("evt_twin"), event("evt_ignored", "x.y"))
    stepper.wait(minutes=5)
    stepper.shop.during = [Reject("no"), KeyError("plan"), RetryLater(60)]
    stepper.deliver(*(event(f"evt_{n}", id=f"in_{n}") for n in (2, 3, 4)))
    stepper.post(event("evt_5", id="in_5"))
    reconciled(stepper)

    status = run("status", exits=1)

    def groups(state):
        return [tuple(group.values()) for group in status[state]["groups"]]

    assert (status["delivered"], status["completed"]) == (7, 3)
    assert groups("dead") == [("grant", "Reject", 2, "evt_old")]
    assert groups("open") == [
        ("grant", "KeyError", 1, "evt_3"),
        ("grant", None, 1, "evt_4"),
        (None, None, 1, "evt_5"),
    ]
    assert [each["alarm"] for each in status["problems"]] == ["dead-rows"]
    assert max(map(len, cli("status").stdout.splitlines())) <= 80


def test_its_commands_reach_the_same_inbox_and_clear_dead_rows(
    stepper, run, cli, stack, monkeypatch
):
    stepper.shop.during = [Reject("no")]
    stepper.deliver(event("evt_$(it) is"))
    stepper.sweep()
    monkeypatch.delenv("STRIPE_INBOX_STACK")

    [problem] = run("status", "--stack", stack, exits=1)["problems"]
    explain, replay = map(words, problem["commands"])
    assert "Reject" in cli(*explain).stdout
    run(*(word.replace("--dry-run", "--yes") for word in replay))
    stepper.drain()

    assert (run("status", "--stack", stack)["ok"], balances(stepper)) == (True, {"cus_1": 500})


def test_an_open_row_needs_a_person_after_thirty_minutes(stepper, run):
    stepper.shop.during = [RetryLater(7200)]
    stepper.deliver(event())
    stepper.wait(minutes=29)
    assert run("status")["open"]["oldest_age_seconds"] == 29 * 60
    stepper.wait(minutes=1)
    assert problems(run) == {"old-open-rows": ["stripe-inbox explain evt_1"]}


def test_a_pause_needs_a_person_after_an_hour(stepper, run, cli):
    run("pause", "--yes")
    stepper.wait(minutes=59)
    result = cli("status")
    assert (result.exit_code, "YES, for 59m" in result.stdout) == (0, True)
    stepper.wait(minutes=1)
    assert problems(run) == {"pause-left-on": ["stripe-inbox resume"]}
    run("resume", "--yes")
    assert run("status")["paused"] is False


def test_a_silent_sweeper_needs_a_person(stepper, run):
    assert run("status")["ok"]  # a new stack's first sweep may be a minute away
    stepper.clock.sleep(700)
    assert list(problems(run)) == ["silent-sweeper"]
    stepper.sweep()
    stepper.clock.sleep(599)
    assert run("status")["ok"]
    stepper.clock.sleep(1)
    assert "InboxFunctionsSweeperLogs" in problems(run)["silent-sweeper"][0]


def test_dead_letters_need_a_person_until_the_queue_is_emptied(stepper, run, stack):
    url = stepper.sqs.create_queue(QueueName=f"{stack}-dead-letters")["QueueUrl"]
    ssm, name = stepper.runtime.session.client("ssm"), parameter_path(stack, "Inbox", "deployment")
    recorded = json.loads(ssm.get_parameter(Name=name)["Parameter"]["Value"])
    recorded["dead_letter_queue_url"] = url
    ssm.put_parameter(Name=name, Value=json.dumps(recorded), Type="String", Overwrite=True)
    stepper.sweep()

    stepper.sqs.send_message(QueueUrl=url, MessageBody='{"id": "evt_1"}')
    assert problems(run)["dead-letter-queue"][-1] == f"aws sqs purge-queue --queue-url {url}"
    stepper.sqs.purge_queue(QueueUrl=url)
    assert run("status")["dead_letters"] == 0


@pytest.mark.parametrize("state", RunState)
def test_a_reconciler_that_fails_or_lags_needs_a_person_and_one_that_is_off_shows(
    stepper, cli, state
):
    stepper.sweep()
    reconciled(stepper, state=state)
    result, is_stalled = cli("status"), state in ("failed", "behind")
    assert (result.exit_code, "#stalled-reconciler" in result.stdout) == (is_stalled, is_stalled)
    assert ("OFF" in result.stdout) == (state == "off")


def test_a_reconciler_that_stopped_or_left_a_gap_needs_a_person(stepper, run, cli):
    stepper.wait(hours=4)
    assert list(problems(run)) == ["stalled-reconciler"]  # it never ran
    now = stepper.clock.now()
    reconciled(stepper, at=now - timedelta(hours=3, seconds=1))
    assert list(problems(run)) == ["stalled-reconciler"]
    reconciled(stepper, gap=Gap(now - timedelta(days=40), now - timedelta(days=30), now))
    [[command]] = problems(run).values()
    assert cli(*words(command)).exit_code == 0
