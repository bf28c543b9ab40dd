from stripe_inbox import senders, testing


def renewal(invoice="in_1", price="price_starter", **fields):
    lines = [testing.line(price)]
    return testing.event("invoice.paid", testing.invoice(invoice, lines=lines, **fields))


def purchases(db):
    return db.execute("SELECT paid_with, minutes FROM purchases ORDER BY id").fetchall()


def test_each_invoice_is_granted_once_in_both_services(inbox, db, quota):
    paid = renewal()
    for event in (paid, paid, testing.twin(paid), renewal("in_2", "price_studio")):
        assert inbox.deliver(event).state == "processed"

    assert purchases(db) == [("in_1", 600), ("in_2", 6000)]
    assert db.execute("SELECT minutes_bought FROM accounts").fetchall() == [(6600,)]
    assert quota.grants() == [(1, 600), (1, 6000)]


def test_an_upgrade_half_way_grants_half_of_the_difference(inbox, db):
    inbox.stripe.add({"id": "price_starter", "object": "price", "unit_amount": 1000})
    inbox.stripe.add({"id": "price_studio", "object": "price", "unit_amount": 8000})
    parent = {"type": "invoice_item_details", "invoice_item_details": {"proration": True}}
    lines = [
        testing.line("price_starter", amount=-500, parent=parent),
        testing.line("price_studio", amount=4000, parent=parent),
    ]
    upgrade = testing.invoice(lines=lines, billing_reason="subscription_update")
    inbox.deliver(testing.event("invoice.paid", upgrade))

    assert purchases(db) == [("in_1", 2700)]


def test_a_trial_grants_nothing(inbox, db):
    inbox.stripe.add({"id": "price_starter", "object": "price", "unit_amount": 1000})
    trial = testing.invoice(lines=[testing.line("price_starter", amount=0)])

    assert inbox.deliver(testing.event("invoice.paid", trial)).state == "processed"
    assert purchases(db) == []


def test_a_top_up_that_has_an_invoice_is_granted_once(inbox, db):
    lines = [testing.line("price_top_up")]
    session = inbox.stripe.add(testing.checkout_session(lines=lines, invoice="in_1"))
    inbox.deliver(testing.event("checkout.session.completed", session))
    inbox.deliver(testing.event("invoice.paid", testing.invoice(lines=lines, subscription=None)))

    assert purchases(db) == [("in_1", 100)]


def test_a_top_up_by_bank_debit_counts_once_it_has_cleared(inbox, db, quota):
    lines = [testing.line("price_top_up", quantity=3)]
    pending = testing.checkout_session(lines=lines, payment_status="unpaid")
    inbox.deliver(testing.event("checkout.session.completed", pending))
    assert purchases(db) == []

    cleared = inbox.stripe.add(testing.checkout_session(lines=lines))
    inbox.deliver(testing.event("checkout.session.async_payment_succeeded", cleared))
    assert purchases(db) == [("cs_1", 300)]
    assert quota.grants() == [(1, 300)]


def test_refunds_and_lost_disputes_take_back_their_share_and_no_more(inbox, db, quota):
    inbox.stripe.add(testing.invoice_payment(invoice="in_1", payment_intent="pi_1"))
    inbox.deliver(renewal())
    refund = testing.event("refund.created", testing.refund(amount=250))
    inbox.deliver(refund)
    inbox.deliver(testing.twin(refund))
    inbox.deliver(testing.event("charge.dispute.closed", testing.dispute(status="lost")))

    assert purchases(db) == [("in_1", 600), ("in_1", -150), ("in_1", -450)]
    assert db.execute("SELECT minutes_bought FROM accounts").fetchall() == [(0,)]
    assert quota.grants() == [(1, 600), (1, -150), (1, -450)]


def test_a_payment_waits_for_its_account(inbox, db, quota):
    assert inbox.deliver(renewal(customer="cus_2")).state == "retrying"
    db.execute("INSERT INTO accounts (stripe_customer) VALUES ('cus_2')")
    inbox.advance(120)

    assert quota.grants() == [(2, 600)]


def test_an_unknown_price_raises_the_alarm_and_grants_nothing(inbox, db, quota):
    assert inbox.deliver(renewal(price="price_new")).state == "dead"
    assert purchases(db) == quota.grants() == []


def test_a_grant_outlasts_an_outage_of_the_quota_service(inbox, db, quota):
    quota.stop()
    inbox.deliver(renewal())
    assert (purchases(db), quota.grants()) == ([("in_1", 600)], [])

    quota.start()
    inbox.advance(120)
    assert (purchases(db), quota.grants()) == ([("in_1", 600)], [(1, 600)])


def test_a_message_that_is_sent_again_adds_nothing_even_after_a_restart(inbox, quota):
    inbox.deliver(renewal())
    [message] = inbox.sent("quota")
    send = inbox.app.senders["quota"].send  # it raises unless the answer is a 2xx

    send(message)
    quota.stop()
    quota.start()
    send(message)
    assert quota.grants() == [(1, 600)]


def test_the_quota_service_refuses_another_secret(inbox, quota):
    inbox.set_secret("quota-signing", "whsec_" + "SomebodyElse" * 4)
    inbox.deliver(renewal())

    [message] = inbox.attempted("quota")
    assert "401" in inbox.row(message.key).error.message
    assert quota.grants() == []


def test_the_quota_service_refuses_an_old_signature(inbox, quota):
    del inbox.app.senders["quota"]
    long_ago = inbox.clock  # the harness's clock starts in the past
    senders.http(inbox.app, "quota", url=quota.url, secret="quota-signing", clock=long_ago)
    inbox.deliver(renewal())

    [message] = inbox.attempted("quota")
    assert "401" in inbox.row(message.key).error.message
    assert quota.grants() == []
