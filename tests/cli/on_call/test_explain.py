import shlex

from stripe_inbox import App, Reject
from tests.cli.on_call.looks import message_ids, refusal
from tests.support.shop import event


def told(explained):
    return [(entry["what"], *entry["details"]) for entry in explained["timeline"]]


def test_an_events_timeline_has_deliveries_attempts_replays_results_and_messages(stepper, run):
    stepper.shop.during = [ConnectionError(), Reject("no plan")]
    stepper.deliver(event())
    stepper.wait(minutes=1)
    stepper.clock.sleep(1)
    stepper.deliver(event())
    stepper.clock.sleep(1)
    run("replay", "evt_1", "--yes")
    stepper.clock.sleep(1)
    stepper.drain()
    [message] = message_ids(stepper)

    [explained] = run("explain", "evt_1")["events"]

    assert told(explained) == [
        ("delivered, and verified with the secret default",),
        ("retrying (ConnectionError)",),
        ("dead (Reject)",),
        ("delivered again, 2 times in all",),
        ("replayed", f"by: {stepper.row('evt_1').history[-1].by}"),
        ("grant committed", "key: in_1", 'result: {"credits":500}'),
        ("processed", "on attempt 3"),
        (f"message {message}: staged", "sender: receipt"),
        (f"message {message}: sent",),
    ]
    assert run("explain", message)["events"] == [explained]


def test_a_customer_or_an_object_shows_who_won_each_key(stepper, run, cli):
    for each in (event(), event("evt_twin"), event("evt_refund", id="re_1", customer=None)):
        stepper.deliver(each)
        stepper.clock.sleep(1)

    customer = run("explain", "cus_1")
    assert [each["id"] for each in customer["events"]] == ["evt_1", "evt_twin"]
    assert told(customer["events"][1])[1][2:] == ("won by: evt_1", 'its result: {"credits":500}')
    assert run("explain", "in_1")["events"] == customer["events"]
    assert run("explain", "re_1")["found_as"] == "object"

    newest = cli("explain", "cus_1", "--limit", 1).stdout
    older = run(*shlex.split(newest.splitlines()[-1])[1:])
    assert [each["id"] for each in older["events"]] == ["evt_1"]
    assert "nothing about cus_unknown" in refusal(cli("explain", "cus_unknown"))


def test_a_long_result_is_read_from_its_key(stepper, run):
    app = App()
    app.operation("long", on="*", key=lambda event: ("a#b", 1))(lambda event, op: "x" * 5000)
    stepper.deploy(app)
    stepper.deliver(event())

    assert stepper.row("evt_1").operations["long"].result is None
    assert run("explain", "evt_1")["events"][0]["operations"][0]["result"] == "x" * 5000


def test_it_fits_80_columns_with_whole_ids_and_no_control_sequences(stepper, cli):
    event_id, session = "evt_" + "1" * 24, "cs_test_" + "a" * 58
    stepper.shop.during = [Reject("\x1b[2J[bold]" + "word " * 60)]
    stepper.deliver(event(event_id, "invoice.paid", id=session), event("evt_2", id="in_2"))

    text = cli("explain", "cus_1").stdout

    assert max(map(len, text.splitlines())) <= 80
    assert {event_id, session, *message_ids(stepper)} <= {word.strip(",:") for word in text.split()}
    assert ("\x1b" in text, r"\x1b[2J[bold]" in text) == (False, True)
    assert f"stripe-inbox replay {event_id}\n" in text


def test_a_dead_event_says_that_its_twin_took_effect(stepper, run):
    stepper.shop.during = [Reject("no"), Reject("no")]
    stepper.deliver(event("evt_dead"), event("evt_alone", id="in_2"), event("evt_twin"))

    assert run("explain", "cus_1")["notes"] == [
        "evt_dead is dead, but grant did take effect: evt_twin has its key."
    ]


def test_events_are_listed_and_replayed_by_open_and_until(stepper, run):
    stepper.clock.sleep(1)
    stepper.shop.during = [ConnectionError()]
    stepper.deliver(event("evt_retrying"), event("evt_done", id="in_2"))
    stepper.clock.sleep(1)
    stepper.post(event("evt_new", id="in_3"))

    def listed(*filters):
        return [each["id"] for each in run("events", "list", *filters)["events"]]

    until = ("--until", stepper.clock.now().isoformat())
    assert listed("--state", "open") == ["evt_new", "evt_retrying"]
    assert listed("--state", "open", *until) == ["evt_retrying"]
    assert run("replay", "--state", "open", *until, "--yes")["replayed"] == ["evt_retrying"]
