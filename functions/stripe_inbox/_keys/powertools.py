"""Powertools idempotency, on a persistence layer of our own.

The stock layer forgets a key after an hour, puts the function's name in it, lets a stale claimant
erase its successor's record, and records completion after the effect rather than with it.
"""

import os
from collections.abc import Callable
from typing import Any

from aws_lambda_powertools.utilities.idempotency import (
    BasePersistenceLayer,
    IdempotencyConfig,
    idempotent_function,
)
from aws_lambda_powertools.utilities.idempotency.exceptions import (
    IdempotencyAlreadyInProgressError,
    IdempotencyItemAlreadyExistsError,
    IdempotencyItemNotFoundError,
    IdempotencyPersistenceLayerError,
)
from aws_lambda_powertools.utilities.idempotency.persistence.datarecord import DataRecord

from stripe_inbox._keys import Claim, Commit
from stripe_inbox._keys.encoding import OperationKey
from stripe_inbox.errors import ConfigurationError, KeyBusyError

_DISABLED = "POWERTOOLS_IDEMPOTENCY_DISABLED"
_FALSE = ("", "0", "f", "false", "n", "no", "off")


def require_idempotency_enabled() -> None:
    if os.environ.get(_DISABLED, "").strip().lower() not in _FALSE:
        raise ConfigurationError(
            f"{_DISABLED} is set, which would drop every staged write. Unset it."
        )


class _HandlerError(Exception):
    """Carries a handler's error past Powertools, which would act on one of its own classes.

    A handler that uses Powertools itself could otherwise be run twice within one commit.
    """

    def __init__(self, error: Exception) -> None:
        super().__init__()
        self.error = error


class FencedPersistence(BasePersistenceLayer):
    """Lets Powertools drive one `Claim`, for one run of one operation.

    The claim already knows its key, so Powertools' own hash of it is never stored, and an upgrade
    of Powertools cannot change a key.
    """

    def __init__(self, claim: Claim, commit: Callable[[], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._claim = claim
        self._commit = commit
        self.earlier: Commit | None = None

    def _put_record(self, data_record: DataRecord) -> None:
        try:
            self.earlier = self._claim.acquire()
        except KeyBusyError:
            raise _taken(data_record, "INPROGRESS") from None
        if self.earlier:
            raise _taken(data_record, "COMPLETED")

    def _get_record(self, idempotency_key: str) -> DataRecord:
        # Never called, since `_put_record` puts the record in its error. If it were, this error
        # would make Powertools claim the key again.
        raise IdempotencyItemNotFoundError

    def _update_record(self, data_record: DataRecord) -> None:
        self._commit()

    def _delete_record(self, data_record: DataRecord) -> None:
        """Do nothing. `run_once` releases the claim, even after a failed commit."""


def _taken(record: DataRecord, status: str) -> IdempotencyItemAlreadyExistsError:
    return IdempotencyItemAlreadyExistsError(
        old_data_record=DataRecord(record.idempotency_key, status)
    )


def run_once(
    key: OperationKey,
    claim: Claim,
    run: Callable[[], None],
    commit: Callable[[], None],
    context: Any,
) -> Commit | None:
    """Claim the key, `run`, then `commit`. If the key was committed before, return that instead."""
    require_idempotency_enabled()
    layer = FencedPersistence(claim, commit)

    @idempotent_function(  # type: ignore[untyped-decorator]
        data_keyword_argument="text",
        persistence_store=layer,
        key_prefix=key.operation,
        config=IdempotencyConfig(
            raise_on_no_idempotency_key=True, hash_function="sha256", lambda_context=context
        ),
    )
    def protected(text: str) -> None:
        try:
            run()
        except Exception as error:
            raise _HandlerError(error) from None

    interrupted = False
    try:
        protected(text=key.text)
    except _HandlerError as carrier:
        raise carrier.error from carrier.error.__cause__
    except IdempotencyAlreadyInProgressError:
        raise KeyBusyError("Another worker holds this key.") from None
    except IdempotencyPersistenceLayerError as wrapper:
        raise wrapper.__cause__ or wrapper from None
    except BaseException:
        interrupted = True
        raise
    finally:
        claim.release(interrupted=interrupted)
    return layer.earlier
