"""The verdict on a payment, from what was read. Nothing here has a backend."""

from dataclasses import replace
from datetime import timedelta

import pytest

from stripe_inbox._core.clock import EPOCH
from stripe_inbox._core.facts import CHECKOUT_PAID, FACTS, INVOICE_PAID, PAYMENT_SUCCEEDED
from stripe_inbox._core.failure import Failure
from stripe_inbox._core.manifest import Ignored, Manifest, OperationOutline
from stripe_inbox._inbox.row import CLOSED, HistoryEntry, OperationRecord, Outcome, Row, State
from stripe_inbox._keys import Commit
from stripe_inbox._payments.ledger import CreditNote, Ledger, Reversal
from stripe_inbox._reconciler.payments.duties import duties_of
from stripe_inbox._reconciler.payments.payment import StripePayment
from stripe_inbox._reconciler.payments.scope import to_verify
from stripe_inbox._reconciler.payments.verdict import (
    Evidence,
    may_have_skipped_early,
    verdict,
)
from stripe_inbox.billing._book import NOT_OUR_SALE

PAID_AT = EPOCH + timedelta(days=100)
LATER = PAID_AT + timedelta(seconds=1)
INVOICE = StripePayment(INVOICE_PAID, "in_1", {"checkout.session": "cs_1"}, "cus_1", 9, at=PAID_AT)
COMPLETED = "checkout.session.completed"
COMMIT = Commit("evt_1", PAID_AT)


def on(fact, name, **fields):
    fields = {"keyed_on_id": True, "fulfils": True} | fields
    return OperationOutline(name=name, types=fact.types, facts=(fact.name,), **fields)


GRANT, SHIP = on(INVOICE_PAID, "grant", formerly="old"), on(CHECKOUT_PAID, "ship")
RECEIPT = on(INVOICE_PAID, "receipt", fulfils=False)


def did(name, outcome, **fields):
    return OperationRecord(name, Outcome(outcome), PAID_AT, **fields)


def row(state, *records, id="evt_1", type="invoice.paid", object_id="in_1", **fields):
    operations = {each.name: each for each in records}
    about = {"id": id, "type": type, "object_id": object_id, "received_at": PAID_AT}
    return Row(state=State(state), operations=operations, **about, **fields)


def closed_row(*records):
    return row("ignored", *records, history=(HistoryEntry(PAID_AT, CLOSED, "By hand."),))


def judged(*operations, payment=INVOICE, has_owners=False, ignored=(), **read):
    app = Manifest.of(*operations, has_owners=has_owners, ignored=ignored)
    return verdict(payment, duties_of(payment, to_verify(app)), Evidence(**read), app)


DEAD = row("dead", did("grant", "failed", error=Failure("Reject", None, PAID_AT)))
SKIPPED = row("ignored", did("grant", "skipped", reason="Free."))
TWIN = row("processed", did("grant", "duplicate", winner="evt_0"))
ONE_OPERATION = {
    "its key": ({"commits": {"grant": COMMIT}}, "done", None),
    "an imported key": ({"commits": {"grant": Commit(None, PAID_AT)}}, "done", "was imported"),
    "its key, beside a dead twin": ({"commits": {"grant": COMMIT}, "rows": [DEAD]}, "done", None),
    "a commit on a row": ({"rows": [row("processed", did("grant", "committed"))]}, "done", None),
    "under its first name": ({"rows": [row("processed", did("old", "committed"))]}, "done", None),
    "a twin": ({"rows": [TWIN], "winners": {"evt_0": row("processed")}}, "done", None),
    "a key that another payment used": (
        {"rows": [TWIN], "winners": {"evt_0": row("processed", object_id="in_0")}},
        "unexplained",
        "in_0 had used its key",
    ),
    "a skip": ({"rows": [SKIPPED]}, "skipped", "Free."),
    "a skip as a connected account's": (
        {"rows": [row("ignored", did("grant", "skipped", reason=NOT_OUR_SALE))]},
        "unexplained",
        "@acct_123",
    ),
    "an open row": ({"rows": [row("retrying")]}, "pending", "retrying"),
    "a dead row": ({"rows": [DEAD]}, "failed", "dead: Reject"),
    "a dead row and an open twin": ({"rows": [DEAD, row("received")]}, "pending", "received"),
    "a skip and a dead twin": ({"rows": [SKIPPED, DEAD]}, "failed", "dead: Reject"),
    "a false condition": ({"rows": [row("ignored")]}, "unexplained", "grant did not apply"),
    "a commit by an operation that is gone": (
        {"rows": [row("processed", did("other", "committed"))]},
        "unexplained",
        "other handled it, and is gone",
    ),
    "a row backfilled for its first name": ({"rows": [row("dead", only=("old",))]}, "failed", ""),
    "a row backfilled for another": ({"rows": [row("dead", only=("other",))]}, "missing", ""),
    "a row of another type": ({"rows": [row("dead", type="invoice.created")]}, "missing", ""),
    "a closed row": ({"rows": [closed_row(did("grant", "failed"))]}, "skipped", "By hand."),
    "a row closed for a dead receipt": (
        {"rows": [closed_row(did("receipt", "failed"))]},
        "unexplained",
        "grant did not apply",
    ),
    "closed by its session": (
        {"rows": [DEAD], "closed": {"cs_1": "No."}},
        "skipped",
        "person: No.",
    ),
    "closed, but done": ({"commits": {"grant": COMMIT}, "closed": {"in_1": None}}, "done", None),
    "another payment is closed": ({"closed": {"in_2": None}}, "missing", "it has no key"),
    "a receipt's key": ({"commits": {"receipt": COMMIT}}, "missing", "No event reached grant"),
    "a commit whose key is gone": (
        {"rows": [row("processed", did("grant", "committed"))], "keys_gone": ["grant"]},
        "wrong",
        "its key is gone",
    ),
    "paid before it was deployed": ({"first_deployed": {"grant": LATER}}, "skipped", "before"),
    "paid as it was deployed": ({"first_deployed": {"grant": PAID_AT}}, "missing", "no key"),
    "older than it, and dead": ({"first_deployed": {"grant": LATER}, "rows": [DEAD]}, "failed", ""),
    "keys that were not read": ({"unread_keys": ["grant"]}, "missing", "could not be read"),
    "before the cut-over": ({"cut_over": LATER}, "missing", "before the cut-over"),
    "past the retention": ({"retained_since": LATER}, "missing", "a Skip may have expired"),
}


