"""One reading of a span from both sides, for `verify` and for the daily check.

Stripe's lists show what should have had an effect. The inbox's rows then show what had an effect,
or was passed over, and was in no list.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import islice

from stripe_inbox._clients.stripe_reads import StripeReads
from stripe_inbox._core.clock import EPOCH
from stripe_inbox._core.envelope import Envelope, id_of
from stripe_inbox._core.event_types import thin_twin
from stripe_inbox._core.facts import (
    CREDIT_NOTE_ISSUED,
    INVOICE_PAID,
    PAYMENT_SUCCEEDED,
    PURCHASES,
    REFUND_FAILED,
    SUBSCRIPTION,
    Fact,
)
from stripe_inbox._core.manifest import TRACKER
from stripe_inbox._inbox import payload
from stripe_inbox._inbox.row import Row
from stripe_inbox._inbox.search import MAX_LIMIT, InboxSearch, Query
from stripe_inbox._payments.objects import INTENT, PaymentObjects
from stripe_inbox._reconciler.payments import Books
from stripe_inbox._reconciler.payments.duties import duties_of
from stripe_inbox._reconciler.payments.judge import Judge
from stripe_inbox._reconciler.payments.links import ListingLinks
from stripe_inbox._reconciler.payments.listing import Listing, Place, Span, payment_of, read
from stripe_inbox._reconciler.payments.payment import Finding, PaymentState, StripePayment
from stripe_inbox._reconciler.payments.scope import UNDOINGS, Scope, takes_bare_intents_only
from stripe_inbox._reconciler.same_account import require_same_account
from stripe_inbox.errors import ObjectDeletedError, StripeRequestError

_SEEN = "seen"
# Checkout takes a payment before it makes the invoice, so the end of a listing can part the two.
_EDGE = timedelta(hours=1)
_MOST_PROVED = 100  # after so many intents were looked up and were bare, the lists are believed
_RESUMED = "The check took more than one run, and forgot what it had listed. Run `verify`."
_NO_POSTGRES = "Only `stripe-inbox verify` can reach Postgres."
_OLD_INVOICES = (
    "An invoice that was made before {day} and paid since may be unchecked, if no event of it "
    "arrived. `verify --reach-back` lists older ones."
)
_TEST_CLOCKS = (
    "Stripe's lists leave out what is on a test clock. Such invoices were checked only if an "
    "event of theirs arrived, and such subscriptions were not checked."
)


@dataclass
class Survey:
    """Checks one span, and yields its findings a page at a time, in constant memory."""

    books: Books
    scope: Scope
    span: Span
    # Told when the key may not list a kind that an operation is owed.
    refused: Callable[[StripeRequestError], None]
    not_checked: dict[str, str] = field(default_factory=dict)  # kind of object -> why
    resume_at: Place | None = None
    excuses_newcomers: bool = True
    reports_late: Collection[Fact] = ()  # reported from before the span too, amiss or not

    def __post_init__(self) -> None:
        self.judge = Judge(self.books, self.scope, excuses_newcomers=self.excuses_newcomers)
        self._began = self.books.now()
        self._is_same_account, self._proved_bare = False, 0
        facts = list(self.scope)
        # The rows cannot stand in for the tracker's store, since they expire.
        if SUBSCRIPTION in facts and not self.judge.can_read(TRACKER):
            facts.remove(SUBSCRIPTION)
        unowed = [fact.object for fact in facts if not self.scope[fact]]
        self.listing = Listing(
            self.books.pages,
            facts,
            replace(self.span, earlier={**self.span.earlier, SUBSCRIPTION: EPOCH}),
            self.refused,
            self.resume_at,
            takes_bare_intents_only(self.scope),
            self.not_checked,
            optional=[*unowed, CREDIT_NOTE_ISSUED.object, SUBSCRIPTION.object],
        )

    @property
    def notes(self) -> list[str]:
        """Notes for the user on what Stripe's lists leave out, and so may be unchecked."""
        notes, listed_since = [], self.span.start(INVOICE_PAID) - self.span.reach
        if self.scope.get(INVOICE_PAID) and listed_since > EPOCH:
            notes.append(_OLD_INVOICES.format(day=listed_since.date()))
        has_clocks = not self.books.inbox.settings.livemode
        if has_clocks and self.scope.keys() & {INVOICE_PAID, SUBSCRIPTION}:
            notes.append(_TEST_CLOCKS)
        return notes

    @property
    def refused_kinds(self) -> set[str]:
        """The kinds of payment that were left out for want of a permission."""
        kinds = {fact.object for fact in self.scope if fact is not SUBSCRIPTION}
        return {kind for kind, why in self.not_checked.items() if kind in kinds and why != _RESUMED}

    def __iter__(self) -> Iterator[list[Finding]]:
        if self.resume_at and self.scope.get(PAYMENT_SUCCEEDED) == []:
            self.not_checked[INTENT] = _RESUMED  # each would have to be looked up by itself
        with closing(ListingLinks()) as self._seen:
            self.listing.saw = lambda object_id: self._seen.add(_SEEN, object_id, "")
            for payments in self.listing:
                yield self._judged(payments)
            if self.resume_at:
                self.not_checked["unlisted_payment"] = _RESUMED
            else:
                for fact in PURCHASES:
                    if self.scope.get(fact) and fact.object not in self.not_checked:
                        yield from self._unlisted(fact)
        self._name_unread_stores()

    def _judged(self, payments: Sequence[StripePayment]) -> list[Finding]:
        if payments and payments[0].fact is SUBSCRIPTION:
            findings = self.judge.judge_subscriptions(payments)
        else:
            # A session that only saves a payment method is complete, and is no payment.
            paid = [each for each in payments if each.found.get("mode") != "setup"]
            findings = self.judge.judge(list(filter(self._can_be_judged, paid)))
        confirmed = filter(None, map(self._confirmed, findings))
        reported = list(filter(self._is_worth_reporting, confirmed))
        for finding in reported:
            self._seen.add(_SEEN, finding.payment.id, "")
        return reported

    def _can_be_judged(self, payment: StripePayment) -> bool:
        """Whether enough was read to judge this payment. If not, its kind is noted as not checked.

        A payment with no operation may have one for a linked object that could not be read.
        """
        unread = [fact for fact in PURCHASES if fact.object in self.not_checked]
        if duties_of(payment, self.scope) or not any(self.scope.get(fact) for fact in unread):
            return True
        self.not_checked.setdefault(payment.fact.object, self.not_checked[unread[0].object])
        return False

    def _confirmed(self, finding: Finding) -> Finding | None:
        """Ask Stripe for the other objects of a payment whose links the listing may have missed.

        None if it is only the payment intent of an invoice or a session that is dealt with.
        """
        payment = finding.payment
        if payment.fact is REFUND_FAILED and finding.state is PaymentState.SKIPPED:
            return self._as_payout(finding) or finding
        if not finding.needs_a_person or payment.fact not in PURCHASES:
            return finding
        looks_bare = payment.fact is PAYMENT_SUCCEEDED and not finding.effects
        is_late = payment.at > min(self._began, self.span.until or self._began) - _EDGE
        if not (self.resume_at or (looks_bare and (is_late or self._proved_bare < _MOST_PROVED))):
            return finding
        in_hand = replace(self.books.pages, has_time=lambda: True)  # a page is finished, once begun
        whole = payment
        with suppress(ObjectDeletedError):
            whole = next(iter(read(in_hand, payment.id, self._readable())), payment)
        if looks_bare and whole.id == payment.id:
            self._proved_bare += 1
            return finding
        if looks_bare and (self._seen.has(_SEEN, whole.id) or not self.span.has(whole)):
            return None
        return self.judge.judge([whole])[0]

    def _as_payout(self, finding: Finding) -> Finding | None:
        """A failed refund that took nothing is amiss if a credit note took credits for it."""
        refund, grants = finding.payment, self.scope.get(CREDIT_NOTE_ISSUED, ())
        if refund.at < self.books.cut_over or not any(each.group for each in grants):
            return None
        [amiss] = self.judge.judge([replace(refund, pays_out_a_note=True)])
        if not amiss.needs_a_person:
            return None
        pages = replace(self.books.pages, has_time=lambda: True)
        try:
            invoice = pages.patiently(
                lambda: PaymentObjects(StripeReads(pages.stripe), refund.found).invoice_id
            )
            notes = [*pages.all(str(CREDIT_NOTE_ISSUED.path), invoice=invoice)] if invoice else []
        except StripeRequestError as refusal:
            if not refusal.is_about_the_key:
                raise
            self.not_checked["credit_note_refund"] = str(refusal)
            return None
        # Before 2025-03-31.basil, a credit note names its one refund itself.
        payouts = (each for note in notes for each in (note, *(note.get("refunds") or ())))
        return amiss if any(id_of(each.get("refund")) == refund.id for each in payouts) else None

    def _readable(self) -> list[Fact]:
        return [f for f in PURCHASES if f in self.scope and f.object not in self.not_checked]

    def _is_worth_reporting(self, finding: Finding) -> bool:
        """Whether to report this finding, which is always so for a payment of the span.

        A subscription, an undone reversal, or a payment that was read only in case it came late, is
        reported only if it is amiss.
        """
        payment = finding.payment
        if payment.fact is SUBSCRIPTION or payment.fact in UNDOINGS:
            return not finding.state.is_settled
        is_wanted = payment.at >= self.span.since or payment.fact in self.reports_late
        return is_wanted or finding.needs_a_person

    def _unlisted(self, fact: Fact) -> Iterator[list[Finding]]:
        """Look up each purchase that has an event here, but was in none of Stripe's lists.

        It may be an invoice that was made long before it was paid, one on a test clock, or a
        forgery.
        """
        search = InboxSearch(self.books.reader)
        for event_type in (*fact.types, *map(thin_twin, fact.types)):
            query = Query(
                type=event_type, since=self.span.since, until=self.span.until, limit=MAX_LIMIT
            )
            rows = (row for row in search.rows(query) if self._is_unlisted(row))
            while batch := list(islice(rows, MAX_LIMIT)):
                bodies = self.books.reader.bodies(row.id for row in batch)
                for row in batch:
                    if row.id in bodies and self._is_unlisted(row):
                        event = Envelope.parse(payload.decompress(bodies[row.id]))
                        if self.books.pages.stripe.account_of(event) is None:
                            yield self._look_up(fact, row, event)

    def _is_unlisted(self, row: Row) -> bool:
        """Whether the row's object has yet to be seen at Stripe.

        A fetched row's came from there.
        """
        return not (row.fetched_by or not row.object_id or self._seen.has(_SEEN, row.object_id))

    def _look_up(self, fact: Fact, row: Row, event: Envelope) -> list[Finding]:
        object_id, parts = str(row.object_id), list[StripePayment]()
        with suppress(ObjectDeletedError):
            parts = read(self.books.pages, object_id, self._readable())
        is_counted = any(self._seen.has(_SEEN, lead.id) for lead in parts[:1])
        for each in (object_id, *(part.id for part in parts)):
            self._seen.add(_SEEN, each, "")
        if parts:
            lead = parts[0]
            if lead.found.get("test_clock"):  # whose time is not ours
                lead = replace(lead, at=row.received_at)
            return self._judged([lead]) if self.span.has(lead) and not is_counted else []

        claimed = payment_of(fact, event.object | {"id": object_id}, self.books.now())
        claimed = replace(claimed, aliases={}, at=row.received_at, is_unpaid=True)
        findings = [f for f in self.judge.judge([claimed]) if f.state is PaymentState.UNPAID]
        if findings and not self._is_same_account:  # or every payment would look unpaid
            require_same_account(self.books.pages, self.books.reader)
            self._is_same_account = True
        return findings

    def _name_unread_stores(self) -> None:
        unread = {}
        for operation in (each for found in self.scope.values() for each in found):
            if not self.judge.can_read(operation.name):
                unread[operation.name] = self.judge.unread_keys.get(operation.name, _NO_POSTGRES)
        for fact, operations in self.scope.items():
            for why in (unread[each.name] for each in operations if each.name in unread):
                if fact is SUBSCRIPTION:
                    self.not_checked[fact.object] = why
                else:
                    self.not_checked["stored_key"] = (
                        f"Only the rows were read, so a restore would go unnoticed. {why}"
                    )
