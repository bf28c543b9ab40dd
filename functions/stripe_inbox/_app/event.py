"""A Stripe event as a handler sees it, and where Stripe keeps its object."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from string import Formatter
from typing import TYPE_CHECKING, Any
from uuid import UUID

from stripe_inbox._app.user_code import call
from stripe_inbox._clients.stripe import StripeGateway, segment
from stripe_inbox._clients.stripe_reads import Answers, StripeReads
from stripe_inbox._core.envelope import Envelope, id_of
from stripe_inbox._inbox.row import FETCHED
from stripe_inbox._payments.ledger import Owner as Owner
from stripe_inbox._payments.objects import PaymentObjects
from stripe_inbox.errors import (
    ConfigurationError,
    RetryLater,
    Skip,
    StripeInboxError,
    StripeRequestError,
)

if TYPE_CHECKING:
    from stripe import StripeClient


@dataclass
class Owners:
    """The app's `owner=` function, and its answers so far in one attempt.

    The answers are kept because each may have cost a request to Stripe.
    """

    function: "Callable[[Event], object] | None" = None
    by_event: dict[str, Owner | None] = field(default_factory=dict)
    payer: Owner | None = None  # of the payment behind the event, which a refund does not name
    waited: timedelta = timedelta.max
    """How long the event has been in the inbox. Outside an attempt, no time is left to wait."""
    refusal: StripeInboxError | None = None
    """Why `billing.reference` could not read a customer, who may have named the owner."""

    def for_row(self, event_id: str) -> Owner | None:
        """The owner to record on the event's row: the payer if known, or else the event's owner."""
        answers = (self.payer, self.by_event.get(event_id), self.by_event.get(f"{event_id}:thin"))
        return next((each for each in answers if each is not None), None)


class Event:
    """A verified Stripe event, as your handler, `key=`, `when=` and `owner=` receive it.

    Each run of a handler gets a copy of its own. In a test, build the payload with `testing.event`
    and deliver it to a harness.

    Attributes:
        id: Stripe's id for the event. One payment can come under several, so do not key on it.
        type: The event's type, such as `invoice.paid`.
        livemode: Whether the event is from live mode.
        api_version: The version of Stripe's API that shaped `object`, or None if it gives none.
    """

    def __init__(
        self,
        envelope: Envelope,
        gateway: StripeGateway | None = None,
        owners: Owners | None = None,
        answers: Answers | None = None,
    ) -> None:
        self.id: str = envelope.id
        self.type: str = envelope.type
        self.created: int = envelope.created
        """When Stripe made the event, in Unix seconds."""
        self.livemode: bool = bool(envelope.livemode)
        gateway = gateway or StripeGateway()
        self.account: str | None = gateway.account_of(envelope)
        """The connected account that the event is from, or None for your own."""
        self.api_version: str | None = envelope.api_version
        self.customer: str | None = envelope.customer
        """The id of the object's customer, the object's own id if it is a customer, or None."""
        self.object: dict[str, Any] = envelope.object
        """The object as it was when the event was made.

        A thin event carries no object. An operation on a `billing` trigger then gets the object as
        it is now, and any other gets an empty dict.
        """
        self.object_id: str | None = envelope.object_id
        """The object's id, for a thin event too."""
        self.previous: dict[str, Any] = envelope.previous
        """The former values of the attributes that changed."""
        self._envelope = envelope
        self._owners = owners or Owners()
        named = self.account if envelope.document.get("account") else None
        self.api = gateway.for_account(named, context=envelope.context)
        """Stripe's API for the event's account, in plain dicts: `get`, `list` and `post`."""
        self._reads = StripeReads(self.api, self.api_version, {} if answers is None else answers)

    @property
    def owner(self) -> Owner | None:
        """Your own id for whoever paid, from `App(owner=)`. Without that, the customer."""
        function, answers = self._owners.function, self._owners.by_event
        if function is None:
            return self.customer
        # A thin event is seen both with and without its object, and the answers may differ.
        asked = self.id if self.object else f"{self.id}:thin"
        if asked not in answers:
            try:
                answer = call(function, self)
            except (Skip, RetryLater, StripeInboxError):
                raise
            except Exception as error:
                if self._owners.refusal:  # the likely cause, as of `int(None)`, and it has a remedy
                    raise self._owners.refusal from error
                raise
            if not isinstance(answer, str | int | UUID | None) or isinstance(answer, bool):
                raise ConfigurationError(
                    f"owner= returned a {type(answer).__name__}. Return the user's id, or None."
                )
            answers[asked] = answer if isinstance(answer, int) else str(answer or "") or None
        return answers[asked]

    @property
    def _was_fetched(self) -> bool:
        """Whether the object was read from Stripe: for a thin event, backfill or `fulfil`."""
        return self._envelope.read_at is not None or self.id.startswith(FETCHED)

    @property
    def _as_of(self) -> int:
        """The second at which the object was like this."""
        return max(self.created, self._envelope.read_at or 0)

    @property
    def _subject(self) -> dict[str, Any]:
        """The object, which for a thin event is read from Stripe once in an attempt."""
        return self.object or self._reads.get(object_path(self._envelope))

    @property
    def _payment(self) -> PaymentObjects:
        return PaymentObjects(self._reads, self._subject)

    def _note_payer(self, owner: Owner) -> None:
        """Record on the row who made the payment that this event, such as a refund, is about."""
        if owner != self.customer:  # a row has that already
            self._owners.payer = owner

    def _about(self, event_type: str, found: dict[str, Any]) -> "Event":
        """Make the event that would have reported the object `found` at the same moment."""
        document = self._envelope.document | {"type": event_type, "data": {"object": found}}
        envelope = Envelope(
            f"{self.id}:{found['id']}", event_type, document, self._envelope.read_at
        )
        return Event(envelope, self.api, self._owners, self._reads.answers)

    @property
    def stripe(self) -> "StripeClient":
        """The Stripe SDK's client for the event's account, with a timeout and no retries."""
        return self.api.client()

    def fetch(self) -> dict[str, Any]:
        """Read the event's object as Stripe has it now, in the event's API version. Never cached.

        Raises:
            NoApiKeyError: No API key is stored.
            StripeUnavailableError: Stripe did not answer, failed, or is limiting the rate.
            StripeRequestError: Stripe refused, or the event names no object that it can return.
            ObjectDeletedError: Stripe no longer has the object.
        """
        return self.api.at_version(self.api_version).get(object_path(self._envelope))

    def __repr__(self) -> str:
        return f"<Event {self.id} {self.type}>"  # no payload: this may end up in a log


