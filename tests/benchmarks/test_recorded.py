"""The benchmark's events must be neither larger nor easier to compress than Stripe's."""

import json

from benchmarks.events import Events
from benchmarks.recorded import folded
from tests.support.recorded import recorded_objects


def test_what_a_webhook_would_not_carry_is_folded_or_left_out():
    whole = {"plan": {"id": "p", "object": "plan"}, "items": {"object": "list", "data": []}}
    asked_for = {"latest_invoice": {"id": "in_1", "object": "invoice"}, "refunds": {"data": []}}

    assert folded(whole | asked_for) == whole | {"latest_invoice": "in_1"}


def test_every_recorded_object_is_used_as_often_under_new_ids_and_with_no_masked_link():
    objects = [folded(each) for each in recorded_objects("pay-rails/*.json")]

    events = Events(objects).take(2 * len(objects))

    sent = [json.loads(each.body)["data"]["object"] for each in events]
    assert sorted(map(sorted, sent)) == sorted(sorted({*each, "customer"}) for each in 2 * objects)
    assert len({each["id"] for each in sent}) == len(sent)
    assert not [each.id for each in events if b"PLACEHOLDER" in each.body]
