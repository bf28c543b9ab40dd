"""Storing the events that Stripe sends through EventBridge.

Stripe will not send these again, so none may be dropped. One that can never be stored is set aside
in a queue of its own.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from stripe_inbox._clients.log import Telemetry
from stripe_inbox._core.clock import Clock
from stripe_inbox._core.envelope import Envelope, dig
from stripe_inbox._core.monitoring import Metric
from stripe_inbox._inbox.payload import MAX_BODY_BYTES
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._pipeline.admit import Source, TooLargeError, WrongModeError, admit
from stripe_inbox.errors import NotAnEventError, StripeInboxError


class WrongSourceError(StripeInboxError):
    """The message is not from this inbox's partner source."""


_REFUSALS: dict[type[Exception], str] = {
    WrongSourceError: "wrong_source",
    NotAnEventError: "not_an_event",
    WrongModeError: "wrong_mode",
    TooLargeError: "too_large",
}


@dataclass(frozen=True)
class Bridge:
    inbox: Inbox
    event_source: str
    set_aside: Callable[[str, str], None]  # a message that no retry will store, and why
    clock: Clock
    telemetry: Telemetry

    def receive(self, message: str) -> bool:
        """Store one message or set it aside. Return whether its queue may now delete it."""
        try:
            self._store_or_set_aside(message)
        except Exception as error:
            self.telemetry.error("not stored", error, {Metric.INGEST_UNAVAILABLE: 1})
            return False
        return True

    def _store_or_set_aside(self, message: str) -> None:
        now, event = self.clock.now(), None
        try:
            event = self._unwrap(message)
            is_new = admit(self.inbox, event, _as_webhook_body(event), Source(bridged=True), now)
        except tuple(_REFUSALS) as refusal:
            code = _REFUSALS[type(refusal)]
            self.set_aside(message, code)
            self.telemetry.warning("set aside", code=code, id=event and event.id)
            return
        if not is_new:
            with suppress(Exception):  # the event is safe, and the count is only for people
                self.inbox.count_delivery(event.id, now)
        counted = Metric.EVENTS_NEW if is_new else Metric.EVENTS_DUPLICATE
        self.telemetry.info(
            "stored" if is_new else "duplicate", {counted: 1}, id=event.id, type=event.type
        )

    def _unwrap(self, message: str) -> Envelope:
        try:
            wrapper = json.loads(message)
            detail = json.dumps(dig(wrapper, "detail")).encode()
        except (ValueError, RecursionError):
            raise NotAnEventError("The message is not JSON.") from None
        if dig(wrapper, "source") != self.event_source:
            raise WrongSourceError(f"The message is not from {self.event_source}.")
        return Envelope.parse(detail)


def _as_webhook_body(event: Envelope) -> bytes:
    """The event indented as in a webhook, which is what compresses best.

    Indenting deep nesting can make a message hundreds of times larger, so this gives up as soon as
    the body is over a webhook's limit.
    """
    body = bytearray()
    try:
        for piece in json.JSONEncoder(indent=2).iterencode(event.document):
            body += piece.encode()
            if len(body) > MAX_BODY_BYTES:
                raise TooLargeError("The body is over 2 MB when indented.")
    except RecursionError:
        raise NotAnEventError("The message is nested too deeply.") from None
    return bytes(body)
