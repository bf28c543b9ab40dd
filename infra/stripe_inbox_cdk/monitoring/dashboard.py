"""One page that answers "is everything that Stripe delivered done?", from the top down."""

from collections.abc import Sequence

from aws_cdk import Duration
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk.aws_cloudwatch import IMetric, IWidget
from constructs import Construct

from stripe_inbox._core.monitoring import Metric
from stripe_inbox_cdk.monitoring.signals import PERIOD, Signals

_FULL, _HALF, _THIRD = 24, 12, 8

_OUTCOMES = {
    Metric.OPERATIONS_COMMITTED: "Committed",
    Metric.OPERATIONS_DUPLICATE: "Duplicate",
    Metric.OPERATIONS_SKIPPED: "Skipped",
    Metric.OPERATIONS_FAILED: "Failed",
}

# Code that crashes or times out logs nothing. Lambda does, as JSON or as text.
_FAILURES = (
    r'"(log_)?level": ?"(WARN|ERROR|CRITICAL)',  # ours, and an uncaught error in JSON
    r'"status": ?"(timeout|error|failure)"',
    r"\[ERROR\]",
    r"Status: (timeout|error|failure)",
    r"Task timed out",
    r"Runtime exited",
)

_INTRODUCTION = """\
## Is everything that Stripe delivered done?
Yes, when **Open** and **Dead** are 0 and no alarm is on. Those two are counted in the table; the \
graphs are approximate. A duplicate or an ignored event is no gap. \
For one event, run `stripe-inbox events show ID`."""


def add_dashboard(
    scope: Construct,
    signals: Signals,
    alarms: Sequence[cloudwatch.IAlarm],
    operations: Sequence[str],
) -> cloudwatch.Dashboard:
    rows: list[Sequence[IWidget]] = [
        [cloudwatch.TextWidget(markdown=_INTRODUCTION, width=_FULL, height=2)],
        _at_a_glance(signals),
        [cloudwatch.AlarmStatusWidget(title="Alarms", alarms=alarms, width=_FULL, height=3)],
        _payments(signals),
        _progress(signals),
        _not_new_work(signals),
        _waiting(signals),
        _reconciliation(signals),
        [_recent_failures(signals)],
        [_outcomes(signals, operation) for operation in operations],
        _plumbing(signals),
    ]
    return cloudwatch.Dashboard(
        scope, "Overview", default_interval=Duration.hours(24), widgets=[row for row in rows if row]
    )


def _at_a_glance(signals: Signals) -> list[IWidget]:
    gauges = [
        signals.gauge(Metric.OPEN_ROWS, "Open"),
        signals.gauge(Metric.DEAD_ROWS, "Dead"),
        signals.gauge(Metric.OLDEST_OPEN_AGE, "Oldest open"),
        signals.gauge(Metric.PAUSED_FOR, "Paused for"),
    ]
    return [
        cloudwatch.SingleValueWidget(
            title="Now",
            metrics=[gauge.with_(period=Duration.minutes(1)) for gauge in gauges],
            width=_HALF,
            height=4,
        ),
        cloudwatch.SingleValueWidget(
            title="In this time range",
            metrics=[
                signals.metric(Metric.EVENTS_NEW, label="New events"),
                _finished(signals),
                signals.metric(Metric.OPERATIONS_COMMITTED, label="Effects committed"),
            ],
            set_period_to_time_range=True,
            width=_HALF,
            height=4,
        ),
    ]


def _payments(signals: Signals) -> list[IWidget]:
    gauges = [
        signals.hourly_gauge(Metric.PAYMENTS_PAID, "Paid at Stripe"),
        signals.hourly_gauge(Metric.PAYMENTS_DONE, "Taken effect"),
        signals.hourly_gauge(Metric.PAYMENTS_UNACCOUNTED, "Need a person"),
    ]
    title = "Payments in the last daily check (no figure: it is off)"
    stalled = signals.hourly_gauge(Metric.PAYMENT_CHECK_STALLED, "Stalled (1 is yes)")
    return [
        cloudwatch.SingleValueWidget(
            title=title, metrics=[*gauges, stalled], width=_HALF, height=6
        ),
        _graph("Paid at Stripe against taken effect", *gauges, width=_HALF),
    ]


def _finished(signals: Signals) -> IMetric:
    return cloudwatch.MathExpression(
        # A sum with a missing term would be missing too.
        expression="FILL(processed, 0) + FILL(ignored, 0)",
        using_metrics={
            "processed": signals.metric(Metric.EVENTS_PROCESSED),
            "ignored": signals.metric(Metric.EVENTS_IGNORED),
        },
        label="Finished (processed or ignored)",
        period=PERIOD,
    )


