"""Every metric and alarm, for the code that emits them, the stack and `status`."""

from enum import StrEnum

RUNBOOK = "docs/operating/runbook.md"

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
    ATTEMPTS_HELD = "AttemptsHeld"  # these count in `ATTEMPTS_FAILED` too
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

    # The daily check of payments: gauges, published on every run of the reconciler
    PAYMENTS_PAID = "PaymentsPaid"
    PAYMENTS_DONE = "PaymentsDone"
    PAYMENTS_UNACCOUNTED = "PaymentsUnaccounted"
    PAYMENT_CHECK_STALLED = "PaymentCheckStalled"

    @property
    def unit(self) -> str:
        return _UNITS.get(self, "Count")


_UNITS = {
    Metric.TIME_TO_ACKNOWLEDGE: "Milliseconds",
    Metric.TIME_TO_COMPLETE: "Milliseconds",
    Metric.OLDEST_OPEN_AGE: "Seconds",
    Metric.PAUSED_FOR: "Seconds",
}


class Alarm(StrEnum):
    """The stack's alarms. Each value is also the name of a section of the runbook."""

    DEAD_ROWS = "dead-rows"
    OLD_OPEN_ROWS = "old-open-rows"
    HELD_OPERATION = "held-operation"
    DEAD_LETTER_QUEUE = "dead-letter-queue"
    INGEST_ERRORS = "ingest-errors"
    SIGNATURE_FAILURES = "signature-failures"
    REJECTED_REQUESTS = "rejected-requests"
    EVENT_TOO_LARGE = "event-too-large"
    UNSTORED_EVENTS = "unstored-events"  # only with an event source
    SILENT_SWEEPER = "silent-sweeper"
    FAILING_SWEEPER = "failing-sweeper"
    PAUSE_LEFT_ON = "pause-left-on"
    STALLED_RECONCILER = "stalled-reconciler"
    RECONCILIATION_GAP = "reconciliation-gap"
    UNACCOUNTED_PAYMENTS = "unaccounted-payments"
    STALLED_PAYMENT_CHECK = "stalled-payment-check"

    @property
    def runbook(self) -> str:
        return f"{RUNBOOK}#{self}"


# The alarms' limits, in sweeps: minutes on AWS, and seconds under `dev`.
SWEEPS_UNTIL_SILENT, SWEEPS_UNTIL_OLD, SWEEPS_UNTIL_LEFT_ON = 10, 30, 60
