"""The base of `doctor`'s checks, and their results, which name secrets but never hold one."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from stripe_inbox._clients.secrets import SigningSecrets
from stripe_inbox.cli._target import Target

STORE_KEY = "Store one with `stripe-inbox secret --api-key`."


class Level(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True)
class CheckResult:
    level: Level
    message: str
    remedy: str | None = None


CheckResults = Iterator[CheckResult]


class Checks:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._runtime = target.runtime
        self._settings = target.runtime.settings

    @cached_property
    def _secrets(self) -> SigningSecrets:
        return SigningSecrets.parse(self._runtime.secrets.get(self._settings.signing_secret_id))
