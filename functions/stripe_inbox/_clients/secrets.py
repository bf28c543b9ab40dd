"""Secrets Manager, cached by Powertools, and Stripe's secrets as people paste them."""

import json
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Self

from aws_lambda_powertools.utilities.parameters import GetParameterError, SecretsProvider

from stripe_inbox._core.clock import Clock
from stripe_inbox.errors import SecretUnavailableError

if TYPE_CHECKING:
    from mypy_boto3_secretsmanager import SecretsManagerClient

DEFAULT_SECRET_NAME = "default"
_PADDING = " \t\r\n\"'`\u2018\u2019\u201c\u201d\u00a0\u200b\ufeff"


def trimmed(pasted: str) -> str:
    return pasted.strip(_PADDING)


def is_signing_secret(value: str) -> bool:
    return value.startswith("whsec_") and value != "whsec_" and value.isascii()


def is_api_key(value: str) -> bool:
    return value.startswith(("sk_", "rk_"))


@dataclass(frozen=True)
class SigningSecrets:
    """The stored value is one secret, or a JSON object of secrets by name."""

    by_name: dict[str, str] = field(repr=False)
    holds_api_key: bool = False

    @classmethod
    def parse(cls, stored: str) -> Self:
        try:
            named = json.loads(trimmed(stored))
        except ValueError:
            named = None
        if not isinstance(named, dict):
            named = {DEFAULT_SECRET_NAME: stored}
        values = {name: trimmed(str(value)) for name, value in named.items()}
        return cls(
            {name: value for name, value in values.items() if is_signing_secret(value)},
            any(is_api_key(value) or value.startswith("pk_") for value in values.values()),
        )


_SIGNING_CACHE = timedelta(minutes=1)
_RECHECK_EVERY = timedelta(seconds=1)


class Secrets:
    def __init__(self, client: "SecretsManagerClient") -> None:
        self._provider = SecretsProvider(boto3_client=client)

    def get(
        self, secret_id: str, max_age: timedelta = timedelta(minutes=5), *, fresh: bool = False
    ) -> str:
        seconds = int(max_age.total_seconds())
        try:
            value = self._provider.get(secret_id, max_age=seconds, force_fetch=fresh)
        except GetParameterError as error:
            raise SecretUnavailableError(f"Cannot read the secret {secret_id}: {error}") from None
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


class Keyring:
    """The signing secrets. A new one works at once, and a removed one stops within a minute."""

    def __init__(self, secrets: Secrets, secret_id: str, clock: Clock) -> None:
        self._secrets = secrets
        self._secret_id = secret_id
        self._clock = clock
        self._stored: str | None = None
        self._parsed = SigningSecrets({})
        self._rechecked_at: datetime | None = None

    def current(self) -> SigningSecrets:
        return self._read(fresh=not self._parsed.by_name)

    def rechecked(self) -> SigningSecrets:
        """The secrets read past the cache, for a signature that did not match.

        It reads at most once a second, so that forged requests cannot flood Secrets Manager.
        """
        now = self._clock.now()
        if self._rechecked_at and abs(now - self._rechecked_at) < _RECHECK_EVERY:
            return self._parsed
        self._rechecked_at = now
        return self._read(fresh=True)

    def _read(self, *, fresh: bool) -> SigningSecrets:
        try:
            stored = self._secrets.get(self._secret_id, _SIGNING_CACHE, fresh=fresh)
        except SecretUnavailableError:
            if not self._parsed.by_name:
                raise
            return self._parsed  # an outage of Secrets Manager need not become ours
        if stored != self._stored:
            self._parsed, self._stored = SigningSecrets.parse(stored), stored
        return self._parsed
