"""What is worth waking someone for."""

from datetime import timedelta

from aws_cdk import Duration, Stack
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_iam as iam
from aws_cdk import aws_sns as sns
from aws_cdk.aws_cloudwatch import ComparisonOperator, TreatMissingData
from aws_cdk.aws_cloudwatch_actions import SnsAction
from constructs import Construct

from stripe_inbox._core.clock import AWS_TIMING
from stripe_inbox._core.monitoring import (
    SWEEPS_UNTIL_LEFT_ON,
    SWEEPS_UNTIL_OLD,
    SWEEPS_UNTIL_SILENT,
    Alarm,
    Metric,
)
from stripe_inbox._reconciler.progress import STALLED_AFTER
from stripe_inbox_cdk.event_source import EventSource
from stripe_inbox_cdk.monitoring.signals import Signals

_SWEEP = AWS_TIMING.sweep_every
# Three periods of an hour's twelve: a stray request is not enough, and Stripe's retries are sparse.
_SUSTAINED = (3, 12)
# One period of 70 minutes' fourteen, so that it does not clear between retries an hour apart.
_ONCE_IN_A_BACKOFF = (1, 14)
# A gauge that goes quiet has not recovered. The silence has an alarm of its own.
_KEEP_STATE = TreatMissingData.IGNORE
# How long a new heartbeat alarm waits, for a first deploy to end and for someone to subscribe.
_SETTLING_IN = timedelta(hours=1)


