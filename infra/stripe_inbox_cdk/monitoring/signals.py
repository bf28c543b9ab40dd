"""Everything that can be measured about one inbox."""

from collections.abc import Mapping
from dataclasses import dataclass

from aws_cdk import Duration
from aws_cdk import aws_apigatewayv2 as apigatewayv2
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_lambda as lambda_

from stripe_inbox._core.monitoring import INBOX_DIMENSION, NAMESPACE, OPERATION_DIMENSION, Metric
from stripe_inbox._reconciler.progress import RECONCILE_EVERY
from stripe_inbox_cdk.queues import Queues

PERIOD = Duration.minutes(5)


@dataclass(frozen=True)
class Signals:
    inbox: str
    api: apigatewayv2.HttpApi
    queues: Queues
    functions: Mapping[str, lambda_.Function]

    def metric(
        self,
        metric: Metric,
        statistic: str = "Sum",
        *,
        label: str | None = None,
        operation: str | None = None,
    ) -> cloudwatch.Metric:
        dimensions = {INBOX_DIMENSION: self.inbox}
        if operation:
            dimensions[OPERATION_DIMENSION] = operation
        return cloudwatch.Metric(
            namespace=NAMESPACE,
            metric_name=metric.value,
            dimensions_map=dimensions,
            statistic=statistic,
            period=PERIOD,
            label=label,
        )

    def gauge(self, metric: Metric, label: str | None = None) -> cloudwatch.Metric:
        return self.metric(metric, "Maximum", label=label)

    def hourly_gauge(self, metric: Metric, label: str | None = None) -> cloudwatch.Metric:
        """A gauge that the reconciler reports, and so has a value only once in each of its runs."""
        period = Duration.seconds(RECONCILE_EVERY.total_seconds())
        return self.gauge(metric, label).with_(period=period)
