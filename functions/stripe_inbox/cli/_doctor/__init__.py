"""`stripe-inbox doctor`: check a deployed inbox's set-up, at Stripe and on AWS."""

from collections.abc import Callable, Iterator
from dataclasses import asdict

import typer
from botocore.exceptions import BotoCoreError, ClientError

from stripe_inbox.cli import _options as options
from stripe_inbox.cli._doctor.aws import AwsChecks
from stripe_inbox.cli._doctor.checks import CheckResult, CheckResults, Level
from stripe_inbox.cli._doctor.concurrency import ConcurrencyChecks
from stripe_inbox.cli._doctor.inbox import InboxChecks
from stripe_inbox.cli._doctor.stripe import StripeChecks
from stripe_inbox.cli._errors import describe
from stripe_inbox.cli._output import print_json, say
from stripe_inbox.cli._target import Target, find_target
from stripe_inbox.errors import StripeInboxError


def examine(target: Target) -> Iterator[tuple[str, CheckResult]]:
    stripe, aws, inbox = StripeChecks(target), AwsChecks(target), InboxChecks(target)
    checks: dict[str, Callable[[], CheckResults]] = {
        "secret": stripe.secret,
        "mode": stripe.mode,
        "permissions": stripe.permissions,
        "endpoint": stripe.endpoint,
        "types": stripe.types,
        "operations": inbox.operations,
        "alarms": aws.alarms,
        "alarm-topic": aws.topic,
        "alarm-state": aws.alarm_states,
        "sweeper": inbox.sweeper,
        "concurrency": ConcurrencyChecks(target).concurrency,
        "reconciler": inbox.reconciler,
        "round-trip": inbox.round_trip,
        "ping": stripe.ping,
    }
    for name, check in checks.items():
        try:
            for finding in check():
                yield name, finding
        except (StripeInboxError, BotoCoreError, ClientError) as error:
            yield name, CheckResult(Level.FAILED, "This could not be checked.", describe(error))


_STYLES = {Level.SKIPPED: "dim", Level.WARNING: "yellow", Level.FAILED: "bold red"}


def doctor(
    stack: options.Stack = None, inbox: options.InboxName = None, as_json: options.Json = False
) -> None:
    """Check the secret, the mode, Stripe's endpoint, the alarms and a signed round trip.

    The round trip runs no handler. The exit status is 1 if any check fails.
    """
    findings = []
    for check, finding in examine(find_target(stack, inbox)):
        findings.append({"check": check, **asdict(finding)})
        if not as_json:
            _print(check, finding)
    healthy = all(each["level"] is not Level.FAILED for each in findings)
    if as_json:
        print_json({"ok": healthy, "findings": findings})
    if not healthy:
        raise typer.Exit(1)


def _print(check: str, finding: CheckResult) -> None:
    label = f"{finding.level:<9}{check:<13}"
    say(label + finding.message, _STYLES.get(finding.level, ""))
    if finding.remedy:
        say(" " * len(label) + finding.remedy)
