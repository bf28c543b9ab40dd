"""POST /webhook. It never imports the user's code, so a broken deploy loses nothing."""

from typing import Any

from stripe_inbox._clients import HASTY, api_gateway
from stripe_inbox._clients.dynamodb import Dynamo
from stripe_inbox._clients.secrets import Keyring, Secrets
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._pipeline.ingest import Ingest
from stripe_inbox._runtime import Handler, Runtime, entry_point


def build(runtime: Runtime) -> Handler:
    settings, session, clock = runtime.settings, runtime.session, runtime.clock
    # One try per write: ingest retries conflicts too, within its own time budget.
    dynamo = Dynamo(session.client("dynamodb", config=HASTY), clock, runtime.random, tries=1)
    secrets = Secrets(session.client("secretsmanager", config=HASTY))
    keyring = Keyring(secrets, settings.signing_secret_id, clock)
    ingest = Ingest(Inbox(dynamo, settings), keyring, clock, runtime.telemetry)

    def receive(request: Any, context: Any) -> dict[str, Any]:
        answer = ingest.receive(
            api_gateway.raw_body(request), api_gateway.header(request, "stripe-signature")
        )
        return api_gateway.json_response(answer.status, answer.body)

    return receive


handler = entry_point(build)
