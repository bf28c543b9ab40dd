import pytest
from shop.access import has_paid
from shop.credits import balance
from shop.prices import BASIC, PRO


@pytest.fixture
def has_reports(client, ada, django_user_model):
    def has_reports():
        client.force_login(django_user_model.objects.get(pk=ada))  # a session lasts two weeks
        return {200: True, 403: False}[client.get("/reports").status_code]

    return has_reports


def test_reports_are_open_from_the_trial_to_the_cancellation(stripe, ada, has_reports):
    assert not has_reports()
    plan = stripe.subscribe("pro", trial_days=14, owner=ada)
    assert has_reports()
    stripe.renew(plan)
    stripe.advance(days=10)
    assert has_reports()
    stripe.cancel(plan)
    assert not has_reports()


def test_a_first_debit_that_fails_opens_nothing(stripe, ada, has_reports):
    stripe.fail_debit(stripe.subscribe("pro", owner=ada, payment="debit"))
    assert not has_reports()


def test_a_declined_upgrade_keeps_the_old_plan_until_it_is_paid(stripe, ada, has_reports):
    plan = stripe.subscribe("basic", owner=ada)
    stripe.advance(days=10)
    stripe.change_plan(plan, "pro", payment="declined")
    assert has_paid(ada, [BASIC, PRO])
    assert not has_reports()
    stripe.pay(plan)
    assert has_reports()


@pytest.mark.parametrize("start", [{}, {"trial_days": 3}], ids=["a paid month", "a trial"])
def test_the_grace_ends_once_the_renewal_is_paid(stripe, ada, has_reports, start):
    plan = stripe.subscribe("pro", owner=ada, **start)
    stripe.change_plan(plan, "basic", bill="never")
    stripe.renew(plan)
    stripe.advance(days=1)
    stripe.change_plan(plan, "pro", payment="declined")
    assert has_paid(ada, [BASIC, PRO])
    assert not has_reports()


def test_a_lifetime_deal_lasts_until_it_is_refunded(stripe, ada, has_reports):
    deal = stripe.buy("lifetime", owner=ada)
    assert has_reports()
    stripe.refund(deal)
    assert not has_reports()


def test_renders_stop_when_the_credits_run_out(stripe, ada, client):
    stripe.buy("any_amount", amount=500, owner=ada)
    assert [client.post("/render").status_code for _ in range(3)] == [200, 200, 402]
    assert balance(ada) == 50


def test_the_success_page_does_not_wait_for_the_webhook(inbox, stripe, ada, client):
    with stripe.losing_webhooks() as late:
        session = stripe.buy("pack", owner=ada)
    assert client.get("/success", {"session_id": session["id"]}).text == "You have 500 credits."
    for event in late:
        inbox.deliver(event)
    assert balance(ada) == 500


def test_the_success_page_promises_nothing_for_an_unpaid_or_unknown_session(stripe, ada, client):
    unpaid = stripe.buy("pack", owner=ada, payment="debit")
    for session_id in (unpaid["id"], "cs_unknown", "../nonsense"):
        assert "will come" in client.get("/success", {"session_id": session_id}).text
    assert balance(ada) == 0


def test_a_payment_for_an_unknown_user_waits_for_them(inbox, stripe, django_user_model):
    stripe.buy("pack", owner=404)
    assert "retrying" in {row.state for row in inbox.rows()}

    django_user_model.objects.create_user("late", pk=404)
    inbox.advance(600)
    assert balance(404) == 500


@pytest.mark.parametrize("run", [1, 2])
def test_real_commits_leave_no_key_for_the_next_test(transactional_db, stripe, ada, run):
    stripe.buy("pack", owner=ada)
    assert balance(ada) == 500
