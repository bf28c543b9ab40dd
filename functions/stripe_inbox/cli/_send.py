"""`stripe-inbox send`: posting events as Stripe would."""

import json
import sys
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Annotated, Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import typer

from stripe_inbox._clients.secrets import DEFAULT_SECRET_NAME
from stripe_inbox._clients.stripe import sign
from stripe_inbox._core.envelope import Envelope
from stripe_inbox._dev.emulator import is_loopback
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._event_files import read_events
from stripe_inbox.cli._output import note, print_json, print_table, status
from stripe_inbox.cli._samples import SAMPLES, new_id, sample
from stripe_inbox.cli._secret import PREVIOUS, StripeSecrets
from stripe_inbox.cli._target import Target, find_target
from stripe_inbox.errors import ConfigurationError, StripeInboxError

_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class WebhookReply:
    status: int
    body: dict[str, Any]

    @property
    def is_stored(self) -> bool:
        return self.status == 200 and self.body.get("received") is True


def deliver(url: str, body: bytes, secret: str) -> WebhookReply:
    headers = {"content-type": "application/json", "stripe-signature": sign(body, secret)}
    parts = urlsplit(url)
    if (parts.hostname or "").endswith(".localhost"):
        # An emulator's API. Such names mean loopback (RFC 6761), but not every resolver knows.
        headers["host"] = parts.netloc
        url = parts._replace(netloc=f"127.0.0.1:{parts.port or 80}").geturl()
    opener = build_opener(ProxyHandler({} if is_loopback(url) else None))
    try:
        try:
            response = opener.open(Request(url, body, headers), timeout=_TIMEOUT_SECONDS)
        except HTTPError as refusal:
            response = refusal
        with response:
            return WebhookReply(response.status, _json_object(response.read()))
    except (OSError, HTTPException) as error:
        remedy = "Is `stripe-inbox dev` running?" if is_loopback(url) else "Check the network."
        reason = getattr(error, "reason", error)
        raise StripeInboxError(f"No answer from {url} ({reason}). {remedy}") from None


def _json_object(content: bytes) -> dict[str, Any]:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def send(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE|SAMPLE|-]...",
            show_default="invoice.paid",
            help=f"Files, `-` for standard input, or samples: {', '.join(SAMPLES)}.",
        ),
    ] = None,
    event_type: Annotated[
        str | None, typer.Option("--type", help="The type, where a file holds only event data.")
    ] = None,
    fresh_ids: Annotated[
        bool, typer.Option("--fresh-ids", help="Give each event a new id, making it a twin.")
    ] = False,
    times: Annotated[int, typer.Option(min=1, help="Deliver each event this many times.")] = 1,
    stack: options.Stack = None,
    inbox: options.InboxName = None,
    as_json: options.Json = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
) -> None:
    """Sign events with the inbox's secret and post them, as Stripe would."""
    # Everything is read first, so that a mistake in the last file sends nothing.
    bodies = read_events(map(_read, sources or ["invoice.paid"]), event_type)
    if fresh_ids:
        bodies = [json.dumps(json.loads(each) | {"id": new_id("evt")}).encode() for each in bodies]
    target = find_target(stack, inbox)
    secret, url = signing_secret_of(target), target.deployment.webhook_url
    if target.runtime.settings.livemode and not dry_run:
        count = "1 event" if len(bodies) == 1 else f"{len(bodies)} events"
        options.confirm(f"This posts {count} to {target.label}, with real effects.", yes=yes)

    results = []
    try:
        for body in bodies:
            for _ in range(times):
                results.append(_result(body, None if dry_run else deliver(url, body, secret)))
    finally:  # what was sent before a failure is still reported
        if as_json:
            print_json({"url": url, "dry_run": dry_run, "events": results})
        elif results:
            _print(results)
    if refused := [each for each in results if each["outcome"] == "refused"]:
        reason = refused[0]["message"] or f"The answer from {url} is not the inbox's."
        note(f"Error: {len(refused)} of {len(results)} refused. {reason}")
        raise typer.Exit(1)


def _read(source: str) -> tuple[str, bytes]:
    if source == "-":
        return "standard input", sys.stdin.buffer.read()
    if Path(source).exists():
        return source, Path(source).read_bytes()
    if source in SAMPLES:
        return source, json.dumps(sample(source)).encode()
    raise ConfigurationError(
        f"{source} is neither a file nor a sample. The samples are {', '.join(SAMPLES)}."
    )


def signing_secret_of(target: Target) -> str:
    by_name = StripeSecrets(target.runtime).signing_secrets()
    if not by_name:
        raise ConfigurationError(
            f"There is no signing secret in {target.label}. Store one with `stripe-inbox secret`."
        )
    return by_name[min(by_name, key=lambda n: (n != DEFAULT_SECRET_NAME, n.endswith(PREVIOUS)))]


def _result(body: bytes, reply: WebhookReply | None) -> dict[str, Any]:
    event, answer = Envelope.parse(body), reply.body if reply else {}
    if reply is None:
        outcome = "not sent"
    elif not reply.is_stored:
        outcome = "refused"
    else:
        outcome = "duplicate" if answer.get("duplicate") else "stored"
    return {
        "id": event.id,
        "type": event.type,
        "outcome": outcome,
        "status": reply and reply.status,
        "error": answer.get("error"),
        "message": answer.get("message"),
    }


def _print(results: list[dict[str, Any]]) -> None:
    print_table(
        ("Id", "Type", "Outcome", "Status", "Error"),
        ((r["id"], r["type"], status(r["outcome"]), r["status"], r["error"]) for r in results),
    )
