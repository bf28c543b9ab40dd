"""The outbox: what a handler sends commits with its key, and then becomes rows of the inbox."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime

from stripe_inbox._app.app import SenderSpec
from stripe_inbox._inbox import payload
from stripe_inbox._inbox.row import Kind, Lease, Row
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._keys import Commit, KeyStore
from stripe_inbox._keys.encoding import OperationKey


def rows_for(
    sent: Iterable[tuple[str, bytes]],
    senders: Mapping[str, SenderSpec],
    event: Row,
    key: OperationKey,
    now: datetime,
) -> list[Row]:
    """Make an inbox row for each message, given as its sender's name and its body.

    The row's id comes from the operation's key, so it is the same if the handler runs again.
    """
    messages, counts = [], Counter[str]()
    for sender, body in sent:
        counts[sender] += 1
        messages.append(
            Row(
                id=key.message_id(sender, counts[sender]),
                kind=Kind.MESSAGE,
                type=sender,
                received_at=now,
                body=payload.compress(body),
                customer=event.customer,
                object_id=event.id,
                deliveries=0,
                retry_for=senders[sender].retry_for,
            )
        )
    return messages


def hand_over(
    inbox: Inbox, lease: Lease, store: KeyStore, key: OperationKey, commit: Commit
) -> None:
    """Copy the messages that wait with a key in Postgres to the inbox.

    Their ids are fixed, so a second copy adds nothing. Each step leaves enough behind for any
    worker to take the next: commit, copy, clear, record.
    """
    for message in commit.outbox:
        inbox.add(message, lease.token)
    if commit.outbox:
        store.clear_outbox(key, lease.until)
