"""Credits that follow the money: through upgrades, refunds and disputes, in any order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

from stripe_inbox._app.app import App, require_function
from stripe_inbox._app.event import Event, Owner
from stripe_inbox._app.operation import Operation, claim_of
from stripe_inbox._app.trigger import Trigger, object_id
from stripe_inbox._app.user_code import call
from stripe_inbox._clients.stripe import Json
from stripe_inbox._core import facts
from stripe_inbox._core.clock import DEFAULT_RETRY_FOR
from stripe_inbox._core.envelope import id_of
from stripe_inbox._core.manifest import grants_family
from stripe_inbox._keys import Store
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._payments.ledger import Ledger, Purchase, Record, Reversal
from stripe_inbox.billing._attribution import (
    as_purchase,
    is_session,
    owner_of,
    payment_id,
)
from stripe_inbox.billing._triggers import checkout_paid, invoice_paid
from stripe_inbox.errors import ConfigurationError, Reject, Skip

_REVERSALS = (facts.REFUND_SUCCEEDED, facts.DISPUTE_LOST)
_REVISIONS = (facts.REFUND_FAILED, facts.DISPUTE_LOST, facts.DISPUTE_WON)
_STATE = "payment#"
NOT_OUR_SALE = "This is a connected account's. To grant for those, pass connected=True."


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
    given = [formerly] if isinstance(formerly, str) else formerly
    if not isinstance(given, list | tuple | set):
        raise ConfigurationError(f"formerly= of {name!r} takes an operation's name, or a list.")
    replaced = [old for old in given if old != name]  # its own keys always count

    def register(move: Move) -> Move:
        require_function(f"The function of {name!r}", move, "change", "op")
        keys_in = store if isinstance(store, Store) else app.store
        adopted = keys_in.adopt(f"The function of {name!r}", move)
        book = _Book(name, worth, adopted, replaced, connected, app.owner is not None)
        purchase, reversal, revision = grants_family(name)
        options: dict[str, Any] = {"store": store, "retry_for": retry_for}
        app.operation(purchase, on=_purchases(), fulfils=True, **options)(book.purchase)
        app.operation(reversal, on=_any_of(_REVERSALS), fulfils=True, **options)(book.reverse)
        # A refund can fail after it has succeeded, and a dispute can turn more than once.
        app.operation(revision, on=_any_of(_REVISIONS), key=_state_key, **options)(book.reverse)
        app.group_grants(name, replaced)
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
        paid_as, session = payment_id(event), self._session_of(event)
        earlier = self._keys(op, paid_as, id_of(session)) - {(self.name, paid_as)}
        record, ledger = self._open(op, paid_as)
        if ledger.purchase:
            return {"already_granted_by": record.name_among(self._names)}
        if earlier:
            if ledger.standing:  # it went back before the earlier key was there to be found
                raise self._needs_a_person(paid_as)
            return {"already_granted_by": min(earlier)[0]}

        purchase = as_purchase(event, session)
        worth, found = call(self.worth, purchase), purchase.object
        if type(worth) is not int:
            raise ConfigurationError(
                f"worth= of {self.name!r} returned a {type(worth).__name__}. Return an integer."
            )
        paid = (facts.CHECKOUT_PAID if is_session(found) else facts.INVOICE_PAID).amount(found)
        owner = owner_of(event, session) if worth else None
        ledger.purchase = Purchase(worth, paid, found.get("currency"), owner)
        claim_of(op).write_state(_STATE + paid_as, record.dump())
        change = self._settle(event, op, paid_as, ledger, 0, "purchase")
        return {"payment": paid_as, "worth": worth, "change": change}

    def reverse(self, event: Event, op: Operation) -> Json:
        self._require_own_sale(event)
        found = event.object
        is_refund = found.get("object") == "refund"
        is_undone = found["status"] not in ("succeeded", "lost")
        payment = event._payment
        if (paid_as := payment.id) is None:
            raise Skip("This payment had neither an invoice nor a Checkout session.")
        session = id_of(payment.session)  # an earlier operation may have granted under its id
        # The keys are read first: a purchase that commits in between then shows in its ledger.
        keyed = {each for _, each in self._keys(op, paid_as, session, found["id"])}
        record, ledger = self._open(op, paid_as)
        if found["id"] in keyed and not is_undone:
            raise Skip(f"This was taken back before {self.name!r} kept its books.")
        if found["id"] in keyed or (keyed and not ledger.purchase):
            raise self._needs_a_person(paid_as)

        before, amount, currency = ledger.held, int(found["amount"]), found.get("currency")
        state = Reversal(is_refund and is_undone, event._as_of, is_undone, amount, currency)
        ledger.note(found["id"], state)
        claim_of(op).write_state(_STATE + paid_as, record.dump())
        reasons = ("refund", "refund_failed") if is_refund else ("dispute", "dispute_won")
        change = self._settle(event, op, paid_as, ledger, before, reasons[is_undone])
        return {"payment": paid_as, "change": change}

    @property
    def _names(self) -> tuple[str, ...]:
        return (self.name, *self.formerly)

    def _open(self, op: Operation, paid_as: str) -> tuple[Record, Ledger]:
        """The key commits only if the payment's record is still as it is read here."""
        record = Record.load(claim_of(op).read_state(_STATE + paid_as))
        return record, record.ledgers.setdefault(record.name_among(self._names), Ledger())

    def _settle(
        self, event: Event, op: Operation, paid_as: str, ledger: Ledger, before: int, reason: str
    ) -> int:
        if ledger.purchase is None or (owner := ledger.purchase.owner) is None:
            return 0
        event._note_payer(owner)
        if ledger.mixes_currencies:
            raise Reject(
                f"Money of {paid_as} went back in another currency, so its share is not known. "
                "Put its credits right by hand, then close this event."
            )
        if amount := ledger.held - before:
            call(self.move, Change(owner, amount, paid_as, reason, event), op)
        return amount

    def _keys(self, op: Operation, *ids: str | None) -> set[tuple[str, str]]:
        """Each name, ours or one that we replace, with each of these ids that is a key of it."""
        keys = {
            OperationKey.of(name, each).id: (name, each)
            for name in self._names
            for each in filter(None, ids)
        }
        return {keys[key_id] for key_id in claim_of(op).commits(list(keys))}

    def _session_of(self, purchase: Event) -> Json | None:
        """An invoice's session may hold its owner, or the key of an earlier grant."""
        found = purchase.object
        if is_session(found):
            return found
        # With no API key, only what is sure to need the session waits for one.
        names_the_owner = self.has_owners and not facts.subscription_of(found)
        if purchase.api.has_key or self.formerly or names_the_owner:
            return purchase._payment.session
        return None

    def _require_own_sale(self, event: Event) -> None:
        if event.account and not self.connected:
            raise Skip(NOT_OUR_SALE)

    def _needs_a_person(self, paid_as: str) -> Reject:
        return Reject(
            f"{paid_as} was handled before {self.name!r} kept its books, so what it was worth is "
            "not known. Check its credits and put them right by hand, then close this event."
        )


def _purchases() -> Trigger:
    invoices, sessions = invoice_paid(), checkout_paid(mode="payment")
    return Trigger(
        invoices.types + sessions.types,
        lambda event: (invoices if event.type in invoices.types else sessions).when(event),
        payment_id,
        invoices.facts + sessions.facts,
    )


def _any_of(wanted: tuple[facts.Fact, ...]) -> Trigger:
    types = tuple(dict.fromkeys(each for fact in wanted for each in fact.types))

    def holds(event: Event) -> bool:
        return any(event.type in fact.types and fact.holds(event.object) for fact in wanted)

    return Trigger(types, holds, object_id, wanted)


def _state_key(event: Event) -> tuple[str, str, int]:
    return event.object["id"], event.object["status"], event.created
