"""Reading requests and making responses in API Gateway's HTTP API format, version 2.0."""

import base64
import json
from collections.abc import Mapping
from typing import Any


def header(request: Mapping[str, Any], name: str) -> str | None:
    headers = request.get("headers") or {}
    return next((str(value) for key, value in headers.items() if key.lower() == name), None)


def raw_body(request: Mapping[str, Any]) -> bytes:
    """The bytes that were signed. A body that cannot be decoded is left to fail verification."""
    body = str(request.get("body") or "").encode(errors="surrogatepass")
    try:
        return base64.b64decode(body) if request.get("isBase64Encoded") else body
    except ValueError:
        return body


def json_response(status: int, body: Mapping[str, Any]) -> dict[str, Any]:
    # Without `statusCode`, API Gateway would answer 200.
    headers = {"content-type": "application/json"}
    return {"statusCode": status, "headers": headers, "body": json.dumps(body)}
