"""One whole inbox: the real Lambda handlers, on an emulator.

As on AWS, only the consumers hold the user's code, so they can have a process of their own.
"""

import json
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from random import SystemRandom
from threading import Event, Thread
from typing import TYPE_CHECKING, Self

from stripe_inbox._app.app import App
from stripe_inbox._clients.answers import refuse_other_answers
from stripe_inbox._clients.log import Telemetry
from stripe_inbox._clients.secrets import DEFAULT_SECRET_NAME, SigningSecrets
from stripe_inbox._core.clock import SystemClock
from stripe_inbox._core.extras import require_extra
from stripe_inbox._core.manifest import Manifest
from stripe_inbox._core.settings import (
    DEPLOYMENT_PARAMETER,
    MANIFEST_PARAMETER,
    STACK_VARIABLE,
    Deployment,
    Settings,
    parameter_path,
)
from stripe_inbox._core.tables import Table
from stripe_inbox._dev.emulator import emulator_environment, emulator_session
from stripe_inbox._dev.pollers import (
    TIMEOUT,
    VISIBILITY_SECONDS,
    Context,
    QueuePoller,
    StreamPoller,
)
from stripe_inbox._dev.resources import UNSET, provision
from stripe_inbox._reconciler.progress import RECONCILE_TIMEOUT
from stripe_inbox._runtime import LambdaHandler, Runtime
from stripe_inbox.errors import OperationHeldError
from stripe_inbox.lambdas import (
    audit,
    consumer,
    fulfil,
    ingest,
    preflight,
    reconciler,
    relay,
    sweeper,
)

if TYPE_CHECKING:
    from stripe_inbox._dev.gateway import Gateway, Integration

STARTER_APP = "stripe_inbox.starter.handlers:app"
SECRET_PREFIX = "STRIPE_INBOX_SECRET_"
DEV_STACK = "stripe-inbox-dev"  # apart from any stack that is deployed to the same emulator
SECONDS_TO_FINISH = 2

_INBOX = "Inbox"
_ADDRESS = f"{DEV_STACK}/{_INBOX}"
_FULFIL = "fulfil"
_APP_NOT_LOADED = {
    "state": "pending",
    "reason": "`stripe-inbox dev` has not loaded the app yet. See its log.",
    "operations": [],
}
_CONSUMERS = 4
_SECONDS_AFTER_ERROR = 1
_SECONDS_BETWEEN_RECONCILIATIONS = 300

Log = Callable[[str], None]
_BackgroundTask = tuple[
    str, Callable[[], object], float
]  # a name, a step, and the seconds between steps


@dataclass(frozen=True, kw_only=True, repr=False)
class Seeds:
    """What a deployed inbox would be given after its first deploy."""

    signing_secret: str | None = None
    api_key: str | None = None
    api_base: str | None = None
    app_secrets: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, repr=False)
class LocalInbox:
    runtime: Runtime
    webhook_url: str
    audit_url: str
    signing_secret: str
    audit_password: str
    environment: dict[str, str]  # points boto3 and the commands at this inbox


@dataclass(frozen=True)
class Outline:
    """What a deploy needs to know of an app."""

    manifest: Manifest
    tables: Mapping[str, Table]

    @classmethod
    def of(cls, app: App) -> Self:
        return cls(app.manifest(), app.tables)


@contextmanager
def local_inbox(
    app: App, *, handlers: str, endpoint: str, log: Log, port: int = 0, seeds: Seeds | None = None
) -> Iterator[LocalInbox]:
    """Run a whole inbox, consumers included, in this process until the block ends."""
    with local_stack(handlers, endpoint, log, port, seeds or Seeds()) as stack:
        inbox = stack.deploy(Outline.of(app))
        with consuming(inbox.runtime, app):
            yield inbox


@contextmanager
def local_stack(
    handlers: str, endpoint: str, log: Log, port: int, seeds: Seeds
) -> Iterator["LocalStack"]:
    """Run all of an inbox but its consumers, with whatever an earlier run left on this emulator."""
    require_extra("local", "werkzeug")
    from stripe_inbox._dev.gateway import Gateway

    with Gateway(port) as gateway, ExitStack() as running:
        yield LocalStack(handlers, endpoint, log, seeds, gateway, running)


