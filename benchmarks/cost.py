"""The bill, from measured usage, dated prices and stated assumptions. No free allowance is used."""

from collections.abc import Mapping
from math import ceil

from benchmarks.bundles import Bundles
from benchmarks.stacks import STEPS
from benchmarks.usage import Usage
from stripe_inbox._core.clock import SCHEDULED_PARTS
from stripe_inbox._core.monitoring import Metric
from stripe_inbox._core.settings import DEFAULT_RETENTION_DAYS

MILLION, GB = 1_000_000, 2**30

# US dollars in us-east-1, first tier, from third-party copies of AWS's lists, May to October 2026.
API_REQUEST = 1.00 / MILLION
LAMBDA_REQUEST = 0.20 / MILLION
LAMBDA_GB_SECOND = 0.0000133334  # arm64
WRITE_UNIT = 0.625 / MILLION
READ_UNIT = 0.125 / MILLION
TABLE_GB_MONTH = 0.25
BACKUP_GB_MONTH = 0.20  # of the tables, without their global indexes
QUEUE_REQUEST = 0.50 / MILLION
LOG_GB = 0.50
LOG_GB_MONTH = 0.03
METRIC_MONTH = 0.30
ALARM_MONTH = 0.10
DASHBOARD_MONTH = 3.00
SECRET_MONTH = 0.40
SECRET_READ = 0.05 / 10_000

# Assumed, since an emulator cannot tell.
CALL_MS = {"TransactWriteItems": 20, "SendMessageBatch": 15}
OTHER_CALL_MS = 6
MB_PER_CPU = 1769
RECONCILER_SECONDS = 2
QUEUE_POLLS_A_MINUTE = 15  # five pollers, each waiting 20 seconds
LOG_EVENT_OVERHEAD = 26
PLATFORM_LOG = 270 + 3 * LOG_EVENT_OVERHEAD  # Lambda's START, END and REPORT lines
ADDED_TIMESTAMP = 40  # what Lambda may add to a line of ours in its JSON log format
ACCESS_LOG = 135 + LOG_EVENT_OVERHEAD
LOG_MONTHS = 3
ROW_MONTHS = DEFAULT_RETENTION_DAYS / 30
# Ours are kept for ever, and are priced as they stand after a year. The stock ones last an hour.
KEY_MONTHS = {"ours": 12, "baseline": 0}
# Metrics are billed by the hours in which they have data.
IDLE_METRICS = 13  # the sweeper's gauges and the reconciler's
BASELINE_METRICS = 4

HOURS, MINUTES = 730, 730 * 60


def per_million(name: str, usage: Usage, bundles: Bundles) -> dict[str, float]:
    """Events come singly, so nothing is batched. The baseline has the memory sizes of ours."""
    units, stored = usage.write_units, usage.stored_bytes
    kept = stored["inbox"] * ROW_MONTHS + stored["keys"] * KEY_MONTHS[name]
    each = {
        "api": API_REQUEST,
        "lambda_requests": len(STEPS) * LAMBDA_REQUEST,
        "lambda_time": sum(_running(usage, step, bundles) for step in STEPS),
        "row_writes": units["inbox"] * WRITE_UNIT,
        "index_writes": units["indexes"] * WRITE_UNIT,
        "key_writes": units["keys"] * WRITE_UNIT,
        "business_write": units["credits"] * WRITE_UNIT,
        "queue": 3 * QUEUE_REQUEST,  # send, receive, delete
        "logs": _logging(_log_bytes(usage) + _platform_log(name, bundles) + ACCESS_LOG),
        "storage": (kept + stored["indexes"] * ROW_MONTHS) / GB * TABLE_GB_MONTH,
        "backups": kept / GB * BACKUP_GB_MONTH,
    }
    return _with_total({item: dollars * MILLION for item, dollars in each.items()})


def per_month(sweep: Usage, bundles: Bundles, *, idle: bool) -> dict[str, float]:
    """What does not follow the number of events. In use, every metric has data in every hour."""
    calls = sweep.calls["sweeper"]
    per_sweep = (
        len(SCHEDULED_PARTS) * LAMBDA_REQUEST
        + _running(sweep, "sweeper", bundles)
        + (calls["GetItem"] + calls["Query"] / 2) * READ_UNIT
        + sum(sweep.write_units.values()) * WRITE_UNIT
        + _logging(_log_bytes(sweep) + len(SCHEDULED_PARTS) * PLATFORM_LOG)
    )
    gigabytes = bundles.function("reconciler")["MemorySize"] / 1024
    per_run = LAMBDA_REQUEST + RECONCILER_SECONDS * gigabytes * LAMBDA_GB_SECOND + SECRET_READ
    by_operation = sum(metric.startswith("Operations") for metric in Metric)
    return _with_total(
        {
            "metrics": (IDLE_METRICS if idle else len(Metric) + by_operation) * METRIC_MONTH,
            "alarms": len(bundles.resources("CloudWatch::Alarm")) * ALARM_MONTH,
            "dashboard": len(bundles.resources("CloudWatch::Dashboard")) * DASHBOARD_MONTH,
            "secrets": len(bundles.resources("SecretsManager::Secret")) * SECRET_MONTH,
            "schedules": MINUTES * per_sweep + HOURS * per_run,
            "queue_polling": MINUTES * QUEUE_POLLS_A_MINUTE * QUEUE_REQUEST,
            # One warm ingest reads the secret each minute, and one consumer the pause flag.
            "cache_refills": 0 if idle else MINUTES * (SECRET_READ + 6 * READ_UNIT),
        }
    )


def baseline_per_month(*, idle: bool) -> dict[str, float]:
    return _with_total(
        {
            "metrics": 0 if idle else BASELINE_METRICS * METRIC_MONTH,
            "secrets": SECRET_MONTH,
            "queue_polling": MINUTES * QUEUE_POLLS_A_MINUTE * QUEUE_REQUEST,
            "cache_refills": 0 if idle else MINUTES / 5 * SECRET_READ,
        }
    )


def _running(usage: Usage, step: str, bundles: Bundles) -> float:
    memory: int = bundles.function(step)["MemorySize"]
    waiting = sum(CALL_MS.get(name, OTHER_CALL_MS) * n for name, n in usage.calls[step].items())
    computing = usage.cpu_ms[step] * max(1, MB_PER_CPU / memory)
    return ceil(waiting + computing) / 1000 * memory / 1024 * LAMBDA_GB_SECOND


def _platform_log(name: str, bundles: Bundles) -> int:
    """The baseline keeps Lambda's defaults."""
    levels = (bundles.function(step)["LoggingConfig"].get("SystemLogLevel") for step in STEPS)
    return sum(
        ADDED_TIMESTAMP if name == "ours" and level == "WARN" else PLATFORM_LOG for level in levels
    )


def _log_bytes(usage: Usage) -> float:
    return usage.log_bytes + usage.log_lines * LOG_EVENT_OVERHEAD


def _logging(log_bytes: float) -> float:
    return log_bytes / GB * (LOG_GB + LOG_MONTHS * LOG_GB_MONTH)


def _with_total(items: Mapping[str, float]) -> dict[str, float]:
    return {**items, "total": sum(items.values())}
