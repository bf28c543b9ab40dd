"""Messages are sent only after the commit, at least once, and always with the same key."""

from datetime import timedelta

import pytest

from stripe_inbox import App, Reject, RetryLater
from tests.keys.shop import paid, raising
from tests.support.stepper import Killed


class Mail:
    """`attempts` holds every call of the sender, and each of `then` ends one of them."""

    def __init__(self, make_stepper, handler=lambda op: op.send("mail", {"n": 1}), **options):
        self.attempts, self.then = [], []
        app = App()
        self.table = app.table("credits", partition_key="customer")
        app.operation("grant", on="*", key=lambda e: e.object["id"])(lambda e, op: handler(op))
        app.sender("mail", **options)(self.send)
        self.stepper = make_stepper(app)

    def send(self, message):
        self.attempts.append(message)
        if self.then:
            self.then.pop(0)(message)

    def row(self):
        [row_id] = self.stepper.rows().keys() - {"evt_1"}
        return self.stepper.row(row_id)


def test_the_key_has_committed_by_the_time_the_sender_runs(in_process):
    mail, seen = Mail(in_process), []
    mail.then = [lambda message: seen.append(mail.stepper.claims())]

    mail.stepper.deliver(paid())

    assert seen == [{"grant#in_1": "evt_1"}]
    assert (mail.row().state, mail.row().id) == ("processed", mail.attempts[0].key)


def test_a_refused_commit_sends_nothing(in_process):
    def handler(op):
        op.send("mail", {})
        op.put(mail.table, Item={"customer": "a"}, ConditionExpression="attribute_exists(customer)")

    mail = Mail(in_process, handler)
    mail.stepper.deliver(paid())

    assert (mail.stepper.rows(), mail.stepper.claims(), mail.attempts) == (
        {"evt_1": "retrying"},
        {},
        [],
    )


def test_every_attempt_carries_the_same_key(in_process):
    mail = Mail(in_process)
    mail.then = [raising(Killed()), raising(OSError()), raising(RetryLater(5))]
    with pytest.raises(Killed):
        mail.stepper.deliver(paid())
    for _ in range(4):
        mail.stepper.wait(minutes=2)

    assert [message.attempt for message in mail.attempts] == [1, 2, 3, 4]
    assert {message.key for message in mail.attempts} == {mail.row().id}
    assert len(mail.row().id) <= 128
    assert (mail.row().state, mail.stepper.row("evt_1").attempts) == ("processed", 1)


def test_each_message_has_its_own_key_and_the_body_as_it_was_staged(in_process):
    def handler(op):
        body = {"name": "Zoë\x00"}
        op.send("mail", body)
        op.send("mail", body)
        body.clear()

    mail = Mail(in_process, handler)
    mail.stepper.deliver(paid(), paid("evt_twin"), paid("evt_2", "in_2"))

    assert len({message.key for message in mail.attempts}) == 4
    assert [message.body for message in mail.attempts] == [{"name": "Zoë\x00"}] * 4


def test_a_message_whose_stream_record_is_lost_is_still_sent(in_process):
    mail = Mail(in_process)
    mail.stepper.post(paid())
    mail.stepper.consume("evt_1")
    mail.stepper.lose_stream()
    mail.stepper.drain()
    assert mail.attempts == []

    mail.stepper.wait(minutes=2)
    assert (len(mail.attempts), mail.row().state) == (1, "processed")


def test_nothing_is_sent_after_retry_for(in_process):
    mail = Mail(in_process, retry_for=timedelta(hours=1))
    mail.then = [raising(OSError())] * 2
    mail.stepper.deliver(paid())
    mail.stepper.wait(minutes=50)
    assert (len(mail.attempts), mail.row().state) == (2, "retrying")

    mail.stepper.wait(minutes=11)
    assert (len(mail.attempts), mail.row().state) == (2, "dead")


def test_reject_is_dead_at_once_and_its_reason_is_not_logged(in_process):
    mail = Mail(in_process)
    mail.then = [raising(Reject("no such address: zoe@example.com"))]
    mail.stepper.deliver(paid())
    mail.stepper.wait(hours=1)

    assert (len(mail.attempts), mail.row().state) == (1, "dead")
    assert mail.row().error.message == "no such address: zoe@example.com"
    assert mail.stepper.rows()["evt_1"] == "processed"
    assert "zoe" not in "".join(mail.stepper.lines)


@pytest.mark.parametrize(("returns", "end"), [(True, ("processed", 1)), (False, ("dead", 0))])
def test_a_message_waits_for_a_sender_that_left_the_app(in_process, returns, end):
    mail = Mail(in_process)
    app = mail.stepper.app
    mail.stepper.post(paid())
    mail.stepper.consume("evt_1")
    mail.stepper.deploy(App())
    mail.stepper.drain()
    assert (mail.row().state, mail.row().error.error_class) == ("retrying", "HandlerMissingError")

    if returns:
        mail.stepper.deploy(app)
    mail.stepper.wait(hours=1)
    mail.stepper.wait(days=3)
    assert (mail.row().state, len(mail.attempts)) == end


@pytest.mark.parametrize(
    ("name", "body", "cause"),
    [("male", {}, "no sender"), ("mail", {1, 2}, "not JSON"), ("mail", "x" * 300_000, "256 KB")],
    ids=["name", "type", "size"],
)
def test_a_message_that_cannot_be_sent_fails_its_operation(in_process, name, body, cause):
    mail = Mail(in_process, lambda op: op.send(name, body))
    mail.stepper.deliver(paid())

    assert (mail.stepper.rows(), mail.stepper.claims()) == ({"evt_1": "retrying"}, {})
    assert cause in mail.stepper.row("evt_1").error.message
