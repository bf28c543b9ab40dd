"""An inbox row: a Stripe event or an outbox message, and how far it has got.

received -> processing -> processed | ignored
                |  ^
                v  |
              retrying -> dead
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum

from stripe_inbox._core.failure import Failure

HISTORY_LENGTH = 20
FETCHED = "fetched"  # how the id of a row with `fetched_by` begins
# What a `HistoryEntry` can be, besides the state in which an attempt left the row.
REPLAYED, CLOSED, ERASED = "replayed", "closed", "erased"

_LONGEST_KEY_BYTES = 2048  # DynamoDB's limit, which holds the 500 characters of any metadata value


def as_filed(owner: object) -> str:
    """An owner as a row holds it: whole, or if the index cannot hold that, its start and a hash."""
    encoded = str(owner).encode("utf-8", "backslashreplace")
    if len(encoded) <= _LONGEST_KEY_BYTES:
        return encoded.decode()
    return f"{encoded.decode()[:255]}#{hashlib.sha256(encoded).hexdigest()}"


def filed_forms(owner: str) -> set[str]:
    """What this owner's rows may hold. Release 0.2.0 kept only the first 255 characters."""
    return {as_filed(owner), as_filed(owner)[:255]}


class Kind(StrEnum):
    EVENT = "event"
    MESSAGE = "message"


class State(StrEnum):
    """How far an event or a message has got.

    Attributes:
        RECEIVED: It is stored, and waits for a worker.
        PROCESSING: A worker has claimed it.
        RETRYING: A handler failed or asked to wait, and will run again.
        PROCESSED: Every handler is done, and one committed or found its key committed.
        IGNORED: No handler applied, or all were skipped, or a person closed it.
        DEAD: A handler was rejected or passed its deadline, and no other has a retry left. It needs
            a person.
    """

    RECEIVED = "received"
    PROCESSING = "processing"
    RETRYING = "retrying"
    PROCESSED = "processed"
    IGNORED = "ignored"
    DEAD = "dead"

    @property
    def is_open(self) -> bool:
        """Whether the inbox is still working on it."""
        return self in (State.RECEIVED, State.PROCESSING, State.RETRYING)

    @property
    def is_finished(self) -> bool:
        """Whether it has ended and needs nobody. A dead row is neither open nor finished."""
        return self in (State.PROCESSED, State.IGNORED)


class StripeDelivery(StrEnum):
    """Stripe's own view of an event, which covers all the endpoints that it goes to."""

    DELIVERED = "delivered"
    PENDING = "pending"  # being retried or given up on, here or at another endpoint


class FetchedBy(StrEnum):
    """Who read an object from Stripe, and admitted it in place of its event."""

    BACKFILL = "backfill"
    FULFIL = "fulfil"


class Outcome(StrEnum):
    """What became of one operation of an event, or of a message's sender.

    Attributes:
        COMMITTED: The handler's writes committed with its key, or the sender delivered.
        DUPLICATE: The key was used already, so the handler did not run.
        SKIPPED: It raised `Skip`, or a person closed its payment. Nothing was written.
        FAILED: It raised an error. It is retried, unless that was a `Reject`.
        WAITING: It raised `RetryLater`, or another worker had its key. No failure is counted.
    """

    COMMITTED = "committed"
    DUPLICATE = "duplicate"
    SKIPPED = "skipped"
    FAILED = "failed"
    WAITING = "waiting"

    @property
    def is_done(self) -> bool:
        return self not in (Outcome.FAILED, Outcome.WAITING)


@dataclass(frozen=True)
class OperationRecord:
    """What became of one operation of an event, or of a message's sender."""

    name: str
    outcome: Outcome
    at: datetime
    key: str | None = None
    result: str | None = field(default=None, repr=False)  # JSON; a long one stays with the key
    winner: str | None = None  # for a duplicate: the event that committed the key
    reason: str | None = field(default=None, repr=False)  # given to `Skip` or `RetryLater`
    error: Failure | None = None
    failures: int = 0
    retry_at: datetime | None = None  # None on a failure means that it was rejected
    change: int | None = None  # in credits, where it is a `grants`
    statements: str | None = field(default=None, repr=False)  # see `_payments.statement`


