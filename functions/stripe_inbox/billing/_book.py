"""The handlers of a `grants`: note an event in its payment's ledger, and apply the difference."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from stripe_inbox._app.event import Event
from stripe_inbox._app.operation import Operation, claim_of
from stripe_inbox._app.user_code import call
from stripe_inbox._clients.stripe import Json
from stripe_inbox._core import facts
from stripe_inbox._core.envelope import id_of, objects_in
from stripe_inbox._keys import Commit
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._payments.corrections import AWAITS_ADOPTION, BRINGS_PURCHASES
from stripe_inbox._payments.ledger import CreditNote, Ledger, Purchase, Reversal, Valued
from stripe_inbox._payments.ledger_format import LEDGER_FORMAT, StoredLedgers, state_name
from stripe_inbox._payments.linked_ledgers import Difference, LinkedLedgers
from stripe_inbox._payments.objects import INTENT, INVOICE, SESSION, PaymentObjects
from stripe_inbox._payments.shares import shares_of
from stripe_inbox._payments.statement import IN_RESULT, statements_of
from stripe_inbox.billing import _stripe_money as money
from stripe_inbox.billing._attribution import as_purchase, owner_of, payment_id
from stripe_inbox.billing._change import Change, Reason, lot_of
from stripe_inbox.billing._price_memory import PriceMemory
from stripe_inbox.errors import ObjectDeletedError, Reject, Skip

NOT_OUR_SALE = "This is a connected account's. To grant for those, pass connected=True."
# How many credited invoices one attempt may look up at Stripe. Each costs two requests, and an
# attempt that outlasts its share of Stripe's limit starts over.
_MOST_LOOKED_UP = 50


class OpenBooks:
    """The keys and ledgers of one `grants`, as one run of a handler reads and writes them.

    The run's key commits only if every ledger that it opened is still as it was read.
    """

    def __init__(self, op: Operation, names: Sequence[str]) -> None:
        self._claim, self._names = claim_of(op), names
        self._stored: dict[str, tuple[StoredLedgers, str]] = {}
        self._commits: dict[str, Commit | None] = {}  # by key
        self.ledgers = LinkedLedgers(self._load)
        self.prices = PriceMemory(self._claim, names)
        self.looked_up: set[str] = set()  # the credited invoices that only Stripe could tell of

    def keys(self, *ids: str | None) -> set[tuple[str, str]]:
        """Return each `(operation name, id)` that is a committed key, under any of our names."""
        return set(self.commits(*ids))

    def commits(self, *ids: str | None, names: Sequence[str] = ()) -> dict[tuple[str, str], Commit]:
        """Like `keys`, but with each key's commit. `names` replaces the names to look under."""
        keys = {
            OperationKey.of(name, each).id: (name, each)
            for name in names or self._names
            for each in filter(None, ids)
        }
        if unread := [each for each in keys if each not in self._commits]:
            self._commits |= dict.fromkeys(unread) | self._claim.commits(unread)
        return {key: found for key_id, key in keys.items() if (found := self._commits[key_id])}

    def name_of(self, payment: str) -> str:
        return self._stored[payment][0].name_among(self._names)

    def save(self) -> dict[str, Ledger]:
        """Store the ledgers that have changed, and return them."""
        changed = {}
        for payment, (stored, as_read) in self._stored.items():
            if stored.dump() != as_read:
                changed[payment] = self.ledgers[payment]
                changed[payment].revision += 1
                self._claim.write_state(state_name(payment), stored.dump(), LEDGER_FORMAT)
        return changed

    def _load(self, payment: str) -> Ledger:
        stored = StoredLedgers.load(self._claim.read_state(state_name(payment), LEDGER_FORMAT))
        self._stored[payment] = stored, stored.dump()
        return stored.ledger_of(self._names)