class LocalStack:
    """A local inbox without consumers. It stores events even before an app has been deployed."""

    def __init__(
        self,
        handlers: str,
        endpoint: str,
        log: Log,
        seeds: Seeds,
        gateway: "Gateway",
        running: ExitStack,
    ) -> None:
        self._gateway, self._running = gateway, running
        self._has_deployed = False
        session = emulator_session(endpoint)
        refuse_other_answers(session)
        self._provision = partial(
            provision,
            session,
            name=DEV_STACK,
            handlers=handlers,
            visibility_seconds=VISIBILITY_SECONDS,
            secrets=seeds.app_secrets,
            stripe_api_base=seeds.api_base,
            local=True,
        )
        runtime = local_runtime(self._provision(App()), endpoint, log)
        signing_secret, audit_password = _store_secrets(runtime, seeds)
        self.inbox = LocalInbox(
            runtime=runtime,
            webhook_url=f"{gateway.url}/webhook",
            audit_url=f"{gateway.url}/events",
            signing_secret=signing_secret,
            audit_password=audit_password,
            environment=emulator_environment(endpoint) | {STACK_VARIABLE: DEV_STACK},
        )
        self._serve(runtime)

    def deploy(self, app: Outline) -> LocalInbox:
        """Do what a deploy does: check the app, create its tables, and record it for the commands.

        Raises `OperationHeldError` where CloudFormation would refuse the app.
        """
        runtime = self.inbox.runtime
        if reason := preflight.refusal(runtime, app.manifest, _ADDRESS):
            raise OperationHeldError(reason)
        runtime = replace(runtime, settings=self._provision(app))
        inbox = replace(self.inbox, runtime=runtime)
        _record(inbox, app.manifest)
        if not self._has_deployed:  # the reconciler reads what the first deploy records
            self._has_deployed = True
            reconcile = _invoking(runtime, reconciler.build(runtime, _ADDRESS), RECONCILE_TIMEOUT)
            job = ("reconciler", partial(reconcile, {}), _SECONDS_BETWEEN_RECONCILIATIONS)
            self._running.enter_context(_repeating(runtime, [job], Event()))
        self._gateway.functions = {_FULFIL: _invoking(runtime, fulfil.build(runtime, _ADDRESS))}
        return inbox

    def add_route(self, route: str, integration: "Integration") -> None:
        self._gateway.routes = self._gateway.routes | {route: integration}

    def _serve(self, runtime: Runtime) -> None:
        read = _invoking(runtime, audit.build(runtime))
        self._gateway.routes = {
            "POST /webhook": _invoking(runtime, ingest.build(runtime)),
            "GET /events": read,
            "GET /events/{id}": read,
            "GET /events/": read,
            "GET /": read,
            "GET /{path+}": read,
        }
        # A web app that outlives a restart of `dev` calls this before there is an app to deploy.
        self._gateway.functions = {_FULFIL: lambda request: _APP_NOT_LOADED}
        sweep = partial(_invoking(runtime, sweeper.build(runtime)), {})
        jobs: list[_BackgroundTask] = [
            ("relay", StreamPoller(runtime, relay.build(runtime)).poll, 0),
            ("sweeper", sweep, runtime.settings.timing.sweep_every.total_seconds()),
        ]
        self._running.enter_context(_repeating(runtime, jobs, Event()))
        Thread(target=self._gateway.serve_forever, args=(0.05,), daemon=True).start()
        self._running.callback(self._gateway.shutdown)


def local_runtime(settings: Settings, endpoint: str, log: Log) -> Runtime:
    session = emulator_session(endpoint)
    refuse_other_answers(session)
    return Runtime(settings, session, SystemClock(), SystemRandom(), Telemetry(settings.name, log))


@contextmanager
def consuming(runtime: Runtime, app: App) -> Iterator[None]:
    build, stopping = partial(consumer.build, runtime, app, _how_to_set), Event()
    pollers = [QueuePoller(runtime, build, stopping=stopping) for _ in range(_CONSUMERS)]
    with _repeating(runtime, [("consumer", each.poll, 0) for each in pollers], stopping):
        yield


def _store_secrets(runtime: Runtime, seeds: Seeds) -> tuple[str, str]:
    """Returns the signing secret and the audit password, which both outlive a restart."""
    settings, client = runtime.settings, runtime.session.client("secretsmanager")
    assert settings.audit_secret_id
    assert settings.api_key_secret_id

    def read(secret_id: str) -> str:
        return client.get_secret_value(SecretId=secret_id)["SecretString"]

    signing = SigningSecrets.parse(read(settings.signing_secret_id)).by_name
    signing[DEFAULT_SECRET_NAME] = (
        seeds.signing_secret or signing.get(DEFAULT_SECRET_NAME) or f"whsec_{secrets.token_hex(24)}"
    )
    password = read(settings.audit_secret_id)
    if password == UNSET:
        password = secrets.token_hex(12)
    values = {settings.signing_secret_id: json.dumps(signing), settings.audit_secret_id: password}
    if seeds.api_key:
        values[settings.api_key_secret_id] = seeds.api_key
    for secret_id, value in values.items():
        client.put_secret_value(SecretId=secret_id, SecretString=value)
    return signing[DEFAULT_SECRET_NAME], password


def _record(inbox: LocalInbox, app: Manifest) -> None:
    """Leave the parameters that a deploy leaves, by which the commands find an inbox."""
    deployment = Deployment(
        settings=inbox.runtime.settings,
        webhook_url=inbox.webhook_url,
        audit_url=inbox.audit_url,
        forwarder="stripe listen",
        fulfil_function=_FULFIL,
        lambda_endpoint=inbox.webhook_url.removesuffix("/webhook"),
        log_hint="read the log of `stripe-inbox dev`, or start it again",
    )
    ssm = inbox.runtime.session.client("ssm")
    records = {
        DEPLOYMENT_PARAMETER: deployment.to_dict(),
        MANIFEST_PARAMETER: app.to_dict(),
    }
    for name, record in records.items():
        ssm.put_parameter(
            Name=parameter_path(DEV_STACK, _INBOX, name),
            Value=json.dumps(record),
            Type="String",
            Tier="Intelligent-Tiering",
            Overwrite=True,
        )


def _how_to_set(secret: str) -> str:
    return f"Set {SECRET_PREFIX}{secret.upper().replace('-', '_')} and restart `stripe-inbox dev`."


def _invoking(
    runtime: Runtime, handler: LambdaHandler, timeout: timedelta = TIMEOUT
) -> "Integration":
    return lambda event: handler(event, Context(runtime.clock, timeout))


@contextmanager
def _repeating(runtime: Runtime, jobs: list[_BackgroundTask], stopping: Event) -> Iterator[None]:
    def repeat(name: str, step: Callable[[], object], seconds_between: float) -> None:
        while not stopping.is_set():
            try:
                step()
            except BaseException as error:  # whatever ends a Lambda, the next one starts
                if not stopping.is_set():
                    runtime.telemetry.error(f"{name} failed", error)
                stopping.wait(_SECONDS_AFTER_ERROR)
            stopping.wait(seconds_between)

    threads = [Thread(target=repeat, args=job, daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        deadline = time.monotonic() + SECONDS_TO_FINISH
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
