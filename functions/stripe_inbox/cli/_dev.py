"""`stripe-inbox dev`: run the whole pipeline on this machine, against an AWS emulator."""

import json
import os
import shlex
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from stripe_inbox import _audit
from stripe_inbox._core.extras import require_extra
from stripe_inbox._dev.emulator import is_loopback, ministack, point_this_process_at
from stripe_inbox._dev.runner import SECRET_PREFIX, STARTER_APP, LocalInbox, Seeds, local_stack
from stripe_inbox._dev.supervisor import Supervisor
from stripe_inbox._dev.watcher import Watcher
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._dev_reports import ForPeople, ForScripts
from stripe_inbox.cli._output import print_fields
from stripe_inbox.cli._secret import api_key_from, signing_secret_from
from stripe_inbox.cli._simulator import Simulator
from stripe_inbox.errors import ConfigurationError
from stripe_inbox.testing._fake_stripe import FakeStripe

_TO_SEND = ("send invoice.paid", "events list")
_TO_SIMULATE = (
    "simulate subscribe basic",
    "simulate change-plan pro --quantity 3",
    "simulate refund",
    "verify",
    "daily-check",
)


def dev(
    app: Annotated[
        str,
        typer.Option(
            metavar="MODULE:ATTR",
            show_default="the starter app",
            help="Your app, found from the current folder.",
        ),
    ] = STARTER_APP,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 4242,
    secret: Annotated[
        str | None,
        typer.Option(
            envvar="STRIPE_WEBHOOK_SECRET",
            metavar="whsec_...",
            help="The signing secret that `stripe listen` prints. Made up if absent.",
        ),
    ] = None,
    aws_endpoint: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A running emulator, whose data outlives this command."),
    ] = None,
    fake_stripe: Annotated[
        bool,
        typer.Option("--fake-stripe", help="Run a stand-in Stripe account, for `simulate`."),
    ] = False,
    reload: Annotated[bool, typer.Option(help="Load the app again when its code changes.")] = True,
    as_json: options.Json = False,
) -> None:
    """Run the whole pipeline on this machine, in test mode, with no AWS account."""
    if aws_endpoint is not None and not is_loopback(aws_endpoint):
        raise ConfigurationError(
            f"--aws-endpoint {aws_endpoint} is not on this machine, and dev never uses real AWS. "
            "Give an emulator's URL, such as http://127.0.0.1:4566, or leave the option out."
        )
    if fake_stripe and aws_endpoint is not None:
        raise ConfigurationError(
            "The account of --fake-stripe ends with dev, and an inbox on --aws-endpoint would "
            "outlive its payments. Leave out one of the two."
        )
    require_extra("local", "werkzeug")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        account = stack.enter_context(FakeStripe()) if fake_stripe else None
        to_stripe = (
            {"STRIPE_API_KEY": account.api_key, "STRIPE_API_BASE": account.url} if account else {}
        )
        os.environ.update(to_stripe)  # so that the handlers' process never has a real key from here
        seeds = _seeds(secret, os.environ)
        stdout = stack.enter_context(_stdout_reserved())
        report = ForScripts() if as_json else ForPeople()
        watcher = Watcher(Path.cwd() if reload and app != STARTER_APP else None)
        # It starts first, so that its process and the emulator's get ready side by side.
        supervisor = stack.enter_context(closing(Supervisor(app, report, watcher)))
        endpoint = aws_endpoint.rstrip("/") if aws_endpoint else stack.enter_context(ministack())
        point_this_process_at(endpoint)
        local = stack.enter_context(local_stack(app, endpoint, report.log, port, seeds))
        stack.callback(supervisor.close)  # while its handlers still have an emulator
        if account:
            Simulator(account, local).listen()

        def announce(inbox: LocalInbox) -> None:
            inbox = replace(inbox, environment=inbox.environment | to_stripe)
            if as_json:
                print(json.dumps(_description(inbox)), file=stdout)
            else:
                _welcome(inbox, app, stdout, _TO_SIMULATE if account else _TO_SEND)
            stdout.flush()

        supervisor.run(local, endpoint, announce)


def _seeds(secret: str | None, environment: Mapping[str, str]) -> Seeds:
    api_key = environment.get("STRIPE_API_KEY")
    return Seeds(
        signing_secret=secret and signing_secret_from(secret, "--secret or STRIPE_WEBHOOK_SECRET"),
        api_key=api_key and api_key_from(api_key, "STRIPE_API_KEY", livemode=False),
        api_base=environment.get("STRIPE_API_BASE") or None,
        app_secrets={
            name: value
            for variable, value in environment.items()
            if variable.startswith(SECRET_PREFIX) and value
            for name in _spellings(variable.removeprefix(SECRET_PREFIX))
        },
    )


def _spellings(name: str) -> set[str]:
    return {name, name.lower(), name.lower().replace("_", "-")}


@contextmanager
def _stdout_reserved() -> Iterator[TextIO]:
    """Yield the real standard output. What anyone else writes there goes to standard error."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w") as real, redirect_stdout(sys.stderr):
        os.dup2(2, 1)  # for subprocesses and C libraries; never undone, as handlers may outlive us
        yield real


def _description(inbox: LocalInbox) -> dict[str, Any]:
    return {
        "webhook_url": inbox.webhook_url,
        "signing_secret": inbox.signing_secret,
        "audit_url": inbox.audit_url,
        "audit_user": _audit.USER,
        "audit_password": inbox.audit_password,
        "tables": inbox.runtime.settings.tables,
        "env": inbox.environment,
    }


def _welcome(inbox: LocalInbox, app: str, stdout: TextIO, to_try: Sequence[str]) -> None:
    tables = inbox.runtime.settings.tables
    exports = " ".join(f"{name}={shlex.quote(each)}" for name, each in inbox.environment.items())
    fields = {
        "App": app,
        "Webhook": inbox.webhook_url,
        "Signing secret": inbox.signing_secret,
        "Audit": f"{inbox.audit_url}  (user {_audit.USER}, password {inbox.audit_password})",
        **{f"Table {name}": physical_name for name, physical_name in tables.items()},
    }
    print_fields(fields, stdout)
    for line in (
        "",
        "In another terminal:",
        f"  export {exports}",
        *(f"  stripe-inbox {command}" for command in to_try),
        "",
        "Ready. Ctrl-C stops it.",
    ):
        print(line, file=stdout)
