"""Which rows are an operation's, and the form in which a deploy stores that."""

import json
from types import SimpleNamespace

import pytest

from stripe_inbox import Postgres, billing
from stripe_inbox._core.event_types import PING_TYPE
from stripe_inbox._core.manifest import Manifest, OperationOutline
from tests.support.credits import credits_app, operation

LISTED = OperationOutline(name="new", formerly="old", types=("invoice.*",))
TRIGGERED = OperationOutline(name="grant", types=("invoice.paid",), facts=("invoice_paid",))
REVERSAL = OperationOutline(
    name="credits:reversal", group="credits", replaces=("old",), types=("refund.created",)
)


@pytest.mark.parametrize(
    ("outline", "event_type", "only", "is_its"),
    [
        (LISTED, "invoice.paid", (), True),
        (LISTED, "charge.succeeded", (), False),
        (LISTED, "invoice.paid", ("new",), True),
        (LISTED, "invoice.paid", ("other", "old"), True),
        (LISTED, "invoice.paid", ("other",), False),
        (LISTED, "charge.succeeded", ("new",), False),
        (LISTED, "v1.invoice.paid", (), False),
        (TRIGGERED, "v1.invoice.paid", (), True),
        (REVERSAL, "refund.created", ("old:reversal",), True),
        (REVERSAL, "refund.created", ("old",), True),
        (REVERSAL, "refund.created", ("credits:revision",), False),
        (OperationOutline(name="all", types=("*",)), PING_TYPE, (), False),
        (OperationOutline(name="ping", types=(PING_TYPE,)), PING_TYPE, (), True),
    ],
)
def test_whose_a_row_is(outline, event_type, only, is_its):
    assert outline.is_for(SimpleNamespace(type=event_type, only=only)) is is_its


def an_app_with_every_field():
    app = credits_app(formerly="old")
    options = {"formerly": "post", "fulfils": True, "store": Postgres(secret="database")}
    operation(app, "ship", billing.invoice_paid(), **options)
    return operation(app, "log", "invoice.*", key=lambda event: event.id)


def test_a_name_means_one_operation_or_all_those_of_a_grants():
    manifest = an_app_with_every_field().manifest()

    def named(name):
        return [each.name for each in manifest.named(name)]

    assert named("credits") == ["credits", "credits:reversal", "credits:revision"]
    assert named("credits:reversal") == ["credits:reversal"]
    assert (named("ship"), named("post")) == (["ship"], [])


def test_it_is_stored_as_0_2_0_stored_it_so_that_either_release_recognizes_a_rollback():
    manifest = an_app_with_every_field().manifest()
    stored = json.loads(json.dumps(manifest.to_dict()))

    assert Manifest.from_dict(stored | {"from_a_newer_release": 1}) == manifest
    assert stored.pop("operations")["log"] == ["invoice.*"]
    assert stored == {
        "senders": [],
        "postgres": {"ship": "database"},
        "keyed_on_id": ["credits:reversal", "ship"],
        "formerly": {"ship": "post"},
        "retired": ["old", "old:reversal", "old:revision"],
        "facts": {
            "credits": ["invoice_paid", "checkout_paid"],
            "credits:reversal": [
                *("refund_succeeded", "dispute_lost"),
                *("dispute_prevented", "credit_note_issued"),  # 0.2.0 passes over these names
            ],
            "credits:revision": [
                *("refund_failed", "dispute_lost", "dispute_won"),
                *("dispute_prevented", "dispute_repaid", "invoice_overpaid", "credit_note_voided"),
            ],
            "ship": ["invoice_paid"],
        },
        "fulfils": ["credits", "credits:reversal", "ship"],
        "grants": {"credits": ["old"]},
        "has_owners": True,
    }
