"""Finding an inbox, from what a deploy or `dev` recorded in Parameter Store."""

import json
import os
import re
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import boto3
from botocore.exceptions import ClientError

from stripe_inbox._clients import PATIENT
from stripe_inbox._core.manifest import Manifest
from stripe_inbox._core.settings import (
    DEPLOYMENT_PARAMETER,
    MANIFEST_PARAMETER,
    Deployment,
    parameter_path,
)
from stripe_inbox.errors import ConfigurationError


class DeployedInbox(NamedTuple):
    """One inbox as its deploy recorded it."""

    name: str
    deployment: Deployment
    manifest: Manifest


def new_session() -> boto3.Session:
    # boto3 alone would pass over AWS_REGION, which the CDK and the AWS CLI prefer.
    return boto3.Session(region_name=os.environ.get("AWS_REGION") or None)


def find_inbox(
    session: boto3.Session, stack: str, inbox: str | None, spelling: str = "--{} {}"
) -> DeployedInbox:
    """Read the records of a stack's inbox, or raise an error that lists the choices.

    `spelling` is how the caller's user gives a stack or an inbox, as in `--stack NAME`, for that
    error.
    """
    if not re.fullmatch(r"[\w.-]{1,128}", stack, re.ASCII):
        raise ConfigurationError(f"{stack!r} is not a stack's name. See `cdk list`.")
    inboxes = _recorded(session, parameter_path(stack)).get(stack)
    if not inboxes:
        raise ConfigurationError(_why_not_found(session, stack, spelling))
    name = _choose(stack, inboxes, inbox, spelling)
    try:
        deployment = Deployment.from_dict(json.loads(inboxes[name][DEPLOYMENT_PARAMETER]))
        manifest = Manifest.from_dict(json.loads(inboxes[name][MANIFEST_PARAMETER]))
    except (KeyError, TypeError, ValueError):
        raise ConfigurationError(
            f"The parameters under {parameter_path(stack, name)} are incomplete or unreadable. "
            "Let any deploy finish, or deploy again with this version of stripe-inbox."
        ) from None
    return DeployedInbox(name, deployment, manifest)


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


def _choose(
    stack: str, inboxes: dict[str, dict[str, str]], wanted: str | None, spelling: str
) -> str:
    if wanted is None and len(inboxes) == 1:
        return next(iter(inboxes))
    if wanted is not None and wanted in inboxes:
        return wanted
    problem = "several inboxes" if wanted is None else f"no inbox {wanted}"
    choices = " or ".join(spelling.format("inbox", name) for name in sorted(inboxes))
    raise ConfigurationError(f"The stack {stack} has {problem}. Pass {choices}.")


def _why_not_found(session: boto3.Session, stack: str, spelling: str) -> str:
    problem = f"There is no inbox in a stack called {stack} in {session.region_name}."
    with suppress(ClientError):  # the role may be allowed to see its own stack only
        if others := sorted(_recorded(session, parameter_path("").rstrip("/"))):
            choices = " or ".join(spelling.format("stack", name) for name in others)
            return f"{problem} Pass {choices}, or set AWS_REGION."
    option = spelling.format("stack", "").strip(" '")
    return f"{problem} Check {option}, AWS_REGION and AWS_PROFILE, or deploy it first."
