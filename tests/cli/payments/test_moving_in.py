"""docs/guides/cut-over.md with its own commands, after a year that an older webhook granted."""

import json
from collections import Counter
from datetime import timedelta

from typer.testing import CliRunner

from stripe_inbox import cli
from tests.support.credits import credits_app
from tests.support.stepper import this_second


def test_preview_cut_over_adopt_and_verify(shop, tmp_path, monkeypatch, sleeps):
    pay, now, records = shop.pay, this_second(), Counter()
    monkeypatch.setattr("stripe_inbox.cli._preview.load_app", lambda *_: credits_app())

    def ago(days):
        return now - timedelta(days=days)

    def export(rows):
        (path := tmp_path / "export.csv").write_text("\n".join(rows))
        return str(path)

    def preview(against):
        environment = {"STRIPE_API_KEY": shop.stripe.api_key, "STRIPE_API_BASE": shop.stripe.url}
        command = ["preview", "--app", "handlers:app", "--against", against, "--json"]
        result = CliRunner().invoke(cli.app, [*command, "--stack", shop.stack], env=environment)
        return {p["id"]: p["state"] for p in json.loads(result.stdout)["payments"] if p["reason"]}

    first = pay.subscribe(at=ago(365))
    months = [first, *(pay.invoice(of=first, at=ago(365 - 30 * n)) for n in range(1, 13))]
    pack, overlooked = pay.checkout(at=ago(200)), pay.checkout(at=ago(100))
    pay.refund(months[3], at=ago(250))
    late = pay.refund(months[11], 500, at=ago(4))  # after the cut-over, and still the old webhook's
    records.update({each.id: 500 for each in (*months, pack)})
    records.subtract({months[3].id: 500, months[11].id: 250})
    granted = export(["invoice_id,credits", *(f"{id},{n}" for id, n in records.items())])
    assert preview(granted) == {overlooked.id: "missing"}

    shop.json("pause", "--yes")
    new = pay.invoice(of=first, at=ago(1))
    shop.hear_of(months[12], late, new, pay.refund(pack, at=ago(0.5)))
    keys = export(["invoice_id", *records, late.id])
    shop.json("keys", "import", "--operation", "credits", keys, "--yes")
    shop.json("resume", "--yes")
    shop.stepper.wait(minutes=5)
    assert shop.balances() == {"cus_1": 500}

    monkeypatch.setattr("stripe_inbox._core.clock.SystemClock.sleep", lambda *_: shop.balances())
    shop.json("backfill", "--operation", "credits", "--adopt", "--yes")
    assert shop.balances() == {"cus_1": 0}  # the pack's refund is taken now, and no other again
    shop.json("backfill", "--operation", "credits", overlooked.id, "--before-cut-over", "--yes")

    assert shop.balances() == {"cus_1": 500}
    assert shop.json("verify")["ok"]
    assert preview("inbox") == {}
