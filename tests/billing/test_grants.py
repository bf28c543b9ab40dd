"""Credits follow the money, in either store and in any order."""

from itertools import permutations

import pytest

from stripe_inbox import SCHEMA, App, Skip, billing
from stripe_inbox import testing as t
from stripe_inbox.errors import ConfigurationError
from tests.billing.till import Till, only
from tests.support.payments import ACACIA, BASIL, Payments, bought
from tests.support.recorded import recorded_objects
from tests.support.stepper import together

COMPLETED, PAID = "checkout.session.completed", "invoice.paid"


def moves(till):
    return [(change.reason, change.amount) for change in till.changes]


def test_each_change_is_the_difference_and_says_why(any_till):
    till, pay = any_till, any_till.pay
    pack = pay.checkout(owner="ann", customer=None)
    refund, lost = pay.refund(pack, 300), pay.dispute(pack, 1000, status="lost")
    steps = [pack, refund, lost, pay.change(lost, "won"), pay.change(refund, "failed")]
    till.deliver(*steps)
    till.again(*steps)

    assert moves(till) == [
        *[("purchase", 500), ("refund", -150), ("dispute", -350)],
        *[("dispute_won", 350), ("refund_failed", 150)],
    ]
    assert {(change.owner, change.payment) for change in till.changes} == {("ann", pack.id)}
    assert till.changes[1].event.id == refund.events[0]["id"]
    assert till.balances() == {"ann": 500}
    assert f"credits#{pack.id}" in till.committed()
    row = till.stepper.row(refund.events[0]["id"])
    assert (row.state, row.owner) == ("processed", "ann")


def refunded_twice(pay, purchase):
    return 250, [pay.refund(purchase, 300), pay.refund(purchase, 200)]


def refunded_then_lost(pay, purchase):
    return 0, [pay.refund(purchase, 300), pay.dispute(purchase, 1000, status="lost")]


def refund_that_fails(pay, purchase):
    return 500, [refund := pay.refund(purchase, 300), pay.change(refund, "failed", at=pay.now)]


def lost_then_won(pay, purchase):
    lost = pay.dispute(purchase, status="lost")
    return 500, [lost, pay.change(lost, "won", at=pay.now + 86400)]


@pytest.mark.parametrize(
    "history", [refunded_twice, refunded_then_lost, refund_that_fails, lost_then_won]
)
def test_every_order_ends_at_one_balance_and_none_goes_below_zero(any_till, history):
    till = any_till
    for number, order in enumerate(permutations(range(3))):
        user = f"user_{number}"
        purchase = till.pay.checkout(owner=user)
        expected, later = history(till.pay, purchase)
        events = [each.events[-1] for each in (purchase, *later)]
        for event in [*(events[place] for place in order), t.twin(events[order[0]])]:
            till.deliver(event)
            assert 0 <= till.balances().get(user, 0) <= 500
        assert till.balances().get(user, 0) == expected, order


def test_a_dispute_can_be_lost_again_after_it_was_won(till):
    lost = till.pay.dispute(pack := till.pay.checkout(owner="ann"), status="lost")
    won = till.pay.change(lost, "won")
    till.deliver(pack, lost, till.pay.change(won, "lost"), won)
    assert moves(till) == [("purchase", 500), ("dispute", -500)]


def test_a_refund_that_has_failed_stays_failed_whatever_the_clock_says(till):
    refund = till.pay.refund(pack := till.pay.checkout(owner="ann"))
    till.deliver(pack, refund, till.pay.change(refund, "failed", at=till.pay.now - 1))
    assert till.balances() == {"ann": 500}


def test_a_subscriptions_session_is_no_payment_of_its_own(till):
    till.deliver(only(till.pay.subscribe(owner="ann"), COMPLETED))
    assert (till.committed(), till.changes) == (set(), [])


def test_money_that_has_not_gone_back_takes_nothing(till):
    pay, pack = till.pay, till.pay.checkout(owner="ann")
    pending = pay.refund(pack, status="pending")
    inquiry = pay.dispute(pack, status="warning_closed")
    till.deliver(pack, pending, pay.change(pending, "canceled"), pay.dispute(pack), inquiry)
    assert moves(till) == [("purchase", 500)]


def test_a_bank_debit_grants_when_it_clears(till):
    debit = till.pay.checkout(owner="ann", payment_status="unpaid")
    till.deliver(only(debit, COMPLETED))
    assert till.committed() == set()
    paid = debit.session | {"payment_status": "paid"}
    till.deliver(t.event("checkout.session.async_payment_succeeded", paid))
    assert till.balances() == {"ann": 500}