@pytest.mark.parametrize(("read", "state", "reason"), ONE_OPERATION.values(), ids=ONE_OPERATION)
def test_one_operation(read, state, reason):
    finding = judged(GRANT, RECEIPT, **read)

    assert finding.state == state
    assert finding.reason is None if reason is None else reason in finding.reason
    assert finding.needs_a_person is (state in ("failed", "unexplained", "missing", "wrong"))


def rows_that_leave(name, state, **about):
    return {
        "done": [row("processed", did(name, "committed"), **about)],
        "skipped": [row("ignored", did(name, "skipped"), **about)],
        "pending": [row("retrying", **about)],
        "failed": [row("dead", did(name, "failed"), **about)],
        "unexplained": [row("ignored", **about)],
        "missing": [],
    }[state]


@pytest.mark.parametrize(
    ("one", "other", "together"),
    [
        ("done", "failed", "failed"),
        ("pending", "failed", "failed"),
        ("done", "pending", "pending"),
        ("done", "skipped", "done"),
        ("done", "missing", "missing"),
        ("done", "unexplained", "unexplained"),
        ("skipped", "missing", "missing"),
        ("skipped", "unexplained", "unexplained"),
    ],
)
def test_two_operations_for_two_objects_of_one_payment(one, other, together):
    for of_grant, of_ship in ((one, other), (other, one)):
        rows = rows_that_leave("grant", of_grant)
        rows += rows_that_leave("ship", of_ship, id="evt_2", type=COMPLETED, object_id="cs_1")

        finding = judged(GRANT, SHIP, rows=rows)

        assert [each.state for each in finding.effects] == [of_grant, of_ship]
        assert finding.state == together


def test_a_receipt_for_the_invoice_is_no_duty_beside_an_operation_that_fulfils_its_session():
    finding = judged(RECEIPT, SHIP, commits={"receipt": COMMIT})

    assert [(each.operation, each.object_id) for each in finding.effects] == [("ship", "cs_1")]
    assert finding.state == "missing"


@pytest.mark.parametrize(("outcome", "state"), [("committed", "done"), ("skipped", "skipped")])
def test_an_event_from_before_it_was_paid_does_not_vouch_for_it(outcome, state):
    access = OperationOutline(name="access", types=("invoice.*",), fulfils=True)
    early = row("processed", did("access", outcome), id="evt_0", type="invoice.payment_failed")

    finding = judged(access, rows=[early])

    assert (finding.state, "before the money" in finding.reason) == ("unexplained", True)
    assert judged(access, rows=[early, row("processed", did("access", outcome))]).state == state


