import pytest
from shop import views
from shop.handlers import app
from shop.models import Account

from stripe_inbox import testing


@pytest.fixture
def user(db, django_user_model, client):
    user = django_user_model.objects.create_user("ada")
    client.force_login(user)
    return user


@pytest.fixture
def inbox(db, stripe_harness, stripe_empty_keys, monkeypatch):
    harness = stripe_empty_keys(stripe_harness(app))
    monkeypatch.setattr(views, "inbox", harness)
    return harness


def top_up(inbox, user_id, **fields):
    lines = [testing.line("price_top_up")]
    session = testing.checkout_session(lines=lines, client_reference_id=str(user_id), **fields)
    inbox.stripe.add(session)
    return testing.event("checkout.session.completed", session)


def balances():
    return dict(Account.objects.values_list("user__username", "credits"))


def test_a_top_up_is_granted_once_and_a_refund_takes_its_share(inbox, user):
    paid = top_up(inbox, user.pk)
    for event in (paid, paid, testing.twin(paid)):
        assert inbox.deliver(event).state == "processed"
    assert balances() == {"ada": 500}

    inbox.stripe.add(testing.charge())
    assert inbox.deliver(testing.event("refund.created", testing.refund(amount=400))).error is None
    assert balances() == {"ada": 300}


def test_the_success_page_does_not_wait_for_the_webhook(inbox, user, client):
    paid = top_up(inbox, user.pk)
    assert client.get("/success?session_id=cs_1").text == "You have 500 credits."

    inbox.deliver(paid)
    assert balances() == {"ada": 500}
    assert inbox.verify()["ok"]


def test_the_success_page_promises_nothing_for_an_unpaid_or_unknown_session(inbox, user, client):
    top_up(inbox, user.pk, payment_status="unpaid")
    for session_id in ("cs_1", "cs_2", "../nonsense"):
        assert "will come" in client.get("/success", {"session_id": session_id}).text
    assert balances() == {}


def test_reports_are_open_while_the_subscription_lasts(inbox, user, client):
    def becomes(status, event_type):
        items, metadata = [testing.line("price_pro", product="prod_pro")], {"user_id": str(user.pk)}
        subscription = testing.subscription(items=items, status=status, metadata=metadata)
        inbox.stripe.add(subscription)
        assert inbox.deliver(testing.event(event_type, subscription)).state == "processed"

    assert client.get("/reports").status_code == 403
    becomes("active", "customer.subscription.created")
    assert client.get("/reports").status_code == 200
    becomes("canceled", "customer.subscription.deleted")
    assert client.get("/reports").status_code == 403


def test_a_payment_for_an_unknown_user_waits_for_them(transactional_db, inbox, django_user_model):
    """Django checks foreign keys at the commit, so this needs a real one."""
    row = inbox.deliver(top_up(inbox, 404))
    assert (row.state, row.error.error_class, balances()) == ("retrying", "IntegrityError", {})

    django_user_model.objects.create_user("late", pk=404)
    inbox.advance(600)
    assert (inbox.row(row).state, balances()) == ("processed", {"late": 500})


@pytest.mark.parametrize("run", [1, 2])
def test_real_commits_leave_no_key_for_the_next_test(transactional_db, inbox, user, run):
    inbox.deliver(top_up(inbox, user.pk))
    assert balances() == {"ada": 500}
