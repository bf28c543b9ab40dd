"""What every Lambda and command is told about its inbox: names only, never a secret's value.

A deploy, or `dev`, records two JSON parameters for each inbox, so that commands need no user code:

    /stripe-inbox/<stack>/<inbox>/deployment    a `Deployment`
    /stripe-inbox/<stack>/<inbox>/app           a `Manifest`
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from stripe_inbox._core.clock import AWS_TIMING, LOCAL_TIMING, Timing
from stripe_inbox.errors import ConfigurationError

SETTINGS_VARIABLE = "STRIPE_INBOX_SETTINGS"
# Only the bridge has these two.
EVENT_SOURCE_VARIABLE = "STRIPE_INBOX_EVENT_SOURCE"
UNSTORED_QUEUE_VARIABLE = "STRIPE_INBOX_UNSTORED_QUEUE"

DEFAULT_RETENTION_DAYS = 90
# Stripe can resend an event for 30 days, and only its row marks the resend as a duplicate.
MIN_RETENTION_DAYS = 31
LONGEST_FULFIL_SECONDS = 25


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a Lambda knows about its inbox. The stack passes it as JSON in one variable."""

    name: str  # the value of the `Inbox` dimension on every metric
    handlers: str  # "module:attribute"
    livemode: bool
    inbox_table: str
    keys_table: str
    control_table: str
    queue_url: str
    retry_queue_url: str | None = None  # without one, each retry waits for a sweep
    signing_secret_id: str
    api_key_secret_id: str | None = None
    audit_secret_id: str | None = None
    tables: Mapping[str, str] = field(default_factory=dict)  # the app's name -> physical name
    secrets: Mapping[str, str] = field(default_factory=dict)  # the app's name -> secret id
    database_host: Mapping[str, str] | None = None  # the consumer's PGHOST, PGPORT and PGDATABASE
    retention_days: int = DEFAULT_RETENTION_DAYS
    start_paused: bool = False
    reconcile_since: str | None = None  # ISO 8601, with an offset
    stripe_api_base: str | None = None
    local: bool = False  # picks the `timing`, and allows the command `daily-check`

    @property
    def retention(self) -> timedelta:
        return timedelta(days=self.retention_days)

    @property
    def cut_over(self) -> datetime | None:
        if self.reconcile_since is None:
            return None
        return datetime.fromisoformat(self.reconcile_since).astimezone(UTC)

    @property
    def timing(self) -> Timing:
        return LOCAL_TIMING if self.local else AWS_TIMING

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        return cls(**_known(cls, values))

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        if SETTINGS_VARIABLE not in environment:
            raise ConfigurationError(
                f"{SETTINGS_VARIABLE} is not set. Deploy this function with the StripeInbox "
                "construct, which sets it."
            )
        return cls.from_dict(json.loads(environment[SETTINGS_VARIABLE]))


STACK_VARIABLE = "STRIPE_INBOX_STACK"
DEFAULT_STACK = "StripeInbox"
DEPLOYMENT_PARAMETER = "deployment"
MANIFEST_PARAMETER = "app"


def parameter_path(stack: str, *parts: str) -> str:
    return "/".join(["/stripe-inbox", stack, *parts])


@dataclass(frozen=True, kw_only=True)
class Deployment:
    """What a command knows about an inbox: its settings, and the resources around it."""

    settings: Settings
    webhook_url: str
    audit_url: str | None = None
    dead_letter_queue_url: str | None = None
    alarm_topic_arn: str | None = None
    alarms: Mapping[str, str] | None = None  # the runbook's name -> CloudWatch's
    forwarder: str | None = None  # what brings Stripe's events, where no endpoint does
    event_source: str | None = None  # Stripe's partner source, where events come by EventBridge
    unstored_queue_url: str | None = None  # what came that way, and could not be stored
    max_concurrency: int | None = None
    fulfil_function: str | None = None
    lambda_endpoint: str | None = None  # where that function is, if not on AWS
    log_hint: str | None = None  # where to read the log, where that is not CloudWatch

    def to_dict(self) -> dict[str, Any]:
        values = asdict(self) | {"settings": self.settings.to_dict()}
        return {name: value for name, value in values.items() if value is not None}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        return cls(**_known(cls, {**values, "settings": Settings.from_dict(values["settings"])}))


def _known(record: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values that this dataclass has fields for, so that a command can read a newer stack."""
    names = {each.name for each in fields(record)}
    return {name: value for name, value in values.items() if name in names}
