from shop import accounts

from stripe_inbox import testing


def top_up(inbox, user="7"):
    lines = [testing.line("price_top_up")]
    session = inbox.stripe.add(testing.checkout_session(lines=lines, client_reference_id=user))
    return testing.event("checkout.session.completed", session)


def success(browser):
    return browser.get("/success", params={"session_id": "cs_1"}).json()


def test_the_success_page_and_the_late_webhook_grant_once(inbox, browser):
    webhook = top_up(inbox)
    assert success(browser) == {"ready": True, "credits": 500}

    assert inbox.deliver(webhook).state == "processed"
    assert success(browser) == {"ready": True, "credits": 500}
    assert inbox.verify()["ok"]


def test_another_users_link_brings_nothing(inbox, browser):
    top_up(inbox, user="8")
    assert success(browser)["credits"] == 0

    browser.cookies.clear()
    assert browser.get("/success", params={"session_id": "cs_1"}).status_code == 401


def test_a_refund_takes_back_its_share(inbox, browser):
    inbox.deliver(top_up(inbox))
    inbox.deliver(testing.event("refund.created", testing.refund(amount=250)))
    assert success(browser)["credits"] == 375


def test_a_failure_after_the_services_commit_grants_once(inbox, browser, monkeypatch):
    async def add_then_fail(*arguments):
        await add_credits(*arguments)
        monkeypatch.setattr(accounts, "add_credits", add_credits)
        raise ConnectionError

    add_credits = accounts.add_credits
    monkeypatch.setattr(accounts, "add_credits", add_then_fail)
    webhook = top_up(inbox)
    assert inbox.deliver(webhook).error.error_class == "ConnectionError"

    inbox.advance(600)
    assert inbox.row(webhook).state == "processed"
    assert success(browser)["credits"] == 500


def test_a_payment_for_nobody_is_not_passed_over(inbox, browser):
    assert inbox.deliver(top_up(inbox, user="9")).error.error_class == "NoResultFound"


def test_reports_are_open_while_the_user_subscribes(inbox, browser):
    def report(change, **fields):
        items = [testing.line("price_pro", product="prod_pro")]
        subscription = testing.subscription(items=items, metadata={"user_id": "7"}, **fields)
        inbox.deliver(testing.event(f"customer.subscription.{change}", subscription))

    assert browser.get("/reports").status_code == 402
    report("created")
    assert browser.get("/reports").status_code == 200
    assert browser.get("/reports", headers={"Cookie": "token=token-8"}).status_code == 402
    report("deleted", status="canceled")
    assert browser.get("/reports").status_code == 402
