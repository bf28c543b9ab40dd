"""Running the operations of a `grants` over a copy of the account, without the user's function.

These are the consumer's own conditions, keys and handlers, so no amount is worked out here. Only
their keys and ledgers go elsewhere: to the preview's temporary database.
"""

import inspect
import json
import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, cast

from stripe_inbox._app.app import App, OperationSpec
from stripe_inbox._app.event import Event, Owners
from stripe_inbox._app.operation import Operation
from stripe_inbox._app.user_code import call
from stripe_inbox._clients.stripe import API_VERSION, Json
from stripe_inbox._clients.stripe_reads import path_of
from stripe_inbox._core.clock import EPOCH, from_millis
from stripe_inbox._core.envelope import Envelope, id_of
from stripe_inbox._core.facts import CHECKOUT_PAID, FACTS, INVOICE_PAID, PURCHASES, Fact
from stripe_inbox._core.failure import Failure, message_of
from stripe_inbox._inbox.row import FETCHED
from stripe_inbox._keys import Commit
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox._payments.ledger import Ledger
from stripe_inbox._payments.ledger_format import StoredLedgers, state_name
from stripe_inbox._payments.objects import INTENT, INVOICE
from stripe_inbox._payments.shares import shares_of
from stripe_inbox._reconciler.payments.listing import Span
from stripe_inbox._verify.preview.account_copy import AccountCopy
from stripe_inbox._verify.preview.comparison import Previewed, PreviewState
from stripe_inbox.billing._lookups import lines, price_of
from stripe_inbox.errors import (
    ConfigurationError,
    Reject,
    RetryLater,
    Skip,
    StripeInboxError,
    StripeRequestError,
    StripeUnavailableError,
)

DeployedState = Callable[[str], str | None]
"""What the deployed app has stored under this name."""

_BATCH = 100
_UNKNOWN_PRICE = re.compile(r"The price (.+) is not in by_price's table")
_PARTICULARS = re.compile(r"\b[a-z]+_\w*[A-Z\d]\w*|\d+")  # ids and numbers


@dataclass(frozen=True)
class Rules:
    """The operations of one `grants`, changed so that they move nobody's credits."""

    name: str
    operations: Sequence[OperationSpec]
    owner: Callable[[Event], object] | None

    @classmethod
    def of(cls, app: App, name: str | None) -> Self:
        names = [name for name, each in app.operations.items() if each.outline.group == name]
        if not names:
            raise ConfigurationError(
                "The app has no billing.grants, and a preview runs the worth= of one. Add one; it "
                "need not be deployed."
            )
        if name not in names and (name or names[1:]):
            raise ConfigurationError(f"Say which grants, with --operation {' or '.join(names)}.")
        name = name or names[0]
        family = (each for each in app.operations.values() if each.outline.group == name)
        return cls(name, [_without_move(each) for each in family], app.owner)

    @property
    def facts(self) -> list[Fact]:
        """The facts to replay, in order: purchases first, and a session before its invoice."""
        named = (FACTS[name] for each in self.operations for name in each.outline.facts)
        return [each for each in dict.fromkeys((CHECKOUT_PAID, *named)) if each.path]


def _without_move(spec: OperationSpec) -> OperationSpec:
    method = inspect.unwrap(spec.handler)  # of the `Bookkeeper`
    keeper = replace(method.__self__, move=lambda change, op: None)
    return replace(spec, handler=getattr(keeper, method.__name__))


