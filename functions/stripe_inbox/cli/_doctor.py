"""`stripe-inbox doctor`. A finding names secrets, and never holds one."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from datetime import timedelta
from enum import StrEnum
from functools import cached_property

import typer
from botocore.exceptions import BotoCoreError, ClientError

from stripe_inbox._clients import PATIENT
from stripe_inbox._clients.endpoints import Endpoint, endpoints_at, lacks_secret, secret_name
from stripe_inbox._clients.secrets import SigningSecrets
from stripe_inbox._clients.stripe import Pages, known_event_types
from stripe_inbox._core.event_types import PROBE_TYPE, enabled_events, is_thin, unknown_types
from stripe_inbox._oncall.status import held_operations, read_health
from stripe_inbox._reconciler.progress import Reconciliations, RunState, is_silent
from stripe_inbox.cli import _options as options
from stripe_inbox.cli._errors import describe
from stripe_inbox.cli._output import print_json, say
from stripe_inbox.cli._samples import new_id
from stripe_inbox.cli._send import deliver
from stripe_inbox.cli._target import Target, find_target
from stripe_inbox.errors import StripeInboxError

_ROUND_TRIP = timedelta(seconds=30)
_POLL_SECONDS = 0.25
_STORE_KEY = "Store one with `stripe-inbox secret --api-key`."


class Level(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True)
class Finding:
    level: Level
    message: str
    remedy: str | None = None


Findings = Iterator[Finding]


class Doctor:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._runtime = target.runtime
        self._settings = target.runtime.settings
        self._key_works = False

    def run(self) -> Iterator[tuple[str, Finding]]:
        checks: dict[str, Callable[[], Findings]] = {
            "secret": self._secret,
            "mode": self._mode,
            "endpoint": self._endpoint,
            "types": self._types,
            "operations": self._operations,
            "alarms": self._alarms,
            "reconciler": self._reconciler,
            "round-trip": self._round_trip,
        }
        for name, check in checks.items():
            try:
                for finding in check():
                    yield name, finding
            except (StripeInboxError, BotoCoreError, ClientError) as error:
                yield name, Finding(Level.FAILED, "This could not be checked.", describe(error))

    @cached_property
    def _secrets(self) -> SigningSecrets:
        return SigningSecrets.parse(self._runtime.secrets.get(self._settings.signing_secret_id))

    @cached_property
    def _pages(self) -> Pages:
        return Pages(self._runtime.stripe, self._runtime.clock, self._runtime.random)

    @cached_property
    def _endpoints(self) -> list[Endpoint]:
        """Those at this inbox's URL. A disabled one that has a successor is left out."""
        listed = self._pages.all("/v1/webhook_endpoints")
        ours = endpoints_at(self._target.deployment.webhook_url, listed)
        served = {each.connect for each in ours if each.enabled}
        return [each for each in ours if each.enabled or each.connect not in served]

    def _secret(self) -> Findings:
        names = sorted(self._secrets.by_name)
        remedy = "Run `stripe-inbox setup`, or store the whsec_ value with `stripe-inbox secret`."
        if self._secrets.holds_api_key:
            yield Finding(Level.FAILED, "An API key is stored as a signing secret.", remedy)
        elif not names:
            yield Finding(Level.FAILED, "No signing secret is stored: Stripe gets 503.", remedy)
        else:
            yield Finding(Level.OK, f"Signing secrets: {', '.join(names)}.")

    def _mode(self) -> Findings:
        mode = self._target.mode
        if not self._runtime.stripe.has_key:
            yield Finding(Level.WARNING, f"A {mode} inbox with no API key.", _STORE_KEY)
            return
        try:
            newest = self._pages.page("/v1/events", limit=1).objects
        except StripeInboxError as error:
            remedy = f"The inbox needs a {mode} key that may read events. {_STORE_KEY}"
            yield Finding(Level.FAILED, str(error), remedy)
            return
        if any(each.get("livemode") is (not self._settings.livemode) for each in newest):
            yield Finding(Level.FAILED, f"The API key is not a {mode} key.", _STORE_KEY)
            return
        self._key_works = True
        yield Finding(Level.OK, f"The inbox and its API key are both in {mode} mode.")

    def _endpoint(self) -> Findings:
        url = self._target.deployment.webhook_url
        if not self._key_works:
            yield Finding(Level.SKIPPED, "Stripe cannot be asked without a working API key.")
        elif self._endpoints:
            for endpoint in self._endpoints:
                yield self._about(endpoint)
        elif (
            forwarder := self._target.deployment.forwarder
        ) and not self._settings.stripe_api_base:
            yield Finding(Level.SKIPPED, f"Stripe reaches this inbox through `{forwarder}`.")
        elif (patterns := self._target.manifest.types) and all(map(is_thin, patterns)):
            yield Finding(Level.SKIPPED, "The app handles only thin events.")
        else:
            remedy = "Run `stripe-inbox setup`. If one exists, the API key is another account's."
            yield Finding(Level.FAILED, f"Stripe has no endpoint for {url}.", remedy)

    def _about(self, endpoint: Endpoint) -> Finding:
        if not endpoint.enabled:
            remedy = f"Run `{_setup(endpoint)}`, then `stripe-inbox reconcile`."
            return Finding(Level.FAILED, f"{endpoint.id} is disabled.", remedy)
        if lacks_secret(self._secrets.by_name, connect=endpoint.connect):
            name = secret_name(connect=endpoint.connect)
            remedy = f"Reveal it in Stripe, and store it with `stripe-inbox secret --name {name}`."
            return Finding(Level.FAILED, f"The secret of {endpoint.id} is not stored.", remedy)
        if endpoint.api_version is None:
            message = f"{endpoint.id} has no pinned API version, so its events may change shape."
            remedy = f"Delete it in Stripe, then run `{_setup(endpoint)}`."
            return Finding(Level.WARNING, message, remedy)
        message = f"{endpoint.id} is enabled for {endpoint.url}, at {endpoint.api_version}."
        return Finding(Level.OK, message)

    def _types(self) -> Findings:
        patterns, known = self._target.manifest.types, known_event_types()
        if unknown := unknown_types(patterns, known):
            message = f"The Stripe SDK knows no type like {', '.join(unknown)}."
            yield Finding(Level.WARNING, message, "Check `on=`, or upgrade the SDK.")
        if thin := [each for each in patterns if is_thin(each)]:
            message = f"Thin events are not checked: {', '.join(thin)}."
            yield Finding(Level.WARNING, message, "Check their event destination in Stripe.")
        if not (self._key_works and self._endpoints):
            yield Finding(Level.SKIPPED, "There is no endpoint to compare with the app.")
            return
        wanted = set(enabled_events(patterns, known))
        for endpoint in self._endpoints:
            remedy = f"Run `{_setup(endpoint)}`."
            if "*" not in endpoint.types and (missing := sorted(wanted - endpoint.types)):
                yield Finding(Level.FAILED, f"{endpoint.id} lacks {', '.join(missing)}.", remedy)
            elif "*" not in wanted and (extra := sorted(endpoint.types - wanted)):
                message = f"{endpoint.id} sends what no operation handles: {', '.join(extra)}."
                yield Finding(Level.WARNING, message, remedy)
            else:
                yield Finding(Level.OK, f"{endpoint.id} sends the types that the app handles.")

    def _operations(self) -> Findings:
        runtime = self._runtime
        health = read_health(runtime.reader, runtime.control, runtime.clock.now())
        for conflict in held_operations(runtime.memory, self._target.manifest, health):
            yield Finding(Level.FAILED, conflict, "Its events wait until then.")

    def _alarms(self) -> Findings:
        topic = self._target.deployment.alarm_topic_arn
        if topic is None:
            yield Finding(Level.SKIPPED, "This inbox has no alarms.")
            return
        sns = self._runtime.session.client("sns", config=PATIENT)
        pages = sns.get_paginator("list_subscriptions_by_topic").paginate(TopicArn=topic)
        arns = [each["SubscriptionArn"] for page in pages for each in page["Subscriptions"]]
        if confirmed := sum(arn.startswith("arn:") for arn in arns):
            yield Finding(Level.OK, f"Confirmed subscribers to the alarm topic: {confirmed}.")
        elif "PendingConfirmation" in arns:
            remedy = "Follow the link in the message from AWS."
            yield Finding(Level.FAILED, "No subscriber to the alarms has confirmed.", remedy)
        else:
            remedy = (
                f"Run `aws sns subscribe --topic-arn {topic} --protocol email "
                "--notification-endpoint ADDRESS`."
            )
            yield Finding(Level.FAILED, "Nobody is subscribed to the alarms.", remedy)

    def _reconciler(self) -> Findings:
        run = Reconciliations(self._runtime.control).last_run()
        try_it = "Run `stripe-inbox reconcile`."
        if not self._runtime.stripe.has_key:
            yield Finding(Level.WARNING, "It is off: missed events are not recovered.", _STORE_KEY)
        elif run is None or run.state is RunState.OFF:
            yield Finding(Level.SKIPPED, "It has not run with this API key yet.")
        elif is_silent(run.at, self._runtime.clock.now()):
            remedy = f"Check its schedule and its log. {try_it}"
            yield Finding(Level.FAILED, f"It last ran at {run.at:%F %R}Z.", remedy)
        elif run.trouble:
            level = Level.FAILED if run.state is RunState.FAILED else Level.WARNING
            yield Finding(level, run.trouble, try_it)
        elif run.recovered:
            # No API gives an endpoint's secret, so this is the one sign here of a wrong one.
            message = f"Its last run found events that never arrived: {run.recovered}."
            remedy = "Look at the endpoint's deliveries in Stripe. The stored secret may be wrong."
            yield Finding(Level.WARNING, message, remedy)
        else:
            message = f"Its last run, at {run.at:%F %R}Z, is {run.state}."
            yield Finding(Level.OK, " ".join([message, *run.notes]))

    def _round_trip(self) -> Findings:
        secret = next(iter(self._secrets.by_name.values()), None)
        if secret is None:
            yield Finding(Level.SKIPPED, "There is no secret to sign with.")
            return
        probe_id, url = new_id("evt_probe"), self._target.deployment.webhook_url
        probe = {"id": probe_id, "type": PROBE_TYPE, "livemode": self._settings.livemode}
        reply = deliver(url, json.dumps(probe).encode(), secret)
        if not reply.is_stored:
            message = f"{url} answered a signed event with {reply.status}."
            remedy = str(reply.body.get("message") or "Look at the ingest Lambda's log.")
            yield Finding(Level.FAILED, message, remedy)
        elif self._runtime.control.pauses().active:
            message = "A signed event was stored, but the inbox is paused."
            yield Finding(Level.WARNING, message, "Run `stripe-inbox resume` when you are ready.")
        elif self._finishes(probe_id):
            yield Finding(Level.OK, "A signed event was stored, queued and consumed.")
        else:
            message = f"{probe_id} was stored, but not consumed in {_ROUND_TRIP.seconds} seconds."
            remedy = "Run `stripe-inbox status`, and look at the relay's and the consumer's logs."
            yield Finding(Level.FAILED, message, remedy)

    def _finishes(self, row_id: str) -> bool:
        clock = self._runtime.clock
        deadline = clock.now() + _ROUND_TRIP
        while clock.now() < deadline:
            row = self._runtime.reader.get(row_id)
            if row and row.state.is_finished:
                return True
            clock.sleep(_POLL_SECONDS)
        return False


def _setup(endpoint: Endpoint) -> str:
    return "stripe-inbox setup --connect" if endpoint.connect else "stripe-inbox setup"


_STYLES = {Level.SKIPPED: "dim", Level.WARNING: "yellow", Level.FAILED: "bold red"}


def doctor(
    stack: options.Stack = None, inbox: options.InboxName = None, as_json: options.Json = False
) -> None:
    """Check the secret, the mode, Stripe's endpoint, the alarms and a signed round trip.

    The round trip runs no handler. The exit status is 1 if any check fails.
    """
    findings = []
    for check, finding in Doctor(find_target(stack, inbox)).run():
        findings.append({"check": check, **asdict(finding)})
        if not as_json:
            _print(check, finding)
    healthy = all(each["level"] is not Level.FAILED for each in findings)
    if as_json:
        print_json({"ok": healthy, "findings": findings})
    if not healthy:
        raise typer.Exit(1)


def _print(check: str, finding: Finding) -> None:
    label = f"{finding.level:<9}{check:<12}"
    say(label + finding.message, _STYLES.get(finding.level, ""))
    if finding.remedy:
        say(" " * len(label) + finding.remedy)