@dataclass(frozen=True)
class Bookkeeper:
    """The three handlers of one `grants`: `purchase`, `reverse` and `revise`.

    Each notes its event in the payment's ledger, then calls `move`, the user's function, with the
    difference.
    """

    name: str
    worth: Callable[[Event], int]
    move: Callable[[Change, Operation], Any]
    formerly: Sequence[str]
    connected: bool
    intents: bool
    has_owners: bool

    def purchase(self, event: Event, op: Operation) -> Json:
        """Grant for a paid invoice or session, or a payment intent."""
        self.require_own_sale(event)
        books = self.open_books(op)
        paid_as, session = payment_id(event), self.session_of(event)
        earlier = books.keys(paid_as, id_of(session)) - {(self.name, paid_as)}
        ledger = books.ledgers[paid_as]
        if ledger.purchase:
            return {"already_granted_by": books.name_of(paid_as)}
        if earlier := earlier or self._replace_bare_intents(event, books, ledger):
            if ledger.standing:  # Money went back before the earlier system's key was imported.
                raise self._needs_a_person(paid_as)
            return {"already_granted_by": min(earlier)[0]}

        purchase = ledger.purchase = self.value(
            event, session, books, lambda *credited: self.can_lose(event, op, books, *credited)
        )
        change = self.settle(event, op, books, "purchase")
        return {"payment": paid_as, "worth": shares_of(paid_as, Ledger(purchase)).held} | change

    def reverse(self, event: Event, op: Operation) -> Json:
        """Note the latest state of a refund, a dispute or a credit note."""
        self.require_own_sale(event)
        books, objects = self.open_books(op), event._payment
        state: Reversal | CreditNote
        if event.object["object"] == facts.CREDIT_NOTE_ISSUED.object:
            payments, state = [str(objects.invoice_id)], money.credit_note_of(event)
        else:
            payments = self._payments_behind(objects, books)
            state = money.reversal_of(event, objects.invoices_paid if payments[1:] else {})
        for payment in payments:
            self._require_booked(event, op, books, objects, payment, state)
            books.ledgers[payment].note(event.object["id"], state)
            _learn_from_invoice(event, objects, payment, books.ledgers[payment])
        return {"payment": payments[0]} | self.settle(event, op, books, _reason(event, state))

    def revise(self, event: Event, op: Operation) -> Json:
        """Note that a reversal was undone or has changed, or that an invoice was overpaid."""
        if event.type not in facts.INVOICE_OVERPAID.types:
            return self.reverse(event, op)
        self.require_own_sale(event)
        books, payment = self.open_books(op), event.object["id"]
        ledger = books.ledgers[payment]
        ledger.overpaid = max(ledger.overpaid, money.overpaid(event.object))
        return {"payment": payment} | self.settle(event, op, books, "correction")

    def require_own_sale(self, event: Event) -> None:
        if event.account and not self.connected:
            raise Skip(NOT_OUR_SALE)

    def open_books(self, op: Operation) -> OpenBooks:
        return OpenBooks(op, (self.name, *self.formerly))

    def value(
        self, event: Event, session: Json | None, books: OpenBooks, can_lose: money.CanLose
    ) -> Purchase:
        """What the event's purchase is worth by today's rules, and whose it is."""
        bought, intent = as_purchase(event, session), self._intent_with_hold(event)
        purchase = money.purchase_of(bought, self.worth, can_lose, books.prices)
        if intent:
            purchase = money.with_hold(purchase, intent, event)
        if any(line.worth for line in purchase.lines):
            purchase = purchase._replace(owner=owner_of(event, session))
        return purchase

    def settle(
        self,
        event: Event,
        op: Operation,
        books: OpenBooks,
        reason: Reason,
        less: Sequence[Difference] = (),
    ) -> Json:
        """Store the ledgers, and call the user's function once for each owner whose lots move."""
        differences = books.ledgers.settle(less)
        _require_no_erased_owner(books.ledgers, differences)
        for payment, ledger in reversed(books.ledgers.opened.items()):
            if ledger.purchase and ledger.purchase.owner is not None:
                event._note_payer(ledger.purchase.owner)
                if ledger.mixes_currencies:
                    raise Reject(
                        f"Money of {payment} went back in another currency, so its share is not "
                        "known. Put its credits right by hand, then close this event."
                    )
        statements = statements_of(books.save())
        for each in differences:
            lots = tuple(
                lot_of(books.name_of(payment), payment, part, each.owner, amount)
                for (payment, part), amount in each.lots.items()
            )
            call(self.move, Change(each.owner, each.amount, each.payment, reason, event, lots), op)
        return {"change": sum(each.amount for each in differences), IN_RESULT: statements}

    def _payments_behind(self, objects: PaymentObjects, books: OpenBooks) -> list[str]:
        """The payments that a refund or a dispute is of. One intent can pay several invoices."""
        if objects.one_off_session:
            return [str(objects.id)]
        intent = objects.intent_id if self.intents else None
        if intent and (objects.id is None or books.ledgers[intent].has_worth):
            return [intent]
        if objects.id is None:
            raise Skip("This payment had neither an invoice nor a Checkout session.")
        return list(objects.invoices_paid) or [objects.id]

    def _require_booked(
        self,
        event: Event,
        op: Operation,
        books: OpenBooks,
        objects: PaymentObjects,
        payment: str,
        state: Reversal | CreditNote,
    ) -> None:
        """Stop if an earlier system dealt with this payment, or with this money that went back."""
        own_ids = {event.object["id"], *(state.refunds if isinstance(state, CreditNote) else ())}
        # The keys are read first: a purchase that commits in between then shows in its ledger.
        keyed = {each for _, each in books.keys(payment, *sorted(own_ids))}
        has_purchase = books.ledgers[payment].purchase is not None
        if event.object["id"] in books.ledgers[payment].settled:
            return  # the ledger has it since its adoption, and can follow it from there
        is_undone = state.is_void if isinstance(state, CreditNote) else state.is_undone
        if keyed & own_ids and not is_undone:
            raise Skip(f"This was taken back before {self.name!r} kept its books.")
        if has_purchase and keyed & own_ids:
            raise Reject(
                f"{event.object['id']} was settled outside the ledger of {payment}, and has been "
                "undone since. Give back by hand what was taken for it, then close this event."
            )
        if not has_purchase and (
            keyed
            or _is_session_keyed(books, objects)
            or self._is_history(event, op, books, objects, payment)
        ):
            raise self._needs_a_person(payment)

    def _is_history(
        self, event: Event, op: Operation, books: OpenBooks, objects: PaymentObjects, payment: str
    ) -> bool:
        """Whether the purchase has worth but predates the cut-over, so no event will grant it."""
        found = None
        if facts.kind_of(payment) != INVOICE:
            found = objects.one_off_session or objects.intent
        else:
            with suppress(ObjectDeletedError):
                found = event._reads.fetch(INVOICE, payment)
        kinds = (each for each in facts.PURCHASES if found and each.object == found.get("object"))
        if not (found and (fact := next(kinds, None)) and fact.holds(found)):
            return False
        since, until = event._envelope.document.get(BRINGS_PURCHASES) or (0, 0)
        if since <= fact.time(found) < until or fact.time(found) >= op._cut_over().timestamp():
            return False
        bought = as_purchase(event._about(fact.types[0], found), objects.one_off_session)
        try:
            purchase = money.purchase_of(bought, self.worth, lambda *_: False, books.prices)
            return Ledger(purchase).has_worth
        except Skip:
            return False
        except Reject:  # such as for a price that is no longer in the table
            return True

    def can_lose(
        self, event: Event, op: Operation, books: OpenBooks, invoice_id: str, lines: Sequence[str]
    ) -> bool:
        """Whether a proration can be taken from the payment that it credits, once that is paid.

        It cannot if an earlier system granted that payment, since nothing here knows its lines.
        """
        has_key = bool(books.keys(invoice_id))  # before its ledger, as in `_require_booked`
        if books.ledgers[invoice_id].purchase:
            return books.ledgers[invoice_id].has_any_line(lines)
        if has_key:
            return False
        books.looked_up.add(invoice_id)
        if len(books.looked_up) > _MOST_LOOKED_UP:
            raise Reject(
                f"This credits unused time of over {_MOST_LOOKED_UP} invoices that {self.name!r} "
                "has no record of, which is too many to ask Stripe about. Backfill those that are "
                "owed, import the keys of those that an earlier system granted, and replay this."
            )
        with suppress(ObjectDeletedError):
            invoice = event._reads.fetch(INVOICE, invoice_id)
            listed = {id_of(line) for line in objects_in(invoice.get("lines"))}
            if listed and listed.isdisjoint(lines) and not invoice["lines"].get("has_more"):
                return False
            if facts.INVOICE_PAID.holds(invoice):
                is_ours = facts.INVOICE_PAID.time(invoice) >= op._cut_over().timestamp()
                return is_ours and not _is_session_keyed(
                    books, PaymentObjects(event._reads, invoice)
                )
        return True

    def session_of(self, purchase: Event) -> Json | None:
        """The purchase's session, which may hold its owner, or the key of an earlier grant."""
        found = purchase.object
        # With no API key, only what is sure to need the session waits for one.
        names_the_owner = self.has_owners and not facts.subscription_of(found)
        is_needed = found["object"] != INVOICE or self.formerly or names_the_owner
        return purchase._payment.session if is_needed or purchase.api.has_key else None

    def _intent_with_hold(self, event: Event) -> Json | None:
        """The payment intent of a purchase that may have been captured only in part."""
        if not self.intents or event.object["object"] not in (SESSION, INTENT):
            return None
        intent = event._payment.intent
        if intent and intent.get("status") in ("requires_capture", "canceled"):
            raise Skip("Its money is only held. It is granted when that is captured.")
        return intent

    def _replace_bare_intents(
        self, event: Event, books: OpenBooks, ledger: Ledger
    ) -> set[tuple[str, str]]:
        """Let an invoice take the place of its payment intents, which may have been bare before.

        Returns the keys of those that an earlier system granted, whose worth is not known.
        """
        found = event.object
        if not self.intents or found["object"] != INVOICE:
            return set()
        is_sent = found.get("collection_method") == "send_invoice"
        is_charged = facts.subscription_of(found) and not is_sent
        if is_charged and found.get("billing_reason") != "subscription_create":
            return set()  # Stripe made its intent for it, so a renewal asks nothing
        earlier = set()
        for intent in event._payment.intent_ids:
            keys = set() if is_charged else books.keys(intent)
            if keys and books.ledgers[intent].purchase is None:
                earlier |= keys
            else:
                ledger.replace(books.ledgers[intent])
        return earlier

    def _needs_a_person(self, paid_as: str) -> Reject:
        return Reject(
            f"{paid_as} is from before {self.name!r} {AWAITS_ADOPTION}, or was closed by a person, "
            "so what it was worth is not known. If it was granted, run `stripe-inbox backfill "
            f"--operation {self.name} --adopt {paid_as}`, which also finishes this event. If it "
            "never was, close this event."
        )


