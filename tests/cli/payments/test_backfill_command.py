import re
import shlex
from datetime import timedelta
from pathlib import Path

import pytest

from stripe_inbox import App, billing, testing
from stripe_inbox._core.clock import SystemClock
from stripe_inbox._reconciler.payments.listing import Span
from stripe_inbox._verify.preview import preview
from tests.support.credits import credits_app, outcomes
from tests.support.invoicing import Invoicing
from tests.support.stepper import this_second

BACKFILL = ("backfill", "--operation", "credits")
RUNBOOK = Path(__file__).parents[3] / "docs/operating/runbook.md"


def test_it_shows_counts_and_sums_and_runs_nothing_without_consent(shop):
    shop.hear_of(shop.pay.checkout(owner="ann"))
    shop.pay.checkout(owner="bob")
    shop.pay.checkout(owner="eve", at=this_second().timestamp() - 11 * 86400)

    asked, dry_run = shop.cli(*BACKFILL), shop.cli(*BACKFILL, "--dry-run", "--yes")

    assert (asked.exit_code, dry_run.exit_code) == (1, 0)
    assert "This will run credits for 1 object" in asked.stderr
    for result in (asked, dry_run):
        assert re.search(r"checkout.session +run +1 +10.00 USD", result.stdout)
    assert "Left out 1 object from before the cut-over" in dry_run.stdout
    assert shop.balances() == {"ann": 500}
    report = shop.json(*BACKFILL, "--yes")
    assert outcomes(report["totals"]) == {"run": 1, "already_done": 1, "before_cut_over": 1}
    assert shop.balances() == {"ann": 500, "bob": 500}


def test_after_a_yes_at_the_prompt_it_runs(shop, monkeypatch):
    shop.pay.checkout(owner="ann")
    monkeypatch.setattr("stripe_inbox.cli._options.confirm", lambda what, yes: None)

    assert "Queued credits for 1 object." in shop.cli(*BACKFILL).stdout
    assert shop.balances() == {"ann": 500}


def test_it_keeps_to_its_rate(shop, sleeps):
    for _ in range(3):
        shop.pay.checkout()

    shop.json(*BACKFILL, "--yes", "--rate", 0.01)

    assert [round(each, -2) for each in sleeps] == [100] * 3


def test_after_ctrl_c_it_says_how_far_it_got_and_the_next_run_goes_on(shop, monkeypatch):
    for owner in ("ann", "bob", "eve"):
        shop.pay.checkout(owner=owner)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr("stripe_inbox._core.clock.SystemClock.sleep", interrupt)
        result = shop.cli(*BACKFILL, "--yes")

    assert result.exit_code == 130
    assert "Queued credits for 1 object.\nIt stopped early." in result.stdout
    assert outcomes(shop.json(*BACKFILL, "--yes")["totals"]) == {"already_queued": 1, "run": 2}
    assert shop.balances() == {"ann": 500, "bob": 500, "eve": 500}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--operation credit", "It has: credits."),
        ("--operation credits {id} cs_typo", "Stripe has no cs_typo. Check the id"),
        ("--operation credits {id} evt_1", "evt_1 is not an object that 'credits' is for"),
        ("--operation credits {id} --since 3d", "not both"),
    ],
)
def test_a_mistake_changes_nothing_and_is_not_told_to_run_again(shop, arguments, message):
    arguments = arguments.format(id=shop.pay.checkout().id)

    result = shop.cli("backfill", *arguments.split(), "--yes")

    assert (result.exit_code, result.stdout, shop.stepper.rows()) == (1, "", {})
    assert message in result.stderr


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_the_runbook_s_recipe_for_a_wrong_amount(seller, order):
    section = RUNBOOK.read_text().partition("### With an operation of your own")[2]
    code, script = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]
    exec(code, recipe := {})

    def with_grant(app):
        app.operation("grant", on=billing.invoice_paid(), fulfils=True)(lambda event, op: 50)
        return app

    before = App()
    before.table("credits", partition_key="customer")
    shop = seller(with_grant(before))
    for id in ("in_123", "in_456", "in_789"):
        invoice = shop.stripe.add(testing.invoice(id, customer=f"cus_{id}", created=shop.pay.now))
        shop.stepper.deliver(testing.event("invoice.paid", invoice))
    shop.deploy(with_grant(recipe["app"]))

    for line in (script.splitlines()[place] for place in order):
        result = shop.cli(*shlex.split(line, comments=True)[1:], "--yes")
        assert result.exit_code == 0, result.output
        shop.stepper.drain()
        topped_up = {each["customer"]: each["balance"] for each in shop.stepper.items("credits")}
        assert topped_up == {"cus_in_123": 450, "cus_in_456": 450}