@dataclass(frozen=True)
class HistoryEntry:
    """One entry in a row's history: an attempt that did not finish it, or a person's action."""

    at: datetime
    what: str
    detail: str | None = None
    by: str | None = None


@dataclass(frozen=True, kw_only=True)
class Row:
    """A Stripe event or an outbox message as the inbox stores it, with how far it has got.

    A test gets one from the harness:

        row = harness.deliver(event)
        assert row.state == "processed"
        assert row.operations["grant-credits"].outcome == "committed"

    Attributes:
        id: The event's id, or the message's key.
        type: The event's type, or the name of the message's sender.
        state: How far it has got, as a `State`.
        operations: The record of each handler by its name, with its `outcome`, `key` and `result`.
        error: The failure for which it is retrying or dead, if there is one.
        deliveries: How many times Stripe has sent the event.
        attempts: How many times a worker has taken the row.
    """

    id: str
    kind: Kind = Kind.EVENT
    type: str  # for a message: its sender
    received_at: datetime
    body: bytes | None = field(default=None, repr=False)  # compressed; None if not read, or erased
    customer: str | None = None
    owner: str | None = field(default=None, repr=False)  # from `App(owner=)`, once it was asked
    object_id: str | None = None  # for a message: the event that sent it
    related: tuple[str, ...] = ()  # other objects of the same payment
    is_filed: bool = False  # a look-up of its customer, owner and payment has succeeded
    secret: str | None = None  # the name of the signing secret that matched
    bridged: bool = False  # delivered by EventBridge, which needs no signature
    recovered: bool = False  # stored by the reconciler, from Stripe's event list
    fetched_by: FetchedBy | None = None
    only: tuple[str, ...] = ()  # the operations that a fetched row is for
    stripe_delivery: StripeDelivery | None = None  # when last reconciled; None if all was well

    state: State = State.RECEIVED
    deliveries: int = 1
    attempts: int = 0
    unreported: int = 0  # claims since a worker last recorded how it went
    dispatches: int = 0  # re-dispatches; never reset, as it keeps deduplication ids apart
    unanswered: int = 0  # re-dispatches since the last claim
    due: datetime | None = None  # when the sweeper next looks
    not_before: datetime | None = None  # the end of the backoff, or of the lease
    retry_for: timedelta | None = None

    redelivered_at: datetime | None = None
    replayed_at: datetime | None = None
    finished_at: datetime | None = None
    expires_at: datetime | None = None

    error: Failure | None = None
    operations: Mapping[str, OperationRecord] = field(default_factory=dict)
    history: tuple[HistoryEntry, ...] = ()

    @property
    def opened_at(self) -> datetime:
        """When the clock for this row's deadline started."""
        return self.replayed_at or self.received_at

    @property
    def came_by(self) -> str | None:
        """How the event first came: webhook, eventbridge, reconciler, backfill or fulfil."""
        if self.fetched_by:
            return self.fetched_by.value
        if self.recovered:
            return "reconciler"
        if self.bridged:
            return "eventbridge"
        return "webhook" if self.secret else None

    @property
    def is_erased(self) -> bool:
        return any(entry.what == ERASED for entry in self.history)

    @property
    def is_closed(self) -> bool:
        """Whether a person has closed the row, and nobody has replayed it since."""
        decisions = [entry.what for entry in self.history if entry.what in (CLOSED, REPLAYED)]
        return decisions[-1:] == [CLOSED]

    def history_with(self, entry: HistoryEntry) -> tuple[HistoryEntry, ...]:
        return (*self.history, entry)[-HISTORY_LENGTH:]


@dataclass(frozen=True)
class Lease:
    """A worker's hold on a row. Every write that it makes is conditional on the token."""

    row: Row
    token: str
    until: datetime


@dataclass(frozen=True, kw_only=True)
class Conclusion:
    """How an attempt leaves its row."""

    state: State
    at: datetime
    operations: Mapping[str, OperationRecord]
    error: Failure | None = None
    retry_at: datetime | None = None
    retry_for: timedelta | None = None
    owner: str | None = None
