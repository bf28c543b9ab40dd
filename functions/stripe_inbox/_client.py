"""The inbox as a web app sees it. This needs boto3 alone, so that it imports quickly."""

import json
import os
from dataclasses import dataclass, field
from functools import cache
from threading import Lock
from typing import Any, Self

from botocore import exceptions as aws
from botocore.config import Config

from stripe_inbox import errors
from stripe_inbox._clients import error_code
from stripe_inbox._clients.deployments import find_inbox, new_session
from stripe_inbox._core.settings import DEFAULT_STACK, LONGEST_FULFIL_SECONDS, STACK_VARIABLE
from stripe_inbox.errors import ConfigurationError, StripeInboxError

_SPARE_SECONDS = 5  # for a cold start, and for Stripe's answers
_MAY_PASS = (aws.ConnectionError, aws.HTTPClientError)
_LOCK = Lock()  # a boto3 client may be shared among threads, but not made by several at once


@dataclass(frozen=True)
class Fulfilment:
    """What the inbox has done about a payment, as `Client.fulfil` reports it.

    Attributes:
        state: `done`, `skipped`, `pending`, `failed`, `unexplained` or `missing`.
        reason: Why it is in that state. It is for your log, and not for the customer.
        operations: What each operation did about the payment.
    """

    state: str
    """As `stripe-inbox verify` has it: done, skipped, pending, failed, unexplained or missing."""
    reason: str | None = None
    """For your log. It may hold what a handler gave to `Skip`, so it is not for the customer."""
    operations: list[dict[str, Any]] = field(default_factory=list)
    """A dict for each operation, with its `name`, `state`, `event` and `result`."""

    @property
    def done(self) -> bool:
        """Whether the payment's effect has committed.

        It does not say whose payment it was, so show the signed-in user their own balance.
        """
        return self.state == "done"

    @classmethod
    def _of(cls, answer: dict[str, Any]) -> Self:
        if error := answer.get("error"):
            raise getattr(errors, error["class"], StripeInboxError)(error["message"])
        return cls(answer["state"], answer["reason"], answer["operations"])


class Client:
    """Lets your web app have a payment handled at once, as on Checkout's success page.

    One client may serve every thread. It asks AWS nothing until it is used. The web app's role
    needs `inbox.grant_fulfil(role)` in the stack.

        result = Client().fulfil(request.args["session_id"])
        page = "thanks.html" if result.done else "not_ready.html"

    Args:
        stack: The name of the stack. By default it is `STRIPE_INBOX_STACK` in the environment, or
            else `StripeInbox`.
        inbox: Which inbox to ask, if the stack has more than one.
    """

    def __init__(self, stack: str | None = None, inbox: str | None = None) -> None:
        self._stack, self._inbox = stack, inbox

    def fulfil(self, id: str, timeout: float = 5) -> Fulfilment:
        """Have a payment handled now, without waiting for its webhook, and report how that went.

        It uses the same keys as the webhook, so the effect commits once whichever comes first. A
        passing fault, such as a busy Lambda, gives the state `pending`.

        Args:
            id: A Checkout session, invoice or payment intent. It may come straight from a URL,
                because the inbox reads the object from Stripe itself.
            timeout: How many seconds to wait for the effect, up to 25.

        Raises:
            ConfigurationError: The inbox cannot be found, or this role may not call it.
        """
        if not isinstance(timeout, int | float) or not 0 <= timeout <= LONGEST_FULFIL_SECONDS:
            raise ConfigurationError(
                f"timeout= takes 0 to {LONGEST_FULFIL_SECONDS} seconds, not {timeout!r}."
            )
        stack = self._stack or os.environ.get(STACK_VARIABLE) or DEFAULT_STACK
        try:
            return Fulfilment._of(self._invoke(stack, {"id": str(id)[:300], "timeout": timeout}))
        except (aws.BotoCoreError, aws.ClientError) as error:
            if _will_pass(error):
                return Fulfilment("pending", f"The inbox did not answer: {error}")
            raise ConfigurationError(
                f"The inbox of the stack {stack} cannot be asked: {error}. Check the credentials "
                "and AWS_REGION, and that the stack has inbox.grant_fulfil(role) for this role."
            ) from None

    def _invoke(self, stack: str, request: dict[str, Any]) -> dict[str, Any]:
        where = (stack, self._inbox, os.environ.get("AWS_ENDPOINT_URL"), _region())
        # The wait is limited, because in an outage each thread would wait for all those before it.
        if not _LOCK.acquire(timeout=_SPARE_SECONDS):
            raise aws.ConnectionError(error=TimeoutError("Parameter Store has yet to answer"))
        try:
            client, function = _connect(*where, round(request["timeout"]))
        finally:
            _LOCK.release()
        try:
            reply = client.invoke(FunctionName=function, Payload=json.dumps(request))
        except (aws.ConnectionError, client.exceptions.ResourceNotFoundException):
            _connect.cache_clear()  # `dev` may be back on another port, or the stack made anew
            raise
        if reply.get("FunctionError"):
            return {
                "state": "pending",
                "reason": f"{function} failed. See its log.",
                "operations": [],
            }
        answer: dict[str, Any] = json.load(reply["Payload"])
        return answer


def _region() -> str | None:
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")


@cache  # also for an app that makes a `Client` in each request
def _connect(
    stack: str, inbox: str | None, endpoint: str | None, region: str | None, seconds: int
) -> tuple[Any, str | None]:
    session = new_session()
    deployment = find_inbox(session, stack, inbox, "{}={!r}").deployment
    config = Config(
        connect_timeout=2,
        read_timeout=seconds + _SPARE_SECONDS,
        retries={"mode": "standard", "total_max_attempts": 1},
        max_pool_connections=50,
    )
    client = session.client("lambda", endpoint_url=deployment.lambda_endpoint, config=config)
    return client, deployment.fulfil_function


def _will_pass(error: Exception) -> bool:
    """Whether the error is a passing one, such as throttling, and not a mistake in the set-up."""
    if not isinstance(error, aws.ClientError):
        return isinstance(error, _MAY_PASS)
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return status in (409, 429) or status >= 500 or "Throttl" in error_code(error)
