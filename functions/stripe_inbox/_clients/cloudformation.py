"""Answering CloudFormation for a custom resource."""

import json
from collections.abc import Mapping
from typing import Any

import urllib3

_LONGEST_REASON = 3000  # the whole answer may take 4 KB


def answer(request: Mapping[str, Any], name: str, refusal: str | None = None) -> None:
    """Tell CloudFormation that the request succeeded, or that it failed because of `refusal`.

    The resource keeps its first `name`, since under a new one CloudFormation would delete the old.
    """
    body = {
        **{field: request[field] for field in ("StackId", "RequestId", "LogicalResourceId")},
        "PhysicalResourceId": request.get("PhysicalResourceId", name),
        "Status": "FAILED" if refusal else "SUCCESS",
        "Reason": (refusal or "")[:_LONGEST_REASON],
    }
    # The URL is signed for a request with no content type.
    headers = {"content-type": ""}
    urllib3.request(
        "PUT", request["ResponseURL"], body=json.dumps(body), headers=headers, timeout=5
    )
