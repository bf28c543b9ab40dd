"""Telling AWS's answers from those of a proxy, a sign-in page or a server on the wrong port."""

from typing import Any

import boto3
from botocore.exceptions import BotoCoreError

# These speak OAuth, and need not send the headers of the others. botocore checks their answers.
_SIGN_IN_SERVICES = {"signin", "sso", "sso-oidc"}


class NotAwsError(BotoCoreError):
    fmt = "The answer to {operation} (status {status}) is not from AWS."


def refuse_other_answers(session: boto3.Session) -> None:
    """Make the session's clients raise `NotAwsError` for an answer that is not from AWS.

    Left alone, botocore takes any 200 for success: a write as done, and a read as empty.
    """
    session.events.register("before-parse", _check)


def _check(operation_model: Any, response_dict: dict[str, Any], **_: Any) -> None:
    if operation_model.service_model.service_name in _SIGN_IN_SERVICES:
        return
    headers, status = response_dict["headers"], response_dict["status_code"]
    if "x-amzn-requestid" in headers or "x-amz-json" in headers.get("content-type", ""):
        return
    if status < 500:
        raise NotAwsError(operation=operation_model.name, status=status)
    response_dict["body"] = b""  # AWS's load balancers send such pages too, so let it be retried
