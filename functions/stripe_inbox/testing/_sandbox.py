"""Keeping a test away from real AWS and real Stripe, whatever the environment holds."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from threading import RLock
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import boto3
import botocore.session
import stripe
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.endpoint import Endpoint
from botocore.loaders import Loader, create_loader

from stripe_inbox.errors import ConfigurationError

try:
    from moto.core.botocore_stubber import BotocoreStubber, MockRawResponse
    from moto.core.models import botocore_stubber
except ModuleNotFoundError as error:
    raise ConfigurationError(
        "The test harness runs on moto, which is not installed. Install stripe-inbox with its "
        "`testing` extra."
    ) from error

_REGION = "us-east-1"
_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": _REGION,
    "AWS_REGION": _REGION,
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
}
# The SDK's own methods, so that of nested sandboxes the innermost decides where a request goes.
_STRIPE_REQUESTS = {
    name: getattr(stripe.HTTPClient, name)
    for kind in ("request", "request_stream")
    for name in (f"{kind}_with_retries", f"{kind}_with_retries_async")
}

_LOADER = create_loader()
_MOTO = BotocoreStubber()
_MOTO_LOCK = RLock()  # moto is not thread-safe
_PATCH_LOCK = RLock()  # patches must be undone in the order that they were made


def moto_session() -> boto3.Session:
    """A session whose clients are answered by moto, inside the sandbox or out of it."""
    with _PATCH_LOCK, _fake_environment():
        core = botocore.session.Session()
        core.register_component("data_loader", shared_loader())
        core.set_default_client_config(Config(ignore_configured_endpoint_urls=True))  # type: ignore[call-arg, unused-ignore]
        # botocore calls every hook, so under the user's `mock_aws` a write would be made twice.
        core.unregister("before-send", botocore_stubber)  # type: ignore[arg-type, unused-ignore]
        core.register("before-send", _answer)  # type: ignore[arg-type, unused-ignore]
        return boto3.Session("testing", "testing", region_name=_REGION, botocore_session=core)


def shared_loader() -> Loader:
    """The model loader that all sessions share, since reading models is most of their cost."""
    _LOADER.search_paths[:] = dict.fromkeys(_LOADER.search_paths)  # boto3 adds one each session
    return _LOADER


@contextmanager
def sandbox(stripe_url: str) -> Iterator[None]:
    """Send every boto3 client to moto, and every Stripe client to the fake, the user's too."""
    with _PATCH_LOCK, _fake_environment(), ExitStack() as patches:
        patches.enter_context(patch.object(Endpoint, "_send", lambda _, request: _answer(request)))
        patches.enter_context(patch.object(boto3, "DEFAULT_SESSION", None))
        if find_spec("aiobotocore"):  # its clients have a `_send` of their own
            patches.enter_context(patch("aiobotocore.endpoint.AioEndpoint._send", _refuse_async))
        for name, send in _STRIPE_REQUESTS.items():
            redirected = _redirected(send, stripe_url)
            patches.enter_context(patch.object(stripe.HTTPClient, name, redirected))
        yield


@contextmanager
def _fake_environment() -> Iterator[None]:
    bypass = ",".join(filter(None, ["127.0.0.1", os.getenv("no_proxy") or os.getenv("NO_PROXY")]))
    with patch.dict(os.environ):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(_ENVIRONMENT, no_proxy=bypass)
        yield


def _answer(request: Any, **_: Any) -> AWSResponse:
    with _MOTO_LOCK:
        reply = _MOTO.process_request(request)
    if reply is None:
        raise ConfigurationError(
            f"The harness keeps AWS calls on moto, which does not serve "
            f"{urlsplit(request.url).hostname}. Leave out endpoint_url, or stub this client."
        )
    status, headers, body = reply
    return AWSResponse(request.url, status, headers, MockRawResponse(body))  # type: ignore[arg-type, unused-ignore]


async def _refuse_async(*_: object) -> None:
    raise ConfigurationError(
        "The harness keeps AWS calls on moto, which does not serve aioboto3. Stub this client."
    )


def _redirected(send: Callable[..., Any], stripe_url: str) -> Callable[..., Any]:
    def to_the_fake(client: object, method: str, url: str, *rest: Any, **options: Any) -> Any:
        local = urlsplit(url)._replace(scheme="http", netloc=urlsplit(stripe_url).netloc)
        return send(client, method, local.geturl(), *rest, **options)

    return to_the_fake