@pytest.mark.parametrize(("heard_as", "state"), [("unpaid", "unexplained"), ("paid", "skipped")])
def test_a_skip_counts_only_if_its_session_was_paid_by_then(heard_as, state):
    listed = OperationOutline(name="ship", types=(COMPLETED,), fulfils=True)
    skip = row("ignored", did("ship", "skipped"), type=COMPLETED, object_id="cs_1")

    finding = judged(listed, rows=[skip], event_objects={skip.id: {"payment_status": heard_as}})

    assert finding.state == state
    assert may_have_skipped_early(skip, Manifest.of(listed))
    assert not may_have_skipped_early(skip, Manifest.of(SHIP))


def test_an_amount_of_zero_needs_no_person():
    finding = judged(GRANT, payment=replace(INVOICE, amount=0))

    assert (finding.state, finding.needs_a_person) == ("missing", False)


def test_the_owner_is_the_one_on_a_row_or_in_an_app_without_owners_the_customer():
    rows = [row("ignored"), row("processed", id="evt_2", owner="ann")]

    assert judged(GRANT, rows=rows, has_owners=True).owner == "ann"
    assert judged(GRANT, has_owners=True).owner is None
    assert judged(GRANT, rows=rows).owner == "cus_1"


RENEW = on(INVOICE_PAID, "renew", narrowed_to=("subscription_cycle",))
ONE_OFF = on(CHECKOUT_PAID, "one-off", narrowed_to=("payment",))
FIRST = replace(INVOICE, found={"billing_reason": "subscription_create", "subscription": "sub_1"})
BY_CARD = replace(FIRST, aliases={"payment_intent": "pi_1"})
BARE = StripePayment(PAYMENT_SUCCEEDED, "pi_1", amount=9, at=PAID_AT)


@pytest.mark.parametrize(
    ("operations", "payment", "ignored", "owed", "state"),
    [
        ([RENEW, SHIP], FIRST, None, ["ship"], "missing"),
        ([GRANT, ONE_OFF], FIRST, None, ["grant"], "missing"),
        ([RENEW, ONE_OFF], FIRST, None, ["renew", "one-off"], "missing"),
        ([RENEW], FIRST, ("invoice_paid", ("subscription_create",)), ["renew"], "skipped"),
        ([RENEW], FIRST, ("invoice_paid", ("manual",)), ["renew"], "missing"),
        ([GRANT], FIRST, ("invoice_paid", ()), ["grant"], "missing"),
        ([GRANT], BARE, None, [], "unexplained"),
        ([GRANT], BARE, ("payment_succeeded", ()), [], "skipped"),
        ([SHIP], BY_CARD, ("payment_succeeded", ()), [], "unexplained"),
        ([SHIP, replace(RECEIPT, is_unjudged=True)], BY_CARD, None, [], "unexplained"),
    ],
)
def test_who_is_owed_a_payment(operations, payment, ignored, owed, state):
    ignoring = (Ignored(*ignored, "Not ours."),) if ignored else ()

    finding = judged(*operations, payment=payment, ignored=ignoring)

    assert ([each.operation for each in finding.effects], finding.state) == (owed, state)


def reversal(*, is_undone, as_of=0):
    return Ledger(reversals={"x_1": Reversal(False, as_of, is_undone, 9, "usd")})


@pytest.mark.parametrize(
    ("at_stripe", "ledger", "rows", "state"),
    [
        ("refund_succeeded", reversal(is_undone=False), [], "done"),
        ("refund_succeeded", Ledger(), [], "wrong"),
        ("refund_failed", reversal(is_undone=False), [], "wrong"),
        ("refund_failed", reversal(is_undone=False), [row("received")], "pending"),
        ("refund_failed", reversal(is_undone=True), [], "done"),
        ("dispute_won", reversal(is_undone=False), [], "wrong"),
        ("dispute_won", reversal(is_undone=False, as_of=1), [], "done"),  # lost since it was read
        ("dispute_lost", reversal(is_undone=True), [], "wrong"),
        (
            "credit_note_voided",
            Ledger(credit_notes={"x_1": CreditNote(False, 9, "usd")}),
            [],
            "wrong",
        ),
    ],
)
def test_a_ledger_must_have_the_latest_state_of_what_went_back(at_stripe, ledger, rows, state):
    facts = ("refund_succeeded", "dispute_lost", "credit_note_issued")
    part = OperationOutline(name="c:reversal", facts=facts, group="c", fulfils=True)
    read = {"commits": {part.name: COMMIT}, "ledgers": {"c": ledger}, "rows": rows}

    assert judged(part, payment=StripePayment(FACTS[at_stripe], "x_1"), **read).state == state
