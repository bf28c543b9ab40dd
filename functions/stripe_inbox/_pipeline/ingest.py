"""Receiving a webhook: verify its signature, store it, and only then answer 200.

Stripe stops retrying an event once it is acknowledged, so the row must exist by then.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeVar

from stripe_inbox._clients.log import Telemetry
from stripe_inbox._clients.secrets import Keyring
from stripe_inbox._clients.stripe import signature_matches
from stripe_inbox._core.clock import Clock
from stripe_inbox._core.envelope import Envelope
from stripe_inbox._core.monitoring import Metric
from stripe_inbox._inbox import payload
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._pipeline.admit import Source, TooLargeError, WrongModeError, admit
from stripe_inbox.errors import NotAnEventError

T = TypeVar("T")

# A call takes two seconds at most, and none starts after this, so the answer takes under five.
_LAST_CALL = timedelta(seconds=2.2)
_TRIES = 3


@dataclass(frozen=True)
class Answer:
    """The HTTP status and JSON body that Stripe gets back."""

    status: int
    body: dict[str, Any]


@dataclass
class _Refusal(Exception):  # noqa: N818
    status: int
    code: str
    message: str
    metric: Metric
    event_id: str | None = None


@dataclass(frozen=True)
class Ingest:
    inbox: Inbox
    keyring: Keyring
    clock: Clock
    telemetry: Telemetry

    def receive(self, body: bytes, signature: str | None) -> Answer:
        """Answer one request: 200 if its event is now stored, and otherwise an error."""
        started = self.clock.now()
        try:
            event, is_new = self._admit(body, self._verify(body, signature, started), started)
        except _Refusal as refusal:
            self.telemetry.warning(
                refusal.message, {refusal.metric: 1}, code=refusal.code, id=refusal.event_id
            )
            return Answer(refusal.status, {"error": refusal.code, "message": refusal.message})
        except Exception as error:
            self.telemetry.error("not stored", error, {Metric.INGEST_UNAVAILABLE: 1})
            message = "The event could not be stored. Send it again."
            return Answer(503, {"error": "unavailable", "message": message})

        if not is_new and self._has_time(started):
            with suppress(Exception):  # the event is safe, and the count is only for people
                self.inbox.count_delivery(event.id, started)
        took = (self.clock.now() - started) / timedelta(milliseconds=1)
        counted = Metric.EVENTS_NEW if is_new else Metric.EVENTS_DUPLICATE
        self.telemetry.info(
            "stored" if is_new else "duplicate",
            {counted: 1, Metric.TIME_TO_ACKNOWLEDGE: round(took, 1)},
            id=event.id,
            type=event.type,
        )
        return Answer(200, {"received": True, "duplicate": not is_new})

    def _verify(self, body: bytes, signature: str | None, started: datetime) -> str:
        """The name of the secret that signed this body."""
        secrets = self._in_time(started, self.keyring.current)
        if not secrets.by_name:
            raise _API_KEY_AS_SECRET() if secrets.holds_api_key else _NO_SECRET()
        signer = _signer(body, signature, secrets.by_name)
        if signer is None and signature and self._has_time(started):
            latest = self.keyring.rechecked()  # the secret may have been rolled just now
            signer = _signer(body, signature, latest.by_name) if latest != secrets else None
        if len(body) > payload.MAX_BODY_BYTES:
            metric = Metric.REQUESTS_REJECTED if signer is None else Metric.SIGNED_TOO_LARGE
            raise _Refusal(413, "too_large", "The body is over 2 MB.", metric)
        if signer is None:
            raise _BAD_SIGNATURE() if signature else _NO_SIGNATURE()
        return signer

    def _admit(self, body: bytes, signer: str, now: datetime) -> tuple[Envelope, bool]:
        try:
            event, source = Envelope.parse(body), Source(secret=signer)
            return event, admit(self.inbox, event, body, source, now, partial(self._in_time, now))
        except NotAnEventError as error:
            raise _Refusal(400, "not_an_event", str(error), Metric.REQUESTS_REJECTED) from None
        except WrongModeError as error:
            raise _Refusal(
                400, "wrong_mode", str(error), Metric.REQUESTS_REJECTED, event.id
            ) from None
        except TooLargeError as error:
            raise _Refusal(
                413, "too_large", str(error), Metric.SIGNED_TOO_LARGE, event.id
            ) from None

    def _has_time(self, started: datetime) -> bool:
        return self.clock.now() - started < _LAST_CALL

    def _in_time(self, started: datetime, call: Callable[[], T]) -> T:
        """Call `call`, trying again after an error for as long as the request has time."""
        failure: Exception = TimeoutError()
        for tries in range(_TRIES):
            if tries:
                self.clock.sleep(0.025 * tries)
            if not self._has_time(started):
                break
            try:
                return call()
            except Exception as error:
                failure = error
        raise failure


def _signer(body: bytes, signature: str | None, secrets: dict[str, str]) -> str | None:
    for name, secret in secrets.items():
        if signature and signature_matches(body, signature, secret):
            return name
    return None


_NO_SECRET = partial(
    _Refusal,
    503,
    "no_signing_secret",
    "No signing secret is set. Store the endpoint's whsec_ value with `stripe-inbox secret`.",
    Metric.INGEST_UNAVAILABLE,
)
_API_KEY_AS_SECRET = partial(
    _Refusal,
    503,
    "no_signing_secret",
    "An API key is stored where the signing secret belongs. Store the endpoint's whsec_ value "
    "with `stripe-inbox secret`.",
    Metric.INGEST_UNAVAILABLE,
)
_NO_SIGNATURE = partial(
    _Refusal,
    400,
    "missing_signature",
    "The Stripe-Signature header is missing. Only signed events are accepted.",
    Metric.SIGNATURES_REJECTED,
)
_BAD_SIGNATURE = partial(
    _Refusal,
    400,
    "invalid_signature",
    "The signature is wrong, or over five minutes old. Check that the stored signing secret is "
    "this endpoint's.",
    Metric.SIGNATURES_REJECTED,
)
