"""The way from Stripe's partner event source to the bridge Lambda: a bus, a rule and a queue."""

from hashlib import sha256

from aws_cdk import Annotations, Duration, RemovalPolicy, Stack
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from stripe_inbox._core.monitoring import Metric
from stripe_inbox_cdk.monitoring.signals import PERIOD, Signals

BRIDGE_TIMEOUT = Duration.seconds(30)
_VISIBILITY = Duration.minutes(3)
_RECEIVES = 1000  # the most that SQS allows, so that an outage of two days mends itself
_LONGEST_WAIT = Duration.minutes(15)


class EventSource(Construct):
    def __init__(self, scope: Construct, id: str, name: str, key: kms.IKey | None) -> None:
        super().__init__(scope, id)
        self.name, self._key = name, key
        self.unstored = self._queue("Unstored")
        self.arrivals = self._queue(
            "Arrivals",
            dead_letters=sqs.DeadLetterQueue(queue=self.unstored, max_receive_count=_RECEIVES),
        )
        # Named here, so that the queues can admit the rule before it sends its first event.
        self._rule_name = f"stripe-inbox-{sha256(name.encode()).hexdigest()[:12]}"
        self._admit_only_the_rule()

        bus = events.CfnEventBus(self, "Bus", name=name, event_source_name=name)
        bus.node.add_dependency(self.arrivals, self.unstored)  # it drops what no rule takes
        target = events.CfnRule.TargetProperty(
            id="Arrivals",
            arn=self.arrivals.queue_arn,
            dead_letter_config=events.CfnRule.DeadLetterConfigProperty(arn=self.unstored.queue_arn),
        )
        events.CfnRule(
            self,
            "Rule",
            name=self._rule_name,
            event_bus_name=bus.ref,
            event_pattern={"source": [name]},
            targets=[target],
        )

    def trouble(self, signals: Signals) -> cloudwatch.IMetric:
        """Above zero while an event is set aside, dropped, long in waiting or failing to be stored.

        SQS leaves a message out of its queue's age once it has been received three times. So the
        age shows only a bridge that is not called, and the bridge's failures are counted as well.
        """
        bridge = signals.functions["Bridge"]
        dropped = cloudwatch.Metric(
            namespace="AWS/Events",
            metric_name="InvocationsFailedToBeSentToDlq",
            dimensions_map={"EventBusName": self.name, "RuleName": self._rule_name},
            statistic="Sum",
        )
        return cloudwatch.MathExpression(
            expression="unstored + dropped + failed + crashed + IF(throttled > ran, 1, 0)"
            f" + IF(waited > {_LONGEST_WAIT.to_seconds():g}, 1, 0)",
            using_metrics={
                "unstored": self.unstored.metric_approximate_number_of_messages_visible(),
                "dropped": dropped,
                "failed": signals.metric(Metric.INGEST_UNAVAILABLE),
                "crashed": bridge.metric_errors(),
                "throttled": bridge.metric_throttles(),
                "ran": bridge.metric_invocations(),
                "waited": self.arrivals.metric_approximate_age_of_oldest_message(),
            },
            label="Unstored events",
            period=PERIOD,
        )

    def _queue(self, id: str, dead_letters: sqs.DeadLetterQueue | None = None) -> sqs.Queue:
        no_queue = sqs.RedriveAllowPolicy(redrive_permission=sqs.RedrivePermission.DENY_ALL)
        return sqs.Queue(
            self,
            id,
            retention_period=Duration.days(14),
            visibility_timeout=_VISIBILITY if dead_letters else None,
            dead_letter_queue=dead_letters,
            redrive_allow_policy=no_queue if dead_letters else None,
            encryption=sqs.QueueEncryption.KMS if self._key else sqs.QueueEncryption.SQS_MANAGED,
            encryption_master_key=self._key,
            enforce_ssl=True,
            removal_policy=RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE,  # it may hold the only copy
        )

    def _admit_only_the_rule(self) -> None:
        stack, eventbridge = Stack.of(self), iam.ServicePrincipal("events.amazonaws.com")
        rule = stack.format_arn(service="events", resource=f"rule/{self.name}/{self._rule_name}")
        for queue in (self.arrivals, self.unstored):
            queue.add_to_resource_policy(
                iam.PolicyStatement(
                    principals=[eventbridge],
                    actions=["sqs:SendMessage"],
                    resources=[queue.queue_arn],
                    conditions={"ArnEquals": {"aws:SourceArn": rule}},
                )
            )
        # Nothing here is signed, so a role with `sqs:*` could otherwise invent a payment.
        self.arrivals.add_to_resource_policy(
            iam.PolicyStatement(
                effect=iam.Effect.DENY,
                principals=[iam.AnyPrincipal()],
                actions=["sqs:SendMessage"],
                resources=[self.arrivals.queue_arn],
                conditions={
                    "ArnNotEquals": {"aws:SourceArn": rule},
                    "StringNotEquals": {"aws:CalledViaLast": "sqs.amazonaws.com"},  # a redrive
                },
            )
        )
        if self._key:
            use = iam.PolicyStatement(
                principals=[eventbridge],
                actions=["kms:Decrypt", "kms:GenerateDataKey"],
                resources=["*"],
                conditions={"StringEquals": {"aws:SourceAccount": stack.account}},
            )
            if not self._key.add_to_resource_policy(use).statement_added:
                Annotations.of(self).add_warning_v2(
                    "stripe-inbox:imported-key",
                    "encryption_key is imported, so its policy is yours to change. Allow "
                    "events.amazonaws.com kms:Decrypt and kms:GenerateDataKey, or EventBridge "
                    "drops every event.",
                )
