"""`grants`: credits that follow the money, through upgrades, refunds and disputes, in any order."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from stripe_inbox._app.app import App, require_function
from stripe_inbox._app.event import Event
from stripe_inbox._app.operation import Operation
from stripe_inbox._app.trigger import Trigger, object_id
from stripe_inbox._core import facts
from stripe_inbox._core.clock import DEFAULT_RETRY_FOR
from stripe_inbox._core.envelope import dig
from stripe_inbox._core.event_types import CORRECTION_TYPES
from stripe_inbox._core.manifest import grants_family
from stripe_inbox._keys import Store
from stripe_inbox._payments.corrections import CorrectionOrder
from stripe_inbox._payments.objects import PaymentObjects, session_with
from stripe_inbox.billing._attribution import payment_id
from stripe_inbox.billing._book import Bookkeeper
from stripe_inbox.billing._change import Change
from stripe_inbox.billing._corrections import CorrectingBookkeeper
from stripe_inbox.billing._stripe_money import overpaid
from stripe_inbox.billing._triggers import checkout_paid, invoice_paid, payment_succeeded
from stripe_inbox.errors import ConfigurationError, Reject, RetryLater

Move = TypeVar("Move", bound=Callable[[Change, Operation], Any])

# A refund can fail after it has succeeded, and a dispute can turn more than once. A second payment
# of an invoice makes good a refund of the first.
_REVISIONS = (
    *(facts.REFUND_FAILED, facts.DISPUTE_LOST, facts.DISPUTE_WON),
    *(facts.DISPUTE_PREVENTED, facts.DISPUTE_REPAID, facts.INVOICE_OVERPAID),
)
# A session that was abandoned stays open for a day, and must not hold up a top-up for so long.
_WAIT_FOR_CHECKOUT = timedelta(minutes=5)


def grants(
    app: App,
    name: str,
    *,
    worth: Callable[[Event], int],
    store: Store | None = None,
    formerly: str | Sequence[str] = (),
    connected: bool = False,
    intents: bool = False,
    credit_notes: bool | None = None,
    retry_for: timedelta = DEFAULT_RETRY_FOR,
) -> Callable[[Move], Move]:
    """Register the function that moves an owner's credits when they pay or money goes back.

    The function gets a `Change` and an `Operation`, and its writes commit once. Add `change.amount`
    to the balance, and never set it: a refund or a lost dispute is negative.

        @billing.grants(app, "credits", worth=billing.by_price({"price_1Qpack": 500}))
        def move_credits(change: billing.Change, op: Operation) -> None:
            op.update(
                credits,
                Key={"customer": change.owner},
                UpdateExpression="ADD balance :n",
                ExpressionAttributeValues={":n": change.amount},
            )

    Args:
        app: The app to add it to.
        name: What its keys and ledgers are kept under.
        worth: `by_price(...)`, `by_line(...)`, or a function from a purchase's event to credits.
        store: Where the keys and your writes commit. By default, the app's store.
        formerly: The operations that this replaces. What they granted is not granted again.
        connected: Whether to grant for connected accounts' sales too.
        intents: Whether to grant for a payment intent that has neither an invoice nor a Checkout
            session, and for the capture of a session's hold.
        credit_notes: Whether credit notes take credits back. They do by default, but an app that
            has an operation of its own on credit notes must say.
        retry_for: How long a failing event is retried before it is `dead`.
    """
    require_function(f"worth= of {name!r}", worth, "event")
    given = [formerly] if isinstance(formerly, str) else formerly
    if not isinstance(given, list | tuple | set):
        raise ConfigurationError(f"formerly= of {name!r} takes an operation's name, or a list.")
    replaced = [old for old in given if old != name]  # its own keys always count
    reversals: tuple[facts.Fact, ...] = facts.REVERSALS
    revisions: tuple[facts.Fact, ...] = _REVISIONS
    if credit_notes is not False:
        reversals += (facts.CREDIT_NOTE_ISSUED,)
        revisions += (facts.CREDIT_NOTE_VOIDED,)

    def register(move: Move) -> Move:
        require_function(f"The function of {name!r}", move, "change", "op")
        keys_in = store if isinstance(store, Store) else app.store
        adopted = keys_in.adopt(f"The function of {name!r}", move)
        has_owners = app.owner is not None
        listed = [fact for fact in (*reversals, *revisions) if fact.path]
        keeper = CorrectingBookkeeper(
            name, worth, adopted, replaced, connected, intents, has_owners, listed
        )
        purchase, reversal, revision = grants_family(name)
        with app.adding_grants(name, replaced, assumes_credit_notes=credit_notes is None):
            add = partial(app.operation, store=store, retry_for=retry_for)
            add(purchase, on=_purchases(keeper), fulfils=True)(keeper.purchase)
            add(reversal, on=_any_of(reversals), fulfils=True)(keeper.reverse)
            add(revision, on=_any_of(revisions), key=_state_key)(keeper.revise)
        return move

    return register


def _purchases(keeper: Bookkeeper) -> Trigger:
    triggers = [invoice_paid(), checkout_paid(mode="payment")]
    if keeper.intents:
        succeeded = payment_succeeded()

        def is_a_payment(intent: Event) -> bool:
            keeper.require_own_sale(intent)  # before anything is read
            return bool(succeeded.when(intent)) and _stands_for_its_payment(intent)

        triggers.append(Trigger(succeeded.types, is_a_payment, object_id, succeeded.facts))
    by_type = {each: trigger for trigger in triggers for each in trigger.types}
    every_fact = tuple(fact for trigger in triggers for fact in trigger.facts)
    return Trigger(
        tuple(by_type), lambda event: by_type[event.type].when(event), payment_id, every_fact
    )


def _stands_for_its_payment(intent: Event) -> bool:
    """Whether to grant for this payment intent itself, and not for an invoice or a session.

    That is so if it has neither, or if it captures a session's hold.
    """
    payment = intent._payment
    if payment.invoice_id:
        return False
    if payment.one_off_session:
        # Manual capture can be asked for the whole intent, or for one payment method.
        settings = (intent.object, *(intent.object.get("payment_method_options") or {}).values())
        return any(dig(each, "capture_method") == "manual" for each in settings)
    return not _may_start_a_subscription(intent)


def _may_start_a_subscription(intent: Event) -> bool:
    """Whether the intent is a subscription's first payment, which Checkout takes before invoicing.

    Until then the intent looks bare. One that is granted as such is later replaced by its invoice,
    so the short wait here only spares the owner a balance that is wrong in between.
    """
    found = intent.object
    session = session_with(intent._reads, customer=intent.customer) if intent.customer else None
    if not session or session.get("mode") != "subscription":
        return False
    if session.get("amount_total") != found.get("amount") or session["created"] > found["created"]:
        return False
    if session.get("status") == "open":
        if intent._owners.waited >= _WAIT_FOR_CHECKOUT:
            return False
        raise RetryLater(30, "It may belong to a Checkout session that has no invoice yet")
    return found["id"] in PaymentObjects(intent._reads, session).intent_ids  # it completed just now


def _any_of(wanted: tuple[facts.Fact, ...]) -> Trigger:
    types = tuple(dict.fromkeys(each for fact in wanted for each in fact.types))

    def holds(event: Event) -> bool:
        if event.type in CORRECTION_TYPES:
            return event._was_fetched
        counts = any(event.type in fact.types and fact.holds(event.object) for fact in wanted)
        if counts and not event.object_id:
            raise Reject(
                f"This {event.object.get('object')} has no id, as a dispute in the API versions "
                "of 2014, so it cannot be counted once. Close this event, and run `stripe-inbox "
                "verify`, which reads it from Stripe with its id. Then move the endpoint to a "
                "newer API version."
            )
        return counts

    return Trigger(types, holds, object_id, wanted)


def _state_key(event: Event) -> tuple[str, str, int | str]:
    if event.type in CORRECTION_TYPES:
        return (
            event.object["id"],
            event.type,
            CorrectionOrder.in_event(event._envelope.document).token,
        )
    if event.type in facts.INVOICE_OVERPAID.types:  # two payments can come within one second
        return event.object["id"], "overpaid", overpaid(event.object)
    return event.object["id"], event.object["status"], event.created
