"""`stripe-inbox verify` over many payments. Alone: `python -m benchmarks.payments [COUNT]`."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

from werkzeug import Request

from benchmarks.events import Events
from stripe_inbox import App, billing, testing
from stripe_inbox._core.settings import (
    DEFAULT_STACK,
    DEPLOYMENT_PARAMETER,
    MANIFEST_PARAMETER,
    Deployment,
    parameter_path,
)
from stripe_inbox._dev.emulator import emulator_environment, emulator_session, ministack
from stripe_inbox._dev.resources import provision
from stripe_inbox._dev.server import Server
from stripe_inbox.testing._wiring import scan

Json = dict[str, Any]

PAYMENTS = 100_000
_PAGE = 100


class Account:
    """Stripe's lists, made a page at a time. A payment is a session, an invoice and an intent."""

    def __init__(self, count: int) -> None:
        self.count, self.reads, self.objects = count, 0, 0
        self._newest = int(time.time()) - 3600
        documents = (json.loads(each.body)["data"]["object"] for each in Events().take(50))
        self._shapes = {each["object"]: each for each in documents}

    def respond(self, request: Request) -> Json:
        after = request.args.get("starting_after")
        first = int(after.rpartition("_")[2]) + 1 if after else 0
        numbers = range(first, min(first + _PAGE, self.count))
        page = [found for each in numbers if (found := self._object(request.path, each))]
        self.reads, self.objects = self.reads + 1, self.objects + len(page)
        body = {
            "object": "list",
            "data": page,
            "has_more": bool(page) and numbers.stop < self.count,
        }
        return {"statusCode": 200, "body": json.dumps(body)}

    def _object(self, path: str, number: int) -> Json | None:
        invoice, intent, at = f"in_{number:024}", f"pi_{number:024}", self._newest - number
        if path == "/v1/invoice_payments":
            paid_with = {"type": "payment_intent", "payment_intent": intent}
            return {"id": f"inpay_{number:024}", "invoice": invoice, "payment": paid_with}
        own: dict[str, Json] = {
            "invoice": {"id": invoice, "status": "paid", "status_transitions": {"paid_at": at}},
            "payment_intent": {"id": intent, "status": "succeeded"},
            "checkout.session": {"id": f"cs_test_{number:058}", "status": "complete"}
            | {"payment_status": "paid", "mode": "payment"}
            | {"invoice": invoice, "payment_intent": intent},
        }
        if (kind := path.removeprefix("/v1/").removesuffix("s").replace("/", ".")) not in own:
            return None
        amounts = dict.fromkeys(("amount_paid", "amount_total", "amount_received"), 1900)
        common = {"created": at, "customer": f"cus_{number:014}"}
        return dict(self._shapes[kind]) | amounts | common | own[kind]


def _app(*, with_intents: bool) -> App:
    app = App()
    billing.grants(app, "credits", worth=lambda event: 500)(lambda change, op: None)
    if with_intents:
        app.operation("book", on=billing.payment_succeeded())(lambda event, op: None)
    return app


def _one_grant() -> Json:
    """The row and the key that the pipeline leaves, in wire format."""
    with testing.Harness(_app(with_intents=False)) as harness:
        harness.deliver(testing.event("invoice.paid", testing.invoice("in_1")))
        runtime = harness.runtime
        [row] = scan(runtime, runtime.settings.inbox_table)
        [key] = (each for each in scan(runtime, runtime.settings.keys_table) if "event_id" in each)
    return {"row": {name: row[name] for name in row if name != "body"}, "key": key}


def _deploy(url: str, app: App, stripe_url: str) -> None:
    session = emulator_session(url)
    settings = provision(
        session,
        app,
        name="verify",
        handlers="unused:app",
        visibility_seconds=180,
        stripe_api_base=stripe_url,
        reconcile_since=datetime(2020, 1, 1, tzinfo=UTC).isoformat(),
    )
    secrets: Any = session.client("secretsmanager")
    secrets.put_secret_value(SecretId=settings.api_key_secret_id, SecretString="sk_test_bench")
    records = {
        DEPLOYMENT_PARAMETER: Deployment(settings=settings, webhook_url=stripe_url).to_dict(),
        MANIFEST_PARAMETER: app.manifest().to_dict(),
    }
    for name, record in records.items():
        path, value = parameter_path(DEFAULT_STACK, "Inbox", name), json.dumps(record)
        session.client("ssm").put_parameter(Name=path, Value=value, Type="String", Overwrite=True)


def _measure(url: str, count: int, state: str, stored: Json) -> Json:
    account = Account(count)
    with Server(0, account.respond) as stripe, TemporaryDirectory() as folder:
        Thread(target=stripe.serve_forever, daemon=True).start()
        _deploy(url, _app(with_intents=state == "missing"), stripe.url)
        report, figures = Path(folder, "report.json"), Path(folder, "figures.json")
        command = [
            "verify",
            "--stack",
            DEFAULT_STACK,
            "--all",
            "--json",
            "--csv",
            f"{folder}/a.csv",
        ]
        with report.open("w") as output:
            subprocess.run(
                [
                    sys.executable,
                    "-m",
                    "benchmarks.verifying",
                    json.dumps(stored),
                    figures,
                    *command,
                ],
                env=os.environ | emulator_environment(url),
                stdout=output,
                check=True,
            )
        stripe.shutdown()
        states = Counter(each["state"] for each in json.loads(report.read_text())["payments"])
        if states != {state: count}:
            raise SystemExit(f"verify should find {count} payments {state}, and found {states}.")
        read = {"stripe_reads": account.reads, "objects_listed": account.objects}
        return dict(json.loads(figures.read_text())) | read


def verifying(url: str, count: int) -> Json:
    sizes, cases = (count // 10, count), {"done": _one_grant(), "missing": {}}
    runs = {
        state: {size: _measure(url, size, state, stored) for size in sizes}
        for state, stored in cases.items()
    }
    small, large = ([run[size] for run in runs.values()] for size in sizes)
    slower = (b["cpu_seconds"] / a["cpu_seconds"] for a, b in zip(small, large, strict=True))
    return {
        "verify_peak_mb": max(each["peak_mb"] for each in large),
        "verify_time_ratio": max(slower) / 10,
        "verify": runs,
    }


if __name__ == "__main__":
    with ministack() as emulator:
        print(json.dumps(verifying(emulator, int([*sys.argv, PAYMENTS][1])), indent=2))
