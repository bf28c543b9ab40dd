"""What `grants`, backfill, filing, `close` and the daily check leave behind."""

import json
from base64 import b64decode, b64encode
from dataclasses import asdict

from stripe_inbox._inbox.closed import ClosedPayments
from stripe_inbox._inbox.row import CLOSED, HistoryEntry
from stripe_inbox._verify.daily import check_payments
from stripe_inbox.testing._wiring import scan
from tests.support.credits import Business


def tables_of(shop):
    settings = shop.runtime.settings
    own = {"inbox": settings.inbox_table, "keys": settings.keys_table}
    return own | {"control": settings.control_table} | dict(settings.tables)


def record():
    with Business() as shop:
        sales = {name: shop.pay.checkout(owner=name) for name in ("refunded", "closed", "missing")}
        refund = shop.pay.refund(sales["refunded"], 300)
        shop.backfill("credits", sales["refunded"].id)
        entry = HistoryEntry(shop.clock.now(), CLOSED, "granted by hand", "on-call")
        ClosedPayments(shop.runtime.control).close([sales["closed"].id], entry)
        check_payments(shop.runtime.books(shop.app.manifest()), shop.runtime.telemetry)
        tables = {name: scan(shop.runtime, table) for name, table in tables_of(shop).items()}
    in_json = json.loads(json.dumps(tables, default=lambda binary: b64encode(binary).decode()))
    parts = {name: asdict(sale) | {"events": []} for name, sale in sales.items()}
    return {"tables": in_json, "sales": parts, "refund": refund.object}


def restore(shop, snapshot):
    for name, items in snapshot["tables"].items():
        for item in items:
            binary = {key: {"B": b64decode(each["B"])} for key, each in item.items() if "B" in each}
            shop.runtime.dynamo.put({"TableName": tables_of(shop)[name], "Item": item | binary})
    for sale in snapshot["sales"].values():
        for part in ("session", "intent", "charge"):
            shop.stripe.add(sale[part])
    shop.stripe.add(snapshot["refund"])
