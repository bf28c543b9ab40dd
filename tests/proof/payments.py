"""Crash points of `grants`, backfill and `fulfil`, each racing with the webhook."""

from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from stripe_inbox import billing
from stripe_inbox._clients.stripe import StripeGateway
from stripe_inbox._inbox.reader import InboxReader
from stripe_inbox._payments.corrections import Correction
from stripe_inbox._reconciler.payments import fetched
from stripe_inbox._reconciler.payments.backfill import Backfill
from stripe_inbox._reconciler.payments.correcting import Correcting
from stripe_inbox._reconciler.payments.fulfil import fulfil
from stripe_inbox._reconciler.payments.totals import Totals
from stripe_inbox.errors import StripeUnavailableError
from stripe_inbox.testing import FakeStripe
from stripe_inbox.testing._fake_stripe import ApiRequest
from tests.proof.business import Business
from tests.proof.faults import Breach, Call
from tests.proof.postgres import PostgresBusiness
from tests.proof.workers import SkewedClock, current_worker
from tests.support.invoicing import Invoicing
from tests.support.payments import WORTH, Payments

_YESTERDAY = SkewedClock().true_time - timedelta(days=1)
_MOST_TRIES = 5

with FakeStripe() as _STRIPE:  # it is asked in this process, so its server is not needed
    _pay = Payments(_STRIPE, start=_YESTERDAY)
    PACK = _pay.checkout(invoice=True)
    REFUND = _pay.refund(PACK, 300)
    UNHEARD = _pay.checkout()  # its webhook never comes
*_, INVOICE_PAID, _, SESSION_COMPLETED = PACK.events

with FakeStripe() as _STRIPE_WITH_A_PLAN:  # another account, so that a backfill does not list it
    _bill = Invoicing(_STRIPE_WITH_A_PLAN, start=_YESTERDAY - timedelta(days=20))
    PLAN = _bill.plan("price_basic")
    UPGRADE = PLAN.change("price_pro", after=0.5)
    REFUNDS = _bill.refund(PLAN.first, 200), _bill.refund(UPGRADE, 600)


class Credits(Business):
    """A payment of 1,000 is worth 500. Each path says what the customer is `owed` in the end."""

    name = "DynamoDB, with a grants"
    roles = ("consumer", "backfill", "fulfil")
    stripe, worth = _STRIPE, staticmethod(lambda event: 500)
    cut_over = _YESTERDAY - timedelta(days=30)

    def __init__(self, world):
        super().__init__(world)
        self.owed, admit = None, fetched.admit

        def noting(inbox, event, *rest):
            world.events[event.id] = event.document
            return admit(inbox, event, *rest)

        for each in (
            patch.object(fetched, "admit", noting),
            patch.object(InboxReader, "cut_over", lambda *_: self.cut_over),
            patch.multiple(StripeGateway, _request=self.ask_stripe, has_key=True),
        ):
            world.cleanup.enter_context(each)

    def register(self, app, *_):
        self.ledger, self.balances, self.points = (
            app.table(name, partition_key="id") for name in self.tables
        )
        billing.grants(app, "grant", worth=self.worth, store=self.store)(self.move)

    def move(self, change, op):
        if change.reason == "purchase":
            self.book(op, f"grant#{change.payment}")
        self.credit(op, change.owner, change.amount)

    def ask_stripe(self, method, path, parameters):
        request = ApiRequest(
            "GET", path, parameters, {"authorization": f"Bearer {self.stripe.api_key}"}
        )
        call = Call(current_worker().role, f"Stripe {path}")
        try:
            return self.world.attempt(call, lambda _: self.stripe._route(request))
        except TimeoutError:
            raise StripeUnavailableError("Stripe did not answer.") from None

    def books(self):
        return self.world.runtime.books(self.app.manifest())

    def keys_due(self, event):
        found = event["data"]["object"]
        is_refund = found["object"] == "refund"
        return [] if is_refund else [f"grant#{found.get('invoice') or found['id']}"]

    def end_due(self, event):
        return "processed"

    def totals_due(self, events):
        return {("balances", "cus_1"): self.owed}

    def committed_keys(self):
        return {key for key in super().committed_keys() if key.startswith("grant#")}


class Plans(Credits):
    """Basic costs 1,000 and is worth 500. Pro costs 4,000 and is worth 2,000."""

    name = "DynamoDB, with a grants by price"
    stripe, worth = _STRIPE_WITH_A_PLAN, staticmethod(billing.by_price(WORTH))
    # Reading ledgers, committing them, and giving up a lost race. Other paths crash at the rest.
    only_calls = ("GetItem keys", "TransactWriteItems", "DeleteItem keys")
    first_write = "TransactWriteItems"


class PlansOnPostgres(Plans, PostgresBusiness):
    """On psycopg alone, since every driver sends the same statements for a ledger."""

    name = "Postgres, with a grants by price"
    only_calls = ("stripe_inbox_state", "COMMIT", "ROLLBACK")
    first_write = "stripe_inbox_state"

    def connect(self, world):
        self.database.run("DELETE FROM stripe_inbox_state")
        return super().connect(world)


