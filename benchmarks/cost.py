"""The bill, from measured usage, dated prices and stated assumptions. No free allowance is used."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from benchmarks.bundles import Bundles
from benchmarks.usage import Usage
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
QUEUE_REQUEST = 0.50 / MILLION  # FIFO. The standard retry queue's are a fifth cheaper.
LOG_GB = 0.50
LOG_GB_MONTH = 0.03
METRIC_MONTH = 0.30
ALARM_MONTH = 0.10
COMPOSITE_ALARM_MONTH = 0.50
KEY_MONTH = 1.00  # of KMS
DASHBOARD_MONTH = 3.00
SECRET_MONTH = 0.40
SECRET_READ = 0.05 / 10_000

# Assumed, since an emulator cannot tell.
CALL_MS = {"TransactWriteItems": 20, "SendMessageBatch": 15, "StripeRead": 250, "StripePage": 500}
OTHER_CALL_MS = 6
MB_PER_CPU = 1769
QUEUE_POLLS_A_MINUTE = 15  # five pollers, each waiting 20 seconds
LOG_EVENT_OVERHEAD = 26
PLATFORM_LOG = 270 + 3 * LOG_EVENT_OVERHEAD  # Lambda's START, END and REPORT lines
ADDED_TIMESTAMP = 40  # what Lambda may add to a line of ours in its JSON log format
ACCESS_LOG = 135 + LOG_EVENT_OVERHEAD
LOG_MONTHS = 3
ROW_MONTHS = DEFAULT_RETENTION_DAYS / 30
LINK_MONTHS = ROW_MONTHS + 1
# Ours are kept for ever, and are priced as they stand after a year. The stock ones last an hour.
KEY_MONTHS = {"ours": 12, "baseline": 0, "baseline_with_permanent_keys": 12}
BASELINE_METRICS = 4

HOURS, MINUTES = 730, 730 * 60

# What any stack of this shape pays: the API, three invocations, the queue, and one unit each for
# the row, the key and the business write.
FLOOR = (API_REQUEST + 3 * (LAMBDA_REQUEST + QUEUE_REQUEST + WRITE_UNIT)) * MILLION


def per_million(name: str, usage: Usage, bundles: Bundles, **also: float) -> dict[str, float]:
    """`also` are further dollars for a million. The baseline has the memory sizes of ours."""
    units, stored = usage.write_units, usage.stored_bytes
    requests, batches = (usage.invocations.get(step, 0) for step in ("ingest", "consumer"))
    kept = (
        stored["inbox"] * ROW_MONTHS
        + stored["keys"] * KEY_MONTHS[name]
        + stored["control"] * LINK_MONTHS
    )
    logged = _log_bytes(usage) + _platform_log(name, usage, bundles) + requests * ACCESS_LOG
    each = {
        "api": requests * API_REQUEST,
        "lambda_requests": sum(usage.invocations.values()) * LAMBDA_REQUEST,
        "lambda_time": sum(_running(usage, step, bundles) for step in usage.invocations),
        "row_writes": units["inbox"] * WRITE_UNIT,
        "index_writes": units["indexes"] * WRITE_UNIT,
        "link_writes": units["control"] * WRITE_UNIT,
        "key_writes": units["keys"] * WRITE_UNIT,
        "business_write": units["credits"] * WRITE_UNIT,
        "reads": usage.read_units * READ_UNIT,
        # Lambda receives and deletes each batch.
        "queue": (usage.count("SendMessageBatch", "DeleteMessage") + 2 * batches) * QUEUE_REQUEST,
        "logs": _logging(logged),
        "storage": (kept + stored["indexes"] * ROW_MONTHS) / GB * TABLE_GB_MONTH,
        "backups": kept / GB * BACKUP_GB_MONTH,
    }
    return _with_total({item: dollars * MILLION for item, dollars in each.items()} | also)


def per_month(sweep: Usage, run: Usage, bundles: Bundles, *, idle: bool) -> dict[str, float]:
    """What does not follow the number of events. In use, every metric has data in every hour."""

    def once(usage: Usage) -> float:
        # These write the same few items again, which takes no more room.
        priced = per_million("ours", replace(usage, stored_bytes=defaultdict(float)), bundles)
        return priced["total"] / MILLION + usage.count("GetSecretValue") * SECRET_READ

    every_metric = len(Metric) + sum(metric.startswith("Operations") for metric in Metric)
    watched = sum(
        sum("MetricStat" in each for each in alarm.get("Metrics", [])) or 1
        for alarm in bundles.resources("CloudWatch::Alarm")
    )
    mappings = bundles.resources("Lambda::EventSourceMapping")
    queues = sum("StartingPosition" not in each for each in mappings)
    return _with_total(
        {
            "metrics": (len(sweep.metrics | run.metrics) if idle else every_metric) * METRIC_MONTH,
            "alarms": watched * ALARM_MONTH
            + len(bundles.resources("CloudWatch::CompositeAlarm")) * COMPOSITE_ALARM_MONTH,
            "dashboard": len(bundles.resources("CloudWatch::Dashboard")) * DASHBOARD_MONTH,
            "secrets": len(bundles.resources("SecretsManager::Secret")) * SECRET_MONTH,
            "kms_keys": len(bundles.resources("KMS::Key")) * KEY_MONTH,
            "schedules": MINUTES * once(sweep) + HOURS * (once(run) + SECRET_READ),
            "queue_polling": queues * MINUTES * QUEUE_POLLS_A_MINUTE * QUEUE_REQUEST,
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
    rounded_up = usage.invocations[step] / 2  # each is billed by the started millisecond
    return (waiting + computing + rounded_up) / 1000 * memory / 1024 * LAMBDA_GB_SECOND


def _platform_log(name: str, usage: Usage, bundles: Bundles) -> float:
    """The baseline keeps Lambda's defaults."""

    def each(step: str) -> int:
        level = bundles.function(step)["LoggingConfig"].get("SystemLogLevel")
        return ADDED_TIMESTAMP if name == "ours" and level == "WARN" else PLATFORM_LOG

    return sum(count * each(step) for step, count in usage.invocations.items())


def _log_bytes(usage: Usage) -> float:
    return usage.log_bytes + usage.log_lines * LOG_EVENT_OVERHEAD


def _logging(log_bytes: float) -> float:
    return log_bytes / GB * (LOG_GB + LOG_MONTHS * LOG_GB_MONTH)


def _with_total(items: Mapping[str, float]) -> dict[str, float]:
    return {**items, "total": sum(items.values())}