@pytest.mark.parametrize("version", [BASIL, ACACIA])
def test_a_subscription_credits_its_sessions_user_through_renewal_upgrade_and_refund(till, version):
    pay = Payments(till.stripe, version=version)
    plan = pay.subscribe(owner="ann")
    renewal, upgrade = pay.invoice(of=plan, extra=200), pay.upgrade(plan)
    till.deliver(plan, renewal, upgrade, pay.refund(renewal, 600), pay.refund(plan))
    assert [change.amount for change in till.changes] == [500, 500, 750, -250, -500]
    assert till.balances() == {"ann": 1000}


def test_before_basil_a_refund_with_no_payment_intent_finds_its_invoice_by_the_charge(till):
    pay = Payments(till.stripe, version=ACACIA)
    plan = pay.subscribe(owner="ann")
    till.stripe.add(plan.charge | {"payment_intent": None})
    till.deliver(only(plan, PAID), pay.refund(plan, 200, payment_intent=None))
    assert till.balances() == {"ann": 400}


def test_a_refund_belongs_to_the_invoice_that_its_payment_stayed_with(till):
    plan = till.pay.subscribe(owner="ann")
    link = {"payment_intent": plan.intent["id"], "created": till.pay.now + 1}
    till.stripe.add(t.invoice_payment(invoice="in_other", status="canceled", **link))
    till.deliver(only(plan, PAID), till.pay.refund(plan))
    assert till.balances() == {"ann": 0}


@pytest.mark.parametrize("types", list(permutations([COMPLETED, PAID])))
def test_a_session_with_an_invoice_is_one_payment_and_speaks_for_it(any_till, types):
    till = any_till
    till.open(worth=lambda event: int(event.object["metadata"].get("credits", 1)))
    pack = till.pay.checkout(owner="ann", invoice=True, metadata={"credits": "80"})
    invoice = t.event(PAID, pack.invoice | {"metadata": {"user_id": "bob"}})
    till.deliver(*(invoice if each == PAID else only(pack, each) for each in types))
    assert till.committed() == {f"credits#{pack.invoice['id']}"}
    till.deliver(till.pay.refund(pack, 250))
    assert (moves(till), till.balances()) == ([("purchase", 80), ("refund", -20)], {"ann": 60})


@pytest.mark.parametrize("first", [COMPLETED, PAID])
def test_where_the_session_names_nobody_its_invoice_may(till, first):
    pack = till.pay.checkout(invoice=True)
    invoice = till.stripe.add(pack.invoice | {"metadata": {"user_id": "bob"}})
    till.deliver(t.event(first, invoice if first == PAID else pack.session))
    assert till.balances() == {"bob": 500}


def test_a_session_waits_for_the_invoice_that_stripe_has_yet_to_make(till):
    pack = till.pay.checkout(owner="ann", invoice=True)
    early = till.stripe.add(pack.session | {"invoice": None})
    row = till.send(t.event(COMPLETED, early))
    assert (row.state, row.error, till.committed()) == ("retrying", None, set())

    till.deliver(only(pack, PAID))
    till.stripe.add(pack.session)
    till.stepper.wait(minutes=5)
    assert till.stepper.outcomes(row.id) == {"credits": "duplicate"}
    assert till.balances() == {"ann": 500}


def test_a_first_invoice_waits_for_its_session_to_complete(till):
    plan = till.pay.subscribe(owner="ann")
    till.stripe.add(plan.session | {"status": "open", "subscription": None, "invoice": None})
    row = till.send(only(plan, PAID))
    assert (row.state, row.error) == ("retrying", None)
    till.stripe.add(plan.session)
    till.stepper.wait(minutes=5)
    assert till.balances() == {"ann": 500}


def test_an_owner_read_from_the_session_alone_gets_the_first_invoice(till):
    till.open(owner=lambda event: int(event.object.get("client_reference_id", 0)) or None)
    till.deliver(only(plan := till.pay.subscribe(owner="42"), PAID), till.pay.refund(plan))
    assert [change.owner for change in till.changes] == [42, 42]


@pytest.mark.parametrize("has_function", [True, False])
def test_a_payment_with_no_owner_is_dead_at_once(till, has_function):
    if not has_function:
        till.open(owner=None)
    nobodys = [only(till.pay.checkout(customer=None), COMPLETED)]
    nobodys += [only(till.pay.subscribe(), PAID)] * has_function
    for event in nobodys:
        row = till.send(event)
        assert (row.state, row.attempts) == ("dead", 1)
        assert "client_reference_id" in row.error.message
    assert (till.committed(), till.changes) == (set(), [])


