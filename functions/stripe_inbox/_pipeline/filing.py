"""Filing an event under its customer, its owner and its payment, where it does not name them.

This comes after the handlers, and after the queue has been told to go on. So a look-up that is slow
or fails costs only the filing, which the next attempt or a replay tries again.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from stripe_inbox._app.event import Event, Owner
from stripe_inbox._clients import purchases
from stripe_inbox._clients.log import Telemetry
from stripe_inbox._clients.stripe import StripeGateway
from stripe_inbox._core.clock import EPOCH
from stripe_inbox._core.envelope import PAYMENT_OBJECTS, Envelope, id_of
from stripe_inbox._core.event_types import is_thin
from stripe_inbox._core.facts import CHECKOUT_PAID, INVOICE_PAID, PAYMENT_SUCCEEDED
from stripe_inbox._inbox.items import change_in
from stripe_inbox._inbox.links import Links
from stripe_inbox._inbox.row import State, as_filed
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._pipeline.attempt import Attempt
from stripe_inbox._pipeline.thin import Body
from stripe_inbox.billing import Payment, payment
from stripe_inbox.errors import StripeUnavailableError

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


@dataclass
class Filer:
    inbox: Inbox
    links: Links
    stripe: StripeGateway
    telemetry: Telemetry
    _rests_until: datetime = EPOCH

    def file(self, attempt: Attempt, body: Body, let_go: Callable[[], None]) -> None:
        """`let_go` frees the queue's group. This never raises."""
        clock = self.inbox.dynamo.clock
        began = clock.now()
        try:
            self._file(attempt, body, let_go, may_ask=began >= self._rests_until)
        except Exception as error:
            if clock.now() - began >= _SLOW:
                self._rests_until = clock.now() + _REST
            self.telemetry.info("not filed", id=attempt.row.id, error_class=type(error).__name__)

    def _file(
        self, attempt: Attempt, body: Body, let_go: Callable[[], None], *, may_ask: bool
    ) -> None:
        row, sent = attempt.row, body.as_sent()
        kind = sent.object.get("object") or sent.related_object.get("type")
        is_bare = is_thin(row.type) and kind in _WORTH_FETCHING
        needs_stripe = is_bare or kind in _GOES_BACK
        has_owners = attempt.owners.function is not None and bool(sent.object)
        if row.is_filed or row.object_id is None or not (needs_stripe or has_owners or row.related):
            return
        if sent.account and attempt.settled and attempt.settled.state is State.IGNORED:
            return  # a platform may hear of many sales that are none of its business
        owner = attempt.owners.for_row(row.id)
        found, is_complete = _Filing(row.customer, owner, list(row.related)), False
        if kind in _GOES_BACK:
            found.relate(*_payments_in_results(attempt))
        try:
            if has_owners or (needs_stripe and self.stripe.has_key):
                if not may_ask:
                    raise StripeUnavailableError("A look-up hung a moment ago.")
                let_go()
                self._look_up(found, body.as_snapshot() if is_bare else sent, attempt)
                is_complete = True
        finally:
            self.links.add(row.object_id, found.related)
            if found != _Filing(row.customer, owner, list(row.related)):
                filed_under = None if found.owner is None else as_filed(found.owner)
                self.inbox.file(
                    row.id, found.customer, filed_under, found.related, is_complete=is_complete
                )

    def _look_up(self, found: _Filing, envelope: Envelope, attempt: Attempt) -> None:
        event = Event(envelope, replace(self.stripe, timeout=_SECONDS), attempt.owners)
        has_owners = attempt.owners.function is not None
        found.customer = found.customer or event.customer
        found.relate(*envelope.related)
        if event.object.get("object") in _GOES_BACK:
            paid = payment(event)
            found.customer = found.customer or paid.customer
            found.relate(paid.payment_intent, paid.invoice, paid.checkout_session)
            if has_owners and found.owner is None:
                owners = (each.owner for each in _purchases(event, paid))
                found.owner = next((each for each in owners if each is not None), None)
        elif has_owners:
            found.owner = event.owner if found.owner is None else found.owner
            if event.type in (*INVOICE_PAID.types, *CHECKOUT_PAID.types) and event.api.has_key:
                found.relate(*_charge_of(event))


def _payments_in_results(attempt: Attempt) -> Iterator[str]:
    """A `grants` has asked Stripe already, and what it took back must not hang on asking again."""
    for record in attempt.records.values():
        if record.result and change_in(record.result) is not None:
            yield json.loads(record.result)["payment"]


def _purchases(reversal: Event, paid: Payment) -> Iterator[Event]:
    """What was bought, as the events that `owner=` was written for."""
    ids = {
        CHECKOUT_PAID: paid.checkout_session,
        INVOICE_PAID: paid.invoice,
        PAYMENT_SUCCEEDED: paid.payment_intent,
    }
    for fact, object_id in ids.items():
        if object_id:
            found = purchases.fetch(reversal.api, fact.object, object_id)
            yield reversal._about(fact.types[0], found)


def _charge_of(purchase: Event) -> Iterator[str | None]:
    """A purchase does not name its charge, which is what the Dashboard and a receipt show."""
    intent = id_of(purchase.object.get("payment_intent"))
    if purchase.object.get("object") == INVOICE_PAID.object and INVOICE_PAID.amount(
        purchase.object
    ):
        intent = purchases.payment_intent_of(purchase.api, purchase.object)
    if intent:
        yield intent
        yield id_of(purchases.fetch(purchase.api, "payment_intent", intent).get("latest_charge"))
