import csv
import shlex

import pytest

from stripe_inbox import App, Skip, billing
from stripe_inbox._keys.deployed import DSN_VARIABLE
from tests.support.credits import credits_app
from tests.support.payments import Payments
from tests.support.postgres import free_port


def test_it_prints_each_finding_with_a_command_that_mends_it(shop):
    heard, lost = shop.pay.checkout(owner="ann"), shop.pay.checkout(owner="bob")
    shop.hear_of(heard)

    result = shop.cli("verify")

    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert result.exit_code == 1
    assert heard.id not in result.stdout
    assert {"checkout.session done 1 10.00 USD", "checkout.session missing 1 10.00 USD"} < {*lines}
    [mend] = [line for line in lines if line.startswith("stripe-inbox backfill")]
    assert lost.id in mend
    assert shop.cli(*shlex.split(mend)[1:], "--yes").exit_code == 0
    assert shop.balances() == {"ann": 500, "bob": 500}
    result = shop.cli("verify")
    assert (result.exit_code, "Of 2 payments, none needs a person." in result.stdout) == (0, True)


def test_the_json_lists_those_that_need_a_person_or_all(shop):
    assert shop.json("verify")["payments"] == []
    heard, lost = shop.pay.checkout(owner="ann"), shop.pay.invoice()
    shop.hear_of(heard)

    report = shop.json("verify", exit_code=1)

    assert (report["ok"], [each["id"] for each in report["payments"]]) == (False, [lost.id])
    assert shop.states() == {heard.id: "done", lost.id: "missing"}


def test_the_csv_keeps_text_as_text(seller, tmp_path):
    def worth(event):
        raise Skip('=HYPERLINK("x")\r\n\x1b[2J[bold],é')

    shop, path = seller(credits_app(worth=worth)), tmp_path / "out.csv"
    shop.hear_of(skipped := shop.pay.checkout())
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "007", "1234567890123456", "1e5", "3-4", "1.10"]
    for customer in [*texts, "42", 'a,"b"']:
        shop.pay.checkout(customer=customer)
    yen = Payments(shop.stripe, start=shop.pay.now, currency="jpy").checkout()

    result = shop.cli("verify", "--all", "--csv", path)

    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = {row["id"]: row for row in csv.DictReader(file)}
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    assert rows[skipped.id]["reason"] == """'=HYPERLINK("x")\\r\\n\\x1b[2J[bold],é"""
    customers = {row["customer"] for row in rows.values()}
    assert customers == {"cus_1", "42", 'a,"b"', *(f"'{text}" for text in texts)}
    assert [rows[each.id]["decimal_amount"] for each in (skipped, yen)] == ["10.00", "1000"]
    assert "\\x1b[2J[bold]" in result.stdout


def test_a_file_that_cannot_be_written_is_refused_before_stripe_is_read(shop, tmp_path):
    result = shop.cli("verify", "--csv", tmp_path / "no" / "out.csv")

    assert (result.exit_code, shop.stripe.requests) == (1, [])
    assert "No such file or directory" in result.stderr


def test_a_rate_limit_slows_it_and_a_missing_permission_is_named(shop, sleeps):
    shop.hear_of(purchase := shop.pay.checkout())
    shop.stripe.fail(429, times=3, path="/v1/checkout")
    assert (shop.states(), len(sleeps)) == ({purchase.id: "done"}, 3)

    shop.stripe.fail(403, times=2, path="/v1/disputes")
    result = shop.cli("verify")
    assert (result.exit_code, "permission for Disputes" in result.stderr) == (1, True)
    assert "this is not the whole" in result.stdout
    assert "none needs a person" not in result.stdout
    assert shop.json("verify", exit_code=1)["ok"] is False


@pytest.mark.parametrize("command", ["verify", "backfill --operation credits --yes"])
def test_with_no_key_it_says_how_to_store_one(shop, command):
    shop.stripe_secrets.save_api_key("unset")

    result = shop.cli(*command.split(), "--json")

    assert (result.exit_code, result.stdout) == (1, "")
    assert "stripe-inbox secret --api-key" in result.stderr


def test_it_reads_keys_in_postgres_and_says_when_it_cannot(seller, postgres, database, monkeypatch):
    app = App()
    app.operation("grant", on=billing.invoice_paid(), store=postgres)(lambda event, op: None)
    monkeypatch.setenv(DSN_VARIABLE, database.dsn)
    shop = seller(app)
    heard, imported = shop.pay.invoice(), shop.pay.invoice()
    shop.hear_of(heard)
    shop.target.books.keys_of("grant").import_keys([f"grant#{imported.id}"])
    assert shop.states() == {heard.id: "done", imported.id: "done"}

    for dsn in ("", f"host=127.0.0.1 port={free_port()} password=hunter2"):
        monkeypatch.setenv(DSN_VARIABLE, dsn)
        assert shop.states() == {heard.id: "done", imported.id: "missing"}
        for command in ("verify", "backfill --operation grant --dry-run"):
            result = shop.cli(*command.split())
            assert "could not be read" in result.stderr
            assert "hunter2" not in result.output


def test_the_csv_has_each_purchase_s_money_and_credits(shop, tmp_path):
    purchase = shop.pay.checkout(owner="ann")
    shop.hear_of(purchase, refund := shop.pay.refund(purchase, 250))

    result = shop.cli("verify", "--all", "--csv", tmp_path / "out.csv")

    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        names = ("paid", "returned", "worth", "held")
        figures = {row["id"]: [row[name] for name in names] for row in csv.DictReader(file)}
    assert figures == {purchase.id: ["10.00", "2.50", "500", "375"], refund.id: [""] * 4}
    assert "10.00 USD 2.50 USD 500 375" in " ".join(result.stdout.split())


@pytest.mark.parametrize("fault", ["unpaid", "untaken"])
def test_a_finding_that_no_command_mends_prints_its_steps_and_can_be_closed(shop, fault):
    shop.hear_of(found := shop.pay.invoice() if fault == "unpaid" else shop.pay.payment_intent())
    if fault == "unpaid":
        shop.stripe.delete(found.invoice)

    result = shop.cli("verify")

    assert result.exit_code == 1
    assert ("by hand" if fault == "unpaid" else "app.ignore(") in result.stdout
    assert shop.cli("close", found.id, "--reason", "Put right.", "--yes").exit_code == 0
    assert shop.cli("verify").exit_code == 0
