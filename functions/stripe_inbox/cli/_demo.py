"""`stripe-inbox demo`: the ways in which a webhook goes wrong, played against the starter app."""

import json
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import asdict, dataclass, replace
from typing import Any

import typer

from stripe_inbox._app.app import App
from stripe_inbox._app.event import Event
from stripe_inbox._app.operation import Operation
from stripe_inbox._core.tables import Table
from stripe_inbox._dev.emulator import ministack
from stripe_inbox._dev.runner import STARTER_APP, LocalInbox, Seeds, local_inbox
from stripe_inbox._inbox.row import Outcome, Row, State
from stripe_inbox._inbox.search import InboxSearch, Query
from stripe_inbox._reconciler.payments import Books
from stripe_inbox._reconciler.payments.backfill import Backfill
from stripe_inbox._reconciler.payments.payment import Finding
from stripe_inbox._reconciler.payments.totals import Totals
from stripe_inbox._verify.verify import verify
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._demo_correction import Corrected, correct_a_wrong_amount
from stripe_inbox.cli._output import note, print_json, print_table, say, status
from stripe_inbox.cli._samples import SAMPLE_PRODUCT, Document, event_around, new_id, sample
from stripe_inbox.cli._send import WebhookReply, deliver
from stripe_inbox.starter import handlers as starter
from stripe_inbox.testing._fake_stripe import FakeStripe

_UNLUCKY_CUSTOMER = "cus_unlucky"
_GRANT = "grant-credits"
_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Scenario:
    title: str
    deliveries: Sequence[Document]
    invoices_paid: int
    at_once: bool = False
    forged: bool = False
    lost: bool = False  # Stripe has the payment, and its event is never posted
    subscription_ends: str | None = None  # the status that its row must show

    @property
    def customer(self) -> str:
        return str(self.deliveries[0]["data"]["object"]["customer"])


@dataclass(frozen=True)
class ScenarioResult:
    scenario: str
    deliveries: int
    accepted: int
    events: int  # this and the rest are read back from the tables
    attempts: int
    effects: int
    receipts: int
    subscription: str | None
    balance: int
    expected_balance: int
    ok: bool


def scenarios() -> list[Scenario]:
    def paid(customer: str) -> Document:
        return sample("invoice.paid", customer)

    twin = paid("cus_twin")
    cancelled = sample("customer.subscription.deleted", "cus_leaver")
    active = cancelled["data"]["object"] | {"status": "active"}
    late = event_around("customer.subscription.updated", {"object": active})
    late["created"] = cancelled["created"] - 60
    return [
        Scenario("One event, redelivered", [paid("cus_redelivery")] * 3, 1),
        Scenario("One event, 16 at once", [paid("cus_burst")] * 16, 1, at_once=True),
        Scenario("One invoice, two ids", [twin, twin | {"id": new_id("evt")}], 1, at_once=True),
        Scenario("Two real invoices", [paid("cus_loyal"), paid("cus_loyal")], 2),
        Scenario("A forged signature", [paid("cus_forger")], 0, forged=True),
        Scenario("A handler fails once", [paid(_UNLUCKY_CUSTOMER)], 1),
        Scenario("Cancel, then old news", [cancelled, late], 0, subscription_ends="canceled"),
        Scenario("A webhook never comes", [paid("cus_unheard")], 1, lost=True),
    ]


@dataclass(frozen=True)
class Verified:
    payments: int
    missing: list[str]
    missing_after_backfill: list[str]
    ok: bool


def run_demo(endpoint: str) -> tuple[list[ScenarioResult], Verified]:
    app = _failing_once(starter.app)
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
        played = [(scenario, _play(inbox, stripe, scenario)) for scenario in scenarios()]
        deadline, books = time.monotonic() + _PATIENCE_SECONDS, inbox.runtime.books(app.manifest())
        _, missing = _verify(books)
        Backfill(books, _GRANT, missing).run(Totals(), dry_run=False)
        results = [_read_back(inbox, scenario, replies, deadline) for scenario, replies in played]
        payments, still_missing = _verify(books)
    lost = [each.deliveries[0]["data"]["object"]["id"] for each, _ in played if each.lost]
    return results, Verified(
        payments, missing, still_missing, missing == lost and not still_missing
    )


def _verify(books: Books) -> tuple[int, list[str]]:
    """How many payments Stripe has, and those that need a person."""
    findings: list[Finding] = []
    verify(books, findings.append)
    return len(findings), [each.payment.id for each in findings if each.needs_a_person]


def _failing_once(app: App) -> App:
    """The same app, but one customer's first run fails after it has staged its write."""
    spec = app.operations[_GRANT]
    outages = [ConnectionError("A passing outage.")]

    def handler(event: Event, op: Operation) -> Any:
        result = spec.handler(event, op)
        if event.customer == _UNLUCKY_CUSTOMER and outages:
            raise outages.pop()
        return result

    unlucky = copy(app)
    unlucky.operations = app.operations | {spec.name: replace(spec, handler=handler)}
    return unlucky


