"""`stripe-inbox secret`: reading and writing an inbox's Stripe secrets."""

import json
import re
import sys
from collections.abc import Mapping
from typing import Annotated

import typer

from stripe_inbox._clients import PATIENT
from stripe_inbox._clients.api_key import NAME_THE_ACCOUNT, ApiKey
from stripe_inbox._clients.secrets import (
    DEFAULT_SECRET_NAME,
    SigningSecrets,
    is_api_key,
    is_signing_secret,
    trimmed,
)
from stripe_inbox._runtime import Runtime
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._event_files import decode
from stripe_inbox.cli._output import note, print_json, say
from stripe_inbox.cli._target import Target, find_target
from stripe_inbox.errors import ConfigurationError

PREVIOUS = ".previous"


class StripeSecrets:
    def __init__(self, runtime: Runtime) -> None:
        self._settings = runtime.settings
        self._client = runtime.session.client("secretsmanager", config=PATIENT)

    def signing_secrets(self) -> dict[str, str]:
        return SigningSecrets.parse(self._read(self._settings.signing_secret_id)).by_name

    def save_signing_secrets(self, by_name: Mapping[str, str]) -> None:
        self._write(self._settings.signing_secret_id, json.dumps(by_name))

    def save_api_key(self, key: str) -> None:
        assert self._settings.api_key_secret_id, "every deploy creates it, and so does `dev`"
        self._write(self._settings.api_key_secret_id, key)

    def _read(self, secret_id: str) -> str:
        return self._client.get_secret_value(SecretId=secret_id).get("SecretString", "")

    def _write(self, secret_id: str, value: str) -> None:
        self._client.put_secret_value(SecretId=secret_id, SecretString=value)


def rotated(by_name: Mapping[str, str], name: str, secret: str) -> dict[str, str]:
    """Return the secrets with `secret` under `name`, and the one it replaces as `name.previous`."""
    replaced = by_name.get(name, secret)
    return {**by_name, name: secret} | ({} if replaced == secret else {name + PREVIOUS: replaced})


def signing_secret_from(pasted: str, source: str) -> str:
    secret = trimmed(pasted)
    if is_signing_secret(secret) and _is_one_word(secret):
        return secret
    problem = (
        "is an API key" if secret.startswith(("sk_", "rk_", "pk_")) else "is not a signing secret"
    )
    raise ConfigurationError(
        f"{source} {problem if secret else 'is empty'}. Give the whsec_ value alone, from the "
        "endpoint's page in Stripe or from `stripe listen --print-secret`."
    )


def api_key_from(pasted: str, source: str, *, livemode: bool) -> str:
    key = trimmed(pasted)
    if not (is_api_key(key) and _is_one_word(key)):
        raise ConfigurationError(
            f"{source} is not a Stripe API key. Give a restricted (rk_) or secret (sk_) key alone."
        )
    ours, other = ("live", "test") if livemode else ("test", "live")
    if "@" in key and not re.fullmatch(r"acct_\w+", ApiKey.parse(key).own_account or ""):
        raise ConfigurationError(f"{source} needs an account's id after its @, as in @acct_123.")
    if ApiKey.parse(key).livemode is (not livemode):
        raise ConfigurationError(
            f"{source} is a {other} key, and this inbox is in {ours} mode. Give a {ours} key."
        )
    return key


def _is_one_word(text: str) -> bool:
    # Stripe shortens a secret with dots or stars until it is revealed.
    return all("!" <= each <= "~" for each in text) and "..." not in text and "*" not in text


# Let stray arguments through to the command. The parser's own complaint would print the secret.
CONTEXT_SETTINGS = {"allow_extra_args": True}

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}")
_SECRET_PREFIXES = ("whsec_", "sk_", "rk_")


def secret(
    context: typer.Context,
    name: Annotated[
        str | None,
        typer.Option(
            show_default=DEFAULT_SECRET_NAME, help="Keeps several endpoints' secrets apart."
        ),
    ] = None,
    api_key: Annotated[
        bool, typer.Option("--api-key", help="Store the Stripe API key instead.")
    ] = False,
    remove: Annotated[
        str | None, typer.Option(metavar="NAME", help="Stop accepting this signing secret.")
    ] = None,
    list_names: Annotated[
        bool, typer.Option("--list", help="Show the names of the signing secrets.")
    ] = False,
    stack: options.Stack = None,
    inbox: options.InboxName = None,
    as_json: options.Json = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
) -> None:
    """Store or rotate a signing secret, read from a prompt or standard input.

    The secret that it replaces stays valid, as NAME.previous, until you remove it.
    """
    if context.args or any((each or "").startswith(_SECRET_PREFIXES) for each in (name, remove)):
        raise ConfigurationError(
            "A secret is never an argument, since shell history keeps it. Run this without one "
            "and paste it at the prompt, or pipe it in. If that was a real secret, roll it."
        )
    if sum((name is not None, api_key, remove is not None, list_names)) > 1:
        raise ConfigurationError("Pass only one of --name, --api-key, --remove and --list.")
    if name is not None and not _NAME.fullmatch(name):
        raise ConfigurationError("--name takes up to 40 letters, digits, - and _, as in `connect`.")

    target = find_target(stack, inbox)
    stripe_secrets = StripeSecrets(target.runtime)
    if api_key:
        pasted = _ask(f"Stripe API key for {target.label}")
        key = api_key_from(pasted, "That", livemode=target.runtime.settings.livemode)
        if ApiKey.parse(key).is_organizations and "@" not in key:
            note(f"Warning: {NAME_THE_ACCOUNT}")
        if not dry_run:
            stripe_secrets.save_api_key(key)
        if as_json:
            print_json({"api_key": True, "dry_run": dry_run})
        else:
            say(f"{'Would store' if dry_run else 'Stored'} the API key of {target.label}.")
        return

    if list_names or remove is not None:
        before = after = stripe_secrets.signing_secrets()
        if remove is not None:
            after = _without(before, remove, target, yes=yes or dry_run)
    else:
        value = signing_secret_from(_ask(f"Signing secret for {target.label}"), "That")
        before = stripe_secrets.signing_secrets()  # after the prompt, which may have stood for long
        after = rotated(before, name or DEFAULT_SECRET_NAME, value)
    if after != before and not dry_run:
        stripe_secrets.save_signing_secrets(after)
    if as_json:
        print_json({"names": sorted(after), "changed": after != before, "dry_run": dry_run})
    else:
        _report(target, sorted(after), dry_run=dry_run)


def _ask(prompt: str) -> str:
    if sys.stdin.isatty():
        return str(typer.prompt(prompt, hide_input=True, err=True))
    return decode(sys.stdin.buffer.read(), "Standard input")


def _without(by_name: dict[str, str], name: str, target: Target, *, yes: bool) -> dict[str, str]:
    if name not in by_name:
        names = ", ".join(sorted(by_name)) or "none"
        raise ConfigurationError(f"No signing secret is called {name}. The names are: {names}.")
    refused = "every event" if len(by_name) == 1 else f"events signed only with {name}"
    options.confirm(f"This makes {target.label} refuse {refused}.", yes=yes)
    return {each: value for each, value in by_name.items() if each != name}


def _report(target: Target, names: list[str], *, dry_run: bool) -> None:
    heading = "Dry run. The signing secrets would be" if dry_run else "Signing secrets"
    say(f"{heading}: {', '.join(names) or 'none, so every delivery gets 503'} ({target.label}).")
    for name in names:
        if name.endswith(PREVIOUS):
            say(f"Once Stripe has expired the old one: stripe-inbox secret --remove {name}")
