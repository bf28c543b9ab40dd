"""The settings, clients and clock that each Lambda is built from, and its entry point.

On AWS they come from the environment. The local runner and the test kit pass their own, and so run
the same code.
"""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from random import Random, SystemRandom
from typing import TYPE_CHECKING, Any, Self

import boto3

from stripe_inbox._clients import PATIENT, THREADS
from stripe_inbox._clients.dynamodb import Dynamo
from stripe_inbox._clients.log import Telemetry
from stripe_inbox._clients.secrets import Secrets, is_api_key, trimmed
from stripe_inbox._clients.sqs import DelayQueue, Queue
from stripe_inbox._clients.stripe import PAGE_SECONDS, Pages, StripeGateway
from stripe_inbox._core.clock import Clock, SystemClock
from stripe_inbox._core.failure import location_of
from stripe_inbox._core.manifest import Manifest
from stripe_inbox._core.settings import SETTINGS_VARIABLE, Settings, parameter_path
from stripe_inbox._inbox.control import Control
from stripe_inbox._inbox.reader import InboxReader
from stripe_inbox._inbox.writer import Inbox
from stripe_inbox._pipeline.dispatch import Dispatcher

if TYPE_CHECKING:
    from stripe_inbox._keys import KeyStore
    from stripe_inbox._keys.memory import Memory
    from stripe_inbox._reconciler.payments import Books

LambdaHandler = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Runtime:
    """One inbox's settings and clients. Each client is made when it is first used."""

    settings: Settings
    session: boto3.Session
    clock: Clock
    random: Random
    telemetry: Telemetry
    threads: int = 1  # for moving many rows at once

    @classmethod
    def from_environment(cls) -> Self:
        settings = Settings.from_environment(os.environ)
        telemetry = Telemetry(settings.name)
        return cls(settings, boto3.Session(), SystemClock(), SystemRandom(), telemetry, THREADS)

    @cached_property
    def dynamo(self) -> Dynamo:
        return Dynamo(self.session.client("dynamodb", config=PATIENT), self.clock, self.random)

    @cached_property
    def inbox(self) -> Inbox:
        return Inbox(self.dynamo, self.settings)

    @cached_property
    def reader(self) -> InboxReader:
        def report(row_id: str, error: Exception) -> None:
            self.telemetry.error("unreadable", error, id=row_id)

        return InboxReader(self.dynamo, self.settings.inbox_table, report)

    @cached_property
    def control(self) -> Control:
        return Control(self.dynamo, self.settings)

    @property
    def memory(self) -> "Memory":
        from stripe_inbox._keys.memory import Memory  # not on ingest's cold start

        return Memory(self.control, self.reader)

    @cached_property
    def dispatcher(self) -> Dispatcher:
        sqs, retries = self.session.client("sqs", config=PATIENT), self.settings.retry_queue_url
        queue = Queue(sqs, self.settings.queue_url)
        return Dispatcher(queue, self.telemetry, DelayQueue(sqs, retries) if retries else None)

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets(self.session.client("secretsmanager", config=PATIENT))

    @cached_property
    def stripe(self) -> StripeGateway:
        return StripeGateway(self._api_key, self.settings.stripe_api_base, self.settings.livemode)

    def books(
        self,
        app: Manifest,
        *,
        reads_sql: bool = False,
        has_time: Callable[[], bool] = lambda: True,
        timeout: float = PAGE_SECONDS,
    ) -> "Books":
        """Gather what is needed to check, backfill or fulfil the app's payments.

        Only a command sets `reads_sql`, since no Lambda but the consumer can reach the user's
        database.
        """
        from stripe_inbox._keys.deployed import open_deployed
        from stripe_inbox._reconciler.payments import Books

        @cache
        def keys_of(operation: str) -> "KeyStore | None":
            outline = app.operations[operation]
            is_in_reach = reads_sql or not outline.in_postgres
            return open_deployed(outline, self.inbox, self.secrets) if is_in_reach else None

        pages = Pages(replace(self.stripe, timeout=timeout), self.clock, self.random, has_time)
        return Books(
            app,
            pages,
            self.inbox,
            self.reader,
            self.control,
            self.dispatcher,
            keys_of,
            self.threads,
        )

    def recorded(self, parameter: str, address: str | None = None) -> Any:
        """What the last deploy recorded. `address` is "<stack>/<inbox>": on AWS, its name."""
        name = parameter_path(address or self.settings.name, parameter)
        return json.loads(self._ssm.get_parameter(Name=name)["Parameter"]["Value"])

    @cached_property
    def _ssm(self) -> Any:
        return self.session.client("ssm", config=PATIENT)

    def _api_key(self) -> str | None:
        if secret_id := self.settings.api_key_secret_id:
            for fresh in (False, True):  # a cached placeholder must not hide a key just stored
                if is_api_key(key := trimmed(self.secrets.get(secret_id, fresh=fresh))):
                    return key
        return None


class InvocationFailedError(Exception):
    """Stands in for an uncaught error, whose message Lambda would print."""


def entry_point(build: Callable[[Runtime], LambdaHandler]) -> LambdaHandler:
    """Make the function that Lambda calls, which runs `build` once in each process.

    An uncaught error is replaced by its class and place, since its message may hold personal data.
    """

    @cache
    def built() -> LambdaHandler:
        return build(Runtime.from_environment())

    def handler(event: Any, context: Any) -> Any:
        try:
            return built()(event, context)
        except BaseException as error:
            cause = error.__cause__ or error
            summary = f"{type(cause).__name__} at {location_of(cause)}"
        # Raised out here, so that it does not carry the original as its context.
        raise InvocationFailedError(summary)

    if SETTINGS_VARIABLE in os.environ and os.environ.get("_HANDLER", "").startswith(
        f"{build.__module__}."
    ):
        # Build now, since Lambda's init phase has a whole CPU. If that fails, `handler` builds
        # again and reports the error.
        with suppress(Exception):
            built()
    return handler
