"""Changing the past of a `grants`: the consumer's side of `backfill --adopt` and `--regrant`."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

from stripe_inbox._app.event import Event
from stripe_inbox._app.operation import Operation
from stripe_inbox._clients.stripe import Json
from stripe_inbox._core import facts
from stripe_inbox._core.envelope import id_of
from stripe_inbox._core.event_types import ADOPT_TYPE, CORRECTION_TYPES
from stripe_inbox._core.manifest import grants_family
from stripe_inbox._payments.corrections import CorrectionOrder, may_adopt
from stripe_inbox._payments.ledger import CreditNote, Ledger, Purchase, Reversal
from stripe_inbox._payments.linked_ledgers import Difference, LinkedLedgers
from stripe_inbox._payments.objects import INTENT, INVOICE
from stripe_inbox.billing import _stripe_money as money
from stripe_inbox.billing._attribution import payment_id
from stripe_inbox.billing._book import Bookkeeper, OpenBooks
from stripe_inbox.errors import Skip

_CREDIT_NOTE, _DISPUTE = facts.CREDIT_NOTE_ISSUED.object, facts.DISPUTE_LOST.object
_STANDING_STATUS = {"refund": "succeeded", _DISPUTE: "lost", _CREDIT_NOTE: "issued"}

_ReversalState = Reversal | CreditNote


@dataclass(frozen=True)
class CorrectingBookkeeper(Bookkeeper):
    reversals: Sequence[facts.Fact]  # the ways in which money goes back, or is undone, that count

    def revise(self, event: Event, op: Operation) -> Json:
        if event.type not in CORRECTION_TYPES:
            return super().revise(event, op)
        order = CorrectionOrder.in_event(event._envelope.document)
        purchase = _as_purchase_event(event, order)
        if purchase.object["object"] == INTENT and purchase._payment.invoice_id:
            raise Skip("This payment intent paid an invoice, which stands for it.")
        books, payment = self.open_books(op), payment_id(purchase)
        if event.type == ADOPT_TYPE:
            return {"payment": payment} | self._adopt(purchase, op, books, payment, order)
        return {"payment": payment} | self._regrant(purchase, op, books, payment)

    def _regrant(self, event: Event, op: Operation, books: OpenBooks, payment: str) -> Json:
        ledger = books.ledgers[payment]
        if (before := ledger.purchase) is None:
            raise Skip("Its ledger has no purchase to value again. Backfill or adopt it first.")
        if ledger.is_owner_erased:
            raise Skip("Its owner was erased, so its credits can no longer move.")
        purchase = self.value(
            event,
            self.session_of(event),
            books,
            lambda *credited: self.can_lose(event, op, books, *credited),
        )
        # Keep the stored value, which only the capture's own event could tell.
        purchase = purchase._replace(hold_refunded_until=before.hold_refunded_until)
        if purchase == before:
            raise Skip("Today's rules give it the same worth and owner.")
        ledger.purchase = purchase
        _learn_overpayment(event, ledger)
        return self.settle(event, op, books, "correction")

    def _adopt(
        self, event: Event, op: Operation, books: OpenBooks, payment: str, order: CorrectionOrder
    ) -> Json:
        session = self.session_of(event)
        # The keys are read first: a purchase that commits in between then shows in its ledger.
        commits = books.commits(payment, id_of(session)).values()
        ledger = books.ledgers[payment]
        if ledger.purchase:
            raise Skip("Its ledger has its purchase already.")
        if not may_adopt(
            has_key=any(not each.is_closed for each in commits),
            is_closed=any(each.is_closed for each in commits),
            is_named=order.is_named,
            is_before_cut_over=event.created < op._cut_over().timestamp(),
        ):
            raise Skip("Nothing shows that an earlier system granted it, so it is left alone.")

        # The earlier system took a proration off this payment, unless a ledger now stands for it.
        purchase = self.value(
            event, session, books, lambda invoice, lines: books.ledgers[invoice].has_any_line(lines)
        )
        states, settled = {}, {}
        for reversal in self._gone_back(event):
            object_id = reversal.object["id"]
            states[object_id] = _state_of(reversal)
            if earlier := self._as_settled(reversal, states[object_id], op, books, order):
                settled[object_id] = earlier
        _learn_overpayment(event, ledger)
        granted = _granted_earlier(books.ledgers, payment, purchase, settled)
        ledger.purchase, ledger.settled = purchase, tuple(sorted(settled))
        for object_id, state in states.items():
            ledger.note(object_id, state)
        return self.settle(event, op, books, "correction", less=granted)

    def _gone_back(self, purchase: Event) -> Iterator[Event]:
        """The payment's refunds, disputes and credit notes, as Stripe has them now."""
        objects = purchase._payment
        for path in dict.fromkeys(str(fact.path) for fact in self.reversals):
            links = [{INTENT: intent} for intent in objects.intent_ids]
            if path == facts.CREDIT_NOTE_ISSUED.path:
                links = [{INVOICE: objects.invoice_id}] if objects.invoice_id else []
            for found in (each for link in links for each in purchase.api.list(path, **link)):
                holding = (f for f in self.reversals if f.path == path and f.holds(found))
                if fact := next(holding, None):
                    yield purchase._about(fact.types[0], found)

    def _as_settled(
        self,
        event: Event,
        state: _ReversalState,
        op: Operation,
        books: OpenBooks,
        order: CorrectionOrder,
    ) -> _ReversalState | None:
        """The state in which an earlier system or a person left this reversal, if one did."""
        found, names = event.object, (self.name, *self.formerly)
        ids = [found["id"], *(state.refunds if isinstance(state, CreditNote) else ())]
        # Where an event committed such a key, it only noted the reversal for when a purchase came.
        of_reversals = books.commits(*ids, names=[grants_family(name)[1] for name in names])
        has_key = books.keys(*ids) or any(not each.event_id for each in of_reversals.values())
        is_closed = op._is_closed(ids, [part for name in names for part in grants_family(name)])
        has_turned = found["id"] in order.turned
        # A dispute says when it was opened, and not when it was lost.
        is_dated = not (has_turned and found["object"] == _DISPUTE)
        is_earlier = is_dated and found["created"] < op._cut_over().timestamp()
        if not (has_key or is_closed or is_earlier):
            return None
        if has_turned and not is_closed:
            standing = found | {"status": _STANDING_STATUS[found["object"]]}
            return _state_of(event._about(event.type, standing))
        return state