def test_what_is_worth_nothing_needs_no_owner_and_calls_nothing(till):
    till.open(worth={"price_basic": 0})
    till.deliver(pack := till.pay.checkout(customer=None), till.pay.refund(pack))
    assert (f"credits#{pack.id}" in till.committed(), till.changes) == (True, [])


def test_another_apps_session_is_skipped_and_its_refund_takes_nothing(till):
    def ours(event):
        if event.object["metadata"].get("app") != "ours":
            raise Skip("Another app's sale.")
        return 500

    till.open(worth=ours)
    theirs = till.pay.checkout(owner="ann", invoice=True)
    till.deliver(theirs, till.pay.refund(theirs))
    record = till.stepper.row(only(theirs, PAID)["id"]).operations["credits"]
    assert (record.outcome, record.reason, till.changes) == ("skipped", "Another app's sale.", [])


def test_the_refund_of_a_bare_payment_intent_is_skipped(till):
    row = till.send(till.pay.refund(till.pay.payment_intent()).events[0])
    assert (row.operations["credits:reversal"].outcome, till.committed()) == ("skipped", set())


def test_a_connected_accounts_sale_is_skipped_unless_it_is_asked_for(till):
    pay = Payments(till.stripe, account="acct_seller")
    steps = [pack := pay.checkout(owner="ann"), pay.refund(pack, 300)]
    till.deliver(*steps)
    assert (till.committed(), till.changes, till.stripe.requests) == (set(), [], [])
    assert "connected=True" in till.stepper.row(pack.events[-1]["id"]).operations["credits"].reason

    till.open(connected=True)
    till.again(*steps)
    assert till.balances() == {"ann": 350}
    assert {request.account for request in till.stripe.requests} == {"acct_seller"}


def test_yen_are_not_cents_and_rounding_favours_the_customer(till):
    pay = Payments(till.stripe, currency="jpy")
    pack = pay.checkout(bought(amount=150), owner="ann")
    till.deliver(pack, pay.refund(pack, 50), pay.refund(pack, 50), pay.refund(pack, 50))
    assert [change.amount for change in till.changes] == [500, -166, -167, -167]


def test_money_that_goes_back_in_another_currency_needs_a_person(till):
    till.deliver(pack := till.pay.checkout(owner="ann"))
    row = till.send(till.pay.refund(pack, 300, currency="eur").events[0])
    assert (row.state, till.balances()) == ("dead", {"ann": 500})
    assert "another currency" in row.error.message


def test_recorded_partial_refunds_take_their_share(till):
    *refunds, intent = (
        *recorded_objects("pay-rails/*multiple_refunds*.refund.json"),
        *recorded_objects("pay-rails/*multiple_refunds*.payment_intent.json"),
    )
    lines, link = [bought(quantity=3)], {"payment_intent": intent["id"]}
    session = till.stripe.add(t.checkout_session(lines=lines, client_reference_id="ann", **link))
    till.deliver(t.event(COMPLETED, session), *(t.event("refund.created", r) for r in refunds))
    assert [change.amount for change in till.changes] == [1500, -500, -250]


def test_two_grants_keep_their_own_books_of_one_payment(any_till):
    till, app = any_till, any_till.new_app()
    billing.grants(app, "seats", worth=lambda event: 10)(
        lambda change, op: till.add(op, "seats", change.amount)
    )
    till.open(app=app)
    pack = till.pay.checkout(owner="ann")
    till.deliver(till.pay.refund(pack, 100), pack, till.pay.refund(pack, 400))
    assert till.balances() == {"ann": 250, "seats": 5}


def test_a_function_that_fails_leaves_the_books_as_they_were(any_till):
    till = any_till
    till.deliver(pack := till.pay.checkout(owner="ann"))
    till.during.append(lambda: 1 / 0)
    row = till.send(till.pay.refund(pack, 300).events[0])
    assert (row.state, till.balances()) == ("retrying", {"ann": 500})
    till.stepper.wait(minutes=5)
    assert (till.stepper.row(row.id).state, till.balances()) == ("processed", {"ann": 350})


def test_a_refund_that_commits_while_its_purchase_runs_is_counted(any_till):
    till, pack = any_till, any_till.pay.checkout(owner="ann")
    [refund] = till.pay.refund(pack, 300).events
    till.during.append(lambda: together([lambda: till.send(refund)]))
    till.deliver(pack)
    till.stepper.wait(minutes=5)
    assert (till.stepper.row(refund["id"]).state, till.balances()) == ("processed", {"ann": 350})


