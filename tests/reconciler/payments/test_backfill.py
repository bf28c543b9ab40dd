from random import Random

import pytest

from stripe_inbox import ConfigurationError, Reject, Skip, State, StripeInboxError, billing
from stripe_inbox._inbox.closed import ClosedPayments
from stripe_inbox._inbox.overview import read_overview
from stripe_inbox._inbox.row import CLOSED, HistoryEntry
from stripe_inbox._oncall.repair import Repairer
from tests.support.credits import credits_app, days_ago, operation, outcomes, plain_app
from tests.support.payments import bought


def test_it_grants_what_no_webhook_brought_and_the_late_webhook_adds_nothing(shop):
    purchase = shop.pay.subscribe(owner="ann")

    assert outcomes(shop.backfill("credits")) == {"run": 1}

    [row] = shop.rows()
    assert (row.state, row.fetched_by, row.deliveries) == (State.PROCESSED, "backfill", 0)
    assert row.operations["credits"].key == purchase.id
    assert shop.balances() == {"ann": 500}
    assert read_overview(shop.runtime.reader, shop.runtime.control, shop.clock.now()).delivered == 0
    shop.hear_of(purchase)
    assert shop.balances() == {"ann": 500}
    assert outcomes(shop.backfill("credits")) == {"already_done": 1}


def test_a_dry_run_counts_and_sums_and_changes_nothing(shop):
    shop.pay.invoice(), shop.pay.invoice(extra=200)

    [total] = shop.backfill("credits", dry_run=True)

    assert (total["state"], total["payments"], total["amount"]) == ("run", 2, 2200)
    assert shop.rows() == []


def test_it_runs_that_one_operation_and_no_other(business):
    app = operation(plain_app(), "grant", billing.invoice_paid())
    operation(app, "receipt", billing.invoice_paid(), credits=1)
    shop = business(operation(app, "log", "invoice.*", credits=10, key=lambda event: event.id))
    shop.pay.invoice()

    shop.backfill("grant")

    assert shop.balances() == {"cus_1": 500}


def test_after_a_condition_is_mended_it_runs_what_was_passed_over(business):
    wanted = set()
    app = operation(
        plain_app(), "grant", billing.invoice_paid(), when=lambda e: e.customer in wanted
    )
    shop = business(app)
    shop.hear_of(shop.pay.invoice())
    shop.backfill("grant")
    assert shop.balances() == {}

    wanted.add("cus_1")
    shop.backfill("grant")

    assert shop.balances() == {"cus_1": 500}
    assert [row.state for row in shop.fetched_rows()] == [State.PROCESSED]


def test_asking_again_runs_on_the_object_as_it_is_now(business):
    def is_ours(event):
        return event.object["metadata"].get("app") == "ours"

    shop = business(operation(plain_app(), "grant", billing.invoice_paid(), when=is_ours))
    purchase = shop.pay.invoice()
    shop.backfill("grant")
    shop.stripe.add(purchase.invoice | {"metadata": {"app": "ours"}})

    shop.backfill("grant")

    assert shop.balances() == {"cus_1": 500}


def test_what_was_paid_before_the_cut_over_is_left_out_unless_asked_for(shop):
    old = shop.pay.invoice(at=days_ago(400))

    assert outcomes(shop.backfill("credits")) == {"before_cut_over": 1}
    assert outcomes(shop.backfill("credits", old.id)) == {"before_cut_over": 1}
    assert shop.rows() == []
    assert outcomes(shop.backfill("credits", before_cut_over=True)) == {"run": 1}
    assert shop.balances() == {"cus_1": 500}


def test_a_purchase_s_event_is_dated_when_it_was_paid(business):
    app, dates = plain_app(), []
    app.operation("grant", on=billing.invoice_paid())(lambda event, op: dates.append(event.created))
    shop = business(app)
    shop.pay.invoice(made=days_ago(50), at=days_ago(3))

    shop.backfill("grant", since=days_ago(4))

    assert dates == [days_ago(3).timestamp()]