def _as_purchase_event(event: Event, order: CorrectionOrder) -> Event:
    """The event that `worth=` and `owner=` were written for."""
    [fact] = [each for each in facts.PURCHASES if each.object == event.object["object"]]
    envelope = replace(event._envelope, type=fact.types[0], read_at=order.read_at)
    return Event(envelope, event.api, event._owners, event._reads.answers)


def _state_of(reversal: Event) -> _ReversalState:
    if reversal.object["object"] == _CREDIT_NOTE:
        return money.credit_note_of(reversal)
    return money.reversal_of(reversal, reversal._payment.invoices_paid)


def _learn_overpayment(purchase: Event, ledger: Ledger) -> None:
    if purchase.object["object"] == INVOICE:
        ledger.overpaid = max(ledger.overpaid, money.overpaid(purchase.object))


def _granted_earlier(
    ledgers: LinkedLedgers, payment: str, purchase: Purchase, settled: Mapping[str, _ReversalState]
) -> list[Difference]:
    """What the earlier system moved for this payment: its purchase, less its settled reversals.

    It is worked out on copies of the linked ledgers, without the reversals that the earlier system
    never saw. So it does not matter which of several linked payments is adopted first.
    """
    earlier = LinkedLedgers(lambda each: deepcopy(ledgers[each]))
    waiting = [payment, *filter(None, (line.credited_payment for line in purchase.lines))]
    seen = set()
    while waiting:
        if (each := waiting.pop()) not in seen:
            seen.add(each)
            earlier[each].forget_unsettled()
            waiting += [*earlier[each].cross_entries, *earlier[each].credited_payments]
    earlier.settle()

    ledger = earlier[payment]
    for other in list(ledger.cross_entries):
        bought = earlier[other].purchase
        lines = bought.lines if bought else ()
        if not any(line.worth for line in lines if line.credited_payment == payment):
            del ledger.cross_entries[other]  # it left its prorations for this ledger to take
    ledger.purchase = purchase
    for object_id, state in settled.items():
        ledger.note(object_id, state)
    return earlier.settle()
