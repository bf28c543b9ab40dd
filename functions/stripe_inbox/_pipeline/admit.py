"""Storing a verified event as a row of the inbox.

Every source of events ends in `admit`, which makes one conditional put. So an event is stored once,
whether it came by webhook, by EventBridge or from the reconciler.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from stripe_inbox._core.envelope import Envelope, id_of
from stripe_inbox._inbox import payload
from stripe_inbox._inbox.row import FetchedBy, Row, StripeDelivery
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox.errors import StripeInboxError


class WrongModeError(StripeInboxError):
    """A test event came to a live inbox, or a live event to a test inbox."""


class TooLargeError(StripeInboxError):
    """The event does not fit in a row."""


@dataclass(frozen=True, kw_only=True)
class Source:
    """How an event reached the inbox. These fields are copied to its `Row`, which explains them."""

    secret: str | None = None  # the name of the signing secret that matched
    bridged: bool = False
    recovered: bool = False
    stripe_delivery: StripeDelivery | None = None
    fetched_by: FetchedBy | None = None
    only: tuple[str, ...] = ()


def admit(
    inbox: Inbox,
    event: Envelope,
    body: bytes,
    source: Source,
    now: datetime,
    perform: Callable[[Callable[[], bool]], bool] = lambda put: put(),
) -> bool:
    """Store a verified event, and say whether it is new. `perform` may repeat or skip the put."""
    require_mode(event, inbox.settings.livemode)
    compressed = payload.compress(body)
    if len(compressed) > payload.MAX_COMPRESSED_BYTES:
        raise TooLargeError("The body is over 300 KB when compressed.")
    row = Row(
        id=event.id,
        type=event.type,
        received_at=now,
        body=compressed,
        customer=event.customer or id_of(event.previous.get("customer")),  # as on a detached card
        object_id=event.object_id,
        related=event.related,
        secret=source.secret,
        bridged=source.bridged,
        recovered=source.recovered,
        stripe_delivery=source.stripe_delivery,
        fetched_by=source.fetched_by,
        only=source.only,
        deliveries=0 if source.recovered or source.fetched_by else 1,
    )
    writer = inbox.new_token()
    return perform(lambda: inbox.add(row, writer))


def require_mode(event: Envelope, livemode: bool) -> None:
    # Live Connect endpoints also get test events. The consumer ignores them.
    is_connect_test = livemode and event.account is not None
    if event.livemode not in (None, livemode) and not is_connect_test:
        theirs, ours = ("test", "live") if livemode else ("live", "test")
        raise WrongModeError(
            f"This is a {theirs} event at a {ours} inbox. Send it to a {theirs} inbox."
        )
