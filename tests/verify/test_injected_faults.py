"""Random histories with faults: `verify` names what is wrong, and its remedies mend that."""

import shlex
from collections import Counter
from datetime import UTC, datetime
from pprint import pformat
from random import Random

import pytest

from stripe_inbox import billing
from stripe_inbox._inbox.closed import ClosedPayments
from stripe_inbox._inbox.row import CLOSED, HistoryEntry
from tests.billing.random_histories import WORTH, History
from tests.support.credits import add, credits_app
from tests.support.sizes import FULL

SEEDS = range(100 if FULL else 6)
CUT_OVER, TODAY = datetime(2025, 12, 1, tzinfo=UTC), datetime(2027, 3, 1, tzinfo=UTC)
PAID = ("invoice.paid", "invoice.payment_succeeded")


class Bugs:
    """What the app's two plain operations get wrong. Each should count every invoice once."""

    def __init__(self):
        self.passed_over = set()  # by the condition of `ship`
        self.keyed_by_event = set()  # so `count` commits once for each event
        self.keyed_as = {}  # the invoice whose key `count` uses instead

    def app(self):
        app = credits_app(worth=billing.by_price(WORTH))

        def counting(name):
            return lambda event, op: add(op, app.tables["credits"], name, 1)

        options = {"on": billing.invoice_paid(), "fulfils": True}
        app.operation("ship", when=self._applies, **options)(counting("shipped"))
        app.operation("count", key=self._key, **options)(counting("counted"))
        return app

    def mend(self):
        self.__init__()

    def _applies(self, event):
        return event.object["id"] not in self.passed_over

    def _key(self, event):
        invoice = event.object["id"]
        return event.id if invoice in self.keyed_by_event else self.keyed_as.get(invoice, invoice)


def subject(event):
    return event["data"]["object"]["id"]


def money_is_back(event):
    """True or False if the event settles that about a reversal, and otherwise None."""
    found = event["data"]["object"]
    if found["status"] == "prevented":
        return bool(found["balance_transactions"]) or None
    if found["object"] in ("refund", "dispute", "credit_note"):
        back, undone = ("succeeded", "lost", "issued"), ("failed", "won", "void")
        return {**dict.fromkeys(back, True), **dict.fromkeys(undone, False)}.get(found["status"])
    return None


def standing(events):
    """The invoices that these events show as paid, and the reversals that they leave standing."""
    states = {subject(e): back for e in events if (back := money_is_back(e)) is not None}
    paid = {subject(each) for each in events if each["type"] in PAID}
    return paid | {reversal for reversal, is_back in states.items() if is_back}


def failed(events):
    return {subject(each) for each in events if each["data"]["object"]["status"] == "failed"}


def payouts(events):
    """The refunds of credit notes. A note takes credits until its refund has failed."""
    notes = [e["data"]["object"] for e in events if e["type"] == "credit_note.created"]
    return {each.get("refund") for note in notes for each in (note, *note.get("refunds", ()))}


def inject(bugs, random, kept):
    """Give some invoices a bug, and return those for which it does harm."""
    paid = (each for each in kept if each["type"] in PAID)
    # A total of zero is owed only to a `grants`.
    heard = Counter(subject(each) for each in paid if each["data"]["object"]["total"])
    for place, invoice in enumerate(list(heard)):
        bug = random.choice(["condition", "event's key", "another's key", None, None, None])
        earlier = [
            x for x in list(heard)[:place] if x not in {*bugs.keyed_as, *bugs.keyed_by_event}
        ]
        if bug == "condition":
            bugs.passed_over.add(invoice)
        elif bug == "event's key" and heard[invoice] > 1:
            bugs.keyed_by_event.add(invoice)
        elif bug == "another's key" and earlier:
            bugs.keyed_as[invoice] = random.choice(earlier)
    return {*bugs.passed_over, *bugs.keyed_by_event, *bugs.keyed_as}


def follow(shop, finding):
    """Do what the finding says. After a restore, the data went with the keys."""
    commands = list(finding["commands"])
    for step in finding["steps"]:
        if "run it again: " in step:
            commands.append(step.partition("run it again: ")[2])
        elif step.startswith(("If what count wrote is gone too", "No event can run count")):
            by_hand(shop, +1)
            shop.import_keys(f"count#{finding['id']}")
        elif step.startswith("Take back by hand"):
            by_hand(shop, -1)
            entry = HistoryEntry(shop.clock.now(), CLOSED, "Taken back.", "ann")
            ClosedPayments(shop.runtime.control).close([finding["id"]], entry)
    for command in commands * 2:  # none may grant twice
        shop.advance(1)
        match shlex.split(command)[1:]:
            case ["backfill", "--operation", name, object_id]:
                shop.backfill(name, object_id)
            case _:
                pytest.fail(f"{command} is no remedy.")


def by_hand(shop, change):
    shop.put("credits", {"user": "counted", "balance": shop.balances().get("counted", 0) + change})


@pytest.mark.parametrize("seed", SEEDS)
def test_verify_names_exactly_what_is_wrong_and_its_remedies_mend_it(business, seed):
    random, bugs = Random(seed), Bugs()
    shop = business(bugs.app(), start=TODAY, cut_over=CUT_OVER)
    history = History(shop.stripe, seed)
    events = [each for each in history.play() if not each["type"].startswith("payment_intent")]
    # Which events arrive, and which of those are in the backup that is then restored.
    unheard = {each for each in dict.fromkeys(map(subject, events)) if random.random() < 0.15}
    arriving = [e for e in events if subject(e) not in unheard and random.random() < 0.85]
    kept = arriving[: random.randrange(len(arriving) + 1) if seed % 2 else None]
    harmed = inject(bugs, random, kept)

    for event in kept:
        shop.advance(1)
        shop.deliver(event)
    backup = shop.back_up()
    for event in arriving[len(kept) :]:
        if subject(event) not in harmed:
            shop.advance(1)
            shop.deliver(event)
    shop.restore(backup)

    findings = shop.verify(since=CUT_OVER)["payments"]
    said = [[each[name] for name in ("id", "reason", "steps", "commands")] for each in findings]
    story = pformat([history.story, vars(bugs), said], width=200)
    wrong = harmed | (standing(events) ^ standing(kept))
    wrong |= failed(events) & payouts(events) - failed(kept)
    assert sorted(each["id"] for each in findings) == sorted(wrong), story

    bugs.mend()
    for finding in random.sample(findings, len(findings)):
        follow(shop, finding)

    invoices = sum(invoice.is_paid for _, invoice in history.invoices)
    expected = {"cus_1": sum(history.expected()), "shipped": invoices, "counted": invoices}
    assert +Counter(shop.balances()) == +Counter(expected), story
    report = shop.verify(since=CUT_OVER)
    assert (report["ok"], report["payments"]) == (True, []), story
