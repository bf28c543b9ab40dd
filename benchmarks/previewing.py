"""`stripe-inbox preview` over many payments. Alone: `python -m benchmarks.previewing [SIZE...]`."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

from benchmarks.payments import PAYMENTS, Account, Json
from stripe_inbox import App, billing, testing
from stripe_inbox._dev.server import Server

app = App(owner=lambda event: billing.reference(event, "user_id"))
billing.grants(app, "credits", worth=billing.by_price({"price_1": 500}))(lambda change, op: None)

_LINES = {"object": "list", "has_more": False, "data": [testing.line("price_1", amount=1900)]}


class Renewals(Account):
    """Each payment is an invoice of a subscription, and names its owner."""

    held = 500

    def _object(self, path: str, number: int) -> Json | None:
        found = super()._object(path, number)
        if found is None or path == "/v1/checkout/sessions":
            return None
        if path == "/v1/invoice_payments":
            return found | {"object": "invoice_payment", "status": "paid", "amount_paid": 1900}
        details = {"subscription": f"sub_{number}", "metadata": {"user_id": f"user_{number}"}}
        own = {"billing_reason": "subscription_cycle", "parent": {"subscription_details": details}}
        return found | own | {"lines": _LINES, "total": 1900, "currency": "usd"}


class RefundedSessions(Account):
    """Each payment is a Checkout session, half of which was refunded."""

    held = 250

    def _object(self, path: str, number: int) -> Json | None:
        session = super()._object("/v1/checkout/sessions", number) or {}
        if path == "/v1/refunds":
            fields = {name: session[name] for name in ("payment_intent", "created", "currency")}
            return testing.refund(f"re_{number:024}", amount=950, **fields)
        own = {"invoice": None, "invoice_creation": None, "line_items": _LINES}
        owner = {"metadata": {"user_id": f"user_{number}"}}
        return session | own | owner if path == "/v1/checkout/sessions" else None


def _measure(account: Renewals | RefundedSessions) -> Json:
    path = "/v1/invoices" if isinstance(account, Renewals) else "/v1/checkout/sessions"
    with Server(0, account.respond) as stripe, TemporaryDirectory() as folder:
        Thread(target=stripe.serve_forever, daemon=True).start()
        grants, figures = Path(folder, "grants.csv"), Path(folder, "figures.json")
        paid = (account._object(path, number) or {} for number in range(account.count))
        grants.write_text("".join(f"{each['id']},{account.held}\n" for each in paid))
        command = ["preview", "--app", "benchmarks.previewing:app", "--against", str(grants)]
        command += ["--json", "--csv", f"{folder}/a.csv"]
        done = subprocess.run(
            [sys.executable, "-m", "benchmarks.verifying", "{}", figures, *command],
            env=os.environ | {"STRIPE_API_KEY": "sk_test_bench", "STRIPE_API_BASE": stripe.url},
            stdout=subprocess.PIPE,
            check=True,
        )
        stripe.shutdown()
        states = Counter(each["state"] for each in json.loads(done.stdout)["payments"])
        if states != {"ok": account.count}:
            raise SystemExit(f"preview should find {account.count} payments ok, not {states}.")
        reads = {"stripe_reads_per_100": 100 * account.reads / account.count}
        return dict(json.loads(figures.read_text())) | reads


def previewing(small: int, large: int) -> Json:
    runs = {
        kind.__name__: {size: _measure(kind(size)) for size in (small, large)}
        for kind in (Renewals, RefundedSessions)
    }
    slower = (run[large]["cpu_seconds"] / run[small]["cpu_seconds"] for run in runs.values())
    return {
        "preview_peak_mb": max(run[large]["peak_mb"] for run in runs.values()),
        "preview_time_ratio": max(slower) * small / large,
        "preview_reads_per_100_renewals": runs["Renewals"][large]["stripe_reads_per_100"],
        "preview": runs,
    }


if __name__ == "__main__":
    sizes = [int(each) for each in sys.argv[1:]] or [PAYMENTS // 10, PAYMENTS]
    print(json.dumps(previewing(*sizes), indent=2))
