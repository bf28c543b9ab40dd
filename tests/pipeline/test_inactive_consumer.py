"""A consumer in a VPC that Lambda has made `Inactive`: its calls fail before any code runs."""

from tests.support.shop import Shop, balances, event


def test_every_message_can_go_to_the_dead_letters_and_the_event_still_takes_effect(in_process):
    shop = Shop()
    stepper = in_process(shop.app)
    stepper.post(event())
    stepper.relay()
    dead_letters = []
    for _ in range(10):
        dead_letters += iter(stepper.take_message, None)  # at worst, each uses up its receives
        stepper.clock.sleep(60)
        stepper.sweep()
    assert len(dead_letters) == 4
    assert (stepper.row("evt_1").state.is_open, stepper.row("evt_1").attempts) == (True, 0)

    stepper.wait(minutes=5)
    for message in dead_letters:  # a needless redrive
        stepper.consume_message(message["MessageId"], message["Body"])

    assert stepper.rows()["evt_1"] == "processed"
    assert stepper.claims() == {"grant#in_1": "evt_1"}
    assert (balances(stepper), len(shop.runs), len(shop.receipts)) == ({"cus_1": 500}, 1, 1)


def test_the_daily_call_that_keeps_it_active_does_nothing(in_process):
    stepper = in_process(Shop().app)
    stepper.calls.clear()
    assert stepper.consumer({"Records": []}, stepper.context()) == {"batchItemFailures": []}
    assert stepper.calls == []
