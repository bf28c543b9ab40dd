"""Credits that follow the money: through upgrades, refunds and disputes, in any order."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

from stripe_inbox._app.app import App, require_function
from stripe_inbox._app.event import Event, Owner
from stripe_inbox._app.operation import Operation, claim_of
from stripe_inbox._app.trigger import Trigger, object_id
from stripe_inbox._app.user_code import call
from stripe_inbox._clients import purchases
from stripe_inbox._clients.stripe import Json
from stripe_inbox._core import facts
from stripe_inbox._core.clock import DEFAULT_RETRY_FOR
from stripe_inbox._core.envelope import dig, id_of
from stripe_inbox._core.settings import grants_family
from stripe_inbox._keys import Commit, Store
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox.billing._ledger import Ledger, Purchase, Reversal
from stripe_inbox.billing._lookups import payment
from stripe_inbox.billing._triggers import checkout_paid, invoice_paid
from stripe_inbox.errors import (
    ConfigurationError,
    ObjectDeletedError,
    Reject,
    RetryLater,
    Skip,
    StaleReadError,
)

_BASIL = "2025-03-31"
_REVERSALS = (facts.REFUND_SUCCEEDED, facts.DISPUTE_LOST)
_REVISIONS = (facts.REFUND_FAILED, facts.DISPUTE_LOST, facts.DISPUTE_WON)
_HAS_A_LEDGER = "ledger_of"  # in a purchase's result; a key without it came from elsewhere


@dataclass(frozen=True)
class Change:
    """By how much one owner's credits move, because of one payment."""

    owner: Owner = field(repr=False)
    amount: int
    """Negative to take back."""
    payment: str
    """The invoice's id, or the Checkout session's where it has no invoice."""
    reason: str
    """`purchase`, `refund`, `refund_failed`, `dispute` or `dispute_won`."""
    event: Event


Move = TypeVar("Move", bound=Callable[[Change, Operation], Any])


def grants(
    app: App,
    name: str,
    *,
    worth: Callable[[Event], int],
    store: Store | None = None,
    formerly: str | Sequence[str] = (),
    connected: bool = False,
    retry_for: timedelta = DEFAULT_RETRY_FOR,
) -> Callable[[Move], Move]:
    """Register the function that moves an owner's credits by a `Change`, in the key's transaction.

    `formerly` names the operations that this replaces: what they granted is not granted again.
    """
    require_function(f"worth= of {name!r}", worth, "event")
    replaced = [formerly] if isinstance(formerly, str) else list(formerly)

    def register(move: Move) -> Move:
        require_function(f"The function of {name!r}", move, "change", "op")
        book = _Book(name, worth, move, replaced, connected, app.owner is not None)
        purchase, reversal, revision = grants_family(name)
        options: dict[str, Any] = {"store": store, "retry_for": retry_for}
        app.operation(purchase, on=_purchases(), fulfils=True, **options)(book.purchase)
        app.operation(reversal, on=_any_of(_REVERSALS), fulfils=True, **options)(book.reverse)
        # A refund can fail after it has succeeded, and a dispute can turn more than once.
        app.operation(revision, on=_any_of(_REVISIONS), key=_state_key, **options)(book.reverse)
        for old in replaced:
            for each in grants_family(old):
                app.retire(each)
        app.grants[name] = replaced
        return move

    return register