def _require_no_erased_owner(ledgers: LinkedLedgers, others: Sequence[Difference]) -> None:
    """Reject the event if it would move credits of an owner who was erased.

    A ledger held nothing when its owner was erased, so whatever it holds now is nobody's.
    """
    owed = [
        f"{_signed(lots.values())} for {payment}"
        for payment, ledger in ledgers.opened.items()
        if ledger.is_owner_erased and (lots := shares_of(payment, ledger).lots)
    ]
    if owed:
        besides = "".join(f" It also moves {each.amount:+,} for {each.payment}." for each in others)
        raise Reject(
            f"This moves credits whose owner was erased: {', '.join(owed)}.{besides} Nothing was "
            "applied. Find the buyer in Stripe, and put their credits right by hand or refund "
            "them, then close this event. Do the same if that money goes back again."
        )


def _signed(lots: Collection[int]) -> str:
    """Their sum, or each of them if they cancel out."""
    return f"{sum(lots):+,}" if sum(lots) else " and ".join(f"{each:+,}" for each in lots)


def _is_session_keyed(books: OpenBooks, objects: PaymentObjects) -> bool:
    """Whether an earlier operation granted this invoice under its Checkout session's id."""
    session = id_of(objects.session)
    return session != objects.id and bool(books.keys(session))


def _learn_from_invoice(
    event: Event, objects: PaymentObjects, payment: str, ledger: Ledger
) -> None:
    """Note what only today's invoice says of money that goes back."""
    purchase = ledger.purchase
    if event.object["object"] == facts.CREDIT_NOTE_ISSUED.object:
        # Its share is of the total, and version 0.2.0 stored only the part that was charged.
        if purchase and purchase.valued is Valued.BY_0_2_0 and objects.invoice:
            ledger.purchase = purchase._replace(price=money.price_owed(objects.invoice))
    elif facts.kind_of(payment) == INVOICE and not objects.one_off_session:
        with suppress(ObjectDeletedError):
            invoice = event._reads.fetch(INVOICE, payment)
            ledger.overpaid = max(ledger.overpaid, money.overpaid(invoice))


def _reason(event: Event, state: Reversal | CreditNote) -> Reason:
    if isinstance(state, CreditNote):
        return "credit_note"
    if event.object["object"] == facts.REFUND_SUCCEEDED.object:
        return "refund_failed" if state.is_undone else "refund"
    return "dispute_won" if state.is_undone else "dispute"
