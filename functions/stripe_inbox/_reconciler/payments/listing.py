"""Payments as Stripe has them, each once, however many objects stand for it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from stripe_inbox._clients.stripe import Pages, StripeGateway
from stripe_inbox._clients.stripe_reads import StripeReads
from stripe_inbox._core.clock import EPOCH, from_millis
from stripe_inbox._core.envelope import dig, id_of, integer
from stripe_inbox._core.facts import (
    CHECKOUT_PAID,
    CREDIT_NOTE_ISSUED,
    INVOICE_PAID,
    PAYMENT_SUCCEEDED,
    PURCHASES,
    Fact,
    Json,
    kind_of,
)
from stripe_inbox._payments.objects import INTENT, INVOICE, SESSION, PaymentObjects, session_with
from stripe_inbox._reconciler.payments.links import ListingLinks
from stripe_inbox._reconciler.payments.payment import StripePayment
from stripe_inbox.errors import ObjectDeletedError, StripeRequestError

REACH = timedelta(days=90)
# An invoice is linked to its SESSION and its INTENT. These are the other relations.
_AWAITED = "awaited"  # an invoice that stands for a session of this span
_PAID = "paid"  # an invoice that has a payment of this span
_COUNTED = "counted"  # a payment intent that another object stands for


@dataclass(frozen=True)
class Span:
    since: datetime = EPOCH
    until: datetime | None = None
    # Invoices are listed by when they were made, which may be this long before they were paid.
    reach: timedelta = REACH
    earlier: Mapping[Fact, datetime] = field(default_factory=dict)  # starts for what comes late

    def start(self, fact: Fact) -> datetime:
        return self.earlier.get(fact, self.since)

    def has(self, payment: StripePayment) -> bool:
        is_over = self.until is not None and payment.at >= self.until
        return payment.at >= self.start(payment.fact) and not is_over


class Place(NamedTuple):
    """How far a listing has got: the list, and the last object that was dealt with."""

    path: str
    after: str | None = None


@dataclass
class Listing:
    """Iterates over Stripe's payments in a span, a page at a time, counting each once.

    It makes about one request for each hundred objects, and keeps only ids between pages.
    """

    pages: Pages
    facts: Collection[Fact]
    span: Span
    # Told of a list that the key may not read, which is then left out. By default that raises.
    refused: Callable[[StripeRequestError], None] | None = None
    place: Place | None = None  # moves on once the caller has come back for more
    # Leave out every payment intent that paid an invoice, as a second or a part payment too.
    bare_intents_only: bool = False
    # By kind of object: why its list was passed over. The caller must tell the user.
    not_read: dict[str, str] = field(default_factory=dict)
    # The kinds that are passed over if the key may not read them, without telling `refused`.
    optional: Collection[str] = (CREDIT_NOTE_ISSUED.object,)
    # Told the id of each object of which a fact holds, even if it is outside the span.
    saw: Callable[[str], None] = lambda object_id: None

    def __iter__(self) -> Iterator[list[StripePayment]]:
        with closing(ListingLinks()) as self._links:
            yield from self._lists()

    def _lists(self) -> Iterator[list[StripePayment]]:
        in_order = [fact for fact in self.facts if fact not in PURCHASES]
        in_order += [f for f in (CHECKOUT_PAID, INVOICE_PAID, PAYMENT_SUCCEEDED) if f in self.facts]
        paths = list(dict.fromkeys(str(fact.path) for fact in in_order))
        for path in paths[paths.index(self.place.path) if self.place else 0 :]:
            if self.place is None or self.place.path != path:
                self.place = Place(path)
            facts = [fact for fact in in_order if fact.path == path]
            unread = self.not_read.keys() & {SESSION, INVOICE, INTENT}
            if facts[0] is PAYMENT_SUCCEEDED and self.bare_intents_only and unread:
                self.not_read[INTENT] = self.not_read[min(unread)]  # each would look bare
                continue
            try:
                yield from self._list(facts, self.place)
            except StripeRequestError as refusal:
                self._pass_over(facts[0].object, refusal, is_the_only_list=len(paths) == 1)
            if facts[0] is INVOICE_PAID:
                yield from self._sessions_left()
                yield from self._invoices_left()

    def _pass_over(
        self, kind: str, refusal: StripeRequestError, *, is_the_only_list: bool = False
    ) -> None:
        """Note that the API key may not list this kind of object, or raise if it cannot be left
        out.

        A key that was made for an earlier version may lack a permission, and must still work.
        """
        if not refusal.is_about_the_key:
            raise refusal
        if kind not in self.optional or is_the_only_list:
            if self.refused is None:
                raise refusal
            self.refused(refusal)
        self.not_read[kind] = str(refusal)

    def _list(self, facts: list[Fact], place: Place) -> Iterator[list[StripePayment]]:
        first = facts[0]
        lead = self.span.reach if first.object == INVOICE else timedelta()
        if first is CHECKOUT_PAID and len({*self.facts} & {*PURCHASES}) > 1:
            lead = first.lag  # an older session may be behind an invoice or an intent of this span
        created = self._created(min(map(self.span.start, facts)), lead)
        if first is INVOICE_PAID and PAYMENT_SUCCEEDED in self.facts and place.after is None:
            try:
                self._link_intents(created)
            except StripeRequestError as refusal:
                self._pass_over(INTENT, refusal)
        while True:
            read_at = self.pages.clock.now()  # the state that comes back is no older than this
            page = self.pages.page(place.path, after=place.after, **created, **first.filters)
            held = [(next((f for f in facts if f.holds(o)), None), o) for o in page.objects]
            for found in (o for fact, o in held if fact):
                self.saw(found["id"])
            payments = (self._merged(payment_of(fact, o, read_at)) for fact, o in held if fact)
            yield [payment for payment in payments if payment and self.span.has(payment)]
            if not page.has_more:
                break
            self.place = place = Place(place.path, page.objects[-1]["id"])

    def _created(self, start: datetime, lead: timedelta) -> Json:
        first = int(start.timestamp() - lead.total_seconds())
        bounds = {"gte": first} if first > 0 else {}
        if self.span.until:
            bounds["lte"] = int(self.span.until.timestamp())
        return {"created": bounds} if bounds else {}

    def _link_intents(self, created: Json) -> None:
        for paid in self.pages.all("/v1/invoice_payments", status="paid", **created):
            invoice, intent = paid.get("invoice"), dig(paid, "payment", "payment_intent")
            if (invoice := id_of(invoice)) and (intent := id_of(intent)):
                self._links.add(INTENT, invoice, intent)
                paid_at = dig(paid, "status_transitions", "paid_at") or paid.get("created")
                at = from_millis((integer(paid_at) or 0) * 1000)
                if self.span.has(StripePayment(INVOICE_PAID, invoice, at=at)):
                    self._links.add(_PAID, invoice, invoice)
                if self.bare_intents_only:
                    self._links.add(_COUNTED, intent, invoice)

    def _merged(self, payment: StripePayment) -> StripePayment | None:
        """Return the payment with its other ids, or None if another object stands for it.

        An invoice stands for its session and its payment intent, and a session for its payment
        intent.
        """
        if payment.fact is PAYMENT_SUCCEEDED:
            return None if self._links.take(_COUNTED, payment.id) else payment
        if payment.fact is INVOICE_PAID:
            self._links.take(_AWAITED, payment.id)
            self._links.take(_PAID, payment.id)
            links = {kind: self._links.take(kind, payment.id) for kind in (SESSION, INTENT)}
            known = {kind: each for kind, each in links.items() if each}
            payment = replace(payment, aliases={**known, **payment.aliases})
        if PAYMENT_SUCCEEDED in self.facts and INTENT in payment.aliases:
            self._links.add(_COUNTED, payment.aliases[INTENT], payment.id)
        if INVOICE_PAID in self.facts and (invoice := payment.aliases.get(INVOICE)):
            self._links.add(SESSION, invoice, payment.id)
            if self.span.has(payment):
                self._links.add(_AWAITED, invoice, payment.id)
            return None
        return payment

    def _sessions_left(self) -> Iterator[list[StripePayment]]:
        """Read each session whose invoice was not listed, as when it came just after the span."""
        readable = [fact for fact in self.facts if fact.object not in self.not_read]
        for session in self._links.left(_AWAITED):
            parts = read(self.pages, session, readable)
            for payment in parts:
                self._links.take(_PAID, payment.id)
            yield [payment for payment in parts[:1] if self.span.has(payment)]

    def _invoices_left(self) -> Iterator[list[StripePayment]]:
        """Read each invoice that was paid in the span, but made too early to be listed."""
        readable = [fact for fact in self.facts if fact.object not in self.not_read]
        for invoice in self._links.left(_PAID) if INVOICE_PAID in readable else ():
            with suppress(ObjectDeletedError):
                parts = read(self.pages, invoice, readable)
                # One that is paid only in part is no purchase yet.
                for payment in (each for each in parts if each.id == invoice):
                    self.saw(invoice)
                    if intent := payment.aliases.get(INTENT):
                        self._links.add(_COUNTED, intent, invoice)
                    yield [payment] if self.span.has(payment) else []


def payment_of(fact: Fact, found: Json, read_at: datetime) -> StripePayment:
    links = (INVOICE, INTENT) if fact in PURCHASES else ()
    return StripePayment.of(
        fact, found, read_at, **{kind: id_of(found.get(kind)) for kind in links}
    )


def read(pages: Pages, object_id: str, facts: Collection[Fact]) -> list[StripePayment]:
    """One payment, as each of its objects of which one of the facts holds. The first leads."""
    read_at = pages.clock.now()
    return parts_of(
        pages.patiently(lambda: objects_of(pages.stripe, object_id, facts)), facts, read_at
    )


def parts_of(
    objects: Mapping[str, Json], facts: Collection[Fact], at: datetime
) -> list[StripePayment]:
    held = (
        (next((f for f in facts if f.object == kind and f.holds(found)), None), found)
        for kind, found in objects.items()
    )
    parts = [payment_of(fact, found, at) for fact, found in held if fact]
    ids = {kind: each for part in parts for kind, each in part.ids.items()}
    ids |= {kind: found["id"] for kind, found in objects.items()}
    return [
        replace(part, aliases={kind: each for kind, each in ids.items() if each != part.id})
        for part in parts
    ]


def objects_of(stripe: StripeGateway, object_id: str, facts: Collection[Fact]) -> dict[str, Json]:
    """The object, and those that stand for the same purchase. Only the facts' kinds are sought."""
    reads, kind, wanted = StripeReads(stripe), kind_of(object_id), {fact.object for fact in facts}
    if kind is None:
        raise ObjectDeletedError(f"{object_id[:100]!r} is not the id of a payment at Stripe.")
    try:
        found = reads.fetch(kind, object_id)
    except ObjectDeletedError:  # its own advice is for a handler
        raise ObjectDeletedError(
            f"Stripe has no {object_id}. Check the id, and that the API key is of its account."
        ) from None
    if kind not in (INVOICE, SESSION, INTENT):
        return {kind: found}

    # An intent's one-off session is the better start, since it names its invoice.
    seeks_session = kind == INTENT and SESSION in wanted
    one_off = session_with(reads, payment_intent=object_id) if seeks_session else None
    walk = PaymentObjects(reads, one_off or found)
    # The way between a session and an intent may lead through their invoice. An app that has no
    # operation for invoices may have a key that cannot read them.
    may_read_invoice = INVOICE in wanted or kind == INVOICE
    ways: dict[str, Callable[[], Json | None]] = {
        INVOICE: lambda: walk.invoice,
        SESSION: lambda: walk.session if may_read_invoice else one_off,
        INTENT: lambda: walk.intent if may_read_invoice or found.get(INTENT) else None,
    }
    objects = {kind: found}
    for other in (each for each in ways if each in wanted and each != kind):
        with suppress(ObjectDeletedError):
            if linked := ways[other]():
                objects[other] = linked
    return {each: objects[each] for each in ways if each in objects}