@dataclass(frozen=True)
class _Book:
    name: str
    worth: Callable[[Event], int]
    move: Callable[[Change, Operation], Any]
    formerly: Sequence[str]
    connected: bool
    has_owners: bool

    def purchase(self, event: Event, op: Operation) -> Json:
        self._require_own_sale(event)
        found, payment_id = event.object, _payment_id(event)
        is_invoice = found.get("object") != "checkout.session"
        session = self._session_of(event) if is_invoice else found
        earlier = self._earlier(op, [payment_id, *([session["id"]] if session else [])])
        earlier.pop((self.name, payment_id), None)  # this very key
        if earlier:
            return {"already_granted_by": min(earlier)[0]}

        worth = call(self.worth, event)
        if type(worth) is not int:
            raise ConfigurationError(
                f"worth= of {self.name!r} returned a {type(worth).__name__}. Return an integer."
            )
        owner = _owner(event, session if is_invoice else None) if worth else None
        paid = (facts.INVOICE_PAID if is_invoice else facts.CHECKOUT_PAID).amount(found)
        ledger = Ledger.load(claim_of(op).read_state(f"{self.name}#{payment_id}"))
        ledger.purchase = Purchase(worth, paid, found.get("currency"), owner)
        amount = self._settle(event, op, self.name, payment_id, ledger, 0, "purchase")
        return {_HAS_A_LEDGER: payment_id, "worth": worth, "change": amount}

    def reverse(self, event: Event, op: Operation) -> Json:
        self._require_own_sale(event)
        payment_id, session_id = _payment_behind(event)
        book, ledger = self._ledger(event, op, payment_id, session_id)
        found, before = event.object, ledger.held
        is_refund = found.get("object") == "refund"
        is_undone = found["status"] not in ("succeeded", "lost")
        amount, currency = int(found["amount"]), found.get("currency")
        state = Reversal(is_refund and is_undone, event.created, is_undone, amount, currency)
        ledger.note(found["id"], state)
        reasons = ("refund", "refund_failed") if is_refund else ("dispute", "dispute_won")
        change = self._settle(event, op, book, payment_id, ledger, before, reasons[is_undone])
        return {"payment": payment_id, "change": change}

    def _settle(
        self,
        event: Event,
        op: Operation,
        book: str,
        payment_id: str,
        ledger: Ledger,
        before: int,
        reason: str,
    ) -> int:
        claim_of(op).write_state(f"{book}#{payment_id}", ledger.dump())
        if ledger.purchase is None or ledger.purchase.owner is None:
            return 0
        if any(each.currency != ledger.purchase.currency for each in ledger.standing):
            raise Reject(f"{payment_id} went back in another currency. Settle it by hand.")
        if amount := ledger.held - before:
            call(self.move, Change(ledger.purchase.owner, amount, payment_id, reason, event), op)
        return amount

    def _ledger(
        self, event: Event, op: Operation, payment_id: str, session_id: str | None
    ) -> tuple[str, Ledger]:
        """The payment's ledger, and whose it is: ours, or that of a `grants` which we replace."""
        ledger = Ledger.load(claim_of(op).read_state(f"{self.name}#{payment_id}"))
        if ledger.purchase:
            return self.name, ledger
        earlier = self._earlier(op, [payment_id, *filter(None, [session_id])])
        if not earlier:
            return self.name, ledger  # the purchase may yet come, and will find this
        for (name, _), commit in earlier.items():
            if _has_a_ledger(commit) and name == self.name:
                raise StaleReadError("The purchase committed just now.")
            if _has_a_ledger(commit):
                return name, Ledger.load(claim_of(op).read_state(f"{name}#{payment_id}"))

        was_taken_back = any(
            name != self.name for name, _ in self._earlier(op, [event.object["id"]])
        )
        if was_taken_back == (event.object["status"] in ("succeeded", "lost")):
            raise Skip(f"{payment_id} was granted before {self.name!r}, and nothing has changed.")
        raise Reject(
            f"{payment_id} was granted before {self.name!r} kept its books, so what it was worth "
            "is not known. Put its credits right by hand, then close this event."
        )

    def _earlier(self, op: Operation, ids: Sequence[str]) -> dict[tuple[str, str], Commit]:
        """The keys of these objects, by operation and id, under our name or one that we replace."""
        names = (self.name, *self.formerly)
        keys = {OperationKey.of(name, each).id: (name, each) for name in names for each in ids}
        return {keys[key_id]: each for key_id, each in claim_of(op).commits(list(keys)).items()}

    def _session_of(self, invoice_paid: Event) -> Json | None:
        """An invoice's session may hold the owner, or the key of an earlier grant."""
        invoice = invoice_paid.object
        if (
            facts.subscription_of(invoice)
            and invoice.get("billing_reason") != "subscription_create"
        ):
            return None
        if self.has_owners or self.formerly or invoice_paid.api.has_key:
            return purchases.session_of_invoice(invoice_paid.api, invoice)
        return None

    def _require_own_sale(self, event: Event) -> None:
        if event.account and not self.connected:
            raise Skip("This is a connected account's. To grant for those, pass connected=True.")


def _has_a_ledger(commit: Commit) -> bool:
    result = json.loads(commit.result or "null")
    return isinstance(result, dict) and _HAS_A_LEDGER in result


def _owner(event: Event, session: Json | None) -> Owner:
    """A session's owner goes first, but a subscription's invoices all answer for themselves."""
    sources = [event]
    if session:
        place = 1 if facts.subscription_of(event.object) else 0
        sources.insert(place, event._about(facts.CHECKOUT_PAID.types[0], session))
    for source in sources:
        if (owner := source.owner) is not None:
            return owner
    raise Reject(
        "Nobody is known to own this payment. Create sessions with client_reference_id or a "
        "customer, and see App(owner=). Then replay this event, or grant by hand and close it."
    )


def _payment_id(event: Event) -> str:
    found = event.object
    return (
        _invoice_or_session(event, found)
        if found.get("object") == "checkout.session"
        else str(found["id"])
    )


def _invoice_or_session(event: Event, session: Json) -> str:
    """A session that has an invoice is one payment, under the invoice's id."""
    if dig(session, "invoice_creation", "enabled") and not session.get("invoice"):
        session = purchases.fetch(event.api, "checkout.session", session["id"])
        if not session.get("invoice"):
            raise RetryLater(10, "Stripe has yet to make the session's invoice")
    return id_of(session.get("invoice")) or str(session["id"])


def _payment_behind(event: Event) -> tuple[str, str | None]:
    """The payment that a refund or a dispute is of, and its Checkout session."""
    links = payment(event)
    intent = links.payment_intent
    if intent and (session := purchases.session_with(event.api, payment_intent=intent)):
        return _invoice_or_session(event, session), session["id"]
    invoice = purchases.invoice_paid_by(event.api, intent) if intent else None
    if invoice is None and not (intent and (event.api_version or "") >= _BASIL):
        invoice = links.invoice  # the charge names it
    if invoice is None:
        raise Skip("This payment had neither an invoice nor a Checkout session.")
    with suppress(ObjectDeletedError):
        found = purchases.fetch(event.api, "invoice", invoice)
        if facts.subscription_of(found):  # its first invoice may have been granted by its session
            return invoice, id_of(purchases.session_of_invoice(event.api, found))
    return invoice, None


def _purchases() -> Trigger:
    invoices, sessions = invoice_paid(), checkout_paid(mode="payment")
    return Trigger(
        invoices.types + sessions.types,
        lambda event: (invoices if event.type in invoices.types else sessions).when(event),
        _payment_id,
        invoices.facts + sessions.facts,
    )


def _any_of(wanted: tuple[facts.Fact, ...]) -> Trigger:
    types = tuple(dict.fromkeys(each for fact in wanted for each in fact.types))

    def holds(event: Event) -> bool:
        return any(event.type in fact.types and fact.holds(event.object) for fact in wanted)

    return Trigger(types, holds, object_id, wanted)


def _state_key(event: Event) -> tuple[str, str, int]:
    return event.object["id"], event.object["status"], event.created
