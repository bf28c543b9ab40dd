"""What handlers raise to steer the pipeline, and what the pipeline raises."""

import math
from datetime import timedelta

_LONGEST_WAIT = timedelta(days=3650)


class Reject(Exception):  # noqa: N818
    """Raise this from a handler or sender when no retry can help.

    Nothing is written, and the key stays unused. Once the event's other operations have ended, its
    row goes `dead` and the alarm fires. A person can replay it after fixing the cause.

    Args:
        reason: What is wrong. It is kept on the row, and `stripe-inbox explain` shows it.
    """

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)


class Skip(Exception):  # noqa: N818
    """Raise this from a handler when the operation does not apply to this event after all.

    Nothing is written, and no alarm fires. The key stays unused, so a later event may still use it.

    Args:
        reason: Why it does not apply. It is kept on the row, and `stripe-inbox explain` shows it.
    """

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)


class RetryLater(Exception):  # noqa: N818
    """Raise this from a handler or sender to run again later, without counting a failure.

    Nothing is written. The deadline of `retry_for` still holds, so an event cannot wait for ever.

        if op.get(users, Key={"customer": event.customer}) is None:
            raise RetryLater(60, "sign-up has not written the user")

    Args:
        seconds: How long to wait before the next run.
        reason: What it is waiting for. `stripe-inbox explain` shows it.
    """

    def __init__(self, seconds: float, reason: str = "") -> None:
        if not isinstance(seconds, int | float) or math.isnan(seconds):
            raise TypeError(f"RetryLater takes a number of seconds, not {seconds!r}.")
        super().__init__(seconds)
        self.reason = reason
        self.delay = timedelta(seconds=min(max(seconds, 0), _LONGEST_WAIT.total_seconds()))


class StripeInboxError(Exception):
    """Base of this package's errors. The message names the cause and the remedy."""


class ConfigurationError(StripeInboxError, ValueError):
    """The app, the stack or the environment is set up in a way that cannot work."""


class InvalidKeyError(StripeInboxError, ValueError):
    """`key=` returned something that cannot protect an operation."""


class StagingError(StripeInboxError, ValueError):
    """A handler staged or returned something that could never be committed."""


class OutsideWriteError(StagingError):
    """The user's code tried to write outside the key's transaction, where a retry would repeat."""


class ConditionFailedError(StripeInboxError):
    """A `ConditionExpression` that the handler gave was false when its writes were to commit.

    Nothing was committed. It counts as a failure, never as a duplicate, so the event is retried.
    """


class SecretUnavailableError(StripeInboxError):
    """A secret could not be read from Secrets Manager."""


class NotAnEventError(StripeInboxError, ValueError):
    """The bytes are not a Stripe event."""


class NotAllowedError(StripeInboxError):
    """The row is not in a state that allows what a person asked for."""


class NewerFormatError(StripeInboxError):
    """A stored item was written by a later release than this one."""


class LeaseLostError(StripeInboxError):
    """The row or the key has passed to another worker, so this one may write nothing more."""


class KeyBusyError(StripeInboxError):
    """Another worker has claimed the operation's key, and its claim has not expired."""


class StaleReadError(StripeInboxError):
    """An item read with `op.get` changed before the commit."""


class HandlerExitedError(StripeInboxError):
    """A handler called `sys.exit`, or was cancelled."""


class HandlerMissingError(StripeInboxError):
    """A row still needs an operation or sender that the app no longer has."""


class OperationHeldError(StripeInboxError):
    """An operation has changed or has lost its keys, and could do all its work again."""


class UnreadableRowError(StripeInboxError):
    """An item of the inbox table is not a row."""


class WorkerLostError(StripeInboxError):
    """Workers took the row and recorded no outcome, as after a timeout or a lack of memory."""


class DeadlineExceededError(StripeInboxError):
    """The row was still open at its deadline."""


class PostgresUnavailableError(StripeInboxError):
    """The database could not be reached. The message holds no part of the DSN."""


class NoApiKeyError(StripeInboxError):
    """Stripe must be asked, and no API key is stored.

    The event is retried, since a key may be stored soon.
    """


class StripeUnavailableError(StripeInboxError):
    """Stripe was unreachable, slow, failing or limiting the rate. The event is retried."""


class StripeRateLimitError(StripeUnavailableError, RetryLater):
    """Stripe answered 429, or the inbox has used its share of Stripe's rate limit.

    Nothing is wrong with the event, so uncaught it is a `RetryLater`.
    """

    def __init__(self, seconds: float, reason: str = "", *, is_from_stripe: bool = True) -> None:
        super().__init__(seconds, reason)
        self.is_from_stripe = is_from_stripe

    def __str__(self) -> str:
        return self.reason


class StripeRequestError(StripeInboxError):
    """Stripe refused the API key or the request, or the event names nothing to ask for."""

    is_about_the_key = False
    status: int | None = None  # where Stripe refused the request itself


class ObjectDeletedError(StripeInboxError, Reject):
    """Stripe no longer has the object. No retry can help, so uncaught it is a `Reject`."""
