"""The demo's last story: a wrong amount, found by `preview` and corrected by `--regrant`."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass

from stripe_inbox import billing
from stripe_inbox._app.app import App
from stripe_inbox._app.operation import Operation
from stripe_inbox._dev.runner import STARTER_APP, Seeds, local_inbox
from stripe_inbox._payments.corrections import Correction
from stripe_inbox._reconciler.payments.correcting import Correcting
from stripe_inbox._reconciler.payments.listing import Span
from stripe_inbox._reconciler.payments.totals import Totals
from stripe_inbox._verify.preview import preview
from stripe_inbox._verify.preview.comparison import Previewed
from stripe_inbox.cli._samples import sample
from stripe_inbox.cli._send import deliver
from stripe_inbox.testing._fake_stripe import FakeStripe

_GRANTS, _CUSTOMER = "pack-credits", "cus_short"
_MISTYPED, _MEANT = 50, 500


@dataclass(frozen=True)
class Corrected:
    granted: int
    wrong: list[str]  # by `preview --against inbox`, once the rules are mended
    balance: int
    wrong_after_regrant: list[str]
    ok: bool


def correct_a_wrong_amount(endpoint: str, patience_seconds: float) -> Corrected:
    app, rules = App(), {"pack": _MISTYPED}
    credits = app.table("pack-credits", partition_key="customer")

    @billing.grants(app, _GRANTS, worth=lambda event: rules["pack"])
    def move(change: billing.Change, op: Operation) -> None:
        op.update(
            credits,
            Key={"customer": change.owner},
            UpdateExpression="ADD balance :n",
            ExpressionAttributeValues={":n": change.amount},
        )

    with (
        FakeStripe() as stripe,
        local_inbox(
            app,
            handlers=STARTER_APP,
            endpoint=endpoint,
            log=lambda _: None,
            seeds=Seeds(api_key=stripe.api_key, api_base=stripe.url),
        ) as inbox,
    ):
        runtime, books = inbox.runtime, inbox.runtime.books(app.manifest())

        def balance() -> int:
            item = runtime.dynamo.get(
                runtime.settings.tables[credits.name], {"customer": _CUSTOMER}
            )
            return int(item["balance"]) if item else 0

        def wrong() -> list[str]:
            payments: list[Previewed] = []
            preview(app, books.pages, payments.append, span=Span(), against=books)
            return [each.id for each in payments if each.state.needs_a_person]

        event = sample("checkout.session.completed", _CUSTOMER)
        session = stripe.add(event["data"]["object"])
        deliver(inbox.webhook_url, json.dumps(event).encode(), inbox.signing_secret)
        granted = _once_changed(balance, 0, patience_seconds)

        rules["pack"] = _MEANT  # as a deploy of the mended rules would
        if found := wrong():
            Correcting(books, _GRANTS, Correction.REGRANT, found).run(Totals(), dry_run=False)
        after, left = _once_changed(balance, granted, patience_seconds), wrong()
    is_ok = (granted, found, after, left) == (_MISTYPED, [session["id"]], _MEANT, [])
    return Corrected(granted, found, after, left, is_ok)


def _once_changed(read: Callable[[], int], before: int, patience_seconds: float) -> int:
    deadline = time.monotonic() + patience_seconds
    while (value := read()) == before and time.monotonic() < deadline:
        time.sleep(0.1)
    return value
