"""One JSON line per step, which is both the log entry and its metrics (CloudWatch EMF).

Lines hold ids, states and error classes only: never a payload, a key or an error's message.

They have the fields of Powertools' logger, but do not pass through it: a log level would silence
the alarms' metrics, and so would POWERTOOLS_DEV, which spreads a line over many.
"""

import json
import logging
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Any

from aws_lambda_powertools.metrics.provider.cloudwatch_emf.cloudwatch import (
    AmazonCloudWatchEMFProvider,
)

from stripe_inbox._core.clock import timestamp, to_millis
from stripe_inbox._core.failure import location_of
from stripe_inbox._core.monitoring import INBOX_DIMENSION, NAMESPACE, OPERATION_DIMENSION, Metric

Metrics = Mapping[Metric, float]

_ENCODER = json.JSONEncoder(separators=(",", ":"), default=str)
_LIBRARIES = {"aws_lambda_powertools", "boto3", "botocore", "psycopg", "stripe", "urllib3"}


def _to_stdout(line: str) -> None:
    sys.stdout.write(line + "\n")
    sys.stdout.flush()


class Telemetry:
    """Writes one inbox's log lines, each with any metrics that it counts."""

    def __init__(self, inbox: str, write: Callable[[str], None] = _to_stdout) -> None:
        withhold_library_logs()
        self._inbox = inbox
        self._write = write

    def info(self, message: str, metrics: Metrics | None = None, **fields: Any) -> None:
        self._emit("INFO", message, metrics, fields)

    def warning(self, message: str, metrics: Metrics | None = None, **fields: Any) -> None:
        self._emit("WARNING", message, metrics, fields)

    def error(
        self, message: str, error: BaseException, metrics: Metrics | None = None, **fields: Any
    ) -> None:
        response = getattr(error, "response", None)
        code = response.get("Error", {}).get("Code") if isinstance(response, dict) else None
        about = {"error_class": type(error).__name__, "code": code, "where": location_of(error)}
        self._emit("ERROR", message, metrics, fields | about)

    def _emit(
        self, level: str, message: str, metrics: Metrics | None, fields: dict[str, Any]
    ) -> None:
        now = datetime.now(UTC)
        line = {"level": level, "message": message, "timestamp": timestamp(now)}
        line |= {name: value for name, value in fields.items() if value is not None}
        if metrics:
            line |= self._embedded(metrics, fields.get("operation"), now)
        self._write(_ENCODER.encode(line))

    def _embedded(
        self, metrics: Metrics, operation: str | None, now: datetime
    ) -> Mapping[str, Any]:
        template = _template(self._inbox, operation, *metrics)
        directive = template["_aws"] | {"Timestamp": to_millis(now)}
        values = {metric.value: [float(value)] for metric, value in metrics.items()}
        return {**template, "_aws": directive, **values}


@cache
def _template(inbox: str, operation: str | None, *metrics: Metric) -> Mapping[str, Any]:
    """The EMF fields for these metrics, cached since lines differ only in time and values."""
    by_operation = [metric for metric in metrics if operation and metric.startswith("Operations")]
    others = [metric for metric in metrics if metric not in by_operation]
    if not (by_operation and others):
        return _metric_set(inbox, operation if by_operation else None, metrics)
    # Each directive has its own dimensions. With one, every metric would be billed by operation.
    first, second = _metric_set(inbox, None, others), _metric_set(inbox, operation, by_operation)
    directives = first["_aws"]["CloudWatchMetrics"] + second["_aws"]["CloudWatchMetrics"]
    return {**first, **second, "_aws": first["_aws"] | {"CloudWatchMetrics": directives}}


def _metric_set(inbox: str, operation: str | None, metrics: Iterable[Metric]) -> Mapping[str, Any]:
    provider = AmazonCloudWatchEMFProvider(namespace=NAMESPACE)
    provider.service = ""  # POWERTOOLS_SERVICE_NAME would add a dimension, and hide them all
    provider.add_dimension(INBOX_DIMENSION, inbox)
    if operation:
        provider.add_dimension(OPERATION_DIMENSION, operation)
    for metric in metrics:
        provider.add_metric(metric.value, metric.unit, 0)
    serialized = provider.serialize_metric_set()
    if operation:  # by inbox alone too, which an older Powertools has no way to ask for
        serialized["_aws"]["CloudWatchMetrics"][0]["Dimensions"].insert(0, [INBOX_DIMENSION])
    return serialized


@cache
def withhold_library_logs() -> None:
    """Drop what the SDKs log about our own calls, since at DEBUG that is whole requests.

    Levels are left alone, so the user's own clients log as they are told to.
    """
    make_record = logging.getLogRecordFactory()

    def make_or_withhold(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make_record(*arguments, **options)
        if str(record.name).partition(".")[0] in _LIBRARIES and _is_our_call():
            record.levelno = logging.NOTSET - 1  # below every handler's level
            record.msg, record.args, record.exc_info = "(withheld)", (), None
        return record

    logging.setLogRecordFactory(make_or_withhold)


def _is_our_call() -> bool:
    """Whether the nearest of our frames made the call itself, rather than calling the user."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__", "")
        if "RUNS_INSIDE_LIBRARIES" in frame.f_globals:  # a hook, which sees anyone's calls
            continue
        if module.startswith("stripe_inbox.") and module != __name__:
            return "RUNS_USER_CODE" not in frame.f_globals
    return False
