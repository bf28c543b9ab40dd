"""Noticing an API key of another account, whose events the reconciler would take for lost ones."""

import re
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from itertools import islice

from stripe_inbox._clients.stripe import Pages
from stripe_inbox._core.envelope import Envelope
from stripe_inbox._core.event_types import is_thin
from stripe_inbox._inbox import payload
from stripe_inbox._inbox.reader import InboxReader
from stripe_inbox._inbox.search import InboxSearch, Query
from stripe_inbox._reconciler.twins import THIN_EVENTS
from stripe_inbox.errors import ObjectDeletedError, StripeRequestError

# Those that `send`, `doctor` and the test kit make up have no capital letter.
_STRIPES_ID = re.compile(r"evt_(?=.*[A-Z])\w{14,}", re.ASCII)
_STILL_LISTED = timedelta(days=29)
_ROWS_READ, _EVENTS_TRIED = 50, 3


def require_same_account(pages: Pages, reader: InboxReader) -> None:
    """Raises if the key can find none of the latest events that Stripe delivered here."""
    unknown = []
    for event in islice(_delivered(pages, reader), _EVENTS_TRIED):
        path = f"{THIN_EVENTS if is_thin(event.type) else '/v1/events'}/{event.id}"
        try:
            pages.patiently(partial(pages.stripe.get, path))
        except ObjectDeletedError:
            unknown.append(event.id)
            continue
        except StripeRequestError:
            pass  # it may not look, which says nothing of its account
        return
    if unknown:
        raise StripeRequestError(
            f"The API key is another account's, or another sandbox's: it cannot find {unknown[0]}, "
            "which was delivered here. Store the right one with `stripe-inbox secret --api-key`."
        )


def _delivered(pages: Pages, reader: InboxReader) -> Iterator[Envelope]:
    since = pages.clock.now() - _STILL_LISTED
    for summary in islice(InboxSearch(reader).rows(Query(since=since)), _ROWS_READ):
        is_stripes = not summary.recovered and _STRIPES_ID.fullmatch(summary.id)
        for body in reader.bodies([summary.id] if is_stripes else []).values():
            event = Envelope.parse(payload.decompress(body))
            if event.created >= since.timestamp() and pages.stripe.account_of(event) is None:
                yield event
