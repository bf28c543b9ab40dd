"""The `stripe-inbox` command. Most subcommands have the module of their name."""

from importlib.metadata import version
from typing import Annotated

import typer

from stripe_inbox.cli import (
    _backfill,
    _close,
    _daily_check,
    _demo,
    _dev,
    _doctor,
    _erase,
    _events,
    _explain,
    _init,
    _keys,
    _pause,
    _preview,
    _reconcile,
    _release,
    _replay,
    _secret,
    _send,
    _setup,
    _simulate,
    _status,
    _verify,
)
from stripe_inbox.cli._errors import ErrorReporter

app = typer.Typer(
    name="stripe-inbox",
    help="Stripe webhooks that take effect exactly once.",
    cls=ErrorReporter,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode="markdown",
    pretty_exceptions_enable=False,  # they can show local variables, and so secrets
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"stripe-inbox {version('stripe-inbox')}")
        raise typer.Exit


@app.callback()
def _global_options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


app.command()(_demo.demo)
app.command()(_init.init)
app.command()(_dev.dev)
app.command()(_send.send)
app.add_typer(_simulate.app)
app.command()(_keys.schema)
app.add_typer(_events.app)
app.command()(_status.status)
app.command()(_explain.explain)
app.command()(_verify.verify)
app.command()(_daily_check.daily_check)
app.command()(_preview.preview)
app.command()(_backfill.backfill)
app.command()(_replay.replay)
app.command()(_close.close)
app.command()(_pause.pause)
app.command()(_pause.resume)
app.command()(_release.release)
app.command()(_erase.erase)
app.command(context_settings=_secret.CONTEXT_SETTINGS)(_secret.secret)
app.command()(_setup.setup)
app.command()(_doctor.doctor)
app.command()(_reconcile.reconcile)
app.add_typer(_keys.app)


def main() -> None:
    app(prog_name="stripe-inbox")