# The API paths of the kinds of object that are not at the plural of their name. Each {field} is
# filled in from the object.
_IRREGULAR = {
    "balance": "balance",
    "billing.credit_balance_transaction": "billing/credit_balance_transactions/{id}",
    "capability": "accounts/{account}/capabilities/{id}",
    "cash_balance": "customers/{customer}/cash_balance",
    "customer_cash_balance_transaction": "customers/{customer}/cash_balance_transactions/{id}",
    "fee_refund": "application_fees/{fee}/refunds/{id}",
    "person": "accounts/{account}/persons/{id}",
    "scheduled_query_run": "sigma/scheduled_query_runs/{id}",
    "tax.settings": "tax/settings",
    "transfer_reversal": "transfers/{transfer}/reversals/{id}",
}
_NOT_RETRIEVABLE = {"application", "discount", "source_transaction"}


def object_path(envelope: Envelope) -> str:
    """The path in Stripe's API at which the event's object can be read."""
    if isinstance(url := envelope.related_object.get("url"), str):
        return url  # the gateway accepts only a plain path
    kind = envelope.object.get("object")
    if not isinstance(kind, str) or kind in _NOT_RETRIEVABLE:
        raise _nothing_to_fetch(envelope)
    template = _template(kind, envelope.object)
    names = [name for _, name, _, _ in Formatter().parse(template) if name]
    ids = {name: id_of(envelope.object.get(name)) or "" for name in names}
    if not all(ids.values()) or envelope.type == "invoice.upcoming":
        raise _nothing_to_fetch(envelope)
    return "/v1/" + template.format_map({name: segment(value) for name, value in ids.items()})


def _template(kind: str, fields: dict[str, Any]) -> str:
    if kind in ("bank_account", "card"):
        if fields.get("customer"):
            return "customers/{customer}/sources/{id}"
        return "accounts/{account}/external_accounts/{id}"
    if kind == "tax_id" and fields.get("customer"):
        return "customers/{customer}/tax_ids/{id}"
    return _IRREGULAR.get(kind) or segment(kind).replace(".", "/") + "s/{id}"


def _nothing_to_fetch(envelope: Envelope) -> StripeRequestError:
    return StripeRequestError(
        f"This {envelope.type} event names no object that Stripe can return. Use event.object, "
        "or ask for what you need with event.stripe."
    )