class Corrections(Credits):
    """The pack is from before the cut-over, and its refund from after."""

    name = "DynamoDB, with a grants that is corrected"
    stripe, roles, credits = _STRIPE, ("consumer",), 500
    cut_over = datetime.fromtimestamp(REFUND.object["created"], UTC)
    only_calls, first_write = Plans.only_calls, Plans.first_write

    def worth(self, event):
        return self.credits

    def books(self):
        keys = self.app.operations["grant"].store.open(self.world.runtime.inbox, self.app.secret)
        return replace(super().books(), keys_of=lambda name: keys)

    def keys_due(self, event):
        return [] if "correction" in event else super().keys_due(event)


class CorrectionsOnPostgres(Corrections, PlansOnPostgres):
    name = "Postgres, with a grants that is corrected"
    only_calls, first_write = PlansOnPostgres.only_calls, PlansOnPostgres.first_write


def race(*workers):
    """Each makes one call in turn, until it ends or stalls."""
    while running := [each for each in workers if not (each.dead or each.stalled)]:
        for worker in running:
            worker.step()


def consumers(world):
    if world.stream:
        world.relay(world.stream[:10]).finish()
    return [world.consume(message) for message in world.queue.available()]


def until_it_succeeds(world, role, work, rivals):
    """As a person or a page does. A try that has stalled goes on later, among the others."""
    succeeded = []
    for _ in range(_MOST_TRIES):
        race(world.start(role, lambda _: succeeded.append(work())), *rivals)
        if any(succeeded):
            return
        world.settle()
    world.breach(Breach.DROPPED, f"{role} never succeeded")


def a_purchase_races_its_refund(world):
    world.business.owed = 350
    for event in (SESSION_COMPLETED, *REFUND.events, INVOICE_PAID):
        world.deliver(event)
    race(*consumers(world))


def an_upgrade_races_a_refund_of_each_invoice(world):
    """The upgrade's commit changes its own ledger, and that of the invoice which it credits."""
    # Half of Basic, less 200 of the 500 that it cost, and half of Pro, less 600 of its 2,000.
    world.business.owed = (250 - 100) + (1000 - 300)
    with no_faults(world):
        world.deliver(PLAN.first.events[-1])
        world.drain()
    for happening in (UPGRADE, *REFUNDS):
        world.deliver(happening.events[-1])
    race_for_the_ledgers(world)


def an_adoption_races_a_refund(world):
    """The refund is dead if it comes first, and either way it is taken once."""
    world.business.owed = -150  # the earlier system's 500 are not in this table
    correct(world, Correction.ADOPT)
    world.deliver(REFUND.events[-1])
    race_for_the_ledgers(world)
    with no_faults(world):
        world.settle()
        correct(world, Correction.ADOPT)  # which replays the refund, if that is dead


def a_regrant_races_a_refund(world):
    world.business.owed = 560
    with no_faults(world):
        world.deliver(INVOICE_PAID)
        world.drain()
    world.business.credits = 800
    correct(world, Correction.REGRANT)
    world.deliver(REFUND.events[-1])
    race_for_the_ledgers(world)


def correct(world, correction):
    job = Correcting(world.business.books(), "grant", correction, [PACK.id])
    with no_faults(world):  # in the role that may reopen a dead row
        world.start("replay", lambda _: job.run(Totals(), dry_run=False)).finish()


@contextmanager
def no_faults(world):
    choose_fault, world.choose_fault = world.choose_fault, lambda call: None
    yield
    world.choose_fault = choose_fault


def race_for_the_ledgers(world):
    rivals = consumers(world)
    for each in rivals:  # so that all have read their ledgers before any writes one
        while not (each.dead or each.stalled or world.business.first_write in each.next_call):
            each.step()
    race(*rivals)


def a_backfill_races_the_webhook(world):
    def backfill():
        Backfill(world.business.books(), "grant").run(Totals(), dry_run=False)
        return True

    world.business.owed = 350 + 500
    world.deliver(SESSION_COMPLETED)
    # The refund and the second purchase come by backfill alone.
    until_it_succeeds(world, "backfill", backfill, consumers(world))
    race(*consumers(world))


def success_page(world):
    is_done = fulfil(world.business.books(), PACK.session["id"], timedelta())["state"] == "done"
    if is_done and not world.business.entries():
        world.breach(Breach.TORN, "it was called done before its commit")
    return is_done


def a_success_page_races_the_webhook(world):
    world.business.owed = 500
    world.deliver(SESSION_COMPLETED)
    until_it_succeeds(world, "fulfil", lambda: success_page(world), consumers(world))


def two_success_pages_race_before_the_webhook(world):
    world.business.owed = 500
    other = world.start("fulfil", lambda _: success_page(world))
    until_it_succeeds(world, "fulfil", lambda: success_page(world), [other])
    world.deliver(SESSION_COMPLETED)


PATHS = (
    a_purchase_races_its_refund,
    a_backfill_races_the_webhook,
    a_success_page_races_the_webhook,
    two_success_pages_race_before_the_webhook,
)
CORRECTION_PATHS = (an_adoption_races_a_refund, a_regrant_races_a_refund)