class Alarms(Construct):
    def __init__(
        self, scope: Construct, id: str, signals: Signals, topic: sns.ITopic | None
    ) -> None:
        super().__init__(scope, id)
        self.topic = topic or self._create_topic()
        self.all: list[cloudwatch.Alarm] = []
        self.names: dict[str, str] = {}  # the runbook's -> CloudWatch's

        self._add(
            Alarm.DEAD_ROWS,
            "An event or outbox message has been given up on, and its work is not done.",
            signals.gauge(Metric.DEAD_ROWS),
            missing=_KEEP_STATE,
        )
        self._add(
            Alarm.OLD_OPEN_ROWS,
            "An event or outbox message has been unfinished for over 30 minutes, pauses aside.",
            signals.gauge(Metric.OLDEST_OPEN_AGE),
            threshold=(SWEEPS_UNTIL_OLD * _SWEEP).total_seconds(),
            missing=_KEEP_STATE,
        )
        self._add(
            Alarm.HELD_OPERATION,
            "An operation is held because it could repeat its work, so its events are waiting.",
            signals.metric(Metric.ATTEMPTS_HELD),
            periods=_ONCE_IN_A_BACKOFF,
        )
        self._add(
            Alarm.DEAD_LETTER_QUEUE,
            "The consumer repeatedly crashed, timed out or could not record an outcome.",
            signals.queues.dead_letters.metric_approximate_number_of_messages_visible(),
        )
        self._add(
            Alarm.INGEST_ERRORS,
            "The API answered 5xx, so events may be waiting for Stripe to retry them.",
            signals.api.metric_server_error(statistic="Sum"),
        )
        self._add(
            Alarm.SIGNATURE_FAILURES,
            "Deliveries keep failing verification, as they do when the signing secret is wrong.",
            signals.metric(Metric.SIGNATURES_REJECTED),
            periods=_SUSTAINED,
        )
        self._add(
            Alarm.REJECTED_REQUESTS,
            "Deliveries keep being refused, as they are when live events reach a test inbox.",
            signals.metric(Metric.REQUESTS_REJECTED),
            periods=_SUSTAINED,
        )
        self._add(
            Alarm.EVENT_TOO_LARGE,
            "Stripe signed an event that is too large to store, and no retry will help.",
            signals.metric(Metric.SIGNED_TOO_LARGE),
        )
        self._add_heartbeat(
            Alarm.SILENT_SWEEPER,
            "The sweeper has not reported for 10 minutes, so long retries and the row alarms stop.",
            signals.metric(Metric.OPEN_ROWS, "SampleCount").with_(period=Duration.minutes(1)),
            silent_for=SWEEPS_UNTIL_SILENT * _SWEEP,
        )
        self._add(
            Alarm.FAILING_SWEEPER,
            "A part of the sweep keeps failing, so its share of the rows gets no long retries.",
            signals.functions["Sweeper"].metric_errors(),
            periods=(2, 2),
        )
        self._add(
            Alarm.PAUSE_LEFT_ON,
            "The inbox has been paused for over an hour: events are stored, but no handler runs.",
            signals.gauge(Metric.PAUSED_FOR),
            threshold=(SWEEPS_UNTIL_LEFT_ON * _SWEEP).total_seconds(),
            missing=_KEEP_STATE,
        )
        self._add_heartbeat(
            Alarm.STALLED_RECONCILER,
            "For three hours the reconciler has not run, has failed or has not caught up, so "
            "missed events are not being recovered.",
            signals.gauge(Metric.RECONCILER_HEALTHY),
            silent_for=STALLED_AFTER,
        )
        self._add(
            Alarm.RECONCILIATION_GAP,
            "Events passed out of Stripe's 30-day list before the reconciler had read them.",
            signals.hourly_gauge(Metric.RECONCILER_GAP),
            missing=_KEEP_STATE,
        )
        self._add(
            Alarm.UNACCOUNTED_PAYMENTS,
            "Money moved at Stripe, and here it has neither an effect nor a stated reason.",
            signals.hourly_gauge(Metric.PAYMENTS_UNACCOUNTED),
            missing=_KEEP_STATE,
        )
        self._add(
            Alarm.STALLED_PAYMENT_CHECK,
            "The daily check of payments has not finished for two days.",
            signals.hourly_gauge(Metric.PAYMENT_CHECK_STALLED),
            missing=_KEEP_STATE,
        )

    def watch_event_source(self, source: EventSource, signals: Signals) -> None:
        self._add(
            Alarm.UNSTORED_EVENTS,
            "An event that came by EventBridge is not stored, and Stripe will not send it again.",
            source.trouble(signals),
        )

    def _add_heartbeat(
        self, name: Alarm, meaning: str, metric: cloudwatch.Metric, silent_for: timedelta
    ) -> None:
        """Add an alarm that goes off when a metric has been absent or zero for `silent_for`.

        Give the metric a short period: where data is missing, CloudWatch looks a few periods
        further back.
        """
        periods = round(silent_for.total_seconds() / metric.period.to_seconds())
        alarm = self._add(
            name,
            meaning,
            metric,
            comparison=ComparisonOperator.LESS_THAN_THRESHOLD,
            periods=(periods, periods),
            missing=TreatMissingData.BREACHING,
        )
        # A new alarm takes the time before the stack existed for silence. It would go off at once,
        # to nobody, and a schedule that never started would then never change its state.
        resource = alarm.node.default_child
        assert isinstance(resource, cloudwatch.CfnAlarm)
        resource.warm_up_configuration = cloudwatch.CfnAlarm.WarmUpConfigurationProperty(
            warm_up_period_duration_in_minutes=max(silent_for, _SETTLING_IN) // timedelta(minutes=1)
        )

    def _add(
        self,
        name: Alarm,
        meaning: str,
        metric: cloudwatch.IMetric,
        *,
        threshold: float = 1,
        comparison: ComparisonOperator = ComparisonOperator.GREATER_THAN_OR_EQUAL_TO_THRESHOLD,
        periods: tuple[int, int] = (1, 1),  # so many out of so many
        missing: TreatMissingData = TreatMissingData.NOT_BREACHING,
    ) -> cloudwatch.Alarm:
        alarm = cloudwatch.Alarm(
            self,
            name.title().replace("-", ""),
            alarm_description=f"{meaning} See {name.runbook}",
            metric=metric,
            threshold=threshold,
            comparison_operator=comparison,
            datapoints_to_alarm=periods[0],
            evaluation_periods=periods[1],
            treat_missing_data=missing,
        )
        alarm.add_alarm_action(SnsAction(self.topic))
        alarm.add_ok_action(SnsAction(self.topic))  # a pager resolves its incident by this
        self.all.append(alarm)
        self.names[name.value] = alarm.alarm_name
        return alarm

    def _create_topic(self) -> sns.Topic:
        topic = sns.Topic(self, "Topic", enforce_ssl=True)
        # `enforce_ssl` replaces the default policy, which is what let alarms publish.
        topic.add_to_resource_policy(
            iam.PolicyStatement(
                principals=[iam.ServicePrincipal("cloudwatch.amazonaws.com")],
                actions=["sns:Publish"],
                resources=[topic.topic_arn],
                conditions={"StringEquals": {"aws:SourceAccount": Stack.of(self).account}},
            )
        )
        return topic