@pytest.mark.parametrize("closed_as", ["invoice", "session"])
def test_a_closed_payment_is_left_out(shop, closed_as):
    purchase = shop.pay.checkout(invoice=True)
    entry = HistoryEntry(shop.clock.now(), CLOSED, "Granted by hand.", "ann")
    ClosedPayments(shop.runtime.control).close([getattr(purchase, closed_as)["id"]], entry)

    assert outcomes(shop.backfill("credits")) == {"closed": 1}
    assert outcomes(shop.backfill("credits", purchase.id)) == {"closed": 1}
    assert shop.fulfil(purchase.session["id"]).state == "skipped"
    assert shop.rows() == []


def test_so_is_one_whose_dead_event_an_earlier_release_closed(business):
    errors = [Reject()]

    def when(event):
        if errors:
            raise errors.pop()
        return True

    shop = business(operation(plain_app(), "grant", billing.invoice_paid(), when=when))
    purchase = shop.pay.invoice()
    dead = shop.deliver(purchase.events[1])
    shop.runtime.inbox.close(dead, HistoryEntry(shop.clock.now(), CLOSED, "By hand.", "ann"))

    assert outcomes(shop.backfill("grant")) == {"closed": 1}
    assert shop.states() == {purchase.id: "skipped"}
    assert shop.balances() == {}


@pytest.mark.parametrize("how", ["by id", "until"])
def test_a_purchase_brings_its_later_refunds_with_it(shop, how):
    purchase = shop.pay.invoice(at=days_ago(9))
    shop.pay.refund(purchase, 400, at=days_ago(2))

    if how == "by id":
        shop.backfill("credits", purchase.id)
    else:
        shop.backfill("credits", until=days_ago(5))

    assert shop.balances() == {"cus_1": 300}


def test_nothing_is_granted_while_the_refunds_cannot_be_read(shop):
    shop.pay.refund(shop.pay.invoice())
    shop.stripe.fail(403, times=99, path="/v1/refunds")

    with pytest.raises(StripeInboxError, match="Charges and Refunds"):
        shop.backfill("credits")

    assert shop.rows() == []


def test_a_dispute_that_was_won_unheard_gives_the_credits_back(shop):
    purchase = shop.pay.checkout(owner="ann")
    dispute = shop.pay.dispute(purchase, status="lost")
    shop.hear_of(purchase, dispute)
    shop.pay.change(dispute, "won")

    shop.backfill("credits")

    assert shop.balances() == {"ann": 500}
    assert outcomes(shop.backfill("credits")) == {"already_done": 2}


def test_an_interrupted_run_is_finished_by_the_next(business, small_pages):
    shop = business(operation(plain_app(), "grant", billing.invoice_paid()))
    for _ in range(5):
        shop.pay.invoice()
    shop.stripe.fail(400, after=1)
    with pytest.raises(StripeInboxError):
        shop.backfill("grant")

    assert outcomes(shop.backfill("grant")) == {"already_queued": 2, "run": 3}
    assert shop.balances() == {"cus_1": 2500}


def test_one_mistyped_id_changes_nothing(shop):
    purchase, unpaid = shop.pay.invoice(), shop.pay.checkout(payment_status="unpaid")

    for wrong in ("in_nothing", "cus_1", unpaid.id):
        with pytest.raises(StripeInboxError, match=wrong):
            shop.backfill("credits", purchase.id, wrong)

    assert shop.rows() == []


@pytest.mark.parametrize(
    "options",
    [
        {"on": billing.invoice_paid(), "key": lambda event: event.id},
        {"on": "invoice.paid", "key": lambda event: event.object["id"]},
        {"on": billing.checkout_failed()},
    ],
)
def test_it_refuses_an_operation_that_no_key_would_protect(business, options):
    shop = business(operation(plain_app(), "grant", **options))

    with pytest.raises(ConfigurationError, match="replay --operation grant"):
        shop.backfill("grant")


