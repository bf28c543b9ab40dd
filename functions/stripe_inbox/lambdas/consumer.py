"""The consumer Lambda, which takes rows from the work queue and runs the user's handlers."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from stripe_inbox._app.app import App
from stripe_inbox._app.loading import load_app
from stripe_inbox._clients.sqs import row_id_in
from stripe_inbox._inbox.links import Links
from stripe_inbox._inbox.search import InboxSearch
from stripe_inbox._keys.powertools import require_idempotency_enabled
from stripe_inbox._pipeline.consume import Consumer
from stripe_inbox._pipeline.filing import Filer
from stripe_inbox._pipeline.guard import Guard
from stripe_inbox._pipeline.operations import Operations
from stripe_inbox._pipeline.stripe_budget import StripeBudget
from stripe_inbox._runtime import LambdaHandler, Runtime, entry_point
from stripe_inbox.errors import SecretUnavailableError


def _how_to_pass(secret: str) -> str:
    return f"Pass it to StripeInbox as secrets={{{secret!r}: ...}}."


def build(
    runtime: Runtime, app: App | None = None, secret_remedy: Callable[[str], str] = _how_to_pass
) -> LambdaHandler:
    require_idempotency_enabled()
    settings, inbox, secrets = runtime.settings, runtime.inbox, runtime.secrets
    app = app or load_app(settings.handlers)
    cut_over = cache(partial(runtime.reader.cut_over, settings))
    memory = runtime.memory  # one for both, since it keeps what it last read
    guard = Guard(app, memory, runtime.reader, runtime.clock, runtime.telemetry)
    consumer = Consumer(
        app,
        Operations(
            app, inbox, memory, runtime.control, guard, cut_over, runtime.clock, runtime.telemetry
        ),
        Filer(
            inbox,
            InboxSearch(runtime.reader),
            Links(runtime.control),
            runtime.telemetry,
        ),
        inbox,
        runtime.control,
        runtime.stripe,
        StripeBudget(runtime.control),
        runtime.clock,
        runtime.random,
        runtime.telemetry,
    )

    def read_secret(name: str, *, fresh: bool = False) -> str:
        try:
            return secrets.get(settings.secrets.get(name, name), fresh=fresh)
        except SecretUnavailableError as error:
            if name in settings.secrets:
                raise
            raise SecretUnavailableError(f"{error}. {secret_remedy(name)}") from None

    def let_go(record: Any) -> None:
        """Delete the queue's message now, so that the customer's next event can start.

        Lambda would delete it only when we return, and until then it blocks its group.
        """
        with suppress(Exception):
            runtime.dispatcher.queue.delete(record["receiptHandle"])

    def consume(batch: Any, context: Any) -> dict[str, Any]:
        app.bind_secrets(read_secret)
        failures = []
        for record in batch["Records"]:
            try:
                consumer.consume(row_id_in(record["body"]), context, partial(let_go, record))
            except Exception as error:
                runtime.telemetry.error("not recorded", error, queue_message=record["messageId"])
                failures.append({"itemIdentifier": record["messageId"]})
        return {"batchItemFailures": failures}

    return consume


handler = entry_point(build)
