"""The ingest Lambda, which serves POST /webhook.

It never imports the user's code, so a deploy with broken handlers loses no event.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import Any

from stripe_inbox._clients import HASTY, api_gateway
from stripe_inbox._clients.dynamodb import Dynamo
from stripe_inbox._clients.secrets import Keyring, Secrets
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._pipeline.ingest import Ingest
from stripe_inbox._runtime import LambdaHandler, Runtime, entry_point
from stripe_inbox.lambdas import finish_starting

_WARM_UP_SECONDS = 1.0  # Lambda gives init ten, and Stripe is waiting


def build(runtime: Runtime) -> LambdaHandler:
    return _serving(_ingest(runtime))


def build_warm(runtime: Runtime) -> LambdaHandler:
    """Read the secret and connect to the table during init, which has a whole CPU for TLS."""
    ingest = _ingest(runtime)
    if _end_within(_WARM_UP_SECONDS, ingest.keyring.current, ingest.inbox.connect):
        return _serving(ingest)
    # Start afresh, so that a late answer cannot put an old secret in the keyring that is used.
    return build(runtime)


def _ingest(runtime: Runtime) -> Ingest:
    settings, session, clock = runtime.settings, runtime.session, runtime.clock
    # One try per write: ingest retries conflicts too, within its own time budget.
    dynamo = Dynamo(session.client("dynamodb", config=HASTY), clock, runtime.random, tries=1)
    secrets = Secrets(session.client("secretsmanager", config=HASTY))
    keyring = Keyring(secrets, settings.signing_secret_id, clock)
    return Ingest(Inbox(dynamo, settings), keyring, clock, runtime.telemetry)


def _serving(ingest: Ingest) -> LambdaHandler:
    def receive(request: Any, context: Any) -> dict[str, Any]:
        answer = ingest.receive(
            api_gateway.raw_body(request), api_gateway.header(request, "stripe-signature")
        )
        return api_gateway.json_response(answer.status, answer.body)

    return receive


def _end_within(seconds: float, *calls: Callable[[], object]) -> bool:
    """Make these calls side by side, and return whether they all ended in time.

    They run in threads, since no timeout of the SDK's covers the look-up of a host's name.
    """

    def quietly(call: Callable[[], object]) -> None:
        with suppress(Exception):  # the first request tries again, and reports it
            call()

    threads = [Thread(target=quietly, args=[call], daemon=True) for call in calls]
    deadline = time.monotonic() + seconds
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(deadline - time.monotonic())
    return not any(thread.is_alive() for thread in threads)


handler = entry_point(build_warm)
finish_starting()
