"""Ready senders, for telling services that are written in other languages.

Errors are kept on the row, so they hold neither the URL, which may be a credential, nor the reply.
"""

import json
from base64 import b64decode
from contextlib import suppress
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import unquote

import boto3
import urllib3
from standardwebhooks import Webhook
from urllib3.util import Url

from stripe_inbox._app.app import App
from stripe_inbox._app.operation import Message
from stripe_inbox._clients import PATIENT
from stripe_inbox._clients.http import NO_ANSWER, Reply, post
from stripe_inbox._core.clock import DEFAULT_RETRY_FOR, Clock, SystemClock
from stripe_inbox._core.retry_after import seconds_until
from stripe_inbox.errors import ConfigurationError, Reject, RetryLater, StripeInboxError

if TYPE_CHECKING:
    from mypy_boto3_events import EventBridgeClient


__all__ = ["DeliveryError", "eventbridge", "http"]


class DeliveryError(StripeInboxError):
    """The receiver did not take the message, which will be sent again."""


_GONE = 410
_REMEDIES = {
    3: "Redirects are not followed: give the final URL.",
    4: "Check the URL and the signing secret.",
}


def http(
    app: App,
    name: str,
    *,
    url: str,
    secret: str,
    timeout: timedelta = timedelta(seconds=10),
    retry_for: timedelta = DEFAULT_RETRY_FOR,
    clock: Clock | None = None,
) -> None:
    """Register a sender that posts each message as JSON, signed as Standard Webhooks specifies.

    The receiver drops repeats by the `webhook-id` header, which is the message's key. A 2xx is
    success, a 410 makes the message `dead`, and anything else is retried.

        senders.http(app, "crm", url="https://crm.example.com/hooks", secret="crm-signing")

    Args:
        app: The app to add it to.
        name: What handlers call it in `op.send`.
        url: Where to post. Redirects are not followed. A user and password become Basic auth.
        secret: The `app.secret` name of the signing secret, whose value is `whsec_` and then
            base64.
        timeout: How long to wait for the answer. Keep it below the consumer's timeout.
        retry_for: How long a failing message is retried before it is `dead`.
        clock: Where the signature's time comes from. It is for tests.
    """
    target, authorization = _split_credentials(name, url)
    if not isinstance(secret, str) or not secret or secret.startswith("whsec_"):
        raise ConfigurationError(
            f"secret= of {name!r} takes the name of a secret, not its value. Keep the value in "
            "Secrets Manager, and pass it to StripeInbox in secrets=."
        )
    if not isinstance(timeout, timedelta) or timeout <= timedelta():
        raise ConfigurationError(f"timeout of {name!r} must be like timedelta(seconds=10).")
    now = (clock or SystemClock()).now

    @app.sender(name, retry_for=retry_for)
    def send(message: Message) -> None:
        signer = _signer(secret, app.secret(secret))
        body = json.dumps(message.body, separators=(",", ":"))
        sent_at = now().replace(microsecond=0)
        headers = {
            "content-type": "application/json",
            "user-agent": "stripe-inbox",
            "webhook-id": message.key,
            "webhook-timestamp": str(int(sent_at.timestamp())),
            "webhook-signature": signer.sign(message.key, sent_at, body),
        }
        status, answered = _post(target, headers | authorization, body, timeout)
        if status // 100 == 2:
            return
        if status == _GONE:
            raise Reject("The receiver answered 410: it wants no more. Change or remove the URL.")
        if (wait := seconds_until(answered.get("retry-after", ""), now())) > 0:
            raise RetryLater(wait, f"the receiver answered {status} with Retry-After")
        remedy = _REMEDIES.get(status // 100, "Look in its logs.")
        raise DeliveryError(f"The receiver answered {status}. {remedy}")


def _post(url: Url, headers: dict[str, str], body: str, timeout: timedelta) -> Reply:
    try:
        return post(url, headers, body.encode(), timeout)
    except NO_ANSWER as error:
        cause = type(error).__name__
    # Raised outside the `except`, so that it does not carry the original, which may hold the URL.
    raise DeliveryError(f"The receiver did not answer ({cause}). Check that it is up and in reach.")


def _signer(name: str, value: str) -> Webhook:
    # The library skips what is not base64, and would sign with a key that nobody else has.
    encoded = value.strip().strip("\"'").removeprefix("whsec_").rstrip("=")
    with suppress(ValueError):
        if key := b64decode(encoded + "=" * (-len(encoded) % 4), validate=True):
            return Webhook(key)
    raise ConfigurationError(
        f"The secret {name!r} is not a signing secret. Store whsec_ and then the output of "
        "`openssl rand -base64 32`."
    )


def _split_credentials(name: str, url: object) -> tuple[Url, dict[str, str]]:
    with suppress(ValueError):
        parts = urllib3.util.parse_url(url.strip() if isinstance(url, str) else "")
        if parts.scheme in ("http", "https") and parts.host:
            login = parts.auth and unquote(parts.auth if ":" in parts.auth else f"{parts.auth}:")
            headers = urllib3.make_headers(basic_auth=login) if login else {}
            return parts._replace(auth=None), headers
    raise ConfigurationError(f"url= of {name!r} must be a URL such as https://example.com/hooks.")


def eventbridge(
    app: App,
    name: str,
    *,
    bus: str = "default",
    source: str = "stripe-inbox",
    client: "EventBridgeClient | None" = None,
    retry_for: timedelta = DEFAULT_RETRY_FOR,
) -> None:
    """Register a sender that puts each message on an EventBridge bus.

    The event's detail is `{"key": ..., "body": ...}`. EventBridge gives every attempt a new id, so
    a target must drop repeats by `detail.key`.

        senders.eventbridge(app, "credits-granted", bus="shop", source="shop.billing")

    Args:
        app: The app to add it to.
        name: What handlers call it in `op.send`. It is also the event's detail-type.
        bus: The name or ARN of the bus. The consumer needs permission to put events on it.
        source: The event's source. It may not start with `aws.`.
        client: A boto3 `events` client, to use in place of the default one.
        retry_for: How long a failing message is retried before it is `dead`.
    """
    if not all(isinstance(each, str) and each for each in (bus, source)) or source[:4] == "aws.":
        raise ConfigurationError(
            f"The sender {name!r} needs bus=, the name or ARN of an event bus, and a source= that "
            'does not start with "aws.".'
        )

    @cache
    def events() -> "EventBridgeClient":
        # Made on first use: the app is also imported where there is no AWS, as by `cdk synth`.
        return client or boto3.Session().client("events", config=PATIENT)

    @app.sender(name, retry_for=retry_for)
    def send(message: Message) -> None:
        detail = json.dumps({"key": message.key, "body": message.body}, separators=(",", ":"))
        reply = events().put_events(
            Entries=[{"EventBusName": bus, "Source": source, "DetailType": name, "Detail": detail}]
        )
        [entry] = reply["Entries"]  # a refused entry comes inside a successful reply
        if entry.get("ErrorCode") or not entry.get("EventId"):
            raise DeliveryError(
                f"EventBridge refused the event ({entry.get('ErrorCode')}). If that lasts, check "
                f"that the consumer may put events on {bus!r}."
            )
