"""From a finding of the daily check to `status`, the audit page, `close` and `erase`."""

import json
from base64 import b64encode

import pytest

from stripe_inbox import Reject, billing
from stripe_inbox.lambdas import audit
from tests.audit.test_pages import text
from tests.support.credits import credits_app, outcomes
from tests.support.payments import bought

CLOSE = ("close", "--reason", "a gift for Ann", "--yes")


def audit_page(shop, **query):
    stepper = shop.stepper
    secret_id = stepper.settings.audit_secret_id
    stepper.secretsmanager.put_secret_value(SecretId=secret_id, SecretString="password")
    authorization = "Basic " + b64encode(b"audit:password").decode()
    request = {"headers": {"authorization": authorization, "accept": "text/html"}}
    request["queryStringParameters"] = query
    return audit.build(stepper.runtime)(request, None)["body"]


def problems(shop):
    found = json.loads(shop.cli("status", "--json").stdout)["problems"]
    return {each["alarm"]: each["commands"] for each in found}


def backfilled(shop):
    return outcomes(shop.json("backfill", "--operation", "credits", "--yes")["totals"])


def test_a_finding_shows_until_it_is_mended(shop):
    assert "not checked yet" in shop.cli("status").stdout
    shop.hear_of(shop.pay.checkout())
    lost = shop.pay.checkout()
    shop.check_daily()

    result, page = shop.cli("status"), audit_page(shop)

    assert (result.exit_code, "2 at Stripe" in result.stdout) == (1, True)
    assert f"backfill --operation credits {lost.id}" in result.stdout
    assert "1 payment needs a person" in page
    assert f"missing {lost.id} 10.00 USD" in text(audit_page(shop, q=lost.id))
    assert '<dt>Taken effect</dt><dd class="figure">1</dd>' in page
    assert "unaccounted-payments" in problems(shop)
    backfilled(shop)
    shop.stepper.drain()
    assert "unaccounted-payments" not in problems(shop)


def test_with_no_key_both_say_that_the_check_is_off(shop):
    shop.stripe_secrets.save_api_key("unset")
    shop.check_daily()

    assert "is OFF. No Stripe API key" in shop.cli("status").stdout
    assert "is off. No Stripe API key" in text(audit_page(shop))


def test_status_says_that_the_check_is_failing_before_there_is_an_alarm(shop):
    shop.hear_of(shop.pay.checkout())
    shop.check_daily()
    shop.stepper.clock.sleep(24 * 3600)
    shop.stripe.fail(500, times=99, path="/v1/checkout")
    shop.check_daily()

    said = " ".join(shop.cli("status").stdout.split())

    assert "the daily check is FAILING since 20" in said
    assert "1 had taken effect, 0 were skipped, 0 were pending and 0 needed a person" in said
    assert "Nothing needs a person" not in said


def test_the_check_cannot_be_run_by_hand_on_a_deployed_inbox(shop):
    result = shop.cli("daily-check")
    assert (result.exit_code, "stripe-inbox verify" in result.stderr) == (1, True)
    assert "not checked yet" in shop.cli("status").stdout


def test_a_check_that_never_finishes_needs_a_person(shop):
    shop.stripe.fail(400, times=2, path="/v1/refunds")
    shop.stepper.clock.sleep(-3 * 86400)
    shop.check_daily()

    assert "stalled-payment-check" in problems(shop)


@pytest.mark.parametrize("named", ["session", "invoice", "intent"])
def test_a_payment_is_closed_by_any_of_its_ids(shop, named):
    purchase = shop.pay.checkout(invoice=True)
    shop.check_daily()
    id = getattr(purchase, named)["id"]
    assert shop.cli(*CLOSE[:-1], id).exit_code == 1
    assert "Would close" in shop.cli(*CLOSE, id, "--dry-run").stdout
    assert shop.states() == {purchase.id: "missing"}

    assert shop.json(*CLOSE, id)["payments"] == [purchase.id]

    assert shop.states() == {purchase.id: "skipped"}
    assert "unaccounted-payments" not in problems(shop)
    assert backfilled(shop) == {"closed": 1}


@pytest.mark.parametrize("by", ["event", "payment", "payment, with no key"])
def test_closing_a_dead_event_or_its_payment_closes_both_for_ever(shop, by):
    purchase = shop.pay.checkout(bought("price_unknown", amount=700))
    shop.hear_of(purchase)
    event_id, stepper = purchase.events[-1]["id"], shop.stepper
    assert shop.states() == {purchase.id: "failed"}
    if "no key" in by:
        shop.stripe_secrets.save_api_key("unset")

    assert shop.json(*CLOSE, event_id if by == "event" else purchase.id)["closed"] == [event_id]

    assert stepper.rows()[event_id] == "ignored"
    shop.stripe_secrets.save_api_key(shop.stripe.api_key)
    stepper.dynamodb.delete_item(
        TableName=stepper.settings.inbox_table, Key={"id": {"S": event_id}}
    )
    assert shop.states() == {purchase.id: "skipped"}
    assert backfilled(shop) == {"closed": 1}


def test_a_dead_receipt_is_not_its_payment(seller):
    app = credits_app()

    @app.operation("receipt", on=billing.payment_succeeded(), key=lambda event: event.id)
    @app.operation("thanks", on=billing.checkout_paid())
    def receipt(event, op):
        raise Reject("no address")

    shop = seller(app)
    granted, lost = shop.pay.checkout(), shop.pay.checkout()
    shop.hear_of(granted)
    shop.json("backfill", "--operation", "thanks", lost.id, "--yes")
    shop.stepper.drain()
    [thanks] = (id for id in shop.stepper.rows() if shop.stepper.row(id).fetched_by)

    shop.json(*CLOSE, thanks)
    assert shop.states()[lost.id] == "missing"
    shop.stepper.deliver(lost.events[0])
    assert shop.json(*CLOSE, lost.id)["closed"] == []


def test_what_is_done_open_unpaid_or_unknown_cannot_be_closed(shop):
    done, waiting = shop.pay.checkout(), shop.pay.checkout()
    unpaid = shop.pay.checkout(payment_status="unpaid")
    shop.hear_of(done)
    shop.stepper.post(waiting.events[-1])

    for id, why in {
        done.id: "has taken effect",
        waiting.id: "is open",
        unpaid.id: "No money has moved",
        "cs_typo": "Check the id",
    }.items():
        result = shop.cli(*CLOSE, id)
        assert (result.exit_code, why in result.stderr) == (1, True), result.output


@pytest.mark.parametrize("subject", ["customer", "session", "invoice"])
def test_erasing_takes_the_reason_and_leaves_the_payment_closed(shop, subject):
    purchase = shop.pay.checkout(bought("price_unknown", amount=700), invoice=True)
    if subject == "customer":
        shop.stepper.deliver(purchase.events[-1])
    shop.json(*CLOSE, purchase.id)
    assert "for Ann" in shop.cli("verify", "--all").stdout

    shop.json("erase", "cus_1" if subject == "customer" else getattr(purchase, subject)["id"], "-y")

    assert "for Ann" not in str(shop.stepper.scan(shop.stepper.settings.control_table))
    assert shop.states() == {purchase.id: "skipped"}