def test_it_seeds_the_subscriptions_table_whatever_their_age(business):
    app = credits_app()
    table = billing.track_subscriptions(app)
    shop = business(app)
    subscription = shop.pay.subscribe(owner="ann", at=days_ago(400)).subscription

    def seeded(status):
        shop.stripe.add(subscription | {"status": status})
        shop.advance(5)
        totals = outcomes(shop.backfill("track-subscriptions"))
        [row] = [each for each in shop.items(table) if "status" in each]
        return totals, row["status"], row["owner"]

    assert seeded("active") == ({"run": 1}, "active", "ann")
    assert seeded("active") == ({"already_done": 1}, "active", "ann")
    assert seeded("past_due") == ({"run": 1}, "past_due", "ann")
    assert seeded("active") == ({"run": 1}, "active", "ann")
    assert shop.balances() == {}


@pytest.mark.parametrize("mend", ["erase", "close"])
def test_its_own_row_stays_shut_once_a_person_has_erased_or_closed_it(business, mend):
    def worth(event):
        raise Skip("free") if mend == "erase" else Reject("unknown")

    shop = business(credits_app(worth=worth))
    purchase = shop.pay.checkout()
    shop.backfill("credits")
    repairer = Repairer(shop.runtime.inbox, shop.runtime.dispatcher, shop.clock, "ann")
    [row] = shop.rows()
    repairer.erase(row) if mend == "erase" else repairer.close(row, "a gift")
    shop.deploy(credits_app())

    assert outcomes(shop.backfill("credits")) == {f"{mend}d": 1}
    assert (shop.fulfil(purchase.id).done, shop.balances()) == (False, {})


def test_an_object_that_is_too_large_is_counted_and_the_rest_go_on(shop):
    shop.pay.checkout(owner="ann")
    shop.pay.checkout(owner="bob", metadata={"noise": Random(0).randbytes(400_000).hex()})

    assert outcomes(shop.backfill("credits")) == {"too_large": 1, "run": 1}
    assert shop.balances() == {"ann": 500}


def test_a_session_that_only_saved_a_card_is_no_purchase(shop):
    shop.pay.checkout(bought(amount=0), mode="setup")

    assert (shop.backfill("credits"), shop.verify(all=True)["payments"]) == ([], [])


def test_a_dispute_that_is_lost_for_the_second_time_is_news(shop):
    purchase = shop.pay.checkout(owner="ann")
    dispute = shop.pay.dispute(purchase).object
    for turns, (status, balance) in enumerate([("lost", 0), ("won", 500), ("lost", 0)], 1):
        shop.stripe.add(dispute | {"status": status, "balance_transactions": [{}] * turns})
        shop.advance(60)
        shop.backfill("credits")
        assert shop.balances().get("ann", 0) == balance
    assert outcomes(shop.backfill("credits")) == {"already_done": 2}


def test_nor_does_it_reopen_a_subscription_s_row_that_a_person_has_closed(business):
    def when(event):
        raise Reject("not ours")

    app = plain_app()
    billing.track_subscriptions(app, when=when)
    shop = business(app)
    shop.pay.subscribe()
    shop.backfill("track-subscriptions")
    repairer = Repairer(shop.runtime.inbox, shop.runtime.dispatcher, shop.clock, "ann")
    repairer.close(*shop.rows(), "another product's")

    assert outcomes(shop.backfill("track-subscriptions")) == {"closed": 1}


def test_a_row_for_one_operation_says_nothing_of_another(business):
    shop = business(operation(credits_app(), "thanks", billing.checkout_paid()))
    purchase = shop.pay.checkout()
    shop.backfill("thanks")

    assert shop.states() == {purchase.id: "missing"}


def test_a_subscription_that_is_named_gets_the_owner_that_a_mended_function_finds(business):
    app, owners = plain_app(), {}
    app.owner = lambda event: owners.get(event.customer)
    table = billing.track_subscriptions(app)
    shop = business(app)
    subscription = shop.pay.subscribe().subscription["id"]
    shop.backfill("track-subscriptions")

    owners["cus_1"] = "ann"
    shop.advance(5)

    assert outcomes(shop.backfill("track-subscriptions", subscription)) == {"run": 1}
    assert [row["owner"] for row in shop.items(table)] == ["ann"]
    assert outcomes(shop.backfill("track-subscriptions", subscription)) == {"already_done": 1}
