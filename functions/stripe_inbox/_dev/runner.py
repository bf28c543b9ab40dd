"""One whole inbox in this process: the real Lambda handlers, on an emulator."""

import json
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from random import SystemRandom
from threading import Event, Thread
from typing import TYPE_CHECKING

from stripe_inbox._app.app import App
from stripe_inbox._clients.answers import refuse_other_answers
from stripe_inbox._clients.log import Telemetry
from stripe_inbox._clients.secrets import DEFAULT_SECRET_NAME, SigningSecrets
from stripe_inbox._core.clock import SystemClock
from stripe_inbox._core.extras import require_extra
from stripe_inbox._core.settings import (
    DEPLOYMENT_PARAMETER,
    MANIFEST_PARAMETER,
    STACK_VARIABLE,
    Deployment,
    parameter_path,
)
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
from stripe_inbox._runtime import Handler, Runtime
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

_INBOX = "Inbox"
_FULFIL = "fulfil"
_CONSUMERS = 4
_SECONDS_AFTER_ERROR = 1
_SECONDS_TO_FINISH = 2
_SECONDS_BETWEEN_RECONCILIATIONS = 300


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


@contextmanager
def local_inbox(
    app: App,
    *,
    handlers: str,
    endpoint: str,
    log: Callable[[str], None],
    port: int = 0,
    seeds: Seeds | None = None,
) -> Iterator[LocalInbox]:
    """Run until the block ends, taking up whatever an earlier run left on this emulator."""
    require_extra("local", "werkzeug")
    from stripe_inbox._dev.gateway import Gateway

    seeds, session = seeds or Seeds(), emulator_session(endpoint)
    refuse_other_answers(session)
    with Gateway(port) as gateway:
        settings = provision(
            session,
            app,
            name=DEV_STACK,
            handlers=handlers,
            visibility_seconds=VISIBILITY_SECONDS,
            secrets=seeds.app_secrets,
            stripe_api_base=seeds.api_base,
            local=True,
        )
        runtime = Runtime(
            settings, session, SystemClock(), SystemRandom(), Telemetry(settings.name, log)
        )
        signing_secret, audit_password = _store_secrets(runtime, seeds)
        inbox = LocalInbox(
            runtime=runtime,
            webhook_url=f"{gateway.url}/webhook",
            audit_url=f"{gateway.url}/events",
            signing_secret=signing_secret,
            audit_password=audit_password,
            environment=emulator_environment(endpoint) | {STACK_VARIABLE: DEV_STACK},
        )
        if reason := preflight.refusal(runtime, app.manifest(), f"{DEV_STACK}/{_INBOX}"):
            raise OperationHeldError(reason)
        _record(inbox, app)
        with _running(runtime, app, gateway):
            yield inbox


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


def _record(inbox: LocalInbox, app: App) -> None:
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
        MANIFEST_PARAMETER: app.manifest().to_dict(),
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


@contextmanager
def _running(runtime: Runtime, app: App, gateway: "Gateway") -> Iterator[None]:
    def invoking(handler: Handler, timeout: timedelta = TIMEOUT) -> "Integration":
        return lambda event: handler(event, Context(runtime.clock, timeout))

    read = invoking(audit.build(runtime))
    gateway.routes = {
        "POST /webhook": invoking(ingest.build(runtime)),
        "GET /events": read,
        "GET /events/{id}": read,
    }
    gateway.functions = {_FULFIL: invoking(fulfil.build(runtime, f"{DEV_STACK}/{_INBOX}"))}
    sweep_every = runtime.settings.timing.sweep_every.total_seconds()
    build_consumer = partial(consumer.build, runtime, app, _how_to_set)
    reconcile = invoking(reconciler.build(runtime, f"{DEV_STACK}/{_INBOX}"), RECONCILE_TIMEOUT)
    jobs: list[tuple[str, Callable[[], object], float]] = [
        ("relay", StreamPoller(runtime, relay.build(runtime)).poll, 0),
        ("sweeper", partial(invoking(sweeper.build(runtime)), {}), sweep_every),
        ("reconciler", partial(reconcile, {}), _SECONDS_BETWEEN_RECONCILIATIONS),
        *(("consumer", QueuePoller(runtime, build_consumer).poll, 0) for _ in range(_CONSUMERS)),
    ]
    stopping = Event()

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
    threads.append(Thread(target=gateway.serve_forever, args=(0.05,), daemon=True))
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        gateway.shutdown()
        deadline = time.monotonic() + _SECONDS_TO_FINISH
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
