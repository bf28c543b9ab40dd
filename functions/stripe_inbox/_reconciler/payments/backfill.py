"""Running one operation for Stripe's objects, whatever became of their events."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

from stripe_inbox._clients.interrupt import uninterrupted
from stripe_inbox._clients.stripe_reads import StripeReads
from stripe_inbox._core.clock import EPOCH
from stripe_inbox._core.facts import (
    CREDIT_NOTE_ISSUED,
    PURCHASES,
    REFUND_SUCCEEDED,
    SUBSCRIPTION,
    Fact,
    kind_of,
)
from stripe_inbox._inbox.row import FetchedBy, Row
from stripe_inbox._payments.corrections import BRINGS_PURCHASES
from stripe_inbox._payments.objects import INTENT, INVOICE, PaymentObjects
from stripe_inbox._pipeline.admit import TooLargeError
from stripe_inbox._reconciler.payments import Books, fetched
from stripe_inbox._reconciler.payments.judge import Judge
from stripe_inbox._reconciler.payments.listing import Listing, Span, payment_of, read
from stripe_inbox._reconciler.payments.payment import Finding, PaymentState, StripePayment
from stripe_inbox._reconciler.payments.scope import Scope, takes_bare_intents_only, to_run
from stripe_inbox._reconciler.payments.totals import Totals
from stripe_inbox.errors import ConfigurationError, NotAllowedError, StripeRequestError

_ONE_OFF = (None, "payment")
_CREDIT_NOTE = CREDIT_NOTE_ISSUED.object
# The fields of an invoice that sum up its credit notes, from before and after it was paid.
_CREDITED_BEFORE, _CREDITED_AFTER = (
    f"{when}_payment_credit_notes_amount" for when in ("pre", "post")
)


class Decision(StrEnum):
    RUN = "run"
    DONE = "already_done"
    QUEUED = "already_queued"
    CLOSED = "closed"
    BEFORE_CUT_OVER = "before_cut_over"
    ERASED = "erased"
    TOO_LARGE = "too_large"
    NEEDS_PERMISSION = "needs_permission"
    NO_KEY = "no_key"  # nothing shows that it may be adopted
    NO_LEDGER = "no_ledger"  # there is no purchase to regrant


def require_not_held(books: Books, name: str) -> None:
    for operation in books.app.named(name):
        if reason := books.held.get(operation.name):
            raise NotAllowedError(f"Nothing was backfilled. {reason}")


def named_payment(
    books: Books, operation: str, object_id: str, facts: Collection[Fact]
) -> StripePayment:
    if kind_of(object_id) is None or not (parts := read(books.pages, object_id, facts)):
        kinds = ", ".join(dict.fromkeys(fact.name for fact in facts))
        raise NotAllowedError(
            f"{object_id} is not an object that {operation!r} is for ({kinds}). "
            "Check the id, and its status at Stripe."
        )
    return parts[0]


@dataclass(frozen=True)
class Backfill:
    """One run of `backfill`, which queues a row for each object that the operation has not done.

    It is safe to stop anywhere and to repeat, since it keeps no state but those rows.
    """

    books: Books
    operation: str
    ids: Sequence[str] = ()
    span: Span = field(default_factory=Span)
    before_cut_over: bool = False
    # By kind of object: why the API key could not list it. `run` fills this in.
    not_read: dict[str, str] = field(default_factory=dict)
    _with_purchase: set[str] = field(default_factory=set)  # the reversals of the named purchases

    @cached_property
    def scope(self) -> Scope:
        if scope := to_run(self.books.app, self.operation):
            return scope
        raise ConfigurationError(
            f"{self.operation!r} cannot be backfilled. That takes a grants, track-subscriptions, "
            "or a trigger that an object alone shows, with the trigger's own key, in a stack that "
            "this version has deployed. For stored events, use "
            f"`stripe-inbox replay --operation {self.operation}`."
        )

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.books, self.scope)

    def run(
        self,
        totals: Totals,
        *,
        dry_run: bool,
        per_second: float | None = None,
        progress: Callable[[StripePayment], None] = lambda payment: None,
    ) -> None:
        """Decide on each object, and queue those to run. `totals` stays right if interrupted."""
        scope = self.scope
        require_not_held(self.books, self.operation)
        for payments in self._named(scope) if self.ids else self._listed(scope):
            for payment, row_id, decision in self._decide(payments, scope):
                is_to_run, started = decision is Decision.RUN and not dry_run, self.books.now()
                with uninterrupted():
                    totals.add(payment, self._admit(payment, row_id) if is_to_run else decision)
                progress(payment)
                if is_to_run and per_second:
                    taken = (self.books.now() - started).total_seconds()
                    self.books.pages.clock.sleep(max(0, 1 / per_second - taken))

    def _admit(self, payment: StripePayment, row_id: str) -> Decision:
        operations = self.scope[payment.fact]
        fields = {}
        is_brought = payment.id in self._with_purchase or not self.ids
        if self.before_cut_over and is_brought and payment.fact in self._reversals(self.scope):
            until = self.span.until or self.books.cut_over
            fields[BRINGS_PURCHASES] = [self.span.since.timestamp(), until.timestamp()]
        try:
            fetched.admit_fetched(
                self.books, row_id, payment, operations, FetchedBy.BACKFILL, fields
            )
        except TooLargeError:
            return Decision.TOO_LARGE
        return Decision.RUN

    def _listed(self, scope: Scope) -> Iterator[list[StripePayment]]:
        # A purchase of this span may have been refunded since. That goes first, so that a run
        # which is interrupted has not granted too much.
        pages, later = self.books.pages, self._reversals(scope)
        yield from Listing(pages, later, replace(self.span, until=None), not_read=self.not_read)
        rest, is_bare = (
            [fact for fact in scope if fact not in later],
            takes_bare_intents_only(scope),
        )
        for payments in Listing(pages, rest, self.span, bare_intents_only=is_bare):
            # A credit note on an open invoice may be older than the span, and so was not listed.
            credited = (each for each in payments if each.found.get(_CREDITED_BEFORE))
            notes = (note for each in credited for note in self._credit_notes(each, later))
            yield [*filter(self._was_passed_over, notes), *payments]

    def _was_passed_over(self, note: StripePayment) -> bool:
        listed_from = max(self.span.since, EPOCH if self.before_cut_over else self.books.cut_over)
        return note.fact.time(note.found) < listed_from.timestamp()

    def _named(self, scope: Scope) -> Iterator[list[StripePayment]]:
        """Read the named objects, each after any money that went back from it.

        All are read before any is queued, so that one mistyped id changes nothing.
        """
        payments: dict[str, StripePayment] = {}
        for object_id in self.ids:
            payment = named_payment(self.books, self.operation, object_id, scope)
            gone_back = list(self._gone_back(payment, self._reversals(scope)))
            if payment.fact in PURCHASES:
                self._with_purchase.update(each.id for each in gone_back)
            for each in (*gone_back, payment):
                payments[each.id] = each
        yield list(payments.values())

    def _reversals(self, scope: Scope) -> list[Fact]:
        is_grants = self.operation in self.books.app.grants
        return [fact for fact in scope if is_grants and fact not in PURCHASES]

    def _gone_back(self, purchase: StripePayment, facts: Sequence[Fact]) -> Iterator[StripePayment]:
        """The purchase's credit notes, and the refunds and disputes of each intent that paid it."""
        pages, intents = self.books.pages, [purchase.ids.get(INTENT)]
        if facts and purchase.fact.object == INVOICE:
            yield from self._credit_notes(purchase, facts)
            intents += pages.patiently(
                lambda: PaymentObjects(StripeReads(pages.stripe), purchase.found).intent_ids
            )
        of_intents = [fact for fact in facts if fact.object != _CREDIT_NOTE]
        for intent in dict.fromkeys(filter(None, intents)):
            yield from self._found(of_intents, payment_intent=intent)

    def _credit_notes(self, invoice: StripePayment, facts: Sequence[Fact]) -> list[StripePayment]:
        """List the invoice's credit notes, dating none before the invoice was paid.

        That way the cut-over never falls between a credit note and its invoice.
        """
        try:
            notes = self._found([f for f in facts if f.object == _CREDIT_NOTE], invoice=invoice.id)
            return [replace(note, at=max(note.at, invoice.at)) for note in notes]
        except StripeRequestError as refusal:
            if not refusal.is_about_the_key:
                raise
            self.not_read[_CREDIT_NOTE] = str(refusal)
            return []

    def _found(self, facts: Sequence[Fact], **link: str) -> Iterator[StripePayment]:
        for path in dict.fromkeys(str(fact.path) for fact in facts):
            read_at = self.books.now()
            for found in self.books.pages.all(path, **link):
                holding = (fact for fact in facts if fact.path == path and fact.holds(found))
                if fact := next(holding, None):
                    yield payment_of(fact, found, read_at)

    def _decide(
        self, payments: Iterable[StripePayment], scope: Scope
    ) -> Iterator[tuple[StripePayment, str, Decision]]:
        books, wanted = self.books, []
        for payment in payments:
            if self.operation in books.app.grants and payment.found.get("mode") not in _ONE_OFF:
                continue  # a `grants` takes a subscription's session through its invoice
            is_state = payment.fact is SUBSCRIPTION
            is_earlier = payment.at < books.cut_over or any(
                books.is_before_release(each.name, payment.at) for each in scope[payment.fact]
            )
            if not is_earlier or self.before_cut_over or is_state:
                wanted.append(payment)
            else:
                yield payment, "", Decision.BEFORE_CUT_OVER
        findings = self.judge.judge(wanted)
        ids = [self._row_id(each) for each in findings]
        rows = {row.id: row for row in books.reader.summaries(ids)}
        for finding, row_id in zip(findings, ids, strict=True):
            yield finding.payment, row_id, self._decision(finding, rows.get(row_id))

    def _row_id(self, finding: Finding) -> str:
        """The id of the row that backfills this payment.

        A row that has committed never runs again, so work that a restore lost gets a new id.
        """
        payment = finding.payment
        own = fetched.row_id_of(
            self.books, payment, self.scope[payment.fact], is_named=bool(self.ids)
        )
        lost = (each.event_id for each in finding.effects if each.is_key_gone)
        return fetched.row_id_after(own, event_id) if (event_id := next(lost, None)) else own

    def _decision(self, finding: Finding, own: Row | None) -> Decision:
        fact = finding.payment.fact
        # A subscription or a reversal can change again, so its key shows only that some state was
        # handled.
        may_turn = fact is SUBSCRIPTION or (
            fact in self._reversals(self.scope)
            and fact not in (REFUND_SUCCEEDED, CREDIT_NOTE_ISSUED)
        )
        if finding.is_closed and fact is not SUBSCRIPTION:
            return Decision.CLOSED
        if finding.state is PaymentState.DONE and not may_turn:
            return Decision.DONE
        if own is None or fetched.would_run(own):
            # Without its credit notes, an invoice would grant what the customer never paid for.
            is_credited = any(map(finding.payment.found.get, (_CREDITED_BEFORE, _CREDITED_AFTER)))
            must_wait = is_credited and _CREDIT_NOTE in self.not_read
            return Decision.NEEDS_PERMISSION if must_wait else Decision.RUN
        if own.state.is_open:
            return Decision.QUEUED
        if own.is_closed:
            return Decision.CLOSED
        return Decision.ERASED if own.is_erased else Decision.DONE
