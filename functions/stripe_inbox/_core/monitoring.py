"""Every metric and alarm, for the code that emits them, the stack and `status`."""

from enum import StrEnum

NAMESPACE = "StripeInbox"
INBOX_DIMENSION = "Inbox"
# The `OPERATIONS_*` metrics are published twice: by inbox, and by inbox and operation.
OPERATION_DIMENSION = "Operation"


class Metric(StrEnum):
    # Ingest
    EVENTS_NEW = "EventsNew"
    EVENTS_DUPLICATE = "EventsDuplicate"
    SIGNATURES_REJECTED = "SignaturesRejected"
    REQUESTS_REJECTED = "RequestsRejected"  # any other 400 or 413
    SIGNED_TOO_LARGE = "SignedTooLarge"
    INGEST_UNAVAILABLE = "IngestUnavailable"
    TIME_TO_ACKNOWLEDGE = "TimeToAcknowledge"

    # Consumer
    EVENTS_PROCESSED = "EventsProcessed"
    EVENTS_IGNORED = "EventsIgnored"
    ATTEMPTS_FAILED = "AttemptsFailed"
    TIME_TO_COMPLETE = "TimeToComplete"
    OPERATIONS_COMMITTED = "OperationsCommitted"
    OPERATIONS_DUPLICATE = "OperationsDuplicate"
    OPERATIONS_SKIPPED = "OperationsSkipped"
    OPERATIONS_FAILED = "OperationsFailed"
    MESSAGES_STAGED = "MessagesStaged"
    MESSAGES_SENT = "MessagesSent"

    # Sweeper: gauges, published on every sweep
    OPEN_ROWS = "OpenRows"
    DEAD_ROWS = "DeadRows"
    OLDEST_OPEN_AGE = "OldestOpenAge"
    PAUSED_FOR = "PausedFor"
    ROWS_REDISPATCHED = "RowsRedispatched"

    # Reconciler: all but the first are gauges, published on every run
    EVENTS_RECOVERED = "EventsRecovered"  # these count in `EVENTS_NEW` too
    DELIVERED_UNFINISHED = "DeliveredUnfinished"
    RECONCILER_ON = "ReconcilerOn"
    RECONCILER_HEALTHY = "ReconcilerHealthy"  # it caught up, or is off
    RECONCILER_GAP = "ReconcilerGap"

    @property
    def unit(self) -> str:
        return _UNITS.get(self, "Count")


_UNITS = {
    Metric.TIME_TO_ACKNOWLEDGE: "Milliseconds",
    Metric.TIME_TO_COMPLETE: "Milliseconds",
    Metric.OLDEST_OPEN_AGE: "Seconds",
    Metric.PAUSED_FOR: "Seconds",
}
