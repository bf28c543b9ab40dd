"""Finding the inbox that a command is about, from what a deploy or `dev` recorded."""

import json
import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from random import SystemRandom

import boto3
from botocore.exceptions import ClientError

from stripe_inbox._clients import PATIENT, THREADS
from stripe_inbox._clients.answers import refuse_other_answers
from stripe_inbox._clients.log import Telemetry
from stripe_inbox._core.clock import SystemClock
from stripe_inbox._core.settings import (
    DEFAULT_STACK,
    DEPLOYMENT_PARAMETER,
    MANIFEST_PARAMETER,
    Deployment,
    Manifest,
    parameter_path,
)
from stripe_inbox._inbox.row import Row
from stripe_inbox._inbox.search import InboxSearch
from stripe_inbox._runtime import Runtime
from stripe_inbox.cli._output import log_problems
from stripe_inbox.errors import ConfigurationError, StripeInboxError


@dataclass(frozen=True)
class Target:
    stack: str
    name: str
    deployment: Deployment
    manifest: Manifest
    runtime: Runtime

    @property
    def mode(self) -> str:
        return "live" if self.deployment.settings.livemode else "test"

    @property
    def label(self) -> str:
        return f"the {self.mode} inbox {self.stack}/{self.name}"

    @property
    def search(self) -> InboxSearch:
        return InboxSearch(self.runtime.reader)

    def row(self, row_id: str) -> Row:
        row = self.search.find(row_id.strip())
        if row is None:
            raise StripeInboxError(
                f"There is no event {row_id} in {self.label}. It never arrived, or has expired. "
                "Look for it with `stripe-inbox events list`."
            )
        return row


def find_target(stack: str | None, inbox: str | None = None) -> Target:
    stack = stack or DEFAULT_STACK
    if not re.fullmatch(r"[\w.-]{1,128}", stack, re.ASCII):
        raise ConfigurationError(f"{stack!r} is not a stack's name. See `cdk list`.")
    # boto3 alone would pass over AWS_REGION, which the CDK and the AWS CLI prefer.
    session = boto3.Session(region_name=os.environ.get("AWS_REGION") or None)
    refuse_other_answers(session)
    inboxes = _recorded(session, parameter_path(stack)).get(stack)
    if not inboxes:
        raise ConfigurationError(_why_not_found(session, stack))
    name = _choose(stack, inboxes, inbox)
    try:
        deployment = Deployment.from_dict(json.loads(inboxes[name][DEPLOYMENT_PARAMETER]))
        manifest = Manifest.from_dict(json.loads(inboxes[name][MANIFEST_PARAMETER]))
    except (KeyError, TypeError, ValueError):
        raise ConfigurationError(
            f"The parameters under {parameter_path(stack, name)} are incomplete or unreadable. "
            "Let any deploy finish, or deploy again with this version of stripe-inbox."
        ) from None
    telemetry = Telemetry(deployment.settings.name, log_problems)
    runtime = Runtime(
        deployment.settings, session, SystemClock(), SystemRandom(), telemetry, THREADS
    )
    return Target(stack, name, deployment, manifest, runtime)


def _recorded(session: boto3.Session, path: str) -> dict[str, dict[str, dict[str, str]]]:
    """The parameters under `path`, by stack, inbox and name."""
    try:
        ssm = session.client("ssm", config=PATIENT)
    except ValueError as error:
        raise ConfigurationError(f"{error}. Check AWS_ENDPOINT_URL and AWS_REGION.") from None
    stacks: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for page in ssm.get_paginator("get_parameters_by_path").paginate(Path=path, Recursive=True):
        for parameter in page["Parameters"]:
            if parts := re.fullmatch(parameter_path("([^/]+)", "(.+)", "(.+)"), parameter["Name"]):
                stacks[parts[1]][parts[2]][parts[3]] = parameter["Value"]
    return stacks


def _choose(stack: str, inboxes: dict[str, dict[str, str]], wanted: str | None) -> str:
    if wanted is None and len(inboxes) == 1:
        return next(iter(inboxes))
    if wanted is not None and wanted in inboxes:
        return wanted
    problem = "several inboxes" if wanted is None else f"no inbox {wanted}"
    choices = " or ".join(f"--inbox {name}" for name in sorted(inboxes))
    raise ConfigurationError(f"The stack {stack} has {problem}. Pass {choices}.")


def _why_not_found(session: boto3.Session, stack: str) -> str:
    problem = f"There is no inbox in a stack called {stack} in {session.region_name}."
    with suppress(ClientError):  # the role may be allowed to see its own stack only
        if others := sorted(_recorded(session, parameter_path("").rstrip("/"))):
            return f"{problem} Pass --stack {' or --stack '.join(others)}, or set AWS_REGION."
    return f"{problem} Check --stack, AWS_REGION and AWS_PROFILE, or deploy it first."
