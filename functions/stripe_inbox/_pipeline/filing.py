"""Filing an event under its customer, its owner and its payment, where it does not name them.

This comes after the handlers, and after the queue has been told to go on. So a look-up that is slow
or fails costs only the filing, which the next attempt or a replay tries again.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import chain

from stripe_inbox._app.event import Event, Owner
from stripe_inbox._clients.log import Telemetry
from stripe_inbox._core.clock import EPOCH
from stripe_inbox._core.envelope import PAYMENT_OBJECTS, Envelope, id_of
from stripe_inbox._core.event_types import is_thin
from stripe_inbox._core.facts import CHECKOUT_PAID, INVOICE_PAID, PAYMENT_SUCCEEDED, subscription_of
from stripe_inbox._inbox.links import Links
from stripe_inbox._inbox.row import Kind, Outcome, Row, State, as_filed
from stripe_inbox._inbox.search import InboxSearch
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._payments.objects import PaymentObjects
from stripe_inbox._pipeline.attempt import Attempt
from stripe_inbox.errors import NoApiKeyError, StripeUnavailableError

_SECONDS = 3  # for each request
# A consumer that waits for Stripe runs no handler, so after one slow failure it stops asking.
_SLOW, _REST = timedelta(seconds=1), timedelta(seconds=30)
_GOES_BACK = ("refund", "dispute")
_WORTH_FETCHING = (*PAYMENT_OBJECTS, "subscription")


@dataclass
class _Filing:
    customer: str | None
    owner: Owner | None
    related: list[str] = field(default_factory=list)

    def relate(self, *ids: str | None) -> None:
        self.related = list(dict.fromkeys([*self.related, *filter(None, ids)]))

    def copy_from(self, other: Row) -> None:
        self.customer = self.customer or other.customer
        self.owner = other.owner if self.owner is None else self.owner


@dataclass
class Filer:
    inbox: Inbox
    search: InboxSearch
    links: Links
    telemetry: Telemetry
    _rests_until: datetime = EPOCH

    def file(self, attempt: Attempt, let_go: Callable[[], None]) -> None:
        """File the attempt's event. `let_go` frees the queue's group. This never raises."""
        clock = self.inbox.dynamo.clock
        began = clock.now()
        try:
            self._file(attempt, let_go, may_ask=began >= self._rests_until)
        except Exception as error:
            if clock.now() - began >= _SLOW:
                self._rests_until = clock.now() + _REST
            self.telemetry.info("not filed", id=attempt.row.id, error_class=type(error).__name__)

    def _file(self, attempt: Attempt, let_go: Callable[[], None], *, may_ask: bool) -> None:
        row, sent = attempt.row, attempt.body.as_sent()
        kind = sent.object.get("object") or sent.related_object.get("type")
        is_bare = is_thin(row.type) and kind in _WORTH_FETCHING
        needs_stripe = is_bare or kind in _GOES_BACK
        has_owners = attempt.owners.function is not None and bool(sent.object)
        if row.is_filed or row.object_id is None:
            return
        if sent.account and attempt.settled and attempt.settled.state is State.IGNORED:
            return  # a platform may hear of many sales that are none of its business
        self._link_to_subscription(attempt, sent)
        if not (needs_stripe or has_owners or row.related):
            return
        owner = attempt.owners.for_row(row.id)
        found, is_complete = _Filing(row.customer, owner, list(row.related)), False
        if kind in _GOES_BACK:
            found.relate(*_payments_changed(attempt))
        try:
            if has_owners or (needs_stripe and attempt.body.stripe.has_key):
                if not may_ask:
                    raise StripeUnavailableError("A look-up hung a moment ago.")
                let_go()
                if not self._copy(found, attempt, goes_back=kind in _GOES_BACK):
                    self._look_up(found, attempt, is_bare=is_bare)
                is_complete = True
        finally:
            self.links.add(row.object_id, found.related)
            if found != _Filing(row.customer, owner, list(row.related)):
                filed_under = None if found.owner is None else as_filed(found.owner)
                self.inbox.file(
                    row.id, found.customer, filed_under, found.related, is_complete=is_complete
                )

    def _link_to_subscription(self, attempt: Attempt, envelope: Envelope) -> None:
        """An invoice has about six events. Only the one that counts is worth a write."""
        subscription = subscription_of(envelope.object)
        if not subscription or envelope.object.get("object") != INVOICE_PAID.object:
            return
        row, outcomes = attempt.row, {each.outcome for each in attempt.records.values()}
        if outcomes - {Outcome.DUPLICATE} or (not outcomes and envelope.type == "invoice.paid"):
            self.links.add_invoice(subscription, str(row.object_id), row.received_at)

    def _copy(self, found: _Filing, attempt: Attempt, *, goes_back: bool) -> bool:
        """Take the filing of a twin's winner, or of an earlier event of this refund or dispute."""
        row = attempt.row
        winners = [each.winner for each in attempt.records.values() if each.winner]
        earlier = self.search.reader.summaries(winners)
        if goes_back and not any(each.is_filed for each in earlier):
            earlier = self.search.about([str(row.object_id)], Kind.EVENT)
        for other in earlier:
            # Under a key such as the customer, the winner can be another payment's event.
            is_same_payment = other.object_id in (row.object_id, *row.related) or (
                row.object_id in other.related
            )
            if is_same_payment and (other.is_filed or (other.owner and not goes_back)):
                found.copy_from(other)
                found.relate(
                    *(id for id in (other.object_id, *other.related) if id != row.object_id)
                )
                return True
        return False

    def _look_up(self, found: _Filing, attempt: Attempt, *, is_bare: bool) -> None:
        body, stripe = attempt.body, replace(attempt.body.stripe, timeout=_SECONDS)
        envelope = body.as_snapshot() if is_bare else body.as_sent()
        found.customer = found.customer or envelope.customer
        found.relate(*envelope.related)
        if is_bare:
            self._link_to_subscription(attempt, envelope)
        if envelope.object.get("object") in _GOES_BACK:
            self._look_up_purchase(found, Event(envelope, stripe, attempt.owners, body.answers))
        elif attempt.owners.function is not None and found.owner is None:
            # Most events are twins, or are taken by no operation. Those are not worth a request.
            if all(each.outcome is Outcome.DUPLICATE for each in attempt.records.values()):
                stripe = replace(stripe, api_key=lambda: None)
            with suppress(NoApiKeyError):
                found.owner = Event(envelope, stripe, attempt.owners, body.answers).owner

    def _look_up_purchase(self, found: _Filing, reversal: Event) -> None:
        """File a refund or a dispute under its purchase's customer and owner."""
        payment = reversal._payment
        found.relate(payment.intent_id, payment.id, id_of(payment.one_off_session))
        purchase = payment.one_off_session or payment.invoice  # read already, unlike the charge
        customer = id_of(purchase.get("customer")) if purchase else payment.customer
        found.customer = found.customer or customer
        if reversal._owners.function is not None and found.owner is None:
            rows = self.search.about(filter(None, [payment.id]), Kind.EVENT)
            asked = (each.owner for each in _purchases(reversal, payment))
            owners = chain((row.owner for row in rows), asked)
            found.owner = next((each for each in owners if each is not None), None)


def _payments_changed(attempt: Attempt) -> Iterator[str]:
    """The payments that a `grants` found, so that a failed look-up does not hide its change."""
    for record in attempt.records.values():
        if record.result and record.change is not None:
            yield json.loads(record.result)["payment"]


def _purchases(reversal: Event, payment: PaymentObjects) -> Iterator[Event]:
    """What was bought, as the events that `owner=` was written for."""
    if payment.session:
        yield reversal._about(CHECKOUT_PAID.types[0], payment.session)
    if payment.invoice:
        yield reversal._about(INVOICE_PAID.types[0], payment.invoice)
    if payment.intent:
        yield reversal._about(PAYMENT_SUCCEEDED.types[0], payment.intent)