@pytest.mark.parametrize("read", ["BatchGetItem", "GetItem"])
def test_a_purchase_that_commits_between_a_refunds_reads_is_counted(till, read):
    pack = till.pay.checkout(owner="ann")
    till.deliver(till.pay.checkout(owner="bob"))  # the first event also looks for old keys
    table = "keys" if read == "GetItem" else ""
    till.stepper.after(read, lambda: together([lambda: till.deliver(pack)]), table)
    till.deliver(till.pay.refund(pack, 300))
    assert till.balances() == {"ann": 350, "bob": 500}


@pytest.mark.parametrize("in_postgres", [False, True])
def test_a_purchase_and_its_refunds_may_race(on_ministack, fake, request, in_postgres):
    sql = map(request.getfixturevalue, ["postgres", "database"] * in_postgres)
    till = Till(on_ministack, fake, *sql)
    till.store_api_key()
    for user in "abcd":
        pack = till.pay.checkout(owner=user, invoice=True)
        events = [*pack.events[1:], *(till.pay.refund(pack, 200).events[0] for _ in range(3))]
        together([lambda event=event: till.send(event) for event in events])
    till.stepper.wait(minutes=5)
    assert set(till.stepper.rows().values()) == {"processed"}
    assert till.balances() == dict.fromkeys("abcd", 200)


def test_the_first_releases_schema_is_told_which_command_to_run(sql_till, database):
    database.run("DROP TABLE stripe_inbox_state")
    row = sql_till.send(only(sql_till.pay.checkout(owner="ann"), COMPLETED))
    assert (row.state, sql_till.committed()) == ("retrying", set())
    assert "stripe-inbox schema" in row.error.message

    database.run(SCHEMA)
    sql_till.stepper.wait(minutes=5)
    assert sql_till.balances() == {"ann": 500}


def test_with_no_api_key_an_invoice_that_says_it_all_is_granted(keyless_till):
    till = keyless_till
    till.deliver(till.pay.subscribe(metadata={"user_id": "ann"}))
    till.open(owner=None)
    till.deliver(till.pay.invoice())
    assert (till.balances(), till.stripe.requests) == ({"ann": 500, "cus_1": 500}, [])


def test_with_no_api_key_the_rest_waits_for_one_and_says_so(keyless_till):
    till, pay = keyless_till, keyless_till.pay
    plan, pack = pay.subscribe(owner="ann"), pay.checkout(owner="bob", invoice=True)
    invoice = t.event(PAID, pack.invoice | {"metadata": {"user_id": "not the session's"}})
    for event in (only(plan, PAID), invoice, only(pack, COMPLETED), *pay.refund(plan, 200).events):
        row = till.send(event)
        assert row.state == "retrying"
        assert "stripe-inbox secret --api-key" in row.error.message
    till.store_api_key()
    till.stepper.wait(minutes=5)
    assert till.balances() == {"ann": 400, "bob": 500}


@pytest.mark.parametrize("worth", [2.5, "500", None, True])
def test_a_worth_that_is_no_integer_fails(till, worth):
    till.open(worth=lambda event: worth)
    row = till.send(only(till.pay.checkout(owner="ann"), COMPLETED))
    assert ("Return an integer" in row.error.message, till.committed()) == (True, set())


@pytest.mark.parametrize(
    ("options", "function"),
    [
        ({"worth": {"price_basic": 500}}, lambda change, op: None),
        ({"worth": len}, lambda change: None),
        ({"worth": len, "formerly": 7}, lambda change, op: None),
        ({"worth": len, "formerly": "receipt"}, lambda change, op: None),
    ],
)
def test_a_grants_that_cannot_work_is_refused(options, function):
    app = App()
    app.operation("receipt", on=billing.invoice_paid())(lambda event, op: None)
    with pytest.raises(ConfigurationError):
        billing.grants(app, "credits", **options)(function)


@pytest.mark.parametrize("status", ["won", "lost"])
def test_a_dispute_of_2014_has_no_id_and_is_dead_at_once(till, status):
    event = till.pay.dispute(till.pay.checkout(), 1000, status=status).events[-1]
    del event["data"]["object"]["id"]
    row = till.send(event)
    assert (row.state, row.attempts, till.changes, till.committed()) == ("dead", 1, [], set())
    assert "This dispute has no id" in row.error.message