class _RehearsedClaim:
    """The part of a `Claim` that a `Bookkeeper` uses."""

    def __init__(
        self, database: sqlite3.Connection, deployed: DeployedState = lambda name: None
    ) -> None:
        self._database, self._deployed = database, deployed
        self.written: dict[str, str] = {}

    def read_state(self, name: str, format: int = 0) -> str | None:
        row = self._database.execute("SELECT state FROM states WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def peek_state(self, name: str) -> str | None:
        """Read the preview's state, or else the inbox's, which may know a lookup key that moved."""
        return self.read_state(name) or self._deployed(name)

    def write_state(self, name: str, state: str, format: int = 0) -> None:
        self.written[name] = state

    def commits(self, key_ids: Sequence[str]) -> dict[str, Commit]:
        query = "SELECT 1 FROM keys WHERE id = ?"
        used = (each for each in key_ids if self._database.execute(query, (each,)).fetchone())
        return dict.fromkeys(used, Commit(None, EPOCH))

    def commit(self, key: OperationKey) -> None:
        self._database.execute("INSERT INTO keys VALUES (?)", (key.id,))
        self._database.executemany("REPLACE INTO states VALUES (?, ?)", self.written.items())


class Rehearsal:
    """Replays the account's payments through a `grants`, and keeps what each comes to."""

    def __init__(
        self,
        database: sqlite3.Connection,
        account: AccountCopy,
        rules: Rules,
        span: Span,
        deployed: DeployedState,
    ) -> None:
        self._deployed = deployed
        self._database, self._account, self._rules, self._span = database, account, rules, span
        database.executescript("""
            CREATE TABLE keys (id PRIMARY KEY) WITHOUT ROWID;
            CREATE TABLE states (name PRIMARY KEY, state);
            CREATE TABLE payments (id PRIMARY KEY, at, fields);  -- no fields outside the span
        """)

    def run(
        self, advance: Callable[[str, float], None], is_anothers: Callable[[str, int], bool]
    ) -> None:
        facts, total, done = self._rules.facts, self._account.count(), 0
        for path in dict.fromkeys(str(each.path) for each in facts):
            for found in self._account.listed(path):
                done += 1
                advance(f"Applying the rules: {done:,} of {total:,}", done / total)
                fact = next((f for f in facts if f.path == path and f.holds(found)), None)
                if fact in PURCHASES:
                    step = partial(self._purchase, fact, found, is_anothers)
                elif fact:
                    step = partial(self._reversal, fact, found)
                else:
                    continue
                self._account.pages.patiently(step)

    def payments(self) -> Iterator[list[Previewed]]:
        """The payments of the span, in batches and oldest first, each with its ledger's amounts."""
        query = "SELECT fields FROM payments WHERE fields NOT NULL ORDER BY at, id"
        rows = self._database.execute(query)
        while batch := rows.fetchmany(_BATCH):
            yield [self._with_amounts(_loaded(fields)) for (fields,) in batch]

    def knows(self, payment: str) -> bool:
        """Whether Stripe has this payment, in the span or outside it."""
        query = "SELECT 1 FROM payments WHERE id = ?"
        return self._database.execute(query, (payment,)).fetchone() is not None

    def _purchase(self, fact: Fact, found: Json, is_anothers: Callable[[str, int], bool]) -> None:
        # A payment goes by its invoice, where it has one.
        invoice_id = found["id"] if fact is INVOICE_PAID else id_of(found.get(INVOICE))
        invoice = invoice_id and self._account.find(path_of(INVOICE, invoice_id))
        lead, leading = (INVOICE_PAID, invoice) if invoice else (fact, found)
        payment = Previewed(
            leading["id"],
            PreviewState.OK,
            at := lead.time(leading),
            lead.amount(leading),
            id_of(leading.get("currency")),
        )
        is_credited = self._account.is_credited(payment.id)
        if not (self._is_in_span(at) or is_credited or self._account.has_credits(payment.id)):
            return self._keep(payment)

        spec, event = self._rules.operations[0], self._event(fact, found)
        claim = _RehearsedClaim(self._database, self._deployed)
        try:
            if (key := _key(spec, event)) is None:
                return None
            payment = replace(payment, id=key.text)
            if claim.commits([key.id]):
                return None
            result = _handle(spec, key, event, claim)
        except StripeUnavailableError:
            raise
        except Exception as error:
            payment = _stopped_by(error, payment)
        else:
            if "worth" not in result:
                payment = _stopped_by(Skip("Its payment intent is counted by itself."), payment)
            elif is_credited and is_anothers(payment.id, at):
                # With a key and no ledger, its prorations are taken as the inbox took them.
                payment, claim.written = replace(payment, worth=result["worth"]), {}
            claim.commit(key)
        return self._keep(replace(payment, prices=_prices(event)))

    def _reversal(self, fact: Fact, found: Json) -> None:
        event = self._event(fact, found)
        try:
            for spec in self._rules.operations[1:]:
                claim = _RehearsedClaim(self._database)
                if (key := _key(spec, event)) and not claim.commits([key.id]):
                    _handle(spec, key, event, claim)
                    claim.commit(key)
                    break  # the other operation would note the same state again
        except StripeUnavailableError:
            raise
        except Skip:
            pass
        except Exception as error:
            objects = event._payment  # if this fails too, the preview cannot be trusted, and ends
            for each in {objects.id, objects.intent_id, *objects.invoices_paid} - {None}:
                self._fail(str(each), error)

    def _fail(self, payment: str, error: Exception) -> None:
        """Mark a payment as stopped by an error in one of its refunds, disputes or credit notes."""
        query = "SELECT fields FROM payments WHERE id = ? AND fields NOT NULL"
        row = self._database.execute(query, (payment,)).fetchone()
        if row and self._ledger(payment).purchase:
            self._keep(_stopped_by(error, _loaded(row[0])))

    def _keep(self, payment: Previewed) -> None:
        if self._is_in_span(payment.at or 0):
            row = (payment.id, payment.at, json.dumps(vars(payment)))
            self._database.execute("REPLACE INTO payments VALUES (?, ?, ?)", row)
        else:
            self._database.execute("INSERT OR IGNORE INTO payments (id) VALUES (?)", (payment.id,))

    def _is_in_span(self, second: int) -> bool:
        at, span = from_millis(second * 1000), self._span
        return at >= span.since and (span.until is None or at < span.until)

    def _event(self, fact: Fact, found: Json) -> Event:
        """The event that would have reported this object."""
        event_id, read_at = f"{FETCHED}_{found['id']}", self._account.read_at
        document = {
            "id": event_id,
            "object": "event",
            "type": fact.types[0],
            "created": fact.time(found),
            "api_version": API_VERSION,
            "livemode": found.get("livemode", False),
            "data": {"object": found},
        }
        envelope = Envelope(event_id, fact.types[0], document, read_at)
        owners = Owners(self._rules.owner)
        return Event(envelope, self._account.pages.stripe, owners, self._account.answers())

    def _ledger(self, payment: str) -> Ledger:
        stored = _RehearsedClaim(self._database).read_state(state_name(payment))
        return StoredLedgers.load(stored).ledger_of([self._rules.name])

    def _with_amounts(self, payment: Previewed) -> Previewed:
        ledger = self._ledger(payment.id)
        if ledger.purchase is None:
            return payment
        shares = shares_of(payment.id, ledger)
        return replace(
            payment,
            owner=ledger.purchase.owner,
            # The part of a hold that was released was never paid, unless `amount` counts it.
            returned=round(shares.returned) - _never_paid(payment, ledger),
            worth=shares_of(payment.id, Ledger(ledger.purchase)).held,
            held=shares.held,
            dated=shares.dated,
        )


def _never_paid(payment: Previewed, ledger: Ledger) -> int:
    purchase = ledger.purchase
    return purchase.uncaptured if purchase and (payment.amount or 0) < purchase.price else 0


def _loaded(fields: str) -> Previewed:
    stored = json.loads(fields)
    return Previewed(**stored | {"state": PreviewState(stored["state"])})


def _key(spec: OperationSpec, event: Event) -> OperationKey | None:
    if spec.outline.takes(event.type) and all(call(each, event) for each in spec.conditions):
        return OperationKey.of(spec.outline.key_name, call(spec.key, event))
    return None


def _handle(spec: OperationSpec, key: OperationKey, event: Event, claim: _RehearsedClaim) -> Any:
    # Only the user's function would stage a write. With a cut-over in 1970, every payment is ours.
    op = Operation(key, cast(Any, claim), cast(Any, None), [], (), lambda: None, lambda: EPOCH)
    return call(spec.handler, event, op)


def _prices(purchase: Event) -> list[str]:
    if purchase.object["object"] != INTENT:
        with suppress(StripeRequestError):
            return list(dict.fromkeys(filter(None, map(price_of, lines(purchase)))))
    return []


def _stopped_by(error: Exception, payment: Previewed) -> Previewed:
    """The payment, with the reason and the cause that this error gives it."""
    reason, state, price = message_of(error), PreviewState.FAILED, None
    general = _PARTICULARS.sub("...", reason)
    if isinstance(error, Skip):
        state, cause = PreviewState.SKIPPED, f"are passed over: {general}"
    elif unknown := _UNKNOWN_PRICE.match(reason):
        price, cause = unknown[1], "have a price that is not in the table"
    elif isinstance(error, Reject | StripeInboxError):
        cause = f"would be dead: {general}"
    elif isinstance(error, RetryLater):
        cause = f"would have to wait: {general}"
    else:
        failure = Failure.of(error, EPOCH)
        reason, cause = failure.summary, f"raise {failure.error_class} at {failure.where}"
    return replace(payment, state=state, reason=reason, cause=cause, price_at_fault=price)