def _play(inbox: LocalInbox, stripe: FakeStripe, scenario: Scenario) -> list[WebhookReply]:
    if scenario.invoices_paid:
        for event in scenario.deliveries:
            stripe.add(event["data"]["object"])
    if scenario.lost:
        return []
    secret = "whsec_guessed" if scenario.forged else inbox.signing_secret

    def post(event: Document) -> WebhookReply:
        return deliver(inbox.webhook_url, json.dumps(event).encode(), secret)

    with ThreadPoolExecutor(len(scenario.deliveries) if scenario.at_once else 1) as pool:
        return list(pool.map(post, scenario.deliveries))


def _read_back(
    inbox: LocalInbox, scenario: Scenario, replies: list[WebhookReply], deadline: float
) -> ScenarioResult:
    search = InboxSearch(inbox.runtime.reader)
    ids = [row.id for row in search.rows(Query(customer=scenario.customer))]
    rows = _settled_rows(inbox, ids, deadline)
    grants = [row.operations.get(_GRANT) for row in rows]
    effects = sum(grant.outcome is Outcome.COMMITTED for grant in grants if grant)
    message_ids = [message.id for row in rows for message in search.messages_of(row.id)]
    messages = _settled_rows(inbox, message_ids, deadline)
    receipts = sum(message.state is State.PROCESSED for message in messages)

    def stored(table: Table, **key: str) -> dict[str, Any]:
        name = inbox.runtime.settings.tables[table.name]
        return inbox.runtime.dynamo.get(name, {"customer": scenario.customer, **key}) or {}

    balance = int(stored(starter.credits).get("balance", 0))
    subscription = stored(starter.subscriptions, product=SAMPLE_PRODUCT).get("status")
    accepted = sum(reply.is_stored for reply in replies)
    expected_balance = scenario.invoices_paid * starter.CREDITS_PER_UNIT
    return ScenarioResult(
        scenario=scenario.title,
        deliveries=len(replies),
        accepted=accepted,
        events=len(rows),
        attempts=sum(row.attempts for row in rows),
        effects=effects,
        receipts=receipts,
        subscription=subscription,
        balance=balance,
        expected_balance=expected_balance,
        ok=balance == expected_balance
        and effects == receipts == scenario.invoices_paid
        and subscription == scenario.subscription_ends
        and accepted == (0 if scenario.forged else len(replies))
        and all(row.state is State.PROCESSED for row in rows),
    )


def _settled_rows(inbox: LocalInbox, ids: list[str], deadline: float) -> list[Row]:
    while True:
        rows = inbox.runtime.reader.summaries(ids)
        if not any(row.state.is_open for row in rows) or time.monotonic() > deadline:
            return rows
        time.sleep(0.1)


def demo(as_json: options.Json = False) -> None:
    """Play duplicates, a forgery, a failure, a lost webhook and a wrong amount."""
    with ministack() as endpoint:
        note("Posting signed events to the starter app, on an embedded AWS emulator...")
        results, verified = run_demo(endpoint)
    with ministack() as endpoint:
        corrected = correct_a_wrong_amount(endpoint, _PATIENCE_SECONDS)
    wrong = [result for result in results if not result.ok]
    if as_json:
        scenarios = [asdict(result) for result in results]
        is_ok = verified.ok and corrected.ok and not wrong
        checks = {"verify": asdict(verified), "regrant": asdict(corrected)}
        print_json({"ok": is_ok, "scenarios": scenarios} | checks)
    else:
        _print(results, verified, corrected)
    for result in wrong:
        note(
            f"Error: {result.scenario}: {result.effects} grants, {result.receipts} receipts, "
            f"subscription {result.subscription or 'absent'}, and a balance of {result.balance} "
            f"where {result.expected_balance} is right."
        )
    if not verified.ok:
        note("Error: verify did not name exactly the lost payment, or backfill did not mend it.")
    if not corrected.ok:
        note("Error: preview did not name the wrong amount, or the regrant did not correct it.")
    if wrong or not (verified.ok and corrected.ok):
        raise typer.Exit(1)


def _print(results: list[ScenarioResult], verified: Verified, corrected: Corrected) -> None:
    say()
    print_table(
        ("Scenario", "Posted", "Tries", "Grants", "Receipts", "Ends as", ""),
        (
            (
                *(each.scenario, each.deliveries, each.attempts, each.effects),
                each.receipts,
                each.subscription or f"{each.balance} credits",
                status("ok" if each.ok else "wrong"),
            )
            for each in results
        ),
    )
    say()
    deliveries = sum(result.deliveries for result in results)
    effects = sum(result.effects for result in results)
    receipts = sum(result.receipts for result in results)
    totals = f"{deliveries} deliveries, {effects} grants, {receipts} receipts"
    say(f"{totals}, as read back from the tables.", "bold")
    say()
    say(f"verify held the inbox against the {verified.payments} payments in a stand-in for Stripe.")
    say(f"  With no effect: {', '.join(verified.missing) or 'none'}")
    say(f"  After backfill: {', '.join(verified.missing_after_backfill) or 'none'}")
    say()
    say(f"A typo granted {corrected.granted} credits for a pack. Once the rules were mended:")
    say(f"  Wrong, says preview: {', '.join(corrected.wrong) or 'none'}")
    left = ", ".join(corrected.wrong_after_regrant) or "none"
    say(f"  After backfill --regrant: {left}, and the balance is {corrected.balance}")
    say()
    if verified.ok and all(result.ok for result in results):
        say("Each paid invoice granted its credits and sent its receipt exactly once.", "green")
