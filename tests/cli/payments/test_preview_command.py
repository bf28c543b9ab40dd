import csv
import json
import sys
from datetime import timedelta
from io import BufferedReader, BytesIO

import pytest
from typer.testing import CliRunner

from stripe_inbox.cli import app
from stripe_inbox.cli._grant_files import grants_in
from stripe_inbox.cli._table_files import TableError, TableFile
from stripe_inbox.testing import FakeStripe
from tests.support.credits import credits_app
from tests.support.invoicing import Invoicing
from tests.support.payments import Payments, bought
from tests.support.stepper import this_second

HANDLERS = """
from stripe_inbox import billing
from tests.support.credits import credits_app

print("loading")
app = credits_app()
generous = credits_app(worth=billing.by_price({"price_basic": 600}))
"""


@pytest.fixture
def preview(tmp_path, monkeypatch, sleeps):
    (tmp_path / "previewed.py").write_text(HANDLERS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def preview(stripe, *arguments, name="app", key="rk_test_fake"):
        command = ["preview", "--app", f"previewed:{name}", *arguments]
        environment = {"STRIPE_API_KEY": key, "STRIPE_API_BASE": stripe.url}
        return CliRunner().invoke(app, command, env=environment, catch_exceptions=False)

    yield preview
    sys.modules.pop("previewed", None)


@pytest.fixture
def pay():
    with FakeStripe() as stripe:
        yield Payments(stripe)


def found_in(result, *fields):
    payments = json.loads(result.stdout)["payments"]
    return {each["id"]: tuple(each[name] for name in fields) for each in payments}


def test_a_live_key_and_the_handlers_are_enough(preview, pay, monkeypatch, tmp_path):
    monkeypatch.setattr("boto3.Session", None)
    purchase = pay.checkout(bought(), owner="=1+1")
    pay.refund(purchase, 250)

    result = preview(pay.stripe, "--json", "--csv", "out.csv", key="rk_live_fake")

    report, sums = json.loads(result.stdout), {"amount": 1000, "worth": 500, "held": 375}
    assert result.exit_code == 0
    assert report["payments"][0].pop("at").endswith("Z")
    both = {"currency": "usd", "state": "ok"} | sums
    payment = {"id": purchase.id, "owner": "=1+1", "prices": ["price_basic"]}
    assert report == {
        "ok": True,
        "totals": [both | {"payments": 1, "returned": 250, "recorded": 0}],
        "payments": [both | payment | {"recorded": None, "reason": None}],
    }
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        [row] = csv.DictReader(file)
    shown = [row[each] for each in ("owner", "decimal_amount", "decimal_returned", "held")]
    assert shown == ["'=1+1", "10.00", "2.50", "375"]


def test_totals_come_first_and_then_each_cause_once(preview, pay, tmp_path):
    for price in ("price_new", "price_new", "price_old"):
        pay.checkout(bought(price, amount=100))
    doubled = Payments(pay.stripe, currency="jpy").checkout(bought())
    (tmp_path / "ours.csv").write_text(f"id,credits\n{doubled.id},500\n{doubled.id},500\n")

    result = preview(pay.stripe, "--against", "ours.csv")

    assert result.exit_code == 1
    assert " ".join(result.stdout.split()).startswith(
        "State Payments Paid Returned Worth Held Recorded "
        "wrong 1 1,000 JPY 0 JPY 500 500 1,000 failed 3 3.00 USD 0.00 USD 0 0 0 "
        "3 payments have a price that is not in the table: price_new (2), price_old (1)"
    )
    assert "1 payment holds more in the records than the rules give" in result.stdout


def test_mistakes_are_refused_before_stripe_is_read(preview, pay, tmp_path):
    (tmp_path / "ours.csv").write_text(text := "id,credits\nin_1A,many\n")
    assert "Set STRIPE_API_KEY" in preview(pay.stripe, key="").stderr
    assert "Row 2 has 'many'" in preview(pay.stripe, "--against", "ours.csv").stderr
    assert "overwrite" in preview(pay.stripe, "--against", "ours.csv", "--csv", "ours.csv").stderr
    assert (tmp_path / "ours.csv").read_text() == text
    assert pay.stripe.requests == []


def test_against_the_inbox(preview, shop):
    right, lost, keyed, gone = (shop.pay.checkout(bought()) for _ in range(4))
    shop.hear_of(right, shop.pay.refund(right, 500), gone)
    shop.stripe.delete(gone.session)
    store = shop.stepper.app.store.open(shop.stepper.runtime.inbox, None)
    store.import_keys([f"credits#{keyed.id}"])

    def found(**options):
        result = preview(shop.stripe, "--against", "inbox", "--json", **options)
        return found_in(result, "state", "held", "recorded")

    assert found() == {
        right.id: ("ok", 250, 250),
        lost.id: ("missing", 500, None),
        keyed.id: ("skipped", 500, None),
        gone.id: ("unpaid", None, 500),
    }
    assert found(name="generous")[right.id] == ("wrong", 300, 250)
    assert "is a live key" in preview(shop.stripe, "--against", "inbox", key="sk_live_1").stderr


def test_an_upgrade_of_a_payment_from_before_the_cut_over_is_not_wrong(preview, seller):
    shop = seller(credits_app())
    invoicing = Invoicing(shop.stripe, start=this_second() - timedelta(days=20))
    plan = invoicing.plan("price_basic")
    upgrade = plan.change("price_pro", after=0.5)
    shop.stepper.secretsmanager.put_secret_value(
        SecretId=shop.stepper.settings.api_key_secret_id, SecretString=shop.stripe.api_key
    )
    shop.hear_of(upgrade)

    found = found_in(preview(shop.stripe, "--against", "inbox", "--json"), "state", "recorded")

    assert found == {plan.first.id: ("missing", None), upgrade.id: ("ok", 750)}


def read(text):
    return list(grants_in(TableFile(BufferedReader(BytesIO(text.encode())))))


@pytest.mark.parametrize(
    "text",
    [
        "in_1A,1000\nch_1B,-200\n",
        "1000\tin_1A\n(200)\tch_1B\n",
        'Payment ID,Credits\nin_1A,"1,000"\nch_1B,-200.00\n',
        "Grants, 2026\n\namount;credits;payment\n19;1.000;in_1A\n5;\u2212200;ch_1B\n",
        "stripe_id;delta;note\nin_1A;1\u202f000,0;first\nch_1B;-200;\n",
        "invoice_id,charge_id,credits\nin_1A,,+1000\n,ch_1B,-200\n",
    ],
)
def test_a_file_is_read_as_people_export_it(text):
    assert read(text) == [("in_1A", 1000, None), ("ch_1B", -200, None)]


def test_the_owner_is_found_by_its_columns_name():
    assert read("User ID,invoice,delta\n42,in_1A,500\n") == [("in_1A", 500, "42")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,amount,delta\nin_1A,1900,500\n", "could be 'amount' or 'delta'"),
        ("in_1A,500,alice\nin_1B,500,bob\n", "there is no header"),
        ("id,credits\nin_1A,1.000\nin_1B,500.000\n", "thousands separator or three decimals"),
        ("id,credits\nin_1A,2.5\n", "not a whole number"),
        ("id,credits\nin_1A,\n", "not a whole number"),
        ("id,credits\nin_1A,500\nTotal,500\n", "Row 3, 'Total, 500', has no id"),
        ("id,credits,owner,user\nin_1A,500,a,b\n", "owner could be"),
        ("\n", "no grants"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(text, cause):
    with pytest.raises(TableError, match=cause):
        read(text)