def _progress(signals: Signals) -> list[IWidget]:
    return [
        _graph(
            "Events: new against finished",
            signals.metric(Metric.EVENTS_NEW, label="New"),
            _finished(signals),
            width=_HALF,
        ),
        _graph(
            "Outbox: staged against sent",
            signals.metric(Metric.MESSAGES_STAGED, label="Staged"),
            signals.metric(Metric.MESSAGES_SENT, label="Sent"),
            width=_HALF,
        ),
    ]


def _not_new_work(signals: Signals) -> list[IWidget]:
    return [
        _graph(
            "Duplicates absorbed (harmless)",
            signals.metric(Metric.EVENTS_DUPLICATE, label="Same event id"),
            signals.metric(Metric.OPERATIONS_DUPLICATE, label="Same operation key"),
        ),
        _graph(
            "Deliveries refused",
            signals.metric(Metric.SIGNATURES_REJECTED, label="Bad signature"),
            signals.metric(Metric.REQUESTS_REJECTED, label="Other 400 or 413"),
            signals.metric(Metric.SIGNED_TOO_LARGE, label="Signed but too large"),
            signals.metric(Metric.INGEST_UNAVAILABLE, label="503"),
        ),
        _graph(
            "Failures and retries",
            signals.metric(Metric.ATTEMPTS_FAILED, label="Attempts failed"),
            signals.metric(Metric.ATTEMPTS_HELD, label="Attempts held"),
            signals.metric(Metric.ROWS_REDISPATCHED, label="Queued again by the sweeper"),
        ),
    ]


def _waiting(signals: Signals) -> list[IWidget]:
    def percentiles(metric: Metric) -> list[IMetric]:
        return [signals.metric(metric, each, label=each) for each in ("p50", "p99")]

    return [
        cloudwatch.GraphWidget(
            title="Open and dead rows",
            left=[signals.gauge(Metric.OPEN_ROWS, "Open"), signals.gauge(Metric.DEAD_ROWS, "Dead")],
            right=[signals.gauge(Metric.OLDEST_OPEN_AGE, "Oldest open")],
            width=_THIRD,
        ),
        _graph("Time to acknowledge", *percentiles(Metric.TIME_TO_ACKNOWLEDGE)),
        _graph("Time to complete", *percentiles(Metric.TIME_TO_COMPLETE)),
    ]


def _reconciliation(signals: Signals) -> list[IWidget]:
    return [
        _graph(
            "Events that never arrived, recovered from Stripe",
            signals.metric(Metric.EVENTS_RECOVERED, label="Recovered"),
        ),
        _graph(
            "Delivered according to Stripe, not completed here",
            signals.hourly_gauge(Metric.DELIVERED_UNFINISHED, "Open or dead"),
        ),
        cloudwatch.SingleValueWidget(
            title="Reconciler (1 is yes)",
            metrics=[
                signals.hourly_gauge(Metric.RECONCILER_ON, "On (has an API key)"),
                signals.hourly_gauge(Metric.RECONCILER_HEALTHY, "Healthy"),
                signals.hourly_gauge(Metric.RECONCILER_GAP, "Gap past 30 days"),
            ],
            width=_THIRD,
            height=6,
        ),
    ]


def _recent_failures(signals: Signals) -> IWidget:
    return cloudwatch.LogQueryWidget(
        title="Recent failures",
        log_group_names=[each.log_group.log_group_name for each in signals.functions.values()],
        query_lines=[
            "fields @timestamp, coalesce(message, errorMessage, record.status, @message) as what, "
            "id, type, state, operation, error_class, `where`, @log",
            f"filter @message like /{'|'.join(_FAILURES)}/",
            "sort @timestamp desc",
            "limit 50",
        ],
        width=_FULL,
    )


def _outcomes(signals: Signals, operation: str) -> IWidget:
    return _graph(
        f"Operation {operation}",
        *(
            signals.metric(metric, label=label, operation=operation)
            for metric, label in _OUTCOMES.items()
        ),
    )


def _plumbing(signals: Signals) -> list[IWidget]:
    functions, queues = signals.functions.items(), signals.queues
    return [
        _graph(
            "API",
            signals.api.metric_count(label="Requests", statistic="Sum"),
            signals.api.metric_client_error(label="4xx, with throttles", statistic="Sum"),
            signals.api.metric_server_error(label="5xx", statistic="Sum"),
        ),
        _graph(
            "Lambda crashes, timeouts and throttles",
            *(each.metric_errors(label=f"{name} errors") for name, each in functions),
            *(each.metric_throttles(label=f"{name} throttles") for name, each in functions),
        ),
        _graph(
            "Queue",
            queues.work.metric_approximate_number_of_messages_visible(label="Waiting"),
            queues.dead_letters.metric_approximate_number_of_messages_visible(label="Dead letters"),
        ),
    ]


def _graph(title: str, *metrics: IMetric, width: int = _THIRD) -> IWidget:
    return cloudwatch.GraphWidget(
        title=title, left=list(metrics), left_y_axis=cloudwatch.YAxisProps(min=0), width=width
    )