def test_adopt_says_what_it_will_do_and_names_what_it_leaves_alone(shop):
    old = shop.pay.checkout(at=this_second() - timedelta(days=11))
    new = shop.pay.checkout(at=this_second() - timedelta(hours=2))
    shop.hear_of(shop.pay.refund(old, 200))

    asked = shop.cli(*BACKFILL, "--adopt", old.id, new.id)

    text = " ".join(asked.stdout.split())
    assert "This will adopt 1 payment of credits" in asked.stderr
    assert re.search(r"checkout.session run 1 10.00 USD", text)
    assert re.search(f"Left alone 1 payment with no key.*: {new.id}", text)
    assert "That finishes 1 dead event." in text
    assert shop.balances() == {}


def test_regrant_points_to_preview_before_it_asks(shop):
    shop.hear_of(shop.pay.checkout(owner="ann"))
    lost = shop.pay.checkout()
    shop.deploy(credits_app(worth=lambda event: 800))

    text = " ".join(shop.cli(*BACKFILL, "--regrant", "--since", "7d").stdout.split())
    assert "hold 500 credits now" in text
    assert re.search("stripe-inbox preview .*--against inbox", text)
    assert shop.balances() == {"ann": 500}

    report = shop.json(*BACKFILL, "--regrant", "--since", "7d", "--yes")
    assert (report["held"], report["left_alone"]) == (500, {"no_ledger": [lost.id]})
    assert shop.balances() == {"ann": 800}


def test_a_regrant_leaves_an_erased_owner_erased(shop):
    pack = shop.pay.checkout(owner="ann")
    shop.hear_of(pack, shop.pay.refund(pack))
    assert shop.cli("erase", "ann", "--yes").exit_code == 0

    report = shop.json(*BACKFILL, "--regrant", pack.id, "--yes")
    assert report["left_alone"] == {"erased": [pack.id]}


def test_the_cut_over_guide_on_a_year_of_history(shop, tmp_path, monkeypatch):
    bill = Invoicing(shop.stripe, start=this_second() - timedelta(days=375))
    plan = bill.plan("price_basic")
    invoices = [plan.first, *(plan.renew() for _ in range(11))]
    invoices.append(plan.change("price_pro", after=0.5))
    bill.refund(invoices[-1], 300)
    taken, owed = (
        bill.refund(each, 200, at=this_second() - timedelta(days=1)) for each in invoices[:2]
    )
    (keys := tmp_path / "keys.csv").write_text("\n".join(each.id for each in (*invoices, taken)))
    assert shop.cli("keys", "import", "--operation", "credits", keys, "--yes").exit_code == 0
    shop.hear_of(taken, owed)
    assert shop.cli("verify").exit_code == 1

    monkeypatch.setattr(SystemClock, "sleep", lambda *_: shop.stepper.drain())
    report = shop.json(*BACKFILL, "--adopt", "--yes")

    assert outcomes(report["totals"]) == {"run": 13}
    assert report["replayed"] == report["dead_events"] > 0
    assert shop.balances() == {"cus_1": -100}
    verified = shop.cli("verify")
    assert verified.exit_code == 0, verified.output
    previewed, books = [], shop.stepper.runtime.books(credits_app().manifest())
    preview(credits_app(), books.pages, previewed.append, span=Span(), against=books)
    assert [each.state for each in previewed] == ["ok"] * 13


def test_explain_shows_a_twin_the_winner_s_result_without_its_statements(shop):
    shop.hear_of(pack := shop.pay.checkout(invoice=True))

    shown = str(shop.json("explain", pack.id)["events"])
    assert "duplicate" in shown
    assert "statements" not in shown
